"""The program that makes a sandbox, and is process 1 of each of its rooms.

A room is a PID and a mount namespace. All rooms share one root folder and one network. Each is nested in the one
before it, so it cannot see, signal or trace that one's processes. A room ends when its channel closes.

This runs as a fresh `python -I -S`, so it holds none of the worker's memory. It starts once a trial, which is why
it imports so little, and nothing of fhbuild; and it imports nothing after entering a root that the harness can write.
"""

import _signal as signals  # type: ignore[import-not-found]
import _socket as sockets
import fcntl
import marshal
import os
import sys

from .kernel import call, libc, read, reply, write
from .mounts import Mounts, enter_root
from .room import RoomInit

HOSTNAME = "sandbox"
KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219}
PR_SET_DUMPABLE, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 4, 24, 38
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
CAP_SYS_ADMIN = 21

RoomPlan = tuple[int, Mounts, list[str], int | None, int | None]
"""The channel, the mounts, the cgroup files to join, and the bytes and processes that no cgroup caps."""


class SandboxPlan:
    """What `handle.Sandbox` sends."""

    root: str
    links: list[str]
    """In the root's top folder, to be pinned."""
    movable: list[str]
    shell: str
    capabilities: list[int]
    """Those that commands keep. With any, the sandbox has all the ids of the namespace that it starts in."""
    system_calls: bytes
    has_network: bool
    memory_folder_bytes: int
    lock: int
    rooms: list[RoomPlan]


def own_ids(kind: str) -> str:
    """A `uid` or `gid` map that gives a child namespace each of this one's ids, under the same number."""
    ranges = (line.split() for line in read(f"/proc/self/{kind}_map").decode().splitlines())
    return "".join(f"{first} {first} {count}\n" for first, _, count in ranges)


def unshare_with_one_id(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    call("unshare", flags)
    write("/proc/self/setgroups", "deny")
    write("/proc/self/uid_map", f"0 {user} 1")
    write("/proc/self/gid_map", f"0 {group} 1")


def unshare_with_all_ids(flags: int) -> None:
    """Only a process that stays outside may write a map of several ids."""
    waiting, unshared = os.pipe()
    if not (helper := os.fork()):
        os.close(unshared)
        os.read(waiting, 1)
        try:
            for kind in ("uid", "gid"):
                write(f"/proc/{os.getppid()}/{kind}_map", own_ids(kind))
        finally:
            os._exit(1 if sys.exception() else 0)
    os.close(waiting)
    try:
        call("unshare", flags)
    finally:
        os.close(unshared)
    if os.waitpid(helper, 0)[1]:
        raise OSError("its ids cannot be mapped")


def enter_namespaces(plan: SandboxPlan) -> None:
    unshare = unshare_with_all_ids if plan.capabilities else unshare_with_one_id
    network = 0 if plan.has_network else os.CLONE_NEWNET
    unshare(os.CLONE_NEWUSER | os.CLONE_NEWPID | os.CLONE_NEWIPC | os.CLONE_NEWUTS | network)
    if CAP_SYS_ADMIN not in plan.capabilities:  # In a user namespace of its own, a process would have it again.
        write("/proc/sys/user/max_user_namespaces", "0")
    sockets.sethostname(HOSTNAME)
    if keyctl := KEYCTL.get(os.uname().machine):
        libc.syscall(keyctl, 1, None)  # Leaves the user's session keyring, where the kernel has keyrings.
    os.umask(0o022)


def limit_commands(capabilities: list[int]) -> None:
    """We keep our capabilities; whatever we execute gets only these."""
    call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)
    if not capabilities:
        call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for capability in range(int(read("/proc/sys/kernel/cap_last_cap")) + 1):
        if capability not in capabilities:
            call("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0)


def open_network() -> list[int]:
    """Bring up the loopback. Returns a listening socket, which stays in this network, and the network itself."""
    write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    listener = sockets.socket()
    fcntl.ioctl(listener, SIOCSIFFLAGS, b"lo".ljust(16, b"\0") + IFF_UP.to_bytes(2, sys.byteorder) + bytes(22))
    listener.bind(("127.0.0.1", 0))
    listener.listen(1024)
    return [listener.detach(), os.open("/proc/self/ns/net", os.O_RDONLY)]


def align_process_ids() -> None:
    """Give this room's processes the ids that they have in the room outside, so that a pid file holds in both.

    Each fork here takes the next id of both rooms, so they stay in step until the outer room runs a command.
    """
    [ids] = (line.split() for line in read("/proc/self/status").splitlines() if line.startswith(b"NSpid"))
    if os.path.exists(last := "/proc/sys/kernel/ns_last_pid"):
        write(last, ids[-2].decode())


def keep(plan: SandboxPlan, rooms: list[RoomPlan], network: list[int]) -> None:
    """Be process 1 of the first of `rooms`."""
    (descriptor, mounts, cgroup_files, memory, processes), *inner = rooms
    if inner and not os.fork():
        os.close(descriptor)
        call("unshare", os.CLONE_NEWPID)
        if not os.fork():
            keep(plan, inner, network)
        os._exit(0)
    for room in inner:
        os.close(room[0])
    channel = sockets.socket(fileno=descriptor)
    try:
        if rooms is not plan.rooms:
            align_process_ids()
        cgroups = [os.open(path, os.O_WRONLY) for path in cgroup_files]
        enter_root(plan.root, plan.links, plan.movable, mounts, plan.memory_folder_bytes, bool(plan.capabilities))
        in_memory = {"/dev/shm", *(target for source, target, _ in mounts if source is None)} - {"/dev/pts"}
        folders = [os.open(path, os.O_PATH) for path in in_memory if memory and os.path.ismount(path)]
    except OSError as error:
        reply(channel, str(error))
        return
    reply(channel, None, *([] if inner else network))
    for each in network:
        os.close(each)
    RoomInit(channel, plan.shell, plan.system_calls, cgroups, memory, folders, processes).serve()


def main() -> None:
    plan = SandboxPlan()
    vars(plan).update(marshal.loads(sys.stdin.buffer.read()))
    sys.meta_path.clear()
    signals.signal(signals.SIGINT, signals.SIG_DFL)  # Process 1 gets only the signals that it handles.
    channels = [room[0] for room in plan.rooms]
    for descriptor in (plan.lock, *channels):
        os.set_inheritable(descriptor, False)
    try:
        enter_namespaces(plan)
        network = [] if plan.has_network else open_network()
        limit_commands(plan.capabilities)
    except OSError as error:
        reply(sockets.socket(fileno=channels[0]), str(error))
        return
    if not os.fork():
        keep(plan, plan.rooms, network)
        return
    for descriptor in (*network, *channels):
        os.close(descriptor)
    os.wait()  # Holding the lock, which is thereby free only once every process inside is gone.
    for room in plan.rooms:  # Also when the worker was killed, and no command comes to clear up after it.
        for path in room[2]:
            libc.rmdir(os.fsencode(os.path.dirname(path)))


def run() -> None:
    try:
        main()
    finally:
        if error := sys.exception():
            os.write(2, f"sandbox: {error!r}\n".encode())
        os._exit(0)
