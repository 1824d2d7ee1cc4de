"""A sandbox as seen from outside."""

import asyncio
import fcntl
import marshal
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, Self, TextIO

from fhbuild.errors import SetupError
from fhbuild.sandbox import cgroups
from fhbuild.sandbox.cgroups import Caps
from fhbuild.sandbox.host import HostRoot
from fhbuild.sandbox.ids import no_sandbox
from fhbuild.sandbox.init.room import COUNT, END
from fhbuild.sandbox.output import Output
from fhbuild.sandbox.rootfs import Mount, RootFS, Rules
from fhbuild.sandbox.terminal import own_streams

# Imported rather than run, so that its compiled form is used.
_INIT = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); import init; init.run()"
LOCK = "sandbox.lock"
"""Held while any process of the sandbox lives. It lists the sandbox's cgroups."""
DEFAULT_LOG_BYTES = 1 << 30
MAX_MEMORY_FOLDER_MB = 1024

Role = Literal["environment", "agent", "other"]
"""When an agent's time runs out, all in its room is killed but the services that the environment's commands left."""


class Room:
    """Runs one command at a time. What a command leaves in the background stays until the sandbox closes."""

    def __init__(self, channel: socket.socket, rules: Rules, log_bytes: int) -> None:
        self._channel, self._rules, self._log_bytes = channel, rules, log_bytes
        self._outputs: list[Output] = []

    async def run(
        self,
        script: str,
        variables: Mapping[str, str],
        folder: str,
        log: Path,
        seconds: float,
        *,
        user: str | None = None,
        role: Role = "other",
        timer: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> int | None:
        """Run `script` in bash, and return its exit status. None: `timer(seconds)` ended first, and it was killed."""
        pipe, output = os.pipe()
        os.fchmod(output, 0o622)  # Any user may open it again, as /dev/stdout.
        self._outputs.append(Output(pipe, log, self._log_bytes))
        try:
            self._send(script, variables, folder, user, role, [output])
        finally:
            os.close(output)

        async def end_in_time() -> None:
            await timer(seconds)
            with suppress(OSError):
                self._channel.send(END)

        ending = asyncio.create_task(end_in_time())
        try:
            status: int | None = (await self.receive())[0]
        finally:
            ending.cancel()
        return status

    async def interact(self, script: str, variables: Mapping[str, str], folder: str, user: str | None) -> int:
        """Run `script` in bash on this process's own streams, for as long as it takes, and return its exit status."""
        with own_streams() as streams:
            self._send(script, variables, folder, user, "other", streams)
            status: int = (await self.receive())[0]
        return status

    async def has_services(self) -> bool:
        """Whether any process is alive between two commands, but for an ENTRYPOINT that only waits."""
        self._channel.send(COUNT)
        return bool((await self.receive())[0])

    def _send(
        self, script: str, variables: Mapping[str, str], folder: str, user: str | None, role: Role, streams: list[int]
    ) -> None:
        user = None if self._rules.user is None else user or self._rules.user
        command = marshal.dumps((script, {**self._rules.variables, **variables}, folder, user, role))
        try:
            socket.send_fds(self._channel, [command], streams)
        except OSError as error:
            raise SetupError(f"the sandbox did not take a command of {len(script)} characters ({error})") from None

    async def receive(self) -> tuple[Any, list[int]]:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._channel, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._channel)
        message, descriptors, _, _ = socket.recv_fds(self._channel, 1 << 16, 2, socket.MSG_CMSG_CLOEXEC)
        if not message:
            raise SetupError("the sandbox was ended from outside; run the command again")
        return marshal.loads(message), descriptors

    def finish_logs(self) -> None:
        for output in self._outputs:
            output.finish()


