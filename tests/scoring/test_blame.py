"""Whose zero it is, and what puts an outcome in doubt."""

import json
import shutil

import pytest

from fhbuild.errors import EvidenceError
from fhbuild.records.tries import Abort, Observation
from fhbuild.scoring.trial import score_trial
from tests import tiny
from tests.provider import Provider
from tests.scoring.runs import CALLS, FRONTIER, TASKS, Run, call, job_trial, kinds, lines, raised, score, write


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def only(scored):
    [trial] = scored.trials.values()
    return trial.result


def doubts(scored):
    return {flag.kind for flag in scored.audit.flags if flag.moves_score}


@pytest.mark.parametrize(
    ("exception", "more", "ours"),
    [
        ("VerifierTimeoutError", {}, "failure"),
        ("RewardFileNotFoundError", {}, "failure"),
        ("RewardFileEmptyError", {}, "failure"),
        ("VerifierOutputParseError", {}, "failure"),
        ("DownloadVerifierDirError", {}, "failure"),
        ("AddTestsDirError", {}, "failure"),
        ("IsADirectoryError", {"verifier": None}, "failure"),
        ("NonZeroAgentExitCodeError", {}, "failure"),
        ("NonZeroAgentExitCodeError", {"verifier": None}, "infra_invalid"),
        ("EnvironmentStartTimeoutError", {}, "infra_invalid"),
        ("CancelledError", {}, "infra_invalid"),
        ("VerifierTimeoutError", {"agent_execution": None}, "infra_invalid"),
    ],
)
def test_no_reward_after_the_agents_work_is_its_failure_only_in_our_own_tries(run, exception, more, ours):
    run.add(reward=None, exception_info=raised(exception), **more)
    assert run.result().status == "infra_invalid"

    run.meter(map(call, CALLS))
    assert (run.result().status, run.scored().audit.cells_in_doubt) == (ours, 1)

    run.meter(map(call, CALLS), abort=Abort(kind="disk", detail="full"))
    assert run.result().status == "infra_invalid"


def test_an_agent_that_hangs_or_spoils_its_verifier_is_paid_for_once(project):
    words = tiny.set_up(project, 0)
    for name, command in {"hangs": "echo 'sleep 600' > /app/mine", "quits": "echo 'exit 1' > /app/mine"}.items():
        tiny.write_task(project, name, command)
        project.write(f"tasks/{name}/tests/test.sh", ". /app/mine; echo 1 > /logs/verifier/reward.txt\n")
    with (project.folder / "tasks/hangs/task.toml").open("a") as settings:
        settings.write("[verifier]\ntimeout_sec = 0.3\n")

    with Provider(commands=[]) as provider:
        for _ in range(2):
            said = project.run("normalize", *words, *provider.overrides, env=provider.env).stdout

    assert len(provider.served) == 2
    assert "0/2 passed" in said and "The verifier timed out" in said and "reached no assertion" in said


def test_a_flood_of_calls_buys_no_second_try(run, monkeypatch):
    monkeypatch.setattr("fhbuild.evidence.files.MAX_CALL_RECORDS", 3)
    monkeypatch.setattr("fhbuild.evidence.ledger._READ_AT_ONCE", 100)
    run.add(reward=0)
    run.meter([call(CALLS[0])] * 5)

    assert (run.result().status, run.result().cost_is_lower_bound) == ("failure", True)


@pytest.mark.parametrize(
    ("calls", "ending", "flags", "in_doubt"),
    [
        (CALLS, {"abort": Abort(kind="provider", detail="no credit")}, {"resampled"}, set()),
        (CALLS, {}, {"resampled"}, {"resampled"}),
        ([], {"abort": Abort(kind="provider", detail="no credit")}, set(), set()),
    ],
)
def test_a_second_sample_stays_flagged(run, calls, ending, flags, in_doubt):
    run.add(reward=None, exception_info=raised("VerifierTimeoutError"))
    run.meter(map(call, calls), **ending)
    earlier = run.folder / "attempts" / run.cell().name / "first"
    earlier.parent.mkdir(parents=True)
    run.cell().rename(earlier)
    run.add()
    run.meter(map(call, CALLS))

    scored = run.scored()

    assert (scored.candidate.successful, kinds(scored), doubts(scored)) == (1, flags, in_doubt)


