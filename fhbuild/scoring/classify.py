"""Whether a try is a pass, a failure, or no evidence of either."""

from typing import Any

from attrs import evolve, frozen

from fhbuild.evidence.recorded import watchdog_fired
from fhbuild.records.results import Status, TrialResult
from fhbuild.records.tries import Completion

AGENT_TIMEOUT = "AgentTimeoutError"


@frozen(kw_only=True)
class Ending:
    """What the runner and the worker say of a try's end."""

    completion: Completion
    reward: float | None = None
    exception: dict[str, Any] | None = None
    has_started: bool
    is_used: bool
    seconds: float | None


def exception_type(exception: dict[str, Any] | None) -> str | None:
    return str(exception.get("exception_type") or "an exception") if exception else None


def _timeout_scope(ending: Ending) -> str | None:
    if not ending.has_started:
        return None
    if watchdog_fired(ending.completion):
        return "cell"
    return "agent" if exception_type(ending.exception) == AGENT_TIMEOUT else None


def _status(ending: Ending, has_timed_out: bool) -> tuple[Status, str | None]:
    """And, for an invalid try, why."""
    if abort := ending.completion.abort:
        return ("failure", None) if abort.kind == "cap" else ("infra_invalid", f"{abort.kind}: {abort.detail}")
    if ending.reward is not None and ending.is_used:
        return "success" if ending.reward >= 1 else "failure", None
    if has_timed_out:
        return "failure", None
    if ending.reward is not None:
        return "infra_invalid", f"reward {ending.reward:g}, but no model usage was recorded"
    problem = "the verifier gave no reward" if ending.has_started or ending.is_used else "the agent never started"
    return "infra_invalid", f"{problem} ({exception_type(ending.exception)})" if ending.exception else problem


def classified(result: TrialResult, ending: Ending) -> TrialResult:
    """`result` has its token totals already."""
    scope, completion = _timeout_scope(ending), ending.completion
    status, error = _status(ending, scope is not None)
    is_observed = bool(result.input_tokens or result.output_tokens)
    has_executed = ending.has_started or is_observed
    if is_observed:
        usage_status, reason = "observed", None
    elif has_executed:
        usage_status = "unavailable_after_execution"
        reason = "timeout_terminated_before_usage_artifact_persisted" if scope else "usage_artifact_not_observed"
    else:
        usage_status, reason = "not_started", "agent_execution_not_started"
    return evolve(
        result,
        status=status,
        error=error,
        success=status == "success",
        included_in_efficiency=status == "success",
        reward=0.0 if scope and ending.reward is None else ending.reward,
        abort=completion.abort,
        timeout_scope=scope,
        duration_seconds=(completion.timeout_seconds or completion.duration_seconds)
        if scope == "cell"
        else ending.seconds,
        usage_observed=is_observed,
        agent_execution_started=has_executed,
        usage_status=usage_status,
        usage_unavailable_reason=reason,
        harness_exception=ending.exception,
        completed_with_agent_exception=status != "infra_invalid" and ending.exception is not None,
    )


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
