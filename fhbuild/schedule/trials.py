"""The planned trials of a command, and what the disk already holds for each."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from attrs import frozen

from fhbuild.records.identity import conditions_key, trial_key
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.variant import Variant
from fhbuild.store.runs import read_run_record, state_folder, trial_name
from fhbuild.store.tries import is_recorded_valid, read_try

State = Literal["done", "shared", "pending", "invalid", "missing"]
"""shared: valid in another variant's folder. pending: launched, and its evidence not yet collected."""


@frozen(kw_only=True, eq=False)
class PlannedTrial:
    """One attempt at one task by one variant."""

    variant: Variant
    manifest: Manifest
    conditions: str
    task: TaskRef
    attempt: int
    home: Literal["trials", "preflight"] = "trials"

    @property
    def key(self) -> str:
        return trial_key(self.conditions, self.task, self.attempt)

    @property
    def name(self) -> str:
        return trial_name(self.task, self.attempt)

    @property
    def folder(self) -> Path:
        return self.variant.folder / self.home / self.name

    @property
    def is_paid(self) -> bool:
        return not self.manifest.provider.is_rehearsal


def planned_trials(variant: Variant) -> list[PlannedTrial]:
    manifest = variant.manifest
    if manifest is None:
        return []
    conditions = conditions_key(manifest)
    return [
        PlannedTrial(variant=variant, manifest=manifest, conditions=conditions, task=task, attempt=attempt)
        for attempt in range(1, manifest.attempts + 1)
        for task in manifest.tasks
    ]


def holds_valid_try(folder: Path, variant: Variant) -> bool:
    """From the evidence itself, unless trial.json says valid: no edit of that file can buy a second try."""
    if is_recorded_valid(str(folder)):
        return True
    if not folder.is_dir():
        return False
    from fhbuild.scoring.trial import score_trial

    return score_trial(folder, variant.benchmark).is_valid


class SharedTrials:
    """Finds a trial in the folders of other variants with the same conditions."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._conditions: dict[str, str] = {}

    def folders(self, harness: str, conditions: str) -> list[Path]:
        names = sorted(os.listdir(self._out)) if self._out.is_dir() else []
        return [
            self._out / name
            for name in names
            if name.rpartition("-")[0] == harness and self._conditions_of(name) == conditions
        ]

    def _conditions_of(self, name: str) -> str | None:
        if name not in self._conditions and (record := read_run_record(self._out / name)):
            self._conditions[name] = record.conditions_key
        return self._conditions.get(name)

    def tries(self, trial: PlannedTrial, runs: Sequence[Path] | None = None) -> Iterator[Path]:
        """Other variants' latest tries of this very trial."""
        for run in self.folders(trial.manifest.harness.name, trial.conditions) if runs is None else runs:
            folder = run / trial.home / trial.name
            if run != trial.variant.folder and (record := read_try(folder)) and record.trial_key == trial.key:
                yield folder

    def valid_try(self, trial: PlannedTrial, runs: Sequence[Path] | None = None) -> Path | None:
        return next((folder for folder in self.tries(trial, runs) if holds_valid_try(folder, trial.variant)), None)


def survey(variant: Variant, shared: SharedTrials) -> dict[PlannedTrial, State]:
    trials = planned_trials(variant)
    if not trials:
        return {}
    pending = state_folder(variant.settings.out) / "pending"
    pending_keys = {name.removesuffix(".json") for name in os.listdir(pending)} if pending.is_dir() else set()
    runs = shared.folders(trials[0].manifest.harness.name, trials[0].conditions)
    home = f"{variant.folder}/trials"

    def state(trial: PlannedTrial) -> State:
        if pending_keys and trial.key in pending_keys:
            return "pending"
        if is_recorded_valid(f"{home}/{trial.name}") or holds_valid_try(trial.folder, variant):
            return "done"
        if shared.valid_try(trial, runs):
            return "shared"
        return "invalid" if trial.folder.is_dir() else "missing"

    return {trial: state(trial) for trial in trials}
