"""`plan`: what would run, why, and at what cost. It starts nothing and writes nothing."""

from collections import Counter
from collections.abc import Callable, Iterator
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from attrs import frozen

from fhbuild.build.prepare import closed_network
from fhbuild.build.session import Invocation, Session
from fhbuild.build.staleness import WHY
from fhbuild.formatting import dollars, duration, listed, needing_docker, plural, printable, shown
from fhbuild.records.convert import json_line
from fhbuild.records.tries import COMPLETION, Completion
from fhbuild.records.variant import Variant
from fhbuild.schedule.agenda import TO_RUN
from fhbuild.schedule.estimate import Estimate, Range
from fhbuild.store.files import read_record
from fhbuild.store.runs import read_run_record

if TYPE_CHECKING:
    from fhbuild.compare.power import Power


@frozen(kw_only=True)
class Plan:
    variant_id: str
    folder: str
    trials_to_run: int
    trials_to_regrade: int
    """Only their verifier runs, on the work that was kept."""
    trials_reused: int
    trials_running: int
    """Launched by an earlier command, and to be reattached to."""
    stale: dict[str, list[str]]
    """Each step that would run, and why."""
    estimate: Estimate
    refused: dict[str, str]
    """The tasks that the runtime cannot run, and why. They are not among the trials to run."""
    older_tries: list[str]
    """Reused trials that ran with proxy variables, and on `local` without their images."""
    power: Power | None
    """What a comparison with the control could detect."""


def plans(session: Session) -> list[Plan]:
    return [_plan(session, variant) for variant in session.variants]


def _plan(session: Session, variant: Variant) -> Plan:
    agenda = session.agenda
    counts, launches = Counter(agenda.states[variant].values()), agenda.launches_of(variant)
    regrades, refused = len(agenda.regrades_of(variant)), sum(trial.variant == variant for trial in agenda.refused)
    stages = [stage for stage in WHY if stage != "checkpoint" or any(counts[state] for state in TO_RUN)]
    return Plan(
        variant_id=variant.id,
        folder=shown(variant.folder),
        trials_to_run=len(launches),
        trials_to_regrade=regrades,
        trials_reused=counts.total() - len(launches) - refused - regrades - counts["pending"],
        trials_running=counts["pending"],
        stale={stage: reasons for stage in stages if (reasons := WHY[stage](session, variant))},
        estimate=session.scheduler.estimate(launches),
        refused=agenda.refused_tasks(variant),
        older_tries=_older_tries(session, variant),
        power=resolve_name("fhbuild.compare.power:power_of")(variant) if variant.settings.control else None,
    )


def _older_tries(session: Session, variant: Variant) -> list[str]:
    shared, states = session.agenda.shared, session.agenda.states[variant]
    first = next(iter(states), None)
    runs = shared.folders(first.manifest.harness.name, first.conditions) if first else []
    if all((record := read_run_record(run)) and record.fhbuild_version for run in runs):
        return []
    reused = {
        trial.name: trial.folder if state == "done" else shared.valid_try(trial, runs)
        for trial, state in states.items()
        if state in ("done", "shared")
    }
    return [
        name
        for name, folder in reused.items()
        if folder and read_record(folder / COMPLETION, Completion).network == "proxy"
    ]


def _expectation(estimate: Estimate) -> str:
    def spread(found: Range | None, form: Callable[[float], str]) -> str:
        if found is None:
            return "unknown"
        return f"{form(found.expected)} ({form(found.low)} to {form(found.high)})" if found.high else form(0)

    unknown = estimate.unknown_trials and estimate.usd
    gap = f", and {plural(estimate.unknown_trials, 'trial')} of unknown cost" if unknown else ""
    return f"cost {spread(estimate.usd, dollars)}{gap}, time {spread(estimate.seconds, duration)}"


def _lines(session: Session, variant: Variant, plan: Plan) -> Iterator[str]:
    regrades = f"{plan.trials_to_regrade} to regrade, " if plan.trials_to_regrade else ""
    running = f", {plan.trials_running} running" if plan.trials_running else ""
    refused = f", {plural(len(plan.refused), 'task')} refused" if plan.refused else ""
    counts = f"{plural(plan.trials_to_run, 'trial')} to run, {regrades}{plan.trials_reused} reused{running}{refused}"
    yield f"{plan.folder}: {counts}"
    if len(session.variants) > 1:
        yield f"  {'variant':<11} {session.steps.names[variant]}"
    for stage in WHY:
        yield f"  {stage:<11} {'; '.join(plan.stale.get(stage, ['nothing to do']))}"
    if plan.refused:
        yield f"  {'refused':<11} {needing_docker(plan.refused)}"
    if plan.power:
        yield f"  {'detects':<11} {plan.power.text}"
    if plan.older_tries and variant.manifest:
        yield (
            f"  {'older tries':<11} {listed(plan.older_tries)} ran with proxy variables, and on local with no image; "
            f"replicate={variant.manifest.replicate + 1} runs them again"
        )


def plan(invocation: Invocation) -> None:
    session = invocation.session
    found = plans(session)
    if session.settings.format == "json":
        print("\n".join(map(json_line, found)))
        return
    for variant, each in zip(session.variants, found, strict=True):
        print("\n".join(map(printable, _lines(session, variant, each))))
    if warning := closed_network(session):
        print(f"Note: {warning}")
    if launches := session.agenda.to_launch:
        total, limit = session.scheduler.estimate(launches), session.settings.budget.usd
        verdict = "over" if total.usd and total.usd.expected > limit else "capped at"
        print(
            f"Expected: {_expectation(total)} with {session.scheduler.slots} at a time; {verdict} budget.usd={limit:g}"
        )
