"""Why a try ended badly, in the words of whoever ended it."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from fhbuild.evidence.files import Unreadable, read_ends
from fhbuild.evidence.ledger import read_ledger
from fhbuild.formatting import one_line, printable
from fhbuild.records.ledger import LEDGER, Call
from fhbuild.records.results import TrialResult

QUOTED_LINES = 3
QUOTED_CHARACTERS = 300
_CRASH = "NonZeroAgentExitCodeError"
_HARNESS_LOGS = ("jobs/*/*/agent/harness.log", "jobs/*/*/steps/*/agent/harness.log", "jobs/*/*/agent/*.txt")
_VERIFIER_LOGS = ("jobs/*/*/verifier/test-stdout.txt", "jobs/*/*/steps/*/verifier/test-stdout.txt")
_RUNNER_LOGS = ("jobs/*/*/trial.log", "runner.log")


class FiledTry:
    """A try's score, with the parts of its folder that explain it, read only when they are asked for."""

    def __init__(self, folder: Path, result: TrialResult) -> None:
        self.folder, self.result = folder, result

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        with suppress(Unreadable):
            return read_ledger(self.folder / LEDGER).calls
        return ()

    @cached_property
    def last_failed_call(self) -> Call | None:
        """The last call that reached for the provider, if it failed."""
        sent = [call for call in self.calls if call.outcome != "refused"]
        return sent[-1] if sent and sent[-1].fault else None

    @property
    def was_served(self) -> bool:
        return bool(self.result.turns) or any(call.outcome == "served" for call in self.calls)

    @property
    def has_crashed(self) -> bool:
        return (self.result.harness_exception or {}).get("exception_type") == _CRASH

    @cached_property
    def harness_said(self) -> str:
        return self._end_of(_HARNESS_LOGS)

    @property
    def cause(self) -> str:
        """One line: the provider's words, the gateway's, or the end of the log that tells."""
        result = self.result
        if result.abort:
            return printable(result.abort.detail)
        if not result.agent_execution_started:
            return _quoting(result.error or "the agent never started", "the runner's log", self._end_of(_RUNNER_LOGS))
        if self.was_served and not result.is_valid:
            verifier_said = self._end_of(_VERIFIER_LOGS) if result.reward is None else ""
            return _quoting(result.error or "the try is invalid", "the verifier's output", verifier_said)
        if call := self.last_failed_call:
            return printable(f"the provider rejected the call: {call.error}" if call.status else str(call.error))
        if self.was_served:
            return _quoting(
                "the harness crashed" if self.has_crashed else "the task failed", "its log", self.harness_said
            )
        # Harnesses probe for routes and go on, so another refusal says more.
        refused = sorted((call for call in self.calls if call.refusal), key=lambda call: call.refusal != "path")
        if refused and (refused[-1].refusal != "path" or not self.harness_said):
            return printable(f"the gateway refused {one_line(refused[-1].path)}: {refused[-1].error}")
        problem = "the harness crashed before any call" if self.has_crashed else "harness.run must call $FH_BASE_URL"
        return _quoting(problem, "its log", self.harness_said)

    def _end_of(self, patterns: tuple[str, ...]) -> str:
        """The last lines of the first of these logs that has any."""
        for path in (path for pattern in patterns for path in sorted(self.folder.glob(pattern), reverse=True)):
            with suppress(Unreadable):
                lines = [line.strip() for line in read_ends(path, 4096).splitlines() if line.strip()]
                if end := printable(" | ".join(lines[-QUOTED_LINES:])):
                    return end if len(end) <= QUOTED_CHARACTERS else f"…{end[-QUOTED_CHARACTERS:]}"
        return ""


def _quoting(problem: str, log: str, end: str) -> str:
    return printable(f"{problem}; {log} ends: {end}" if end else problem)


def cause_of(folder: Path, result: TrialResult) -> str:
    """Why the try in that folder is invalid, on one line."""
    return FiledTry(folder, result).cause
