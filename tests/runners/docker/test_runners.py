"""Corpora, custom command lines, and the runners' own agents."""

import json
import os

import pytest

from tests.docker_engine import BASE_IMAGE
from tests.runners.docker import rig

pytestmark = pytest.mark.docker


@pytest.fixture
def project(engine, tmp_path):
    return rig.project_in(tmp_path, engine)


def test_corpora_are_fetched_at_their_pins_and_each_gets_its_runner(project, engine):
    image = f'docker_image = "{BASE_IMAGE}"\nworkdir = "/app"'
    for name in ("one", "two"):
        files = {"environment/given": "text"}
        rig.write_task(project, name, "cp given done", "test -e done", settings=image, files=files, folder="repo/tasks")
    repo = project.folder / "repo"
    commit = rig.commit_all(repo)
    project.write("repo/tasks/one/tests/test.sh", "exit 1")
    rig.commit_all(repo)
    listed = {"name": "one", "git_url": repo.as_uri(), "git_commit_id": commit, "path": "tasks/one"}
    registry = [{"name": "sample", "version": "1.0", "description": "", "tasks": [listed]}]
    corpora = [
        {
            "suite": "listed",
            "dataset": "sample@1.0",
            "registry": str(project.write("registry.json", json.dumps(registry))),
        },
        {"suite": "cloned", "repo": str(repo), "commit": commit, "folder": "tasks", "runner": "pier"},
    ]
    project.write("conf/tasks/both.yaml", json.dumps({"corpora": corpora, "ids": ["listed/one", "cloned/two"]}))

    found = rig.run(project, engine, "harness=tiny", "tasks=both")

    assert {name: (trial["status"], trial.path("result.json").parts[-3]) for name, trial in found.items()} == {
        "one": ("success", "harbor"),
        "two": ("success", "pier"),
    }
    line = project.refusal("report", *engine.overrides, "harness=tiny", "tasks=both", "tasks.ids=[listed/two]")
    assert "sample@1.0 has no task two" in line


def test_a_custom_command_is_confined_and_never_retried(project, engine):
    rig.write_task(project, "custom", "ls /sys/class/net > /logs/agent/net; echo ran >> /logs/agent/runs; exit 1")
    command = "echo {suite} {task}; harbor run -p {task_dir} -a {harness} -m {model} -o {jobs} -r 2 --ve EXTRA=yes"
    project.write("conf/runtime/custom.yaml", json.dumps({"kind": "docker", "runner_command": command}))
    project.write("tasks/custom/tests/test.sh", f'[ "$EXTRA" = yes ]\n{rig.REWARD}\n')
    project.write("conf/harness/failing.yaml", f"defaults: [tiny, _self_]\nrun: {rig.RUN}; exit 3")

    trial = rig.run(project, engine, "harness=failing", "tasks.path=tasks", "runtime=custom")["custom"]

    assert (trial["reward"], trial["turns"], trial.exception) == (1, 1, "NonZeroAgentExitCodeError")
    assert trial.text("agent/net") == "eth0\nlo\n"
    assert (trial.folder / "runner.log").read_text().startswith("tiny custom\n")


def test_a_command_that_selects_another_task_runs_nothing(project, engine):
    rig.write_task(project, "custom")
    rig.write_task(project, "other", folder="elsewhere")
    command = f"harbor run -p {project.folder}/elsewhere/other -a {{harness}} -o {{jobs}}"
    words = ["harness=tiny", "tasks.path=tasks", f"runtime.runner_command='{command}'"]
    trial = rig.run(project, engine, *words, check=False)["custom"]
    assert trial["status"] == "infra_invalid"
    assert "runtime.runner_command ended with status 1 before its trial began: it selects other" in trial["error"]


