"""The model routes: which calls are admitted, and what each one does to the ledger, the budget and the trial."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from attrs import evolve

from fhbuild.gateway.clock import AgentClock
from fhbuild.gateway.exchange import Exchange, UsageOptionRejected, error_response
from fhbuild.gateway.health import Health
from fhbuild.gateway.journal import Journal
from fhbuild.gateway.rules import with_usage_asked
from fhbuild.gateway.spending import Spending
from fhbuild.gateway.transcript import Recorder
from fhbuild.gateway.upstream import Upstream
from fhbuild.protocols.request import ModelRequest, Refusal
from fhbuild.records.ledger import LEDGER, Call, Phase, Protocol
from fhbuild.records.manifest import Manifest
from fhbuild.records.reservation import Reservation
from fhbuild.records.tries import Abort, Observation, now
from fhbuild.records.values import excerpt
from fhbuild.store.redaction import Redactor

ROUTES: dict[str, Protocol] = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "messages"}
SHORTEST_KEY_IN_ERRORS = 4
"""No model writes an error, so there even a placeholder key can be masked."""
MAX_REQUEST_BYTES = 64 << 20
SLOWEST_WATCH_SECONDS = 1.0
DRAIN_SECONDS = 30.0
"""How long the end of a trial waits for calls that outlived the harness, so that their cost is known."""


class Relay:
    def __init__(
        self,
        manifest: Manifest,
        upstream: Upstream,
        evidence: Path,
        secret: str,
        phase: Callable[[], Phase],
        on_abort: Callable[[Abort], None],
        transcript: Recorder | None = None,
    ) -> None:
        self.transcript = transcript or Recorder(evidence, Redactor([]), "", keeps=False)
        self.stub = f"fh-stub-{secrets.token_hex(16)}"
        self.spending = Spending(manifest)
        self.clock = AgentClock()
        self.translator_used: str | None = None
        self.turns = 0
        self.observations: list[Observation] = []
        self._provider, self._upstream, self._phase, self._on_abort = manifest.provider, upstream, phase, on_abort
        self._redactors = Redactor([secret], SHORTEST_KEY_IN_ERRORS), Redactor([secret])
        self._health = Health(manifest.provider.outage_seconds)
        self._ledger = Journal(evidence / LEDGER, self.abort)
        self._ids = itertools.count(1)
        self._open: dict[Exchange, Reservation] = {}
        self._handlers: set[asyncio.Task[web.StreamResponse]] = set()
        self._served: set[Protocol | None] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._asks_for_usage = True
        self._aborted = self._closing = False

    def abort(self, abort: Abort | None) -> None:
        """The first reason stands."""
        if abort and not self._aborted:
            self._aborted = True
            self._on_abort(abort)

    def begin_agent_phase(self, limit_seconds: float) -> None:
        self._health.begin_agent_phase(limit_seconds)

    def end_agent_phase(self, *, timed_out: bool) -> None:
        self.observations += self._upstream.end_agent_phase()
        self._look_for_stalls()
        self._health.end_agent_phase([exchange.wait for exchange in self._open], timed_out=timed_out)
        self._take_verdict(timed_out=timed_out)

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        handler = asyncio.create_task(self._answer(http))
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)
        return await handler

    async def close(self) -> None:
        self._closing = True
        # A trial that is still in its agent phase was stopped from outside, and should spend no more.
        ran_its_course = not self._aborted and self._phase() != "agent"
        if ran_its_course and self._handlers:
            await asyncio.wait(self._handlers, timeout=DRAIN_SECONDS)
        for exchange in list(self._open):
            exchange.end("cut", "the trial ended first")
        tasks = [*self._handlers, *filter(None, [self._watcher])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._upstream.close()
        self.transcript.close()
        self.observations += self.transcript.observations
        self._take_verdict(timed_out=False)

    async def _answer(self, http: web.BaseRequest) -> web.StreamResponse:
        call = Call(id=0, started_at=now(), outcome="pending", path=excerpt(http.path))
        try:
            request = await self._read(http)
            call = evolve(call, **request.facts())
            request.check_model(self._provider)
            request.check_tools(self._provider)
            self._check_open()
            if self._asks_for_usage and (asking := with_usage_asked(request)) is not request:
                try:
                    return await self._send(http, asking, call, hides_usage=True)
                except UsageOptionRejected:
                    self._asks_for_usage = False
            return await self._send(http, request, call, hides_usage=False)
        except Refusal as refusal:
            refused = evolve(call, outcome="refused", status=refusal.status, refusal=refusal.reason, error=str(refusal))
            self._ledger.append_some(refusal.reason, evolve(refused, id=next(self._ids)))
            return error_response(refusal.status, str(refusal))

    async def _send(
        self, http: web.BaseRequest, request: ModelRequest, call: Call, *, hides_usage: bool
    ) -> web.StreamResponse:
        """Reserve the call's cost, write it down, and only then pass it on."""
        reservation = self.spending.reservation(len(request.raw), call.max_output_tokens)
        try:
            self.abort(await self.spending.reserve(reservation))
            self._check_open()
            call = evolve(call, id=next(self._ids), started_at=now())
            self._ledger.append(call)
            if self._aborted:
                return error_response(400, "the call cannot be recorded, so it was not sent")
            was_served = request.protocol in self._served
            exchange = Exchange(
                http, request, call, *self._redactors, self._health, was_served, hides_usage, self._settle
            )
            self.transcript.sent(call.id, request)
            self._open[exchange] = reservation
            self._watcher = self._watcher or asyncio.create_task(self._watch())
            return await exchange.run(self._upstream)
        finally:
            self.spending.release(reservation)

    async def _read(self, http: web.BaseRequest) -> ModelRequest:
        if http.headers.get("Upgrade", "").lower() == "websocket":
            # On any other status, Codex tries six more times before it falls back.
            raise Refusal("path", 426, "the gateway serves no WebSocket; use POST")
        if http.method != "POST" or http.path not in ROUTES:
            raise Refusal("path", 404, f"the gateway serves only POST to {', '.join(ROUTES)}")
        offered = (http.headers.get(name, "").rpartition(" ")[2] for name in ("Authorization", "x-api-key", "api-key"))
        if not any(key.isascii() and secrets.compare_digest(key, self.stub) for key in offered):
            raise Refusal("key", 401, "send $FH_API_KEY as the key; it is different in each trial")
        if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
            http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        raw = bytearray()
        try:
            async for chunk in http.content.iter_any():
                raw += chunk
                if max(len(raw), http.content_length or 0) > MAX_REQUEST_BYTES:
                    raise Refusal("body", 413, f"the body is larger than {MAX_REQUEST_BYTES >> 20} MiB")
        except (ConnectionError, web.RequestPayloadError):
            raise Refusal("body", 400, "the body was cut short, or is not in its stated encoding") from None
        return ModelRequest.parse(ROUTES[http.path], bytes(raw))

    def _check_open(self) -> None:
        if self._aborted or self._closing:
            raise Refusal("ended", 400, "this trial has ended")
        if self._phase() != "agent":
            raise Refusal("phase", 400, f"the model serves the agent phase only, and this is the {self._phase()} phase")

    def _settle(self, exchange: Exchange) -> None:
        call, reservation = exchange.call, self._open.pop(exchange)
        self._ledger.append(call)
        self.transcript.ended(call.id, exchange.meter)
        if call.outcome == "served":
            self.turns += 1
            self._served.add(call.protocol)
        self.abort(self._health.observe(call, exchange.wait))
        if call.outcome == "rejected":
            self.spending.release(reservation)
        else:
            self.abort(self.spending.settle(reservation, call.usage, exchange.meter.characters))

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(min(SLOWEST_WATCH_SECONDS, max(self._health.stall_seconds / 20, 0.01)))
            self._look_for_stalls()

    def _look_for_stalls(self) -> None:
        for exchange in list(self._open):
            if stall := self._health.stall_of(exchange.wait, is_last_look=False):
                self.abort(stall)
                exchange.end("cut", stall.detail, "passing")

    def _take_verdict(self, *, timed_out: bool) -> None:
        verdict = self._health.verdict(timed_out=timed_out)
        if isinstance(verdict, Observation):
            self.observations.append(verdict)
        else:
            self.abort(verdict)