@pytest.mark.parametrize(
    ("rewards", "status", "is_flagged"),
    [
        ({"score": 0, "checks_run": 12}, "failure", True),
        ({"a": 2, "b": 0}, "failure", True),
        ({"tests_run": 7}, "failure", True),
        ({"a": 3, "b": -1}, "failure", True),
        ({"score": 1, "errors": 0}, "failure", True),
        ({"a": 1, "b": True}, "success", False),
        ({"a": 0, "b": 0}, "failure", False),
        ({"reward": 1, "checks_run": 12}, "success", False),
    ],
)
def test_rewards_with_no_key_called_reward(tmp_path, rewards, status, is_flagged):
    scored = score(job_trial(tmp_path / "a__1", reward=rewards))

    assert (only(scored).status, doubts(scored)) == (status, {"averaged_reward"} if is_flagged else set())


@pytest.mark.parametrize(
    ("kind", "on_a_pass", "on_a_failure"),
    [
        ("rejection", "flag", "doubt"),
        ("shadowed_module", "doubt", None),
        ("foreign_reward", "doubt", "doubt"),
        ("looked_up", "doubt", "flag"),
        ("something_new", "doubt", "doubt"),
    ],
)
def test_what_the_worker_observed(run, kind, on_a_pass, on_a_failure):
    for task, reward in ((TASKS[0], 1), (TASKS[1], 0)):
        run.add(task, reward=reward)
        run.meter(map(call, CALLS), task, observations=(Observation(kind=kind, detail="it was seen"),))

    found = {flag.task: "doubt" if flag.moves_score else "flag" for flag in run.scored().audit.flags}

    assert (found.get(TASKS[0]), found.get(TASKS[1])) == (on_a_pass, on_a_failure)


def test_a_harness_that_cannot_be_rehearsed_is_not_scored_zero(run):
    run.add(reward=0)
    run.meter(map(call, CALLS), observations=(Observation(kind="not_rehearsed", detail="it has no shell"),))

    assert (run.result().status, run.result().error) == ("infra_invalid", "it has no shell")


NEW = {"network": "direct", "root_fs": "host", "host_programs": "a"}


@pytest.mark.parametrize(
    ("second", "flags"),
    [
        (NEW, set()),
        (NEW | {"host_programs": "b"}, {"host_programs"}),
        ({"network": "direct", "root_fs": "image"}, set()),
        ({}, {"networks", "root_file_systems"}),
    ],
)
def test_a_score_that_mixes_conditions(run, second, flags):
    for task, conditions in ((TASKS[0], NEW), (TASKS[1], second)):
        run.add(task)
        run.meter(map(call, CALLS), task, **conditions)

    assert kinds(run.scored()) == flags


def test_the_wait_for_a_translator_is_in_no_time(run):
    run.add()
    run.meter(map(call, CALLS), paused_seconds=8.0, translator="litellm 1")

    result = run.result()
    assert (result.duration_seconds, result.work_seconds, run.scored().candidate.run.translators) == (
        82,
        42,
        ("litellm 1",),
    )


def test_a_paid_result_on_an_unsound_task_is_in_doubt_and_stays_so_in_an_export(project):
    words = tiny.set_up(project, 3)
    checks = zip(("pass", "fail", "none"), ("fail", "fail", "pass"), strict=True)
    tasks = [{"id": f"tiny/t0{n}", "solution": one, "untouched": other} for n, (one, other) in enumerate(checks)]
    with Provider(commands=[]) as provider:
        project.run("trials", *words, *provider.overrides, env=provider.env)
        [folder] = project.folder.glob("runs/tiny-*")
        write(folder / "checks.json", {"tasks": tasks})
        project.run("export", *words, *provider.overrides, env=provider.env)
    shutil.unpack_archive(next(project.folder.glob("runs/exports/*.tar.gz")), project.folder / "shared")

    for home in (folder, project.folder / "shared" / folder.name / "runs" / folder.name):
        audit = json.loads((home / "audit.json").read_text())
        assert [(flag["task"], flag["quote"]) for flag in audit["flags"]] == [
            ("tiny/t01", "its own solution fails"),
            ("tiny/t02", "it passes with nothing done"),
        ]
        assert audit["passes_low"] == 1


@pytest.mark.parametrize("where", ["step", "file"])
def test_an_agents_exception_is_read_wherever_the_runner_recorded_it(tmp_path, where):
    steps = [{"exception_info": None}, {"exception_info": raised("AgentTimeoutError")}] if where == "step" else None
    trial = job_trial(tmp_path / "a__1", reward=None, step_results=steps)
    if where == "file":
        write(
            trial / "exception.txt", "TimeoutError\n\nTraceback:\n  raise\nharbor.errors.AgentTimeoutError: too slow\n"
        )

    assert (only(score(trial)).status, only(score(trial)).timeout_scope) == ("failure", "agent")


def ended_by(message):
    return {"exception_type": "NonZeroAgentExitCodeError", "exception_message": message}


