"""When to stop launching, and when to try a trial again."""

import re
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from fhbuild.schedule.trials import PlannedTrial

if TYPE_CHECKING:
    from fhbuild.records.ledger import Call
    from fhbuild.schedule.cause import FiledTry

SILENT_TRIALS = 3
CRASHED_TRIALS = 4
TROUBLED_TASKS = 3
"""Trouble that this many different tasks meet is not one prompt's."""


class StopRules:
    """One command's. A halt keeps new trials of its scope from starting, and lets the running ones finish."""

    def __init__(self) -> None:
        self._reasons: dict[object, str] = {}
        """By scope: everything, paid trials, a provider, a runtime or a variant."""
        self._closed_keys: set[str] = set()
        self._silent: defaultdict[object, int] = defaultdict(int)
        self._has_called: set[object] = set()
        self._first_endings: defaultdict[object, list[str | None]] = defaultdict(list)
        """How each variant's first trials crashed; None for one that did not."""
        self._rejected: defaultdict[tuple[object, str], set[str]] = defaultdict(set)
        self._outages: defaultdict[object, dict[str, float]] = defaultdict(dict)
        """The tasks that each provider has failed since it last saw a try through, and when."""

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(self._reasons.values()))

    def halt_all(self, reason: str) -> None:
        self._reasons.setdefault("all", reason)

    def halt_paid(self, reason: str) -> None:
        self._reasons.setdefault("paid", reason)

    def halt_runtime(self, trial: PlannedTrial, reason: str) -> None:
        self._reasons.setdefault(trial.manifest.runtime.kind, reason)

    def forbids(self, trial: PlannedTrial) -> bool:
        manifest = trial.manifest
        scopes = ["all", manifest.provider, manifest.runtime.kind, trial.variant]
        if trial.is_paid:
            scopes.append("paid")
        return trial.key in self._closed_keys or any(scope in self._reasons for scope in scopes)

    def take_in(self, trial: PlannedTrial, filed: FiledTry, *, was_retry: bool) -> None:
        """Learn from a try that ended under this command. A trial gets a second one only if the machine failed."""
        abort = filed.result.abort
        kind = abort.kind if abort else None
        if was_retry or kind not in ("worker_died", "setup"):
            self._closed_keys.add(trial.key)
        if filed.was_served:
            self._has_called.add(trial.variant)
        if kind == "budget":
            self.halt_paid(f"{filed.cause}; raise budget.usd to go on")
        elif kind in ("stopped", "disk"):
            self.halt_all(filed.cause)
        elif kind == "provider":
            self._take_in_provider_trouble(trial, filed)
        elif trial.key in self._closed_keys and not trial.variant.is_check:
            self._take_in_harness_ending(trial, filed)

    def _take_in_provider_trouble(self, trial: PlannedTrial, filed: FiledTry) -> None:
        provider, call = trial.manifest.provider, filed.last_failed_call
        if call and call.fault == "denied":
            self._take_in_rejection(trial, call)
            return
        failed_at = self._outages[provider]
        failed_at.setdefault(trial.task.id, time.monotonic())
        has_lasted = time.monotonic() - min(failed_at.values()) >= provider.outage_seconds
        was_never_reached = all(
            each.refusal or (each.outcome == "rejected" and not each.status) for each in filed.calls
        )
        is_down = len(failed_at) >= TROUBLED_TASKS and (has_lasted or was_never_reached)
        if is_down or any(each.fault == "lasting" for each in filed.calls):
            self._reasons.setdefault(provider, f"{provider.name} is not serving calls: {filed.cause}")

    def _take_in_harness_ending(self, trial: PlannedTrial, filed: FiledTry) -> None:
        result, name = filed.result, trial.manifest.harness.name
        if filed.was_served:
            self._outages.pop(trial.manifest.provider, None)
        if not result.success and (call := filed.last_failed_call):
            if call.fault == "request":
                self._take_in_rejection(trial, call)
            return
        if filed.was_served:
            endings = self._first_endings[trial.variant]
            endings.append(_gist(filed.harness_said) if filed.has_crashed and not result.success else None)
            if len(endings) == CRASHED_TRIALS and None not in endings and len(set(endings)) == 1:
                problem = f"the first {CRASHED_TRIALS} trials of {name} ended alike: {filed.cause}"
                self._reasons.setdefault(trial.variant, problem)
        elif trial.variant not in self._has_called:
            # Tasks whose environments fail, each in its own way, say nothing of the harness or of the other tasks.
            alike = trial.variant, None if result.agent_execution_started else filed.cause
            self._silent[alike] += 1
            if self._silent[alike] >= SILENT_TRIALS:
                problem = f"the first {SILENT_TRIALS} trials of {name} made no metered call: {filed.cause}"
                self._reasons.setdefault(trial.variant, problem)

    def _take_in_rejection(self, trial: PlannedTrial, call: Call) -> None:
        tasks = self._rejected[trial.variant, f"{call.status} {_gist(call.error or '')}"]
        tasks.add(trial.task.id)
        if len(tasks) >= TROUBLED_TASKS:
            problem = f"{trial.manifest.provider.name} rejected the calls of {TROUBLED_TASKS} tasks alike: {call.error}"
            self._reasons.setdefault(trial.variant, problem)


def _gist(text: str) -> str:
    """Without what differs between two tellings of one trouble: numbers, times, and ids of requests and sessions."""
    return re.sub(r"\b(req|call|msg|toolu|chatcmpl)[-_][\w-]+|[\w.:-]*\d[\w.:-]*", "#", text)
