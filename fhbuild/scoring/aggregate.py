"""From one cell a task to the figures that are published."""

import math
from collections.abc import Callable, Iterable, Sequence

from fhbuild.evidence.usage import known_sum
from fhbuild.records.results import Cell, Scores


def quantile(values: Sequence[float], share: float) -> float | None:
    """Linear interpolation between the closest ranks, both ends included."""
    if not values:
        return None
    ordered, position = sorted(values), (len(values) - 1) * share
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)


def _median(values: Sequence[float]) -> float | None:
    return quantile(values, 0.5)


def _mean(values: Sequence[float]) -> float | None:
    return _ratio(known_sum(values), len(values))


def _ratio(part: float | None, whole: float) -> float | None:
    return part / whole if whole and part is not None else None


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _later_reads(cell: Cell) -> int | None:
    if cell.input_tokens is None or cell.cached_input_tokens is None or cell.first_turn_cached_tokens is None:
        return None
    return max(0, cell.cached_input_tokens - cell.first_turn_cached_tokens)


def aggregate(cells: Sequence[Cell], *, name: str, label: str) -> Scores:
    """`cells` has every expected task, missing ones included."""
    valid = [cell for cell in cells if cell.is_valid]
    passes = [cell for cell in valid if cell.success]
    tried = [cell for cell in cells if cell.status != "missing"]

    def coverage(values: Sequence[object]) -> float:
        return _ratio(len(values), len(passes)) or 0.0

    def if_covered(values: Sequence[float], statistic: Callable[[Sequence[float]], float | None]) -> float | None:
        return statistic(values) if len(values) == len(passes) else None

    costs = _known(cell.cost_first_cold_usd for cell in cells)
    pass_costs = _known(cell.cost_first_cold_usd for cell in passes)
    durations = _known(cell.duration_seconds for cell in passes)
    turns = _known(cell.turns for cell in passes)
    inputs = _known(cell.input_tokens for cell in passes)
    outputs = _known(cell.output_tokens for cell in passes)
    reads = _known(map(_later_reads, passes))
    rates = _known(cell.cache_hit_rate_normalized for cell in passes)
    # A published cell has its rate and no tokens; a cell with no input has its tokens and no rate.
    cached = [cell for cell in passes if cell.cache_hit_rate_normalized is not None or _later_reads(cell) is not None]
    all_rates = rates if len(cached) == len(passes) else []
    display_total = known_sum(cell.display_cost_usd for cell in cells)
    return Scores(
        name=name,
        label=label,
        expected=len(cells),
        completed=len(valid),
        successful=len(passes),
        infra_invalid=len(tried) - len(valid),
        full_coverage=len(valid) == len(cells),
        valid_coverage=_ratio(len(valid), len(cells)) or 0.0,
        pass_rate=_ratio(len(passes), len(valid)),
        success_rate_expected=_ratio(len(passes), len(cells)) or 0.0,
        termination_anomalies=sum(cell.completed_with_agent_exception for cell in valid),
        total_cost_usd=known_sum(costs),
        effective_cost_per_pass=_ratio(known_sum(costs), len(passes)),
        median_cost_per_task=_median(costs),
        median_cost_per_success=if_covered(pass_costs, _median),
        median_cost_per_success_normalized=if_covered(pass_costs, _median),
        cost_per_success_normalized=if_covered(pass_costs, _mean),
        cost_per_success_normalized_lower_bound=_mean(pass_costs),
        median_duration_seconds=if_covered(durations, _median),
        mean_turns=if_covered(turns, _mean),
        mean_input_tokens=if_covered(inputs, _mean),
        mean_output_tokens=if_covered(outputs, _mean),
        cache_hit_rate_normalized=_ratio(if_covered(reads, sum), sum(inputs)),
        cache_hit_rate_typical=_median(all_rates),
        cache_hit_rate_typical_q1=quantile(all_rates, 0.25),
        cache_hit_rate_typical_q3=quantile(all_rates, 0.75),
        cache_hit_rate_typical_n=len(rates),
        effective_cost_coverage=_ratio(len(costs), len(cells)) or 0.0,
        scored_cost_coverage=_ratio(len(_known(cell.cost_first_cold_usd for cell in valid)), len(valid)) or 0.0,
        cost_coverage=coverage(pass_costs),
        duration_coverage=coverage(durations),
        turns_coverage=coverage(turns),
        input_tokens_coverage=coverage(inputs),
        output_tokens_coverage=coverage(outputs),
        cache_coverage=coverage(cached),
        display_total_cost_usd=display_total,
        display_cost_per_pass=_ratio(display_total, len(passes)),
        display_cost_is_lower_bound=display_total is not None and len(costs) < len(tried),
        observed_median_cost_per_success=_median(pass_costs),
        observed_median_duration_seconds=_median(durations),
        observed_cache_hit_rate_typical=_median(rates),
        task_details=tuple(cells),
    )
