"""What the steps of one command share."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from fhbuild.build.budget import Purse
from fhbuild.build.cells import Cell, Kin, State, survey
from fhbuild.build.cores import on_all_cores
from fhbuild.build.estimate import Estimate, Estimator
from fhbuild.build.halts import Halts
from fhbuild.build.progress import Display
from fhbuild.build.queue import Queue
from fhbuild.build.runtimes import Runtimes
from fhbuild.build.stamps import own_evidence
from fhbuild.build.variant import Variant
from fhbuild.build.variants import with_controls
from fhbuild.records.manifest import Manifest
from fhbuild.store.runs import state_folder

TO_RUN: tuple[State, ...] = ("pending", "invalid", "missing")
MAX_JOBS = 256
TRIALS_WORTH_FORKING = 1000


class Session:
    def __init__(self, variants: Sequence[Variant]) -> None:
        self.asked_for = list(variants)
        self.variants = with_controls(variants)
        self.settings = variants[0].settings
        self.state = state_folder(self.settings.out)
        self.kin = Kin(self.settings.out)
        self.runtimes = Runtimes(self.state)
        self.estimator = Estimator(self.settings.out)
        self.purse = Purse(self.settings.budget.usd)
        self.halts = Halts()
        self.display = Display(show_variants=len(self.variants) > 1, to_stderr=self.settings.format == "json")
        self.closed = threading.Event()
        """Set when the command is over or interrupted: threads stop watching, and workers carry on."""
        self.hosts: dict[Variant, tuple[str, ...]] = {}
        self.settled: set[Cell] = set()
        """Cells that got a valid try during this command."""

    @cached_property
    def states(self) -> dict[Variant, dict[Cell, State]]:
        """As found when the command began."""
        return {variant: survey(variant, self.kin) for variant in self.variants}

    @cached_property
    def finished_evidence(self) -> dict[Path, str]:
        """In a large sweep, the fingerprints of the runs that this command adds nothing to."""
        finished = {each.folder: len(cells) for each, cells in self.states.items() if set(cells.values()) == {"done"}}
        if sum(finished.values()) < TRIALS_WORTH_FORKING:
            return {}
        return dict(zip(finished, on_all_cores(own_evidence, list(finished)), strict=True))

    def manifests_to_run(self) -> dict[Variant, Manifest]:
        return {cell.variant: cell.manifest for cell in self.outstanding if self.state_of(cell) in TO_RUN}

    def state_of(self, cell: Cell) -> State:
        return self.states[cell.variant].get(cell, "missing")

    @cached_property
    def outstanding(self) -> list[Cell]:
        """In running order: task by task across the variants, so that provider drift hits all alike; longest first."""
        cells = [cell for states in self.states.values() for cell, state in states.items() if state != "done"]
        longest: dict[str, float] = {}
        for cell in {(cell.variant, cell.task.id): cell for cell in cells if self.state_of(cell) in TO_RUN}.values():
            expected = self.estimator.seconds(cell.manifest, cell.task)
            longest[cell.task.id] = max(longest.get(cell.task.id, 0), expected.expected if expected else 0)

        def place(cell: Cell) -> tuple[bool, bool, int, float, str]:
            state = self.state_of(cell)
            return state != "pending", state != "shared", cell.attempt, -longest.get(cell.task.id, 0), cell.task.id

        return sorted(cells, key=place)

    @cached_property
    def to_launch(self) -> list[Cell]:
        """One cell for each trial that has to be paid for, however many variants share it."""
        first: dict[str, Cell] = {}
        for cell in self.outstanding:
            if self.state_of(cell) in ("invalid", "missing"):
                first.setdefault(cell.key, cell)
        return list(first.values())

    def estimate(self, cells: Sequence[Cell]) -> Estimate:
        return self.estimator.total([(cell.manifest, cell.task) for cell in cells], self.slots if cells else 1)

    @cached_property
    def slots(self) -> int:
        """The most trials that run at once."""
        if self.settings.jobs:
            return min(self.settings.jobs, MAX_JOBS)
        running = self.manifests_to_run().items()
        return min(MAX_JOBS, max((self.runtimes.of(each).slots(manifest) for each, manifest in running), default=1))

    @cached_property
    def queue(self) -> Queue:
        if self.settings.jobs or not hasattr(os, "sched_getaffinity"):
            return Queue({"trials": self.slots})
        memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
        return Queue({"trials": self.slots, "cpus": len(os.sched_getaffinity(0)), "memory_mb": memory_mb})

    def demand(self, cell: Cell) -> dict[str, float]:
        if self.state_of(cell) == "shared":
            return {}
        needs: dict[str, float] = {"trials": 1}
        if cell.manifest.topology.kind == "external-service":
            needs["the external service"] = 1  # Its reset would wipe another trial's state.
        if not self.settings.jobs and self.settings.executor == "process" and cell.manifest.runtime.kind != "runta":
            from fhbuild.runtimes.host import HostRuntime

            runtime = self.runtimes.of(cell.variant)
            assert isinstance(runtime, HostRuntime)
            needs["cpus"], needs["memory_mb"] = runtime.demand(cell.manifest, cell.task)
        return needs

    def unsettled(self) -> list[Cell]:
        return [cell for cell in self.outstanding if cell not in self.settled]

    def close(self) -> None:
        self.closed.set()
        self.display.close()
        self.runtimes.close()
