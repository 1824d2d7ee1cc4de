"""Scoring a whole run. It is only read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from attrs import evolve, fields_dict

from fhbuild.errors import EvidenceError
from fhbuild.evidence.layout import Layout, read_layout
from fhbuild.evidence.usage import known_sum
from fhbuild.formatting import one_line
from fhbuild.harness import readable_config
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import (
    COST_AUDIT,
    BoardRow,
    Candidate,
    Cell,
    EarlierTry,
    RunFacts,
    ScoredRun,
    ScoredTrial,
    TrialResult,
    counted,
)
from fhbuild.records.values import Json, text
from fhbuild.scoring.aggregate import aggregate
from fhbuild.scoring.audit import audit, checkpoint_of
from fhbuild.scoring.baselines import board_row
from fhbuild.scoring.cost_audit import cost_audit, supplied_rows, with_supplied
from fhbuild.scoring.departures import departures_of
from fhbuild.scoring.rules import by_list_prices, ruled, rulings_on
from fhbuild.scoring.select import distinct_models, select
from fhbuild.scoring.tools import with_denied_calls
from fhbuild.scoring.tries import Tries, read_tries
from fhbuild.store.codec import in_order
from fhbuild.store.runs import CHECKS

Amend = Callable[[list[ScoredTrial]], list[ScoredTrial]]
"""Gives tries the scores that an earlier release gave them, so that its figures can be checked."""
_CELL_FIELDS = tuple(fields_dict(Cell))
_cell_values = attrgetter(*_CELL_FIELDS)


def score_run(
    folder: Path,
    benchmark: Benchmark,
    *,
    variant_id: str = "",
    label: str | None = None,
    manifest: Manifest | None = None,
    amend: Amend | None = None,
) -> ScoredRun:
    """Of any run or job folder. Under `frontier-v1` only a control can make it `comparable`, and none is known here."""
    layout = read_layout(folder, manifest)
    tries = read_tries(layout, benchmark)
    if amend:
        tries.current, tries.set_aside = amend(tries.current), amend(tries.set_aside)
    if not tries.current and layout.manifest is None:
        cause = tries.unreadable[0].quote if tries.unreadable else "no trials/*/trial.json and no trials/*/jobs"
        raise EvidenceError(f"{folder} holds no trial that can be read ({cause}); name a run that has trials")
    task_ids, is_on_benchmark = _expected_tasks(layout, tries, benchmark)
    # In our own runs the first of these files is derived, and never read.
    supplied = tries.beside(layout, COST_AUDIT) if layout.facts.kind == "upstream" else {}
    checks = tries.beside(layout, CHECKS) if layout.manifest else {}
    config = readable_config(layout.facts.harness_config)
    trials = {str(trial.result.evidence): with_denied_calls(trial, config) for trial in tries.current + tries.set_aside}
    selection = select((trial.result for trial in tries.current), set(task_ids), layout.facts.harness, benchmark)
    if len(models := distinct_models(selection.chosen.values(), benchmark)) > 1 and not amend:
        names = one_line(", ".join(models))
        raise EvidenceError(f"{folder} holds trials of several models ({names}); give each a folder of its own")
    results = _by_the_rules(selection.chosen.values(), task_ids, layout.facts, benchmark, supplied)
    standing = [_with_result(trials[str(result.evidence)], result) for result in results]
    trials |= {str(trial.result.evidence): trial for trial in standing}
    earlier = [(trial.result, trial.result.error or "set aside") for trial in tries.set_aside] + selection.left_out
    cells = list(_cells(results, task_ids, layout.manifest, benchmark, is_on_benchmark))
    candidate = _candidate(layout, benchmark, cells, standing, earlier, label)
    candidate = evolve(candidate, variant_id=variant_id, benchmark=benchmark.name if is_on_benchmark else None)
    if benchmark.scoring == "frontier-v1.1":
        departures = departures_of(candidate, layout.manifest, benchmark)
        candidate = evolve(
            candidate, departures=departures, comparable=not departures, before_rulings=_before_rulings(candidate)
        )
    findings = audit(candidate, benchmark, standing, [result for result, _ in earlier], checks, tries.unreadable)
    costs = cost_audit(candidate, counted(results, benchmark.scoring), supplied)
    return ScoredRun(candidate=candidate, cost_audit=costs, audit=findings, trials=trials)


def _expected_tasks(layout: Layout, tries: Tries, benchmark: Benchmark) -> tuple[Sequence[str], bool]:
    """The benchmark's tasks for a run of them, or of a subset; for any other run, its own."""
    listed, found = set(benchmark.task_ids), sorted({trial.result.id for trial in tries.current})
    own = [task.id for task in layout.manifest.tasks] if layout.manifest else found
    if layout.manifest:
        is_on_benchmark = listed.issuperset(own)
    elif layout.facts.kind == "upstream":
        is_on_benchmark = not listed.isdisjoint(own)
    elif benchmark.scoring == "frontier-v1":  # That is the default, so a job may have nothing to do with it.
        is_on_benchmark = listed == set(own)
    else:
        is_on_benchmark = listed.issubset(own) or listed.issuperset(own)
    return benchmark.task_ids if is_on_benchmark else own, is_on_benchmark


