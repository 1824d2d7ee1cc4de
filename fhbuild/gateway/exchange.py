"""One admitted call: relayed as it arrives, and read on the way."""

import json
import time
from collections.abc import Callable

import aiohttp
from aiohttp import web
from attrs import define, evolve, field

from fhbuild.gateway.health import Fault, fault_of
from fhbuild.gateway.upstream import Reply, Upstream, end_to_end
from fhbuild.protocols.meter import Meter
from fhbuild.protocols.request import ModelRequest
from fhbuild.protocols.table import METERS
from fhbuild.records.ledger import Call, Outcome
from fhbuild.records.values import excerpt
from fhbuild.store.redaction import Redactor

MAX_ERROR_BYTES = 1 << 20


def error_response(status: int, message: str) -> web.Response:
    """In a shape that the clients of all three protocols read."""
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return web.json_response(
        {"type": "error", "error": {"type": kind, "message": f"fhbuild: {message}"}}, status=status
    )


@define(eq=False)
class Exchange:
    http: web.BaseRequest
    request: ModelRequest
    call: Call
    """Pending until the exchange ends."""
    errors: Redactor
    answers: Redactor
    on_end: Callable[["Exchange", Fault | None], None]
    meter: Meter = field(init=False)
    began: float = field(factory=time.monotonic)
    last_heard: float = field(factory=time.monotonic)
    _status: int | None = None
    _harness_is_listening: bool = True

    def __attrs_post_init__(self) -> None:
        self.meter = METERS[self.request.protocol](self.call.stream)

    async def run(self, upstream: Upstream) -> web.StreamResponse:
        query, headers = self.http.rel_url.raw_query_string, end_to_end(self.http.headers.items())
        try:
            async with upstream.send(self.request, query, headers) as reply:
                self._status = reply.status
                return await (self._relay(reply) if reply.status < 300 else self._relay_error(reply))
        except (aiohttp.ClientError, OSError, ValueError) as error:  # ValueError: a header that HTTP cannot carry.
            problem = self.errors.text(f"the provider was not reached ({_described(error)})")
            self.end("cut" if isinstance(error, aiohttp.SocketTimeoutError) else "rejected", problem, "passing")
            return error_response(502, problem)

    def end(self, outcome: Outcome, problem: str | None = None, fault: Fault | None = None) -> None:
        """Only the first ending counts."""
        if self.call.outcome != "pending":
            return
        self.call = evolve(
            self.call,
            outcome=outcome,
            status=self._status,
            seconds=round(time.monotonic() - self.began, 6),
            usage=self.meter.usage,
            raw_usage=self.meter.raw_usage or None,
            tool_calls=self.meter.tool_calls,
            error=problem and excerpt(" ".join(self.errors.text(problem).split())),
        )
        self.on_end(self, fault)

    async def _relay(self, reply: Reply) -> web.StreamResponse:
        streamed = reply.content_type == "text/event-stream" or (self.call.stream and "json" not in reply.content_type)
        self.meter = METERS[self.request.protocol](streamed)
        response = web.StreamResponse(status=reply.status, headers=self._redacted_headers(reply))
        await self._write(response, b"")
        try:
            async for chunk in self.answers.stream(reply.chunks):
                self.last_heard = time.monotonic()
                self.meter.feed(chunk)
                if self.meter.closed:
                    # Before the harness sees the last event, so that its next call finds this one paid for.
                    self._end_as_metered()
                await self._write(response, chunk)
        except (aiohttp.ClientError, OSError) as error:
            self._end_as_metered(f"the reply broke off ({_described(error)})")
            if self.http.transport:
                self.http.transport.close()
        else:
            self._end_as_metered()
        return response

    async def _write(self, response: web.StreamResponse, chunk: bytes) -> None:
        """When the harness has hung up or been killed, the reply is still read: its usage comes last."""
        if self._harness_is_listening:
            try:
                await (response.write(chunk) if response.prepared else response.prepare(self.http))
            except ConnectionError:
                self._harness_is_listening = False

    def _end_as_metered(self, break_off: str | None = None) -> None:
        meter = self.meter
        if not meter.closed:
            meter.finish()
        if meter.error is not None:
            outcome: Outcome = "cut" if meter.characters or meter.usage else "rejected"
            self.end(outcome, json.dumps(meter.error, ensure_ascii=False), fault_of(200, meter.error))
        elif meter.complete and not break_off:
            self.end("served")
        else:
            self.end("cut", break_off or "the reply ended before it was complete", "passing")

    async def _relay_error(self, reply: Reply) -> web.Response:
        body = bytearray()
        async for chunk in self.errors.stream(reply.chunks):
            body += chunk
            if len(body) > MAX_ERROR_BYTES:
                break
        self.meter = METERS[self.request.protocol](False)
        self.meter.feed(bytes(body))
        self.meter.finish()
        is_redirect = reply.status < 400
        text = "a redirect, which the key must not follow; set provider.base_url to the final address"
        problem = f"HTTP {reply.status}: {text if is_redirect else body.decode(errors='replace')}"
        self.end("rejected", problem, fault_of(reply.status, self.meter.error or {}))
        if is_redirect:
            return error_response(502, problem)
        return web.Response(status=reply.status, headers=self._redacted_headers(reply), body=body)

    def _redacted_headers(self, reply: Reply) -> list[tuple[str, str]]:
        redactor = self.answers if reply.status < 300 else self.errors
        return [(name, redactor.text(value)) for name, value in reply.headers]


def _described(error: Exception) -> str:
    # The text of this kind of error has the URL of the host's proxy, login included.
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{type(error).__name__}: {error.status} {error.message}"
    return f"{type(error).__name__}: {error}"
