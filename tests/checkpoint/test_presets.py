"""The makers' real packages. Their trials run in the local runtime's own network namespace."""

import json
import re
import shutil
from dataclasses import dataclass

import pytest
from attrs import evolve

from fhbuild.records.convert import unstructure
from fhbuild.records.ledger import Usage
from tests import tiny
from tests.analysis.wire_truth import assert_transcript_is_whole, assert_valid_for_harbor
from tests.docker_engine import Engine
from tests.provider import Provider


@dataclass
class Preset:
    protocol: str
    image_call: tuple[str, str] | None = None
    """Its tool that reads an image, and that tool's argument."""
    caps: range | tuple = ()
    """The output caps that agree with its maker's entry for Kimi K3 on Fireworks, where there is one."""


WHAT_THE_WINDOW_LEAVES = range(900_000, 1_048_577)
PRESETS = {
    "codex": Preset("responses", ("view_image", "path")),
    "claude-code": Preset("messages", ("Read", "file_path")),
    "opencode": Preset("chat", ("read", "filePath"), (32_000,)),  # OpenCode's own ceiling, below its entry's 131,072.
    "pi": Preset("chat", ("read", "path"), WHAT_THE_WINDOW_LEAVES),
    "kimi-code": Preset("chat", ("ReadMediaFile", "path"), WHAT_THE_WINDOW_LEAVES),
    "gemini-cli": Preset("chat", ("read_file", "file_path")),
    "mini-swe-agent": Preset("chat"),
    "pi-control": Preset("responses"),
}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElFTkSuQmCC"
FILLER = "This line makes the instruction longer than one argument may be.\n" * 2100


def write_task(project, preset, filler=FILLER):
    """The scripted model plays its calls only if the instruction reaches it whole."""
    tiny.write_task(project, "look")
    project.write("tasks/look/instruction.md", f"--Look at /app/red.png. $HOME `é`\n{filler}The end.")
    calls = [{"tool": "shell", "arguments": {"command": f"echo {PNG} | base64 -d > /app/red.png; touch /app/done"}}]
    if preset.image_call:
        calls.append({"tool": preset.image_call[0], "arguments": {preset.image_call[1]: "/app/red.png"}})
    if preset.protocol == "messages":
        calls.append({"tool": "WebFetch", "arguments": {"url": "https://refused.example/", "prompt": "Read it."}})
    (project.folder / "tasks/look/solution/solve.sh").unlink()
    project.write("tasks/look/solution/rehearsal.json", json.dumps(calls))
    project.write("tasks/look/task.toml", '[environment]\nworkdir = "/app"\n')


def has_png(request):
    return bool(re.search(rb'(data:image/png;base64,|"data": ?")iVBOR', request.raw))


def distinct_usage(request):
    n = request.number
    return Usage(
        input_tokens=5000 + n,
        cached_tokens=700 + n,
        cache_write_tokens=30 + n,
        output_tokens=90 + n,
        reasoning_tokens=n,
    )


def results(folder):
    """Each trial's record, with the last ledger line of each of its model calls."""
    for path in sorted(folder.glob("*/trials/*/trial.json")):
        lines = map(json.loads, (path.parent / "ledger.jsonl").read_text().splitlines())
        calls = [call for call in {line["id"]: line for line in lines}.values() if call["refusal"] != "path"]
        yield json.loads(path.read_text()), calls


@pytest.mark.harnesses
@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_passes_and_its_ledger_is_what_the_provider_served(project, request, name):
    runs, preset = project.folder / "runs", PRESETS[name]
    request.addfinalizer(lambda: shutil.rmtree(runs / ".state" / "checkpoints", ignore_errors=True))
    one_task = "tasks.only=[starter/fix-median]"
    is_run_in_full = name == "mini-swe-agent"

    project.run("trials", f"harness={name}", *([] if is_run_in_full else [one_task]))

    rehearsed = list(results(runs))
    assert [trial["status"] for trial, _ in rehearsed] == ["success"] * (10 if is_run_in_full else 1)
    for trial, calls in rehearsed:
        assert {(call["outcome"], call["protocol"]) for call in calls} == {("served", preset.protocol)}
        assert trial["turns"] == len(calls) and trial["cost_usd"] > 0
    for variant in runs.glob(f"{name}-*"):
        shutil.rmtree(variant)

    write_task(project, preset)
    with Provider(usage=distinct_usage, tasks=project.folder / "tasks") as provider:
        # Fireworks, for the slashes in its model's name.
        paid = ["provider=fireworks", f"provider.base_url={provider.base_url}"]
        project.run("trials", f"harness={name}", "tasks.path=tasks", *paid, env={"FIREWORKS_API_KEY": provider.key})

    [(trial, calls)] = results(runs)
    assert trial["status"] == "success"
    assert [call["usage"] for call in calls] == [unstructure(served.usage) for served in provider.requests]
    [folder] = runs.glob("*/trials/*")
    assert_transcript_is_whole(folder, provider.requests)
    assert_valid_for_harbor(folder / "trajectory.json")
    first, last = provider.requests[0], provider.requests[-1]
    assert has_png(last) == bool(preset.image_call)
    assert not preset.caps or (first.body.get("max_tokens") or first.body["max_completion_tokens"]) in preset.caps
    if name == "pi":
        assert "x-session-affinity" in first.headers and "store" not in first.body and first.body["reasoning_effort"]
    if name == "claude-code":
        fetched = json.dumps(last.body["messages"][-2:])
        assert "refused.example" in fetched and not re.search("permission|verify if domain", fetched, re.IGNORECASE)


@pytest.mark.docker
@pytest.mark.parametrize(
    ("name", "runner"), [("codex", "runtime.harbor_version=0.24.0"), ("opencode", "runtime.runner=pier")]
)
def test_a_runners_own_agent_sees_images_and_outlasts_a_long_turn(project, request, name, runner):
    request.addfinalizer(lambda: shutil.rmtree(project.folder / "runs/.state/checkpoints", ignore_errors=True))
    write_task(project, PRESETS[name], filler="")

    def usage(call):
        return evolve(distinct_usage(call), input_tokens=260_000 if call.number == 1 else 5000)

    with Engine() as engine:
        project.env |= engine.env
        words = [f"harness={name}-control", "tasks.path=tasks", *engine.overrides, runner]
        project.run("checkpoint", *words)
        with engine.inside(), Provider(usage=usage, tasks=project.folder / "tasks") as provider:
            project.run("trials", *words, *provider.overrides, env=provider.env)

    [(trial, calls)] = results(project.folder / "runs")
    [result] = project.folder.glob("runs/*/trials/*/jobs/*/*/result.json")
    assert (trial["status"], json.loads(result.read_text())["exception_info"]) == ("success", None)
    assert {call["outcome"] for call in calls} == {"served"} and has_png(provider.requests[-1])


def test_every_preset_is_valid_and_each_control_is_at_its_published_version(project, conformance):
    published = json.loads((conformance / "data" / "harness-versions.json").read_text())["harnesses"]

    harnesses = [line["harness"] for line in project.json("manifest", "harness=glob(*)", "runtime=docker")]

    controls = {harness["published"]: harness["version"] for harness in harnesses if harness["published"]}
    assert set(controls) == {"codex", "claude-code", "opencode", "pi-responses", "kimi-code"}
    assert controls == {name: published[name]["version"] for name in controls}