class Sandbox:
    """Processes and a network on a root, which outlasts it. It dies with the process that opened it.

    `views` has the extra mounts of each room, outermost first; a room cannot reach into those before it.
    """

    rooms: list[Room]
    address: tuple[str, int]
    listener: socket.socket
    """On the sandbox's own loopback, unless it has the host's network."""
    network: int
    """A descriptor of its network namespace, likewise, until it closes."""

    def __init__(
        self,
        root: RootFS,
        views: Sequence[Sequence[Mount]] = ((),),
        *,
        caps: Caps | None = None,
        log_bytes: int = DEFAULT_LOG_BYTES,
        has_network: bool = False,
    ) -> None:
        self.limits_enforced: dict[str, str | None] = {}
        self._root = root
        self._views, self._caps, self._log_bytes, self._has_network = views, caps, log_bytes, has_network
        self._closing = ExitStack()

    async def __aenter__(self) -> Self:
        pairs = [socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in self._views]
        self._channels = [near for near, _ in pairs]
        self.rooms = [Room(channel, self._root.rules, self._log_bytes) for channel in self._channels]
        try:
            self._init = self._start([far.fileno() for _, far in pairs])
        finally:
            for _, far in pairs:
                far.close()
        try:
            for room in self.rooms:
                problem, descriptors = await room.receive()
                if problem:
                    raise no_sandbox(problem)
                if descriptors:
                    self.listener, self.network = socket.socket(fileno=descriptors[0]), descriptors[1]
                    self.address = self.listener.getsockname()
                    self._closing.callback(os.close, self.network)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for channel in self._channels:
            channel.close()
        self._init.wait()
        self._closing.close()
        release(self._root.folder)
        for room in self.rooms:
            room.finish_logs()

    def _start(self, channels: list[int]) -> subprocess.Popen[bytes]:
        root, rules, system = self._root, self._root.rules, self._root.mounts()
        with (root.folder / LOCK).open("w", buffering=1) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            rooms = []
            for index, channel in enumerate(channels):
                mounts = [
                    (each.source and str(each.source.absolute()), each.target, each.is_writable)
                    for each in (*system, *self._view(index))
                ]
                rooms.append((channel, mounts, *self._cap(lock, len(channels) - index)))
            init = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _INIT],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                cwd="/",
                pass_fds=[lock.fileno(), *channels],
                start_new_session=True,
            )
            plan = {
                "root": str(root.path.absolute()),
                "links": rules.links,
                "movable": rules.movable,
                "shell": rules.shell,
                "capabilities": rules.capabilities,
                "system_calls": rules.system_calls,
                "has_network": self._has_network,
                "memory_folder_bytes": memory_folder_mb(self._caps) << 20,
                "lock": lock.fileno(),
                "rooms": rooms,
            }
            assert init.stdin
            with init.stdin as pipe:
                pipe.write(marshal.dumps(plan))
        return init

    def _view(self, index: int) -> list[Mount]:
        """An outer room's mount points are covered here too, or this room could replace them."""
        own = {mount.target for mount in self._views[index]}
        outer = (mount.target for view in self._views[:index] for mount in view)
        return [*(Mount(None, target) for target in outer if target not in own), *self._views[index]]

    def _cap(self, lock: TextIO, rooms_within: int) -> tuple[list[str], int | None, int | None]:
        """The cgroup files that a room's commands join, and the limits that its init must hold in their place."""
        if self._caps is None:
            return [], None, None
        limits = {"memory": self._caps.memory_mb << 20, "pids": self._caps.processes}
        group, joined = f"fhbuild-{secrets.token_hex(6)}", {}
        quota = {"cpu": round(self._caps.cpus * cgroups.CPU_PERIOD)} if self._caps.cpus else {}
        for controller in cgroups.controllers():
            if not (limit := (limits | quota).get(controller.name)):
                continue
            print(controller.parent / group, file=lock)
            if file := controller.cap(group, limit):
                joined[controller.name] = str(file)
        self.limits_enforced = {
            "memory": "cgroup" if "memory" in joined else "polling",
            "processes": "cgroup" if "pids" in joined else None if cgroups.is_host_root() else "rlimit",
            "cpus": "cgroup" if "cpu" in joined else None,
        }
        memory, processes = (None if name in joined else limit * rooms_within for name, limit in limits.items())
        return sorted(set(joined.values())), memory, processes


def memory_folder_mb(caps: Caps | None) -> int:
    """The size of /dev/shm and of each other folder in memory."""
    return min(caps.memory_mb, MAX_MEMORY_FOLDER_MB) if caps else MAX_MEMORY_FOLDER_MB


def release(folder: Path) -> None:
    """Wait until the sandbox in `folder` is dead, and remove its cgroups."""
    with suppress(FileNotFoundError), (folder / LOCK).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for group in lock.read().splitlines():
            with suppress(OSError):
                os.rmdir(group)


def require_namespaces() -> None:
    async def attempt(folder: Path) -> None:
        async with Sandbox(HostRoot(folder)) as sandbox:
            sandbox.listener.close()

    with tempfile.TemporaryDirectory(prefix="fhbuild-") as folder:
        asyncio.run(attempt(Path(folder)))
