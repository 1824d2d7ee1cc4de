"""Against FrontierHarness's worked cases and published data, and real runners' and harnesses' output."""

import json
import shutil

import pytest
from attrs import asdict, evolve

from fhbuild.records.benchmark import Pinned
from fhbuild.scoring.baselines import read_baselines
from tests.scoring.runs import FRONTIER, Run, assert_matches, fingerprint, kinds, normalized, score


def load(path):
    return json.loads(path.read_text())


def as_the_rule_has_it(expected):
    """What follows from `by_the_rule`."""
    rule = expected["spec_conflict"]["by_the_rule"]
    [trial] = expected["trials"].values()
    candidate = expected["candidate"]
    if "comparable" in rule:
        candidate |= rule
    elif set(rule) == {"turns"}:
        trial |= rule
        candidate["task_details"][0] |= rule
        candidate["mean_turns"] = rule["turns"]
    elif rule.get("status") == "failure":
        timed_out = {"reward": 0, "timeout_scope": "cell", "agent_execution_started": True}
        reason = "timeout_terminated_before_usage_artifact_persisted"
        trial |= rule | timed_out | {"usage_status": "unavailable_after_execution", "usage_unavailable_reason": reason}
        candidate["task_details"][0] |= rule
        candidate |= {"completed": 1, "infra_invalid": 0, "pass_rate": 0, "valid_coverage": 1, "full_coverage": True}
    else:
        expected["trials"] = dict.fromkeys(expected["trials"], rule)
        cost = rule["cost_first_cold_usd"]
        expected["candidate"] = {"successful": 1, "effective_cost_per_pass": cost, "mean_turns": 3, "cache_coverage": 1}
        expected["display_cost_per_pass"] = cost
    return expected


@pytest.mark.parametrize("number", range(1, 26))
def test_worked_case(number, conformance, tmp_path):
    [case] = (conformance / "cases/accounting").glob(f"{number:02}-*")
    expected = load(case / "expected.json")
    if not expected["agrees_with_spec"]:
        expected = as_the_rule_has_it(expected)
    before = fingerprint(case)

    out = normalized(case / "run", tmp_path, f"benchmark.definition={case / 'benchmark.json'}")

    candidate = load(out / "candidate.json")
    assert_matches(candidate, expected["candidate"])
    assert_matches(candidate["display_cost_per_pass"], expected["display_cost_per_pass"])
    for name, trial in expected["trials"].items():
        assert_matches(load(out / "trials" / name / "trial.json"), trial)
    rates = {row["task"]: row["observed_raw_cache_rate"] for row in load(out / "observed-cost-audit.json")["tasks"]}
    assert_matches(rates, expected.get("observed_raw_cache_rate", {}))
    assert fingerprint(case) == before


def test_a_published_third_party_run(conformance, project):
    run = conformance / "data/runs/mcode"

    output = project.run("normalize", f"evidence={run}").stdout

    candidate = project.candidate()
    assert_matches(candidate, load(run / "expected.json"))
    assert (candidate["display_cost_per_pass"], candidate["unchecked"], len(candidate["run"]["checkpoints"])) == (
        None,
        30,
        2,
    )
    assert "23/30 passed" in output


