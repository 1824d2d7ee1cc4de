"""What a change of configuration does to ids, to comparability and to the trials already paid for."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from attrs import evolve, frozen

from fhbuild.compare.comparability import published_name, warms_up_on_formal_tasks
from fhbuild.compare.conditions import configured, differences
from fhbuild.config.review.revision import WHOLE_GROUPS, GroupChoice, Resolved
from fhbuild.harness import describe_changes, harness_config_of
from fhbuild.records.convert import portable
from fhbuild.records.diff import Change, changes, flattened
from fhbuild.records.identity import conditions, conditions_key, trial_key, variant_id
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.results import CANDIDATE
from fhbuild.schedule.estimate import Estimate, Estimator
from fhbuild.store.content import task_parts
from fhbuild.store.runs import read_manifest, stored_runs, trial_name
from fhbuild.store.tries import is_recorded_valid


@frozen(kw_only=True)
class StoredLoss:
    """A run in the workspace with valid trials that the new configuration cannot reuse."""

    name: str
    trials: int
    rerun: Estimate
    is_rehearsal: bool
    was_comparable: bool


@frozen(kw_only=True)
class Impact:
    subject: GroupChoice
    old_id: str
    new_id: str
    fields: tuple[Change, ...]
    dimensions: tuple[str, ...]
    comparability_lost: tuple[str, ...]
    planned: int
    """The trials of the old variant."""
    invalidated: int
    to_run: int
    rerun: Estimate
    is_rehearsal: bool
    stored: tuple[StoredLoss, ...]


def _fields(manifest: Manifest) -> dict[str, object]:
    return {**portable(manifest), "tasks": {task.id: task.sha256[:12] for task in manifest.tasks}}


def _trials(manifest: Manifest) -> dict[str, tuple[TaskRef, int]]:
    key, attempts = conditions_key(manifest), range(1, manifest.attempts + 1)
    return {trial_key(key, task, attempt): (task, attempt) for task in manifest.tasks for attempt in attempts}


def _as_scheduled(old: Manifest, new: Manifest) -> Manifest:
    """`new`, with the old task in place of one whose edit reaches neither the agent nor the verifier."""
    earlier, plays_solution = {task.id: task for task in old.tasks}, new.provider.is_rehearsal

    def standing(task: TaskRef) -> TaskRef:
        was = earlier.get(task.id, task)
        if was == task or not (was.path and task.path):
            return task
        before, after = (task_parts(path, plays_solution=plays_solution) for path in (was.path, task.path))
        return was if before == after else task

    return evolve(new, tasks=tuple(map(standing, new.tasks)))


def _requirements(manifest: Manifest) -> dict[str, bool]:
    """Those that a configuration alone can fail, by what failing each means."""
    benchmark, provider = manifest.benchmark, manifest.provider
    return {
        "the run is a rehearsal": not provider.is_rehearsal,
        "the model is not the benchmark's": benchmark.holds_model(provider.model),
        "the price table is overridden": not benchmark.prices_overridden,
        "the tasks are not the benchmark's": {task.id for task in manifest.tasks} == set(benchmark.task_ids),
        "the warm-up runs a formal task": not warms_up_on_formal_tasks(manifest),
    }


def _comparability_lost(old: Manifest, new: Manifest) -> Iterator[str]:
    had = _requirements(old)
    yield from (failure for failure, is_met in _requirements(new).items() if had[failure] and not is_met)
    if keys := [each.key for each in differences(configured(old), configured(new), are_complete=True)]:
        yield f"controls run before no longer match in {', '.join(keys)}"
    if old.harness.published and (published_name(old), old.harness.version) != (
        published_name(new),
        new.harness.version,
    ):
        yield f"it no longer stands for {old.harness.published} {old.harness.version}"


def _was_comparable(folder: Path) -> bool:
    with suppress(OSError, ValueError):  # Not normalized yet.
        return json.loads((folder / CANDIDATE).read_bytes()).get("comparable") is True
    return False


class Assessor:
    def __init__(self, out: Path) -> None:
        self._out, self._estimator = out, Estimator(out)

    @cached_property
    def _runs(self) -> dict[Path, Manifest]:
        return {folder: manifest for folder in stored_runs(self._out) if (manifest := read_manifest(folder))}

    def assess(self, before: Resolved, after: Resolved) -> list[Impact]:
        impacts = []
        for subject, new in after.manifests.items():
            if old := before.manifests.get(subject):
                fields = changes(_fields(old), _fields(new))
                if any(subject.group in (*WHOLE_GROUPS, field.key.partition(".")[0]) for field in fields):
                    impacts.append(self._impact(subject, old, new, fields))
        return impacts

    def _impact(self, subject: GroupChoice, old: Manifest, new: Manifest, fields: Sequence[Change]) -> Impact:
        scheduled = _as_scheduled(old, new)
        had, has = _trials(old), _trials(scheduled)
        to_run = [(new, task) for key, (task, _) in has.items() if key not in had]
        return Impact(
            subject=subject,
            old_id=variant_id(old),
            new_id=variant_id(new),
            fields=tuple(fields),
            dimensions=describe_changes(harness_config_of(old.harness), harness_config_of(new.harness)),
            comparability_lost=tuple(_comparability_lost(old, new)),
            planned=len(had),
            invalidated=len(had.keys() - has.keys()),
            to_run=len(to_run),
            rerun=self._estimator.total(to_run),
            is_rehearsal=new.provider.is_rehearsal,
            stored=tuple(self._stored(subject, old, scheduled)),
        )

    def _stored(self, subject: GroupChoice, old: Manifest, new: Manifest) -> Iterator[StoredLoss]:
        """Most paid runs are made with overrides, so they are found by the old values that they hold."""
        moved = changes(conditions(old), conditions(new))
        edited = set(old.tasks) - set(new.tasks)
        kept_ids = {task.id for task in new.tasks}
        for folder, manifest in self._runs.items():
            if not _shares(subject.group, old, manifest):
                continue
            held = flattened(conditions(manifest))
            is_moved = any(
                held.get(change.key) == change.before and _shares(change.key.partition(".")[0], old, manifest)
                for change in moved
            )
            lost = [
                (manifest, task)
                for task, attempt in _trials(manifest).values()
                if is_moved or (task in edited and task.id in kept_ids)
                if is_recorded_valid(str(folder / "trials" / trial_name(task, attempt)))
            ]
            if lost:
                yield StoredLoss(
                    name=folder.name,
                    trials=len(lost),
                    rerun=self._estimator.total(lost),
                    is_rehearsal=manifest.provider.is_rehearsal,
                    was_comparable=_was_comparable(folder),
                )


def _shares(part: str, old: Manifest, stored: Manifest) -> bool:
    """Whether a run was made with the same choice for a group. A manifest holds values, not the names of files."""
    match part:
        case "harness":
            return stored.harness.name == old.harness.name
        case "provider":
            return stored.provider.name == old.provider.name
        case "runtime":
            return stored.runtime.kind == old.runtime.kind
        case "experiment":
            return configured(stored) == configured(old)
        case "benchmark" | "prices":
            return stored.benchmark.name == old.benchmark.name
    return bool(getattr(stored, part) == getattr(old, part))
