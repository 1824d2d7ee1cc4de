import json

import pytest

from tests import tiny
from tests.conftest import Project
from tests.provider import Provider
from tests.scoring.runs import FRONTIER, Run

BENCHMARK = """\
name: ours
model: Kimi K3
tasks: {path: tasks}
results: published.csv
prices:
  version: ours-1
  models: {kimi-k3: {fresh_input: 1, cache_write: 1, cache_read: 0.1, output: 2}}
"""
PROBE = "echo ready > /app/probe.txt"
SOLVE = f"{PROBE}; touch /app/done"


def fields(found):
    return {each["key"] for rule in found["rules"] if rule["state"] == "broken" for each in rule["differences"]}


def test_mcode_against_published_codex(project, conformance):
    [found] = project.json("compare", f"evidence={conformance}/data/runs/mcode", "control=published/codex")
    assert (found["wins"], found["losses"], round(found["p_value"], 3)) == (8, 5, 0.581)
    assert (found["verdict"], found["match"]) == ("Not distinguishable · 8 wins, 5 losses · p 0.58", "Unmatched")


def test_an_imported_claim_is_shown_and_ranks_nothing(project):
    run = Run(project.folder, methodology_comparable=True, egress_policy={"mode": "allowlist", "allowed_hosts": []})
    for task in FRONTIER.task_ids:
        run.add(task)
    text = project.run("compare", "evidence=run", "control=published/Codex").stdout
    assert all(words in text for words in ("Better · 10 wins, 0 losses", "Unmatched", "calls itself comparable"))
    assert project.candidate()["comparable"] is False


def test_the_strict_harness_loses_the_tasks_whose_call_it_denies(project):
    control, strict = project.json("compare", "harness=my-harness,my-harness-strict", "tasks=alignment")
    assert (control["wins"], strict["control"]["variant_id"]) == (None, control["variant_id"])
    assert (strict["candidate"]["passes"], strict["control"]["passes"], strict["p_value"]) == (1, 3, 0.5)
    assert [[call["name"] for call in task["denied_calls"]] for task in strict["lost"]] == [["http_request"]] * 2
    assert "tool removed: http_request" in strict["harness_changes"]
    [delta] = project.folder.glob("runs/my-harness-strict-*/fd-evals-delta.json")
    assert json.loads(delta.read_text())["current_group_label"] == "Rehearsal, no model × my-harness-strict"


@pytest.mark.long
def test_a_third_harness_runs_only_its_own_trials_and_its_tools_are_checked(project):
    tiny.set_up(project, 2)
    tiny.write_harness(project, "second")
    project.write("conf/harness/third.yaml", "defaults: [tiny, _self_]\nname: third\ntools_available: [{name: edit}]")
    project.run("normalize", "harness=tiny,second", "tasks.path=tasks")
    before = tiny.tries(project)
    text = project.run("normalize", "harness=tiny,second,third", "tasks.path=tasks").stdout
    assert "offered but not declared: shell" in text and "declared but never offered: edit" in text
    assert before < tiny.tries(project)
    found = project.json("compare", "harness=second,third", "control=tiny", "tasks.path=tasks")
    assert [(each["comparisons"], each["same_conditions"]) for each in found] == [(2, True)] * 2
    assert len(tiny.tries(project)) == 6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["control=published/codx"], "did you mean published/codex"),
        (["control=nothing"], "control=nothing is not a harness"),
        (["control=my-harness", "fail_on=regression"], "3 paired tasks cannot show"),
    ],
)
def test_a_hopeless_comparison_is_refused_before_any_trial(project, words, message):
    assert message in project.refusal("compare", *tiny.set_up(project), *words)
    assert not tiny.tries(project)


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rehearsed"))
    project.words = [*tiny.set_up(project, 2), "tasks.limit=1"]
    project.run("normalize", *project.words)
    project.control = project.candidate()["variant_id"]
    return project


@pytest.mark.parametrize(
    ("words", "field"),
    [
        (["egress.hosts=[127.0.0.1]"], "egress.hosts"),
        (["provider.model=kimi-k3-turbo"], "provider.model"),
        (["topology=runtime-service", "topology.start='true'", "topology.health_check='true'"], "topology.kind"),
        (["limits.memory_mb=300"], "limits.memory_mb"),
        (["tasks.limit=2"], "tasks"),
    ],
)
@pytest.mark.long
def test_a_control_under_other_conditions_is_unmatched_by_field(rehearsed, words, field):
    [found] = rehearsed.json("compare", *rehearsed.words, *words, f"control={rehearsed.control}")
    assert (found["match"], found["same_conditions"], found["p_value"]) == ("Unmatched", False, 1)
    assert field in fields(found) and any(f"{field} differs" in line for line in found["deviations"])


def test_a_rehearsal_is_not_compared_with_a_model(rehearsed):
    assert "only with other rehearsals" in rehearsed.refusal("compare", *rehearsed.words, "control=published/codex")


@pytest.fixture
def ours(project):
    """A benchmark of three tasks, all of which the published Stock 2.0 passed."""
    tiny.set_up(project)
    project.write("conf/benchmark/ours.yaml", BENCHMARK)
    rows = "".join(f"stock,2.0,tiny/t{index:02},success\n" for index in range(3))
    project.write("published.csv", f"harness,version,task,status\n{rows}")
    for name in ("control", "renamed"):
        text = f'defaults: [my-harness, _self_]\nname: {name}\nversion: "2.0"\npublished: stock\n'
        project.write(f"conf/harness/{name}.yaml", text)
    with Provider(commands=[SOLVE]) as project.provider:
        project.words = ["benchmark=ours", *project.provider.overrides]
        project.env |= project.provider.env
        yield project


@pytest.mark.long
def test_a_matched_control_makes_a_run_comparable(ours):
    [found] = ours.json("compare", *ours.words, "control=control")
    assert (found["match"], {rule["state"] for rule in found["rules"]}) == ("Matched", {"held"})
    assert found["sanity_check"]["control_passes"] == 3
    stored = ours.folder / f"runs/my-harness-{found['variant_id']}/candidate.json"
    assert json.loads(stored.read_text())["comparable"] is True

    [part] = ours.json("compare", *ours.words, "control=control", "tasks.limit=2")
    assert "The run has valid results for 2 of the benchmark's 3 tasks." in part["obstacles"]

    published = ours.folder / "published.csv"
    published.write_text(published.read_text().replace("2.0", "1.9"))
    [newer] = ours.json("compare", *ours.words, "control=control")
    assert (newer["comparable"], newer["obstacles"]) == (
        False,
        ["The control is version 2.0; the published one is 1.9."],
    )


@pytest.mark.long
def test_a_control_cannot_be_rolled_again(ours):
    ours.provider.commands = [PROBE]
    ours.run("trials", *ours.words, "harness=control")
    [first] = ours.folder.glob("runs/control-*")
    ours.provider.commands = [SOLVE]
    [found] = ours.json("compare", *ours.words, "control=renamed", "replicate=2")
    assert (found["comparable"], f"control-{found['control']['variant_id']}") == (False, first.name)
    assert found["obstacles"] == ["The control passed 0 tasks, more than 2 away from its published 3."]


def test_a_rehearsal_never_becomes_comparable(ours):
    [found] = ours.json("compare", "benchmark=ours", "control=control")
    assert (found["same_conditions"], found["obstacles"], found["comparable"]) == (True, [], False)
    assert [rule["key"] for rule in found["rules"] if rule["state"] != "held"] == ["model"]
