"""`until=decided` gives the full run's answer."""

import itertools
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fhbuild.compare.decided import is_gate_decided, is_verdict_decided
from fhbuild.compare.sides import Side
from fhbuild.compare.verdicts import compare_sides
from fhbuild.records.results import Cell
from fhbuild.scoring.baselines import read_baselines
from tests.scoring.runs import FRONTIER

STATUS = {True: "success", False: "failure", None: "infra_invalid"}


def answers(candidate, control):
    """The pass verdict, and whether the gate fails, with whatever is not known left invalid."""
    sides = [
        Side(
            kind="fhbuild",
            label="side",
            all_cells=tuple(
                Cell(id=task, attempt=attempt, status=STATUS[passed], success=bool(passed))
                for task, attempts in side.items()
                for attempt, passed in attempts.items()
            ),
        )
        for side in (candidate, control)
    ]
    verdict = compare_sides(*sides, None).verdict
    outcome = verdict.outcome.replace("not_compared", "not_distinguishable")
    return {is_verdict_decided: outcome, is_gate_decided: bool(verdict.gate and verdict.gate.outcome == "worse")}


@settings(max_examples=150)
@given(st.randoms(use_true_random=False), st.integers(1, 3), st.integers(4, 11), st.sampled_from([0.05, 0.5, 0.95]))
def test_once_decided_no_later_outcome_changes_the_answer(chance, attempts, tasks, rate):
    def outcomes(rate):
        return {
            f"s/{task}": {n: None if chance.random() < 0.1 else chance.random() < rate for n in range(1, attempts + 1)}
            for task in range(tasks)
        }

    whole = outcomes(rate), outcomes(1 - rate)
    expected = answers(*whole)
    known = [{task: dict.fromkeys(each) for task, each in side.items()} for side in whole]
    order = [(side, task, n) for side in (0, 1) for task, each in whole[side].items() for n in each]
    chance.shuffle(order)
    for side, task, attempt in order:
        known[side][task][attempt] = whole[side][task][attempt]
        for is_decided in [question for question in expected if question(*known)]:
            assert answers(*known)[is_decided] == expected.pop(is_decided)


@pytest.mark.parametrize(("is_decided", "most"), [(is_verdict_decided, 0.3), (is_gate_decided, 0.1)])
def test_the_published_pairs_are_decided_for_a_small_part_of_their_cost(is_decided, most):
    baselines = [{cell.id: cell for cell in each.task_details} for each in read_baselines(FRONTIER)]
    usual = {
        task: median(filter(None, (each[task].cost_first_cold_usd for each in baselines))) for task in baselines[0]
    }
    paid = whole = 0.0
    for ours, theirs in itertools.permutations(baselines, 2):
        full, control = ({task: {1: cell.success} for task, cell in side.items()} for side in (ours, theirs))
        known = {task: {1: None} for task in ours}
        for task in sorted(
            ours, key=lambda task: (is_decided is is_gate_decided and not theirs[task].success, usual[task])
        ):
            if is_decided(known, control):
                break
            known[task], paid = full[task], paid + (ours[task].cost_first_cold_usd or 0)
        assert answers(known, control)[is_decided] == answers(full, control)[is_decided]
        whole += sum(cell.cost_first_cold_usd or 0 for cell in ours.values())
    print(f"{is_decided.__name__}: {paid / whole:.1%}")
    assert paid <= most * whole
