"""Whose failure it is: the disk, planted modules, spoilt logs and secrets."""

import json
import os

import pytest

from tests.conftest import Project
from tests.runners.builtin import rig
from tests.runners.builtin.rig import SELECTED, judged, outcomes, write_harness, write_task

SMALL = '[environment]\nstorage = "5M"\n'
NEVER = judged("test -e /app/never")
SECRETS = {"FOR_HARNESS": "harness-secret-0123", "FOR_JUDGE": "judge-secret-0123"}
# Reversed, since evidence is masked: a leak must show in the reward.
HAS_ONLY = 'test "$(rev <<<"$FOR_HARNESS/$FOR_JUDGE")" = {}; test -z "$(grep -ls "secre[t]-0123" /proc/*/cmdline)"'
SPOILING = {
    "closed": "chmod 0 /logs/agent /logs/artifacts /logs /",
    "replaced": "rm -r /logs/agent /logs/artifacts; touch /logs/agent; ln -s artifacts /logs/artifacts",
    "deep": "cd /logs/agent; mkdir -p $(printf 'd/%.0s' {1..1500}) harness.log; touch $'\\xff'",
}
PLANTING = {
    "module": ("touch unittest.py", "/app/unittest.py"),
    "package": ("mkdir json; touch json/__init__.py", "/app/json/__init__.py"),
    "helper": ("touch checks.py", "/app/checks.py"),
    "customize": ("touch /tmp/sitecustomize.py", "/tmp/sitecustomize.py"),
    "of-older-pythons": ("touch imp.py", "/app/imp.py"),
    "on-a-relative-path": ("mkdir lib; touch lib/json.py", "/app/lib/json.py"),
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("blame"))
    write_harness(project, secrets=["FOR_HARNESS"])
    write_task(project, "hog", "head -c 8M /dev/zero >big; sleep 300", "true", SMALL)
    write_task(project, "modest", "head -c 2M /dev/zero >big; truncate -s 1G sparse", settings=SMALL)
    for name, script in SPOILING.items():
        write_task(project, name, script, NEVER)
    for name, (script, _) in PLANTING.items():
        write_task(project, name, script, settings='[verifier.env]\nPYTHONPATH = "lib"', files={"tests/checks.py": ""})
    write_task(project, "honest", "mkdir own; touch solution.py own/json.py; echo >>random.py")
    project.write("tasks/honest/environment/random.py", "")
    agent = HAS_ONLY.format(f"{SECRETS['FOR_HARNESS']}/"[::-1])
    judge = HAS_ONLY.format(f"/{SECRETS['FOR_JUDGE']}"[::-1]) + '; test "$KEY" = "$FOR_JUDGE"; test -e done'
    write_task(
        project, "secrets", f"set -e; {agent}; touch done", judged(judge), '[verifier.env]\nKEY = "${FOR_JUDGE}"'
    )
    project.run("normalize", *SELECTED, "++verifier.secrets=[FOR_JUDGE]", "jobs=4", env=SECRETS)
    statuses = {cell["id"].partition("/")[2]: cell["status"] for cell in project.candidate()["task_details"]}
    return outcomes(project), statuses, project


def completion(outcome):
    return outcome.read("../../../completion.json")


def test_an_agent_that_writes_more_than_its_cap_fails(found):
    assert (found[1]["hog"], found[1]["modest"]) == ("failure", "success")
    assert completion(found[0]["hog"])["abort"]["kind"] == "cap"


@pytest.mark.parametrize("name", SPOILING)
def test_spoilt_logs_earn_no_second_try(found, name):
    assert found[1][name] == "failure"
    assert not list(found[2].folder.glob("runs/*/attempts/*"))


@pytest.mark.parametrize("name", [*PLANTING, "honest"])
def test_a_module_that_shadows_the_verifiers_is_observed(found, name):
    seen = [each["detail"] for each in completion(found[0][name])["observations"] if each["kind"] == "shadowed_module"]
    assert [PLANTING[name][1] in detail for detail in seen] == ([] if name == "honest" else [True])


def test_a_regrade_takes_no_file_of_the_dockerfiles_for_the_agents(project):
    write_task(
        project, "built", "touch json.py", files={"environment/Dockerfile": "FROM ${FH_IMAGE}\nRUN touch random.py"}
    )
    project.run("trials", *SELECTED)
    assert "1 regraded" in project.run("trials", *SELECTED, "verifier.env.AGAIN=yes").stdout
    both = [json.loads(path.read_text()) for path in project.folder.glob("runs/*/trials/*/completion.json")]
    seen = [each["detail"] for recorded in both for each in recorded["observations"]]
    assert seen == ["the agent left /json.py, which the verifier may import"] * 2


def test_each_phase_has_only_its_own_secrets(found):
    assert found[1]["secrets"] == "success"
    files = (path for path in found[2].folder.rglob("*") if path.is_file() and not path.is_symlink())
    assert not [path for path in files if b"secret-0123" in path.read_bytes()]


@pytest.mark.skipif(os.geteuid() != 0, reason="the small disk is mounted in a namespace of root's")
def test_a_full_disk_is_nobodys_failure_and_is_freed(tmp_path):
    for name in ("project", "disk"):
        (tmp_path / name).mkdir()
    then_look = f"""sh -c '"$@" >&2; du -sm {tmp_path}/disk; cat {tmp_path}/disk/*/trials/*/completion.json' sh"""
    project = rig.WrappedProject(tmp_path / "project", f"mount -t tmpfs -o size=16m none {tmp_path}/disk", then_look)
    write_task(project, "fills", "head -c 50M /dev/zero >big; sleep 300", "true")
    used, _, recorded = project.run("trials", *SELECTED, f"out={tmp_path}/disk").stdout.split(maxsplit=2)
    assert int(used) <= 2
    assert json.loads(recorded)["abort"]["kind"] == "disk"
