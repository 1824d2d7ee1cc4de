"""The makers' real packages. Their trials run in the local runtime's own network namespace."""

import json
import shutil

import pytest

from fhbuild.records.convert import unstructure
from fhbuild.records.ledger import Usage
from tests.provider import Provider

PRESETS = {
    "codex": "responses",
    "claude-code": "messages",
    "opencode": "chat",
    "pi": "chat",
    "kimi-code": "chat",
    "mini-swe-agent": "chat",
    "pi-control": "responses",
}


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
@pytest.mark.parametrize(("preset", "protocol"), PRESETS.items())
def test_a_preset_passes_and_its_ledger_is_what_the_provider_served(project, request, preset, protocol):
    runs = project.folder / "runs"
    request.addfinalizer(lambda: shutil.rmtree(runs / ".state" / "checkpoints", ignore_errors=True))
    one_task = "tasks.only=[starter/fix-median]"
    is_run_in_full = preset == "mini-swe-agent"

    project.run("trials", f"harness={preset}", *([] if is_run_in_full else [one_task]))

    rehearsed = list(results(runs))
    assert [trial["status"] for trial, _ in rehearsed] == ["success"] * (10 if is_run_in_full else 1)
    for trial, calls in rehearsed:
        assert {(call["outcome"], call["protocol"]) for call in calls} == {("served", protocol)}
        assert trial["turns"] == len(calls) and trial["cost_usd"] > 0
    for variant in runs.glob(f"{preset}-*"):
        shutil.rmtree(variant)

    with Provider(usage=distinct_usage) as provider:
        # Fireworks, for the slashes in its model's name.
        paid = ["provider=fireworks", f"provider.base_url={provider.base_url}"]
        project.run("trials", f"harness={preset}", one_task, *paid, env={"FIREWORKS_API_KEY": provider.key})

    [(trial, calls)] = results(runs)
    assert trial["status"] == "success"
    assert [call["usage"] for call in calls] == [unstructure(served.usage) for served in provider.requests]


def test_every_preset_is_valid_and_each_control_is_at_its_published_version(project, conformance):
    published = json.loads((conformance / "data" / "harness-versions.json").read_text())["harnesses"]

    harnesses = [line["harness"] for line in project.json("manifest", "harness=glob(*)", "runtime=docker")]

    controls = {harness["published"]: harness["version"] for harness in harnesses if harness["published"]}
    assert set(controls) == {"codex", "claude-code", "opencode", "pi-responses", "kimi-code"}
    assert controls == {name: published[name]["version"] for name in controls}
