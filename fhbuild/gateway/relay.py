"""The model routes: which calls are admitted, and what each one does to the ledger, the budget and the trial."""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from attrs import evolve

from fhbuild.errors import SetupError
from fhbuild.gateway.admission import read_body, read_request
from fhbuild.gateway.caller import Caller, error_response
from fhbuild.gateway.clock import AgentClock
from fhbuild.gateway.exchange import Exchange, UsageOptionRejected
from fhbuild.gateway.health import Health, Wait
from fhbuild.gateway.journal import Journal
from fhbuild.gateway.rules import with_body, with_rules, with_usage_asked
from fhbuild.gateway.spending import Spending
from fhbuild.gateway.transcript import Recorder
from fhbuild.gateway.translator.bridge import TranslationFailed, Translator, TranslatorDied
from fhbuild.gateway.translator.request import ForeignRequest, as_plain_chat
from fhbuild.gateway.upstream import Upstream
from fhbuild.protocols.request import ModelRequest, Refusal
from fhbuild.records.ledger import LEDGER, Call, Phase, Protocol
from fhbuild.records.manifest import Manifest
from fhbuild.records.reservation import Reservation
from fhbuild.records.tries import Abort, Observation, now
from fhbuild.records.values import excerpt
from fhbuild.store.redaction import Redactor

