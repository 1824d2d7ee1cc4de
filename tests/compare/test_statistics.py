import itertools
import math
import random

import numpy
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fhbuild.compare import statistics
from fhbuild.compare.sides import Side
from fhbuild.compare.verdicts import MIXED, against, mirrored, pairwise
from fhbuild.records.results import Cell
from fhbuild.scoring.baselines import read_baselines
from tests.scoring.runs import FRONTIER

STATUS = {"1": "success", "0": "failure", "x": "infra_invalid"}


def side(*tasks):
    """A word for each task, with a character for each attempt."""
    cells = (
        Cell(id=f"s/{task}", attempt=attempt, status=STATUS[mark], success=mark == "1")
        for task, marks in enumerate(tasks)
        for attempt, mark in enumerate(marks, 1)
    )
    return Side(kind="fhbuild", label="side", all_cells=tuple(cells))


def verdict(ours, theirs):
    return pairwise([side(*ours.split()), side(*theirs.split())])[0, 1]


@given(st.integers(0, 300), st.integers(1, 300))
def test_wilson_and_mcnemar_agree_with_scipy(first, second):
    for passes in (first, second):
        expected = stats.binomtest(passes, first + second)
        found, interval = statistics.wilson(passes, first + second), expected.proportion_ci(method="wilson")
        assert (found.low, found.high) == pytest.approx((interval.low, interval.high), abs=1e-12)
    assert statistics.mcnemar(first, second) == pytest.approx(expected.pvalue, rel=1e-9)


@given(st.lists(st.integers(-12, 12), min_size=2, max_size=9))
def test_sign_flip_agrees_with_scipy(differences):
    expected = stats.permutation_test(
        (differences,), numpy.sum, permutation_type="samples", n_resamples=math.inf, vectorized=True
    )
    assert statistics.sign_flip(differences) == pytest.approx(expected.pvalue)


def test_differences_too_fine_to_count_are_sampled():
    coarse = [3, 3, 2, 2, 2, 1, 1, 1, 1, -1, -2]
    fine = [each * 10**12 + 1 for each in coarse]
    sums = [abs(sum(signed)) for signed in itertools.product(*((each, -each) for each in fine))]
    assert statistics.sign_flip(fine) == pytest.approx(numpy.mean(numpy.array(sums) >= sum(fine)), abs=0.01)


def test_holm_steps_down_and_never_falls():
    assert statistics.holm([0.04, 0.01, 0.03, 0.005, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])


@pytest.mark.parametrize("comparisons", [1, 2, 3, 66, 5995])
def test_the_fewest_tasks_are_just_enough(comparisons):
    tasks = statistics.fewest_tasks(comparisons)
    assert comparisons * statistics.mcnemar(0, tasks) <= 0.05 < comparisons * statistics.mcnemar(0, tasks - 1)


def test_the_bootstrap_agrees_with_scipy():
    rng = random.Random(1)
    ours, theirs = ([(rng.uniform(1, top), rng.random() < 0.7) for _ in range(60)] for top in (3, 5))

    def ratio(our_costs, our_passes, their_costs, their_passes, axis):
        return our_costs.sum(axis) / our_passes.sum(axis) / (their_costs.sum(axis) / their_passes.sum(axis))

    columns = (*numpy.array(ours).T, *numpy.array(theirs).T)
    expected = stats.bootstrap(columns, ratio, paired=True, method="percentile", rng=0).confidence_interval
    intervals = statistics.bootstrap_costs(ours, theirs)
    assert (intervals[2].low, intervals[2].high) == pytest.approx(expected, rel=0.03)
    assert intervals == statistics.bootstrap_costs(ours, theirs)


def test_a_draw_with_no_pass_is_unbounded():
    ours, theirs, ratio = statistics.bootstrap_costs([(1.0, 1), (1.0, 0), (1.0, 0)], [(1.0, 1)] * 3)
    assert (ours.low, ours.high, theirs.high, ratio.high) == (1.0, None, 1.0, None)
    assert statistics.bootstrap_costs([(1.0, 0)], [(1.0, 0)])[2].low == 0


def test_only_attempts_that_are_valid_on_both_sides_count():
    found = verdict("1 1 0 x 1 1", "0 1 1 0 x")
    assert (found.test, found.wins, found.losses, found.paired_tasks, found.excluded_tasks) == ("mcnemar", 1, 1, 3, 3)
    found = verdict("111 110 0x0", "100 000 011")
    assert (found.test, found.wins, found.losses, found.p_value) == ("sign_flip", 2, 1, 0.5)
    assert verdict("x", "1").text == "Not compared · no task is valid on both sides"


def test_a_verdict_says_which_side_is_better():
    found = verdict("1 1 1 1 1 1", "0 0 0 0 0 0")
    assert found.text == "Better · 6 wins, 0 losses · p 0.031"
    assert mirrored(found) == verdict("0 0 0 0 0 0", "1 1 1 1 1 1")


def test_many_comparisons_are_corrected_and_leave_rehearsals_out():
    passing, failing = side(*"111111"), side(*"000000")
    found = pairwise([passing, failing, failing, evolve(failing, rehearsal=True)])
    assert found[0, 1].text == "Not distinguishable · 6 wins, 0 losses · p 0.094 (Holm)"
    assert found[0, 3] == MIXED


def test_no_two_published_baselines_differ():
    baselines = read_baselines(FRONTIER)
    assert min(each.p_value for one in baselines for each in against(one, baselines)) == 0.0625


@pytest.mark.parametrize(
    ("attempts", "rounds", "spread"),
    [((1, 1), 1000, (0, 1)), ((3, 3), 600, (0, 1)), ((8, 1), 400, (0.9, 0.9)), ((1,) * 6, 200, (0.5, 0.5))],
)
def test_equal_harnesses_are_told_apart_at_most_one_time_in_twenty(attempts, rounds, spread):
    rng, claims = random.Random(5), 0
    for _ in range(rounds):
        rates = [rng.uniform(*spread) for _ in range(30)]
        sides = [
            side(*(["1" if rng.random() < rate else "0" for _ in range(count)] for rate in rates)) for count in attempts
        ]
        claims += any(each.outcome != "not_distinguishable" for each in pairwise(sides).values())
    print(f"{attempts}: {claims} of {rounds}")
    assert claims <= 0.05 * rounds
