"""Named secrets reach their phase, and no file that is kept."""

import gzip
import os
import signal
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from fhbuild.store.redaction import Redactor
from tests import tiny
from tests.schedule.crashes import wait_for

SECRETS = {"SEARCH_LOGIN": "hunter2-for-the-agent", "JUDGE_LOGIN": "swordfish-for-the-verifier"}
NAMES = ["harness.secrets=[SEARCH_LOGIN]", "verifier.secrets=[JUDGE_LOGIN]"]


def leaks(project):
    files = (path for path in project.folder.glob("runs/*-*/**/*") if path.is_file())
    contents = (
        (path, gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw) for path in files for raw in [path.read_bytes()]
    )
    return [path for path, content in contents if any(value.encode() in content for value in SECRETS.values())]


def test_each_phase_gets_its_own_and_the_evidence_has_neither(project):
    command = 'echo "agent:$SEARCH_LOGIN:$JUDGE_LOGIN"; echo $SEARCH_LOGIN | gzip > /logs/agent/a.gz; touch /app/done'
    words = [*tiny.set_up(project, 1, command), *NAMES]
    project.write(
        "tasks/t00/tests/test.sh", 'echo "judge:$JUDGE_LOGIN:$SEARCH_LOGIN"; echo 1 > /logs/verifier/reward.txt'
    )
    assert "SEARCH_LOGIN is not set" in project.refusal("report", *words)
    project.run("report", *words, env=SECRETS)
    said = project.run("logs", *words).stdout
    assert "agent:[redacted]***********:\n" in said and "judge:[redacted]****************:\n" in said
    assert leaks(project) == []


def test_the_evidence_of_a_killed_worker_is_masked_too(project):
    words = [*tiny.set_up(project, 1, "echo $SEARCH_LOGIN; sleep 60"), *NAMES]
    with project.start("trials", *words, env=SECRETS) as controller:
        logs = "runs/.state/workers/*/evidence/jobs/*/*/agent/harness.log"
        wait_for(lambda: any(path.stat().st_size for path in project.folder.glob(logs)))
        controller.kill()
    [pid] = project.folder.glob("runs/.state/workers/*/worker.pid")
    os.kill(int(pid.read_text()), signal.SIGKILL)
    wait_for(lambda: "collected" in project.run("prune", env=SECRETS).stdout)
    assert ("[redacted]" in project.run("logs", *words).stdout, leaks(project)) == (True, [])


@given(st.integers(-30, 30), st.sampled_from(["hunter2", "[redacted]x-longer"]))
def test_a_secret_is_masked_in_place_across_a_blocks_edge(tmp_path_factory, offset, secret):
    folder = tmp_path_factory.mktemp("masked")
    before, after = b"." * (2**20 + offset), b"." * 40
    (folder / "log").write_bytes(before + secret.encode() + after)
    assert list(Redactor([secret], 6).mask_folder(folder)) == ["log"]
    assert (folder / "log").read_bytes() == before + b"[redacted]".ljust(len(secret), b"*")[: len(secret)] + after


def test_a_secret_is_masked_in_a_folder_that_the_agent_closed(tmp_path):
    for mode in (0o000, 0o100, 0o400):
        (tmp_path / f"agent/{mode}").mkdir(parents=True)
        (tmp_path / f"agent/{mode}/log").write_text("hunter2")
        (tmp_path / f"agent/{mode}/log").chmod(0o400)
        (tmp_path / f"agent/{mode}").chmod(mode)
    code = "from fhbuild.store.redaction import *; print(len(Redactor(['hunter2'], 6).mask_folder(Path.cwd())))"

    # In a user namespace with no map, even root is held to a file's mode.
    assert subprocess.check_output(["unshare", "--user", sys.executable, "-c", code], cwd=tmp_path) == b"3\n"
