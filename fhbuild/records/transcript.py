"""What was said in a try, in one form for all protocols, and the files that its agent changed.

All of it is private: it is stored under one folder of the try, and shown only on trial pages and in the terminal.
"""

import re
from collections.abc import Sequence
from typing import Literal

from attrs import field, frozen

from fhbuild.records.ledger import Usage

CALLS = "calls.jsonl"
INSTRUCTION = "instruction.md"
CHANGES = "changes.json"
"""The three files in the private folder, `tries.TRANSCRIPT`."""

Role = Literal["system", "user", "assistant", "tool"]
Purpose = Literal["main", "subagent", "side", "compaction"]
Change = Literal["added", "modified", "deleted"]
Stop = Literal["end", "length", "filtered"]

_IMAGE_CHARACTERS = 4000
_FRAMING_CHARACTERS = 12
_RUN_DETAILS = re.compile(r'^(Chunk ID|Wall time).*|"duration\w*": ?[\d.]+| in [\d.]+m?s\b', re.MULTILINE)


@frozen(cache_hash=True)
class Block:
    kind: Literal["text", "reasoning", "tool_call", "tool_result", "image", "other"]
    text: str = ""
    """A tool call's arguments, as the model wrote them. For `other`, its JSON."""
    tool: str | None = None
    call_id: str | None = None
    is_error: bool = False
    images: tuple[str, ...] = ()
    """URLs, mostly `data:`. An `image` has one, and a tool's result may have some."""

    @property
    def size(self) -> int:
        """In characters, or what stands for them, to apportion tokens by."""
        return len(self.text) + _IMAGE_CHARACTERS * len(self.images) + _FRAMING_CHARACTERS

    @property
    def outcome(self) -> str:
        """A result's text and images, without the timings and ids that differ each time a command is run."""
        return "".join([_RUN_DETAILS.sub("", self.text), *self.images])


@frozen(cache_hash=True)
class Message:
    role: Role
    blocks: tuple[Block, ...]

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if block.text)


@frozen(cache_hash=True)
class ToolSchema:
    name: str
    definition: str
    """JSON, with its keys in the order sent."""


@frozen(kw_only=True)
class Step:
    """One model call. Steps share their unchanged parts, so `is` tells whether `system` or `tools` changed."""

    call: int
    """The ledger's id. In an imported trajectory, the count of model calls so far."""
    thread: int = 0
    """Its conversation. Each sub-agent and side call has its own."""
    purpose: Purpose = "main"
    system: str = ""
    tools: tuple[ToolSchema, ...] = ()
    settings: dict[str, str] = field(factory=dict)
    """The request's fields that a prompt cache depends on, each as JSON."""
    kept: int = 0
    added: tuple[Message, ...] = ()
    """The request's history: the first `kept` messages of the thread's last answered request, then these."""
    edits: dict[int, Message] = field(factory=dict)
    """By their place among the kept messages, those that were rewritten."""
    is_compacted: bool = False
    """The history was replaced by a shorter one before this call."""
    told: tuple[Message, ...] = ()
    """For a reader: what the request says that no earlier step shows."""
    is_answered: bool = True
    reply: tuple[Block, ...] = ()
    results: tuple[Block | None, ...] = ()
    """One for each of `tool_calls`, matched by id. None: the model was never sent one."""
    stop: Stop | None = None
    error: str | None = None
    usage: Usage | None = None
    started_at: str | None = None
    seconds: float | None = None

    @property
    def tool_calls(self) -> tuple[Block, ...]:
        return tuple(block for block in self.reply if block.kind == "tool_call")

    @property
    def action(self) -> str:
        """What the model did, to compare with another step: its tool calls or, with none, its text."""
        blocks = self.tool_calls or [block for block in self.reply if block.kind == "text"]
        return "\n".join(f"{block.tool} {block.text}" if block.tool else block.text for block in blocks)

    @property
    def actions(self) -> tuple[tuple[Block, Block | None], ...]:
        """Each tool call with its result."""
        return tuple(zip(self.tool_calls, self.results, strict=True))


@frozen(kw_only=True)
class ChangedFile:
    path: str
    change: Change
    size: int | None = None
    """In bytes, afterwards."""
    diff: str | None = None
    """Unified. None unless it is a small text file."""


@frozen(kw_only=True)
class Changes:
    """`changes.json`."""

    files: tuple[ChangedFile, ...] = ()
    unlisted: int = 0
    """Further files, past the limit."""


@frozen(kw_only=True)
class Transcript:
    source: Literal["gateway", "atif"]
    """ATIF holds a conversation and not its requests, so it cannot show what changed between them."""
    steps: tuple[Step, ...] = ()
    instruction: str | None = None
    changes: Changes | None = None
    is_partial: bool = False
    """It reached its size limit, or is damaged, so later calls are missing."""


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How long a start two texts or lists have in common. It compares slices, which is far quicker than a loop."""
    low, high = 0, min(len(one), len(other))
    if one[:high] == other[:high]:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle)
    return low


def shared_ends(one: str, other: str) -> tuple[int, int]:
    """How many characters two texts share at their start, and how many of the rest at their end."""
    head = shared_length(one, other)
    return head, shared_length(one[head:][::-1], other[head:][::-1])
