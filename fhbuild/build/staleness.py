"""Why each stage of a variant would run. `plan`, `doit list -s` and `doit info` all say what this does."""

from collections import Counter
from collections.abc import Callable, Iterator

from fhbuild.build.session import Session
from fhbuild.formatting import listed, plural
from fhbuild.records.diff import changes
from fhbuild.records.identity import checkpoint_inputs, checkpoint_key, conditions
from fhbuild.records.manifest import Manifest, Source, TaskRef
from fhbuild.records.variant import Variant
from fhbuild.schedule.trials import PlannedTrial
from fhbuild.store.runs import read_manifest, stored_runs
from fhbuild.store.source_changes import changed_files

RECENT_RUNS = 12


def _changed(before: object, after: object) -> str | None:
    keys = [change.key.removesuffix(".sha256") for change in changes(before, after)]
    return f"{listed(keys)} changed" if keys else None


def _files(session: Session, before: Source | TaskRef, now: Source | TaskRef) -> str:
    names = changed_files(session.state, before, now) if before != now else []
    return f" ({listed(names)})" if names else ""


def nearest_run(variant: Variant, manifest: Manifest) -> Manifest | None:
    """The stored run of this harness that differs least, and of those the latest."""
    folders = [variant.folder] if (variant.folder / "trials").is_dir() else []
    folders = folders or [*reversed(stored_runs(variant.folder.parent, manifest.harness.name))][:RECENT_RUNS]
    wanted, tasks = conditions(manifest), set(manifest.tasks)
    return min(
        filter(None, map(read_manifest, folders)),
        key=lambda other: (len(changes(conditions(other), wanted)), len(tasks - set(other.tasks))),
        default=None,
    )


def why_checkpoint(session: Session, variant: Variant) -> list[str]:
    manifest = variant.manifest
    if manifest is None or session.runtimes.of(variant).has_checkpoint(manifest):
        return []
    key, counts = checkpoint_key(manifest), Counter(session.agenda.states[variant].values())
    if finished := counts["done"] + counts["shared"]:
        return [f"{key} is gone or incomplete, and a new build may differ from what {plural(finished, 'trial')} ran on"]
    earlier = nearest_run(variant, manifest)
    changed = earlier and _changed(checkpoint_inputs(earlier), checkpoint_inputs(manifest))
    return [changed or f"{key} is not built"]


def why_trials(session: Session, variant: Variant) -> list[str]:
    manifest, agenda = variant.manifest, session.agenda
    launches, regrades = agenda.launches_of(variant), agenda.regrades_of(variant)
    if manifest is None or not (launches or regrades):
        return []
    earlier = nearest_run(variant, manifest)
    changed = earlier and _changed(conditions(earlier), conditions(manifest))
    if changed and earlier and earlier.harness.source and manifest.harness.source:
        changed += _files(session, earlier.harness.source, manifest.harness.source)

    def reason(trial: PlannedTrial) -> str:
        cause, obstacle = changed or _why_trial(session, trial, earlier), agenda.why_no_regrade(trial)
        return f"{cause}, and the agent runs again as {obstacle}" if obstacle else cause

    return [
        f"{plural(count, 'trial')}{what}: {cause}"
        for what, trials in (("", launches), (" to regrade", regrades))
        for cause, count in Counter(map(reason, trials)).items()
    ]


def _why_trial(session: Session, trial: PlannedTrial, earlier: Manifest | None) -> str:
    if session.agenda.state_of(trial) == "invalid":
        return "the last try was invalid"
    if earlier is None:
        return "never run"
    was = next((task for task in earlier.tasks if task.id == trial.task.id), None)
    if was is None:
        return "new in the task subset"
    if was != trial.task:
        return f"the task {trial.task.id} changed{_files(session, was, trial.task)}"
    return "attempts changed" if trial.attempt > earlier.attempts else "not run yet"


def why_normalize(session: Session, variant: Variant) -> list[str]:
    sides = filter(None, (variant, variant.control))
    if not all(map(session.agenda.is_finished, sides)):
        return ["its control's trials change" if session.agenda.is_finished(variant) else "its trials change"]
    return session.steps.normalize(variant).why_stale


def why_report(session: Session, variant: Variant) -> list[str]:
    return ["its scores change"] if why_normalize(session, variant) else session.steps.report(variant).why_stale


WHY: dict[str, Callable[[Session, Variant], list[str]]] = {
    "checkpoint": why_checkpoint,
    "trials": why_trials,
    "normalize": why_normalize,
    "report": why_report,
}


class StageCheck:
    """doit's up-to-date check of a stage. `doit info` prints it, and so the reasons."""

    def __init__(self, session: Session, stage: str) -> None:
        self._session, self._stage = session, stage

    def _reasons(self) -> Iterator[str]:
        session = self._session
        for variant in session.variants:
            reasons = WHY[self._stage](session, variant)
            if self._stage == "trials" and "pending" in session.agenda.states[variant].values():
                reasons = [*reasons, "tries of an earlier command are not yet collected"]
            if reasons:
                yield f"{variant.folder.name}: {'; '.join(reasons)}"
        if self._stage == "report" and len(session.variants) > 1:
            yield from (f"overview: {reason}" for reason in session.steps.overview.why_stale)

    def __call__(self) -> bool:
        return not any(self._reasons())

    def __str__(self) -> str:
        return "\n    - ".join(self._reasons())
