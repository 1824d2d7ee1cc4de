"""Run folders of every kind, from the command line to candidate.json."""

import json
import os
import shutil
import statistics

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.errors import ConfigError
from fhbuild.records.benchmark import Pinned
from fhbuild.records.results import Cell
from fhbuild.scoring.aggregate import aggregate
from fhbuild.scoring.baselines import read_baselines
from fhbuild.store.scores import read_candidate
from tests.scoring.runs import (
    COLD_COST,
    COST,
    FRONTIER,
    MODEL,
    TASKS,
    Run,
    fingerprint,
    normalized,
    raised,
    score,
    write,
)


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def test_imported_evidence_is_only_read_and_its_scores_go_under_out(run, project):
    run.add(TASKS[0])
    run.add(TASKS[1], reward=0)
    before = fingerprint(run.folder)

    output = project.run("normalize", f"evidence={run.folder}", "label=Acme 1.0").stdout

    [variant] = project.variants()
    candidate = read_candidate(variant)
    assert fingerprint(run.folder) == before
    assert "Acme 1.0" in output and "1/2 passed" in output
    assert (candidate.expected, candidate.benchmark, candidate.comparable) == (30, "frontier-v1", False)
    assert candidate.display_cost_per_pass == pytest.approx(2 * COLD_COST)
    assert json.loads((variant / "trials" / run.cell().name / "trial.json").read_text())["status"] == "success"
    assert "is only read" in project.refusal("normalize", f"evidence={run.folder}", f"out={run.folder / 'scores'}")
    assert fingerprint(run.folder) == before


@pytest.mark.parametrize(
    ("trial", "status", "seconds"),
    [
        ({"exception_info": raised("AgentTimeoutError")}, "success", 90),
        ({"reward": 0.99}, "failure", 90),
        ({"reward": "1.0"}, "success", 90),
        ({"reward": None, "calls": None, "exception_info": raised("AgentTimeoutError")}, "failure", 90),
        (
            {"reward": None, "calls": None, "exception_info": raised("AgentTimeoutError"), "agent_execution": None},
            "infra_invalid",
            90,
        ),
        ({"reward": None, "exception_info": raised("VerifierTimeoutError")}, "infra_invalid", 90),
        ({"reward": None, "completion": {"exit_code": 124}}, "failure", 900),
        ({"reward": None, "completion": {"exit_code": 137, "duration_seconds": 930}}, "failure", 900),
        ({"reward": None, "completion": {"exit_code": 137}}, "infra_invalid", 90),
        ({"calls": None}, "infra_invalid", 90),
        ({"reward": None, "resolved": True}, "success", 90),
        ({"verifier_result": {"rewards": {"a": 1, "b": 0, "c": None}}}, "failure", 90),
        ({"finished_at": None}, "success", None),
    ],
)
def test_validity(run, trial, status, seconds):
    run.add(**trial)

    assert (run.result().status, run.result().duration_seconds) == (status, seconds)


def test_a_runner_killed_before_its_result_is_a_timeout_if_the_agent_had_started(run):
    for task, calls in ((TASKS[0], [(1000, 0, 0)]), (TASKS[1], None)):
        (run.add(task, calls=calls, completion={"exit_code": 124}) / "result.json").unlink()

    started = run.result(TASKS[0])

    assert (started.status, started.cost_usd, started.observed_cost_usd) == ("failure", None, pytest.approx(0.003))
    assert run.result(TASKS[1]).status == "infra_invalid"


def test_an_agents_own_result_json_displaces_nothing(run):
    trial = run.add(reward=0)
    for name in ("agent/x", "artifacts", "verifier", "workspace"):
        write(trial / name / "result.json", {"task_name": TASKS[0], "verifier_result": {"rewards": {"reward": 1}}})

    assert (run.result().status, run.result().reward) == ("failure", 0)


