import pytest

from tests.runners.builtin.rig import RUN, outcomes, write_harness


def rewards(project):
    return {name: outcome.reward for name, outcome in outcomes(project).items()}


@pytest.mark.long
def test_every_task_passes_on_its_solution(project):
    project.run("trials")
    assert list(rewards(project).values()) == [1] * 10


def test_every_task_fails_untouched(project):
    write_harness(project, run=RUN.replace("exec bash", "cat"))
    project.run("trials", "harness=script")
    assert list(rewards(project).values()) == [0] * 10


def test_a_harness_that_denies_http_passes_one_alignment_task(project):
    project.run("trials", "harness=my-harness-strict", "tasks=alignment")
    assert rewards(project) == {"fix-median": 1, "query-inventory": 0, "close-ticket": 0}
