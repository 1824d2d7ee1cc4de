"""Scoring a whole run. It is only read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import asdict, evolve, fields_dict

from fhbuild.errors import EvidenceError
from fhbuild.evidence.files import Unreadable, read_object
from fhbuild.evidence.layout import Layout, read_layout
from fhbuild.evidence.usage import known_sum
from fhbuild.formatting import one_line
from fhbuild.harness import readable_config
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import (
    COST_AUDIT,
    Candidate,
    Cell,
    EarlierTry,
    Flag,
    RunFacts,
    ScoredRun,
    ScoredTrial,
    TrialResult,
)
from fhbuild.records.values import text
from fhbuild.scoring.aggregate import aggregate
from fhbuild.scoring.audit import audit, checkpoint_of
from fhbuild.scoring.cost_audit import cost_audit, supplied_rows, with_supplied
from fhbuild.scoring.select import StandingTries, select
from fhbuild.scoring.tools import tool_flags, with_denied_calls
from fhbuild.scoring.tries import Tries, read_tries

_CELL_FIELDS = tuple(fields_dict(Cell))


def score_run(
    folder: Path,
    benchmark: Benchmark,
    *,
    variant_id: str = "",
    label: str | None = None,
    manifest: Manifest | None = None,
) -> ScoredRun:
    """Of any run or job folder. Only a control can make it `comparable`, and none is known here."""
    layout = read_layout(folder, manifest)
    tries = read_tries(layout, benchmark)
    if not tries.current and layout.manifest is None:
        cause = tries.unreadable[0].quote if tries.unreadable else "no trials/*/trial.json and no trials/*/jobs"
        raise EvidenceError(f"{folder} holds no trial that can be read ({cause}); name a run that has trials")
    task_ids, is_on_benchmark = _expected(layout, tries, benchmark)
    selection = select((trial.result for trial in tries.current), set(task_ids), layout.facts.harness)
    supplied = _supplied_audit(layout, tries)
    config = readable_config(layout.facts.harness_config)
    trials = {str(trial.result.evidence): with_denied_calls(trial, config) for trial in tries.current + tries.set_aside}
    standing = [evolve(trials[str(each.evidence)], result=each) for each in _standing(selection, task_ids, supplied)]
    trials |= {str(trial.result.evidence): trial for trial in standing}
    candidate = _candidate(layout, benchmark, task_ids, selection.left_out, standing, tries.set_aside)
    candidate = evolve(
        candidate,
        variant_id=variant_id,
        label=label or candidate.label,
        benchmark=benchmark.name if is_on_benchmark else None,
    )
    headline = [trial.result for trial in standing if trial.result.attempt == 1]
    findings = audit(candidate, standing, [*tries.unreadable, *tool_flags(candidate.harness_config, standing)])
    return ScoredRun(
        candidate=candidate, cost_audit=cost_audit(candidate, headline, supplied), audit=findings, trials=trials
    )


def _expected(layout: Layout, tries: Tries, benchmark: Benchmark) -> tuple[Sequence[str], bool]:
    """The benchmark's tasks for a run of them, or of a subset; for any other run, its own."""
    listed, found = set(benchmark.task_ids), sorted({trial.result.id for trial in tries.current})
    if layout.manifest:
        own = [task.id for task in layout.manifest.tasks]
        is_on_benchmark = listed.issuperset(own)
    else:
        own = found
        is_on_benchmark = listed == set(own) if layout.facts.kind == "job" else not listed.isdisjoint(own)
    return benchmark.task_ids if is_on_benchmark else own, is_on_benchmark


def _standing(selection: StandingTries, task_ids: Sequence[str], supplied: dict[str, Any]) -> list[TrialResult]:
    """The try of each cell, by attempt and then in the tasks' order."""
    rows, place = supplied_rows(supplied), {task_id: index for index, task_id in enumerate(task_ids)}
    chosen = sorted(selection.chosen.values(), key=lambda result: (result.attempt, place[result.id]))
    return [with_supplied(result, rows.get(result.id, {})) if result.attempt == 1 else result for result in chosen]


