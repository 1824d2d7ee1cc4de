"""The changes that the gateway makes to a request on its way to the provider."""

import json

from fhbuild.protocols.chat import asking_for_usage
from fhbuild.protocols.request import ModelRequest
from fhbuild.records.ledger import Protocol
from fhbuild.records.manifest import Provider
from fhbuild.records.values import Json, table

SIDE_CALL_TOKENS = 1024
"""A smaller cap marks a side call, such as for a title, and is kept."""
_CAP_FIELDS = {"chat": "max_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}


def with_rules(request: ModelRequest, provider: Provider) -> ModelRequest:
    """With the model, effort and output cap that the provider's settings impose. The same request, if none do."""
    body = dict(request.body)
    if provider.any_model:
        body.pop("models", None)
        body["model"] = provider.wire_model
    if effort := provider.reasoning_effort:
        _set_effort(request.protocol, body, effort)
    if provider.max_output_tokens:
        field = _CAP_FIELDS[request.protocol]
        own = body.pop("max_completion_tokens", None)
        own = body.get(field) if own is None else own
        body[field] = own if type(own) is int and own < SIDE_CALL_TOKENS else provider.max_output_tokens
    return request if body == request.body else with_body(request, body)


def _set_effort(protocol: Protocol, body: Json, effort: str) -> None:
    if protocol == "chat":
        body.pop("thinking", None)
        body.pop("reasoning", None)
        body["reasoning_effort"] = effort
    elif protocol == "responses":
        body["reasoning"] = table(body, "reasoning") | {"effort": effort}
    else:
        body["thinking"] = {"type": "adaptive"}  # Here no thinking at all is the default.
        body["output_config"] = table(body, "output_config") | {"effort": effort}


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
