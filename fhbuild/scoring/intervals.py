"""How sure a pass rate is."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

from fhbuild.records.comparison import Interval
from fhbuild.records.results import Cell

_Z = NormalDist().inv_cdf(0.975)


def wilson(passes: float, trials: float) -> Interval | None:
    if not trials:
        return None
    centre = (passes + _Z**2 / 2) / (trials + _Z**2)
    reach = _Z * math.sqrt(passes * (trials - passes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return Interval(centre - reach if passes else 0.0, centre + reach if passes < trials else 1.0)


def pass_rate_interval(valid: Sequence[Cell]) -> Interval | None:
    """Wilson's, on as many independent trials as the tasks' attempts are worth: between one a task and all of them."""
    sizes, passes = Counter(cell.id for cell in valid), Counter(cell.id for cell in valid if cell.success)
    trials, tasks = len(valid), len(sizes)
    if tasks == trials:
        return wilson(passes.total(), trials)
    rate, worth = passes.total() / trials, float(tasks)
    if tasks > 1 and 0 < rate < 1:
        spread = sum((passes[task] - rate * size) ** 2 for task, size in sizes.items())
        variance = spread * tasks / (tasks - 1) / trials**2
        worth = max(tasks, min(trials, rate * (1 - rate) / variance)) if variance else trials
    return wilson(rate * worth, worth)
