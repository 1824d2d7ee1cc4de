"""The planned trials of a command, and what the disk already holds for each."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from attrs import frozen

from fhbuild.records.identity import conditions_key, trial_key, work_and_grade_keys, work_conditions_key
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.tries import TryRecord
from fhbuild.records.variant import Variant
from fhbuild.store.content import task_parts
from fhbuild.store.files import is_there
from fhbuild.store.runs import RUN, RunRecord, read_run_record, state_folder, trial_name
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
    def work_and_grade(self) -> tuple[str, str]:
        """The keys of its two halves. A fetched task is known only by its pin."""
        parts = _task_parts(self.task, self.manifest.provider.is_rehearsal)
        return work_and_grade_keys(self.manifest, self.task.id, parts, self.attempt)

    @property
    def is_paid(self) -> bool:
        return not self.manifest.provider.is_rehearsal


@lru_cache(maxsize=4096)
def _task_parts(task: TaskRef, plays_solution: bool) -> tuple[str, str]:
    return task_parts(task.path, plays_solution=plays_solution) if task.path else (task.sha256, task.sha256)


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
    try:
        os.scandir(folder).close()  # `is_dir` would take a folder that cannot be read for none, to be paid for again.
    except FileNotFoundError, NotADirectoryError:
        return False
    from fhbuild.scoring.trial import score_trial

    return score_trial(folder, variant.benchmark).is_valid


class SharedTrials:
    """Finds a trial, or its agent's work, in the folders of other variants."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._records: dict[str, RunRecord] = {}

    def _runs(self, harness: str) -> Iterator[tuple[Path, RunRecord]]:
        for name in sorted(os.listdir(self._out)) if self._out.is_dir() else ():
            if name.rpartition("-")[0] != harness:
                continue
            is_new = name not in self._records and is_there(self._out / name / RUN)
            if is_new and (record := read_run_record(self._out / name)):
                self._records[name] = record
            if name in self._records:
                yield self._out / name, self._records[name]

    def folders(self, harness: str, conditions: str) -> list[Path]:
        return [run for run, record in self._runs(harness) if record.conditions_key == conditions]

    def _others(self, trial: PlannedTrial, runs: Iterable[Path]) -> list[tuple[Path, TryRecord]]:
        """Other variants' latest tries at this attempt of this task, earliest first."""
        folders = (run / trial.home / trial.name for run in runs if run != trial.variant.folder)
        found = [(folder, record) for folder in folders if (record := read_try(folder))]
        return sorted(found, key=lambda each: each[1].created_at)

    def tries(self, trial: PlannedTrial, runs: Sequence[Path] | None = None) -> Iterator[Path]:
        """Those of this very trial; then those whose task differs in nothing that reaches the agent or the verifier."""
        others = self._others(
            trial, self.folders(trial.manifest.harness.name, trial.conditions) if runs is None else runs
        )
        yield from (folder for folder, record in others if record.trial_key == trial.key)
        for folder, record in others if not trial.variant.is_check else ():
            if record.trial_key != trial.key and (record.work_key, record.grade_key) == trial.work_and_grade:
                yield folder

    def work(self, trial: PlannedTrial) -> Iterator[tuple[Path, TryRecord]]:
        """The tries in which an agent did this trial's work, under whatever verifier."""
        wanted = work_conditions_key(trial.manifest)
        runs = (run for run, record in self._runs(trial.manifest.harness.name) if record.work_conditions_key == wanted)
        for folder, record in self._others(trial, runs):
            if record.source_try is None and record.work_key == trial.work_and_grade[0]:
                yield folder, record

    def valid_try(self, trial: PlannedTrial, runs: Sequence[Path] | None = None) -> Path | None:
        return next((folder for folder in self.tries(trial, runs) if holds_valid_try(folder, trial.variant)), None)


def survey(variant: Variant, shared: SharedTrials) -> dict[PlannedTrial, State]:
    trials = planned_trials(variant)
    if not trials:
        return {}
    pending = state_folder(variant.settings.out) / "pending"
    pending_keys = {name.removesuffix(".json") for name in os.listdir(pending)} if is_there(pending) else set()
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
