"""The `compare` target."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve

from fhbuild.build.session import Invocation, Session
from fhbuild.compare.controls import (
    check_control,
    comparison_of,
    comparison_with,
    with_sweep_controls,
    write_delta,
    write_fdevals,
)
from fhbuild.compare.fdevals import read_fdevals
from fhbuild.compare.statistics import fewest_tasks
from fhbuild.compare.verdicts import MIXED, corrected
from fhbuild.errors import ConfigError, FhbuildError
from fhbuild.evidence.layout import RUN_FILES
from fhbuild.formatting import plural, printable
from fhbuild.records.comparison import REHEARSAL, Comparability, Comparison, SideSummary, TaskChange, Verdict
from fhbuild.records.convert import json_line, unstructure
from fhbuild.records.identity import digest
from fhbuild.records.variant import Variant
from fhbuild.store.scores import read_run

MAX_TASK_LINES = 12
_IS_A_CONTROL = Verdict(outcome="not_compared", reason="it is a control of this sweep")


def compare(session: Session) -> None:
    variants = session.asked_for
    found: dict[Variant, Comparison | None] = {}
    for variant in with_sweep_controls(variants):
        found[variant] = None
        if _has_control(variant):
            run = read_run(variant)
            found[variant] = comparison_of(variant, run)
            if variant.settings.control is None:  # `normalize` knows nothing of a sweep's own controls.
                write_fdevals(variant, run)
    _conclude(found)


def is_fdevals_file(evidence: Path | None) -> bool:
    return evidence is not None and evidence.suffix.lower() == ".json" and evidence.name not in RUN_FILES


def compare_file(invocation: Invocation) -> None:
    """With an fd-evals file as `evidence=`. It holds outcomes and no trials, so no other stage applies to it."""
    found: dict[Variant, Comparison | None] = {}
    for configuration in invocation.loader.load(invocation.overrides):
        settings = configuration.settings
        assert settings.evidence is not None
        if settings.control is None:
            raise ConfigError("compare needs control=: a variant id, a run folder, an fd-evals file or published/codex")
        side = read_fdevals(settings.evidence, "current")
        identifier = digest([side.run_id, side.document])[:12]
        variant = Variant(
            id=identifier,
            folder=settings.out / f"fd-evals-{identifier}",
            evidence=settings.evidence,
            benchmark=configuration.benchmark,
            settings=settings,
            manifest=None,
        )
        found[variant] = comparison_with(variant, evolve(side, variant_id=identifier))
        write_delta(variant, side)
    _conclude(found)


def _has_control(variant: Variant) -> bool:
    return variant.control is not None or variant.settings.control is not None


def check_comparisons(session: Session, *, is_gate: bool) -> None:
    """Refuse a control that cannot be read, or a gate that could never close, before anything is paid for."""
    variants = session.asked_for
    for variant in variants:
        check_control(variant)
    if is_gate and any(variant.settings.fail_on for variant in variants):
        compared = list(filter(_has_control, with_sweep_controls(variants)))
        for variant in compared:
            if variant.manifest:
                _require_power(len(variant.manifest.tasks), len(compared))


def _require_power(tasks: int, comparisons: int) -> None:
    if tasks < (needed := fewest_tasks(comparisons)):
        raise ConfigError(
            f"fail_on=regression could never fail: {plural(tasks, 'paired task')} cannot show a significant loss; "
            f"compare at least {needed}"
        )


def _conclude(found: dict[Variant, Comparison | None]) -> None:
    verdicts = corrected([comparison.verdict if comparison else _IS_A_CONTROL for comparison in found.values()])
    results = list(zip(found, found.values(), verdicts, strict=True))
    for variant, comparison, verdict in results:
        if variant.settings.format == "json":
            print(json_line(_document(variant, comparison, verdict)))
        elif comparison:
            print("\n".join(map(printable, _lines(comparison, verdict))))
    if MIXED in verdicts and all(verdict.p_value is None for verdict in verdicts):
        raise ConfigError(f"provider differs, and {MIXED.reason}; give both sides the same provider=")
    gated = [verdict for variant, comparison, verdict in results if comparison and variant.settings.fail_on]
    if any(verdict.outcome == "worse" for verdict in gated):
        raise FhbuildError("fail_on=regression: the harness is significantly worse than its control")
    for verdict in gated:
        _require_power(verdict.paired_tasks, verdict.comparisons)


def _document(variant: Variant, comparison: Comparison | None, verdict: Verdict) -> dict[str, object]:
    is_rehearsal = variant.manifest.provider.is_rehearsal if variant.manifest else None
    rehearsal = comparison.candidate.rehearsal if comparison else is_rehearsal
    document = {"variant_id": variant.id, "rehearsal": rehearsal, "verdict": verdict.text, **unstructure(verdict)}
    if verdict.p_value is None:
        document |= {"wins": None, "losses": None}
    if comparison is None:
        return document
    rest = {key: value for key, value in unstructure(comparison).items() if key not in ("verdict", "comparability")}
    return {**document, "match": comparison.comparability.label, **unstructure(comparison.comparability), **rest}


def _side(side: SideSummary) -> str:
    facts = [f"{side.passes}/{side.valid} passed"]
    if interval := side.pass_rate_interval:
        facts.append(f"95% {interval.low:.0%} to {interval.high:.0%}")
    facts += [REHEARSAL] * side.rehearsal
    return f"{side.label}{f' ({side.variant_id})' if side.variant_id else ''}: {' · '.join(facts)}"


def _tasks(word: str, loser: str, changes: Sequence[TaskChange]) -> Iterator[str]:
    for change in sorted(changes, key=lambda change: not change.denied_calls)[:MAX_TASK_LINES]:
        counts = f" ({change.candidate_passes} to {change.control_passes} of {change.attempts})" * (change.attempts > 1)
        denied = "; ".join(f"{call.name} {call.arguments[:100]}" for call in change.denied_calls[:3])
        yield f"  {word} {change.id}{counts}{f': {loser} denied {denied}' if denied else ''}"
    if len(changes) > MAX_TASK_LINES:
        yield f"  and {len(changes) - MAX_TASK_LINES} more"


def _standing(comparability: Comparability) -> Iterator[str]:
    if comparability.comparable:
        yield "  Matched: comparable with the published results"
    else:
        same = "same conditions, but " * comparability.same_conditions
        yield f"  Unmatched: {same}not comparable with the published results"
    if check := comparability.sanity_check:
        yield (
            f"    Sanity check, not proof of equivalence: the control passed {check.control_passes}, "
            f"{check.published} as published {check.published_passes}."
        )
    if comparability.claim:
        yield "    The run calls itself comparable, which ranks nothing."
    yield from (f"    {deviation}" for deviation in comparability.deviations)


def _lines(comparison: Comparison, verdict: Verdict) -> Iterator[str]:
    yield _side(comparison.candidate)
    yield f"  against {_side(comparison.control)}"
    yield f"  {verdict.text}"
    if verdict.test:
        test = "Exact McNemar test" if verdict.test == "mcnemar" else "Sign-flip test of per-task means"
        yield f"  {test} on {plural(verdict.paired_tasks, 'task')}, {verdict.excluded_tasks} excluded"
    if comparison.cost:
        yield f"  {comparison.cost.text}"
    yield from (f"  Harness: {change}" for change in comparison.harness_changes)
    yield from _tasks("Lost", "the harness", comparison.lost)
    yield from _tasks("Won", "the control", comparison.won)
    yield from _standing(comparison.comparability)
