"""How large a change a comparison is likely to detect, by the normal approximation to its tests."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import NormalDist, fmean, variance

from attrs import frozen

from fhbuild.compare.controls import control_of
from fhbuild.compare.statistics import ALPHA, fewest_tasks
from fhbuild.records.results import CANDIDATE, Cell
from fhbuild.records.variant import Variant
from fhbuild.store.scores import read_candidate

POWER = 0.8
USUAL_PASS_VARIANCE = 0.093
USUAL_LOG_COST_VARIANCE = 0.61
"""Of one attempt at one task. These are the means over FrontierHarness v1.0's tasks, across its twelve baselines."""
_REACH = NormalDist().inv_cdf(1 - ALPHA / 2) + NormalDist().inv_cdf(POWER)
_FEWEST_REPEATED_TASKS = 5


@frozen(kw_only=True)
class Detectable:
    """The smallest changes that four runs in five would find."""

    attempts: int
    points: float | None
    """Of the pass rate on these tasks. None: not even the loss of every task."""
    cost_percent: float | None
    """None with too few tasks for any verdict on cost."""

    @property
    def text(self) -> str:
        passes = "no change in passes" if self.points is None else f"{self.points:.0f} points of passes"
        cost = "no change in cost" if self.cost_percent is None else f"{self.cost_percent:.0f}% of cost"
        return f"{passes} and {cost}"


@frozen(kw_only=True)
class Power:
    planned: Detectable
    finer: Detectable
    """With four times the attempts, which halves them unless the control's are fixed."""
    basis: str

    @property
    def text(self) -> str:
        finer = f"{self.finer.text} with attempts={self.finer.attempts}"
        return f"about {self.planned.text}; {finer} (four times in five, going by {self.basis})"


def _variances(cells: Iterable[Cell]) -> tuple[float | None, float | None]:
    """Between attempts at one task: of passing, and of the log cost. None without enough repeats."""
    passes, costs = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for cell in cells:
        if cell.is_valid:
            passes[cell.id].append(float(cell.success))
            costs[cell.id] += [math.log(cell.cost_usd)] if cell.cost_usd else []

    def pooled(samples: Iterable[list[float]]) -> float | None:
        repeated = [variance(each) for each in samples if len(each) > 1]
        return fmean(repeated) if len(repeated) >= _FEWEST_REPEATED_TASKS else None

    return pooled(passes.values()), pooled(costs.values())


def power(tasks: int, attempts: int, control: Iterable[Cell], *, control_attempts: int | None = None) -> Power:
    """`control` are its cells so far. `control_attempts` is None if it gets as many as the candidate."""
    own_passes, own_costs = _variances(control)
    pass_variance = USUAL_PASS_VARIANCE if own_passes is None else own_passes
    cost_variance = USUAL_LOG_COST_VARIANCE if own_costs is None else own_costs

    def detectable(ours: int) -> Detectable:
        theirs = control_attempts or ours
        by_chance = _REACH * math.sqrt(pass_variance * (1 / ours + 1 / theirs) / tasks)
        # However steady the tasks are, it takes about six lost trials to reach significance at all.
        share = max(by_chance, fewest_tasks() / (tasks * ours))
        log_ratio = _REACH * math.sqrt(2 * cost_variance / min(ours, theirs) / tasks)
        return Detectable(
            attempts=ours,
            points=100 * min(share, 1) if tasks >= fewest_tasks(1, ours, theirs) else None,
            cost_percent=100 * math.expm1(log_ratio) if tasks >= fewest_tasks() else None,
        )

    basis = "the spread between the published baselines" if own_passes is None else "the control's own attempts"
    return Power(planned=detectable(attempts), finer=detectable(4 * attempts), basis=basis)


def power_of(variant: Variant) -> Power | None:
    if variant.manifest is None:
        return None
    tasks, attempts = len(variant.manifest.tasks), variant.manifest.attempts
    if variant.control:
        is_scored = (variant.control.folder / CANDIDATE).is_file()
        return power(tasks, attempts, read_candidate(variant.control.folder).all_cells if is_scored else ())
    control, _ = control_of(variant)
    cells = [cell for cell in control.all_cells if cell.is_valid] if control else []
    shared = len({cell.id for cell in cells} & {task.id for task in variant.manifest.tasks})
    return power(shared, attempts, cells, control_attempts=max(cell.attempt for cell in cells)) if shared else None