def test_records_of_both_generations_are_accepted_unchecked(run):
    (run.folder / "run.json").rename(run.folder / "run-config.json")
    exception = json.dumps(json.dumps(raised("CancelledError")))
    write(
        run.cell(TASKS[0]) / "trial.json",
        {"id": TASKS[0], "status": "timeout", "exit_code": 124, "harness_exception": exception},
    )
    record = {
        "id": TASKS[1],
        "status": "Success",
        "tokens": {"input": 100, "cached": 60.0},
        "first_turn_cached_tokens": 10,
    }
    text = json.dumps(record | {"cost_first_cold_usd": 2, "cache_hit_rate_normalized": 0.9}, indent=1)
    write(run.cell(TASKS[1]) / "trial.json", text.replace("\n", "\r\n").encode("utf-8-sig"))

    candidate = run.scored().candidate

    assert (candidate.completed, candidate.successful, candidate.unchecked) == (2, 1, 2)
    assert (candidate.cache_hit_rate_typical, candidate.effective_cost_per_pass) == (0.5, 2)
    assert run.result(TASKS[0]).harness_exception == raised("CancelledError")


def test_the_earliest_valid_try_of_attempt_one_stands(run):
    tries = {
        "e": {"status": "infra_invalid", "started_at": "1"},
        "d": {"status": "failure", "started_at": "2"},
        "c": {"status": "success", "started_at": "3", "cost_usd": 4},
        "b": {"status": "success", "attempt": 2},
        "a": {"status": "success", "label": "Pre-Warm"},
        "f": {"status": "success", "harness": "another"},
    }
    for name, record in tries.items():
        write(run.folder / "trials" / name / "trial.json", {"id": TASKS[0], **record})
    write(run.folder / "attempts/d/17-1/trial.json", {"id": TASKS[0], "status": "success", "cost_usd": 1})

    candidate = run.scored().candidate

    assert [(cell.evidence, cell.attempt) for cell in candidate.all_cells if cell.evidence] == [
        ("trials/d", 1),
        ("trials/b", 2),
    ]
    assert (candidate.successful, len(candidate.earlier_tries), candidate.earlier_tries_spent_usd) == (0, 5, 5)


def test_a_supplied_audit_fills_only_the_tasks_without_a_complete_cost(run):
    run.add(TASKS[0])
    run.add(TASKS[1], reward=0, calls=None, exception_info=raised("AgentTimeoutError"))
    rows = [{"task": task, "observed_cost_usd": 1} for task in TASKS[:3]]
    write(run.folder / "observed-cost-audit.json", {"requests": 9, "tasks": rows})

    scored = run.scored()

    assert scored.candidate.display_cost_per_pass == pytest.approx(COLD_COST + 1)
    assert (scored.candidate.effective_cost_per_pass, scored.cost_audit.requests) == (pytest.approx(COLD_COST), 9)


def test_a_runs_own_claim_is_recorded_and_makes_nothing_comparable(tmp_path):
    run = Run(tmp_path, methodology_comparable=True, egress_policy={"mode": "allowlist"})
    run.add()

    candidate = score(run.folder, evolve(FRONTIER, task_ids=(TASKS[0],))).candidate

    assert (candidate.full_coverage, candidate.run.methodology_comparable, candidate.comparable) == (True, True, False)


def test_another_price_table_is_applied_and_disclosed(run, tmp_path):
    run.add()
    rates = {"fresh_input": 6, "cache_write": 6, "cache_read": 0.6, "output": 30}
    table = write(tmp_path / "pricing.json", {"version": "double", "models": {MODEL: rates}})

    candidate = read_candidate(normalized(run.folder, tmp_path, f"benchmark.prices={table}"))

    assert (candidate.price_table, candidate.prices_overridden) == ("double", True)
    assert candidate.task_details[FRONTIER.task_ids.index(TASKS[0])].cost_usd == pytest.approx(2 * COST)


def test_a_plain_job_is_scored_against_its_own_tasks_with_repeats_as_attempts(run, tmp_path):
    for number, (reward, minute) in enumerate([(1, "09"), (0, "05"), (None, "01")]):
        about = {"agent_info": {"name": "../odd name", "model_info": {"name": "kimi-k3"}}, "source": "suite"}
        trial = run.add(
            TASKS[number], reward=reward, task_name="task", started_at=f"2026-09-01T09:{minute}:00Z", **about
        )
        shutil.copytree(trial, tmp_path / f"job/task__{number}")

    folder = normalized(tmp_path / "job", tmp_path)

    candidate = read_candidate(folder)
    assert (folder.parent, candidate.benchmark, candidate.expected) == (tmp_path / "runs", None, 1)
    assert [(cell.id, cell.status) for cell in candidate.all_cells] == [
        ("suite/task", status) for status in ("failure", "success", "infra_invalid")
    ]
    assert sorted(os.listdir(folder / "trials")) == ["task__0", "task__1", "task__2"]


