"""The gateway as a worker and its runner see it."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from pathlib import Path

from aiohttp import web
from yarl import URL

from fhbuild.gateway.egress import Router
from fhbuild.gateway.journal import Journal
from fhbuild.gateway.policy import HostPolicy
from fhbuild.gateway.rehearsal import Rehearsal
from fhbuild.gateway.relay import Relay
from fhbuild.gateway.spending import Spending
from fhbuild.gateway.transcript import Recorder
from fhbuild.gateway.upstream import ProviderUpstream, RehearsalUpstream, Upstream
from fhbuild.records.ledger import EGRESS_LOG, Phase
from fhbuild.records.task import Task
from fhbuild.records.tries import Abort, Observation, WorkerSpec
from fhbuild.store.redaction import SHORTEST_KEY, SHORTEST_NAMED_SECRET, Redactor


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
        keys = [key] if len(key) >= SHORTEST_KEY else []
        redactor = Redactor([*keys, *named_secrets], SHORTEST_NAMED_SECRET)
        self.transcript = Recorder(evidence, redactor, instruction, keeps=spec.keeps_transcript, task_id=task.id)
        self.relay = Relay(spec.manifest, upstream, evidence, key, lambda: self.phase, on_abort, self.transcript)
        egress_log = Journal(evidence / EGRESS_LOG, self.relay.abort)
        policy = HostPolicy(spec.manifest, spec.record.allowed_hosts, task)
        self.router = Router(policy, egress_log, lambda: self.phase)
        self._model_routes: web.Server | None = None
        self._listeners: list[asyncio.Server] = []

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
        """Serve the model routes on a listening TCP or Unix socket, until `close`."""
        self._model_routes = self._model_routes or web.Server(self.relay.handle, access_log=None)
        loop = asyncio.get_running_loop()
        self._listeners.append(await loop.create_server(self._model_routes, sock=sock, backlog=1024))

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

    async def close(self) -> None:
        """End every call and connection, and write their ledger lines."""
        for listener in self._listeners:
            listener.close()
        await self.router.close()
        await self.relay.close()
        for connection in self._model_routes.connections if self._model_routes else ():
            connection.force_close()
