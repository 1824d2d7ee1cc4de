"""`fail_on` and `until`, through `compare`."""

import json

import pytest
from attrs import evolve

from tests import tiny
from tests.conftest import Project
from tests.provider import USAGE, Provider

TASKS = 6


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """`tiny` passes every task. `broken` fails two, `hopeless` all, and `dear` passes them at five times the cost."""
    project = Project(tmp_path_factory.mktemp("gates"))
    tiny.set_up(project, 0)
    for index in range(TASKS):
        tiny.write_task(project, f"t{index}", f'case "$FAILS" in *{index}*) ;; *) touch /app/done ;; esac')
    for name, env in {"broken": "FAILS: '01'", "hopeless": "FAILS: '012345'", "dear": "CALLS: '5'"}.items():
        project.write(f"conf/harness/{name}.yaml", tiny.HARNESS.format(name=name) + f"env: {{{env}}}\n")
    with Provider(usage=evolve(USAGE, cached_tokens=0)) as provider:
        project.env |= provider.env
        project.words = ["tasks.path=tasks", "control=tiny", *provider.overrides]
        yield project


def compare(project, *words):
    result = project.run("compare", *project.words, *words, check=False)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.long
def test_two_tasks_that_fall_from_always_to_never_fail_the_gate(bench):
    status, said = compare(bench, "harness=broken", "fail_on=regression", "attempts=3", "tasks.limit=3")
    assert status == 1
    assert "Not distinguishable · 0 wins, 2 losses" in said and "On these tasks: Worse · p 0.005" in said
    assert "Lost tiny/t0 (3/3 → 0/3)" in said and "Lost tiny/t1 (3/3 → 0/3)" in said
    assert said.count("comparable") == 1


@pytest.mark.long
def test_a_dearer_harness_fails_only_the_gate_on_cost(bench):
    assert compare(bench, "harness=dear", "fail_on=regression")[0] == 0
    status, said = compare(bench, "harness=dear", "fail_on=[regression,cost]")
    assert (status, "Cost: Dearer · 5.00× · p 0.031" in said) == (1, True)
    [found] = bench.json("compare", *bench.words, "harness=dear")
    assert (found["cost"]["verdict"], found["cost"]["ratio"], found["partial"]) == ("dearer", pytest.approx(5), False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["fail_on=cost", "tasks.limit=5", "attempts=9"], "fail_on=cost could never fail"),
        (["fail_on=regression", "tasks.limit=2", "attempts=2"], "compare at least 3, or add attempts"),
        (["fail_on=cost", "until=decided"], "no verdict on cost"),
        (["until=decided", "harness=dear,broken"], "for one harness"),
    ],
)
def test_what_could_never_work_is_refused_before_any_trial(bench, words, cause):
    before = tiny.tries(bench)
    status, said = compare(bench, "harness=broken", *words)
    assert (status, cause in said, tiny.tries(bench)) == (3, True, before)


@pytest.mark.long
def test_a_decided_comparison_stops_and_is_finished_without_until(bench):
    words = [*bench.words, "harness=broken", "replicate=2", "jobs=1", "fail_on=regression", "tasks.only=[t2,t3,t4,t5]"]
    words += ["attempts=2"]
    before = len(tiny.tries(bench))
    result = bench.run("compare", *words, "until=decided", "format=json")
    found, ran = json.loads(result.stdout), len(tiny.tries(bench)) - before
    assert (found["partial"], found["cost"], found["comparable"]) == (True, None, False)
    assert 0 < ran < 16 and f"decided with {16 - ran} trials left" in result.stderr
    [whole] = bench.json("compare", *words)
    assert (whole["partial"], len(tiny.tries(bench)) - before) == (False, 16)


def test_a_gate_that_is_decided_against_the_harness_still_fails(bench):
    assert compare(bench, "harness=hopeless", "fail_on=regression", "until=decided")[0] == 1


def test_plan_says_what_the_comparison_could_detect(bench):
    said = bench.run("plan", *bench.words, "harness=dear", "replicate=9").stdout
    assert "about 100 points of passes and 254% of cost; 25 points of passes and 88% of cost with attempts=4" in said
