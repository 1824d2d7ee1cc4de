"""The changes that the gateway makes to a request on its way to the provider."""

import json

from fhbuild.protocols.chat import asking_for_usage
from fhbuild.protocols.request import ModelRequest
from fhbuild.records.values import Json


def with_usage_asked(request: ModelRequest) -> ModelRequest:
    """The same request, if it will get its usage anyway."""
    body = asking_for_usage(request.body) if request.protocol == "chat" else None
    if body is None:
        return request
    raw = request.raw.rstrip()
    if "stream_options" in request.body or not raw.startswith(b'{"'):
        return with_body(request, body)
    # Writing a long conversation out again would cost more than all the rest of the relay.
    added = _encoded({"stream_options": body["stream_options"]})
    return ModelRequest(request.protocol, b"%b,%b" % (raw[:-1], added[1:]), body)


def with_body(request: ModelRequest, body: Json) -> ModelRequest:
    return ModelRequest(request.protocol, _encoded(body), body)


def _encoded(body: Json) -> bytes:
    # Half of a surrogate pair, as in a cut tool result, becomes JSON's own escape.
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
