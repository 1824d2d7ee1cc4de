"""Reads a reply as it passes: what it says, its usage, and how it ended."""

import json
from abc import ABC, abstractmethod
from typing import ClassVar

from attrs import evolve

from fhbuild.protocols.request import MAX_TOOLS
from fhbuild.protocols.usage import Reading, merged, read_usage
from fhbuild.records.ledger import Protocol, ToolCall, Usage
from fhbuild.records.transcript import Message, Stop
from fhbuild.records.values import Json, as_text, excerpt, storable, table

MAX_REPLY_CHARACTERS = 16 << 20
"""What a stream says past this is counted, and not kept."""
MAX_DOCUMENT_BYTES = 64 << 20
"""A larger event or unstreamed reply is relayed but not read, so its usage is unknown."""

_decode = json.JSONDecoder(parse_constant=lambda name: None).decode


class Meter(ABC):
    """A subclass reads one protocol. An unstreamed reply is read as a stream of one event."""

    protocol: ClassVar[Protocol]

    def __init__(self, streamed: bool) -> None:
        self.raw_usage: Json = {}
        self.error: Json | None = None
        self.characters = 0
        """Generated so far. Keep-alives and empty pieces add none."""
        self.stop: Stop | None = None
        self.reply_id: str | None = None
        """By which a later request may continue from this reply, without sending the history again."""
        self.complete = False
        """The model said all that it had to say."""
        self.closed = False
        """The stream's last event has passed."""
        self._streamed = streamed
        self._unread = bytearray()
        self._data = bytearray()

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
        """For the ledger, which is not private, and so without their arguments."""
        blocks = (block for item in self.reply() for block in self.read_item(item).blocks)
        calls = [block for block in blocks if block.kind == "tool_call"][:MAX_TOOLS]
        return tuple(ToolCall(name=excerpt(call.tool), id=excerpt(call.call_id) or None) for call in calls)

    @property
    def usage(self) -> Usage | None:
        return self._reading().usage

    @property
    def usage_problem(self) -> str | None:
        """Why the counts do not add up, and `usage` is therefore unknown."""
        return self._reading().problem

    def _reading(self) -> Reading:
        reading = read_usage(self.raw_usage, self.protocol)
        usage = reading.usage
        if not self.complete and self._streamed:
            # What a stream reports before its end is a running count.
            is_known = usage is not None and usage.input_tokens
            return Reading(evolve(usage, output_tokens=None, reasoning_tokens=None) if usage and is_known else None)
        if usage and usage.output_tokens == 0 and self.characters:
            return Reading(None, f"it counts no output for a reply of {self.characters} characters")
        return reading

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
        except ValueError, RecursionError:
            return False
        self._read_error(event.get("error") or (event if event.get("type") == "error" else None))
        self._read(event)
        return True

    def _read_error(self, error: object) -> None:
        if error:
            self.error = table(error) or {"message": str(error)}

    def _read_usage(self, usage: object) -> None:
        if isinstance(usage, dict):
            self.raw_usage = merged(self.raw_usage, storable(usage))

    def _append(self, target: Json, name: str, piece: object) -> None:
        """Add a piece of generated text to a field, which `joined` later turns back into text."""
        if piece := as_text(piece):
            self.characters += len(piece)
            if not isinstance(target.get(name), _Pieces):
                target[name] = _Pieces([as_text(target.get(name))])
            if self.characters <= MAX_REPLY_CHARACTERS:
                target[name].append(piece)

    @abstractmethod
    def _read(self, event: Json) -> None: ...

    @abstractmethod
    def reply(self) -> list[Json]:
        """What has been said so far, as the items that a harness would send back in its next request."""

    @staticmethod
    @abstractmethod
    def read_item(item: Json) -> Message:
        """One item of a request's history, or of a reply."""


class _Pieces(list[str]):
    pass


def joined(fields: Json) -> Json:
    return {name: "".join(value) if isinstance(value, _Pieces) else value for name, value in fields.items()}
