"""Process 1 of a room: it starts and ends commands, and reaps what they leave."""

import _signal as signals  # type: ignore[import-not-found]
import _socket as sockets
import ctypes
import marshal
import os
import resource
import select
import sys
import time

from .kernel import call, kill, processes, read, reply
from .memory import enforce_memory
from .users import become_user

MESSAGE_BYTES = 1 << 20
WATCH_SECONDS = 0.1
PR_SET_SECCOMP, SECCOMP_MODE_FILTER, INSTRUCTION_BYTES = 22, 2, 8


class Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def sessions() -> dict[int, int]:
    """The session of each process that has not ended."""
    found = {int(name): read(f"/proc/{name}/stat").rpartition(b")")[2].split() for name in processes()}
    return {process: int(fields[3]) for process, fields in found.items() if fields}


class Room:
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
        """Start a command or, for a message with no pipe, end the running one. False: the channel has closed."""
        message, rights, _, _ = self.channel.recvmsg(MESSAGE_BYTES, sockets.CMSG_SPACE(4), sockets.MSG_CMSG_CLOEXEC)
        if not rights:
            if message:
                self.end_command()
            return bool(message)
        script, variables, folder, user, self.role = marshal.loads(message)
        output = int.from_bytes(rights[0][2], sys.byteorder)
        self.command = os.fork()
        if not self.command:
            try:
                self.confine(output)
                os.chdir(folder if os.path.isdir(folder) else "/")
                home = "/root" if user is None else become_user(user)
                os.execve(self.shell, ["bash", "-c", script], {"HOME": home, **variables})
            except (OSError, ValueError, OverflowError) as error:
                os.write(output, f"the command could not be started: {error}\n".encode())
            os._exit(126)
        os.close(output)
        return True

    def confine(self, output: int) -> None:
        os.setsid()
        for cgroup in self.cgroups:
            os.write(cgroup, b"0")
        if self.process_limit:
            hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
            limit = self.process_limit if hard == resource.RLIM_INFINITY else min(hard, self.process_limit)
            resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for source, target in ((os.open("/dev/null", os.O_RDONLY), 0), (output, 1), (output, 2)):
            os.dup2(source, target)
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
                        self.spared = set(sessions().values())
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
        """All are stopped first, so that none can fork out of reach. A killed one runs no more of its own code."""
        kill(-1, signals.SIGSTOP)
        for process, session in sessions().items():
            if session not in self.spared:
                kill(process)
        kill(-1, signals.SIGCONT)
