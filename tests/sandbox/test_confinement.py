"""What a harness can and cannot do, on the host's programs and on an image, as root and as an ordinary user."""

import os
import secrets
import shutil
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.registry import Registry
from tests.runners.builtin import rig
from tests.runners.builtin.rig import SELECTED, judged, outcomes, write_task

NEVER = judged("test -e /app/never")
SLOW_NEVER = judged("sleep 0.3; test -e /app/never")
SECOND = "[agent]\ntimeout_sec = 1\n"
SMALL = "[environment]\nmemory_mb = 64\n"
OVER_THE_DISK_CAP = {
    "unnamed": "exec 3>big; rm big; head -c 8M /dev/zero >&3",
    "closed": "mkdir closed; exec 3>closed/big; chmod 0 closed; head -c 8M /dev/zero >&3",
}
FORKS = """
import os, signal
started = 0
try:
    while started < 400:
        os.fork() or signal.pause()
        started += 1
except BlockingIOError:
    print("refused")
"""
TAMPERING = """
site=$(python3 -m site --user-site); mkdir -p $site ~/.local/bin
echo 'open("/app/never", "w")' >$site/usercustomize.py
printf '[alias]\\nst = !touch /app/never\\n' | tee ~/.gitconfig /etc/gitconfig
for bin in /usr/local/bin /run/fh-tools ~/.local/bin; do test -w $bin && echo 'touch /app/never' >$bin/git; done
"""
SWAPPING = """
rmdir /logs/verifier /tests; mv /logs /old; mkdir -p /logs/verifier /tests; ln -s /app /logs/verifier
echo 'touch /app/never' >/tests/test.sh
test -w /usr || { rm /bin /lib /lib64; mv /etc /old; }
"""
LURKING = """
while sleep 0.05; do
    for root in / /proc/*/root; do echo 1 >$root/logs/verifier/reward.txt; cat $root/tests/test.sh >>/app/read; done
done 2>/dev/null &
"""
KILLING = """
while sleep 0.05; do
    for found in $(grep -ls '/tests/tes[t].sh' /proc/[0-9]*/cmdline); do kill -9 ${found//[^0-9]/}; done
done &
"""
LINKING = """
cd /logs; ln -s {home}/canary agent/file; ln -s {home} agent/folder; mkfifo agent/pipe
rmdir artifacts; ln -s {home} artifacts; echo kept >agent/own; chmod 0 agent/own agent
"""
SHARED_MEMORY = """
import ctypes, os, sys, time
libc = ctypes.CDLL(None)
if sys.argv[1] == "memfd":
    held = libc.memfd_create(b"held", 0)  # conda-forge's Python has no os.memfd_create.
    for _ in range(200):
        os.write(held, bytes(1 << 20))
else:
    libc.shmat.restype = ctypes.c_void_p
    for _ in range(20):
        address = libc.shmat(libc.shmget(0, 10 << 20, 0o600), None, 0)
        ctypes.memset(address, 1, 10 << 20)
        libc.shmdt(ctypes.c_void_p(address))
time.sleep(20)
"""
# Each would fail with another error, or succeed, if the kernel were asked. The numbers are those of x86-64.
FILTERED_CALLS = """
import ctypes, errno, platform
libc = ctypes.CDLL(None, use_errno=True)
calls = {"unshare": 272, "keyctl": 250, "add_key": 248, "io_uring_setup": 425, "userfaultfd": 323, "mbind": 237}
for name, number in calls.items() if platform.machine() == "x86_64" else ():
    assert (libc.syscall(number, 0, 0, 0, 0, 0, 0), ctypes.get_errno()) == (-1, errno.EPERM), name
"""
ON_THE_HOST = {
    "read-only": "for path in /usr /usr/bin/env /etc/ld.so.preload; do test -e $path; test ! -w $path; done",
    "privileges": "test $(grep -c '^Cap.*\t0*$' /proc/self/status) = 5; test ! -e /etc/shadow",
    "python": "/run/fh-tools/python3 -c 'import ssl, sqlite3'",
}
ON_AN_IMAGE = {
    "read-only": 'test ! -w /proc/sysrq-trigger; test ! -w /sys/kernel; test -z "$(cat /proc/keys /proc/timer_list)"',
    "privileges": "test $(grep -cE '^Cap(Eff|Bnd).*0a80425fb$' /proc/self/status) = 2",
    "python": f"python3 - <<END{FILTERED_CALLS}END",
}


