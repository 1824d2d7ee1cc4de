"""What `frontier-v1.1` makes of a try that was scored by the default rules."""

from attrs import evolve

from fhbuild.records.benchmark import Benchmark, Ruling, is_same_model
from fhbuild.records.results import RunFacts, TrialResult
from fhbuild.scoring.price import raw_cache_rate


def by_list_prices(result: TrialResult) -> TrialResult:
    """No call is repriced, the cache rate is of all calls, and time is the agent's and the verifier's."""
    # Zeros are how harnesses write "unknown", but an agent that timed out may really have had no answer.
    is_free = result.cost_usd is None and result.timeout_scope and result.input_tokens == result.output_tokens == 0
    return evolve(
        result,
        scoring="frontier-v1.1",
        cost_usd=0.0 if is_free else result.cost_usd,
        cost_first_cold_usd=None,
        cache_hit_rate_normalized=None,
        observed_raw_cache_rate=result.cache_hit_rate_with_first_turn or raw_cache_rate(result.observed_usage),
        duration_seconds=result.duration_seconds if result.work_seconds is None else result.work_seconds,
    )


def rulings_on(facts: RunFacts, benchmark: Benchmark) -> dict[tuple[str, int], Ruling]:
    """Those that concern this run, by task and attempt."""
    return {
        (ruling.task, ruling.attempt): ruling
        for ruling in benchmark.rulings
        if ruling.harness in (None, facts.harness) and (not ruling.model or is_same_model(ruling.model, facts.model))
    }


def ruled(result: TrialResult, ruling: Ruling | None) -> TrialResult:
    """A pass becomes a failure, and keeps its cost and its time."""
    if ruling is None or not result.success:
        return result
    return evolve(result, status="failure", success=False, included_in_efficiency=False, ruling=ruling.reason)
