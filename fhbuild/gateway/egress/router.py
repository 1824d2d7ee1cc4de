"""Answers a trial's look-ups and carries its connections, as far as the policy allows. No TLS is opened.

Each allowed name is given an address of its own, so the address that a client dials says which name it meant.
"""

import asyncio
import resource
import socket
import struct
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

from fhbuild.gateway.egress.onward import CHUNK_BYTES, Destination, Streams, is_behind_proxy, resolve
from fhbuild.gateway.egress.packets import TYPE_A, TYPE_AAAA, Attempt, Question
from fhbuild.gateway.journal import Journal
from fhbuild.gateway.policy import HostPolicy
from fhbuild.records.ledger import HostRequest, Phase
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import now
from fhbuild.sandbox import network_wiring
from fhbuild.sandbox.network import GATEWAY, NAMES_RANGE, Endpoint, Uplink

Peers = Mapping[str, Mapping[str, str]]
"""For the address of each of a task's services: the names of the others that it can reach, and their addresses."""

MAX_OPEN = 4096
"""Of look-ups and connections together. Past it, packets are dropped, and their senders try again."""
_SPARE_FILES = 256
_NAMES = ip_network(NAMES_RANGE)
_HANDSHAKE_SECONDS = 10.0
_SO_ORIGINAL_DST = 80
_BROKEN = (OSError, EOFError, asyncio.LimitOverrunError)


