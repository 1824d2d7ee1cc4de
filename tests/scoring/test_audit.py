"""Each flag, with a try that raises it and a like one that does not."""

import os
from datetime import datetime

import pytest

from fhbuild.store.scores import audit_lines
from tests.scoring.runs import CALLS, FRONTIER, TASKS, Run, call, kinds, lines, normalized, raised, write

ASSERTION = "FAILED test_out.py::test_it - AssertionError: assert 1 == 2\n1 failed in 0.1s\n"


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def found(run):
    return {flag.kind: flag.quote for flag in run.scored().audit.flags}


@pytest.mark.parametrize(
    ("trial", "flags"),
    [
        ({}, {}),
        ({"reward": 0, "output": ASSERTION}, {}),
        ({"reward": 0, "output": "grep: /app/out.txt: No such file or directory\n"}, {}),
        ({"reward": 0, "output": "curl: (7) Failed to connect to localhost port 80\n"}, {}),
        ({"reward": 0, "output": "sh: mytool: command not found\n" + ASSERTION}, {}),
        (
            {"reward": 0, "output": "ok\ncurl: (6) Could not resolve host: a.example\n"},
            {"verifier_fetch": "curl: (6) Could not resolve host: a.example"},
        ),
        ({"output": "W: Failed to fetch an index\n3 passed\n"}, {}),
        (
            {"reward": 0, "output": "test.sh: line 9: uvx: command not found\n"},
            {"no_assertion": "test.sh: line 9: uvx: command not found"},
        ),
        ({"exception_info": raised("AgentTimeoutError")}, {"pass_with_exception": "AgentTimeoutError: it went wrong"}),
        ({"reward": 0, "exception_info": raised("AgentTimeoutError")}, {}),
        (
            {"reward": None, "completion": {"exit_code": 124, "agent_timeout_seconds": 60}},
            {"early_watchdog": "exit_code 124, duration_seconds 900, agent_timeout_seconds 60"},
        ),
        ({"reward": None, "completion": {"exit_code": 124, "agent_timeout_seconds": 50}}, {}),
        ({"verifier_result": {"rewards": {"reward": 0}}}, {"reward_conflict": "reward.txt 1, result.json 0"}),
        (
            {"reward": 0, "calls": None, "exception_info": raised("AgentTimeoutError")},
            {"no_usage": "timeout_terminated_before_usage_artifact_persisted"},
        ),
        ({"reward": None}, {"invalid": "the verifier gave no reward"}),
    ],
)
def test_flags_of_a_runners_trial(run, trial, flags):
    run.add(**trial)

    assert found(run) == flags


@pytest.mark.parametrize(("other", "flags"), [('{"reward": 1}', set()), ('{"reward": 0}', {"reward_conflict"})])
def test_two_reward_files(run, other, flags):
    write(run.add() / "verifier/reward.json", other)

    assert kinds(run.scored()) == flags


@pytest.mark.parametrize(("at", "flags"), [("10:00:30", {"early_reward"}), ("10:01:06", set()), ("09:00:00", set())])
def test_a_reward_written_before_the_verifier_began(run, at, flags):
    os.utime(run.add() / "verifier/reward.txt", (datetime.fromisoformat(f"2026-09-01T{at}Z").timestamp(),) * 2)

    assert kinds(run.scored()) == flags


def test_the_times_of_our_own_files_say_nothing(run):
    os.utime(run.add() / "verifier/reward.txt", (datetime.fromisoformat("2026-09-01T10:00:30Z").timestamp(),) * 2)
    run.meter(map(call, CALLS))

    assert found(run) == {}


@pytest.mark.parametrize(("table", "flags"), [(FRONTIER.prices.version, set()), ("cheaper", {"prices"})])
def test_recorded_costs_of_another_price_table(run, table, flags):
    write(
        run.cell() / "trial.json", {"id": TASKS[0], "status": "success", "cost_first_cold_usd": 1, "cost_basis": table}
    )

    assert kinds(run.scored()) == {"unchecked", *flags}


def test_a_reward_that_the_runner_found_planted(run):
    write(run.add(reward=0) / "planted/reward.txt", "1")

    assert found(run) == {"early_reward": "1"}


@pytest.mark.parametrize(
    ("last", "flags"),
    [
        (call(outcome="rejected", status=429), {}),
        (call(outcome="refused", refusal="path"), {}),
        (call(outcome="refused", refusal="model", model="small"), {"other_model": "small"}),
        (call(outcome="cut", error="the stream ended"), {"cut_stream": "call 3: cut, the stream ended"}),
        (call(), {"no_usage": "requests 3, usage_calls 2"}),
    ],
)
def test_flags_of_a_ledger(run, last, flags):
    run.add()
    run.meter([*map(call, CALLS), last])

    assert found(run) == flags


