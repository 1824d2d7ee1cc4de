"""Tries that are cut short, or never start, leave nothing in the engine."""

import os
import signal
import threading
from pathlib import Path

import pytest

from tests import tiny
from tests.provider import KEY, Provider
from tests.runners.docker import rig
from tests.schedule.crashes import agents_started, assert_no_key, processes_of, soak, wait_for

pytestmark = pytest.mark.docker
WORDS = ("harness=tiny", "tasks.path=tasks")
BUILT = {"environment/Dockerfile": "ARG FH_IMAGE\nFROM ${FH_IMAGE}\nWORKDIR /app\nVOLUME /data\n"}


@pytest.fixture
def project(engine, tmp_path):
    return rig.project_in(tmp_path, engine)


@pytest.fixture
def held(project, engine):
    """A running command whose agent waits for the model, until `answer` is set."""
    rig.write_task(project, "held", "touch /app/done", "test -e /app/done", files=BUILT)
    project.run("checkpoint", *WORDS, *engine.overrides)
    before, answer = engine.contents(), threading.Event()
    with engine.inside(), Provider(reply=lambda request: answer.wait(300) and None) as provider:
        words = ["trials", *WORDS, *engine.overrides, *provider.overrides]
        with project.start(*words, env=provider.env) as controller:
            try:
                wait_for(lambda: provider.requests)
                yield controller, provider, answer, lambda: project.run(*words, env=provider.env)
            finally:
                answer.set()
                controller.kill()
    assert engine.contents() == before
    wait_for(lambda: not processes_of(project.folder))


def worker_pid(project):
    [path] = project.folder.glob("runs/.state/workers/*/worker.pid")
    return int(path.read_text())


def test_a_trial_outlives_its_controller_and_the_key_stays_in_the_worker(project, engine, held):
    controller, provider, answer, resume = held
    controller.kill()
    controller.wait()

    containers = engine.docker("ps", "-q").split()
    assert len(containers) == 2
    assert KEY not in engine.docker("inspect", *containers)
    family = [worker_pid(project)]
    for pid in family:
        assert KEY.encode() not in Path(f"/proc/{pid}/environ").read_bytes()
        family += [
            int(child)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for child in (task / "children").read_text().split()
        ]
    assert len(family) > 3
    assert_no_key(project.folder)

    answer.set()
    resume()
    assert rig.outcomes(project)["held"]["status"] == "success"
    assert agents_started(provider) == len(tiny.tries(project)) == 1


def test_a_workspace_that_is_moved_in_mid_run_loses_nothing(project, held):
    controller, provider, answer, resume = held
    controller.kill()
    controller.wait()
    old = project.folder
    project.folder = old.rename(old.with_name(f"{old.name}-moved"))

    answer.set()
    resume()
    assert rig.outcomes(project)["held"]["status"] == "success"
    assert agents_started(provider) == 1
    assert not any(path.is_file() for path in old.rglob("*"))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_worker_is_cleaned_up_after_and_its_try_repeated(project, held, ending):
    controller, _, answer, resume = held
    controller.kill()
    controller.wait()
    pid = worker_pid(project)
    os.kill(pid, ending)
    wait_for(lambda: not Path(f"/proc/{pid}/cwd").exists())

    answer.set()
    resume()
    assert rig.outcomes(project)["held"]["status"] == "success"
    assert len(list(project.folder.glob("runs/*/attempts/*/*/try.json"))) == 1


def test_the_controller_can_be_killed_at_random(project, engine):
    tiny.set_up(project, 1)
    words = [*engine.overrides, f"harness.run='{rig.RUN}'", "~harness.toolchain"]
    project.run("checkpoint", *WORDS, *words)  # Installs Harbor, which the engine's network could not.
    before = engine.contents()
    with engine.inside(), Provider() as provider:
        soak(project, provider, words, points=4, seed=5, leftovers=lambda: engine.contents() != before)


def test_an_image_that_cannot_be_had_is_named(project, engine):
    rig.write_task(project, "absent", settings='docker_image = "127.0.0.1:9/absent:1"')
    rig.write_task(project, "broken", files={"environment/Dockerfile": BUILT["environment/Dockerfile"] + "RUN false\n"})
    for name, lacking in (("no-bash", "/bin/bash"), ("no-shell", "/bin/bash /bin/sh")):
        dockerfile = f"{BUILT['environment/Dockerfile']}RUN rm {lacking}\n"
        rig.write_task(project, name, files={"environment/Dockerfile": dockerfile})
    files = {"tests/Dockerfile": f"{BUILT['environment/Dockerfile']}RUN rm /bin/bash\n"}
    rig.write_task(project, "verifier", settings='[verifier]\nenvironment_mode = "separate"', files=files)
    found = rig.run(project, engine, *WORDS, check=False)
    assert "verifier has no bash" in found["verifier"]["error"]
    assert found["verifier"].completion["agent_started_at"] is None
    assert "has no bash" in found["no-bash"]["error"] and "has no bash" in found["no-shell"]["error"]
    assert {trial["status"] for trial in found.values()} == {"infra_invalid"}
    assert "127.0.0.1:9/absent:1 cannot be pulled" in found["absent"]["error"]
    assert "environment/Dockerfile cannot be built" in found["broken"]["error"]


def test_a_trial_that_writes_more_than_its_cap_fails(project, engine):
    rig.write_task(project, "hog", "head -c 30M /dev/zero > /big; sleep 600")
    trial = rig.run(project, engine, *WORDS, "limits.disk_mb=10")["hog"]
    assert (trial["status"], trial.completion["abort"]["kind"]) == ("failure", "cap")


def test_prepull_happens_at_checkpoint_time(project, engine):
    rig.write_task(project, "absent", settings='docker_image = "127.0.0.1:9/absent:1"')
    result = project.run("checkpoint", *WORDS, *engine.overrides, "runtime.prepull=true", check=False)
    assert result.returncode != 0
    assert "127.0.0.1:9/absent:1 cannot be pulled" in result.stderr


def test_limits_hold_and_a_service_is_healthy_first(project, engine):
    caps = "cat /sys/fs/cgroup/{,memory/}memory.{max,limit_in_bytes} /sys/fs/cgroup/{,pids/}pids.max"
    command = f"bash -c '{caps}' > /logs/agent/caps; cp /tmp/up /app/done; head -c 3000000 /dev/zero; sleep 600"
    rig.write_task(project, "limited", command, "test -e /app/done")
    limits = ["limits.memory_mb=300", "limits.processes=77", "limits.log_mb=1", "limits.agent_timeout_seconds=5"]
    service = ["topology=runtime-service", "topology.start='sleep 1; touch /tmp/up; sleep 600'"]
    trial = rig.run(project, engine, *WORDS, *limits, *service, "topology.health_check='test -e /tmp/up'")["limited"]

    assert (trial["reward"], trial.exception) == (1, "AgentTimeoutError")
    assert trial.text("agent/caps").split() == [str(300 << 20), "77"]
    assert 0 < trial.path("agent/harness.log").stat().st_size <= 1 << 20
    assert trial.path("cut.txt").exists()
