"""No agent starts twice and no evidence is lost, whatever dies."""

import json
import os
import signal
import subprocess
import threading

import pytest

from tests import tiny
from tests.conftest import BIN, Project
from tests.provider import Provider
from tests.schedule import crashes
from tests.schedule.crashes import agents_started, wait_for


@pytest.fixture
def provider():
    """It answers only while its gate is open."""
    gate = threading.Event()
    gate.set()
    with Provider(reply=lambda request: gate.wait(300) and None) as server:
        server.gate = gate
        yield server
        gate.set()


def start_and_hold(project, provider, tasks=1, running=1):
    words = ["report", *tiny.set_up(project, tasks), *provider.overrides, f"jobs={running}"]
    provider.gate.clear()
    controller = project.start(*words, env=provider.env)
    wait_for(lambda: len(provider.requests) == running)
    return controller, words


def kill_worker(project):
    [pid] = project.folder.glob("runs/.state/workers/*/worker.pid")
    os.kill(int(pid.read_text()), signal.SIGKILL)


@pytest.mark.long
def test_killed_at_random_points(project, provider):
    crashes.soak(project, provider, [], points=4, seed=1)


@pytest.mark.soak
def test_killed_at_many_random_points(project, provider):
    crashes.soak(project, provider, [], points=crashes.POINTS, seed=2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.long
def test_an_interruption_says_what_runs_on_and_the_same_command_reattaches(project, provider, number):
    controller, words = start_and_hold(project, provider)
    controller.send_signal(number)
    _, said = controller.communicate()
    assert controller.returncode == 128 + number
    assert "Traceback" not in said
    assert all(part in said for part in ("Still running", "tiny-t00", "same command", "fhbuild stop"))
    [status] = project.json("status", *words[1:])
    assert (status["trials_running"], status["trials_done"], len(status["live_runtimes"])) == (1, 0, 1)

    with project.start(*words, env=provider.env) as again:
        assert "reattached" in again.stdout.readline()
        provider.gate.set()
        again.communicate()
    assert (again.returncode, agents_started(provider), project.candidate()["successful"]) == (0, 1, 1)


def test_stop_ends_the_workers_and_keeps_their_evidence(project, provider):
    controller, words = start_and_hold(project, provider)
    controller.kill()
    controller.communicate()
    assert "Stopped 1 trial" in project.run("stop").stdout
    [completion] = project.folder.glob("runs/*/trials/*/completion.json")
    assert json.loads(completion.read_text())["abort"]["kind"] == "stopped"
    wait_for(lambda: not crashes.processes_of(project.folder))
    [status] = project.json("status", *words[1:])
    assert (status["trials_invalid"], status["live_runtimes"]) == (1, [])


@pytest.mark.long
def test_a_dead_worker_is_retried_once_a_command_and_its_tries_are_kept(project, provider):
    controller, words = start_and_hold(project, provider)
    kill_worker(project)
    wait_for(lambda: agents_started(provider) == 2)
    kill_worker(project)
    _, said = controller.communicate()
    assert (controller.returncode != 0, agents_started(provider)) == (True, 2)
    assert "1 invalid" in said
    assert project.candidate()["infra_invalid"] == 1
    assert (project.variants()[0] / "report/index.html").exists()

    provider.gate.set()
    project.run(*words, env=provider.env)
    assert project.candidate()["successful"] == 1
    ledgers = list(project.folder.glob("runs/*/attempts/tiny-t00/*/ledger.jsonl"))
    assert [json.loads(ledger.read_text())["outcome"] for ledger in ledgers] == ["pending", "pending"]


@pytest.mark.long
def test_after_a_reboot_a_moved_workspace_resumes(project, provider, tmp_path):
    controller, words = start_and_hold(project, provider, tasks=2)
    controller.kill()
    controller.communicate()
    kill_worker(project)
    provider.gate.set()
    moved = Project(project.folder.rename(tmp_path / "moved"))
    moved.run(*words, env=provider.env)
    assert (moved.candidate()["successful"], agents_started(provider), len(tiny.tries(moved))) == (2, 3, 3)


def test_two_controllers_share_the_work(project, provider):
    first, words = start_and_hold(project, provider, tasks=4)
    second = project.start(*words, env=provider.env)
    wait_for(lambda: agents_started(provider) == 2)
    provider.gate.set()
    said = [controller.communicate()[0] for controller in (first, second)]
    assert (first.returncode, second.returncode, agents_started(provider)) == (0, 0, 4)
    assert all("  pass  " in text for text in said)
    assert project.candidate()["successful"] == 4


FULL_DISK = """
mkdir runs; mount -t tmpfs -o size=64m none runs
"$@" & controller=$!
until [ -e hold ]; do sleep 0.05; done
cat /dev/zero > runs/filler 2>/dev/null; touch full
wait $controller; echo "first status $?"
rm runs/filler; "$@"; echo "second status $?"
cp -r runs/tiny-* kept
"""


def test_a_full_disk_damages_no_record(project, provider):
    def fill_during_the_second_trial(request):
        if request.number == 2:
            project.write("hold", "")
            wait_for((project.folder / "full").exists)

    provider.reply = fill_during_the_second_trial
    words = ["report", *tiny.set_up(project), *provider.overrides, "jobs=1"]
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", FULL_DISK, "-", BIN / "fhbuild", *words]
    result = subprocess.run(command, cwd=project.folder, env=project.env | provider.env, capture_output=True, text=True)

    assert "first status 0" not in result.stdout
    assert "No space left on device" in result.stderr
    assert "Traceback" not in result.stderr
    assert "second status 0" in result.stdout
    records = {path: json.loads(path.read_text()) for path in project.folder.glob("kept/**/*.json")}
    assert records[project.folder / "kept/candidate.json"]["successful"] == 3
    assert not list(project.folder.glob("kept/attempts/tiny-t00"))