@pytest.mark.parametrize(
    ("phase", "allowed", "flags"),
    [
        ("verifier", False, {"verifier_host_refused": "a.example:443; allow it with egress=benchmark or egress.hosts"}),
        ("verifier", True, {}),
        ("agent", False, {}),
    ],
)
def test_a_refused_host(run, phase, allowed, flags):
    run.add(reward=0)
    write(
        run.cell() / "egress.jsonl",
        lines([{"at": "", "phase": phase, "host": "a.example", "port": 443, "allowed": allowed}]),
    )

    assert found(run) == flags


@pytest.mark.parametrize("second", ["golden", "silver"])
def test_checkpoints(run, second):
    run.add(TASKS[0])
    run.add(TASKS[1], record={"checkpoint": second})

    assert found(run) == ({} if second == "golden" else {"checkpoints": "golden (1 of 2); silver (1 of 2)"})


@pytest.mark.parametrize(
    ("built_at", "cpus", "flags"), [("1", "2", set()), ("2", "2", {"checkpoints"}), ("1", "8", {"hardware"})]
)
def test_a_rebuilt_checkpoint_and_mixed_hardware(run, built_at, cpus, flags):
    for task, at, count in ((TASKS[0], "1", "2"), (TASKS[1], built_at, cpus)):
        run.add(task)
        run.meter(map(call, CALLS), task, hardware={"cpus": count})
        write(run.cell(task) / "manifest.json", {"created_at": at})

    assert kinds(run.scored()) == flags


@pytest.mark.parametrize(
    ("task", "digit", "flags"), [(TASKS[0], "b", {"image_digests"}), (TASKS[0], "a", set()), (TASKS[1], "b", set())]
)
def test_one_task_on_two_images(run, task, digit, flags):
    run.add(TASKS[0])
    run.add("second/try", record={"id": task, "attempt": 2})
    for cell, each in ((run.cell(), "a"), (run.cell("second/try"), digit)):
        write(cell / "restore.log", f"Pulling\nDigest: sha256:{each * 64}\n")

    assert kinds(run.scored()) == flags


@pytest.mark.parametrize(
    ("odd", "measure"),
    [
        ({"duration_seconds": 9000}, "duration_seconds 9000 against a median of 103"),
        ({"turns": 400}, "turns 400"),
        ({"output_tokens": 90_000}, "output_tokens 90000"),
        ({"input_tokens": 10**7, "cached_input_tokens": 8 * 10**6}, "input_tokens 10000000"),
        ({"cached_input_tokens": 0}, "cache_hit_rate_normalized 0"),
        ({"cost_first_cold_usd": 30}, "cost_usd 30"),
        ({"duration_seconds": 250, "turns": 25, "cost_first_cold_usd": 1}, None),
    ],
)
def test_outliers(run, odd, measure):
    for number, task in enumerate(TASKS[:6]):
        usual = {"duration_seconds": 100 + number, "turns": 10, "input_tokens": 50_000, "cached_input_tokens": 40_000}
        usual |= {"first_turn_cached_tokens": 0, "output_tokens": 3000, "cost_first_cold_usd": 0.5}
        write(run.cell(task) / "trial.json", {"id": task, "status": "success"} | usual | (odd if number == 0 else {}))

    outliers = [flag for flag in run.scored().audit.flags if flag.kind == "outlier"]

    assert [(flag.task, flag.quote.startswith(measure)) for flag in outliers] == ([(TASKS[0], True)] if measure else [])
    assert "unchecked" in found(run)


def test_flags_bound_the_score_and_never_change_it(run, tmp_path):
    run.add(TASKS[0])
    run.add(TASKS[1], exception_info=raised("AgentTimeoutError"))
    run.add(TASKS[2], reward=0, output="Temporary failure in name resolution")
    run.add(TASKS[3], reward=0, output=ASSERTION)
    run.add(TASKS[4], reward=None)

    audit = run.scored().audit

    assert (audit.pass_rate, audit.passes_low, audit.passes_high, audit.cells) == (0.5, 1, 4, 5)
    assert (audit.pass_rate_low, audit.pass_rate_high) == (0.2, 0.8)
    first, flag, last = audit_lines(normalized(run.folder, tmp_path), 1)
    assert (first, last) == ("Audit: 3 flags; passes could be 1 to 4 of 5", "  and 2 more in audit.json")
    assert TASKS[1] in flag and "AgentTimeoutError" in flag
