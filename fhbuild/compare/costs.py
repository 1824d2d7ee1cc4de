"""The verdict on cost, and each side's cost per pass."""

import math
from collections.abc import Iterable, Sequence

from attrs import frozen

from fhbuild.compare import statistics
from fhbuild.records.comparison import (
    CostComparison,
    CostOutcome,
    CostVerdict,
    Interval,
)
from fhbuild.records.results import Cell

Pairs = list[tuple[Cell, Cell]]
"""The attempts at one task that are valid on both sides."""


@frozen
class TaskCosts:
    """One side's valid attempts at one task."""

    cells: dict[int, Cell]
    log_usd: float | None
    """Of their whole costs, if all have one. A sweep has thousands of pairs, and nearly all need only this."""

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> TaskCosts:
        by_attempt = {cell.attempt: cell for cell in cells}
        return cls(by_attempt, _log_of_sum([cell.complete_cost_usd for cell in by_attempt.values()]))


def _log_of_sum(costs: Sequence[float | None]) -> float | None:
    total = None if None in costs else math.fsum(filter(None, costs))
    return math.log(total) if total else None


def _log_ratio(ours: TaskCosts, theirs: TaskCosts) -> float | None:
    """By the benchmark's own cost, or else by costs as billed. A lower bound is neither."""
    if ours.log_usd is not None and theirs.log_usd is not None and ours.cells.keys() == theirs.cells.keys():
        return ours.log_usd - theirs.log_usd
    attempts = ours.cells.keys() & theirs.cells.keys()
    for basis in ("complete_cost_usd", "cost_usd"):
        own, other = (_log_of_sum([getattr(side.cells[each], basis) for each in attempts]) for side in (ours, theirs))
        if own is not None and other is not None:
            return own - other
    return None


def cost_verdict(
    candidate: dict[str, TaskCosts], control: dict[str, TaskCosts], effort: statistics.Effort
) -> CostVerdict | None:
    """Each side has every task that it lists, even one with no valid attempt."""
    found = (_log_ratio(ours, theirs) for task, ours in candidate.items() if (theirs := control.get(task)))
    ratios = [ratio for ratio in found if ratio is not None]
    if not ratios:
        return None
    mean, p_value = math.fsum(ratios) / len(ratios), statistics.sign_flip_of_reals(ratios, effort)
    direction: CostOutcome = "cheaper" if mean < 0 else "dearer"
    ends = statistics.sign_flip_interval(ratios) if effort == "single" else None
    return CostVerdict(
        verdict=direction if p_value <= statistics.ALPHA else "not_distinguishable",
        ratio=math.exp(mean),
        ratio_interval=ends and Interval(*(None if end is None else math.exp(end) for end in (ends.low, ends.high))),
        paired_tasks=len(ratios),
        excluded_tasks=len(candidate.keys() | control.keys()) - len(ratios),
        p_value=p_value,
        p_adjusted=p_value,
    )


def cost_per_pass(tasks: Sequence[Pairs]) -> CostComparison | None:
    def spending(cells: Iterable[Cell]) -> statistics.Spending:
        costs, passes = zip(*((cell.display_cost_usd, cell.success) for cell in cells), strict=True)
        return math.fsum(costs), sum(passes)

    priced = [pairs for pairs in tasks if all(cell.display_cost_usd is not None for pair in pairs for cell in pair)]
    if not priced:
        return None
    ours, theirs = ([spending(pair[side] for pair in pairs) for pairs in priced] for side in (0, 1))
    our_interval, their_interval, ratio_interval = statistics.bootstrap_costs(ours, theirs)
    our_usd, their_usd = (statistics.finite(statistics.cost_per_pass(side)) for side in (ours, theirs))
    return CostComparison(
        tasks=len(priced),
        candidate_usd=our_usd,
        candidate_interval=our_interval,
        control_usd=their_usd,
        control_interval=their_interval,
        ratio=our_usd / their_usd if our_usd is not None and their_usd else None,
        ratio_interval=ratio_interval,
    )
