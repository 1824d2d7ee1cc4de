"""Finds the calls that paid again for what an earlier call had sent, and why.

The provider's counts say whether the cache was missed, and the requests say whose doing it was.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from attrs import define, field, frozen

from fhbuild.analysis.spend import Prices
from fhbuild.evidence.transcript_threads import UNMARKED
from fhbuild.formatting import elapsed
from fhbuild.records.analysis import Cause
from fhbuild.records.transcript import Block, Message, Step, ToolSchema, Transcript, shared_length
from fhbuild.records.values import seconds_between

SMALLEST_CACHED_PROMPT = 1024
"""Many providers cache no shorter one."""
BLOCK_TOKENS = 256
"""Caches hold whole blocks, so this much of an intact prefix may be missed, or more where the counts show it."""
NO_MARKER = "no cache_control marker was at the end of what was sent again"
_LEAST_LOSS = 32
_CONTEXT = 24
_LONG_IDLE_SECONDS = 60
_NOUNS = {"tool_result": "a tool's result", "tool_call": "a tool call", "reasoning": "reasoning", "image": "an image"}


@frozen
class Miss:
    call: int
    cause: Cause | None
    """None where an imported trajectory cannot tell."""
    where: str
    quote: str
    tokens: int | None
    usd: float | None


@define
class _Thread:
    last: Step | None = None
    history: list[Message] = field(factory=list)
    size: int = 0


class CacheCheck:
    """`has_real_counts` is false in a rehearsal, whose usage takes no notice of what was sent."""

    def __init__(self, transcript: Transcript, prices: Prices | None, *, has_real_counts: bool) -> None:
        self.misses: list[Miss] = []
        self.follow_ups = 0
        self._prices, self._has_requests = prices, transcript.source == "gateway"
        counts = {step.usage.cached_tokens for step in transcript.steps if step.usage}
        hits = {count for count in counts if count}
        self._has_counts = has_real_counts and bool(counts - {None})
        self._smallest = min([SMALLEST_CACHED_PROMPT, *hits])
        block = math.gcd(*hits) if len(hits) > 1 else 1
        self._block = block & -block  # Blocks are powers of two.
        self._harmless: set[str] = set()
        """The settings that have changed, at this provider, with no loss."""
        self._needs_markers = not _caches_unasked(transcript.steps)
        threads: defaultdict[int, _Thread] = defaultdict(_Thread)
        for step in transcript.steps:
            if step.is_answered:
                self._take(step, threads[step.thread])

    def _take(self, step: Step, thread: _Thread) -> None:
        last, dropped, size_before = thread.last, thread.history[step.kept :], thread.size
        del thread.history[step.kept :]
        thread.history += step.added
        thread.size += _size(step.added) - _size(dropped)
        thread.last = step
        if step.edits:
            first = min(step.edits)
            dropped = thread.history[first : step.kept] + dropped
            for place, message in step.edits.items():
                thread.size += message.size - thread.history[place].size
                thread.history[place] = message
        if last is None or (step.purpose in ("side", "compaction") and last.purpose == step.purpose):
            return
        self.follow_ups += 1
        names = (name for name in last.settings | step.settings if name not in self._harmless and name != UNMARKED)
        settings = [name for name in names if last.settings.get(name) != step.settings.get(name)]
        change = _change(last, step, dropped, settings) if self._has_requests or step.is_compacted else None
        lost = self._lost_tokens(last, step, thread.size, size_before) if self._has_counts else None
        if lost is not None and lost <= _LEAST_LOSS and step.usage and step.usage.cached_tokens:
            self._harmless.update(settings)
        usd = None
        if lost is not None and step.usage and self._prices:
            usd = lost * (self._prices.uncached(step.usage) - self._prices.read)
        if change and (lost is None or lost > _LEAST_LOSS or step.is_compacted):
            # What an edit leaves intact is the provider's to cache. If the edit is slight, the loss is not its doing.
            if lost is not None and self._is_beyond(step, dropped, change[0], lost, thread.size):
                self.misses.append(Miss(step.call, *self._why_missed(last, step), "", lost, usd))
            else:
                self.misses.append(Miss(step.call, *change, lost, usd))
        elif lost and self._is_miss(step, lost):
            self.misses.append(Miss(step.call, *self._why_missed(last, step), "", lost, usd))

    def _why_missed(self, last: Step, step: Step) -> tuple[Cause | None, str]:
        """Of an intact prefix. A provider that reads less than it did last time has lost it, whatever was marked."""
        if self._needs_markers and UNMARKED in step.settings and _cached(step) >= _cached(last) - BLOCK_TOKENS:
            return "settings_changed", NO_MARKER
        return "provider_miss" if self._has_requests else None, _idle(last, step)

    def _lost_tokens(self, last: Step, step: Step, size: int, size_before: int) -> int | None:
        """Of the tokens that were not new in this call, those that were not read from the cache."""
        if not (last.usage and step.usage and last.usage.input_tokens and step.usage.input_tokens):
            return None
        expected = min(last.usage.input_tokens, step.usage.input_tokens)
        old_size = size - (0 if step.is_compacted else _size(_latest_turn(step.added)))
        if old_size < size_before:
            head = _head_size(step)
            expected = min(expected, round(step.usage.input_tokens * (head + old_size) / max(1, head + size)))
        return max(0, expected - expected % self._block - (step.usage.cached_tokens or 0))

    def _is_miss(self, step: Step, lost: int) -> bool:
        if cached := _cached(step):
            return lost > max(BLOCK_TOKENS, self._block) and cached + lost >= SMALLEST_CACHED_PROMPT
        return lost >= self._smallest

    def _is_beyond(self, step: Step, dropped: Sequence[Message], cause: Cause, lost: int, size: int) -> bool:
        if cause != "history_changed" or step.edits or not (step.usage and step.usage.input_tokens):
            return False
        edited = step.usage.input_tokens * _size(dropped) / max(1, _head_size(step) + size)
        return lost > 10 * edited and self._is_miss(step, lost - round(edited))


def _cached(step: Step) -> int:
    return (step.usage and step.usage.cached_tokens) or 0


def _caches_unasked(steps: Sequence[Step]) -> bool:
    """Whether the provider ever read more than markers had made it store. Many that serve Messages ignore them."""
    stored: dict[int, int] = {}
    for step in steps:
        if step.usage:
            if UNMARKED in step.settings and _cached(step) > stored.get(step.thread, math.inf) + BLOCK_TOKENS:
                return True
            stored[step.thread] = _cached(step) + (step.usage.cache_write_tokens or 0)
    return False


def _size(messages: Sequence[Message]) -> int:
    return sum(message.size for message in messages)


def _head_size(step: Step) -> int:
    return len(step.system) + sum(len(tool.definition) for tool in step.tools)


def _latest_turn(messages: Sequence[Message]) -> Sequence[Message]:
    """The model's last turn, and what follows it."""
    start = len(messages)
    while start and messages[start - 1].role != "assistant":
        start -= 1
    if not start:
        return ()
    while start and messages[start - 1].role == "assistant":
        start -= 1
    return messages[start:]


