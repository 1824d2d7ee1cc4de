"""The gateway as a worker and its runner see it."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import cast
from weakref import WeakSet

from aiohttp import web
from yarl import URL

from fhbuild.gateway.egress import Router
from fhbuild.gateway.journal import Journal
from fhbuild.gateway.policy import HostPolicy, is_on_this_machine
from fhbuild.gateway.proxy import CHUNK_BYTES, Proxy, Streams
from fhbuild.gateway.rehearsal import Rehearsal
from fhbuild.gateway.relay import Relay
from fhbuild.gateway.spending import Spending
from fhbuild.gateway.transcript import Recorder
from fhbuild.gateway.upstream import ProviderUpstream, RehearsalUpstream, Upstream
from fhbuild.records.ledger import EGRESS_LOG, Phase
from fhbuild.records.task import Task
from fhbuild.records.tries import Abort, Observation, WorkerSpec
from fhbuild.store.redaction import Redactor


class Gateway:
    """One try's gateway. `on_abort` is called at most once, possibly from `close`."""

    def __init__(
        self,
        spec: WorkerSpec,
        task: Task,
        evidence: Path,
        secret: str | None,
        on_abort: Callable[[Abort], None],
        named_secrets: Iterable[str] = (),
    ) -> None:
        self.phase: Phase = "restore"
        provider, key = spec.manifest.provider, (secret or "").strip()
        upstream: Upstream = (
            RehearsalUpstream(Rehearsal(task.folder)) if provider.is_rehearsal else ProviderUpstream(provider, key)
        )
        self._model = provider.wire_model
        path = task.folder / "instruction.md"  # A task of several steps has none.
        instruction = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
        redactor = Redactor([key, *named_secrets])
        self.transcript = Recorder(evidence, redactor, instruction, keeps=spec.keeps_transcript, task_id=task.id)
        self.relay = Relay(spec.manifest, upstream, evidence, key, lambda: self.phase, on_abort, self.transcript)
        egress_log = Journal(evidence / EGRESS_LOG, self.relay.abort)
        policy = HostPolicy(spec.manifest, spec.record.allowed_hosts, task)
        self.router = Router(policy, egress_log, lambda: self.phase)
        self._proxy = Proxy(policy, egress_log, lambda: self.phase, self._dial_model_routes)
        self._model_routes: web.Server | None = None
        self._listeners: list[asyncio.Server] = []
        self._connections: WeakSet[asyncio.Transport] = WeakSet()
        self._tunnels: set[asyncio.Task[None]] = set()

    @property
    def turns(self) -> int:
        return self.relay.turns

    @property
    def observations(self) -> list[Observation]:
        return self.relay.observations

    @property
    def spending(self) -> Spending:
        return self.relay.spending

    async def serve(self, sock: socket.socket) -> None:
        """Serve the model routes and the proxy on a listening TCP or Unix socket, until `close`."""
        loop = asyncio.get_running_loop()
        self._listeners.append(await loop.create_server(lambda: _Doorway(self._route), sock=sock, backlog=1024))

    async def attach(self, namespace: int) -> None:
        """Give a sandbox its way to other hosts. `namespace` is a descriptor of its network namespace."""
        await self.router.attach(namespace)

    def allow_apt(self, sources: str) -> None:
        self.router.policy.allow_apt(sources)

    def environment(self, host: str, port: int) -> dict[str, str]:
        """The harness's variables, given the address at which it reaches one of the sockets."""
        origin = str(URL.build(scheme="http", host=host, port=port))
        return {
            "FH_BASE_URL": f"{origin}/v1",
            "FH_MESSAGES_BASE_URL": origin,
            "FH_MODEL": self._model,
            "FH_API_KEY": self.relay.stub,
        }

    def proxy_environment(self, host: str, port: int) -> dict[str, str]:
        """The verifier's variables. Clients disagree on the letter case, so both are set."""
        self._proxy.own_addresses.add((host.lower(), port))
        login = "" if is_on_this_machine(host) else f"{self._proxy.login}@"
        proxy = f"http://{login}{f'[{host}]' if ':' in host else host}:{port}"
        direct = ",".join(dict.fromkeys([host, "localhost", "127.0.0.1", "::1"]))
        variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
        return variables | {name.upper(): value for name, value in variables.items()}

    async def close(self) -> None:
        """End every call and tunnel, and write their ledger lines."""
        for listener in self._listeners:
            listener.close()
        await self.router.close()
        await self.relay.close()
        for tunnel in self._tunnels:
            tunnel.cancel()
        for transport in list(self._connections):
            transport.abort()
        await asyncio.gather(*self._tunnels, return_exceptions=True)

    def _route(self, transport: asyncio.Transport, request_line: bytes) -> asyncio.Protocol:
        self._connections.add(transport)
        if request_line.partition(b" ")[2].startswith(b"/"):
            return self._model_protocol()
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._start_tunnel)

    def _start_tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tunnel = asyncio.create_task(self._proxy.handle(reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)

    def _model_protocol(self) -> asyncio.Protocol:
        self._model_routes = self._model_routes or web.Server(self.relay.handle, access_log=None)
        return self._model_routes()

    async def _dial_model_routes(self) -> Streams:
        near, far = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(self._model_protocol, far)
        return await asyncio.open_connection(sock=near)


class _Doorway(asyncio.Protocol):
    """Reads a connection's first line, and hands the connection to whichever protocol it is for."""

    def __init__(self, route: Callable[[asyncio.Transport, bytes], asyncio.Protocol]) -> None:
        self._route = route
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if b"\n" in data or len(self._received) > CHUNK_BYTES:
            protocol = self._route(self._transport, self._received.partition(b"\n")[0])
            self._transport.set_protocol(protocol)
            protocol.connection_made(self._transport)
            protocol.data_received(self._received)
