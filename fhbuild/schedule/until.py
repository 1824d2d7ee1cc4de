"""`until=decided`: the order of a comparison's trials, and the moment from which no more are needed."""

import math
import threading
from collections.abc import Callable

from fhbuild.compare.controls import finished_control
from fhbuild.compare.decided import Passes, is_gate_decided, is_verdict_decided
from fhbuild.records.variant import Variant
from fhbuild.schedule.agenda import Agenda
from fhbuild.schedule.trials import PlannedTrial
from fhbuild.scoring.trial import score_trial
from fhbuild.store.tries import recorded_status


class Decision:
    """What is known so far of a variant and its control."""

    def __init__(self, agenda: Agenda, variant: Variant, compared: Variant) -> None:
        """`compared` is the variant with its control, which in a sweep of two is the other one."""
        self._agenda, self._lock = agenda, threading.Lock()
        self._is_gate = "regression" in variant.settings.fail_on
        self._candidate = self._passes(variant)
        self._sides = {variant: self._candidate}
        if side := finished_control(compared):
            self._control: dict[str, dict[int, bool | None]] = {}
            for cell in side.all_cells:
                if cell.is_valid:
                    self._control.setdefault(cell.id, {})[cell.attempt] = cell.success
        else:
            assert compared.control is not None
            self._control = self._sides[compared.control] = self._passes(compared.control)

    def _passes(self, variant: Variant) -> dict[str, dict[int, bool | None]]:
        passes: dict[str, dict[int, bool | None]] = {}
        for trial, state in self._agenda.states[variant].items():
            folder = self._agenda.shared.valid_try(trial) if state == "shared" else trial.folder
            passed = None
            if folder and state in ("done", "shared"):
                passed = (recorded_status(str(folder)) or score_trial(folder, variant.benchmark).status) == "success"
            passes.setdefault(trial.task.id, {})[trial.attempt] = passed
        return passes

    def place(self, trial: PlannedTrial) -> tuple[bool, float]:
        """The cheapest go first, and for a gate those that the control passed: only they can be lost."""
        usd = self._agenda.estimator.usd(trial.manifest, trial.task)
        cannot_be_lost = all(passed is False for passed in self._control.get(trial.task.id, {}).values())
        return self._is_gate and cannot_be_lost, usd.expected if usd else math.inf

    def learn(self, trial: PlannedTrial, *, passed: bool) -> None:
        with self._lock:
            if trial.variant in self._sides and trial.home == "trials":
                self._sides[trial.variant][trial.task.id][trial.attempt] = passed

    def _ask(self, question: Callable[[Passes, Passes], bool]) -> bool:
        with self._lock:
            return question(self._candidate, self._control)

    @property
    def is_made(self) -> bool:
        """The gate's result if there is a gate, else the pass verdict."""
        return self._ask(is_gate_decided if self._is_gate else is_verdict_decided)

    @property
    def has_verdict(self) -> bool:
        return self._ask(is_verdict_decided)
