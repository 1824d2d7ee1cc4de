"""Reads a reply as it passes: its usage, its tool calls, and how it ended. Keeps none of its text."""

import json
from abc import ABC, abstractmethod

from attrs import evolve

from fhbuild.protocols.request import MAX_TOOLS
from fhbuild.records.ledger import ToolCall, Usage
from fhbuild.records.values import Json, as_text, excerpt, first_count, table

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
            event = table(_decode(data.decode(errors="replace")))
        except (ValueError, RecursionError):
            return False
        self._read_error(event.get("error") or (event if event.get("type") == "error" else None))
        self._read(event)
        return True

    def _read_error(self, error: object) -> None:
        if error:
            self.error = table(error) or {"message": str(error)}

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


def _merged(known: Json, update: Json) -> Json:
    """Providers repeat and refine usage, so the latest value of each field stands and nothing is added up."""
    return known | {
        name: _merged(table(known.get(name)), value) if isinstance(value, dict) else value
        for name, value in update.items()
        if value is not None
    }


def openai_usage(raw: Json, input_key: str, output_key: str) -> Usage:
    def share(total_key: str, name: str) -> int | None:
        return first_count(table(raw.get(f"{total_key}_details")).get(name), raw.get(name))

    return Usage(
        input_tokens=first_count(raw.get(input_key)),
        cached_tokens=share(input_key, "cached_tokens"),
        cache_write_tokens=share(input_key, "cache_write_tokens"),
        output_tokens=first_count(raw.get(output_key)),
        reasoning_tokens=share(output_key, "reasoning_tokens"),
    )
