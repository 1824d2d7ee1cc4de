"""A check as trials: each task with its own solution for an agent, and with an agent that does nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from attrs import evolve, frozen

from fhbuild.errors import ConfigError
from fhbuild.records.identity import trial_key, variant_id
from fhbuild.records.manifest import Harness, Manifest, Provider, TaskRef, Topology
from fhbuild.records.variant import Variant
from fhbuild.store.files import write_json
from fhbuild.store.runs import CHECKS, series_key, stored_runs
from fhbuild.store.tries import read_try, recorded_status

Outcome = Literal["pass", "fail", "none"]
"""none: the task has no solution, or no try gave a result."""

CHECKS_FOLDER = "checks"
AGENTS = {"solution": "oracle", "untouched": "nop"}
"""By Harbor's names, which the built-in runner shares."""


@frozen(kw_only=True)
class TaskCheck:
    id: str
    solution: Outcome
    untouched: Outcome

    @property
    def is_sound(self) -> bool:
        return self.solution != "fail" and self.untouched != "pass"


def has_solution(task: TaskRef) -> bool:
    """A task that is still to be fetched is taken to have one."""
    patterns = ("solution/solve.sh", "steps/*/solution/solve.sh")
    return task.path is None or any(any(task.path.glob(pattern)) for pattern in patterns)


def _conditions(manifest: Manifest, side: str) -> Manifest:
    """The variant's runtime, egress, limits and verifier, with no harness and no model."""
    return evolve(
        manifest,
        harness=Harness(name=side, version="1", agent=AGENTS[side]),
        provider=Provider(name="rehearsal", model="none"),
        topology=Topology(),
        limits=evolve(manifest.limits, trial_usd=None),
        attempts=1,
    )


def check_variants(variants: Sequence[Variant]) -> list[Variant]:
    """Variants that differ only in harness or provider share theirs."""
    found: dict[str, Variant] = {}
    for variant in variants:
        if variant.manifest is None:
            raise ConfigError("check proves tasks, and evidence= names a run made elsewhere; give tasks.path instead")
        for side in AGENTS:
            tasks = tuple(task for task in variant.manifest.tasks if side == "untouched" or has_solution(task))
            manifest = evolve(_conditions(variant.manifest, side), tasks=tasks)
            identifier = variant_id(manifest)
            folder = variant.settings.out / CHECKS_FOLDER / f"{side}-{identifier}"
            own = evolve(variant, id=identifier, folder=folder, evidence=folder, manifest=manifest, control=None)
            if tasks:
                found.setdefault(identifier, evolve(own, settings=evolve(own.settings, control=None), is_check=True))
    return list(found.values())


class CheckResults:
    """What the workspace's checks found. Of several replicates, the latest stands."""

    def __init__(self, out: Path) -> None:
        self._runs = stored_runs(out / CHECKS_FOLDER)
        self._known: dict[tuple[str, TaskRef], tuple[Outcome, Path | None]] = {}

    def _find(self, series: str, task: TaskRef) -> tuple[Outcome, Path | None]:
        for run, record in reversed(self._runs.items()):
            folder = run / "trials" / task.slug
            tried = read_try(folder) if record.series_key == series else None
            is_this_task = tried and tried.trial_key == trial_key(record.conditions_key, task, 1)
            if is_this_task and (status := recorded_status(str(folder))):
                return "pass" if status == "success" else "fail", folder
        return "none", None

    def tries(self, manifest: Manifest, side: str) -> Iterator[tuple[Outcome, Path | None]]:
        """For each task, how that side ended and the folder of its try."""
        series = series_key(_conditions(manifest, side))
        for task in manifest.tasks:
            if (series, task) not in self._known:
                self._known[series, task] = self._find(series, task)
            yield self._known[series, task]

    def of(self, manifest: Manifest) -> list[TaskCheck]:
        sides = zip(manifest.tasks, *(self.tries(manifest, side) for side in AGENTS), strict=True)
        return [TaskCheck(id=task.id, solution=solved[0], untouched=left[0]) for task, solved, left in sides]

    def file_with(self, variant: Variant) -> None:
        """Copy what bears on a run into its folder, for its audit and its export."""
        if not (self._runs and variant.manifest and variant.folder.is_dir()) or variant.is_check:
            return
        checked = [each for each in self.of(variant.manifest) if (each.solution, each.untouched) != ("none", "none")]
        if checked:
            write_json(variant.folder / CHECKS, {"tasks": checked}, unless_same=True)