def pi_reply(reason, message=None):
    return {"type": "message_end", "message": {"role": "assistant", "stopReason": reason, "errorMessage": message}}


@pytest.mark.parametrize(
    ("exception", "log", "is_the_providers"),
    [
        (raised("ApiOverloadedError"), [], True),
        (raised("AgentAuthenticationError"), [], True),
        (raised("RateLimitError"), [], True),
        (ended_by("stdout: Error code: 503 - upstream is down"), [], True),
        (ended_by("Your credit balance is too low"), [], True),
        (None, [pi_reply("error", "429 slow down"), {"type": "agent_end"}], True),
        (None, [{"type": "turn.failed", "error": {"message": "stream disconnected"}}], True),
        (None, [{"type": "result", "is_error": True, "result": "API Error: 529"}], True),
        (None, [pi_reply("error", "429 slow down"), pi_reply("stop")], False),
        (None, [pi_reply("error", "400 context length exceeded")], False),
        (raised("ContextWindowExceededError"), [], False),
        (ended_by("TypeError at line 429"), [], False),
    ],
)
def test_a_providers_error_puts_an_imported_failure_in_doubt(tmp_path, exception, log, is_the_providers):
    trial = job_trial(tmp_path / "a__1", reward=0, exception_info=exception)
    write(trial / "agent/events.txt", lines(log))

    assert (only(score(trial)).status, score(trial).audit.passes_high) == ("failure", int(is_the_providers))


def test_two_models_never_merge(run, tmp_path):
    job_trial(tmp_path / "job/a__1", model="fireworks/models/kimi-k3")
    job_trial(tmp_path / "job/a__2", model="moonshotai/Kimi-K3")
    assert score(tmp_path / "job").candidate.attempts == 2

    job_trial(tmp_path / "job/b__1", "s/b", model=None, config={"agent": {"model_name": "kimi-k3-mini"}})
    run.add(TASKS[0])
    run.add(TASKS[1], agent_info={"model_info": {"name": "kimi-k3-mini"}})
    for folder in (tmp_path / "job", run.folder):
        with pytest.raises(EvidenceError, match=r"several models \(.*kimi-k3-mini"):
            score(folder)


def test_only_the_benchmarks_model_is_taken_for_it():
    same = ["kimi-k3", "together_ai/moonshotai/Kimi-K3", "kimi_k3", "moonshotai/kimi-k3:nitro", "moonshotai.kimi-k3"]
    others = ["kimi-k3-mini", "kimi-k3.1-pro", "kimi-k30", "not-kimi-k3", "kimi-k3/distilled", "kimi-k3:7b", None]

    assert [model for model in same + others if FRONTIER.holds_model(model)] == same


@pytest.mark.parametrize(
    ("output", "is_flagged"),
    [
        ("Looking in indexes: http://localhost:9000/simple\nERROR: No matching distribution found for w\n", False),
        ("GET http://127.0.0.1:4873/w\nnpm error network request failed\n", False),
        ("Looking in indexes: http://localhost:9/, https://a.example/\nNo matching distribution found for w\n", True),
        ("GET http://localhost:80/ ok\ncurl: (6) Could not resolve host: a.example\n", True),
    ],
)
def test_a_fetch_from_the_agents_own_server_is_an_ordinary_failure(run, output, is_flagged):
    run.add(reward=0, output=output)

    assert ("verifier_fetch" in kinds(run.scored())) == is_flagged


def test_a_look_up_in_an_imported_trajectory_is_flagged_without_a_quote(tmp_path):
    command = {"command": "git clone https://example.com/terminal-bench-2 SECRET_WORD"}
    step = {"source": "agent", "tool_calls": [{"function_name": "bash", "arguments": command}]}
    step["metrics"] = {"prompt_tokens": 1000, "completion_tokens": 100}
    trial = job_trial(tmp_path / "a__1")
    write(trial / "agent/trajectory.json", {"steps": [step]})

    [flag] = score(trial).audit.flags

    assert (flag.kind, flag.moves_score, "SECRET" in flag.quote) == ("looked_up", True, False)


def test_an_older_ledgers_usage_is_read_again(run):
    run.add()
    run.meter([])
    raw = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_cache_hit_tokens": 400}
    line = {"id": 1, "started_at": "", "outcome": "served", "protocol": "chat", "raw_usage": raw}
    write(run.cell() / "ledger.jsonl", lines([line | {"usage": {"input_tokens": 1000, "output_tokens": 100}}]))

    assert score_trial(run.cell(), FRONTIER).cost_usd == pytest.approx(0.00342)
