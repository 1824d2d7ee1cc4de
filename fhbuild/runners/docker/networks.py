"""A try's networks under Docker: the same as on `local`, with no bridge or firewall rule on this machine.

For each service, an empty container holds a network namespace, which the service joins. This machine's own Python
runs in the holders. That of `main` has the privileges to wire them all, and hands the gateway's sockets out.
"""

import asyncio
import json
import os
import socket
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import pyroute2
from attrs import frozen

import fhbuild
from fhbuild.errors import SetupError
from fhbuild.records.tries import Abort
from fhbuild.runners.adapter.compose import MAIN
from fhbuild.runners.docker.engine import bind, empty_image, host_python, running
from fhbuild.runners.docker.topology import Host, topology_of
from fhbuild.runners.trial import Trial
from fhbuild.sandbox.network import GATEWAY, Uplink
from fhbuild.store.files import log_tail

LOOPBACK = "127.0.0.1"
_DOOR = "/fhbuild.sock"
_WIRING_FILES = ("errors.py", "sandbox/network.py", "sandbox/network_wiring.py")
_HOLD = f"""\
import json, os, socket, sys
worker = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
worker.connect("{_DOOR}")
with socket.create_server(("{LOOPBACK}", int(sys.argv[1]))) as listener:
    socket.send_fds(worker, [b"."], [os.open("/proc/self/ns/net", os.O_RDONLY), listener.fileno()])
"""
_WIRE = """\
sys.path.append("/modules")
from fhbuild.sandbox.network import Link, Ports
from fhbuild.sandbox.network_wiring import wire
orders, namespaces, _, _ = socket.recv_fds(worker, 1 << 20, 253)
links, ports = json.loads(orders)
wire(worker, [(namespace, [Link(*each) for each in own]) for namespace, own in zip(namespaces, links)], Ports(*ports))
"""
_WAIT = "worker.recv(1)"


@frozen
class _Holder:
    name: str
    door: socket.socket
    """Where it calls the worker."""
    ended: asyncio.Task[int]


class Networks:
    """They last as long as `stack`. A separate verifier has another, with an /etc/hosts of its own."""

    model_port = 0
    """On the loopback of the agent's container. Set it beforehand to choose it."""

    def __init__(self, trial: Trial, folder: Path, log: Path, stack: AsyncExitStack) -> None:
        self._trial, self._folder, self._log, self._stack = trial, folder, log, stack
        self._image = empty_image(trial.spec.record.name)
        self._made: dict[Path, dict[str, str]] = {}
        self._count = 0

    async def of(self, context: Path) -> dict[str, str]:
        """The container that each service joins, for the folder of the task that has their Compose file."""
        if context not in self._made:
            self._made[context] = await self._make(context)
        return self._made[context]

    async def _make(self, context: Path) -> dict[str, str]:
        gateway, topology, is_agents = self._trial.gateway, topology_of(context), context.name == "environment"
        holders = [await self._start(host, self.model_port if is_agents else 0) for host in topology.hosts]
        with ExitStack() as handed_out:
            namespaces = []
            for holder in holders:
                await self._readable(holder.door, holder)
                line = self._stack.enter_context(holder.door.accept()[0])
                await self._readable(line, holder)
                namespace, listener = (
                    handed_out.enter_context(open(fd, "rb")) for fd in socket.recv_fds(line, 1, 2)[1]
                )
                namespaces.append(namespace.fileno())
            # `main` is last, so that its holder ends up back in its own namespace.
            orders = [[host.links for host in topology.hosts], gateway.router.policy.ports()]
            socket.send_fds(line, [json.dumps(orders).encode()], namespaces)
            await self._readable(line, holder)
            await gateway.router.serve(Uplink.receive(line), topology.peers)
            if is_agents:
                model_routes = socket.socket(fileno=os.dup(listener.fileno()))
                self.model_port = model_routes.getsockname()[1]
                await gateway.serve(model_routes)
        self._stack.callback(holder.ended.remove_done_callback, self._report_loss)
        holder.ended.add_done_callback(self._report_loss)
        return {name: each.name for host, each in zip(topology.hosts, holders, strict=True) for name in host.services}

    async def _start(self, host: Host, port: int) -> _Holder:
        self._count += 1
        name, door_name = f"{self._trial.spec.record.name}-network-{self._count}", f"door-{self._count}"
        door = self._stack.enter_context(_door(self._folder, door_name))
        options = ["--name", name, "--hostname", host.hostname, "--dns", GATEWAY, "--dns-search", "."]
        options += [f"--add-host={known}:{address}" for known, address in host.hosts_file]
        options += bind(self._folder / door_name, _DOOR)
        if MAIN in host.services:
            words = host_python(self._image, [*options, *_wiring_options()], _HOLD + _WIRE + _WAIT)
        else:
            words = host_python(self._image, options, _HOLD + _WAIT)
        process = await self._stack.enter_async_context(running([*words, str(port)], self._log))
        return _Holder(name, door, asyncio.create_task(process.wait()))

    async def _readable(self, line: socket.socket, holder: _Holder) -> None:
        """Waits until something has come. If the holder has ended, its last words in the log say why."""
        loop, has_come = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(line, has_come.set)
        ready = asyncio.create_task(has_come.wait())
        try:
            await asyncio.wait([ready, holder.ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            loop.remove_reader(line)
            ready.cancel()
        if not has_come.is_set() or (line is not holder.door and not line.recv(1, socket.MSG_PEEK)):
            await holder.ended
            fix = "the Docker engine must run on this machine, and see its files"
            raise SetupError(f"the trial's network could not be made ({log_tail(self._log)}); {fix}")

    def _report_loss(self, _: object) -> None:
        """No agent can reach a holder, so a trial that loses one has met the engine's trouble."""
        self._trial.abort(Abort(kind="worker_died", detail="the Docker engine ended the trial's containers"))


def _wiring_options() -> list[str]:
    package = Path(fhbuild.__file__).parent
    mounts = [word for name in _WIRING_FILES for word in bind(package / name, f"/modules/fhbuild/{name}")]
    mounts += bind(Path(pyroute2.__file__).parent, "/modules/pyroute2")
    return ["--cap-add", "NET_ADMIN", "--cap-add", "NET_RAW", "--cap-add", "SYS_ADMIN", *mounts]


def _door(folder: Path, name: str) -> socket.socket:
    door = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    descriptor = os.open(folder, os.O_PATH)
    try:
        door.bind(f"/proc/self/fd/{descriptor}/{name}")  # A socket's path may have only 107 bytes.
    finally:
        os.close(descriptor)
    door.listen()
    return door