def _by_the_rules(
    chosen: Iterable[TrialResult], task_ids: Sequence[str], facts: RunFacts, benchmark: Benchmark, supplied: Json
) -> list[TrialResult]:
    """Each trial's try as the benchmark counts it, by attempt and then in the tasks' order."""
    rows, place = supplied_rows(supplied), {task_id: index for index, task_id in enumerate(task_ids)}
    ordered = sorted(chosen, key=lambda result: (result.attempt, place[result.id]))
    results = [with_supplied(result, rows.get(result.id, {})) if result.attempt == 1 else result for result in ordered]
    if benchmark.scoring == "frontier-v1":
        return results
    rulings = rulings_on(facts, benchmark)
    return [ruled(by_list_prices(result), rulings.get((result.id, result.attempt))) for result in results]


def _with_result(trial: ScoredTrial, result: TrialResult) -> ScoredTrial:
    return trial if trial.result is result else evolve(trial, result=result)


def _cells(
    results: Sequence[TrialResult],
    task_ids: Sequence[str],
    manifest: Manifest | None,
    benchmark: Benchmark,
    is_on_benchmark: bool,
) -> Iterator[Cell]:
    """Attempt 1 of every task, then each later one that was made, planned, or asked for by the benchmark."""
    found = {(result.id, result.attempt): result for result in results}
    later = {key for key in found if key[1] != 1}
    if manifest:
        later |= {(task.id, attempt) for task in manifest.tasks for attempt in range(2, manifest.attempts + 1)}
    if is_on_benchmark:
        later |= {(task, attempt) for task in task_ids for attempt in range(2, (benchmark.requires.attempts or 1) + 1)}
    for task, attempt in (*((task, 1) for task in task_ids), *sorted(later)):
        if result := found.get((task, attempt)):
            yield Cell(**dict(zip(_CELL_FIELDS, _cell_values(result), strict=True)))
        else:
            yield Cell(id=task, attempt=attempt, status="missing", scoring=benchmark.scoring)


def _before_rulings(candidate: Candidate) -> BoardRow | None:
    if not any(cell.ruling for cell in candidate.all_cells):
        return None
    cells = [evolve(cell, status="success", success=True) if cell.ruling else cell for cell in candidate.all_cells]
    scores = aggregate(cells, name=candidate.name, label=candidate.label, scoring=candidate.scoring)
    return board_row(scores, candidate.run.version)


def _spent_usd(result: TrialResult) -> float | None:
    return result.observed_cost_usd if result.cost_usd is None else result.cost_usd


def _earlier(result: TrialResult, reason: str) -> EarlierTry:
    return EarlierTry(
        id=result.id,
        attempt=result.attempt,
        status=result.status,
        evidence=str(result.evidence),
        reason=one_line(reason),
        spent_usd=_spent_usd(result),
    )


def _facts(layout: Layout, standing: Sequence[ScoredTrial]) -> RunFacts:
    provisioning = next((trial.provisioning for trial in standing if trial.provisioning), {})
    valid = [trial for trial in standing if trial.result.is_valid]

    def distinct(values: Iterable[str | None]) -> tuple[str, ...]:
        return tuple(sorted(filter(None, set(values))))

    return evolve(
        layout.facts,
        provisioning=provisioning,
        topology=layout.facts.topology or text(provisioning.get("harness_topology")),
        checkpoints=distinct(map(checkpoint_of, valid)),
        networks=distinct(trial.network for trial in valid),
        translators=distinct(trial.translator for trial in valid),
        root_file_systems={trial.result.id: trial.root_fs for trial in reversed(valid) if trial.root_fs},
    )


def _candidate(
    layout: Layout,
    benchmark: Benchmark,
    cells: Sequence[Cell],
    standing: Sequence[ScoredTrial],
    earlier: Sequence[tuple[TrialResult, str]],
    label: str | None,
) -> Candidate:
    facts, manifest = _facts(layout, standing), layout.manifest
    own_label = manifest.harness.label or f"{facts.harness} {facts.version}" if manifest else facts.harness
    scores = aggregate(cells, name=facts.harness, label=label or own_label, scoring=benchmark.scoring)
    results = [trial.result for trial in standing]
    scored, every_try = counted(results, benchmark.scoring), results + [result for result, _ in earlier]
    side_calls = sum(result.side_calls for result in scored)
    attempts_counted = manifest.attempts if manifest and benchmark.scoring == "frontier-v1.1" else 1

    def with_side_calls(name: str) -> float | None:
        costs = (getattr(result, name if result.side_calls else "observed_cost_usd") for result in scored)
        return known_sum(costs) if side_calls else None

    return Candidate(
        **in_order(scores),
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
        unchecked=sum(result.unchecked for result in scored),
        side_calls=side_calls,
        wire_cost_usd=with_side_calls("wire_cost_usd"),
        main_cost_usd=with_side_calls("main_cost_usd"),
        run=facts,
        planned=len(manifest.tasks) * attempts_counted if manifest else scores.expected,
        attempts=max(cell.attempt for cell in cells),
        earlier_tries=tuple(_earlier(*each) for each in earlier),
        earlier_tries_spent_usd=known_sum(_spent_usd(result) for result, _ in earlier),
        spent_usd=known_sum(map(_spent_usd, every_try)),
        spent_is_lower_bound=any(each.cost_usd is None and (each.requests or each.is_valid) for each in every_try),
    )
