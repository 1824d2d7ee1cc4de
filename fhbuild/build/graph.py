"""The doit graph. Its state is the run folders; doit's own database holds nothing."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from doit.exceptions import TaskFailed

from fhbuild.build import prepare, steps
from fhbuild.build.session import Session
from fhbuild.build.stamps import Step
from fhbuild.build.targets import BUILDS
from fhbuild.errors import FhbuildError
from fhbuild.formatting import shown
from fhbuild.records.identity import checkpoint_key
from fhbuild.records.manifest import Manifest
from fhbuild.records.variant import Variant
from fhbuild.schedule.trials import PlannedTrial
from fhbuild.store.files import remove_tree

Task = dict[str, Any]
Action = Callable[[], object]

REGRESSION = "fail_on=regression: the harness is significantly worse than its control"

_derive = threading.Lock()
"""Scoring and drawing are bound by the interpreter, so side by side they would only add up their memory."""


class FailedTask(TaskFailed):  # type: ignore[misc]
    """doit keeps only the text of an exception that it catches."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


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
        "actions": [call] if action else None,
        "task_dep": list(after),
        "io": {"capture": False},  # Capturing swaps sys.stdout, which threads share.
        **more,
    }


class Graph:
    def __init__(self, session: Session, targets: Sequence[str]) -> None:
        self.session, self.targets = session, targets

    def tasks(self) -> Iterator[Task]:
        yield from self._checkpoints()
        yield from self._trials()
        yield from self._derived()
        yield from self._targets()

    def _checkpoints(self) -> Iterator[Task]:
        session = self.session
        will_launch = not {"checkpoint", "preflight"}.issuperset(self.targets)
        # Finished trials need no checkpoint and no key, so a clone of the run folders needs neither.
        needed = session.agenda.manifests_to_run() if will_launch else {}
        if {"checkpoint", "preflight"} & set(self.targets):
            needed = {variant: variant.manifest for variant in session.variants if variant.manifest}
        yield task("_check", partial(self._check, needed, will_launch=will_launch and bool(needed)))
        by_key = {checkpoint_key(manifest): (session, variant, manifest) for variant, manifest in needed.items()}
        for key, arguments in by_key.items():
            yield task(
                f"_checkpoint:{key}",
                partial(prepare.build_checkpoint, *arguments),
                after=["_check"],
                uptodate=[(prepare.has_checkpoint, arguments)],
            )
        yield task("_checkpoints", after=["_check", *(f"_checkpoint:{key}" for key in by_key)])
        yield task("_open", partial(prepare.open_runs, session, needed), after=["_checkpoints"])
        yield task("_preflight", partial(self._preflight, "preflight" in self.targets), after=["_open"])

    def _check(self, needed: Mapping[Variant, Manifest], *, will_launch: bool) -> None:
        session = self.session
        if session.settings.control is not None or "compare" in self.targets:
            from fhbuild.build.compare import check_gate
            from fhbuild.compare.controls import check_control

            for variant in session.asked_for:
                check_control(variant)
            if "compare" in self.targets:
                check_gate(session.asked_for)
        prepare.check(session, needed, will_launch=will_launch)

    def _preflight(self, is_asked_for: bool) -> None:
        if is_asked_for or any(trial.is_paid for trial in self.session.agenda.to_launch):
            from fhbuild.build.preflight import preflight

            preflight(self.session, is_asked_for=is_asked_for)

    def _trials(self) -> Iterator[Task]:
        session, names = self.session, []
        if session.agenda.outstanding:
            from fhbuild.schedule.lifecycle import run_trial
        for trial in session.agenda.outstanding:
            names.append(f"_trial:{trial.variant.id}/{trial.name}")
            # doit asks `uptodate` in order, on its main thread, which makes that the place to queue.
            joins_queue = (_join_queue, (session, trial))
            yield task(
                names[-1], partial(run_trial, session.scheduler, trial), after=["_preflight"], uptodate=[joins_queue]
            )
        session.display.count(0, session.scheduler.to_run)
        # As `setup` they start in this order; as dependants of one task, doit would shuffle them.
        yield task("_trials", session.display.close, after=["_preflight"], setup=names)

    def _derived(self) -> Iterator[Task]:
        session = self.session
        scoring = [f"_normalize:{variant.id}" for variant in session.variants]
        for name, variant in zip(scoring, session.variants, strict=True):
            control = [f"_normalize:{variant.control.id}"] if variant.control else []
            yield _step(name, steps.normalize(session, variant), after=["_trials", *control])
        yield task("_scores", after=scoring)
        pages = [f"_report:{variant.id}" for variant in session.variants]
        for name, variant in zip(pages, session.variants, strict=True):
            clean = [(remove_tree, [variant.folder / "report"])]
            yield _step(name, steps.report(session, variant), after=["_scores"], clean=clean)
        if len(session.variants) > 1:
            pages.append("_overview")
            yield _step("_overview", steps.overview(session), after=["_scores"])
        yield task("_reports", after=pages)

    def _targets(self) -> Iterator[Task]:
        for name, action, stage in (
            ("checkpoint", self._checkpoint, "_checkpoints"),
            ("preflight", None, "_preflight"),
            ("trials", self._conclude, "_trials"),
            ("normalize", partial(self._summarize, with_report=False), "_scores"),
            ("report", partial(self._summarize, with_report=True), "_reports"),
            ("compare", self._compare, "_scores"),
            ("export", self._export, "_reports"),
            ("pdf", self._pdf, "_reports"),
        ):
            yield task(name, action, after=[stage], doc=BUILDS[name])

    def _checkpoint(self) -> None:
        keys = {checkpoint_key(variant.manifest): None for variant in self.session.variants if variant.manifest}
        for key in keys:
            self.session.display.say(f"checkpoint {key}: ready")

    def _conclude(self) -> None:
        from fhbuild.build.summary import conclude

        conclude(self.session)

    def _summarize(self, *, with_report: bool) -> None:
        from fhbuild.build.summary import summarize

        summarize(self.session, with_report=with_report)
        self._conclude()

    def _compare(self) -> None:
        from fhbuild.build.compare import compare

        has_passed = compare(self.session.asked_for)
        if self.session.agenda.outstanding:
            self._conclude()
        if not has_passed:
            raise FhbuildError(REGRESSION)

    def _export(self) -> None:
        from fhbuild.submission.export import export

        for variant in self.session.asked_for:
            self.session.display.say(shown(export(variant)))
        self._conclude()

    def _pdf(self) -> None:
        from fhbuild.report.publish import pdf

        for variant in self.session.variants:
            self.session.display.say(shown(pdf(variant)))
        self._conclude()


def _join_queue(session: Session, trial: PlannedTrial) -> bool:
    session.scheduler.queue.join(trial)
    return False


def _step(name: str, step: Step, **more: Any) -> Task:
    def run() -> None:
        with _derive:
            step.run()

    return task(name, run, uptodate=[step.is_up_to_date], **more)
