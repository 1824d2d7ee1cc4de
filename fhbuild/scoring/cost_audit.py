"""The observed-cost audit: ours, with the figures of one that came with an imported run."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from fhbuild.evidence.usage import known_sum
from fhbuild.records.ledger import Usage
from fhbuild.records.results import Candidate, CostAudit, TaskCost, TrialResult
from fhbuild.records.values import amount, count, tables, text

_BASIS = (
    "Recorded calls at table prices, with no first-call adjustment. A lower bound where usage is missing; not a bill."
)
_CACHE_BASIS = "Cached over input tokens of the calls with usage, the first call included."


def supplied_rows(supplied: dict[str, Any]) -> dict[str | None, dict[str, Any]]:
    return {text(row.get("task")): row for row in tables(supplied.get("tasks"))}


def with_supplied(result: TrialResult, row: dict[str, Any]) -> TrialResult:
    """Its maker may have had records that were not published, so its cost stands."""
    cost = amount(row.get("observed_cost_usd"))
    if cost is None:
        return result
    usage = Usage(
        input_tokens=count(row.get("observed_input_tokens")),
        cached_tokens=count(row.get("observed_cached_input_tokens")),
        output_tokens=count(row.get("observed_output_tokens")),
    )
    given = {
        "observed_usage": None if usage == Usage() else usage,
        "observed_raw_cache_rate": amount(row.get("observed_raw_cache_rate")),
        "requests": count(row.get("requests")),
        "usage_calls": count(row.get("usage_calls")),
    }
    gaps: dict[str, Any] = {name: value for name, value in given.items() if getattr(result, name) is None}
    return evolve(result, observed_cost_usd=cost, **gaps)


def _task_cost(result: TrialResult) -> TaskCost:
    usage = result.observed_usage or Usage()
    missing = None if result.requests is None or result.usage_calls is None else result.requests - result.usage_calls
    return TaskCost(
        task=result.id,
        status=result.status,
        evidence=result.evidence,
        requests=result.requests,
        usage_calls=result.usage_calls,
        missing_usage=missing,
        usage_complete=result.complete_cost_usd is not None or (missing == 0 and bool(result.usage_observed)),
        observed_input_tokens=usage.input_tokens,
        observed_cached_input_tokens=usage.cached_tokens,
        observed_output_tokens=usage.output_tokens,
        observed_cost_usd=result.observed_cost_usd,
        observed_raw_cache_rate=result.observed_raw_cache_rate,
        cache_basis=None if result.observed_raw_cache_rate is None else _CACHE_BASIS,
    )


def cost_audit(candidate: Candidate, headline: Sequence[TrialResult], supplied: dict[str, Any]) -> CostAudit:
    tasks = tuple(map(_task_cost, headline))

    def total(name: str) -> int | None:
        given = count(supplied.get(name))
        return known_sum(getattr(task, name) for task in tasks) if given is None else given

    return CostAudit(
        run_id=candidate.run_id,
        pricing=candidate.price_table,
        basis=_BASIS,
        observed_cost_usd=known_sum(task.observed_cost_usd for task in tasks),
        requests=total("requests"),
        usage_calls=total("usage_calls"),
        missing_usage=total("missing_usage"),
        tasks=tasks,
    )
