"""What the running trials of one command share: the queue, the budget, the stop rules and the tally."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from fhbuild.records.settings import Settings
from fhbuild.records.variant import Variant
from fhbuild.runtimes.pool import Runtimes
from fhbuild.schedule.agenda import Agenda
from fhbuild.schedule.budget import Budget
from fhbuild.schedule.display import Display
from fhbuild.schedule.estimate import Estimate
from fhbuild.schedule.queue import Queue
from fhbuild.schedule.stop_rules import StopRules
from fhbuild.schedule.trials import PlannedTrial
from fhbuild.store.runs import state_folder
from fhbuild.store.tries import recorded_status

if TYPE_CHECKING:
    from fhbuild.records.results import TrialResult
    from fhbuild.schedule.until import Decision

MAX_JOBS = 256


class Scheduler:
    def __init__(self, agenda: Agenda, settings: Settings, runtimes: Runtimes, display: Display) -> None:
        self.agenda, self.runtimes, self.display = agenda, runtimes, display
        self.state = state_folder(settings.out)
        self.budget = Budget(settings.budget.usd, self.state)
        self.stop_rules = StopRules()
        self.closed = threading.Event()
        """Set when the command is over or interrupted: threads stop watching, and workers carry on."""
        self.hosts: dict[Variant, tuple[str, ...]] = {}
        """What each variant's trials may reach."""
        self.ran: set[str] = set()
        """The keys of the trials whose try this command collected."""
        self.regraded: set[str] = set()
        """Those of them for which no agent ran."""
        self.settled: set[PlannedTrial] = set()
        """The trials that got a valid try during this command, by running or by sharing."""
        self.causes: dict[PlannedTrial, str] = {}
        """Why each try that this command collected was invalid."""
        self.decision: Decision | None = None
        """Set by `run_until`."""
        self._jobs = settings.jobs
        self._queue: Queue | None = None
        self._lock = threading.Lock()

    def run_until(self, decision: Decision) -> None:
        """Launch trials in the order that decides soonest, and none once it is decided."""
        self.decision, agenda = decision, self.agenda
        launches = [trial for trial in agenda.outstanding if agenda.state_of(trial) in ("invalid", "missing")]
        agenda.outstanding[len(agenda.outstanding) - len(launches) :] = sorted(launches, key=decision.place)

    @property
    def is_decided(self) -> bool:
        return self.decision is not None and self.decision.is_made

    def forbids(self, trial: PlannedTrial) -> bool:
        return self.stop_rules.forbids(trial) or self.is_decided or trial in self.agenda.refused

    def settle(self, trial: PlannedTrial) -> None:
        """It has a valid try in its folder."""
        self.settled.add(trial)
        if self.decision:
            self.decision.learn(trial, passed=recorded_status(str(trial.folder)) == "success")

    def estimate(self, trials: Sequence[PlannedTrial]) -> Estimate:
        return self.agenda.estimator.total(
            [(trial.manifest, trial.task) for trial in trials], self.slots if trials else 1
        )

    @cached_property
    def slots(self) -> int:
        """The most trials that run at once."""
        if self._jobs:
            return min(self._jobs, MAX_JOBS)
        running = self.agenda.manifests_to_run().items()
        return min(MAX_JOBS, max((self.runtimes.of(each).slots(manifest) for each, manifest in running), default=1))

    @property
    def queue(self) -> Queue:
        with self._lock:
            if self._queue is None:
                self._queue = Queue({"trials": self.slots} | self._machine(), self.agenda.outstanding)
                self.display.count(0, self.to_run)
            return self._queue

    def _machine(self) -> dict[str, float]:
        if not hasattr(os, "sched_getaffinity"):  # No trial runs on such a machine.
            return {}
        memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
        return {"cpus": len(os.sched_getaffinity(0)), "memory_mb": memory_mb}

    def demand(self, trial: PlannedTrial) -> dict[str, float]:
        """What the trial holds in the queue while it runs."""
        if self.agenda.state_of(trial) == "shared":
            return {}
        needs: dict[str, float] = {"trials": 1}
        if trial.manifest.topology.kind == "external-service":
            needs["the external service"] = 1  # Its reset would wipe another trial's state.
        if not self._jobs:
            needs |= self.runtimes.of(trial.variant).demand(trial.manifest, trial.task)
        return needs

    @cached_property
    def to_run(self) -> int:
        """How many distinct trials need a try."""
        runnable = (trial for trial in self.agenda.outstanding if trial not in self.agenda.refused)
        return len({trial.key for trial in runnable if self.agenda.state_of(trial) != "shared"})

    def record(self, trial: PlannedTrial, result: TrialResult, cause: str | None, *, is_regrade: bool) -> None:
        """Count a collected try, and show how it ended."""
        with self._lock:
            if cause and not result.is_valid:
                self.causes[trial] = cause
            if trial.home == "trials":
                self.ran.add(trial.key)
            if is_regrade:
                self.regraded.add(trial.key)
            self.display.count(len(self.ran), self.to_run)
            self.display.finish(trial, result, cause or ("regraded, with no model call" if is_regrade else None))

    def unsettled(self) -> list[PlannedTrial]:
        return [trial for trial in self.agenda.outstanding if trial not in self.settled]

    def close(self) -> None:
        self.closed.set()
        self.budget.close()
