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
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TextIO

from fhbuild.errors import SetupError
from fhbuild.sandbox import cgroups, host
from fhbuild.sandbox.cgroups import Caps
from fhbuild.sandbox.host import Interpreter, Mount
from fhbuild.sandbox.output import Output

# Imported rather than run, so that its compiled form is used.
_INIT = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); import init; init.run()"
LOCK = "sandbox.lock"
"""Held while any process of the sandbox lives. It lists the sandbox's cgroups."""
DEFAULT_LOG_BYTES = 1 << 30
_ADVICE = "it needs Linux 5.14 and unprivileged user namespaces. Allow those, or add runtime=docker"
# Only one user exists inside, so nothing can be given to another; and /usr is read-only, so pip installs in $HOME.
_VARIABLES = {"HOME": "/root", "LANG": "C.UTF-8", "TAR_OPTIONS": "--no-same-owner", "PIP_BREAK_SYSTEM_PACKAGES": "1"}


class Room:
    """Runs one command at a time. What a command leaves in the background stays until the sandbox closes."""

    def __init__(self, channel: socket.socket, log_bytes: int) -> None:
        self._channel, self._log_bytes = channel, log_bytes
        self._outputs: list[Output] = []

    async def run(
        self, script: str, variables: Mapping[str, str], folder: str, log: Path, seconds: float, kills_all: bool = False
    ) -> int | None:
        """The exit status. None: the time ran out, and the command, or all in this room, has been killed."""
        pipe, output = os.pipe()
        self._outputs.append(Output(pipe, log, self._log_bytes))
        given = {**_VARIABLES, "PATH": host.SYSTEM_PATH, **host.ca_variables(), **variables}
        try:
            socket.send_fds(self._channel, [marshal.dumps((script, given, folder, seconds, kills_all))], [output])
        except OSError as error:
            raise SetupError(f"the sandbox did not take a command of {len(script)} characters ({error})") from None
        finally:
            os.close(output)
        status: int | None = (await self.receive())[0]
        return status

    async def receive(self) -> tuple[Any, list[int]]:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._channel, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._channel)
        message, descriptors, _, _ = socket.recv_fds(self._channel, 1 << 16, 1)
        if not message:
            raise SetupError("the sandbox was ended from outside; run the command again")
        return marshal.loads(message), descriptors

    def finish_logs(self) -> None:
        for output in self._outputs:
            output.finish()


class Sandbox:
    """Its files are in `folder`/root, and outlast it. It dies with the process that opened it.

    `views` has the extra mounts of each room, outermost first; a room cannot reach into those before it.
    """

    rooms: list[Room]
    address: tuple[str, int]
    listener: socket.socket
    """On the sandbox's own loopback, unless it has the host's network."""

    def __init__(
        self,
        folder: Path,
        views: Sequence[Sequence[Mount]] = ((),),
        *,
        private: Sequence[Path] = (),
        interpreters: Sequence[Interpreter] = (),
        caps: Caps | None = None,
        log_bytes: int = DEFAULT_LOG_BYTES,
        has_network: bool = False,
    ) -> None:
        self.limits_enforced: dict[str, str | None] = {}
        self._folder, self._views, self._caps, self._log_bytes = folder.resolve(), views, caps, log_bytes
        self._private, self._interpreters, self._has_network = [*private, folder], interpreters, has_network

    @staticmethod
    def root_in(folder: Path) -> Path:
        """Make the root's skeleton, for a caller that fills it before the sandbox opens."""
        if not (folder / "root").exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Keeps others from any set-uid file made inside.
            host.lay_out(folder / "root", folder / "fixed")
        return folder / "root"

    async def __aenter__(self) -> Self:
        pairs = [socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in self._views]
        self._channels = [near for near, _ in pairs]
        self.rooms = [Room(channel, self._log_bytes) for channel in self._channels]
        try:
            self._init = self._start([far.fileno() for _, far in pairs])
        finally:
            for _, far in pairs:
                far.close()
        try:
            for room in self.rooms:
                problem, listeners = await room.receive()
                if problem:
                    raise SetupError(f"this host cannot make a sandbox ({problem}); {_ADVICE}")
                for listener in listeners:
                    self.listener = socket.socket(fileno=listener)
                    self.address = self.listener.getsockname()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for channel in self._channels:
            channel.close()
        self._init.wait()
        release(self._folder)
        for room in self.rooms:
            room.finish_logs()

    def _start(self, channels: list[int]) -> "subprocess.Popen[bytes]":
        root, fixed = self.root_in(self._folder), self._folder / "fixed"
        system = host.system_mounts(root, fixed, self._private, self._interpreters)
        with (self._folder / LOCK).open("w", buffering=1) as lock:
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
            assert init.stdin
            with init.stdin as plan:
                plan.write(marshal.dumps((str(root), host.usr_links(), self._has_network, lock.fileno(), rooms)))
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
        for controller in cgroups.controllers():
            print(controller.parent / group, file=lock)
            if file := controller.cap(group, limits[controller.name]):
                joined[controller.name] = str(file)
        self.limits_enforced = {
            "memory": "cgroup" if "memory" in joined else "polling",
            "processes": "cgroup" if "pids" in joined else None if cgroups.is_host_root() else "rlimit",
        }
        memory, processes = (None if name in joined else limit * rooms_within for name, limit in limits.items())
        return sorted(set(joined.values())), memory, processes


def release(folder: Path) -> None:
    """Wait until the sandbox in `folder` is dead, and remove its cgroups."""
    with suppress(FileNotFoundError), (folder / LOCK).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for group in lock.read().splitlines():
            with suppress(OSError):
                os.rmdir(group)


def require_namespaces() -> None:
    async def attempt(folder: Path) -> None:
        async with Sandbox(folder) as sandbox:
            sandbox.listener.close()

    with tempfile.TemporaryDirectory(prefix="fhbuild-") as folder:
        asyncio.run(attempt(Path(folder)))
