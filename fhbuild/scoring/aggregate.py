"""From a cell for each task and attempt to the figures that are published."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from attrs import evolve

from fhbuild.evidence.usage import known_sum
from fhbuild.records.benchmark import Scoring
from fhbuild.records.results import Cell, Scores, counted
from fhbuild.scoring.intervals import pass_rate_interval

_COSTS = (
    *("total_cost_usd", "effective_cost_per_pass", "median_cost_per_task", "display_total_cost_usd"),
    *("display_cost_per_pass", "cost_per_task", "cost_per_pass"),
)
_COSTS_OF_PASSES = (
    *("median_cost_per_success", "median_cost_per_success_normalized", "observed_median_cost_per_success"),
    *("cost_per_success_normalized", "cost_per_success_normalized_lower_bound"),
)
_OTHERS_OF_PASSES = (
    *("median_duration_seconds", "observed_median_duration_seconds", "mean_turns", "mean_input_tokens"),
    *("mean_output_tokens", "cache_hit_rate_normalized", "cache_hit_rate_typical", "observed_cache_hit_rate_typical"),
)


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


def aggregate(all_cells: Sequence[Cell], *, name: str, label: str, scoring: Scoring = "frontier-v1") -> Scores:
    """`all_cells` has every expected trial, missing ones included."""
    cells = counted(all_cells, scoring)
    valid = [cell for cell in cells if cell.is_valid]
    passes = [cell for cell in valid if cell.success]
    tried = [cell for cell in cells if cell.status != "missing"]
    charged = tried if scoring == "frontier-v1" else valid

    def coverage(values: Sequence[object]) -> float:
        return _ratio(len(values), len(passes)) or 0.0

    def if_covered(values: Sequence[float], statistic: Callable[[Sequence[float]], float | None]) -> float | None:
        return statistic(values) if len(values) == len(passes) else None

    costs = _known(cell.complete_cost_usd for cell in charged)
    pass_costs = _known(cell.complete_cost_usd for cell in passes)
    durations = _known(cell.duration_seconds for cell in passes)
    turns = _known(cell.turns for cell in passes)
    inputs = _known(cell.input_tokens for cell in passes)
    outputs = _known(cell.output_tokens for cell in passes)
    reads = _known(map(_later_reads, passes))
    rates = _known(cell.cache_hit_rate_normalized for cell in passes)
    # A published cell has its rate and no tokens; a cell with no input has its tokens and no rate.
    cached = [cell for cell in passes if cell.cache_hit_rate_normalized is not None or _later_reads(cell) is not None]
    all_rates = rates if len(cached) == len(passes) else []
    display_total = known_sum(cell.display_cost_usd for cell in charged)
    scores = Scores(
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
        scored_cost_coverage=_ratio(len(_known(cell.complete_cost_usd for cell in valid)), len(valid)) or 0.0,
        cost_coverage=coverage(pass_costs),
        duration_coverage=coverage(durations),
        turns_coverage=coverage(turns),
        input_tokens_coverage=coverage(inputs),
        output_tokens_coverage=coverage(outputs),
        cache_coverage=coverage(cached),
        display_total_cost_usd=display_total,
        display_cost_per_pass=_ratio(display_total, len(passes)),
        display_cost_is_lower_bound=display_total is not None and len(costs) < len(charged),
        observed_median_cost_per_success=_median(pass_costs),
        observed_median_duration_seconds=_median(durations),
        observed_cache_hit_rate_typical=_median(rates),
        scoring=scoring,
        pass_rate_interval=pass_rate_interval(valid),
        task_details=tuple(cell for cell in all_cells if cell.attempt == 1),
        later_attempts=tuple(cell for cell in all_cells if cell.attempt != 1),
    )
    if scoring == "frontier-v1.1":
        scores = _with_task_means(scores, valid)
    return evolve(scores, qualifiers=_qualifiers(scores, charged))


def _mean_of_task_means(values: Iterable[tuple[str, float | None]], decimals: int) -> float | None:
    by_task = defaultdict(list)
    for task, value in values:
        if value is not None:
            by_task[task].append(value)
    mean = _mean([math.fsum(own) / len(own) for own in by_task.values()])
    # A half goes up, as on the published boards.
    return None if mean is None else math.floor(mean * 10**decimals + 0.5) / 10**decimals


def per_pass(per_task: float | None, pass_rate: float | None) -> float | None:
    return _ratio(per_task, pass_rate or 0)


def _with_task_means(scores: Scores, valid: Sequence[Cell]) -> Scores:
    """The figures of `frontier-v1.1`, which keeps a trial's cost to four decimals. An unknown one is in no mean."""
    costs = ((cell.id, cell.display_cost_usd and round(cell.display_cost_usd, 4)) for cell in valid)
    cost = _mean_of_task_means(costs, 6)
    seconds = _mean_of_task_means(((cell.id, cell.duration_seconds) for cell in valid), 3)
    measured = [cell for cell in valid if cell.input_tokens is not None]
    return evolve(
        scores,
        cost_per_task=cost,
        cost_per_pass=per_pass(cost, scores.pass_rate),
        time_per_task=seconds,
        time_per_pass=per_pass(seconds, scores.pass_rate),
        cache_hit_rate=_ratio(
            sum(cell.cached_input_tokens or 0 for cell in measured), sum(cell.input_tokens or 0 for cell in measured)
        ),
        display_cost_per_pass=per_pass(cost, scores.pass_rate),
        display_cost_is_lower_bound=any(cell.cost_is_lower_bound for cell in valid),
    )


def _qualifiers(scores: Scores, charged: Sequence[Cell]) -> dict[str, tuple[str, ...]]:
    basis = ["first-cold"] if scores.scoring == "frontier-v1" else []
    if any(cell.cost_source == "agent_reported" and cell.complete_cost_usd is not None for cell in charged):
        basis.append("as the agent reported")
    gaps = []
    if scores.display_cost_is_lower_bound:
        gaps.append("lower bound")
    elif any(cell.display_cost_usd is None for cell in charged):
        gaps.append("estimate")  # The trials of unknown cost are taken to be like the others.
    words = {
        **dict.fromkeys(_COSTS, (*basis, *gaps)),
        **dict.fromkeys(_COSTS_OF_PASSES, (*basis, "over passes")),
        **dict.fromkeys(_OTHERS_OF_PASSES, ("over passes",)),
    }
    return {figure: own for figure, own in words.items() if own and getattr(scores, figure) is not None}
