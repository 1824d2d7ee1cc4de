"""Reads a reply as it passes: its usage, its tool calls, and how it ended. Keeps none of its text."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator

from attrs import evolve

from fhbuild.records.ledger import Protocol, ToolCall, Usage
from fhbuild.worker.gateway.request import MAX_TOOLS
from fhbuild.worker.gateway.shapes import Json, as_object, as_objects, as_text, excerpt, first_count

MAX_DOCUMENT_BYTES = 64 << 20
"""A larger event or unstreamed reply is relayed but not read, so its usage is unknown."""

_decode = json.JSONDecoder(parse_constant=lambda name: None).decode


class Meter(ABC):
    """A subclass reads one protocol. An unstreamed reply is read as a stream of one event."""

    def __init__(self, streamed: bool) -> None:
        self.raw_usage: Json = {}
        self.error: Json | None = None
        self.characters = 0
        """Generated so far."""
        self.complete = False
        """The model said all that it had to say."""
        self.closed = False
        """The stream's last event has passed."""
        self._streamed = streamed
        self._unread = bytearray()
        self._data = bytearray()
        self._calls: dict[str, ToolCall] = {}

    def feed(self, chunk: bytes) -> None:
        if len(self._unread) + len(self._data) > MAX_DOCUMENT_BYTES:
            self._unread.clear()
            self._data.clear()
        self._unread += chunk
        if self._streamed and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._read_line(line.rstrip(b"\r"))

    def finish(self) -> None:
        if self._streamed:
            self.feed(b"\n\n")
        else:
            self.complete = self._read_document(self._unread)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(self._calls.values())

    @property
    def usage(self) -> Usage | None:
        usage = self._normalized()
        if not self.complete and self._streamed:
            # What a stream reports before its end is a running count.
            usage = evolve(usage, output_tokens=None, reasoning_tokens=None)
        return usage if usage.input_tokens or usage.output_tokens else None

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        elif not line and self._data:
            if self._data.strip() == b"[DONE]":
                self.closed = True
                self.complete = self.complete or self.error is None
            else:
                self._read_document(self._data)
            self._data.clear()

    def _read_document(self, data: bytearray) -> bool:
        try:
            event = as_object(_decode(data.decode(errors="replace")))
        except (ValueError, RecursionError):
            return False
        self._read_error(event.get("error") or (event if event.get("type") == "error" else None))
        self._read(event)
        return True

    def _read_error(self, error: object) -> None:
        if error:
            self.error = as_object(error) or {"message": str(error)}

    def _read_usage(self, usage: object) -> None:
        if isinstance(usage, dict):
            self.raw_usage = _merged(self.raw_usage, usage)

    def _read_tool_call(self, position: object, name: object, call_id: object, arguments: object) -> None:
        self.characters += len(as_text(arguments))
        known = self._calls.get(str(position))
        if known or len(self._calls) < MAX_TOOLS:
            known = known or ToolCall(name="")
            self._calls[str(position)] = ToolCall(
                name=known.name or excerpt(name),
                id=known.id or excerpt(call_id) or None,
                arguments=excerpt(known.arguments + excerpt(arguments)),
            )

    def _count(self, part: Json) -> None:
        for name in ("content", "reasoning", "reasoning_content", "text", "thinking", "delta"):
            self.characters += len(as_text(part.get(name)))

    @abstractmethod
    def _read(self, event: Json) -> None: ...

    @abstractmethod
    def _normalized(self) -> Usage: ...


class ChatMeter(Meter):
    def _read(self, event: Json) -> None:
        for choice in as_objects(event.get("choices")):
            self._read_usage(choice.get("usage"))
            self._read_error(choice.get("error"))
            if choice.get("finish_reason") == "error":
                self._read_error(self.error or "the reply ended with finish_reason error")
            elif choice.get("finish_reason"):
                self.complete = True
            message = as_object(choice.get("delta") or choice.get("message"))
            self._count(message)
            for call in as_objects(message.get("tool_calls")):
                function = as_object(call.get("function"))
                position = (choice.get("index"), call.get("index", call.get("id", len(self._calls))))
                self._read_tool_call(position, function.get("name"), call.get("id"), function.get("arguments"))
        self._read_usage(event.get("usage"))

    def _normalized(self) -> Usage:
        return _openai_usage(self.raw_usage, "prompt_tokens", "completion_tokens")


class ResponsesMeter(Meter):
    def _read(self, event: Json) -> None:
        response = as_object(event.get("response")) if self._streamed else event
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
            yield as_object(event.get("item"))
        for item in as_objects(response.get("output")):
            if not self._streamed:
                for part in as_objects(item.get("content")):
                    self._count(part)
            yield item

    def _normalized(self) -> Usage:
        return _openai_usage(self.raw_usage, "input_tokens", "output_tokens")


class MessagesMeter(Meter):
    def _read(self, event: Json) -> None:
        self._read_usage(as_object(event.get("message")).get("usage"))
        self._read_usage(event.get("usage"))
        started = [(event.get("index"), as_object(event.get("content_block")))]
        for position, block in [*enumerate(as_objects(event.get("content"))), *started]:
            self._count(block)
            if as_text(block.get("type")).endswith("tool_use"):
                arguments = json.dumps(block["input"], ensure_ascii=False) if block.get("input") else ""
                self._read_tool_call(position, block.get("name"), block.get("id"), arguments)
        delta = as_object(event.get("delta"))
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
            reasoning_tokens=first_count(as_object(raw.get("output_tokens_details")).get("thinking_tokens")),
        )


METERS: dict[Protocol, type[Meter]] = {"chat": ChatMeter, "responses": ResponsesMeter, "messages": MessagesMeter}


def _merged(known: Json, update: Json) -> Json:
    """Providers repeat and refine usage, so the latest value of each field stands and nothing is added up."""
    return known | {
        name: _merged(as_object(known.get(name)), value) if isinstance(value, dict) else value
        for name, value in update.items()
        if value is not None
    }


def _openai_usage(raw: Json, input_key: str, output_key: str) -> Usage:
    def share(total_key: str, name: str) -> int | None:
        return first_count(as_object(raw.get(f"{total_key}_details")).get(name), raw.get(name))

    return Usage(
        input_tokens=first_count(raw.get(input_key)),
        cached_tokens=share(input_key, "cached_tokens"),
        cache_write_tokens=share(input_key, "cache_write_tokens"),
        output_tokens=first_count(raw.get(output_key)),
        reasoning_tokens=share(output_key, "reasoning_tokens"),
    )
