import json
import random
import shutil
import signal
import subprocess

import pytest

from fhbuild.records.ledger import Usage
from tests import tiny
from tests.conftest import Project
from tests.provider import USD_PER_CALL, Provider
from tests.schedule.crashes import agents_started, processes_of, wait_for


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


def aborts(project):
    found = (json.loads(path.read_text())["abort"] for path in project.folder.glob("runs/*/trials/*/completion.json"))
    return [abort["kind"] for abort in found if abort]


def test_the_benchmark_is_estimated_offline_and_refused_under_the_default_budget(project, provider):
    [plan] = project.json("plan", "experiment=frontier-v1")
    usd, seconds = plan["estimate"]["usd"], plan["estimate"]["seconds"]
    assert plan["trials_to_run"] == 30
    assert usd["low"] < 17 < usd["expected"] < 150 < usd["high"]
    assert seconds["low"] < 9.4 * 3600 < seconds["high"]
    line = project.refusal("report", "experiment=frontier-v1", *provider.overrides, env=provider.env)
    assert "over budget.usd=10; to run them add budget.usd=" in line
    assert not (project.folder / "runs").exists()


@pytest.mark.long
def test_history_sets_the_estimate_and_a_run_near_its_budget_launches_no_more(project, provider):
    words = [*tiny.set_up(project, 4), *provider.overrides, "jobs=1"]
    assert project.json("plan", *words)[0]["estimate"]["usd"] is None

    result = project.run("report", *words, f"budget.usd={2.5 * USD_PER_CALL}", env=provider.env, check=False)
    assert (result.returncode != 0, agents_started(provider), aborts(project)) == (True, 2, [])
    assert "2 missing" in result.stderr
    project.run("report", *words, env=provider.env)
    assert project.json("status", *words)[0]["spent_usd"] == pytest.approx(4 * USD_PER_CALL)

    [plan] = project.json("plan", *words, "replicate=2")
    assert plan["estimate"]["usd"]["expected"] == pytest.approx(4 * USD_PER_CALL)
    assert "add budget.usd=" in project.refusal("report", *words, "replicate=2", "budget.usd=0.01", env=provider.env)


def test_reaching_the_budget_aborts_what_runs_and_is_no_failure(project, provider):
    words = [*tiny.set_up(project, 3), *provider.overrides, "jobs=2", "harness.env.CALLS='500'"]
    result = project.run("report", *words, f"budget.usd={10.5 * USD_PER_CALL}", env=provider.env, check=False)
    assert result.returncode != 0
    assert "raise budget.usd" in result.stderr
    assert 11 <= len(provider.served) <= 14
    assert set(aborts(project)) == {"budget"}
    assert project.candidate()["completed"] == 0


def test_a_cap_is_a_valid_failure_and_is_never_retried(project, provider):
    words = [*tiny.set_up(project, 1), *provider.overrides, "harness.env.CALLS='50'"]
    for _ in range(2):
        project.run("report", *words, f"limits.trial_usd={2.5 * USD_PER_CALL}", env=provider.env)
    assert (len(provider.served), aborts(project)) == (3, ["cap"])
    assert project.candidate()["task_details"][0]["status"] == "failure"


def test_trials_with_no_metered_call_stop_the_run_early(project):
    result = project.run("report", *tiny.set_up(project, 8), "harness.run=exit 0", "jobs=1", check=False)
    assert result.returncode != 0
    assert "the first 3 trials of tiny made no metered call" in result.stderr
    assert (len(tiny.tries(project)), project.candidate()["successful"]) == (3, 0)


@pytest.mark.long
def test_a_sweep_goes_task_by_task_with_the_longest_first(project, provider):
    words = [*tiny.set_up(project, 3), *provider.overrides, "jobs=1"]
    project.run("normalize", *words, env=provider.env)
    [path] = project.folder.glob("runs/*/candidate.json")
    candidate = json.loads(path.read_text())
    for cell, seconds in zip(candidate["task_details"], (20, 10, 30), strict=True):
        cell["duration_seconds"] = seconds
    path.write_text(json.dumps(candidate))
    provider.requests.clear()
    project.run("trials", *words, "replicate=2,3", env=provider.env)
    order = [request.body["messages"][0]["content"].split()[-1] for request in provider.requests]
    assert order == ["t02", "t02", "t00", "t00", "t01", "t01"]


@pytest.mark.long
def test_another_run_s_edited_scores_give_no_estimate_and_no_traceback(project, provider):
    words = [*tiny.set_up(project, 1), *provider.overrides]
    project.run("normalize", *words, env=provider.env)
    [path] = project.folder.glob("runs/*/candidate.json")
    for details in (None, [{"id": "tiny/t00", "status": "success", "cost_usd": "free"}]):
        path.write_text(json.dumps({"task_details": details}))
        assert project.json("plan", *words, "replicate=2")[0]["estimate"]["usd"] is None


