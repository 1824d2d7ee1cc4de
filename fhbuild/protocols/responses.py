"""OpenAI's Responses."""

import json
from collections.abc import Iterator

from fhbuild.protocols.meter import Meter, joined
from fhbuild.protocols.usage import rendered_usage
from fhbuild.protocols.wire import Turn, as_written, call_block, content_blocks, parts_of, result_block, role_of
from fhbuild.records.transcript import Block, Message, Stop
from fhbuild.records.values import Json, as_text, excerpt, table, tables

_STOPS: dict[str, Stop] = {"max_output_tokens": "length", "max_tokens": "length", "content_filter": "filtered"}
_ARGUMENT_FIELDS = ("arguments", "input", "action", "operation", "code", "queries")
_DELTA_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}


def read_item(item: Json) -> Message:
    kind = as_text(item.get("type")) or "message"
    if kind == "message":
        return Message(role_of(item), tuple(content_blocks(item.get("content"))))
    if kind == "reasoning":
        parts = parts_of(item.get("content")) or parts_of(item.get("summary"))
        return Message("assistant", (Block("reasoning", "\n".join(as_text(part.get("text")) for part in parts)),))
    call_id = item.get("call_id") or item.get("id")
    if kind.endswith("_call"):
        # A built-in tool is offered by its type, and called by that type with "_call".
        name = item.get("name") if kind in _DELTA_FIELDS else kind.removesuffix("_call")
        arguments = next((item[field] for field in _ARGUMENT_FIELDS if field in item), None)
        return Message("assistant", (call_block(name, arguments, call_id),))
    if kind.endswith("_output"):
        output = item.get("output", item.get("tools"))
        return Message("tool", (result_block(output, call_id, is_error=item.get("status") == "failed"),))
    return Message("user", (Block("other", as_written(item)),))


class ResponsesMeter(Meter):
    protocol = "responses"
    read_item = staticmethod(read_item)

    def __init__(self, streamed: bool) -> None:
        super().__init__(streamed)
        self._items: dict[str, Json] = {}

    def _read(self, event: Json) -> None:
        response = table(event, "response") if self._streamed else event
        self._read_usage(response.get("usage"))
        self._read_error(response.get("error"))
        self.reply_id = excerpt(response.get("id")) or self.reply_id
        kind, item = as_text(event.get("type")), table(event, "item")
        position = str(event.get("output_index", event.get("item_id") or item.get("id") or item.get("call_id")))
        if kind.endswith(".delta"):
            begun = self._items.setdefault(position, {"type": "reasoning"} if "reasoning" in kind else {})
            self._append(begun, _DELTA_FIELDS.get(as_text(begun.get("type")), "content"), event.get("delta"))
        elif item:
            self._items[position] = item
        if output := tables(response.get("output")):
            self._items = {str(index): each for index, each in enumerate(output)}
        if output or kind == "response.output_item.done":
            said = sum(len(block.text) for each in output or [item] for block in read_item(each).blocks)
            self.characters = max(self.characters, said)
        if kind == "response.failed":
            self._read_error(self.error or "the response failed")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self.complete = self.closed = True
        if response.get("status") in ("completed", "incomplete") or self.closed:
            self.stop = _STOPS.get(as_text(table(response, "incomplete_details").get("reason")), "end")

    def reply(self) -> list[Json]:
        return [joined(item if item.get("type") else {"role": "assistant"} | item) for item in self._items.values()]


def response_document(turn: Turn) -> Json:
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
        "usage": rendered_usage(turn.usage, "input_tokens", "output_tokens"),
    }


def response_events(reply: Json, request: Json) -> Iterator[Json]:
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
