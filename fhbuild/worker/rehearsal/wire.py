"""One model turn as each protocol puts it on the wire, streamed or whole."""

import json
from collections.abc import Iterator
from typing import Any

from attrs import field, frozen

from fhbuild.records.ledger import Protocol, Usage

Json = dict[str, Any]


@frozen(kw_only=True)
class Turn:
    """Either text or one tool call."""

    number: int
    usage: Usage
    text: str = ""
    tool: str | None = None
    arguments: Json = field(factory=dict)

    @property
    def call_id(self) -> str:
        return f"call_{self.number:06}"


def render(protocol: Protocol, request: Json, turn: Turn) -> tuple[str, list[bytes]]:
    """The reply's content type and its pieces."""
    whole, events = {
        "chat": (_completion, _completion_events),
        "responses": (_response, _response_events),
        "messages": (_message, _message_events),
    }[protocol]
    reply = {"model": request.get("model"), **whole(turn)}
    if not request.get("stream"):
        return "application/json", [json.dumps(reply).encode()]
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events(reply, request)
    ]
    return "text/event-stream", [line.encode() for line in lines] + [b"data: [DONE]\n\n"] * (protocol == "chat")


def _openai_usage(usage: Usage, input_key: str, output_key: str) -> Json:
    return {
        input_key: usage.input_tokens,
        f"{input_key}_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        output_key: usage.output_tokens,
        f"{output_key}_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": (usage.input_tokens or 0) + (usage.output_tokens or 0),
    }


def _completion(turn: Turn) -> Json:
    message: Json = {"role": "assistant", "content": turn.text or None}
    if turn.tool:
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        message["tool_calls"] = [{"index": 0, "id": turn.call_id, "type": "function", "function": function}]
    return {
        "id": f"chatcmpl-{turn.number}",
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if turn.tool else "stop"}],
        "usage": _openai_usage(turn.usage, "prompt_tokens", "completion_tokens"),
    }


def _completion_events(reply: Json, request: Json) -> Iterator[Json]:
    chunk = reply | {"object": "chat.completion.chunk", "usage": None}
    [choice] = reply["choices"]
    yield chunk | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]}
    last = chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    match request:
        case {"stream_options": {"include_usage": True}}:
            yield last
            yield chunk | {"choices": [], "usage": reply["usage"]}
        case _:
            # Unasked, as the real providers send it; such a client may not expect a chunk with no choice.
            yield last | {"usage": reply["usage"]}


def _response(turn: Turn) -> Json:
    item: Json = {"id": f"item_{turn.number}", "status": "completed"}
    if turn.tool:
        arguments = json.dumps(turn.arguments)
        item |= {"type": "function_call", "call_id": turn.call_id, "name": turn.tool, "arguments": arguments}
    else:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [part]}
    return {
        "id": f"resp_{turn.number}",
        "object": "response",
        "created_at": 0,
        "status": "completed",
        "output": [item],
        "usage": _openai_usage(turn.usage, "input_tokens", "output_tokens"),
    }


def _response_events(reply: Json, request: Json) -> Iterator[Json]:
    [item] = reply["output"]
    place = {"item_id": item["id"], "output_index": 0}
    if item["type"] == "function_call":
        empty: Json = {"arguments": ""}
        content = [
            ("function_call_arguments.delta", place | {"delta": item["arguments"]}),
            ("function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}),
        ]
    else:
        empty, [part], place = {"content": []}, item["content"], place | {"content_index": 0}
        content = [
            ("content_part.added", place | {"part": part | {"text": ""}}),
            ("output_text.delta", place | {"delta": part["text"], "logprobs": []}),
            ("output_text.done", place | {"text": part["text"], "logprobs": []}),
            ("content_part.done", place | {"part": part}),
        ]
    events: list[tuple[str, Json]] = [
        ("created", {"response": reply | {"status": "in_progress", "output": [], "usage": None}}),
        ("output_item.added", {"output_index": 0, "item": item | empty | {"status": "in_progress"}}),
        *content,
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": reply}),
    ]
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _message(turn: Turn) -> Json:
    usage = turn.usage
    read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    call = {"type": "tool_use", "id": turn.call_id, "name": turn.tool, "input": turn.arguments}
    return {
        "id": f"msg_{turn.number}",
        "type": "message",
        "role": "assistant",
        "content": [call if turn.tool else {"type": "text", "text": turn.text}],
        "stop_reason": "tool_use" if turn.tool else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": (usage.input_tokens or 0) - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        },
    }


def _message_events(reply: Json, request: Json) -> Iterator[Json]:
    [block] = reply["content"]
    if block["type"] == "tool_use":
        start, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
    opening: Json = reply | {"content": [], "stop_reason": None, "usage": reply["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "content_block_start", "index": 0, "content_block": start}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
    yield {"type": "message_stop"}
