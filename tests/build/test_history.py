"""`ls`, `results` and `logs`."""

import csv
import io
import os
import re
import subprocess

import pytest

from fhbuild import api
from tests import tiny
from tests.conftest import Project
from tests.schedule.crashes import wait_for


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Three variants. The second shares two trials with the first."""
    project = Project(tmp_path_factory.mktemp("history"))
    project.words = tiny.set_up(project, 3, "echo said-$NOTE; printf '\\033]0;title\\007\\n'; touch /app/done")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], cwd=project.folder, check=True)
    project.commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project.folder, text=True).strip()
    project.run("report", *project.words, "tasks.limit=2")
    project.run("trials", *project.words)
    project.write("agent/agent.py", tiny.AGENT + "# edited\n")
    project.run("report", *project.words, "tasks.limit=1", "harness.env.NOTE='=cmd'")
    return project


def test_ls_shows_the_choices_and_each_run_with_its_commit_settings_and_score(workspace):
    said = workspace.run("ls", program="doit").stdout
    assert " tiny" in said.partition("provider=")[0] and " starter" in said
    assert f"{workspace.commit[:8]}+dirty" in said and "harness.env.NOTE==cmd" in said
    assert all(text in said for text in ("2/2 passed", "not scored yet", "1/1 passed"))
    runs = workspace.json("ls")
    assert sorted((run["commit"], run["is_dirty"]) for run in runs) == [
        (workspace.commit, each) for each in (False, False, True)
    ]


def test_the_index_links_every_run_that_has_a_report(workspace):
    links = re.findall(r'href="([^"]+/report/index.html)"', (workspace.folder / "runs/index.html").read_text())
    reports = {
        str(path.relative_to(workspace.folder / "runs")) for path in workspace.folder.glob("runs/*/report/index.html")
    }
    assert set(links) == reports and len(reports) == 2


def test_results_has_each_distinct_trial_once_with_its_settings(workspace, monkeypatch):
    table = list(csv.DictReader(io.StringIO(workspace.run("results").stdout)))
    assert len(table) == len({row["try"] for row in table}) == len(tiny.tries(workspace)) == 4
    assert sorted(row["harness.env.NOTE"] for row in table) == ["", "", "", "'=cmd"]
    monkeypatch.chdir(workspace.folder)
    rows = api.results()
    assert rows == workspace.json("results") and [list(row) for row in rows] == [list(row) for row in table]
    assert {row["status"] for row in rows} == {"success"} and all(row["cost_usd"] > 0 for row in rows)
    assert [row["task"] for row in api.results(*workspace.words, "harness.env.NOTE='=cmd'")] == ["tiny/t00"]


def test_logs_prints_a_finished_trials_output_with_nothing_for_the_terminal_to_obey(workspace):
    said = workspace.run("logs", *workspace.words, "tasks.only=t00", "harness.env.NOTE='=cmd'").stdout
    assert "tiny-t00: agent/harness.log\nsaid-=cmd\n" in said and "\x1b" not in said
    assert "has been run" in workspace.run("logs", *workspace.words, "replicate=2").stdout


def test_logs_follows_a_running_trial_to_its_end(project):
    words = tiny.set_up(project, 1, "echo first; until test -e /logs/agent/go; do sleep 0.05; done; echo second")
    with project.start("trials", *words):
        wait_for(lambda: list(project.folder.glob("runs/.state/workers/*/evidence/jobs/*/*/agent/harness.log")))
        with project.start("logs", *words) as follower:
            while follower.stdout.readline() != "first\n":
                assert follower.poll() is None
            for logs in project.folder.glob("runs/.state/workers/*/scratch/**/logs/agent"):
                os.mknod(logs / "go")
            assert (follower.stdout.read(), follower.wait()) == ("second\n", 0)
