"""One admitted call: relayed as it arrives, and read on the way."""

import json
import re
import time
from collections.abc import Callable

import aiohttp
from aiohttp import web
from attrs import define, evolve, field

from fhbuild.gateway.caller import Caller, Outlet, error_response, is_closed
from fhbuild.gateway.faults import MAX_READ_CHARACTERS, ProviderError, is_refusal
from fhbuild.gateway.health import Health, Wait
from fhbuild.gateway.upstream import Headers, Reply, Upstream
from fhbuild.protocols.chat import UsageEventFilter
from fhbuild.protocols.meter import Meter
from fhbuild.protocols.request import ModelRequest
from fhbuild.protocols.table import METERS
from fhbuild.records.ledger import Call, Fault, Outcome
from fhbuild.records.values import excerpt
from fhbuild.store.redaction import Redactor

MAX_ERROR_BYTES = 1 << 20
_ABOUT_A_ROUTE = re.compile(r"\b(route|endpoint|path|url)\b", re.IGNORECASE)


class UsageOptionRejected(Exception):
    """The provider does not know `stream_options`, which the gateway added. The harness has been told nothing."""


@define(eq=False)
class Exchange:
    caller: Caller
    request: ModelRequest
    call: Call
    """Pending until the exchange ends."""
    errors: Redactor
    answers: Redactor
    health: Health
    was_served: bool
    """Whether the provider has already answered a call of this protocol."""
    hides_usage: bool
    """The gateway asked for the stream's usage, and the harness may not expect the event that carries it."""
    on_end: Callable[[Exchange], None]
    meter: Meter = field(init=False)
    _wait: Wait = field(init=False)
    _began: float = field(factory=time.monotonic, init=False)
    _status: int | None = field(default=None, init=False)
    _start_of_reply: bytes = field(default=b"", init=False)

    def __attrs_post_init__(self) -> None:
        self.meter = METERS[self.request.protocol](self.call.stream)
        self._wait = Wait(self.call.stream)

    @property
    def wait(self) -> Wait:
        self._wait.is_abandoned = is_closed(self.caller.harness)
        return self._wait

    async def run(self, upstream: Upstream) -> web.StreamResponse:
        try:
            async with upstream.send(self.request, self.caller.query, self.caller.headers) as reply:
                self._status = reply.status
                return await (self._relay(reply) if reply.status < 300 else self._relay_error(reply))
        except (aiohttp.ClientError, OSError) as error:
            problem = self.errors.text(f"the provider was not reached ({_described(error)})")
            self.end("rejected", problem, "passing")
            return error_response(502, problem)
        except ValueError as error:  # A header that HTTP cannot carry.
            problem = self.errors.text(f"the call cannot be sent ({error})")
            self.end("rejected", problem, "request")
            return error_response(400, problem)

    def end(self, outcome: Outcome, problem: str | None = None, fault: Fault | None = None) -> None:
        """Only the first ending counts."""
        if self.call.outcome != "pending":
            return
        self.call = evolve(
            self.call,
            outcome=outcome,
            status=self._status,
            seconds=round(time.monotonic() - self._began, 6),
            usage=self.meter.usage,
            usage_problem=self.meter.usage_problem,
            raw_usage=self.meter.raw_usage or None,
            tool_calls=self.meter.tool_calls,
            fault=fault,
            error=problem and excerpt(" ".join(self.errors.text(problem).split())),
        )
        if fault:
            self.caller.failure = self.call.error
        self.on_end(self)

    async def _relay(self, reply: Reply) -> web.StreamResponse:
        streamed = reply.content_type == "text/event-stream" or (self.call.stream and "json" not in reply.content_type)
        meter = self.meter = METERS[self.request.protocol](streamed)
        outlet = Outlet(self.caller.http, reply.status, self._redacted_headers(reply))
        await outlet.write(b"")
        usage_filter = UsageEventFilter() if self.hides_usage and streamed else None
        try:
            async for chunk in self.answers.stream(reply.chunks):
                generated = meter.characters
                meter.feed(chunk)
                if meter.characters > generated:
                    self.health.hear_content(self._wait)
                elif len(self._start_of_reply) < MAX_READ_CHARACTERS:
                    self._start_of_reply += chunk[:MAX_READ_CHARACTERS].lstrip()
                if meter.error is not None:
                    self.caller.failure = json.dumps(meter.error, ensure_ascii=False)
                if meter.closed:
                    # Before the harness sees the last event, so that its next call finds this one paid for.
                    self._end_as_metered()
                await outlet.write(usage_filter.feed(chunk) if usage_filter else chunk)
        except (aiohttp.ClientError, OSError) as error:
            self._end_as_metered(f"the reply broke off ({_described(error)})")
            outlet.break_off()
        else:
            self._end_as_metered()
            await outlet.write(usage_filter.finish() if usage_filter else b"")
        return outlet.response

    def _end_as_metered(self, break_off: str | None = None) -> None:
        meter = self.meter
        if not meter.closed:
            meter.finish()
        is_empty = not (meter.characters or meter.usage or meter.tool_calls)
        start = self._start_of_reply.decode(errors="replace") if is_empty else ""
        if meter.error is not None:
            problem = json.dumps(meter.error, ensure_ascii=False)
            self.end("rejected" if is_empty else "cut", problem, self._fault(200, meter.error))
        elif is_empty and is_refusal(start):
            self.end("rejected", f"HTTP {self._status}: {start}", self._fault(200, start))
        elif is_empty and meter.complete and not meter.stop:
            self.end("cut", f"the reply had no content, ending or usage: {start}", "passing")
        elif meter.complete and not break_off:
            self.end("served")
        else:
            self.end("cut", break_off or f"the reply ended before it was complete: {start}".rstrip(": "), "passing")

    async def _relay_error(self, reply: Reply) -> web.Response:
        body = bytearray()
        async for chunk in self.errors.stream(reply.chunks):
            body += chunk
            if len(body) > MAX_ERROR_BYTES:
                break
        if reply.status < 400:
            advice = "a redirect, which the key must not follow; set provider.base_url to the final address"
            self.end("rejected", problem := f"HTTP {reply.status}: {advice}", "lasting")
            return error_response(502, problem)
        words = body.decode(errors="replace")
        if self.hides_usage and reply.status in (400, 422) and re.search("stream_options|include_usage", words):
            self.end("rejected", f"HTTP {reply.status}: {words}")
            raise UsageOptionRejected
        has_retry_after = any(name.lower().startswith("retry-after") for name, _ in reply.headers)
        fault = self._fault(reply.status, words, has_retry_after=has_retry_after)
        self.end("rejected", f"HTTP {reply.status}{self._route_advice(reply.status, words)}: {words}", fault)
        return web.Response(status=reply.status, headers=self._redacted_headers(reply), body=body)

    def _fault(self, status: int, error: object, *, has_retry_after: bool = False) -> Fault:
        sent = [self.request.body, self.caller.headers, self.caller.http.query_string]
        return ProviderError(status, error, sent).fault(
            self.call.model or "", has_retry_after=has_retry_after, was_served=self.was_served
        )

    def _route_advice(self, status: int, words: str) -> str:
        if self.was_served or not (status in (404, 405, 501) or _ABOUT_A_ROUTE.search(words)):
            return ""
        if self.request.protocol == "chat":
            return " (check provider.base_url and provider.model)"
        return f" (if the provider has no {self.request.protocol} route, set provider.protocols=[chat] to translate)"

    def _redacted_headers(self, reply: Reply) -> Headers:
        redactor = self.answers if reply.status < 300 else self.errors
        return [(name, redactor.text(value)) for name, value in reply.headers]


def _described(error: Exception) -> str:
    # The text of this kind of error has the URL of the host's proxy, login included.
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{type(error).__name__}: {error.status} {error.message}"
    return f"{type(error).__name__}: {error}"
