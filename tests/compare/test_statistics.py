import itertools
import math
import random

import numpy
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fhbuild.compare import power, statistics
from fhbuild.compare.sides import Side
from fhbuild.compare.verdicts import MIXED, against, mirrored, pairwise
from fhbuild.records.results import Cell
from fhbuild.scoring.baselines import read_baselines
from fhbuild.scoring.intervals import wilson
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
        found, interval = wilson(passes, first + second), expected.proportion_ci(method="wilson")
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


@given(st.lists(st.floats(-3, 3).filter(lambda each: abs(each) > 1e-3), min_size=2, max_size=10))
def test_the_cost_test_agrees_with_scipy(differences):
    differences = [round(each, 3) for each in differences]
    expected = stats.permutation_test(
        ([round(1000 * each) for each in differences],), numpy.sum, permutation_type="samples", n_resamples=math.inf
    )
    assert statistics.sign_flip_of_reals(differences) == pytest.approx(expected.pvalue)


def test_the_quick_cost_tests_are_close_to_the_exact_one():
    rng = random.Random(2)
    for _ in range(5):
        differences = [rng.gauss(0.3, 1) for _ in range(26)]
        exact = statistics.sign_flip_of_reals(differences, "single")
        assert statistics.sign_flip_of_reals(differences, "table") == pytest.approx(exact, abs=1e-3)
        assert statistics.sign_flip_of_reals(differences, "large table") == pytest.approx(exact, abs=0.02)


@given(st.lists(st.integers(-500, 900), min_size=6, max_size=10, unique=True))
def test_the_cost_interval_holds_just_what_the_test_does_not_reject(differences):
    ends = statistics.sign_flip_interval(differences)

    def rejects(mean):
        return statistics.sign_flip_of_reals([each - mean for each in differences]) <= 0.05

    assert rejects(ends.low - 1e-4) and rejects(ends.high + 1e-4)
    assert not rejects(ends.low + 1e-4) and not rejects(ends.high - 1e-4)


@given(
    st.lists(
        st.tuples(st.lists(st.booleans(), min_size=1, max_size=5), st.lists(st.booleans(), min_size=1, max_size=5)),
        min_size=1,
        max_size=6,
    )
)
def test_the_stratified_test_agrees_with_scipy(tasks):
    strata, chances = [(sum(ours), len(ours), sum(theirs), len(theirs)) for ours, theirs in tasks], [1.0]
    for passes, attempts, other_passes, other_attempts in strata:
        law = stats.hypergeom(attempts + other_attempts, passes + other_passes, attempts)
        chances = numpy.convolve(chances, law.pmf(range(attempts + 1)))
    observed = sum(stratum[0] for stratum in strata)
    expected = min(1, 2 * chances[: observed + 1].sum(), 2 * chances[observed:].sum())
    assert statistics.stratified(strata)[0] == pytest.approx(expected)


@given(st.integers(0, 30), st.integers(0, 30))
def test_with_one_attempt_the_gate_is_mcnemars_test(wins, losses):
    strata = [(1, 1, 0, 1)] * wins + [(0, 1, 1, 1)] * losses + [(1, 1, 1, 1)]
    assert statistics.stratified(strata)[0] == pytest.approx(statistics.mcnemar(wins, losses))


def test_each_gate_fires_on_equal_harnesses_at_most_one_time_in_twenty():
    rng, regressions, rises, rounds = random.Random(7), 0, 0, 600
    for _ in range(rounds):
        rates = [rng.random() for _ in range(12)]
        passes = [[sum(rng.random() < rate for _ in range(3)) for _ in "ab"] for rate in rates]
        p_value, is_worse = statistics.stratified((ours, 3, theirs, 3) for ours, theirs in passes)
        regressions += is_worse and p_value <= 0.05
        ratios = [math.log(rng.lognormvariate(0, rate) / rng.lognormvariate(0, rate)) for rate in rates]
        rises += sum(ratios) > 0 and statistics.sign_flip_of_reals(ratios) <= 0.05
    print(f"regression: {regressions} of {rounds}; cost: {rises} of {rounds}")
    assert 0 < regressions <= 0.05 * rounds and 0 < rises <= 0.05 * rounds


def test_39_of_the_66_published_pairs_differ_in_cost():
    baselines = read_baselines(FRONTIER)
    costs = [each.cost for index, one in enumerate(baselines) for each in against(one, baselines[index + 1 :])]
    assert (sum(cost.p_value <= 0.05 for cost in costs), len(costs)) == (39, 66)


def test_tasks_with_an_unknown_partial_or_zero_cost_are_left_out_and_counted():
    def priced(*costs):
        cells = (Cell(id=f"s/{task}", status="success", success=True, **cost) for task, cost in enumerate(costs))
        return Side(kind="fhbuild", label="side", all_cells=tuple(cells))

    ours = priced(*[{"cost_first_cold_usd": 1.0}] * 6, {}, {"observed_cost_usd": 9.0}, {"cost_first_cold_usd": 0.0})
    cost = pairwise([ours, priced(*[{"cost_first_cold_usd": 2.0}] * 9)])[0, 1].cost
    assert (cost.text, cost.paired_tasks, cost.excluded_tasks) == ("Cheaper · 0.50× · p 0.031", 6, 3)


def test_the_usual_spreads_are_those_of_the_published_baselines():
    cells = [cell for baseline in read_baselines(FRONTIER) for cell in baseline.task_details]
    spreads = power._variances(evolve(cell, cost_usd=cell.cost_first_cold_usd) for cell in cells)
    assert spreads == pytest.approx((power.USUAL_PASS_VARIANCE, power.USUAL_LOG_COST_VARIANCE), abs=0.005)


def test_a_change_of_the_size_that_plan_names_is_found_about_four_times_in_five():
    rng, found = random.Random(3), 0
    rise = math.log1p(power.power(30, 1, ()).planned.cost_percent / 100)
    for _ in range(200):
        ratios = [rng.gauss(rise, math.sqrt(2 * power.USUAL_LOG_COST_VARIANCE)) for _ in range(30)]
        found += statistics.sign_flip_of_reals(ratios) <= 0.05
    assert 140 <= found <= 175
