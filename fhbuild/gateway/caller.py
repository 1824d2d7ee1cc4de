"""The harness's side of a call: what it sent beside the body, and the way back to it."""

from contextlib import suppress

from aiohttp import web
from attrs import define

from fhbuild.gateway.upstream import Headers, end_to_end
from fhbuild.records.ledger import ForeignProtocol

MAX_UNREAD_BYTES = 64 << 20
"""A harness that leaves more than this of a reply unread is cut off."""
_KEY_PARAMETERS = ("key", "api_key", "api-key")
_UNTRANSLATED_HEADERS = ("anthropic-", "openai-", "x-goog-", "content-type", "accept")


@define
class Caller:
    http: web.BaseRequest
    """What the reply is written to: the harness's own request, or the translator's."""
    harness: web.BaseRequest
    translated_from: ForeignProtocol | None = None
    failure: str | None = None
    """How the provider failed the call, from the moment that it shows."""

    @property
    def headers(self) -> Headers:
        """The harness's own, also through the translator, so that its session keeps its cache."""
        headers = end_to_end(self.harness.headers.items())
        if not self.translated_from:
            return headers
        kept = [(name, value) for name, value in headers if not name.lower().startswith(_UNTRANSLATED_HEADERS)]
        return [*kept, ("Content-Type", "application/json")]

    @property
    def query(self) -> str:
        """Without a key, which would be the stub, or one that an agent made up."""
        parts = self.http.rel_url.raw_query_string.split("&")
        return "&".join(part for part in parts if part.partition("=")[0].lower() not in _KEY_PARAMETERS)


class Outlet:
    """A reply's way to the harness. Writing never waits or fails.

    The provider's reply is read to its end whatever the harness does: its usage comes last, and a harness that stops
    reading must not make the provider look stalled.
    """

    def __init__(self, http: web.BaseRequest, status: int, headers: Headers) -> None:
        self._http = http
        self.response = web.StreamResponse(status=status, headers=headers)
        if http.transport:
            http.transport.set_write_buffer_limits(high=2 * MAX_UNREAD_BYTES)

    async def write(self, chunk: bytes) -> None:
        transport = self._http.transport
        if transport is None or transport.is_closing():
            return
        if transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            transport.abort()
            return
        with suppress(ConnectionError):
            if not self.response.prepared:
                await self.response.prepare(self._http)
            await self.response.write(chunk)

    def break_off(self) -> None:
        if self._http.transport:
            self._http.transport.close()


def is_closed(http: web.BaseRequest) -> bool:
    return http.transport is None or http.transport.is_closing()


def error_response(status: int, message: str) -> web.Response:
    """In a shape that the clients of all three protocols read."""
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return web.json_response(
        {"type": "error", "error": {"type": kind, "message": f"fhbuild: {message}"}}, status=status
    )