def test_a_run_of_other_tasks_is_scored_against_its_own(run):
    run.add("mine/one")

    assert (run.scored().candidate.expected, run.scored().candidate.benchmark) == (1, None)


amounts = st.none() | st.floats(0, 1000)
cells = st.builds(
    lambda status, cost, observed: Cell(
        id="a/b", status=status, success=status == "success", cost_first_cold_usd=cost, observed_cost_usd=observed
    ),
    st.sampled_from(["success", "failure", "infra_invalid"]),
    amounts,
    amounts,
)


@given(st.lists(cells, min_size=1, max_size=12), st.integers(0, 3))
def test_aggregates_keep_their_null_rules(tried, missing):
    scores = aggregate([*tried, *[Cell(id="a/c", status="missing")] * missing], name="n", label="l")

    passes = [cell.cost_first_cold_usd for cell in tried if cell.success]
    known = [cell.cost_first_cold_usd for cell in tried if cell.cost_first_cold_usd is not None]
    assert scores.completed + scores.infra_invalid + missing == scores.expected
    assert (scores.pass_rate is None) == (scores.completed == 0)
    assert scores.effective_cost_per_pass == (pytest.approx(sum(known) / len(passes)) if known and passes else None)
    assert scores.median_cost_per_success == (
        pytest.approx(statistics.median(passes)) if passes and None not in passes else None
    )
    assert (scores.display_cost_per_pass or 0) >= (scores.effective_cost_per_pass or 0)
    if len(known) == len(tried):
        assert (scores.display_cost_per_pass, scores.display_cost_is_lower_bound) == (
            scores.effective_cost_per_pass,
            False,
        )


def test_the_bundled_cells_give_the_published_costs_and_frontier():
    points = {each.label: (round(each.display_cost_per_pass, 2), each.successful) for each in read_baselines(FRONTIER)}

    def is_beaten(cost, passes):
        return any(c <= cost and p >= passes and (c, p) != (cost, passes) for c, p in points.values())

    assert (len(points), sum(passes for _, passes in points.values())) == (12, 209)
    assert [points[label][0] for label in ("Codex", "Pi", "Claude Code")] == [3.47, 2.43, 18.34]
    assert [label for label in sorted(points, key=points.get) if not is_beaten(*points[label])] == [
        "Exo Harness",
        "Pi",
        "DSH Creator",
        "Codex",
    ]


def own_baselines(tmp_path, text):
    return read_baselines(evolve(FRONTIER, baselines=Pinned(text, write(tmp_path / "mine.csv", text))))


def test_a_users_own_table_as_a_spreadsheet_saves_it(tmp_path):
    text = "\ufeffHarness, Task ,Status,cost_first_cold_usd,Label\r\n\r\n"
    text += 'x,a/b,Success,1.5,"X, the best"\r\nx,a/c,failure,,\r\n,,,,\r\n'

    [baseline] = own_baselines(tmp_path, text)

    assert (baseline.label, baseline.pass_rate, baseline.display_cost_per_pass) == ("X, the best", 0.5, 1.5)
    assert (baseline.display_cost_is_lower_bound, baseline.termination_anomalies) == (True, None)
    assert read_baselines(evolve(FRONTIER, baselines=None)) == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("harness,job,status\nx,a/b,success", "no row names the columns"),
        ("harness,task,status\nx,a/b,won", "status is 'won'"),
        ("harness,task,status\nx,a/b,", "status is ''"),
        ("harness,task,status,turns\nx,a/b,success,many", "turns is 'many'"),
        ("harness,task,status,cost_first_cold_usd\nx,a/b,success,1,5", "more values"),
        ('{"harnesses": [{"name": "x"}]}', "x has no task"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=f"mine.csv.*{cause}"):
        own_baselines(tmp_path, text)
