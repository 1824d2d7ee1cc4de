"""The chart's ranges, ticks and frontier."""

import math
from collections.abc import Sequence

from fhbuild.report.view import Point

Ticks = list[tuple[str, float]]
_FINE_STEPS = (1, 1.5, 2, 3, 4, 5, 7)


def frontier(points: Sequence[Point]) -> list[Point]:
    """The points that no other beats on both cost and pass rate, cheapest first."""
    best: list[Point] = []
    for point in sorted((point for point in points if point.may_join_frontier), key=lambda p: (p.cost, -p.pass_rate)):
        if not best or point.pass_rate > best[-1].pass_rate or _coincide(point, best[-1]):
            best.append(point)
    return best


def _coincide(one: Point, other: Point) -> bool:
    return (one.cost, one.pass_rate) == (other.cost, other.pass_rate)


def cost_axis(points: Sequence[Point], *, is_close_up: bool = False) -> tuple[float, float, Ticks]:
    """Unless it is a close-up, at least a factor of ten wide, so that a small difference looks small."""
    costs = [math.log10(point.cost) for point in points] or [0.0, math.log10(20)]
    span = max(costs) - min(costs)
    padding = max(0.08 * span, ((0.3 if is_close_up else 1.1) - span) / 2)
    low, high = min(costs) - padding, max(costs) + padding
    steps = _FINE_STEPS if high - low < 1 else (1, 2, 5) if high - low < 5 else (1,)
    powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / 10))
    values = [(step * 10.0**power, power) for power in powers for step in steps]
    ticks = [(_tick(value, power), value) for value, power in values if low < math.log10(value) < high]
    return 10**low, 10**high, ticks


def _tick(usd: float, power: int) -> str:
    places = max(0, -power) + (round(usd / 10.0**power, 1) % 1 > 0)
    return f"${usd:g}" if abs(power) > 5 else f"${usd:,.{max(2, places) if usd < 10 and places else 0}f}"


def rate_axis(points: Sequence[Point], *, is_close_up: bool = False) -> tuple[float, float, Ticks]:
    """Unless it is a close-up, it takes in the range of v1.0's results, from a half to two thirds."""
    rates = [point.pass_rate for point in points]
    if not (is_close_up and rates):
        rates += [0.5, 2 / 3]
    span = max(0.05, max(rates) - min(rates))
    low, high = min(rates) - 0.12 * span, max(rates) + 0.12 * span
    step = 2 if span < 0.15 else 5 if span < 0.3 else 10 if span < 0.6 else 20
    return low, high, [(f"{share}%", share / 100) for share in range(0, 101, step) if low < share / 100 < high]
