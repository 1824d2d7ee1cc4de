"""Judges the provider over a whole try, so that its trouble is never scored as a lost task."""

import time
from collections.abc import Collection

from attrs import define, field

from fhbuild.records.ledger import Call
from fhbuild.records.tries import Abort, Observation

UNSTREAMED_PATIENCE = 3
"""An unstreamed call is silent for as long as the model writes, so it is awaited for this many `outage_seconds`."""
LONG_ANSWER_TOKENS = 2000
SLOWEST_TOKENS_A_SECOND = 10
NOTICED_WAIT_SECONDS = 1.0


@define(eq=False)
class Wait:
    """One call's wait for content. Keep-alives are not content."""

    is_streamed: bool
    since: float = field(factory=time.monotonic)
    has_content: bool = False
    is_abandoned: bool = False
    """The harness has hung up."""
    final_silence: float | None = None
    """Set when the agent ends, if whatever then becomes of the call is nothing to it."""


class Health:
    def __init__(self, outage_seconds: float) -> None:
        self.stall_seconds = self._outage_seconds = outage_seconds
        self._content_at = self._agent_ended_at = 0.0
        self._failing_since: float | None = None
        self._longest_outage = 0.0
        self._failed: Call | None = None
        """The latest failed call that no served one has made up for."""
        self._failed_at = 0.0

    def begin_agent_phase(self, limit_seconds: float) -> None:
        self.stall_seconds = min(self._outage_seconds, limit_seconds / 2)
        self._longest_outage = 0.0

    def hear_content(self, wait: Wait) -> None:
        now = time.monotonic()
        if self._failing_since is not None:
            self._longest_outage = max(self._longest_outage, now - self._failing_since)
        self._failing_since = None
        self._content_at = wait.since = now
        wait.has_content = True

    def stall_of(self, wait: Wait, *, is_last_look: bool) -> Abort | None:
        """Judge a call that is still open."""
        silence = self._silence(wait)
        is_due = wait.is_streamed or is_last_look or silence >= UNSTREAMED_PATIENCE * self._outage_seconds
        if silence < self.stall_seconds or not is_due:
            return None
        limit = "provider.outage_seconds" if self.stall_seconds == self._outage_seconds else "half the agent's limit"
        return _blame(f"the provider sent no content for {silence:.0f} s, which is over {limit}")

    def _silence(self, wait: Wait) -> float:
        if wait.final_silence is not None:
            return wait.final_silence
        if wait.is_abandoned and self._content_at > wait.since:
            return 0.0  # The harness asked again, and was answered.
        return time.monotonic() - max(wait.since, self._content_at)

    def observe(self, call: Call, wait: Wait) -> Abort | None:
        """Judge a call that has ended."""
        now = time.monotonic()
        written = (call.usage and call.usage.output_tokens) or 0
        was_writing = written >= max(LONG_ANSWER_TOKENS, SLOWEST_TOKENS_A_SECOND * (call.seconds or 0))
        stall = None if was_writing else self.stall_of(wait, is_last_look=True)
        if wait.final_silence is not None:
            return stall
        if call.fault == "lasting":
            return _blame(f"the provider refused the call: {call.error}")
        if call.outcome == "served":
            self.hear_content(wait)
            # A title that is served says nothing of the turn that failed beside it.
            if self._failed and (call.tools_offered or not self._failed.tools_offered):
                self._failed = None
        elif call.fault:
            self._failed, self._failed_at = call, now
            if call.fault not in ("passing", "denied"):
                self._failing_since = None
                return stall
            self._failing_since = self._failing_since or max(wait.since, self._content_at)
            if (seconds := now - self._failing_since) >= self.stall_seconds:
                return _blame(f"the provider failed every call for {seconds:.0f} s: {call.error}")
        return stall

    def end_agent_phase(self, waits: Collection[Wait], *, timed_out: bool) -> None:
        """A call that the harness gave up on is still judged by how it ends; one that the time limit cut is not."""
        self._agent_ended_at = time.monotonic()
        for wait in waits:
            was_awaited = self._silence(wait) >= NOTICED_WAIT_SECONDS
            if timed_out or not was_awaited:
                wait.final_silence = self._silence(wait)
            if wait.since > self._failed_at and (wait.has_content or (timed_out and was_awaited)):
                self._failed = None

    def may_yet_stall(self, wait: Wait) -> bool:
        """Whether the harness gave up on a silence that goes on, and is too short so far to be a stall."""
        is_unbroken = wait.final_silence is None and max(wait.since, self._content_at) < self._agent_ended_at
        return is_unbroken and self._silence(wait) < self.stall_seconds

    def verdict(self, *, timed_out: bool) -> Abort | Observation | None:
        """What the way in which the agent ended says of the try."""
        failed, self._failed = self._failed, None
        if failed and failed.fault in ("passing", "denied"):
            return _blame(f"the provider was still failing when the harness ended: {failed.error}")
        if timed_out and self._longest_outage >= self.stall_seconds:
            return _blame(f"the agent timed out after the provider had failed for {self._longest_outage:.0f} s")
        return Observation(kind="rejection", detail=failed.error or "") if failed else None


def _blame(detail: str) -> Abort:
    return Abort(kind="provider", detail=detail)
