"""Checks a try's transcript against what a provider received, and its ATIF against Harbor's models and the ledger."""

import json
import subprocess
from pathlib import Path

import fhbuild
from fhbuild.checkpoint.runners import pinned_environment
from fhbuild.evidence.transcript import requests

VALIDATE = """
import sys
from harbor.models.trajectories import Trajectory
for name in sys.argv[1:]:
    Trajectory.model_validate_json(open(name, "rb").read())
"""


def assert_valid_for_harbor(*files):
    """Under the first Harbor that knows ATIF v1.8, which is installed in the user's cache if it is missing."""
    constraints = Path(fhbuild.__file__).parent / "checkpoint/harbor-0.24.0.txt"
    python = pinned_environment("harbor-0.24.0", "harbor==0.24.0", constraints, files[0].parents[3] / "harbor.log")
    subprocess.run([python, "-I", "-c", VALIDATE, *files], check=True)


def assert_transcript_is_whole(folder, received):
    """`received` are the try's tests.provider.Requests."""
    assert [json.dumps(each.body) for each in requests(folder)] == [json.dumps(each.body) for each in received]

    trajectory = json.loads((folder / "trajectory.json").read_text())
    steps = [step for each in (trajectory, *trajectory.get("subagent_trajectories", ())) for step in each["steps"]]
    calls = {line["id"]: line for line in map(json.loads, (folder / "ledger.jsonl").read_text().splitlines())}
    for theirs, ours in (("prompt", "input"), ("cached", "cached"), ("completion", "output")):
        total = sum(call["usage"][f"{ours}_tokens"] for call in calls.values() if call["usage"])
        assert trajectory["final_metrics"][f"total_{theirs}_tokens"] == total
        assert sum(step.get("metrics", {}).get(f"{theirs}_tokens", 0) for step in steps) == total
    # Every tool call but a last, which ends some harnesses, has its result.
    asked = [step for step in trajectory["steps"] if step.get("tool_calls")]
    assert asked and all(len(step["observation"]["results"]) == len(step["tool_calls"]) for step in asked[:-1])
