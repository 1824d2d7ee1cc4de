"""Each protocol by its name."""

import json

from fhbuild.protocols.chat import ChatMeter, completion, completion_events
from fhbuild.protocols.messages import MessagesMeter, message_document, message_events
from fhbuild.protocols.meter import Meter
from fhbuild.protocols.responses import ResponsesMeter, response_document, response_events
from fhbuild.protocols.wire import Turn
from fhbuild.records.ledger import Protocol
from fhbuild.records.values import Json

METERS: dict[Protocol, type[Meter]] = {"chat": ChatMeter, "responses": ResponsesMeter, "messages": MessagesMeter}


def render(protocol: Protocol, request: Json, turn: Turn) -> tuple[str, list[bytes]]:
    """The reply's content type and its pieces."""
    whole, events = {
        "chat": (completion, completion_events),
        "responses": (response_document, response_events),
        "messages": (message_document, message_events),
    }[protocol]
    reply = {"model": request.get("model"), **whole(turn)}
    if not request.get("stream"):
        return "application/json", [json.dumps(reply).encode()]
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events(reply, request)
    ]
    if protocol == "chat":
        lines.append("data: [DONE]\n\n")
    return "text/event-stream", [line.encode() for line in lines]