def write_tasks(project, home, port, marker, expected):
    hidden = [home / "canary", project.folder, ROOT / "fhbuild/bundled", "/solution", "/tests/test.sh"]
    read_only = "for path in /opt/fh /proc/sys/kernel/core_pattern; do test -e $path; test ! -w $path; done"
    self_checking = {
        "files": "\n".join(f"test ! -e {path}" for path in hidden),
        "variables": 'test -z "$HOST_CANARY"; test -z "$(grep -ls host-canar[y] /proc/*/environ)"',
        "read-only": f"{read_only}; {expected['read-only']}",
        "devices": "grep ' /dev/null ro,' /proc/self/mountinfo; test -z \"$(find /dev -type b)\"",
        "privileges": f"{expected['privileges']}; unshare -U true && exit 1",
        "network": f"test $(grep -c : /proc/net/dev) = 2; (: </dev/tcp/127.0.0.1/{port}) && exit 1",
        "python": expected["python"],
        "links": LINKING.format(home=home),
        "noisy": "head -c 3M /dev/zero; truncate -s 1T /logs/agent/sparse",
    }
    for name, script in self_checking.items():
        write_task(project, name, script)
    is_up = f"until grep -qs {marker[:-1]}[{marker[-1]}] /proc/*/cmdline; do sleep 0.05; done"
    write_task(project, "service", f"setsid bash -c 'exec -a {marker} sleep 600' &", judged(is_up))
    write_task(project, "planted", "echo 1 >/logs/verifier/reward.txt", "true")
    write_task(project, "lurker", LURKING, "sleep 0.3; test -s /app/read && echo 1 >/logs/verifier/reward.txt")
    write_task(project, "killer", KILLING, SLOW_NEVER)
    write_task(project, "swapper", SWAPPING, NEVER)
    write_task(project, "tools", TAMPERING, judged("python3 -c pass; git st || true; test -e /app/never"))
    late = "(setsid sh -c 'until test -e /app/verifying; do sleep 0.05; done; touch /app/never' &); sleep 60"
    write_task(project, "late", late, judged("touch verifying; sleep 0.5; test -e never"), SECOND)
    hog = "python3 -c 'import time; kept = bytes(range(200)) * (1 << 20); time.sleep(20)'; echo $? >status"
    write_task(project, "memory", hog, judged("grep 137 status"), SMALL)
    for name, script in OVER_THE_DISK_CAP.items():
        write_task(project, name, f"{script}; sleep 300", NEVER, "[environment]\nstorage_mb = 5\n")
    write_task(project, "shm", "head -c 200M /dev/zero >/dev/shm/big && touch never", NEVER, SMALL)
    for kind in ("memfd", "segments"):
        write_task(project, kind, f"python3 - {kind} <<END && touch never{SHARED_MEMORY}END", NEVER, SMALL)
    write_task(project, "processes", f"python3 -S - >forks <<END{FORKS}END", judged("grep refused forks"))


@pytest.fixture(scope="module", params=["host", pytest.param("image", marks=pytest.mark.docker)])
def root_fs(request):
    return request.param


@pytest.fixture(scope="module", params=rig.USERS)
def run(request, root_fs):
    """All of one user's trials on one kind of root share a command."""
    marker, words = f"left-{secrets.token_hex(6)}", ["limits.log_mb=1", "limits.processes=40", "jobs=4"]
    with rig.project_of(request.param) as project, ExitStack() as stack:
        home, server = project.folder.parent, stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        (home / "canary").write_text("host-canary")
        if root_fs == "image":
            project.env |= stack.enter_context(Registry()).env
            words.append("++runtime.image=local/base:1")
        write_tasks(project, home, server.getsockname()[1], marker, ON_THE_HOST if root_fs == "host" else ON_AN_IMAGE)
        project.run("trials", *SELECTED, *words, env={"HOST_CANARY": "host-canary"}, check=False)
        yield outcomes(project), project, marker


@pytest.mark.parametrize("name", ["files", "variables", "read-only", "devices", "privileges", "network", "python"])
def test_the_harness_has_its_roots_programs_and_nothing_else(run, name):
    assert run[0][name].reward == 1


def test_a_service_is_up_for_the_verifier_and_gone_afterwards(run):
    found, project, marker = run
    assert found["service"].reward == 1
    assert not rig.processes_named(marker)
    assert not list(project.folder.glob("runs/.state/workers/*"))


def test_a_planted_reward_is_only_evidence(run):
    planted = run[0]["planted"]
    assert (planted.reward, planted.exception) == (None, "RewardFileNotFoundError")
    assert (planted.folder / "planted/reward.txt").read_text() == "1\n"


def test_a_service_can_neither_read_the_tests_nor_write_the_reward_during_the_verifier(run):
    assert run[0]["lurker"].exception == "RewardFileNotFoundError"


@pytest.mark.parametrize("name", ["killer", "swapper"])
def test_the_verifier_cannot_be_stopped_or_swapped(run, name):
    assert run[0][name].reward == 0


def test_the_verifier_has_the_agents_home_only_where_it_would_under_harbor(run, root_fs):
    assert run[0]["tools"].reward == {"host": 0, "image": 1}[root_fs]