def _idle(last: Step, step: Step) -> str:
    seconds = (seconds_between(last.started_at, step.started_at) or 0) - (last.seconds or 0)
    pause = f", after a pause of {elapsed(seconds)}" if seconds >= _LONG_IDLE_SECONDS else ""
    return f"the prefix of call {last.call} was sent again{pause}"


def _change(
    last: Step, step: Step, dropped: Sequence[Message], settings: Sequence[str]
) -> tuple[Cause, str, str] | None:
    """The first difference, in the order in which a prompt is built."""
    if step.is_compacted:
        return "compacted", *_history_difference(step, dropped)
    if step.tools is not last.tools and step.tools != last.tools:
        return "tools_changed", *_tools_difference(last.tools, step.tools)
    if step.system != last.system:
        at, quote = _difference(last.system, step.system)
        return "system_changed", f"system prompt, character {at + 1}", quote
    if settings:
        name = settings[0]
        before, after = (each.settings.get(name, "(not set)") for each in (last, step))
        return "settings_changed", f"the setting {name}", _difference(before, after)[1]
    if step.edits or (dropped and step.added and not _has_only_grown(dropped, step.added)):
        return "history_changed", *_history_difference(step, dropped)
    return None


def _has_only_grown(dropped: Sequence[Message], added: Sequence[Message]) -> bool:
    return len(dropped) == 1 and bool(dropped[0].text) and added[0].text.startswith(dropped[0].text)


def _difference(before: str, after: str) -> tuple[int, str]:
    at = shared_length(before, after)

    def around(text: str) -> str:
        start, end = max(0, at - _CONTEXT), at + _CONTEXT
        piece = f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
        return json.dumps(piece, ensure_ascii=False)

    return at, f"{around(before)} → {around(after)}"


def _tools_difference(before: Sequence[ToolSchema], after: Sequence[ToolSchema]) -> tuple[str, str]:
    index = shared_length(before, after)
    old, new = (tools[index] if index < len(tools) else ToolSchema("", "") for tools in (before, after))
    if old.name == new.name:
        at, quote = _difference(old.definition, new.definition)
        return f"tool {index + 1}, character {at + 1} of its schema", quote
    is_reordered = sorted(tool.name for tool in before) == sorted(tool.name for tool in after)
    where = "the tools are in another order" if is_reordered else "a tool was added or removed"
    return f"tool {index + 1}: {where}", f"{json.dumps(old.name)} → {json.dumps(new.name)}"


def _history_difference(step: Step, dropped: Sequence[Message]) -> tuple[str, str]:
    start = min(step.edits, default=step.kept)
    rewritten = [step.edits[start]] if step.edits else step.added
    for index, (old, new) in enumerate(zip(dropped, rewritten, strict=False), start + 1):
        for before, after in _differing_blocks(old, new):
            at, quote = _difference(before.text, after.text)
            noun = _NOUNS.get(before.kind, "text")
            place = f"character {at + 1} of {noun}" if before.kind == after.kind else f"{noun} is gone"
            return f"message {index}, {place}", quote
    return f"message {start + 1}", ""


def _differing_blocks(old: Message, new: Message) -> Iterator[tuple[Block, Block]]:
    return (pair for pair in zip_longest(old.blocks, new.blocks, fillvalue=Block("other")) if pair[0] != pair[1])
