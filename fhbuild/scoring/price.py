"""A trial's costs and cache rates."""

from collections.abc import Iterable

from attrs import asdict, evolve

from fhbuild.evidence.usage import Metering, normalized_cache_rate, overcounted_cache
from fhbuild.records.benchmark import PriceTable
from fhbuild.records.ledger import Call, Usage
from fhbuild.records.values import Json


def raw_cache_rate(usage: Usage | None) -> float | None:
    return normalized_cache_rate(usage.input_tokens, usage.cached_tokens, 0) if usage else None


def _session_cache_rate(totals: Usage, first: Usage) -> float | None:
    if not 0 < (first.input_tokens or 0) < (totals.input_tokens or 0):
        return None
    later_input = (totals.input_tokens or 0) - (first.input_tokens or 0)
    rate = normalized_cache_rate(later_input, totals.cached_tokens, first.cached_tokens)
    return None if rate is None else min(1.0, rate)


def table_cost(usage: Usage | None, model: str | None, prices: PriceTable) -> float | None:
    rates = prices.rates_for(model)
    return prices.cost(usage, rates) if usage and rates else None


def _known_part(usage: Usage) -> Usage:
    if usage.input_tokens is None or usage.output_tokens is None:
        return evolve(usage, input_tokens=usage.input_tokens or 0, output_tokens=usage.output_tokens or 0)
    return usage


def observed_cost(usage: Usage | None, model: str | None, prices: PriceTable) -> float | None:
    """Of the tokens that are known: a call that was cut has its input, and no output."""
    return table_cost(_known_part(usage), model, prices) if usage else None


def call_costs(calls: Iterable[Call], model: str | None, prices: PriceTable) -> tuple[float | None, ...]:
    rates = prices.rates_for(model)
    return tuple([prices.cost(_known_part(call.usage), rates) if call.usage and rates else None for call in calls])


def _first_cold_cost(metering: Metering, model: str | None, prices: PriceTable) -> float | None:
    """Only on the table's own cost: a reported bill has another basis. Only reads priced as reads are repriced."""
    cost, rates = table_cost(metering.totals, model, prices), prices.rates_for(model)
    if cost is None or rates is None or metering.first_call.cached_tokens is None:
        return None
    warm = min(metering.first_call.cached_tokens, metering.totals.cached_tokens or 0)
    return cost + warm * (rates.fresh_input - rates.cache_read) / prices.unit_tokens


def _why_unpriced(metering: Metering, has_rates: bool) -> str:
    if not has_rates:
        return "model_not_in_price_table"
    if metering.problem:
        return "usage_does_not_add_up"
    return "calls_without_usage" if metering.log and metering.log.requests else "usage_not_recorded"


def with_logged_writes(metering: Metering, model: str | None, prices: PriceTable) -> Metering:
    """Only where they have a price of their own: elsewhere the totals stay as FrontierHarness has them."""
    rates, totals = prices.rates_for(model), evolve(metering.totals, cache_write_tokens=metering.logged_writes)
    if not (metering.logged_writes and rates and rates.cache_write != rates.fresh_input):
        return metering
    if metering.totals.cache_write_tokens or overcounted_cache(totals):
        return metering
    observed = metering.observed and totals
    return evolve(metering, totals=totals, observed=observed, corrections=(*metering.corrections, "cache_writes"))


def costs_of(metering: Metering, model: str | None, reported_cost: float | None, prices: PriceTable) -> Json:
    """The fields of a `TrialResult` that its usage settles."""
    totals, first, log = metering.totals, metering.first_call, metering.log
    cost, rates = table_cost(totals, model, prices), prices.rates_for(model)
    source = "price_table" if cost is not None else "unavailable" if reported_cost is None else "agent_reported"
    about = {name: getattr(prices, name) for name in ("version", "source", "currency", "unit_tokens")}
    return {
        "cost_usd": reported_cost if cost is None else cost,
        "reported_cost_usd": reported_cost,
        "cost_first_cold_usd": _first_cold_cost(metering, model, prices),
        "cost_source": source,
        "cost_basis": prices.version,
        "cost_unavailable_reason": _why_unpriced(metering, rates is not None) if source == "unavailable" else None,
        "pricing": None if cost is None or rates is None else about | {"rates": asdict(rates)},
        "input_tokens": totals.input_tokens,
        "cached_input_tokens": totals.cached_tokens,
        "cache_write_tokens": totals.cache_write_tokens,
        "output_tokens": totals.output_tokens,
        "first_turn_input_tokens": first.input_tokens,
        "first_turn_cached_tokens": first.cached_tokens,
        "turns": metering.turns,
        "cache_hit_rate_normalized": normalized_cache_rate(
            totals.input_tokens, totals.cached_tokens, first.cached_tokens
        ),
        "cache_hit_rate_with_first_turn": raw_cache_rate(totals),
        "cache_hit_rate": _session_cache_rate(totals, first),
        "usage_source": metering.totals_source,
        "calls_source": log.source if log else None,
        "requests": log.requests if log else None,
        "usage_calls": log.measured if log else None,
        "observed_usage": metering.observed,
        "observed_cost_usd": observed_cost(metering.observed, model, prices),
        "observed_raw_cache_rate": _observed_cache_rate(metering),
        "side_calls": metering.side_calls,
        "wire_cost_usd": observed_cost(metering.wire, model, prices),
        "main_cost_usd": observed_cost(metering.main, model, prices),
    }


def _observed_cache_rate(metering: Metering) -> float | None:
    """A stand-in for the normalized rate, so it is given only where that is unknown, or from a relay's log."""
    if metering.log and metering.log.source == "relay":
        return raw_cache_rate(metering.log.summed)
    if metering.totals.cached_tokens is not None and metering.first_call.cached_tokens is not None:
        return None
    return raw_cache_rate(metering.observed or metering.totals)
