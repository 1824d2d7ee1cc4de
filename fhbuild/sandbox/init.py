"""The program that makes a sandbox, and is process 1 of each of its rooms.

A room is a PID and a mount namespace. All rooms share one root folder and one network. Each is nested in the one
before it, so it cannot see, signal or trace that one's processes. A room ends when its channel closes.

This runs as a fresh `python -I -S`, so it holds none of the worker's memory. It starts once a trial, which is why
it imports so little, and it imports nothing after entering a root that the harness can write.
"""

import _signal as signals  # type: ignore[import-not-found]
import _socket as sockets
import ctypes
import fcntl
import marshal
import os
import resource
import select
import sys
import time

Mounts = list[tuple[str | None, str, bool]]
"""The source (None for an empty folder in memory), the target, and whether it is writable."""
RoomPlan = tuple[int, Mounts, list[str], int | None, int | None]
"""The channel, the mounts, the cgroup files to join, and the bytes and processes that no cgroup caps."""

NEW_MOUNT, NEW_UTS, NEW_IPC, NEW_USER, NEW_PID, NEW_NET = 1 << 17, 1 << 26, 1 << 27, 1 << 28, 1 << 29, 1 << 30
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219}
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH, AT_RECURSIVE = -100, 0x100, 0x1000, 0x8000
OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH, MNT_DETACH = 1, 4, 2
READ_ONLY, NO_SUID, NO_DEV, NO_EXEC, MS_REC, MS_PRIVATE = 1, 2, 4, 8, 1 << 14, 1 << 18
PR_SET_DUMPABLE, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 4, 24, 38
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}
MESSAGE_BYTES = 1 << 20
WATCH_SECONDS = 0.1

libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object, about: str = "") -> int:
    encoded = (os.fsencode(each) if isinstance(each, str) else each for each in arguments)
    result: int = getattr(libc, function)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in encoded))
    if result < 0:
        raise OSError(f"{about or function}: {os.strerror(ctypes.get_errno())}")
    return result


def write(path: str, text: str) -> None:
    with open(path, "wb") as file:
        file.write(text.encode())


def reply(channel: sockets.socket, message: object, *descriptors: int) -> None:
    rights = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in descriptors)
    channel.sendmsg([marshal.dumps(message)], [(sockets.SOL_SOCKET, sockets.SCM_RIGHTS, rights)] if rights else [])  # type: ignore[arg-type]