@pytest.mark.parametrize("runner", ["harbor", "pier"])
@pytest.mark.parametrize(
    ("name", "version"), [("codex", "0.148.0"), ("claude-code", "2.1.237"), ("opencode", "1.18.19")]
)
def test_a_runners_own_agent_is_metered_in_a_no_network_task(project, engine, runner, name, version):
    """The model's name has slashes, which both runners would cut."""
    words = [*engine.overrides, f"harness={name}-control", "tasks.only=[decode-offline]", f"runtime.runner={runner}"]
    project.run("checkpoint", *words)
    with engine.inside():
        project.run("trials", *words, "provider.model=accounts/acme/models/kimi-k3")

    trial = rig.outcomes(project)["decode-offline"]
    agent = json.loads(trial.text("result.json"))["agent_info"]
    assert (agent["name"], agent["version"]) == (name, version)
    assert (trial["status"], trial.exception) == ("success", None)
    assert trial["turns"] >= 2


def test_an_outer_overlay_reaches_both_containers_and_apts_hosts_are_the_images(project, engine):
    """Runta's certificates come this way."""
    bundle = project.write("bundle.crt", "trusted\n")
    main = {"volumes": [f"{bundle}:/etc/bundle.crt:ro"], "environment": {"SSL_CERT_FILE": "/etc/bundle.crt"}}
    project.env["FHBUILD_COMPOSE_OVERLAY"] = str(
        project.write("overlay.yaml", json.dumps({"services": {"main": main}}))
    )
    separate = '[verifier]\nenvironment_mode = "separate"'
    sources = "RUN echo deb http://apt.invalid/debian stable main > /etc/apt/sources.list"
    files = {"environment/Dockerfile": f"FROM {BASE_IMAGE}\n{sources}\n"}
    command = "getent ahostsv4 apt.invalid other.invalid; cp $SSL_CERT_FILE /logs/agent"
    rig.write_task(project, "ca", command, "grep trusted $SSL_CERT_FILE", settings=separate, files=files)

    trial = rig.run(project, engine, "harness=tiny", "tasks.path=tasks", "egress.registries=[apt]")["ca"]

    assert (trial["status"], trial.text("agent/bundle.crt")) == ("success", "trusted\n")
    asked = map(json.loads, (trial.folder / "egress.jsonl").read_text().splitlines())
    assert [(each["host"], each["allowed"]) for each in asked] == [("apt.invalid", True), ("other.invalid", False)]


@pytest.mark.parametrize("runner", ["harbor", "pier"])
def test_the_oracle_passes_and_nop_fails_under_a_strict_umask(project, engine, runner):
    """The agent is not root, and its artifact is made by pre_artifacts.sh, which Harbor alone would not run."""
    files = {
        "solution/solve.sh": '#!/bin/bash\nls /opt/fh/ && env | grep -c API_KEY; echo "$WORD $(id -un)" > /tmp/done\n',
        "pre_artifacts.sh": "cp /tmp/done /logs/artifacts/",
    }
    settings = '[agent]\nuser = "nobody"\n[solution.env]\nWORD = "said"'
    rig.write_task(project, "one", test="grep 'said nobody' /logs/artifacts/done", settings=settings, files=files)
    words = ["check", *engine.overrides, "tasks.path=tasks", f"runtime.runner={runner}", "format=json"]
    project.run("checkpoint", *words[1:-1], "harness=tiny")  # Installs the runner.
    before = os.umask(0o077)
    try:
        with engine.inside():
            result = project.run(*words)
    finally:
        os.umask(before)
    assert json.loads(result.stdout)["tasks"] == [{"id": "tiny/one", "solution": "pass", "untouched": "fail"}]


def test_a_runner_that_has_dropped_a_name_that_we_override_is_refused(project, engine):
    rig.write_task(project, "custom")
    project.write("newer/sitecustomize.py", "from harbor.trial.trial import Trial\ndel Trial._scrub_jobs_dir\n")
    command = f"PYTHONPATH=$PYTHONPATH:{project.folder}/newer harbor run -p {{task_dir}} -a {{harness}} -o {{jobs}}"
    project.write("conf/runtime/custom.yaml", json.dumps({"kind": "docker", "runner_command": command}))
    trial = rig.run(project, engine, "harness=tiny", "tasks.path=tasks", "runtime=custom", check=False)["custom"]
    assert "this version has no Trial._scrub_jobs_dir" in trial["error"]
