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


def write_job(project, name, commands, reward, cold=None, tool="bash", task="task"):
    steps = [
        agent_step(number, tool, command, "a line\n" * 500, 0 if number in (0, cold) else 7000 + 1000 * number)
        for number, command in enumerate(commands)
    ]
    totals = {
        f"n_{ours}_tokens": sum(step["metrics"][f"{theirs}_tokens"] for step in steps)
        for ours, theirs in (("input", "prompt"), ("cache", "cached"), ("output", "completion"))
    }
    result = {
        "task_name": f"set/{task}",
        "agent_info": {"name": name, "model_info": {"name": "kimi-k3"}},
        "agent_result": totals,
        "verifier_result": {"rewards": {"reward": reward}},
    }
    trajectory = {"schema_version": "ATIF-v1.7", "steps": [{"source": "user", "message": "Fix it."}, *steps]}
    project.write(f"{name}/{task}__a/result.json", json.dumps(result))
    project.write(f"{name}/{task}__a/agent/trajectory.json", json.dumps(trajectory))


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


def test_a_key_is_masked_before_a_quote_is_cut_short(project):
    padded = [f"echo {'x' * length} {KEY}" for length in (25, 125, 165, 265)]
    for number, command in enumerate(padded):
        write_job(project, "ours", [command] * 5, 0, task=f"task{number}")
        write_job(project, "theirs", ["ls"], 1, task=f"task{number}")
    result = json.loads((project.folder / "ours/task0__a/result.json").read_text())
    crashed = result | {"exception_info": {"exception_type": "NonZeroAgentExitCodeError"}}
    project.write("ours/task0__a/result.json", json.dumps(crashed))
    project.write("ours/task0__a/agent/ours.txt", f"Error: {'x' * 275} {KEY}")
    words, env = ["evidence=ours", "control=theirs"], {"MOONSHOT_API_KEY": KEY}

    said = [project.run("explain", *words, form, env=env).stdout for form in ("format=text", "format=json")]
    project.run("report", *words, env=env)

    pages = [path.read_text() for path in project.folder.glob("runs/*/report/**/*.html")]
    assert "crashed" in said[0] and [text for text in said + pages if KEY[:8] in text] == []


def test_json_has_every_lost_task_and_the_terminal_counts_the_rest(project):
    for number in range(14):
        write_job(project, "ours", ["ls"], 0, task=f"task{number}")
        write_job(project, "theirs", ["make"], 1, task=f"task{number}")
    words = ["explain", "evidence=ours", "control=theirs"]

    assert len(project.json(*words)[0]["comparison"]["partings"]) == 14
    assert "and 2 more lost tasks" in project.run(*words).stdout