SHORTEST_KEY_IN_ERRORS = 4
"""No model writes an error, so there even a placeholder key can be masked."""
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
        transcript: Recorder,
    ) -> None:
        self.stub = f"fh-stub-{secrets.token_hex(16)}"
        self.spending = Spending(manifest)
        self.clock = AgentClock()
        self.turns = 0
        self.observations: list[Observation] = []
        self._provider, self._upstream, self._phase, self._on_abort = manifest.provider, upstream, phase, on_abort
        self._redactors = Redactor([secret], SHORTEST_KEY_IN_ERRORS), Redactor([secret])
        self._health = Health(manifest.provider.outage_seconds)
        self._ledger = Journal(evidence / LEDGER, self.abort)
        self._transcript = transcript
        self._translator = Translator(manifest.provider.wire_model, evidence, self.clock, self._answering)
        self._ids = itertools.count(1)
        self._open: dict[Exchange, Reservation] = {}
        self._handlers: set[asyncio.Task[web.StreamResponse]] = set()
        self._served: set[Protocol | None] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._asks_for_usage = True
        self._aborted = self._closing = False

    @property
    def translator_used(self) -> str | None:
        return self._translator.used

    def abort(self, abort: Abort | None) -> None:
        """The first reason stands."""
        if abort and not self._aborted:
            self._aborted = True
            self._on_abort(abort)

    def begin_agent_phase(self, limit_seconds: float) -> None:
        self._health.begin_agent_phase(limit_seconds)

    def end_agent_phase(self, *, timed_out: bool) -> None:
        self.observations += self._upstream.end_agent_phase()
        if self._translator.is_starting and not self._served:
            self.abort(Abort(kind="setup", detail="the harness gave up its first call while the translator started"))
        self._look_for_stalls()
        self._health.end_agent_phase([exchange.wait for exchange in self._open], timed_out=timed_out)
        self._take_verdict(timed_out=timed_out)

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        return await self._answering(Caller(http, http))

    def _answering(self, caller: Caller) -> Awaitable[web.StreamResponse]:
        """In a task of its own, which `close` can wait for or end."""
        handler = asyncio.create_task(self._answer(caller))
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)
        return handler

    async def close(self) -> None:
        self._closing = True
        # A trial that is still in its agent phase was stopped from outside, and should spend no more.
        ran_its_course = not self._aborted and self._phase() != "agent"
        if ran_its_course and self._handlers:
            await asyncio.wait(self._handlers, timeout=DRAIN_SECONDS)
            while not self._aborted and any(self._health.may_yet_stall(exchange.wait) for exchange in self._open):
                await asyncio.wait(self._handlers, timeout=SLOWEST_WATCH_SECONDS)
        for exchange in list(self._open):
            exchange.end("cut", "the trial ended first")
        tasks = [*self._handlers, *filter(None, [self._watcher])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._translator.close()
        await self._upstream.close()
        self._transcript.close()
        self.observations += self._transcript.observations
        self._take_verdict(timed_out=False)

    async def _answer(self, caller: Caller) -> web.StreamResponse:
        provider, path = self._provider, excerpt(caller.harness.path)
        call = Call(id=0, started_at=now(), outcome="pending", path=path, translated_from=caller.translated_from)
        try:
            asked = await self._read(caller)
            request = asked.request if isinstance(asked, ForeignRequest) else with_rules(asked, provider)
            call = evolve(call, **request.facts())
            if not provider.any_model:
                request.check_model(provider)
            request.check_tools(provider)
            self._check_open()
            if isinstance(asked, ForeignRequest):
                call = evolve(call, protocol=None, translated_from=asked.protocol)
                asked.check(provider)
                return await self._translate(caller, asked, call)
            if self._asks_for_usage and (asking := with_usage_asked(request)) is not request:
                try:
                    return await self._send(caller, asking, call, hides_usage=True)
                except UsageOptionRejected:
                    response = await self._send(caller, request, call, hides_usage=False)
                    if response.status < 300:  # Else the error may only have quoted the request.
                        self._asks_for_usage = False
                    return response
            return await self._send(caller, request, call, hides_usage=False)
        except Refusal as refusal:
            refused = evolve(call, outcome="refused", status=refusal.status, refusal=refusal.reason, error=str(refusal))
            self._ledger.append_some(refusal.reason, evolve(refused, id=next(self._ids)))
            return error_response(refusal.status, str(refusal))

    async def _read(self, caller: Caller) -> ModelRequest | ForeignRequest:
        if not caller.translated_from:
            return await read_request(caller.http, self.stub, self._provider)
        request = ModelRequest.parse("chat", await read_body(caller.http))
        return with_body(request, as_plain_chat(request.body, self._provider.wire_model))

    async def _translate(self, caller: Caller, request: ForeignRequest, call: Call) -> web.StreamResponse:
        """The call is metered when it comes back as chat. Only one that fails in the translator is recorded here."""
        try:
            return await self._translator.answer(caller.http, request)
        except TranslatorDied as error:
            self.abort(Abort(kind="worker_died", detail=str(error)))
            return error_response(502, str(error))
        except (SetupError, TranslationFailed) as error:
            # Once an agent has been served, asking for a translator that cannot start gains it no second sample.
            if isinstance(error, SetupError) and not self._served:
                self.abort(Abort(kind="setup", detail=str(error)))
            call = evolve(call, id=next(self._ids), outcome="rejected", fault="request", error=excerpt(str(error)))
            self._ledger.append_some("untranslated", call)
            self.abort(self._health.observe(call, Wait(call.stream)))
            return error_response(400, str(error))

    async def _send(
        self, caller: Caller, request: ModelRequest, call: Call, *, hides_usage: bool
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
                caller, request, call, *self._redactors, self._health, was_served, hides_usage, self._settle
            )
            self._transcript.sent(call.id, request)
            self._open[exchange] = reservation
            self._watcher = self._watcher or asyncio.create_task(self._watch())
            return await exchange.run(self._upstream)
        finally:
            self.spending.release(reservation)

    def _check_open(self) -> None:
        if self._aborted or self._closing:
            raise Refusal("ended", 400, "this trial has ended")
        if self._phase() != "agent":
            raise Refusal("phase", 400, f"the model serves the agent phase only, and this is the {self._phase()} phase")

    def _settle(self, exchange: Exchange) -> None:
        call, reservation = exchange.call, self._open.pop(exchange)
        self._ledger.append(call)
        self._transcript.ended(call.id, exchange.meter)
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
