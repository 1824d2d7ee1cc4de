"""Passes a harness's call through LiteLLM, and the chat call that comes out of it back to the relay."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
from aiohttp import web
from attrs import define

from fhbuild.errors import SetupError
from fhbuild.gateway.caller import Caller, Outlet, error_response, is_closed
from fhbuild.gateway.clock import AgentClock
from fhbuild.gateway.translator.process import VERSION, LiteLLM
from fhbuild.gateway.translator.request import TICKET_HEADER, ForeignRequest
from fhbuild.gateway.upstream import Reply
from fhbuild.protocols.table import render
from fhbuild.protocols.wire import Turn
from fhbuild.records.ledger import ForeignProtocol, Usage

LOG = "translator.log"
_WARM_UP = "warm-up"


class TranslationFailed(Exception):
    """LiteLLM could make nothing of a request, or of the reply to it."""


class TranslatorDied(Exception):
    pass


@define
class _Passage:
    """One call on its way through."""

    harness: web.BaseRequest
    protocol: ForeignProtocol
    refusal: web.Response | None = None
    """The provider's or the gateway's. The harness gets this, and not what LiteLLM makes of it."""
    caller: Caller | None = None

    @property
    def failure(self) -> str | None:
        """How the provider's reply went wrong. LiteLLM might give it an ending, and so pass it off as whole."""
        return self.caller.failure if self.caller else None


class Translator:
    """Does nothing until a call needs it. `relay` answers each chat call that LiteLLM makes."""

    def __init__(
        self, model: str, evidence: Path, clock: AgentClock, relay: Callable[[Caller], Awaitable[web.StreamResponse]]
    ) -> None:
        self.used: str | None = None
        """Its name and version, once it has been given a call."""
        self._model, self._clock, self._relay = model, clock, relay
        self._litellm = LiteLLM(model, evidence / LOG, self._take_translated)
        self._starting: asyncio.Task[None] | None = None
        self._passages: dict[str, _Passage] = {}

    @property
    def is_starting(self) -> bool:
        return self._starting is not None and not self._starting.done()

    async def answer(self, http: web.BaseRequest, request: ForeignRequest) -> web.StreamResponse:
        self._starting = self._starting or asyncio.create_task(self._start(request))
        await asyncio.shield(self._starting)
        if is_closed(http):
            return error_response(400, "the call was given up while the translator started")
        self.used, ticket = f"litellm {VERSION}", secrets.token_hex(16)
        passage = self._passages[ticket] = _Passage(http, request.protocol)
        outlet = None
        try:
            async with self._litellm.post(*request.for_litellm(self._model, ticket)) as reply:
                if passage.refusal is not None:
                    return passage.refusal
                if passage.failure:
                    return error_response(502, passage.failure)
                if reply.status >= 300:
                    raise TranslationFailed(f"the translator failed with HTTP {reply.status}: {await _text_of(reply)}")
                outlet = Outlet(http, reply.status, reply.headers)
                async for chunk in reply.chunks:
                    if passage.failure:
                        outlet.break_off()
                    await outlet.write(chunk)
                return outlet.response
        except (aiohttp.ClientError, OSError) as error:
            if await self._litellm.has_ended():
                raise TranslatorDied(f"the translator ended in mid-trial; see {LOG}") from None
            if outlet is None:
                raise TranslationFailed(f"the translator broke off ({type(error).__name__})") from None
            outlet.break_off()
            return outlet.response
        finally:
            del self._passages[ticket]

    async def _start(self, first: ForeignRequest) -> None:
        """LiteLLM imports for seconds more at its first call, so it gets one that never leaves this class."""
        with self._clock.paused():
            try:
                await self._litellm.start()
                async with self._litellm.post(*first.stand_in().for_litellm(self._model, _WARM_UP)) as reply:
                    await _text_of(reply)
            except (aiohttp.ClientError, OSError) as error:
                raise SetupError(f"the translator cannot be started ({error})") from None

    async def _take_translated(self, http: web.BaseRequest) -> web.StreamResponse:
        if http.headers.get(TICKET_HEADER) == _WARM_UP:
            turn = Turn(number=0, usage=Usage(input_tokens=1, output_tokens=1), text="Hi")
            content_type, pieces = render("chat", await http.json(), turn)
            return web.Response(body=b"".join(pieces), content_type=content_type)
        passage = self._passages.get(http.headers.get(TICKET_HEADER, ""))
        if passage is None or http.path != "/v1/chat/completions":
            return error_response(404, "the translator may only make the chat call that a harness asked for")
        passage.caller = Caller(http, passage.harness, passage.protocol)
        response = await self._relay(passage.caller)
        if isinstance(response, web.Response) and response.status >= 400:
            passage.refusal = web.Response(status=response.status, headers=response.headers.copy(), body=response.body)
        return response

    async def close(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        await self._litellm.close()


async def _text_of(reply: Reply) -> str:
    return b"".join([chunk async for chunk in reply.chunks]).decode(errors="replace")
