"""Anthropic's Messages."""

import json
from collections.abc import Iterator
from contextlib import suppress

from fhbuild.protocols.meter import Meter, joined
from fhbuild.protocols.wire import Turn, as_written, call_block, content_block, parts_of, result_block, role_of
from fhbuild.records.transcript import Block, Message, Stop
from fhbuild.records.values import Json, as_text, table, tables

_STOPS: dict[str, Stop] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "filtered"}


def read_item(item: Json) -> Message:
    return Message(role_of(item), tuple(map(_block, parts_of(item.get("content")))))


def _block(part: Json) -> Block:
    kind = as_text(part.get("type"))
    if kind.endswith("thinking"):
        return Block("reasoning", as_text(part.get("thinking")))
    if kind.endswith("tool_use"):
        return call_block(part.get("name"), part.get("input"), part.get("id"))
    if kind.endswith("tool_result"):
        return result_block(part.get("content"), part.get("tool_use_id"), is_error=part.get("is_error") is True)
    return content_block(part)


class MessagesMeter(Meter):
    protocol = "messages"
    read_item = staticmethod(read_item)

    def __init__(self, streamed: bool) -> None:
        super().__init__(streamed)
        self._blocks: dict[str, Json] = {}

    def _read(self, event: Json) -> None:
        self._read_usage(table(event, "message").get("usage"))
        self._read_usage(event.get("usage"))
        for position, block in enumerate(tables(event.get("content"))):
            self._start(str(position), block)
        index, delta = str(event.get("index")), table(event, "delta")
        if block := table(event, "content_block"):
            self._start(index, block)
        for name in ("text", "thinking", "signature", "partial_json"):
            if delta.get(name):
                self._append(self._blocks.setdefault(index, {"type": name}), name, delta[name])
        if reason := delta.get("stop_reason") or event.get("stop_reason"):
            self.stop = _STOPS.get(str(reason), "end")
        self.closed = self.closed or event.get("type") == "message_stop"
        self.complete = self.complete or self.closed or bool(delta.get("stop_reason"))

    def _start(self, index: str, block: Json) -> None:
        self._blocks[index] = block
        self.characters += sum(len(as_written(block.get(name) or "")) for name in ("text", "thinking", "name", "input"))

    def reply(self) -> list[Json]:
        blocks = [joined(block) for block in self._blocks.values()]
        for block in blocks:
            if "partial_json" in block:
                block["input"] = block.pop("partial_json")
                with suppress(ValueError, RecursionError):  # A call that was cut short stays text.
                    block["input"] = json.loads(block["input"], parse_constant=lambda name: None)
        return [{"role": "assistant", "content": blocks}] if blocks else []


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
