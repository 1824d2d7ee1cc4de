"""`check` proves a task set, with no key and no harness."""

import json

import pytest

from tests import tiny
from tests.conftest import Project
from tests.provider import Provider

EXPECTED = {
    "tiny/broken": ("fail", "fail"),
    "tiny/free": ("pass", "pass"),
    "tiny/sound": ("pass", "fail"),
    "tiny/unsolved": ("none", "fail"),
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("check"))
    project.words = tiny.set_up(project, 0)
    for name in EXPECTED:
        tiny.write_task(project, name.removeprefix("tiny/"))
    project.write("tasks/broken/tests/test.sh", "echo 'no module named nose'; echo 0 > /logs/verifier/reward.txt\n")
    project.write("tasks/free/tests/test.sh", "echo 1 > /logs/verifier/reward.txt\n")
    (project.folder / "tasks/unsolved/solution/solve.sh").unlink()
    project.first = project.run("check", *project.words, "provider=moonshot", program="doit", check=False)
    return project


def tries(project):
    return {json.loads(path.read_text())["name"] for path in project.folder.glob("runs/checks/**/try.json")}


def test_each_unsound_task_is_named_with_its_verifiers_output(checked):
    result = checked.first
    assert result.returncode == 1
    assert "tiny/broken: its solution fails" in result.stdout and "no module named nose" in result.stdout
    assert "tiny/free: it passes untouched" in result.stdout
    assert "1 of 4 tasks proven" in result.stdout
    assert "2 tasks cannot be trusted under these conditions (tiny/broken, tiny/free)" in result.stderr


def test_its_results_are_reused_by_any_harness_and_subset_until_a_task_or_condition_changes(checked):
    before = tries(checked)
    result = checked.run("check", "tasks.path=tasks", "format=json", check=False)
    found = {task["id"]: (task["solution"], task["untouched"]) for task in json.loads(result.stdout)["tasks"]}
    assert found == EXPECTED
    checked.run("check", *checked.words, "tasks.only=sound")
    assert (len(before), tries(checked)) == (7, before)
    checked.run("check", *checked.words, "tasks.only=sound", "egress=open")
    assert len(tries(checked) - before) == 2


def test_the_audit_doubts_paid_results_on_tasks_that_failed_it(checked):
    with Provider() as provider:
        checked.run("report", *checked.words, *provider.overrides, env=provider.env)
    [run] = checked.variants()
    flags = json.loads((run / "audit.json").read_text())["flags"]
    assert {flag["task"] for flag in flags if flag["moves_score"]} == {"tiny/broken", "tiny/free"}


def test_a_failed_check_stops_a_run_that_was_asked_for_after_it(checked):
    before = tiny.tries(checked)
    assert checked.run("check", "report", *checked.words, "attempts=2", check=False).returncode == 1
    assert tiny.tries(checked) == before


def test_a_verifier_that_downloads_under_a_closed_egress_is_pointed_out(project):
    words = tiny.set_up(project, 1)
    project.write("tasks/t00/tests/test.sh", "# no pip install here\napt-get install -y curl\n")
    assert "the verifier downloads in t00; add egress=benchmark" in project.run("plan", *words).stdout
    assert "downloads" not in project.run("plan", *words, "egress=open").stdout


@pytest.mark.long
def test_a_task_that_stays_dockers_is_named_and_the_others_run(project):
    words = tiny.set_up(project, 0)
    for name in ("alone", "served"):
        tiny.write_task(project, name)
    project.write("tasks/served/environment/docker-compose.yaml", "services: {}")
    said = project.run("plan", *words).stdout
    assert "1 trial to run, 0 reused, 1 task refused" in said
    assert (line := "tiny/served needs Docker, since it has a Compose file; add runtime=docker") in said
    assert project.json("plan", *words)[0]["refused"] == {"tiny/served": "it has a Compose file"}
    for target in ("check", "report"):
        result = project.run(target, *words, check=False)
        assert result.returncode == 1
        assert [line in each for each in result.stderr.splitlines()] == [True, True]
    assert "1 of 2 tasks proven" in project.run("check", *words, check=False).stdout
    assert [path.name for path in project.folder.glob("runs/tiny-*/trials/*")] == ["tiny-alone"]
    assert list(project.folder.glob("runs/tiny-*/report/index.html"))
