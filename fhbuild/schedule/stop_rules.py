"""When to stop launching, and when to try a trial again."""

from collections import Counter

from fhbuild.records.tries import Abort
from fhbuild.schedule.trials import PlannedTrial

SILENT_TRIALS = 3


class StopRules:
    def __init__(self) -> None:
        self._reasons: dict[object, str] = {}
        self._silent: Counter[object] = Counter()
        self._has_called: set[object] = set()
        self._closed_keys: set[str] = set()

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
        scopes = ("all", trial.is_paid and "paid", manifest.provider, manifest.runtime.kind, trial.variant)
        return trial.key in self._closed_keys or any(scope in self._reasons for scope in scopes)

    def trust(self, variant: object) -> None:
        """It has trials with metered calls, so silence is no sign of a wrong set-up."""
        self._has_called.add(variant)

    def observe(self, trial: PlannedTrial, abort: Abort | None, *, turns: int, was_retry: bool) -> None:
        """Take in a try that ended under this command."""
        kind = abort.kind if abort else None
        if was_retry or kind not in ("worker_died", "setup"):
            self._closed_keys.add(trial.key)
        if abort and kind == "provider":
            name = trial.manifest.provider.name
            self._reasons.setdefault(trial.manifest.provider, f"{name} is not serving calls: {abort.detail}")
        elif abort and kind == "budget":
            self.halt_paid(f"{abort.detail}; raise budget.usd to go on")
        elif abort and kind == "stopped":
            self.halt_all(abort.detail)
        elif turns:
            self.trust(trial.variant)
        elif trial.key in self._closed_keys and trial.variant not in self._has_called:
            self._silent[trial.variant] += 1
            if self._silent[trial.variant] >= SILENT_TRIALS:
                advice = (
                    abort.detail if abort else f"harness.run must call $FH_BASE_URL; see the logs in {trial.folder}"
                )
                problem = f"the first {SILENT_TRIALS} trials of {trial.manifest.harness.name} made no metered call"
                self._reasons.setdefault(trial.variant, f"{problem}: {advice}")
