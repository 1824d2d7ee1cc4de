"""`explain` on a Harbor job, which has only its agent's ATIF."""

import json

import pytest

KEY = "sk-an-agent-printed-this-0123"


def agent_step(number, tool, command, output, cached):
    return {
        "source": "agent",
        "message": "",
        "tool_calls": [{"tool_call_id": f"c{number}", "function_name": tool, "arguments": {"command": command}}],
        "observation": {"results": [{"source_call_id": f"c{number}", "content": output}]},
        "metrics": {"prompt_tokens": 8000 + 1000 * number, "cached_tokens": cached, "completion_tokens": 100},
    }


def write_job(project, name, commands, reward, cold=None, tool="bash"):
    steps = [
        agent_step(number, tool, command, "a line\n" * 500, 0 if number in (0, cold) else 7000 + 1000 * number)
        for number, command in enumerate(commands)
    ]
    totals = {
        f"n_{ours}_tokens": sum(step["metrics"][f"{theirs}_tokens"] for step in steps)
        for ours, theirs in (("input", "prompt"), ("cache", "cached"), ("output", "completion"))
    }
    result = {
        "task_name": "set/task",
        "agent_info": {"name": name, "model_info": {"name": "kimi-k3"}},
        "agent_result": totals,
        "verifier_result": {"rewards": {"reward": reward}},
    }
    trajectory = {"schema_version": "ATIF-v1.7", "steps": [{"source": "user", "message": "Fix it."}, *steps]}
    project.write(f"{name}/task__a/result.json", json.dumps(result))
    project.write(f"{name}/task__a/agent/trajectory.json", json.dumps(trajectory))


def test_an_imported_job_is_explained_as_far_as_its_trajectory_allows(project):
    write_job(project, "ours", ["ls", *[f"echo {KEY}"] * 5], 0, cold=3)
    write_job(project, "theirs", ["ls", "make"], 1)

    [explained] = project.json("explain", "evidence=ours", "control=theirs", env={"MOONSHOT_API_KEY": KEY})

    spend, comparison = explained["spend"], explained["comparison"]
    assert sum(spend.values()) == pytest.approx(project.candidate()["task_details"][0]["cost_usd"])
    # The system prompt is not in the file, and is not charged to the instruction.
    assert spend["unattributed"] > spend["tool:bash"] > 100 * spend["instruction"]
    assert (explained["cache_breaks"], explained["unexplained_miss_usd"]) == ([], pytest.approx(10_000 * 2.7e-6))
    [finding] = explained["findings"]
    assert (finding["kind"], finding["call"]) == ("loop", 2) and "echo [redacted]" in finding["text"]
    gap, [parted] = comparison["gap"], comparison["partings"]
    assert sum(each["candidate_usd"] for each in gap["sources"]) == pytest.approx(explained["cost_usd"])
    assert (parted["shared_steps"], parted["call"]) == (1, 2) and "make" in parted["control_did"]


def test_steps_that_only_say_the_same_are_no_loop(project):
    write_job(project, "ours", ["ls"], 1)
    project.write(
        "ours/task__a/agent/trajectory.json", json.dumps({"steps": [{"source": "agent", "message": "ok"}] * 6})
    )

    assert project.json("explain", "evidence=ours")[0]["findings"] == []


def test_two_names_for_the_shell_are_one_source_of_a_gap(project):
    write_job(project, "ours", ["ls", "make"], 1)
    write_job(project, "theirs", ["ls", "make"], 1, tool="exec_command")

    [explained] = project.json("explain", "evidence=ours", "control=theirs")

    [shell] = [each for each in explained["comparison"]["gap"]["sources"] if each["source"].startswith("tool:")]
    assert (shell["source"], shell["candidate_usd"]) == (
        "tool:bash / exec_command",
        pytest.approx(shell["control_usd"]),
    )


@pytest.mark.parametrize("text", ["{", '{"steps": [{"source": "agent", "tool_calls": 3, "metrics": [1]}, 4]}'])
def test_a_broken_trajectory_leaves_the_bill_unattributed(project, text):
    write_job(project, "ours", ["ls"], 1)
    project.write("ours/task__a/agent/trajectory.json", text)

    [explained] = project.json("explain", "evidence=ours")

    assert list(explained["spend"]) == ["unattributed"]


def test_before_any_run_it_says_so_and_starts_nothing(project):
    assert "no trials to explain" in project.run("explain", "harness=my-harness").stdout
    assert not list(project.folder.glob("runs/*/trials"))