def enter_namespaces(has_network: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    call("unshare", NEW_USER | NEW_PID | NEW_IPC | NEW_UTS | (0 if has_network else NEW_NET))
    write("/proc/self/setgroups", "deny")
    write("/proc/self/uid_map", f"0 {user} 1")
    write("/proc/self/gid_map", f"0 {group} 1")
    # In a user namespace of its own, a process would have capabilities again.
    write("/proc/sys/user/max_user_namespaces", "0")
    sockets.sethostname("sandbox")
    if keyctl := KEYCTL.get(os.uname().machine):
        libc.syscall(keyctl, 1, None)  # Leaves the user's session keyring, where the kernel has keyrings.
    call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for capability in range(64):  # We keep ours; whatever we execute gets none.
        libc.prctl(PR_CAPBSET_DROP, ctypes.c_long(capability), 0, 0, 0)
    os.umask(0o022)


def open_loopback() -> int:
    """Returns a listening socket, which stays in this network wherever it is passed."""
    write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    listener = sockets.socket()
    fcntl.ioctl(listener, SIOCSIFFLAGS, b"lo".ljust(16, b"\0") + IFF_UP.to_bytes(2, sys.byteorder) + bytes(22))
    listener.bind(("127.0.0.1", 0))
    listener.listen(1024)
    return listener.detach()


def clone_mount(path: str, flags: int = 0) -> int:
    return call("syscall", OPEN_TREE, AT_FDCWD, path, OPEN_TREE_CLONE | AT_RECURSIVE | flags, about=path)


def attach(clone: int, path: str) -> None:
    call("syscall", MOVE_MOUNT, clone, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH, about=path)
    os.close(clone)


def make_read_only(descriptor: int, path: str, flags: int) -> None:
    attributes = (ctypes.c_uint64 * 4)(READ_ONLY | NO_SUID)
    call("syscall", MOUNT_SETATTR, descriptor, path, flags, attributes, 32, about="mount_setattr")


def pin(path: str) -> None:
    """A mount point cannot be renamed or removed, so one room cannot swap what another's paths lead to."""
    attach(clone_mount(path, AT_SYMLINK_NOFOLLOW), path)


def make_mount_point(path: str, is_folder: bool) -> None:
    if os.path.islink(path):
        raise OSError(f"{path} is a link, where the sandbox needs a folder or file of its own")
    if is_folder:
        os.makedirs(path, exist_ok=True)
    elif not os.path.exists(path):
        write(path, "")


def mount_all(clones: list[int | None], mounts: Mounts) -> None:
    """Into the current folder."""
    fixed = set()
    for clone, (source, target, is_writable) in zip(clones, mounts, strict=True):
        parts = target.strip("/").split("/")
        for parent in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
            if parent not in fixed:
                make_mount_point(parent, True)
                pin(parent)
                fixed.add(parent)
        path = "/".join(parts)
        make_mount_point(path, source is None or os.path.isdir(source))
        fixed.add(path)
        if clone is None:
            call("mount", "tmpfs", path, "tmpfs", NO_SUID | NO_DEV, "mode=755,size=1g", about=target)
            continue
        if not is_writable:
            make_read_only(clone, "", AT_EMPTY_PATH | AT_RECURSIVE)
        attach(clone, path)


def enter_root(root: str, links: list[str], mounts: Mounts) -> None:
    call("unshare", NEW_MOUNT)
    call("mount", None, "/", None, MS_REC | MS_PRIVATE, None)
    clones = [clone_mount(source) if source else None for source, _, _ in mounts]
    pin(root)
    os.chdir(root)
    for link in links:
        pin(link)
    mount_all(clones, mounts)
    for name, target in DEVICE_LINKS.items():
        os.symlink(target, f"dev/{name}")
    call("mount", "devpts", "dev/pts", "devpts", NO_SUID | NO_EXEC, "newinstance,ptmxmode=0666", about="/dev/pts")
    # Read-only, since the host's root needs no capability to write /proc/sys.
    call("mount", "proc", "proc", "proc", READ_ONLY | NO_SUID | NO_DEV | NO_EXEC, None, about="/proc")
    call("pivot_root", ".", ".")
    call("umount2", ".", MNT_DETACH)
    os.chdir("/")


def kilobytes(process: str, file: str, keys: tuple[bytes, ...]) -> int:
    try:
        with open(f"/proc/{process}/{file}", "rb") as lines:
            return sum(int(line.split()[1]) for line in lines if line.startswith(keys))
    except OSError:
        return 0


def enforce_memory(limit: int) -> None:
    """Kills the largest process, as the kernel would. The second measure is exact for shared pages, but slow."""
    processes = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    for file, keys in (("status", (b"RssAnon", b"RssShmem")), ("smaps_rollup", (b"Pss_Anon", b"Pss_Shmem"))):
        sizes = {name: kilobytes(name, file, keys) for name in processes}
        if sum(sizes.values()) << 10 <= limit:
            return
    kill(int(max(sizes, key=sizes.__getitem__)))


def kill(process: int) -> None:
    libc.kill(process, signals.SIGKILL)  # It may have ended already.


class Room:
    def __init__(self, channel: sockets.socket, cgroups: list[int], memory: int | None, processes: int | None) -> None:
        self.channel, self.cgroups, self.memory, self.processes = channel, cgroups, memory, processes
        self.command = 0
        self.deadline = 0.0
        self.kills_all = False
        self.next_watch = 0.0

    def serve(self) -> None:
        woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signals.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signals.signal(signals.SIGCHLD, lambda *_: None)
        while True:
            wait = max(0.0, min(self.deadline - time.monotonic(), WATCH_SECONDS)) if self.command else WATCH_SECONDS
            ready = select.select([self.channel.fileno(), woken], [], [], wait)[0]
            if woken in ready:
                os.read(woken, 4096)
            if self.channel.fileno() in ready and not self.start():
                return
            self.reap()
            self.enforce()

    def start(self) -> bool:
        message, rights, _, _ = self.channel.recvmsg(MESSAGE_BYTES, sockets.CMSG_SPACE(4), sockets.MSG_CMSG_CLOEXEC)
        if not message:
            return False
        script, variables, folder, seconds, self.kills_all = marshal.loads(message)
        output = int.from_bytes(rights[0][2], sys.byteorder)
        self.deadline = time.monotonic() + seconds
        self.command = os.fork()
        if not self.command:
            try:
                self.become(script, variables, folder, output)
            except (OSError, ValueError) as error:
                os.write(output, f"the command could not be started: {error}\n".encode())
            os._exit(126)
        os.close(output)
        return True

    def become(self, script: str, variables: dict[str, str], folder: str, output: int) -> None:
        os.setsid()
        for cgroup in self.cgroups:
            os.write(cgroup, b"0")
        if self.processes:
            hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
            limit = self.processes if hard == resource.RLIM_INFINITY else min(hard, self.processes)
            resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for source, target in ((os.open("/dev/null", os.O_RDONLY), 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        for number in (signals.SIGPIPE, signals.SIGXFSZ, signals.SIGHUP, signals.SIGQUIT):
            signals.signal(number, signals.SIG_DFL)
        os.chdir(folder if os.path.isdir(folder) else "/")
        os.execve("/bin/bash", ["bash", "-c", script], variables)

    def reap(self, options: int = os.WNOHANG) -> None:
        try:
            while (ended := os.waitpid(-1, options))[0]:
                if ended[0] == self.command:
                    self.command, code = 0, os.waitstatus_to_exitcode(ended[1])
                    reply(self.channel, code if code >= 0 else 128 - code)
        except ChildProcessError:
            pass

    def enforce(self) -> None:
        now = time.monotonic()
        if self.command and now >= self.deadline:
            kill(-1 if self.kills_all else -self.command)
            self.command = 0
            self.reap(0 if self.kills_all else os.WNOHANG)
            reply(self.channel, None)
        if self.memory and now >= self.next_watch:
            enforce_memory(self.memory)
            self.next_watch = now + WATCH_SECONDS


def keep(root: str, links: list[str], rooms: list[RoomPlan], listeners: list[int]) -> None:
    """As process 1 of the first room."""
    (descriptor, mounts, cgroup_files, memory, processes), *inner = rooms
    if inner and not os.fork():
        os.close(descriptor)
        call("unshare", NEW_PID)
        if not os.fork():
            keep(root, links, inner, listeners)
        os._exit(0)
    for room in inner:
        os.close(room[0])
    channel = sockets.socket(fileno=descriptor)
    try:
        cgroups = [os.open(path, os.O_WRONLY) for path in cgroup_files]
        enter_root(root, links, mounts)
    except OSError as error:
        reply(channel, str(error))
        return
    reply(channel, None, *([] if inner else listeners))
    for listener in listeners:
        os.close(listener)
    Room(channel, cgroups, memory, processes).serve()


def main() -> None:
    root, links, has_network, lock, rooms = marshal.loads(sys.stdin.buffer.read())
    sys.meta_path.clear()
    signals.signal(signals.SIGINT, signals.SIG_DFL)  # Process 1 gets only the signals that it handles.
    for descriptor in (lock, *(room[0] for room in rooms)):
        os.set_inheritable(descriptor, False)
    try:
        enter_namespaces(has_network)
        listeners = [] if has_network else [open_loopback()]
    except OSError as error:
        reply(sockets.socket(fileno=rooms[0][0]), str(error))
        return
    if not os.fork():
        keep(root, links, rooms, listeners)
        return
    for descriptor in (*listeners, *(room[0] for room in rooms)):
        os.close(descriptor)
    os.wait()  # Holding the lock, which is thereby free only once every process inside is gone.
    for room in rooms:  # Also when the worker was killed, and no command comes to clear up after it.
        for path in room[2]:
            libc.rmdir(os.fsencode(os.path.dirname(path)))


def run() -> None:
    try:
        main()
    finally:
        if error := sys.exception():
            os.write(2, f"sandbox: {error!r}\n".encode())
        os._exit(0)
