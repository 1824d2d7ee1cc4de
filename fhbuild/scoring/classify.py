"""Whether a try is a pass, a failure, or no evidence of either."""

from typing import Any

from attrs import evolve, frozen

from fhbuild.evidence.recorded import watchdog_fired
from fhbuild.evidence.runner import RunnerResult
from fhbuild.records.ledger import Usage
from fhbuild.records.results import Correction, Status, TrialResult
from fhbuild.records.tries import Completion
from fhbuild.records.values import Json, seconds_between

AGENT_TIMEOUT, VERIFIER_TIMEOUT = "AgentTimeoutError", "VerifierTimeoutError"
VERIFIER_ERRORS = ("RewardFile", "Verifier", "AddTestsDir", "DownloadVerifierDir")
"""How the names start of the exceptions that a runner raises when it gets no reward from a verifier."""
_SPOILED_LOGS = ("IsADirectoryError", "NotADirectoryError", "FileExistsError", "PermissionError")
"""What a runner raises on a folder that the agent rearranged."""
NOT_REHEARSED = "not_rehearsed"
_AGENT_ERRORS = (
    *("NonZeroAgentExitCode", "Agent", "Api", "UnknownApi", "OutputToken", "ContextWindow", "ModelNotFound"),
    "NetworkConnection",
)
"""Harbor's names for an agent that ended badly. It goes on to verify, and records no later exception."""


@frozen(kw_only=True)
class Ending:
    """What the runner and the worker say of a try's end."""

    completion: Completion
    raw: RunnerResult | None
    """None if the runner was killed before it wrote its result."""
    is_ours: bool
    is_used: bool
    needs_usage: bool
    """Whether a reward counts only with a sign that the model was called."""

    @property
    def reward(self) -> float | None:
        return self.raw.reward if self.raw else None

    @property
    def exception(self) -> dict[str, Any] | None:
        return self.raw.exception if self.raw else None

    @property
    def has_started(self) -> bool:
        if self.raw:
            return self.raw.agent_started_at is not None
        return self.is_used or self.completion.agent_started_at is not None

    @property
    def is_reward_out_of_range(self) -> bool:
        """Counters beside a score would lift their mean to a pass."""
        return self.raw is not None and not all(0 <= value <= 1 for value in self.raw.averaged_rewards.values())

    @property
    def has_verifier_failed(self) -> bool:
        """In a try of ours, on what the agent left. The worker would have aborted it for any trouble of the machine."""
        raw, name = self.raw, exception_type(self.exception) or ""
        if not (self.is_ours and raw and raw.reward is None and self.has_started) or self.completion.abort:
            return False
        if name == VERIFIER_TIMEOUT:
            return True
        has_run = raw.verifier_started_at is not None and (not name or name.startswith(_AGENT_ERRORS))
        return self.is_used and (has_run or name.startswith(VERIFIER_ERRORS) or name in _SPOILED_LOGS)


def exception_type(exception: dict[str, Any] | None) -> str | None:
    return str(exception.get("exception_type") or "an exception") if exception else None


def _timeout_scope(ending: Ending) -> str | None:
    if not ending.has_started:
        return None
    if watchdog_fired(ending.completion):
        return "cell"
    name = exception_type(ending.exception)
    if name == VERIFIER_TIMEOUT and ending.is_ours:
        return "verifier"
    return "agent" if name == AGENT_TIMEOUT else None


def _status(ending: Ending, has_timed_out: bool) -> tuple[Status, str | None]:
    """And, for an invalid try, why."""
    if abort := ending.completion.abort:
        return ("failure", None) if abort.kind == "cap" else ("infra_invalid", f"{abort.kind}: {abort.detail}")
    reward = ending.reward
    has_reward = reward is not None and (ending.is_used or not ending.needs_usage)
    if has_reward and (reward or 0) >= 1 and not ending.is_reward_out_of_range:
        return "success", None
    if has_timed_out:
        return "failure", None
    for observation in ending.completion.observations:
        if observation.kind == NOT_REHEARSED:
            return "infra_invalid", observation.detail
    if has_reward or ending.has_verifier_failed:
        return "failure", None
    if reward is not None:
        return "infra_invalid", f"reward {reward:g}, but no model usage was recorded"
    problem = "the verifier gave no reward" if ending.has_started or ending.is_used else "the agent never started"
    return "infra_invalid", f"{problem} ({exception_type(ending.exception)})" if ending.exception else problem


def _seconds(ending: Ending, scope: str | None) -> tuple[float | None, float | None]:
    """The trial's, and the agent's with the verifier's. The wait for a translator is in neither."""
    raw, completion = ending.raw, ending.completion
    if scope == "cell":
        return completion.timeout_seconds or completion.duration_seconds, None
    if raw is None:
        whole, work = completion.duration_seconds if ending.is_ours else None, None
    else:
        whole = seconds_between(raw.started_at, raw.finished_at)
        work = None if raw.agent_seconds is None else raw.agent_seconds + (raw.verifier_seconds or 0)
    paused = completion.paused_seconds
    return whole and max(0.0, whole - paused), work and max(0.0, work - paused)


def corrections_of(ending: Ending) -> list[Correction]:
    applied: dict[Correction, object] = {
        "verifier_failure": ending.has_verifier_failed,
        "reward_range": ending.is_reward_out_of_range and (ending.reward or 0) >= 1,
        "recorded_exception": ending.raw and ending.raw.is_exception_elsewhere,
    }
    return [name for name, has_applied in applied.items() if has_applied]


def outcome_of(ending: Ending, totals: Usage) -> Json:
    """The fields of a `TrialResult` that its ending settles."""
    scope, completion = _timeout_scope(ending), ending.completion
    status, error = _status(ending, scope is not None)
    seconds, work_seconds = _seconds(ending, scope)
    is_observed = bool(totals.input_tokens or totals.output_tokens)
    has_executed = ending.has_started or is_observed
    if is_observed:
        usage_status, reason = "observed", None
    elif has_executed:
        usage_status = "unavailable_after_execution"
        reason = "timeout_terminated_before_usage_artifact_persisted" if scope else "usage_artifact_not_observed"
    else:
        usage_status, reason = "not_started", "agent_execution_not_started"
    return {
        "status": status,
        "error": error,
        "success": status == "success",
        "included_in_efficiency": status == "success",
        "reward": 0.0 if scope and ending.reward is None else ending.reward,
        "abort": completion.abort,
        "timeout_scope": scope,
        "duration_seconds": seconds,
        "work_seconds": work_seconds,
        "usage_observed": is_observed,
        "agent_execution_started": has_executed,
        "usage_status": usage_status,
        "usage_unavailable_reason": reason,
        "harness_exception": ending.exception,
        "completed_with_agent_exception": status != "infra_invalid" and ending.exception is not None,
    }


def unproven(result: TrialResult, error: str, cost_reason: str) -> TrialResult:
    """A try whose result is missing, ambiguous or unreadable. What else was recorded of it is kept."""
    return evolve(
        result,
        status="infra_invalid",
        error=error,
        success=False,
        included_in_efficiency=False,
        completed_with_agent_exception=False,
        cost_usd=None,
        cost_first_cold_usd=None,
        cache_hit_rate_normalized=None,
        cost_source="unavailable",
        cost_unavailable_reason=cost_reason,
    )
