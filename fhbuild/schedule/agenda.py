"""What a command has left to do, as the disk showed it when the command began. Nothing here writes."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from fhbuild.records.manifest import Manifest
from fhbuild.records.variant import Variant
from fhbuild.schedule.estimate import Estimator
from fhbuild.schedule.trials import PlannedTrial, SharedTrials, State, survey

TO_RUN: tuple[State, ...] = ("pending", "invalid", "missing")


class Agenda:
    def __init__(self, variants: Sequence[Variant], out: Path) -> None:
        self.variants = variants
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

        def place(trial: PlannedTrial) -> tuple[bool, bool, int, float, str]:
            state = self.state_of(trial)
            return state != "pending", state != "shared", trial.attempt, -longest.get(trial.task.id, 0), trial.task.id

        return sorted(trials, key=place)

    @cached_property
    def to_launch(self) -> list[PlannedTrial]:
        """One trial for each trial that has to be paid for, however many variants share it."""
        first: dict[str, PlannedTrial] = {}
        for trial in self.outstanding:
            if self.state_of(trial) in ("invalid", "missing"):
                first.setdefault(trial.key, trial)
        return list(first.values())
