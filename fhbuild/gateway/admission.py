"""Reads a harness's request: its route, its key and its body."""

import re
import secrets

from aiohttp import web

from fhbuild.gateway.translator.request import ForeignRequest
from fhbuild.protocols.request import ModelRequest, Refusal
from fhbuild.records.ledger import Protocol
from fhbuild.records.manifest import Provider

ROUTES: dict[str, Protocol] = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "messages"}
MAX_REQUEST_BYTES = 64 << 20
_GEMINI_ROUTE = re.compile(r"(/v1)?/v1(alpha|beta)?/models/.+:(?P<method>generateContent|streamGenerateContent)")
_KEY_HEADERS = ("Authorization", "x-api-key", "api-key", "x-goog-api-key")


async def read_request(http: web.BaseRequest, stub: str, provider: Provider) -> ModelRequest | ForeignRequest:
    """Raises `Refusal`."""
    if http.headers.get("Upgrade", "").lower() == "websocket":
        # On any other status, Codex tries six more times before it falls back.
        raise Refusal("path", 426, "the gateway serves no WebSocket; use POST")
    gemini = _GEMINI_ROUTE.fullmatch(http.path)
    if http.method != "POST" or not (gemini or http.path in ROUTES):
        routes = ", ".join([*ROUTES, "/v1beta/models/MODEL:generateContent"])
        raise Refusal("path", 404, f"the gateway serves only POST to {routes}")
    offered = [http.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS]
    if gemini:
        offered.append(http.query.get("key", ""))
    if not any(key.isascii() and secrets.compare_digest(key, stub) for key in offered):
        raise Refusal("key", 401, "send $FH_API_KEY as the key; it is different in each trial")
    raw = await read_body(http)
    if gemini:
        # Under any model's name: Gemini's clients have Google's built in, for their side calls and sub-agents.
        return ForeignRequest.of_gemini(raw, provider.wire_model, is_streamed=gemini["method"] != "generateContent")
    protocol = ROUTES[http.path]
    request = ModelRequest.parse(protocol, raw)
    if protocol == "chat" or protocol in provider.protocols:
        return request
    return ForeignRequest(protocol, request)


async def read_body(http: web.BaseRequest) -> bytes:
    if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    raw = bytearray()
    try:
        async for chunk in http.content.iter_any():
            raw += chunk
            if max(len(raw), http.content_length or 0) > MAX_REQUEST_BYTES:
                raise Refusal("body", 413, f"the body is larger than {MAX_REQUEST_BYTES >> 20} MiB")
    except ConnectionError, web.RequestPayloadError:
        raise Refusal("body", 400, "the body was cut short, or is not in its stated encoding") from None
    return bytes(raw)
