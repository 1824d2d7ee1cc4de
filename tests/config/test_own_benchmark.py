"""A benchmark that only a user's conf/ defines, and the preflight that guards its paid trials."""

import json
import socket

import pytest

from tests import tiny
from tests.provider import Provider

BENCHMARK = """\
name: ours
title: Our benchmark
tasks: {path: tasks}
attempts: 2
prices:
  version: ours-1
  models:
    small: {fresh_input: 1, cache_write: 1, cache_read: 0.1, output: 2}
    large: {fresh_input: 10, cache_write: 10, cache_read: 1, output: 20}
"""


@pytest.fixture
def ours(project):
    tiny.set_up(project, 2)
    project.write("conf/benchmark/ours.yaml", BENCHMARK)
    return project


@pytest.fixture
def provider():
    with Provider(commands=["echo ready > /app/probe.txt; touch /app/done"]) as server:
        server.words = ["benchmark=ours", *server.overrides, "provider.model=small", "attempts=1"]
        yield server


@pytest.mark.long
def test_two_harnesses_two_models_and_two_attempts_give_one_overview(ours):
    tiny.write_harness(ours, "other")
    result = ours.run("report", "benchmark=ours", "harness=tiny,other", "provider.model=small,large")
    assert (result.stderr, len(tiny.tries(ours))) == ("", 16)
    candidates = [json.loads((folder / "candidate.json").read_text()) for folder in ours.variants()]
    costs = {(each["name"], each["model"]): each["total_cost_usd"] for each in candidates}
    assert len(costs) == 4
    assert costs["tiny", "large"] == pytest.approx(10 * costs["tiny", "small"])
    overview = (ours.folder / "runs/overview/index.html").read_text()
    assert all(word in overview for word in ("tiny", "other", "small", "large", "Our benchmark"))
    assert [result.stdout.count(f"provider.model={model} (") for model in ("small", "large")] == [2, 2]


@pytest.mark.long
def test_a_sweeps_summary_and_overview_name_every_setting_that_differs(project):
    words = [*tiny.set_up(project, 1), "egress=benchmark,provider-only", "replicate=1,2"]
    summary = project.run("report", *words).stdout
    overview = (project.folder / "runs/overview/index.html").read_text()
    for replicate in (1, 2):
        assert f"egress.hosts=[] · egress.registries=[] · replicate={replicate} (" in summary
        assert f"egress.hosts=[] · egress.registries=[] · replicate={replicate}" in overview


def test_a_probe_runs_once_before_paid_trials_and_is_never_scored(ours, provider):
    assert "preflight passed" in ours.run("report", *provider.words, "tasks.limit=1", env=provider.env).stdout
    assert "probe.txt" in json.dumps(provider.requests[0].body["messages"])
    assert [cell["status"] for cell in ours.candidate()["task_details"]].count("success") == 1
    [egress] = ours.folder.glob("runs/*/preflight/*/egress.jsonl")
    assert [json.loads(line)["allowed"] for line in egress.read_text().splitlines()] == [False]
    ours.run("report", *provider.words, env=provider.env)
    assert len(tiny.tries(ours)) == 3


def broken_path(project, provider, *words):
    line = project.refusal("report", *provider.words, *words, env=provider.env)
    assert not list(project.folder.glob("runs/*/trials"))
    return line


@pytest.mark.long
def test_preflight_names_a_broken_tool_path_and_tries_again_later(ours, provider):
    working, provider.commands = provider.commands, []
    assert "tool calls:" in broken_path(ours, provider)
    provider.commands = working
    ours.run("preflight", *provider.words, env=provider.env)
    assert len(tiny.tries(ours)) == 2


def test_preflight_names_missing_metering(ours, provider):
    assert "metering:" in broken_path(ours, provider, "harness.run='echo ready > /app/probe.txt'")


def test_preflight_names_a_host_that_the_verifier_cannot_reach(ours, provider):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", 0))
        host = f"127.0.0.2:{deaf.getsockname()[1]}"
        assert f"verifier downloads: {host}" in broken_path(ours, provider, f"egress.hosts=['{host}']")


def test_a_resume_under_other_registry_hosts_is_refused_by_name(project):
    words = ["report", *tiny.set_up(project, 2), "egress.registries=[pip]"]
    project.run(*words, "tasks.limit=1", env={"PIP_INDEX_URL": "https://one.example/simple"})
    line = project.refusal(*words, env={"PIP_INDEX_URL": "https://two.example/simple"})
    assert "+two.example -one.example" in line
