"""Process 1 of a room: it starts and ends commands, and reaps what they leave."""

import _signal as signals  # type: ignore[import-not-found]
import _socket as sockets
import ctypes
import marshal
import os
import resource
import select
import time

from .kernel import call, kill, processes, read, reply
from .memory import enforce_memory
from .users import become_user

MESSAGE_BYTES = 1 << 20
WATCH_SECONDS = 0.1
END, COUNT = b"end", b"count"
THREADS_COLUMN = 17
TIOCSCTTY = 0x540E
PR_SET_SECCOMP, SECCOMP_MODE_FILTER, INSTRUCTION_BYTES = 22, 2, 8


class Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def living() -> dict[int, tuple[int, int]]:
    """The parent and the session of each process that has not ended."""
    found = {int(name): read(f"/proc/{name}/stat").rpartition(b")")[2].split() for name in processes()}
    # One whose first thread alone has ended also shows as a zombie.
    alive = {process: row for process, row in found.items() if row and (row[0] != b"Z" or row[THREADS_COLUMN] != b"1")}
    return {process: (int(row[1]), int(row[3])) for process, row in alive.items()}


class RoomInit:
    def __init__(
        self,
        channel: sockets.socket,
        shell: str,
        system_calls: bytes,
        cgroups: list[int],
        memory: int | None,
        memory_folders: list[int],
        process_limit: int | None,
    ) -> None:
        self.channel, self.shell, self.system_calls = channel, shell, system_calls
        self.cgroups, self.process_limit = cgroups, process_limit
        self.memory, self.memory_folders = memory, memory_folders
        self.command = 0
        self.role = ""
        self.spared: set[int] = set()
        """The sessions of the task's own services."""
        self.next_watch = 0.0

    def serve(self) -> None:
        woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signals.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signals.signal(signals.SIGCHLD, lambda *_: None)
        while True:
            ready = select.select([self.channel.fileno(), woken], [], [], WATCH_SECONDS if self.memory else None)[0]
            if woken in ready:
                os.read(woken, 4096)
            if self.channel.fileno() in ready and not self.obey():
                return
            self.reap()
            if self.memory and time.monotonic() >= self.next_watch:
                enforce_memory(self.memory, self.memory_folders)
                self.next_watch = time.monotonic() + WATCH_SECONDS

    def obey(self) -> bool:
        """Act on a message: END, COUNT, or a command with its output or all its streams. False: the channel closed."""
        message, rights, _, _ = self.channel.recvmsg(MESSAGE_BYTES, sockets.CMSG_SPACE(12), sockets.MSG_CMSG_CLOEXEC)
        if message == END:
            self.end_command()
        elif message == COUNT:
            reply(self.channel, self.count_services())
        elif message:
            streams = memoryview(rights[0][2]).cast("i").tolist()
            self.start(message, streams)
            for stream in streams:
                os.close(stream)
        return bool(message)

    def start(self, message: bytes, streams: list[int]) -> None:
        script, variables, folder, user, self.role = marshal.loads(message)
        self.command = os.fork()
        if self.command:
            return
        try:
            self.confine(streams if len(streams) > 1 else [os.open("/dev/null", os.O_RDONLY), streams[0], streams[0]])
            os.chdir(folder if os.path.isdir(folder) else "/")
            home = "/root" if user is None else become_user(user)
            os.execve(self.shell, ["bash", "-c", script], {"HOME": home, **variables})
        except (OSError, ValueError, OverflowError) as error:
            os.write(streams[-1], f"the command could not be started: {error}\n".encode())
        finally:
            os._exit(126)

    def confine(self, streams: list[int]) -> None:
        os.setsid()
        for cgroup in self.cgroups:
            os.write(cgroup, b"0")
        if self.process_limit:
            hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
            limit = self.process_limit if hard == resource.RLIM_INFINITY else min(hard, self.process_limit)
            resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for target, source in enumerate(streams):
            os.dup2(source, target)
        if os.isatty(0):
            call("ioctl", 0, TIOCSCTTY, 0)
        for number in (signals.SIGPIPE, signals.SIGXFSZ, signals.SIGHUP, signals.SIGQUIT):
            signals.signal(number, signals.SIG_DFL)
        if self.system_calls:
            program = Filter(len(self.system_calls) // INSTRUCTION_BYTES, self.system_calls)
            call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.byref(program), 0, 0, about="seccomp")

    def reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.command:
                    self.command, code = 0, os.waitstatus_to_exitcode(ended[1])
                    if self.role == "environment":
                        self.spared = {session for _, session in living().values()}
                    reply(self.channel, code if code >= 0 else 128 - code)
        except ChildProcessError:
            pass

    def end_command(self) -> None:
        if self.command:
            kill(self.command)  # It may not have its own group yet.
            kill(-self.command)
            self.command = 0
            if self.role == "agent":
                self.kill_all_but_services()
            reply(self.channel, None)

    def kill_all_but_services(self) -> None:
        """All are stopped first, so that none can fork out of reach."""
        kill(-1, signals.SIGSTOP)
        while doomed := [process for process, (_, session) in living().items() if session not in self.spared]:
            for process in doomed:
                kill(process)
            time.sleep(0.002)
        kill(-1, signals.SIGCONT)

    def count_services(self) -> int:
        """The living processes, but for Harbor's `sleep infinity` and those that wait for it."""
        alive = living()
        own = (process for process, (_, session) in alive.items() if session in self.spared)
        waiting = next((each for each in own if read(f"/proc/{each}/cmdline") == b"sleep\0infinity\0"), 0)
        while waiting in alive:
            waiting = alive.pop(waiting)[0]
        return len(alive)
