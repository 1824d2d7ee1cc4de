"""Kills the controller at seeded random points, and checks the finished run against an undisturbed one."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from tests import tiny
from tests.provider import KEY

TASKS = 4
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
POINTS = int(os.environ.get("FHBUILD_CRASH_POINTS", "20"))
"""For each runtime in the soak suite."""


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def agents_started(provider):
    return len({request.body["user"] for request in provider.requests})


def processes():
    """The command line, environment and working folder of each process but this one."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int(entry.name) != os.getpid():
                yield (entry / "cmdline").read_bytes(), os.readlink(entry / "cwd")


def processes_of(folder):
    return [command for command, cwd in processes() if str(folder).encode() in command or cwd.startswith(str(folder))]


def outcomes(folder):
    [path] = folder.glob("*/candidate.json")
    cells = json.loads(path.read_text())["task_details"]
    return [(cell["id"], cell["status"], cell["turns"], cell["cost_first_cold_usd"]) for cell in cells]


def assert_no_key(folder):
    assert not [command for command, _ in processes() if KEY.encode() in command]
    # Live workers add and remove files meanwhile, so a vanished file is no error.
    found = subprocess.run(
        ["grep", "-rlsF", "-D", "skip", "-f", "-", folder], input=KEY, text=True, capture_output=True
    )
    assert found.stdout == ""


def soak(project, provider, words, *, points, seed, env=None, leftovers=list):
    """`leftovers` lists what the runtime still holds. Each run has its own `out`, so checkpoints get killed too."""
    words = ["report", *tiny.set_up(project, TASKS), "harness.env.CALLS='2'", "jobs=2", *provider.overrides, *words]
    tiny.write_task(project, "t01", "true")
    env, chance = provider.env | (env or {}), random.Random(seed)
    began = time.monotonic()
    project.run("plan", *words[1:], env=env)
    start_up = time.monotonic() - began
    project.run(*words, "out=undisturbed", env=env)
    whole = time.monotonic() - began - start_up
    expected = outcomes(project.folder / "undisturbed")
    assert [status for _, status, _, _ in expected] == ["success", "failure", "success", "success"]

    kills = 0
    while kills < points:
        provider.requests.clear()
        filed, longest = {}, whole
        while kills < points:
            with project.start(*words, env=env, stdout=subprocess.DEVNULL, start_new_session=True) as controller:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    assert controller.wait(chance.uniform(0.7 * start_up, longest)) == 0, controller.stderr.read()
                    break
                controller.send_signal(chance.choice(SIGNALS))
            kills, longest = kills + 1, max(0.7 * longest, 1.5 * start_up)
            assert_no_key(project.folder)
            assert filed.items() <= (filed := tiny.evidence(project)).items()
        project.run(*words, env=env)

        assert outcomes(project.folder / "runs") == expected
        assert agents_started(provider) == len(tiny.tries(project)) == TASKS
        assert filed.items() <= tiny.evidence(project).items()
        assert not [
            path
            for name in ("pending", "workers", "incoming")
            for path in project.folder.glob(f"runs/.state/{name}/fh-*")
        ]
        wait_for(lambda: not processes_of(project.folder) and not leftovers())
        (project.folder / "runs").rename(project.folder / f"after-{kills}-{chance.random()}")
