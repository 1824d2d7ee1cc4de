"""Paired comparisons. The unit is the task, since attempts at one task resemble each other."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve, frozen

from fhbuild.compare import statistics
from fhbuild.compare.sides import Side
from fhbuild.harness import describe_changes
from fhbuild.records.comparison import Comparability, Comparison, CostComparison, Outcome, TaskChange, Verdict
from fhbuild.records.results import Baseline, Candidate, Cell

MIXED = Verdict(outcome="not_compared", reason="a rehearsal is compared only with other rehearsals")
_OPPOSITE: dict[Outcome, Outcome] = {"better": "worse", "worse": "better"}

Pairs = list[tuple[Cell, Cell]]


@frozen
class _Outcomes:
    """For each task, a bit for each valid attempt and a bit for each pass: a sweep has thousands of pairs."""

    tasks: dict[str, tuple[int, int]]
    rehearsal: bool


def _outcomes(sides: Iterable[Candidate | Baseline | Side]) -> Iterator[_Outcomes]:
    places: dict[int, int] = {}
    for side in sides:
        tasks: dict[str, tuple[int, int]] = {}
        for cell in side.task_details if isinstance(side, Baseline) else side.all_cells:
            valid, passed = tasks.get(cell.id, (0, 0))
            place = places.setdefault(cell.attempt, len(places))
            tasks[cell.id] = valid | cell.is_valid << place, passed | cell.success << place
        yield _Outcomes(tasks, rehearsal=not isinstance(side, Baseline) and side.rehearsal)


def _verdict(candidate: _Outcomes, control: _Outcomes) -> Verdict:
    """Only attempts valid on both sides count. Means of unequal numbers of them are skewed, which misleads the test."""
    if candidate.rehearsal != control.rehearsal:
        return MIXED
    leads = []
    for task, (valid, passed) in candidate.tasks.items():
        other_valid, other_passed = control.tasks.get(task, (0, 0))
        if both := valid & other_valid:
            leads.append(((passed & both).bit_count() - (other_passed & both).bit_count(), both.bit_count()))
    excluded = len(candidate.tasks.keys() | control.tasks.keys()) - len(leads)
    if not leads:
        return Verdict(outcome="not_compared", excluded_tasks=excluded, reason="no task is valid on both sides")
    scale = math.lcm(*{attempts for _, attempts in leads})
    differences = [lead * scale // attempts for lead, attempts in leads if lead]
    wins, p_value = sum(each > 0 for each in differences), statistics.sign_flip(differences)
    direction: Outcome = "better" if sum(differences) > 0 else "worse"
    return Verdict(
        outcome=direction if p_value <= statistics.ALPHA else "not_distinguishable",
        test="mcnemar" if scale == 1 else "sign_flip",
        paired_tasks=len(leads),
        excluded_tasks=excluded,
        wins=wins,
        losses=len(differences) - wins,
        p_value=p_value,
        p_adjusted=p_value,
    )


def corrected(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Holm's correction across those that were compared."""
    p_values = {index: verdict.p_value for index, verdict in enumerate(verdicts) if verdict.p_value is not None}
    found = list(verdicts)
    for index, p in zip(p_values, statistics.holm(list(p_values.values())), strict=True):
        outcome = found[index].outcome if p <= statistics.ALPHA else "not_distinguishable"
        found[index] = evolve(found[index], outcome=outcome, p_adjusted=p, comparisons=len(p_values))
    return found


def mirrored(verdict: Verdict) -> Verdict:
    """As the control sees it."""
    outcome = _OPPOSITE.get(verdict.outcome, verdict.outcome)
    return evolve(verdict, outcome=outcome, wins=verdict.losses, losses=verdict.wins)


def pairwise(candidates: Sequence[Candidate]) -> dict[tuple[int, int], Verdict]:
    """Each against each later one, by their places."""
    sides = list(_outcomes(candidates))
    pairs = list(itertools.combinations(range(len(sides)), 2))
    return dict(zip(pairs, corrected([_verdict(sides[first], sides[second]) for first, second in pairs]), strict=True))


def against(candidate: Candidate, baselines: Sequence[Baseline]) -> list[Verdict]:
    ours, *published = _outcomes([candidate, *baselines])
    return corrected([_verdict(ours, theirs) for theirs in published])


def _paired(candidate: Side, control: Side) -> list[Pairs]:
    """For each task, the attempts that are valid on both sides."""
    theirs = {(cell.id, cell.attempt): cell for cell in control.all_cells if cell.is_valid}
    tasks: dict[str, Pairs] = {}
    for cell in candidate.all_cells:
        if cell.is_valid and (other := theirs.get((cell.id, cell.attempt))):
            tasks.setdefault(cell.id, []).append((cell, other))
    return [pairs for _, pairs in sorted(tasks.items())]


def _cost(tasks: Sequence[Pairs]) -> CostComparison | None:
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


def _changes(candidate: Side, control: Side, tasks: Sequence[Pairs]) -> Iterator[TaskChange]:
    for pairs in tasks:
        ours, theirs = (sum(pair[side].success for pair in pairs) for side in (0, 1))
        if ours == theirs:
            continue
        loser, place = (candidate, 0) if ours < theirs else (control, 1)
        failures = [pair[place] for pair in pairs if not pair[place].success]
        denials = ((cell, trial.denied_calls) for cell in failures if (trial := loser.trial(cell)))
        shown, denied = next(((cell, calls) for cell, calls in denials if calls), (failures[0], ()))
        yield TaskChange(
            id=shown.id,
            attempts=len(pairs),
            candidate_passes=ours,
            control_passes=theirs,
            evidence=shown.evidence,
            denied_calls=denied,
        )


def compare_sides(candidate: Side, control: Side, comparability: Comparability) -> Comparison:
    verdict = _verdict(*_outcomes([candidate, control]))
    tasks = _paired(candidate, control) if verdict.paired_tasks else []
    changes = list(_changes(candidate, control, tasks))
    return Comparison(
        candidate=candidate.summary(),
        control=control.summary(),
        verdict=verdict,
        cost=_cost(tasks),
        comparability=comparability,
        lost=tuple(change for change in changes if change.candidate_passes < change.control_passes),
        won=tuple(change for change in changes if change.candidate_passes > change.control_passes),
        harness_changes=describe_changes(control.config, candidate.config),
    )