def _supplied_audit(layout: Layout, tries: Tries) -> dict[str, Any]:
    """In our own runs that file is derived, and never read."""
    try:
        return (read_object(layout.folder / COST_AUDIT) if layout.facts.kind == "upstream" else None) or {}
    except Unreadable as error:
        quote = one_line(f"{COST_AUDIT}: {error.cause}")
        tries.unreadable.append(Flag(kind="unreadable", summary="A file cannot be read", quote=quote, file=COST_AUDIT))
        return {}


def _cell(results: dict[tuple[str, int], TrialResult], task_id: str, attempt: int) -> Cell:
    result = results.get((task_id, attempt))
    if result is None:
        return Cell(id=task_id, attempt=attempt, status="missing")
    return Cell(**{name: getattr(result, name) for name in _CELL_FIELDS})


def _earlier(result: TrialResult, reason: str) -> EarlierTry:
    return EarlierTry(
        id=result.id,
        attempt=result.attempt,
        status=result.status,
        evidence=str(result.evidence),
        reason=one_line(reason),
        spent_usd=result.observed_cost_usd if result.cost_usd is None else result.cost_usd,
    )


def _facts(layout: Layout, standing: Sequence[ScoredTrial]) -> RunFacts:
    provisioning = next((trial.provisioning for trial in standing if trial.provisioning), {})
    valid = [trial for trial in standing if trial.result.is_valid]
    return evolve(
        layout.facts,
        provisioning=provisioning,
        topology=layout.facts.topology or text(provisioning.get("harness_topology")),
        checkpoints=tuple(sorted(filter(None, {checkpoint_of(trial) for trial in valid}))),
        networks=tuple(sorted(filter(None, {trial.network for trial in valid}))),
        root_file_systems={trial.result.id: trial.root_fs for trial in reversed(valid) if trial.root_fs},
    )


def _candidate(
    layout: Layout,
    benchmark: Benchmark,
    task_ids: Sequence[str],
    left_out: Sequence[tuple[TrialResult, str]],
    standing: Sequence[ScoredTrial],
    set_aside: Sequence[ScoredTrial],
) -> Candidate:
    facts, manifest = _facts(layout, standing), layout.manifest
    label = manifest.harness.label or f"{facts.harness} {facts.version}" if manifest else facts.harness
    results = {(trial.result.id, trial.result.attempt): trial.result for trial in standing}
    scores = aggregate([_cell(results, task_id, 1) for task_id in task_ids], name=facts.harness, label=label)
    planned = {(task.id, n) for task in manifest.tasks for n in range(2, manifest.attempts + 1)} if manifest else set()
    later = sorted(key for key in planned | set(results) if key[1] != 1)
    earlier = [_earlier(trial.result, trial.result.error or "set aside") for trial in set_aside]
    earlier += [_earlier(result, reason) for result, reason in left_out]
    headline = [trial.result for trial in standing if trial.result.attempt == 1]
    side_calls = sum(result.side_calls for result in headline)

    def with_side_calls(name: str) -> float | None:
        costs = (getattr(result, name if result.side_calls else "observed_cost_usd") for result in headline)
        return known_sum(costs) if side_calls else None

    return Candidate(
        **asdict(evolve(scores, later_attempts=tuple(_cell(results, *key) for key in later)), recurse=False),
        model=facts.model,
        provider=facts.provider,
        egress_policy=facts.egress_policy,
        checkpoint=facts.checkpoint,
        run_id=facts.run_id,
        comparable=False,
        methodology_notes=facts.methodology_notes,
        variant_id="",
        rehearsal=facts.rehearsal,
        harness_config=facts.harness_config,
        benchmark=None,
        price_table=benchmark.prices.version,
        prices_overridden=benchmark.prices_overridden,
        unchecked=sum(result.unchecked for result in headline),
        side_calls=side_calls,
        wire_cost_usd=with_side_calls("wire_cost_usd"),
        main_cost_usd=with_side_calls("main_cost_usd"),
        run=facts,
        planned=len(manifest.tasks) if manifest else len(task_ids),
        attempts=max((attempt for _, attempt in later), default=1),
        earlier_tries=tuple(earlier),
        earlier_tries_spent_usd=known_sum(each.spent_usd for each in earlier),
    )