class Router:
    def __init__(self, policy: HostPolicy, log: Journal, phase: Callable[[], Phase]) -> None:
        self.policy, self._log, self._phase = policy, log, phase
        self._free_addresses = (str(each) for each in _NAMES.hosts() if str(each) != GATEWAY)
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._lately_refused: deque[str] = deque(maxlen=64)
        self._attempts: set[tuple[Endpoint, Endpoint]] = set()
        self._expected: defaultdict[Endpoint, list[asyncio.Future[Streams]]] = defaultdict(list)
        self._tasks: set[asyncio.Task[None]] = set()
        self._listeners: list[asyncio.Server] = []
        self._sockets: list[socket.socket] = []

    async def attach(self, namespace: int) -> None:
        """Give a sandbox its network, until `close`. `namespace` is a descriptor of its network namespace."""
        await self.serve(await network_wiring.connect(namespace, self.policy.ports()), {})

    async def serve(self, uplink: Uplink, peers: Peers) -> None:
        loop = asyncio.get_running_loop()
        self._sockets += [uplink.resolver, *uplink.gate]
        loop.add_reader(uplink.resolver, self._hear_question, uplink.resolver, peers)
        if uplink.gate:
            attempts, sender = uplink.gate
            loop.add_reader(attempts, self._hear_attempt, attempts, sender)
        for listener in uplink.listeners:
            server = await asyncio.start_server(self._accept, sock=listener, backlog=1024, limit=CHUNK_BYTES)
            self._listeners.append(server)

    async def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        while self._sockets:
            with self._sockets.pop() as each:
                asyncio.get_running_loop().remove_reader(each)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _has_room(self) -> bool:
        """A worker that ran out of files could not write its ledger, and the agent would have won another try."""
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return len(self._tasks) < min(MAX_OPEN, (files - _SPARE_FILES) // 2)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _record(self, host: str, port: int | None, allowed: bool) -> None:
        request = HostRequest(at=now(), phase=self._phase(), host=host, port=port, allowed=allowed)
        self._log.append_some((request.phase, allowed), request)

    # Names

    def _hear_question(self, resolver: socket.socket, peers: Peers) -> None:
        with suppress(OSError):
            query, asker = resolver.recvfrom(512)
            if (question := Question.read(query)) and self._has_room():
                self._start(self._answer(resolver, asker, question, peers.get(asker[0], {})))

    async def _answer(self, resolver: socket.socket, asker: Endpoint, asked: Question, own: Mapping[str, str]) -> None:
        address = own.get(asked.name) or await self._look_up(asked)
        with suppress(OSError):
            resolver.sendto(asked.answer(address), asker)

    async def _look_up(self, question: Question) -> str | None:
        name = self.policy.real_name(question.name)
        # Neither is a host: servers ask for the name of an address as they start, and apt for _http._tcp.HOST.
        if name.endswith(".arpa") or (name.startswith("_") and question.kind not in (TYPE_A, TYPE_AAAA)):
            return None
        allowed = self.policy.allows_name(self._phase(), name)
        # Only an allowed name is looked up: a look-up is itself a way out.
        if allowed and (is_behind_proxy(name) or await resolve(name)):
            if name not in self._addresses and (address := next(self._free_addresses, None)):
                self._addresses[name], self._names[address] = address, name
            return self._addresses.get(name)
        if question.kind != TYPE_AAAA or name not in self._lately_refused:  # Clients ask for both kinds at once.
            self._lately_refused.append(name)
            self._record(name, None, allowed)
        return None

    # Connections

    def _hear_attempt(self, attempts: socket.socket, sender: socket.socket) -> None:
        with suppress(OSError):
            attempt = Attempt.read(attempts.recv(1500))
            if attempt and not attempt.is_tcp:
                self._record(self._host_at(attempt.target), attempt.target[1], allowed=False)
                sender.sendto(attempt.refusal(), attempt.source)
            elif attempt and (attempt.source, attempt.target) not in self._attempts and self._has_room():
                self._attempts.add((attempt.source, attempt.target))
                self._start(self._admit(attempt, sender))

    async def _admit(self, attempt: Attempt, sender: socket.socket) -> None:
        """The handshake waits until the host has answered, so a client's `connect` fails where it would anywhere."""
        far = None
        try:
            destination = await self._judge(attempt.target)
            if not destination.depends_on_protocol:
                far = await destination.dial()
            near = await self._shake_hands(attempt, sender)
        except _BROKEN:
            if far:
                far[1].close()
            with suppress(OSError):
                sender.sendto(attempt.refusal(), attempt.source)
            return
        finally:
            self._attempts.discard((attempt.source, attempt.target))
        await self._carry(near, destination, far)

    async def _shake_hands(self, attempt: Attempt, sender: socket.socket) -> Streams:
        accepted: asyncio.Future[Streams] = asyncio.Future()
        self._expected[attempt.target].append(accepted)
        try:
            sender.sendto(attempt.repeated(), (GATEWAY, 0))
            return await asyncio.wait_for(accepted, _HANDSHAKE_SECONDS)
        finally:
            self._expected[attempt.target].remove(accepted)
            if not self._expected[attempt.target]:
                del self._expected[attempt.target]

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        target = _dialled(writer.get_extra_info("socket"))
        if waiting := next((each for each in self._expected.get(target, ()) if not each.done()), None):
            waiting.set_result((reader, writer))
        elif self._has_room():
            self._start(self._admit_accepted((reader, writer), target))
        else:
            _reset(writer)

    async def _admit_accepted(self, near: Streams, target: Endpoint) -> None:
        """A connection that passed no gate: one to a lent port, or any on a kernel with no nftables."""
        try:
            destination = await self._judge(target)
        except PermissionError:
            _reset(near[1])
        else:
            await self._carry(near, destination, None)

    def _host_at(self, target: Endpoint) -> str:
        return self._names.get(target[0]) or self.policy.lent_ports().get(target, target[0])

    async def _judge(self, target: Endpoint) -> Destination:
        """Logs the request, and raises PermissionError if it is refused."""
        host, port = self._host_at(target), target[1]
        is_nobodys = host == target[0] and ip_address(host) in _NAMES
        allowed = not is_nobodys and self.policy.allows(self._phase(), host, port)
        addresses = await resolve(host) if allowed else []
        allowed = allowed and all(self.policy.allows_address(host, port, each) for each in (host, *addresses))
        self._record(host, port, allowed)
        if not allowed:
            raise PermissionError(host)
        return Destination(host, port, addresses)

    async def _carry(self, near: Streams, destination: Destination, far: Streams | None) -> None:
        def check(data: bytes) -> bytes:
            """A connection ends with the phase that allowed it."""
            still_allowed = self.policy.allows(self._phase(), destination.host, destination.port)
            if not still_allowed or self.policy.greets_provider(data):
                raise PermissionError(destination.host)
            return data

        with closing(near[1]):
            try:
                said = b""
                if destination.depends_on_protocol:
                    far, said = await destination.dial_for(near)
                far = far or await destination.dial()
                with closing(far[1]):
                    far[1].write(check(said))
                    async with asyncio.TaskGroup() as both_ways:
                        both_ways.create_task(_pump(near[0], far[1], check))
                        both_ways.create_task(_pump(far[0], near[1], check))
            except* _BROKEN:
                _reset(near[1])


def _dialled(connection: socket.socket) -> Endpoint:
    """Where the client meant to go, before any rule turned it to us."""
    try:
        port, address = struct.unpack("!2xH4s8x", connection.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
    except OSError:
        own: Endpoint = connection.getsockname()
        return own
    return socket.inet_ntoa(address), port


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, check: Callable[[bytes], bytes]) -> None:
    while data := await reader.read(CHUNK_BYTES):
        writer.write(check(data))
        await writer.drain()
    if writer.can_write_eof():
        with suppress(OSError):  # That side has gone, and what it sent before is still to be passed on.
            writer.write_eof()
    else:
        writer.close()


def _reset(writer: asyncio.StreamWriter) -> None:
    """An orderly close would pass for the end of a download."""
    with suppress(OSError):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


@asynccontextmanager
async def build_egress(manifest: Manifest, allowed_hosts: Iterable[str], log: Path) -> AsyncIterator[Router]:
    """For an image's build. As under Docker it reaches any outside host, but this machine only by name."""
    router = Router(HostPolicy(manifest, allowed_hosts, None), Journal(log, lambda abort: None), lambda: "setup")
    try:
        yield router
    finally:
        await router.close()
