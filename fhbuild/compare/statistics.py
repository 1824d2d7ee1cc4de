"""The tests and intervals behind a verdict."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist

from fhbuild.records.comparison import Interval

ALPHA = 0.05
BOOTSTRAP_DRAWS = 2000
SIGN_DRAWS = 20_000
_MAX_EXACT_BIT_OPERATIONS = 4 * 10**9
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)

Spending = tuple[float, int]
"""One side's dollars and passes on one task."""


def wilson(passes: int, trials: int) -> Interval | None:
    if not trials:
        return None
    centre = (passes + _Z**2 / 2) / (trials + _Z**2)
    reach = _Z * math.sqrt(passes * (trials - passes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return Interval(centre - reach if passes else 0.0, centre + reach if passes < trials else 1.0)


@lru_cache(maxsize=4096)
def mcnemar(wins: int, losses: int) -> float:
    """Exact and two-sided."""
    flips, ways, tail = wins + losses, 1, 0
    for heads in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (flips - heads) // (heads + 1)
    return min(1.0, 2 * tail / (1 << flips))


def sign_flip(differences: Sequence[int]) -> float:
    """The share of all the ways to sign `differences` whose sum is at least as far from 0 as theirs."""
    sizes = Counter(map(abs, filter(None, differences)))
    if len(sizes) <= 1:
        return mcnemar(sum(each > 0 for each in differences), sum(each < 0 for each in differences))
    unit = math.gcd(*sizes)
    counts = tuple(sorted((size // unit, count) for size, count in sizes.items()))
    total, flips = sum(size * count for size, count in counts), sizes.total()
    lighter_side = (total - abs(sum(differences)) // unit) // 2
    is_countable = flips * flips * lighter_side <= _MAX_EXACT_BIT_OPERATIONS
    return min(1.0, 2 * (_exact_tail if is_countable else _sampled_tail)(counts, lighter_side))


@lru_cache(maxsize=4096)
def _exact_tail(counts: tuple[tuple[int, int], ...], limit: int) -> float:
    """The share of subsets that sum to `limit` or less.

    The coefficients of the product of (1 + x**size) count subsets by their sum. With x = 2**width they are the
    digits of one integer, and the remainder by x - 1 adds them up.
    """
    flips = sum(count for _, count in counts)
    width = flips + 1
    kept, product = (1 << width * (limit + 1)) - 1, 1
    for size, count in counts:
        for _ in range(count if size <= limit else 0):
            product = (product + (product << width * size)) & kept
    return product % ((1 << width) - 1) / (1 << flips)


def _sampled_tail(counts: tuple[tuple[int, int], ...], limit: int) -> float:
    """Counting the observed signs among the draws keeps the test from claiming too much."""
    bits = random.Random(0).getrandbits
    hits = sum(sum(size * bits(count).bit_count() for size, count in counts) <= limit for _ in range(SIGN_DRAWS))
    return (hits + 1) / (SIGN_DRAWS + 1)


def fewest_tasks(comparisons: int = 1) -> int:
    """With fewer paired tasks, even losing them all is not significant."""
    return 1 + math.ceil(math.log2(comparisons / ALPHA))


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def cost_per_pass(tasks: Sequence[Spending]) -> float:
    costs, passes = zip(*tasks, strict=True)
    return math.fsum(costs) / int(sum(passes)) if any(passes) else math.inf


def cost_ratio(candidate: float, control: float) -> float:
    """NaN where it could be anything: both are unbounded, or both are free."""
    return candidate / control if control else math.inf * candidate


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def bootstrap_costs(candidate: Sequence[Spending], control: Sequence[Spending]) -> tuple[Interval, Interval, Interval]:
    """For each side's cost per pass and their ratio. Both sides get the same tasks, and no draw is dropped."""
    choose, tasks = random.Random(0).choices, range(len(candidate))
    ours, theirs = [], []
    for _ in range(BOOTSTRAP_DRAWS):
        drawn = choose(tasks, k=len(tasks))
        ours.append(cost_per_pass([candidate[task] for task in drawn]))
        theirs.append(cost_per_pass([control[task] for task in drawn]))
    return _percentiles(ours), _percentiles(theirs), _percentiles(list(map(cost_ratio, ours, theirs)))


def _percentiles(draws: Sequence[float]) -> Interval:
    """A draw that could be anything counts against both ends."""
    outside = int(len(draws) * ALPHA / 2)
    lows = sorted(0.0 if math.isnan(draw) else draw for draw in draws)
    highs = sorted(math.inf if math.isnan(draw) else draw for draw in draws)
    return Interval(finite(lows[outside]), finite(highs[-1 - outside]))
