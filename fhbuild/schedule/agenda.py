"""What a command has left to do, as the disk showed it when the command began. Nothing here writes."""

from collections.abc import Sequence
from functools import cached_property

from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import TRY_RECORD
from fhbuild.records.variant import Variant
from fhbuild.runtimes.pool import Runtimes
from fhbuild.schedule.estimate import Estimator
from fhbuild.schedule.regrade import EarlierWork, earlier_work
from fhbuild.schedule.trials import PlannedTrial, SharedTrials, State, survey
from fhbuild.store.tries import read_try

TO_RUN: tuple[State, ...] = ("pending", "invalid", "missing")


class Agenda:
    def __init__(self, variants: Sequence[Variant], runtimes: Runtimes) -> None:
        out = variants[0].folder.parent
        self.variants, self._runtimes = variants, runtimes
        self.shared = SharedTrials(out)
        self.estimator = Estimator(out)

    @cached_property
    def states(self) -> dict[Variant, dict[PlannedTrial, State]]:
        return {variant: survey(variant, self.shared) for variant in self.variants}

    def state_of(self, trial: PlannedTrial) -> State:
        return self.states[trial.variant].get(trial, "missing")

    def manifests_to_run(self) -> dict[Variant, Manifest]:
        return {trial.variant: trial.manifest for trial in self.outstanding if self.state_of(trial) in TO_RUN}

    @cached_property
    def outstanding(self) -> list[PlannedTrial]:
        """In running order: task by task across the variants, so that provider drift hits all alike; longest first."""
        trials = [trial for states in self.states.values() for trial, state in states.items() if state != "done"]
        longest: dict[str, float] = {}
        for trial in {
            (trial.variant, trial.task.id): trial for trial in trials if self.state_of(trial) in TO_RUN
        }.values():
            expected = self.estimator.seconds(trial.manifest, trial.task)
            longest[trial.task.id] = max(longest.get(trial.task.id, 0), expected.expected if expected else 0)

        def place(trial: PlannedTrial) -> tuple[bool, bool, float, int, float, str]:
            state, task = self.state_of(trial), trial.task.id
            # The latest to be invalid goes last, so that a task which halts the run cannot starve the others.
            tried_at = (
                (trial.folder / TRY_RECORD).stat().st_mtime if state == "invalid" and read_try(trial.folder) else 0
            )
            return state != "pending", state != "shared", tried_at, trial.attempt, -longest.get(task, 0), task

        return sorted(trials, key=place)

    @cached_property
    def refused(self) -> dict[PlannedTrial, str]:
        """The trials whose task needs another runtime, and why. They stay missing, and the others run."""
        wanted = [trial for trial in self.outstanding if self.state_of(trial) in ("invalid", "missing")]
        causes = {
            place: self._runtimes.of(trial.variant).refusal(trial.manifest, trial.task)
            for place, trial in {(trial.manifest.runtime.kind, trial.task): trial for trial in wanted}.items()
        }
        return {trial: cause for trial in wanted if (cause := causes[trial.manifest.runtime.kind, trial.task])}

    def refused_tasks(self, variant: Variant | None = None) -> dict[str, str]:
        """The cause for each task id, in one variant or in all."""
        return {trial.task.id: cause for trial, cause in self.refused.items() if variant in (None, trial.variant)}

    @cached_property
    def _untried(self) -> list[PlannedTrial]:
        """One for each trial that needs a new try, however many variants share it."""
        first: dict[str, PlannedTrial] = {}
        for trial in self.outstanding:
            if self.state_of(trial) in ("invalid", "missing") and trial not in self.refused:
                first.setdefault(trial.key, trial)
        return list(first.values())

    @cached_property
    def _earlier_work(self) -> dict[str, EarlierWork]:
        """By trial key."""
        found = {trial.key: earlier_work(trial, self.shared) for trial in self._untried if not trial.variant.is_check}
        return {key: work for key, work in found.items() if work}

    def regrade_source(self, trial: PlannedTrial) -> EarlierWork | None:
        work = self._earlier_work.get(trial.key)
        return work if work and work.obstacle is None else None

    def why_no_regrade(self, trial: PlannedTrial) -> str | None:
        work = self._earlier_work.get(trial.key)
        return work.obstacle if work else None

    @cached_property
    def to_launch(self) -> list[PlannedTrial]:
        """The trials for which an agent has to run."""
        return [trial for trial in self._untried if not self.regrade_source(trial)]

    @cached_property
    def _untried_by_variant(self) -> dict[Variant, list[PlannedTrial]]:
        found: dict[Variant, list[PlannedTrial]] = {variant: [] for variant in self.variants}
        for trial in self._untried:
            found[trial.variant].append(trial)
        return found

    def launches_of(self, variant: Variant) -> list[PlannedTrial]:
        return [trial for trial in self._untried_by_variant[variant] if not self.regrade_source(trial)]

    def regrades_of(self, variant: Variant) -> list[PlannedTrial]:
        return [trial for trial in self._untried_by_variant[variant] if self.regrade_source(trial)]

    def needs_no_model(self, variant: Variant) -> bool:
        """All that is left of it is to be graded again."""
        left = (trial for trial, state in self.states[variant].items() if state in TO_RUN)
        return all(map(self.regrade_source, left))

    @cached_property
    def _unfinished(self) -> set[Variant]:
        return {trial.variant for trial in self.outstanding}

    def is_finished(self, variant: Variant) -> bool:
        return variant not in self._unfinished
