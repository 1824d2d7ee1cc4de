"""The doit graph. Its state is the run folders; doit's own database holds nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

from doit.exceptions import TaskFailed

from fhbuild.build import prepare
from fhbuild.build.session import Session
from fhbuild.build.staleness import WHY, StageCheck
from fhbuild.build.stamps import DerivedStep
from fhbuild.build.targets import TARGETS
from fhbuild.records.identity import checkpoint_key
from fhbuild.records.manifest import Manifest
from fhbuild.records.variant import Variant
from fhbuild.store.files import remove_tree

Task = dict[str, Any]
Action = Callable[[], object]
_UNSCORED = {"checkpoint", "preflight", "trials", "check"}


class FailedTask(TaskFailed):  # type: ignore[misc]
    """doit keeps only the text of an exception that it catches."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


def lazily(code: str, *arguments: object) -> Action:
    """An action that imports `module:function` only if it runs."""
    return lambda: resolve_name(code)(*arguments)


def task(name: str, action: Action | None = None, *, after: Sequence[str] = (), **more: Any) -> Task:
    def call() -> FailedTask | None:
        assert action is not None
        try:
            action()
        except Exception as error:
            return FailedTask(error)
        return None

    basename, _, subtask = name.partition(":")
    return {
        "basename": basename,
        **({"name": subtask} if subtask else {}),
        **({"doc": TARGETS[name].doc} if name in TARGETS else {}),
        "actions": [call] if action else None,
        "task_dep": list(after),
        "io": {"capture": False},  # Capturing swaps sys.stdout, which threads share.
        **more,
    }


def trial_tasks(
    session: Session, targets: Sequence[str], prefix: str = "_", after: Sequence[str] = ()
) -> Iterator[Task]:
    """From refusing what cannot run to the last trial, which `<prefix>trials` waits for."""
    will_launch = not {"checkpoint", "preflight"}.issuperset(targets)
    # Finished trials need no checkpoint and no key, so a clone of the run folders needs neither.
    needed: Mapping[Variant, Manifest] = session.agenda.manifests_to_run() if will_launch else {}
    if {"checkpoint", "preflight"} & set(targets):
        needed = {variant: variant.manifest for variant in session.variants if variant.manifest}

    names = ("validate", "checkpoints", "open", "images", "preflight")
    validate, checkpoints, opened, images, ready = (prefix + name for name in names)
    yield task(validate, partial(prepare.validate, session, needed, will_launch=will_launch), after=after)
    builds = {f"{prefix}checkpoint:{checkpoint_key(manifest)}": (each, manifest) for each, manifest in needed.items()}
    for name, (variant, manifest) in builds.items():
        yield task(
            name,
            partial(prepare.build_checkpoint, session, variant, manifest),
            after=[validate],
            uptodate=[(session.runtimes.of(variant).has_checkpoint, [manifest])],
        )
    yield task(checkpoints, after=[validate, *builds])
    yield task(opened, partial(prepare.open_runs, session, needed), after=[checkpoints])
    make_images = partial(prepare.prepare_tasks, session, will_score=not set(targets) <= _UNSCORED)
    yield task(images, make_images if will_launch else None, after=[opened])
    is_asked_for = "preflight" in targets
    needs_probe = is_asked_for or any(trial.is_paid for trial in session.agenda.to_launch)
    probe = lazily("fhbuild.build.preflight:preflight", session, is_asked_for)
    yield task(ready, probe if needs_probe else None, after=[images])

    trials = {f"{prefix}trial:{trial.variant.id}/{trial.name}": trial for trial in session.agenda.outstanding}
    for name, trial in trials.items():
        yield task(name, lazily("fhbuild.schedule.lifecycle:run_trial", session.scheduler, trial), after=[ready])
    # As `setup` they start in the queue's order; as dependants of one task, doit would shuffle them.
    yield task(f"{prefix}trials", session.display.close, after=[ready], setup=list(trials))


def _batch(session: Session, name: str, steps: Mapping[str, DerivedStep], after: str) -> Iterator[Task]:
    """doit picks the steps that are stale, and the task `name` runs them together, on all cores."""
    picked: list[DerivedStep] = []
    for subtask, step in steps.items():
        clean = [(remove_tree, [step.folder])] if step.folder else []
        yield task(subtask, partial(picked.append, step), after=[after], uptodate=[step.is_up_to_date], clean=clean)
    yield task(name, partial(session.steps.run, picked), after=list(steps))


def stage_tasks(session: Session, targets: Sequence[str], after: Sequence[str] = ()) -> Iterator[Task]:
    yield from trial_tasks(session, targets, after=after)
    steps, variants = session.steps, session.variants
    yield from _batch(
        session, "_scores", {f"_normalize:{each.id}": steps.normalize(each) for each in variants}, "_trials"
    )
    pages = {"_overview": steps.overview} if len(variants) > 1 else {}
    pages |= {f"_report:{variant.id}": steps.report(variant) for variant in variants}
    yield from _batch(session, "_pages", pages, "_scores")
    yield task("_reports", steps.index.run, after=["_pages"], uptodate=[steps.index.is_up_to_date])

    for name, last in zip(WHY, ("_checkpoints", "_trials", "_scores", "_reports"), strict=True):
        yield task(name, after=[last], uptodate=[StageCheck(session, name)])
    yield task("preflight", after=["_preflight"])
    yield task("compare", lazily("fhbuild.build.compare:compare", session), after=["_scores"])
    yield task("export", lazily("fhbuild.build.outputs:export_all", session), after=["_reports"])
    yield task("pdf", lazily("fhbuild.build.outputs:print_all", session), after=["_reports"])
