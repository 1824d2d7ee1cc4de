"""OpenAI's Responses."""

import json
from collections.abc import Iterator

from fhbuild.protocols.meter import Meter, openai_usage
from fhbuild.protocols.wire import Turn, rendered_usage
from fhbuild.records.ledger import Usage
from fhbuild.records.values import Json, as_text, table, tables


class ResponsesMeter(Meter):
    def _read(self, event: Json) -> None:
        response = table(event.get("response")) if self._streamed else event
        self._read_usage(response.get("usage"))
        self._read_error(response.get("error"))
        self._count(event)
        if event.get("type") == "response.failed":
            self._read_error(self.error or "the response failed")
        if event.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            self.complete = self.closed = True
        for item in self._finished_items(event, response):
            position = item.get("call_id") or item.get("id")
            if as_text(item.get("type")).endswith("_call") and str(position) not in self._calls:
                arguments = item.get("arguments") or item.get("input")
                self._read_tool_call(position, item.get("name") or item["type"], position, arguments)

    def _finished_items(self, event: Json, response: Json) -> Iterator[Json]:
        if event.get("type") == "response.output_item.done":
            yield table(event.get("item"))
        for item in tables(response.get("output")):
            if not self._streamed:
                for part in tables(item.get("content")):
                    self._count(part)
            yield item

    def _normalized(self) -> Usage:
        return openai_usage(self.raw_usage, "input_tokens", "output_tokens")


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
