"""Paired comparisons. The unit is the task, since attempts at one task resemble each other."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from attrs import evolve, frozen

from fhbuild.compare import statistics
from fhbuild.compare.costs import Pairs, TaskCosts, cost_per_pass, cost_verdict
from fhbuild.compare.sides import Side
from fhbuild.harness import describe_changes
from fhbuild.records.comparison import (
    Comparability,
    Comparison,
    CostOutcome,
    CostVerdict,
    Gate,
    Outcome,
    TaskChange,
    Verdict,
)
from fhbuild.records.results import Baseline, Candidate, Cell

MIXED = Verdict(outcome="not_compared", reason="a rehearsal is compared only with other rehearsals")
_OPPOSITE: dict[Outcome, Outcome] = {"better": "worse", "worse": "better"}
_OPPOSITE_COST: dict[CostOutcome, CostOutcome] = {"cheaper": "dearer", "dearer": "cheaper"}

LARGE_TABLE = 300
"""With more pairs than this, costs are tested by the normal approximation."""


@frozen
class _Outcomes:
    """For each task, a bit for each valid attempt and a bit for each pass: a sweep has thousands of pairs."""

    tasks: dict[str, tuple[int, int]]
    costs: dict[str, TaskCosts]
    rehearsal: bool


def _outcomes(sides: Iterable[Candidate | Baseline | Side]) -> Iterator[_Outcomes]:
    places: dict[int, int] = {}
    for side in sides:
        tasks: dict[str, tuple[int, int]] = {}
        valid_cells: dict[str, list[Cell]] = defaultdict(list)
        for cell in side.all_cells:
            valid, passed = tasks.get(cell.id, (0, 0))
            place = places.setdefault(cell.attempt, len(places))
            tasks[cell.id] = valid | cell.is_valid << place, passed | cell.success << place
            if cell.is_valid:
                valid_cells[cell.id].append(cell)
        costs = {task: TaskCosts.of(valid_cells[task]) for task in tasks}
        yield _Outcomes(tasks, costs, rehearsal=not isinstance(side, Baseline) and side.rehearsal)


def _verdict(candidate: _Outcomes, control: _Outcomes, effort: statistics.Effort) -> Verdict:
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
    return Verdict(
        outcome=outcome_of(p_value, is_worse=sum(differences) < 0),
        test="mcnemar" if scale == 1 else "sign_flip",
        paired_tasks=len(leads),
        excluded_tasks=excluded,
        wins=wins,
        losses=len(differences) - wins,
        p_value=p_value,
        p_adjusted=p_value,
        cost=cost_verdict(candidate.costs, control.costs, effort),
        gate=_gate(candidate, control) if effort == "single" else None,
    )


def outcome_of(p_value: float, *, is_worse: bool) -> Outcome:
    if p_value > statistics.ALPHA:
        return "not_distinguishable"
    return "worse" if is_worse else "better"


def _gate(candidate: _Outcomes, control: _Outcomes) -> Gate:
    """Every valid attempt counts, paired or not: the test is exact for any number on each side."""
    p_value, is_worse = statistics.stratified(
        (passed.bit_count(), valid.bit_count(), control.tasks[task][1].bit_count(), control.tasks[task][0].bit_count())
        for task, (valid, passed) in candidate.tasks.items()
        if task in control.tasks
    )
    return Gate(outcome=outcome_of(p_value, is_worse=is_worse), p_value=p_value, p_adjusted=p_value)


def _holm[T: (Verdict, CostVerdict, Gate)](tests: Sequence[T | None], key: str = "outcome") -> list[T | None]:
    """`key` names the field that holds a test's outcome."""
    p_values = {index: test.p_value for index, test in enumerate(tests) if test and test.p_value is not None}
    found: list[Any] = list(tests)
    for index, p in zip(p_values, statistics.holm(list(p_values.values())), strict=True):
        outcome = {} if p <= statistics.ALPHA else {key: "not_distinguishable"}
        found[index] = evolve(found[index], p_adjusted=p, comparisons=len(p_values), **outcome)
    return found


def corrected(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Holm's correction across those that were compared, for each of the three questions apart."""
    costs, gates = _holm([each.cost for each in verdicts], "verdict"), _holm([each.gate for each in verdicts])
    parts = zip(filter(None, _holm(verdicts)), costs, gates, strict=True)
    return [evolve(verdict, cost=cost, gate=gate) for verdict, cost, gate in parts]


def mirrored(verdict: Verdict) -> Verdict:
    """A verdict of a table, as the control sees it."""
    outcome, cost = _OPPOSITE.get(verdict.outcome, verdict.outcome), verdict.cost
    if cost:
        cost = evolve(cost, verdict=_OPPOSITE_COST.get(cost.verdict, cost.verdict), ratio=1 / cost.ratio)
    return evolve(verdict, outcome=outcome, wins=verdict.losses, losses=verdict.wins, cost=cost)


def pairwise(candidates: Sequence[Candidate]) -> dict[tuple[int, int], Verdict]:
    """Each against each later one, by their places."""
    sides = list(_outcomes(candidates))
    pairs = list(itertools.combinations(range(len(sides)), 2))
    effort: statistics.Effort = "large table" if len(pairs) > LARGE_TABLE else "table"
    verdicts = [_verdict(sides[first], sides[second], effort) for first, second in pairs]
    return dict(zip(pairs, corrected(verdicts), strict=True))


def against(candidate: Candidate, baselines: Sequence[Baseline]) -> list[Verdict]:
    ours, *published = _outcomes([candidate, *baselines])
    return corrected([_verdict(ours, theirs, "table") for theirs in published])


def _paired(candidate: Side, control: Side) -> list[Pairs]:
    """For each task, the attempts that are valid on both sides."""
    theirs = {(cell.id, cell.attempt): cell for cell in control.all_cells if cell.is_valid}
    tasks: dict[str, Pairs] = {}
    for cell in candidate.all_cells:
        if cell.is_valid and (other := theirs.get((cell.id, cell.attempt))):
            tasks.setdefault(cell.id, []).append((cell, other))
    return [pairs for _, pairs in sorted(tasks.items())]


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
    ours, theirs = _outcomes([candidate, control])
    verdict = _verdict(ours, theirs, "single")
    tasks = _paired(candidate, control) if verdict.paired_tasks else []
    changes = list(_changes(candidate, control, tasks))
    return Comparison(
        candidate=candidate.summary(),
        control=control.summary(),
        verdict=verdict,
        cost=cost_per_pass(tasks),
        comparability=comparability,
        lost=tuple(change for change in changes if change.candidate_passes < change.control_passes),
        won=tuple(change for change in changes if change.candidate_passes > change.control_passes),
        harness_changes=describe_changes(control.config, candidate.config),
    )
