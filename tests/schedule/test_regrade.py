"""Grading an agent's kept work again, on both runtimes."""

import json
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests import tiny
from tests.conftest import ROOT, Project
from tests.docker_engine import engine  # noqa: F401
from tests.provider import USD_PER_CALL, Provider
from tests.runners.docker.rig import REWARD, RUN

PACKAGE = "mkdir -p $HOME/.local/lib/own; echo 'x = 1' > $HOME/.local/lib/own/mod.py; echo 1 > /etc/own.conf"
WORK = f"cd /app; rm old.txt; ln -s /app/run.sh link; echo true > run.sh; chmod 751 run.sh; {PACKAGE}"
REPAIRED = """cd /app; test ! -e old.txt -a -L link -a "$(stat -c %a run.sh)" = 751 \\
    -a -e /etc/own.conf -a -e /root/.local/lib/own/mod.py"""


class Bench:
    """A paid run in which the task `work` fails by a broken test, and `service` leaves a process running."""

    def __init__(self, project, provider, words):
        self.project, self.provider, self.words = project, provider, words

    def write_test(self, name, test):
        self.project.write(f"tasks/{name}/tests/test.sh", f"#!/bin/bash\n{test}\n{REWARD}\n")

    def run(self, target, *more):
        """Returns its output, and how many model calls it made."""
        before = len(self.provider.requests)
        said = self.project.run(target, *self.words, *more, env=self.provider.env).stdout
        return said, len(self.provider.requests) - before

    def plan(self, *more):
        [plan] = self.project.json("plan", *self.words, *more)
        return plan

    def folder(self, *more):
        return self.project.folder / self.plan(*more)["folder"]

    def cell(self, name, *more):
        return json.loads((self.folder(*more) / f"trials/tiny-{name}/trial.json").read_text())


@pytest.fixture(scope="module", params=["local", pytest.param("docker", marks=pytest.mark.docker)])
def bench(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("regrade"))
    words = tiny.set_up(project, 0)
    tiny.write_task(project, "work", f"{WORK}; echo 0 > /logs/verifier/reward.txt")
    tiny.write_task(project, "service", "sleep 300 >/dev/null 2>&1 &")
    project.write("tasks/work/environment/old.txt", "to be deleted")
    with ExitStack() as stack:
        if request.param == "docker":
            own = request.getfixturevalue("engine")
            project.env |= own.env
            project.write("conf/harness/tiny.yaml", f'name: tiny\nversion: "1.0"\nsource: agent\nrun: {RUN}\n')
            words += own.overrides
            project.run("checkpoint", *words)
            stack.enter_context(own.inside())
        provider = stack.enter_context(Provider())
        bench = Bench(project, provider, [*words, *provider.overrides])
        bench.write_test("work", "false")
        bench.write_test("service", "false")
        bench.run("report")
        bench.first = bench.folder()
        yield bench


@pytest.mark.long
def test_a_repaired_test_turns_a_failure_into_a_pass_with_no_model_call_and_no_key(bench):
    source, evidence = bench.cell("work"), tiny.evidence(bench.project)
    bench.write_test("work", REPAIRED)
    plan = bench.plan()
    assert (plan["trials_to_run"], plan["trials_to_regrade"], plan["trials_reused"]) == (0, 1, 1)

    assert "0 trials run, 1 regraded, 1 reused" in bench.project.run("export", *bench.words).stdout

    cell = bench.cell("work")
    assert (source["status"], cell["status"], cell["regrade_of"]) == ("failure", "success", source["runtime"])
    assert (cell["cost_usd"], cell["duration_seconds"]) == (pytest.approx(USD_PER_CALL), source["duration_seconds"])
    assert bench.folder() != bench.first and evidence.items() <= tiny.evidence(bench.project).items()
    assert bench.project.json("status", *bench.words)[0]["spent_usd"] == pytest.approx(USD_PER_CALL)
    assert "early_reward" in (bench.folder() / "audit.json").read_text()
    [archive] = bench.project.folder.glob("runs/exports/*.tar.gz")
    bench.project.run("verify", f"evidence={archive}")


def test_new_verifier_settings_regrade_too_but_a_service_makes_the_agent_run_again(bench):
    plan = bench.plan("verifier.env.STRICT=yes")
    assert (plan["trials_to_run"], plan["trials_to_regrade"]) == (1, 1)
    assert "the agent runs again as a service was still running" in str(plan["stale"]["trials"])


def test_an_edit_that_reaches_neither_agent_nor_verifier_reuses_the_trial(bench):
    before = tiny.tries(bench.project)
    bench.project.write("tasks/service/README.md", "About this task.")
    bench.project.write("tasks/service/solution/solve.sh", "echo another way")
    with (bench.project.folder / "tasks/service/task.toml").open("a") as settings:
        settings.write('[metadata]\ndifficulty = "hard"\n')
    assert (bench.run("report")[1], tiny.tries(bench.project)) == (0, before)
    assert len(bench.project.json("results")) == len(before)


@pytest.mark.long
def test_a_shell_opens_on_the_kept_files_or_fresh_and_scores_nothing(bench):
    before = tiny.tries(bench.project)

    def typed(*more):
        words = ["shell", *bench.words, "tasks.only=work", *more]
        with bench.project.start(*words, stdin=subprocess.PIPE) as process:
            said, errors = process.communicate('ls; echo "model=$FH_MODEL"; rm -f run.sh\n')
        assert process.returncode == 0, errors
        return said.split()

    assert typed() == typed() == ["link", "run.sh", "model=kimi-k3"]
    assert typed("fresh=true") == ["old.txt", "model=kimi-k3"]
    assert tiny.tries(bench.project) == before and not list(bench.project.folder.glob("runs/.state/workers/*"))
    assert "add tasks.only=NAME" in bench.project.refusal("shell", *bench.words)


def test_kept_work_is_private_and_stays_until_prune_is_asked_to_drop_it(bench):
    kept = bench.project.folder / "runs/.state/kept"
    assert {path.stat().st_mode & 0o077 for path in (kept, *kept.iterdir())} == {0}
    bench.write_test("work", "true")
    bench.run("prune")
    assert bench.plan()["trials_to_regrade"] == 1
    assert "the kept work of 2 tries" in bench.run("prune", "drop_work=true")[0]
    plan = bench.plan()
    assert (plan["trials_to_run"], "its work was not kept" in str(plan["stale"])) == (1, True)


@pytest.mark.long
def test_unchanged_tests_give_the_recorded_reward_on_every_starter_task_that_allows_a_regrade(project):
    shutil.copytree(ROOT / "fhbuild/bundled/starter", project.folder / "tasks")
    project.run("trials", "tasks.path=tasks")
    [plan] = project.json("plan", "tasks.path=tasks", "verifier.env.AGAIN=yes")
    project.run("trials", "tasks.path=tasks", "verifier.env.AGAIN=yes")
    rows = project.json("results", "tasks.path=tasks", "verifier.env.AGAIN=yes")
    assert sum(bool(row["regrade_of"]) for row in rows) == plan["trials_to_regrade"] >= 7
    assert [row["reward"] for row in rows] == [1] * 10
