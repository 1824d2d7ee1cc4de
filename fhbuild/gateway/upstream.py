"""The seam between the relay and whatever answers a model call, with the provider and the rehearsal on its far side."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

import aiohttp
from attrs import frozen
from yarl import URL

from fhbuild.gateway.policy import outer_proxy, tls_settings
from fhbuild.gateway.rehearsal import Rehearsal
from fhbuild.protocols.request import ModelRequest
from fhbuild.records.manifest import Provider
from fhbuild.records.tries import Observation

Headers = list[tuple[str, str]]

TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30)
"""None on reading: `health` judges a silence, and does not take keep-alives for life."""
ONE_HOP_HEADERS = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "host"),
    *("proxy-authorization", "proxy-connection", "content-length", "content-encoding", "accept-encoding"),
    *("authorization", "x-api-key", "api-key", "x-goog-api-key", "set-cookie", "location"),
    # These choose an account, so with them an agent could have the key refused.
    *("openai-organization", "openai-project"),
}


def end_to_end(headers: Iterable[tuple[str, str]]) -> Headers:
    """All other headers pass, since cache affinity, and so cost, depends on them."""
    return [(name, value) for name, value in headers if name.lower() not in ONE_HOP_HEADERS]


@frozen
class Reply:
    status: int
    headers: Headers
    content_type: str
    chunks: AsyncIterator[bytes]


class Upstream(Protocol):
    """Whatever answers a model call."""

    def send(self, request: ModelRequest, query: str, headers: Headers) -> AbstractAsyncContextManager[Reply]:
        """The reply, which can be read until the block ends."""

    def end_agent_phase(self) -> Sequence[Observation]:
        """Called as each agent phase ends. Returns what it saw in that phase that bears on the score."""
        return ()

    async def close(self) -> None:
        return


class ProviderUpstream(Upstream):
    """The provider, called with the real key."""

    def __init__(self, provider: Provider, secret: str) -> None:
        base = (provider.base_url or "").rstrip("/")
        urls = {"chat": f"{base}/chat/completions", "responses": f"{base}/responses", "messages": provider.messages_url}
        self._urls = {protocol: str(URL(url)) for protocol, url in urls.items()}
        self._proxy = outer_proxy(URL(base))
        self._uses_tls = any(url.startswith("https:") for url in self._urls.values())
        self._own_headers = [("Authorization", f"Bearer {secret}"), ("Accept-Encoding", "identity")]
        self._session: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def send(self, request: ModelRequest, query: str, headers: Headers) -> AsyncIterator[Reply]:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls_settings() if self._uses_tls else True),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept"),
            timeout=TIMEOUT,
        )
        url = URL(self._urls[request.protocol] + (f"?{query}" if query else ""), encoded=True)
        async with self._session.post(
            url, data=request.raw, headers=headers + self._own_headers, proxy=self._proxy, allow_redirects=False
        ) as response:
            passed = end_to_end(response.headers.items())
            yield Reply(response.status, passed, response.content_type, response.content.iter_any())

    async def close(self) -> None:
        if self._session:
            await self._session.close()


@frozen
class RehearsalUpstream(Upstream):
    rehearsal: Rehearsal

    @asynccontextmanager
    async def send(self, request: ModelRequest, query: str, headers: Headers) -> AsyncIterator[Reply]:
        content_type, pieces = self.rehearsal.answer(request.protocol, request.body, request.tools)

        async def chunks() -> AsyncIterator[bytes]:
            for piece in pieces:
                yield piece

        yield Reply(200, [("Content-Type", content_type)], content_type, chunks())

    def end_agent_phase(self) -> Sequence[Observation]:
        known = len(self.rehearsal.observations)
        self.rehearsal.end_agent_phase()
        return self.rehearsal.observations[known:]