@pytest.mark.parametrize(
    ("job", "rewards", "exception", "status"),
    [
        ("harbor-pass", [1], None, "infra_invalid"),
        ("harbor-fail", [0], None, "infra_invalid"),
        ("harbor-agent-timeout", [0], "AgentTimeoutError", "failure"),
        ("harbor-pass-after-timeout", [1], "AgentTimeoutError", "failure"),
        ("harbor-missing-reward", [None], "RewardFileNotFoundError", "infra_invalid"),
        ("harbor-planted", [1], None, "infra_invalid"),
        ("harbor-verifier-timeout", [None], "VerifierTimeoutError", "infra_invalid"),
        ("harbor-env-start-failure", [None], "RuntimeError", "infra_invalid"),
        ("harbor-cancelled", [None], "CancelledError", "infra_invalid"),
        ("harbor-killed", [1, None], None, "infra_invalid"),
        ("harbor-redacted", [None], None, "infra_invalid"),
        ("harbor-custom-agent", [1], None, "success"),
        ("pier-pass", [1], None, "infra_invalid"),
    ],
)
def test_real_job_folder(job, rewards, exception, status, conformance):
    run = score(conformance / "data/runner-output" / job)

    results = [trial.result for trial in run.trials.values()]
    assert [result.reward for result in results] == rewards
    assert (results[0].harness_exception or {}).get("exception_type") == exception
    assert [cell.status for cell in run.candidate.task_details] == [status]
    assert run.candidate.benchmark is None
    assert ("pass_with_exception" in kinds(run)) == (job == "harbor-pass-after-timeout")
    assert ("unreadable" in kinds(run)) == (job == "harbor-redacted")
    assert ("no_assertion" in kinds(run)) == job.endswith(("planted", "missing-reward", "verifier-timeout"))


@pytest.mark.parametrize(
    ("harness", "files", "has_calls"),
    [
        ("claude-code", ["session.jsonl"], True),
        ("claude-code", ["stdout.jsonl"], True),
        ("claude-code", ["session.jsonl", "stdout.jsonl"], True),
        ("codex", ["rollout.jsonl"], True),
        ("codex", ["stdout.jsonl"], False),
        ("codex", ["rollout.jsonl", "stdout.jsonl"], True),
        ("kimi-code", ["wire.jsonl"], True),
        ("mini-swe-agent", ["trajectory.json"], True),
        ("opencode", ["stdout.jsonl"], True),
        ("pi", ["session.jsonl"], True),
        ("pi", ["stdout.jsonl"], True),
        ("pi", ["session.jsonl", "stdout.jsonl"], True),
    ],
)
def test_real_log_gives_what_was_served(harness, files, has_calls, conformance, tmp_path):
    source = conformance / "data/harness-logs" / harness
    served = [json.loads(line) for line in (source / "ground-truth.jsonl").read_text().splitlines()]
    truth = [call["usage"] for call in served if call["purpose"] == "main"]
    run = Run(tmp_path)
    trial = run.add(calls=None)
    for name in files:
        shutil.copy(source / name, trial / "agent")

    result = run.result()

    found = (result.input_tokens, result.cached_input_tokens, result.cache_write_tokens or 0, result.output_tokens)
    assert found == tuple(sum(call[key] for call in truth) for key in ("input", "cache_read", "cache_write", "output"))
    per_call = (len(truth), truth[0]["input"], truth[0]["cache_read"]) if has_calls else (None, None, None)
    assert (result.turns, result.first_turn_input_tokens, result.first_turn_cached_tokens) == per_call


def test_a_log_of_zeros_is_no_usage(conformance, tmp_path):
    run = Run(tmp_path)
    shutil.copy(conformance / "data/harness-logs/opencode/stdout.usage-in-choice.jsonl", run.add(calls=None) / "agent")

    assert (run.result().status, run.result().input_tokens, run.result().cost_usd) == ("infra_invalid", None, None)


def test_both_forms_of_the_baselines_give_every_published_figure(conformance):
    path = conformance / "data/eval-data.json"
    published = load(path)["harnesses"]
    versions = load(conformance / "data/harness-versions.json")["harnesses"]

    for benchmark in (FRONTIER, evolve(FRONTIER, baselines=Pinned("theirs", path))):
        found = json.loads(json.dumps([asdict(baseline) for baseline in read_baselines(benchmark)]))
        for harness in published:
            harness["task_details"] = [cell | {"title": None} for cell in harness["task_details"]]
        for harness in found:
            harness["task_details"] = [cell | {"title": None} for cell in harness["task_details"]]
        assert_matches(found, published)
    assert {each.name: each.version for each in read_baselines(FRONTIER)} == {
        name: about["version"] for name, about in versions.items()
    }
