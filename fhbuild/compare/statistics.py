"""The tests and intervals behind a verdict."""

import math
import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import Literal

from fhbuild.records.comparison import Interval

ALPHA = 0.05
BOOTSTRAP_DRAWS = 2000
SIGN_DRAWS = 20_000
INTERVAL_DRAWS = 4096
_TIE = 1e-9
_GRID = 2**14
_MAX_EXACT_BIT_OPERATIONS = 4 * 10**9
_NORMAL = NormalDist()

Effort = Literal["single", "table", "large table"]
_MOST_FLIPS: dict[Effort, tuple[int, int]] = {"single": (32, 200), "table": (16, 100), "large table": (8, 8)}
"""Up to how many tasks a test of costs is exact, and up to how many it is made on the grid."""
Stratum = tuple[int, int, int, int]
"""One task's passes and valid attempts on one side, then on the other."""
Spending = tuple[float, int]
"""One side's dollars and passes on one task."""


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


def _subset_sums(values: Sequence[float]) -> list[float]:
    sums = [0.0]
    for value in values:
        sums += [each + value for each in sums]
    return sums


def sign_flip_of_reals(differences: Sequence[float], effort: Effort = "table") -> float:
    """`sign_flip` for numbers that are not whole: exact, then on a fine grid, then by the normal approximation."""
    values = [each for each in differences if abs(each) > _TIE]
    exact, on_grid = _MOST_FLIPS[effort]
    if len(values) <= exact:
        # A signing is as far out as the observed one if what it flips sums to nothing, or leans the other way.
        lean = math.copysign(1, math.fsum(values))
        halves = (_subset_sums([lean * each for each in values[start::2]]) for start in (0, 1))
        first, second = map(sorted, halves)
        return min(1.0, 2 * sum(bisect_right(second, _TIE - each) for each in first) / 2 ** len(values))
    if len(values) <= on_grid:
        unit = math.fsum(map(abs, values)) / _GRID
        return sign_flip([round(each / unit) for each in values])
    return 2 * _NORMAL.cdf(-abs(math.fsum(values)) / math.hypot(*values))


def sign_flip_interval(differences: Sequence[float]) -> Interval:
    """The means that the sign-flip test would not reject: the middle 95% of the means of all subsets."""
    count, chance = len(differences), random.Random(0)
    is_whole = 2**count <= INTERVAL_DRAWS
    subsets = range(1, 2**count) if is_whole else (chance.getrandbits(count) or 1 for _ in range(INTERVAL_DRAWS - 1))
    chosen = ([each for place, each in enumerate(differences) if subset >> place & 1] for subset in subsets)
    means = sorted(math.fsum(subset) / len(subset) for subset in chosen)
    outside = int((len(means) + 1) * ALPHA / 2)
    return Interval(means[outside - 1], means[-outside]) if outside else Interval(None, None)


def stratified(tasks: Iterable[Stratum]) -> tuple[float, bool]:
    """The exact two-sided p-value given each task's passes on both sides together, and whether the first did worse."""
    chances, observed = [1.0], 0
    for passes, attempts, other_passes, other_attempts in tasks:
        total = passes + other_passes
        possible = range(max(0, total - other_attempts), min(attempts, total) + 1)
        ways = [math.comb(attempts, own) * math.comb(other_attempts, total - own) for own in possible]
        observed += passes - possible.start
        if len(ways) > 1:
            chances = _convolved(chances, [each / sum(ways) for each in ways])
    at_most, at_least = math.fsum(chances[: observed + 1]), math.fsum(chances[observed:])
    return min(1.0, 2 * at_most, 2 * at_least), at_most < at_least


def _convolved(first: Sequence[float], second: Sequence[float]) -> list[float]:
    result = [0.0] * (len(first) + len(second) - 1)
    for shift, weight in enumerate(second):
        part = slice(shift, shift + len(first))
        result[part] = [known + weight * chance for known, chance in zip(result[part], first, strict=True)]
    return result


def fewest_tasks(comparisons: int = 1, attempts: int = 1, other_attempts: int = 1) -> int:
    """With fewer paired tasks, even losing every attempt at them all is not significant."""
    return math.ceil(math.log(2 * comparisons / ALPHA) / math.log(math.comb(attempts + other_attempts, attempts)))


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
    return _percentiles(ours), _percentiles(theirs), _percentiles(list(map(cost_ratio, ours, theirs, strict=True)))


def _percentiles(draws: Sequence[float]) -> Interval:
    """A draw that could be anything counts against both ends."""
    outside = int(len(draws) * ALPHA / 2)
    lows = sorted(0.0 if math.isnan(draw) else draw for draw in draws)
    highs = sorted(math.inf if math.isnan(draw) else draw for draw in draws)
    return Interval(finite(lows[outside]), finite(highs[-1 - outside]))
