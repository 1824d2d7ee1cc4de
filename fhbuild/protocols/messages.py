"""Anthropic's Messages."""

import json
from collections.abc import Iterator

from fhbuild.protocols.meter import Meter
from fhbuild.protocols.wire import Turn
from fhbuild.records.ledger import Usage
from fhbuild.records.values import Json, as_text, first_count, table, tables


class MessagesMeter(Meter):
    def _read(self, event: Json) -> None:
        self._read_usage(table(event.get("message")).get("usage"))
        self._read_usage(event.get("usage"))
        started = [(event.get("index"), table(event.get("content_block")))]
        for position, block in [*enumerate(tables(event.get("content"))), *started]:
            self._count(block)
            if as_text(block.get("type")).endswith("tool_use"):
                arguments = json.dumps(block["input"], ensure_ascii=False) if block.get("input") else ""
                self._read_tool_call(position, block.get("name"), block.get("id"), arguments)
        delta = table(event.get("delta"))
        self._count(delta)
        if "partial_json" in delta:
            self._read_tool_call(event.get("index"), None, None, delta["partial_json"])
        self.closed = self.closed or event.get("type") == "message_stop"
        self.complete = self.complete or self.closed or bool(delta.get("stop_reason"))

    def _normalized(self) -> Usage:
        raw = self.raw_usage
        fresh = first_count(raw.get("input_tokens"))
        read = first_count(raw.get("cache_read_input_tokens"))
        written = first_count(raw.get("cache_creation_input_tokens"))
        return Usage(
            input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
            cached_tokens=read,
            cache_write_tokens=written,
            output_tokens=first_count(raw.get("output_tokens")),
            reasoning_tokens=first_count(table(raw.get("output_tokens_details")).get("thinking_tokens")),
        )


def message_document(turn: Turn) -> Json:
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


def message_events(reply: Json, request: Json) -> Iterator[Json]:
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
