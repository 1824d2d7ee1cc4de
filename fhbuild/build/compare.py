"""The `compare` target: what it refuses beforehand, what it prints, and when it fails."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from attrs import evolve

from fhbuild.build.comparison_output import comparison_document, comparison_lines
from fhbuild.build.session import Invocation, Session
from fhbuild.compare.controls import (
    comparison_of,
    comparison_with,
    control_of,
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
from fhbuild.records.comparison import Comparison, Verdict
from fhbuild.records.convert import json_line
from fhbuild.records.identity import digest
from fhbuild.records.results import Cell
from fhbuild.records.variant import Variant
from fhbuild.schedule.until import Decision
from fhbuild.store.scores import read_run

_IS_A_CONTROL = Verdict(outcome="not_compared", reason="it is a control of this sweep")
_UNDECIDED = "the run is partial, and only its gate is decided"


def prepare_comparison(session: Session) -> None:
    """Refuse a gate that could never close, before anything is paid for, and set up `until=`."""
    settings, compared = session.settings, list(filter(_has_control, with_sweep_controls(session.asked_for)))
    if not compared:
        raise ConfigError("compare needs control=: a harness, a variant id, a run folder or published/codex")
    for variant in compared:
        if manifest := variant.manifest:
            if "regression" in variant.settings.fail_on:
                _require_gate_power(len(manifest.tasks), len(compared), manifest.attempts, _control_attempts(variant))
            if "cost" in variant.settings.fail_on:
                _require_cost_power(len(manifest.tasks), len(compared))
    if settings.until:
        if "cost" in settings.fail_on:
            raise ConfigError("until=decided leaves no verdict on cost, so fail_on=cost could never fail; drop one")
        if len(compared) > 1 or compared[0].manifest is None:
            raise ConfigError(
                "until=decided is for one harness that is run, against one control; drop it, or the sweep"
            )
        [candidate] = (variant for variant in session.variants if variant.id == compared[0].id)
        session.scheduler.run_until(Decision(session.agenda, candidate, compared[0]))


def _control_attempts(variant: Variant) -> int:
    if variant.control:
        return variant.control.manifest.attempts if variant.control.manifest else 1
    control, _ = control_of(variant)
    return _most_attempts(control.all_cells if control else ())


def _most_attempts(cells: Sequence[Cell]) -> int:
    return max((cell.attempt for cell in cells), default=1)


def _require_gate_power(tasks: int, comparisons: int, attempts: int = 1, control_attempts: int = 1) -> None:
    if tasks < (needed := fewest_tasks(comparisons, attempts, control_attempts)):
        raise ConfigError(
            f"fail_on=regression could never fail: {plural(tasks, 'paired task')} cannot show a significant loss; "
            f"compare at least {needed}, or add attempts"
        )


def _require_cost_power(tasks: int, comparisons: int) -> None:
    if tasks < (needed := fewest_tasks(comparisons)):
        raise ConfigError(
            f"fail_on=cost could never fail: {plural(tasks, 'task')} with a cost on both sides cannot show a "
            f"significant rise; compare at least {needed}"
        )


def compare(session: Session) -> None:
    found: dict[Variant, Comparison | None] = {}
    decision = session.scheduler.decision if session.scheduler.is_decided and session.scheduler.unsettled() else None
    for variant in with_sweep_controls(session.asked_for):
        found[variant] = None
        if _has_control(variant):
            run = read_run(variant)
            comparison = comparison_of(variant, run)
            found[variant] = _partial(comparison, decision) if comparison and decision else comparison
            if variant.settings.control is None:  # `normalize` knows nothing of a sweep's own controls.
                write_fdevals(variant, run)
    names = {variant.id: name.detail for variant, name in session.steps.names.items()}
    _conclude(found, names, is_partial=decision is not None)


def _partial(comparison: Comparison, decision: Decision) -> Comparison:
    """Only what was decided stands. The cheapest tasks are no fair sample of cost."""
    verdict = evolve(comparison.verdict, cost=None)
    if not decision.has_verdict:
        verdict = Verdict(outcome="not_compared", reason=_UNDECIDED, gate=verdict.gate)
    elif verdict.p_value is None and verdict != MIXED:  # Too few tasks for any outcome to differ, so none was run.
        verdict = Verdict(outcome="not_distinguishable", p_value=1.0, p_adjusted=1.0)
    return evolve(comparison, verdict=verdict, cost=None)


def tell_unchanged(invocation: Invocation) -> None:
    """A change that does not reach the harness passes every gate, and costs nothing."""
    for variant in invocation.variants:
        verdict = Verdict(outcome="not_compared", reason=f"nothing in it has changed since {variant.unchanged_since}")
        if variant.settings.format == "json":
            print(json_line(comparison_document(variant, None, verdict) | {"partial": False}))
        else:
            print(printable(f"{variant.folder.name}: {verdict.text}"))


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
    _conclude(found, {})


def _has_control(variant: Variant) -> bool:
    return variant.control is not None or variant.settings.control is not None


def _conclude(found: dict[Variant, Comparison | None], names: Mapping[str, str], *, is_partial: bool = False) -> None:
    verdicts = corrected([comparison.verdict if comparison else _IS_A_CONTROL for comparison in found.values()])
    results = list(zip(found, found.values(), verdicts, strict=True))
    for variant, comparison, verdict in results:
        if variant.settings.format == "json":
            print(json_line(comparison_document(variant, comparison, verdict) | {"partial": is_partial}))
        elif comparison:
            print(
                "\n".join(map(printable, comparison_lines(variant, comparison, verdict, names, is_partial=is_partial)))
            )
    if MIXED in verdicts and all(verdict.p_value is None for verdict in verdicts):
        raise ConfigError(f"provider differs, and {MIXED.reason}; give both sides the same provider=")
    compared = [(variant, verdict) for variant, comparison, verdict in results if comparison]
    if failures := list(dict.fromkeys(each for variant, verdict in compared for each in _failures(variant, verdict))):
        raise FhbuildError("; ".join(failures))
    for variant, verdict in compared if not is_partial else ():
        # Invalid tries and unknown costs may have left too few.
        if "regression" in variant.settings.fail_on:
            attempts = variant.manifest.attempts if variant.manifest else 1
            _require_gate_power(verdict.paired_tasks, verdict.comparisons, attempts, _control_attempts(variant))
        if "cost" in variant.settings.fail_on:
            _require_cost_power(verdict.cost.paired_tasks if verdict.cost else 0, len(compared))


def _failures(variant: Variant, verdict: Verdict) -> Iterator[str]:
    if "regression" in variant.settings.fail_on and verdict.gate and verdict.gate.outcome == "worse":
        yield "fail_on=regression: the harness is significantly worse than its control on these tasks"
    if "cost" in variant.settings.fail_on and verdict.cost and verdict.cost.verdict == "dearer":
        yield f"fail_on=cost: the harness is significantly dearer than its control, at {verdict.cost.ratio:.2f}×"
