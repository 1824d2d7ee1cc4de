"""One declaration gives the same results under the built-in runner, Harbor and Pier."""

import json

import pytest

from tests.docker_engine import BARE_IMAGE, BASE_IMAGE
from tests.provider import USD_PER_CALL, Provider
from tests.runners.docker import rig

pytestmark = pytest.mark.docker
# No network, a separate verifier, a Dockerfile, a server that outlives the agent, and one that this harness fails.
TASKS = ("decode-offline", "write-slugify", "recover-commit", "serve-status", "close-ticket")
WORDS = ("harness=my-harness-strict", f"tasks.only=[{','.join(f'starter/{name}' for name in TASKS)}]")


def figures(outcomes):
    return {name: (each["status"], each["turns"], each["cost_first_cold_usd"]) for name, each in outcomes.items()}


@pytest.fixture(scope="module")
def starter(engine, tmp_path_factory):
    project = rig.project_in(tmp_path_factory.mktemp("parity"), engine)
    with Provider() as provider:
        project.run("report", *WORDS, *provider.overrides, "out=local", env=provider.env)
    return project


@pytest.mark.parametrize("runner", ["harbor", "pier"])
def test_statuses_turns_and_costs_equal_those_of_local(starter, engine, runner):
    expected = figures(rig.outcomes(starter, "local"))
    assert [name for name, (status, _, _) in expected.items() if status != "success"] == ["close-ticket"]
    assert all(turns > 1 and cost > USD_PER_CALL for _, turns, cost in expected.values())

    found = rig.run(starter, engine, *WORDS, f"runtime.runner={runner}", target="report", out=runner)

    assert figures(found) == expected
    trial = found["decode-offline"]
    result = json.loads(trial.text("result.json"))
    assert result["agent_info"]["name"] == "my-harness-strict"
    assert ("n_agent_steps" in result) == (runner == "pier")
    image = engine.docker("image", "inspect", "--format", "{{.Id}}", BASE_IMAGE).strip()
    assert trial.completion["image_digests"] == [f"{BASE_IMAGE}@{image}"]
    assert found["recover-commit"].completion["image_digests"][0].startswith("environment/Dockerfile@sha256:")
    assert {"harbor": "0.22.0", "pier": "0.3.1"}[runner] in (trial.folder / "manifest.json").read_text()


@pytest.mark.parametrize("preset", ["mini-swe-agent", "pi"])
def test_a_preset_brings_its_interpreter_to_an_image_with_none(engine, tmp_path, preset):
    project = rig.project_in(tmp_path, engine)
    has_none = "! type python python3 node"
    rig.write_task(project, "bare", f"{has_none} && touch /app/done", f"{has_none} && test -e /app/done")
    project.write("tasks/bare/instruction.md", "Create /app/done.\n")
    words = [*engine.overrides, f"runtime.image={BARE_IMAGE}", f"harness={preset}", "tasks.path=tasks"]
    project.run("checkpoint", *words)
    with engine.inside():
        project.run("report", *words)

    trial = rig.outcomes(project)["bare"]
    assert (trial["status"], trial.exception) == ("success", None)
    assert trial["turns"] >= 2
