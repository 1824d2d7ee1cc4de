"""`plan`: what would run, why, and at what cost. It starts nothing and writes nothing."""

from collections import Counter
from collections.abc import Callable

from attrs import frozen

from fhbuild.build import steps
from fhbuild.build.prepare import has_checkpoint
from fhbuild.build.session import Session
from fhbuild.formatting import dollars, duration, plural, printable, shown
from fhbuild.records.convert import json_line
from fhbuild.records.diff import changes
from fhbuild.records.identity import checkpoint_inputs, checkpoint_key, conditions
from fhbuild.records.manifest import Manifest
from fhbuild.records.variant import Variant
from fhbuild.schedule.agenda import TO_RUN
from fhbuild.schedule.estimate import Estimate, Range
from fhbuild.schedule.trials import PlannedTrial
from fhbuild.store.runs import read_manifest, stored_runs

MAX_NAMES = 4
RECENT_RUNS = 12


@frozen(kw_only=True)
class Plan:
    variant_id: str
    folder: str
    trials_to_run: int
    trials_reused: int
    trials_running: int
    """Launched by an earlier command, and to be reattached to."""
    stale: dict[str, list[str]]
    """Each step that would run, and why."""
    estimate: Estimate


def plans(session: Session) -> list[Plan]:
    launches: dict[Variant, list[PlannedTrial]] = {variant: [] for variant in session.variants}
    for trial in session.agenda.to_launch:
        launches[trial.variant].append(trial)
    return [_plan(session, variant, trials) for variant, trials in launches.items()]


def _plan(session: Session, variant: Variant, launches: list[PlannedTrial]) -> Plan:
    counts, manifest = Counter(session.agenda.states[variant].values()), variant.manifest
    stale: dict[str, list[str]] = {}
    if manifest and any(counts[state] for state in TO_RUN):
        earlier = _nearest_run(session, variant, manifest)
        if not has_checkpoint(session, variant, manifest):
            stale["checkpoint"] = [_why_checkpoint(manifest, earlier)]
        changed = earlier and _changed(conditions(earlier), conditions(manifest))
        reasons = Counter(changed or _why_trial(session, trial, earlier) for trial in launches)
        if reasons:
            stale["trials"] = [f"{plural(count, 'trial')}: {reason}" for reason, count in reasons.items()]
    gains_trials = counts["done"] < counts.total()
    if reasons_to_score := ["its trials change"] if gains_trials else steps.normalize(session, variant).why_stale():
        stale["normalize"] = reasons_to_score
    if reasons_to_draw := ["its scores change"] if "normalize" in stale else steps.report(session, variant).why_stale():
        stale["report"] = reasons_to_draw
    return Plan(
        variant_id=variant.id,
        folder=shown(variant.folder),
        trials_to_run=len(launches),
        trials_reused=counts.total() - len(launches) - counts["pending"],
        trials_running=counts["pending"],
        stale=stale,
        estimate=session.scheduler.estimate(launches),
    )


def _nearest_run(session: Session, variant: Variant, manifest: Manifest) -> Manifest | None:
    """The stored run of this harness that differs least, and of those the latest."""
    folders = [variant.folder] if (variant.folder / "trials").is_dir() else []
    folders = folders or [*reversed(stored_runs(session.settings.out, manifest.harness.name))][:RECENT_RUNS]
    wanted, tasks = conditions(manifest), set(manifest.tasks)
    return min(
        filter(None, map(read_manifest, folders)),
        key=lambda other: (len(changes(conditions(other), wanted)), len(tasks - set(other.tasks))),
        default=None,
    )


def _changed(before: object, after: object) -> str | None:
    keys = [change.key.removesuffix(".sha256") for change in changes(before, after)]
    more = f" and {len(keys) - MAX_NAMES} more" if len(keys) > MAX_NAMES else ""
    return f"{', '.join(keys[:MAX_NAMES])}{more} changed" if keys else None


def _why_checkpoint(manifest: Manifest, earlier: Manifest | None) -> str:
    changed = earlier and _changed(checkpoint_inputs(earlier), checkpoint_inputs(manifest))
    return changed or f"{checkpoint_key(manifest)} is not built"


def _why_trial(session: Session, trial: PlannedTrial, earlier: Manifest | None) -> str:
    if session.agenda.state_of(trial) == "invalid":
        return "the last try was invalid"
    if earlier is None:
        return "never run"
    was = next((task for task in earlier.tasks if task.id == trial.task.id), None)
    if was is None:
        return "new in the task subset"
    if was != trial.task:
        return f"the task {trial.task.id} changed"
    return "attempts changed" if trial.attempt > earlier.attempts else "not run yet"


def _expectation(estimate: Estimate) -> str:
    def spread(found: Range | None, form: Callable[[float], str]) -> str:
        if found is None:
            return "unknown"
        return f"{form(found.expected)} ({form(found.low)} to {form(found.high)})" if found.high else form(0)

    unknown = estimate.unknown_trials and estimate.usd
    gap = f", and {plural(estimate.unknown_trials, 'trial')} of unknown cost" if unknown else ""
    return f"cost {spread(estimate.usd, dollars)}{gap}, time {spread(estimate.seconds, duration)}"


def plan(session: Session) -> None:
    for each in plans(session):
        if session.settings.format == "json":
            print(json_line(each))
            continue
        running = f", {each.trials_running} running" if each.trials_running else ""
        print(f"{each.folder}: {plural(each.trials_to_run, 'trial')} to run, {each.trials_reused} reused{running}")
        for step in ("checkpoint", "trials", "normalize", "report"):
            print(printable(f"  {step:<11} {'; '.join(each.stale.get(step, ['nothing to do']))}"))
    if session.settings.format == "text" and session.agenda.to_launch:
        total, limit = session.scheduler.estimate(session.agenda.to_launch), session.settings.budget.usd
        verdict = "over" if total.usd and total.usd.expected > limit else "capped at"
        print(
            f"Expected: {_expectation(total)} with {session.scheduler.slots} at a time; {verdict} budget.usd={limit:g}"
        )