DEAR = Usage(input_tokens=1000, cached_tokens=0, output_tokens=31_000)
USD_PER_DEAR_CALL = 0.468


@pytest.mark.long
def test_a_budget_too_short_for_two_trials_finishes_one_and_learns_from_the_other(project):
    with Provider(usage=DEAR, delay=0.1) as provider:
        words = [*tiny.set_up(project, 2), *provider.overrides, "jobs=2", "harness.env.CALLS='12'"]
        assert project.run("report", *words, env=provider.env, check=False).returncode == 1
        assert (project.candidate()["successful"], aborts(project)) == (1, ["budget"])
        assert len(provider.served) * USD_PER_DEAR_CALL <= 10 + USD_PER_DEAR_CALL
        assert "add budget.usd=" in project.refusal("report", *words, "budget.usd=4", env=provider.env)


@pytest.mark.long
def test_after_ctrl_c_a_dear_trial_gets_what_a_cheap_one_left(project):
    with Provider(usage=DEAR, delay=0.1) as provider:
        words = [*tiny.set_up(project, 1), *provider.overrides, "jobs=2"]
        tiny.write_task(
            project, "dear", "CALLS=15 FH_INSTRUCTION=/dev/null $FH_PYTHON -S $FH_SOURCE/agent.py; touch done"
        )
        with project.start("report", *words, env=provider.env) as controller:
            wait_for(lambda: len(provider.requests) >= 2)
            controller.send_signal(signal.SIGINT)
        wait_for(lambda: not processes_of(project.folder))
        assert project.json("status", *words)[0]["trials_retained"] == 2
        project.run("report", *words, env=provider.env)
        assert (project.candidate()["successful"], len(provider.served)) == (2, 17)


PARALLEL_AGENT = tiny.AGENT.replace(
    'for _ in range(int(os.environ.get("CALLS", 1))):\n',
    "from concurrent.futures import ThreadPoolExecutor\ndef call(_):\n",
).replace(
    "subprocess.run(",
    'list(ThreadPoolExecutor(int(os.environ["WIDTH"])).map(call, range(int(os.environ["CALLS"]))))\nsubprocess.run(',
)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(10))
def test_spend_keeps_to_any_budget_through_parallel_calls_and_kills(project, seed):
    chance = random.Random(seed)
    calls, width = chance.randint(2, 10), chance.choice([1, 3, 8])
    limit = calls * USD_PER_DEAR_CALL * chance.uniform(1.3, 3)
    with Provider(usage=DEAR, delay=chance.choice([0, 0.2])) as provider:
        words = ["trials", *tiny.set_up(project, 4), *provider.overrides, f"jobs={chance.randint(1, 4)}"]
        words += [f"budget.usd={limit}", f"harness.env.CALLS='{calls}'", f"harness.env.WIDTH='{width}'"]
        project.write("agent/agent.py", PARALLEL_AGENT)
        with project.start(*words, env=provider.env, stdout=subprocess.DEVNULL) as controller:
            if kill := chance.choice([None, signal.SIGINT, signal.SIGKILL]):
                moment = chance.randint(1, calls)
                wait_for(lambda: len(provider.requests) >= moment)
                controller.send_signal(kill)
            controller.stderr.read()
        wait_for(lambda: not processes_of(project.folder))
        project.run("prune")
        assert len(provider.served) * USD_PER_DEAR_CALL <= limit + USD_PER_DEAR_CALL
        assert "success" in {row["status"] for row in project.json("results")}


def test_a_trial_that_is_paid_for_again_has_its_cause_and_files_named_first(project, provider):
    words = [*tiny.set_up(project, 1), *provider.overrides]
    assert "paying for" not in project.run("trials", *words, env=provider.env).stdout
    project.write("agent/notes.txt", "new")
    said = project.run("trials", *words, env=provider.env).stdout.splitlines()[0]
    assert "paying for 1 trial: harness.source changed" in said and "notes.txt" in said


def test_a_checkpoint_that_has_to_be_built_again_is_announced_before_paying(project, provider):
    words = [*tiny.set_up(project, 2), *provider.overrides]
    project.run("trials", *words, "tasks.limit=1", env=provider.env)
    shutil.rmtree(project.folder / "runs/.state/checkpoints")
    said = project.run("trials", *words, env=provider.env).stdout
    assert "is gone or incomplete, and a new build may differ from what 1 trial ran on" in said.splitlines()[1]


def test_a_workspace_that_is_moved_in_mid_run_loses_nothing(project, provider, tmp_path):
    words = [*tiny.set_up(project, 2, "sleep 1.5; touch /app/done"), *provider.overrides, "jobs=2"]
    with project.start("report", *words, env=provider.env) as controller:
        wait_for(lambda: agents_started(provider) == 2)
        controller.send_signal(signal.SIGINT)
    moved = Project(project.folder.rename(tmp_path / "moved"))
    moved.run("report", *words, env=provider.env)
    assert (moved.candidate()["successful"], agents_started(provider), project.folder.exists()) == (2, 2, False)