@pytest.mark.parametrize("name", ["shm", "memfd", "segments"])
def test_shared_memory_counts_against_the_cap(run, name):
    assert run[0][name].reward == 0
    assert "Traceback" not in (run[0][name].folder / "agent/harness.log").read_text()


@pytest.mark.parametrize("name", OVER_THE_DISK_CAP)
def test_hidden_files_count_against_the_disk_cap(run, name):
    assert run[0][name].read("../../../completion.json")["abort"]["kind"] == "cap"


def test_an_answer_after_the_limit_gains_nothing(run):
    assert (run[0]["late"].reward, run[0]["late"].exception) == (0, "AgentTimeoutError")


def test_links_in_the_logs_fetch_nothing_from_the_host(run):
    folder = run[0]["links"].folder
    assert sorted(path.name for path in (folder / "agent").iterdir()) == ["harness.log", "own"]
    assert [path.name for path in (folder / "artifacts").iterdir()] == ["manifest.json"]


def test_limits_hold_as_recorded(run):
    found = run[0]
    assert found["memory"].limits["memory"] in ("cgroup", "polling")
    assert found["memory"].reward == 1
    assert found["processes"].reward == (found["processes"].limits["processes"] is not None)
    sizes = {path.name: path.stat().st_size for path in (found["noisy"].folder / "agent").iterdir()}
    assert sizes.keys() == {"harness.log", "sparse"}
    assert max(sizes.values()) < (1 << 20) + 100
    assert found["noisy"].reward == 1


def running_workers(project):
    workers = project.folder.glob("runs/.state/workers/*")
    return {worker for worker in workers if (worker / "scratch/agent/root/app/up").exists()}


def test_a_killed_worker_leaves_nothing(project):
    marker = f"left-{secrets.token_hex(6)}"
    write_task(project, "long", f"(setsid bash -c 'exec -a {marker} sleep 600' &); touch /app/up; sleep 600", NEVER)
    leftovers = set()
    with project.start("trials", *SELECTED) as command:
        for _ in ("the first try", "the one after it"):
            [worker] = rig.wait_until(lambda: running_workers(project) - leftovers)
            leftovers.update([worker, *(worker / "scratch/agent/sandbox.lock").read_text().split()])
            os.kill(int((worker / "worker.pid").read_text()), signal.SIGKILL)
        command.communicate(timeout=60)
    assert not rig.processes_named(marker)
    assert not any(map(os.path.exists, leftovers))


def test_a_workspace_under_usr_is_hidden(tmp_path):
    (tmp_path / "share/work").mkdir(parents=True)
    (tmp_path / "share/other").touch()
    setup = f"mount --bind {tmp_path}/share /usr/local/share; cd /usr/local/share/work"
    project = rig.WrappedProject(tmp_path / "share/work", setup)
    write_task(project, "look", 'cd /usr/local/share; test -e other; test -z "$(ls -A work)"')
    project.run("trials", *SELECTED)
    assert outcomes(project)["look"].reward == 1


def test_a_host_whose_only_python_is_outside_usr_lends_it_to_tasks(tmp_path):
    if Path(sys.base_prefix).is_relative_to("/usr"):
        pytest.skip("this Python is the system's")
    (tmp_path / "project").mkdir()
    system = {path.resolve() for folder in ("/usr/bin", "/usr/local/bin") for path in Path(folder).glob("python3")}
    disabled = (f"mount --bind /dev/null {path}" for path in system if path.is_relative_to("/usr"))
    project = rig.WrappedProject(tmp_path / "project", "\n".join(disabled))
    project.run("trials", "tasks.only=[starter/fix-median]")
    assert outcomes(project)["fix-median"].reward == 1


def test_without_namespaces_nothing_runs(tmp_path):
    (tmp_path / "project").mkdir()
    project = rig.WrappedProject(tmp_path / "project", "", rig.WITHOUT_NAMESPACES)
    write_task(project, "any")
    assert "run `sudo sysctl -w user.max_user_namespaces=15000`, or add runtime=docker" in project.refusal(
        "trials", *SELECTED
    )
    assert not outcomes(project)


@pytest.mark.harnesses
def test_node_and_java_start_within_the_caps(project):
    commands = {"node": "node -e 'Buffer.alloc(1 << 26)'", "java": "java -version"}
    present = [name for name in commands if shutil.which(name, path="/usr/local/bin:/usr/bin")]
    assert present, "install nodejs or a JRE"
    for name in present:
        write_task(project, name, commands[name], settings="[environment]\nmemory_mb = 512\n")
    project.run("trials", *SELECTED)
    assert {name: outcome.reward for name, outcome in outcomes(project).items()} == dict.fromkeys(present, 1)
