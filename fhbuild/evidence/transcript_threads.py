"""Sorts a try's requests into conversations, and tells sub-agents, side calls and compactions from the main one.

No protocol says which conversation a request belongs to, so it is read from what the request repeats.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

from attrs import define, field, frozen

from fhbuild.protocols.packing import StoredReply
from fhbuild.records.ledger import Call
from fhbuild.records.transcript import Block, Message, Purpose, Step, Stop, ToolSchema, shared_ends, shared_length

UNMARKED = "(unmarked)"
"""Among a step's settings if the history that it repeats ends where no earlier request had a cache marker."""
_RECENT_THREADS = 32
_LONGEST_TURN = 300
"""In messages: how far back a request is searched for the model's last turn."""
_COMPACTED_SHARE = 0.8
_MOST_EDITS = 8
_SHORTEST_RUN = 6
_DELEGATING = re.compile(r"agent|spawn|delegate|^task$", re.IGNORECASE)


@frozen(kw_only=True)
class Prompt:
    call: int
    system: str
    tools: tuple[ToolSchema, ...]
    settings: dict[str, str]
    history: list[Message]
    marked: list[Message] | None
    """The messages on which it sets a new cache marker. None in a protocol that needs no markers."""
    ledger: Call | None


@define(eq=False)
class _Draft:
    """A step, until later requests have said all that they can of it."""

    call: int
    system: str
    tools: tuple[ToolSchema, ...]
    settings: dict[str, str]
    ledger: Call | None
    is_answered: bool
    kept: int = 0
    added: Sequence[Message] = ()
    edits: dict[int, Message] = field(factory=dict)
    told: Sequence[Message] = ()
    is_compacted: bool = False
    repeats_reply: bool = False
    purpose: Purpose | None = None
    reply: tuple[Block, ...] = ()
    calls: Sequence[Block] = ()
    results: list[Block | None] = field(factory=list)
    stop: Stop | None = None

    @property
    def said(self) -> str:
        return "\n".join(block.text for block in self.reply if block.kind == "text").strip()


@define(eq=False)
class _Thread:
    opening: list[Message]
    """What it began with, before the model's first turn."""
    drafts: list[_Draft] = field(factory=list)
    last: _Draft | None = None
    history: list[Message] = field(factory=list)
    """These two are of its last answered request."""


def threaded(events: Iterable[Prompt | StoredReply]) -> tuple[Step, ...]:
    sorter = _Sorter()
    for event in events:
        if isinstance(event, Prompt):
            sorter.request(event)
        else:
            sorter.reply(event)
    return tuple(sorted(sorter.steps(), key=lambda step: step.call))


class _Sorter:
    def __init__(self) -> None:
        self._threads: list[_Thread] = []
        self._recent: list[_Thread] = []
        self._drafts: dict[int, _Draft] = {}
        self._awaited: dict[str | None, list[tuple[_Draft, int]]] = {}
        self._paired: set[Block] = set()
        self._seen: set[int] = set()
        self._marked: set[Message] = set()

    def request(self, prompt: Prompt) -> None:
        history, ledger = prompt.history, prompt.ledger
        is_answered = ledger is None or ledger.outcome == "served" or ledger.usage is not None
        draft = _Draft(prompt.call, prompt.system, prompt.tools, prompt.settings, ledger, is_answered)
        opening = list(takewhile(lambda message: message.role != "assistant", history))
        turn_start, turn = _last_turn(history)
        thread = self._thread_of(prompt, opening, turn)
        last, earlier = thread.last, thread.history
        draft.kept, draft.edits = _aligned(history, earlier)
        if prompt.marked is not None:
            if draft.kept and history[draft.kept - 1] not in self._marked:
                draft.settings = prompt.settings | {UNMARKED: "true"}
            self._marked.update(prompt.marked)
        draft.added = new = history[draft.kept :]
        draft.repeats_reply = last is not None and _repeats(turn, last)
        if last and draft.kept < len(earlier):
            dropped = set(map(id, earlier[draft.kept :]))
            fresh_from = turn_start if draft.repeats_reply else len(history)
            new = [each for at, each in enumerate(new, draft.kept) if at >= fresh_from or id(each) not in dropped]
            draft.is_compacted = _is_compaction(earlier, history, draft.kept)
            if last.repeats_reply and not (draft.repeats_reply or last.calls) and draft.kept >= last.kept:
                last.purpose = "side"  # A question put to the conversation, whose answer was not kept in it.
        elif turn and not thread.drafts:
            new = [message for message in new if id(message) not in self._seen]
        new = [*new, *draft.edits.values()]
        if last and draft.repeats_reply:
            self._await_renamed(last, [block for block in turn if block.kind == "tool_call"])
        if thread.drafts and not thread.drafts[-1].is_answered:
            tried = set(map(id, thread.drafts[-1].added))
            new = [message for message in new if id(message) not in tried]
        self._seen.update(map(id, new))
        if self._drafts:  # The model's words are shown where it said them.
            new = [message for message in new if message.role != "assistant"]
        draft.told = [told for message in new if (told := self._unpaired(message))]
        thread.drafts.append(draft)
        self._drafts[draft.call] = draft
        if is_answered:
            thread.last, thread.history, thread.opening = draft, history, opening

    def reply(self, reply: StoredReply) -> None:
        draft = self._drafts[reply.call]
        blocks = [block for message in reply.items for block in message.blocks]
        draft.stop, draft.calls = reply.stop, [block for block in blocks if block.kind == "tool_call"]
        draft.results = [None] * len(draft.calls)
        self._await(draft, draft.calls)
        draft.reply = tuple(block for block in blocks if not self._pairs(block))  # A provider's tool has its result.

    def _await(self, draft: _Draft, calls: Sequence[Block]) -> None:
        for call in calls:
            self._awaited[call.call_id] = []
        for index, call in enumerate(calls):
            self._awaited[call.call_id].append((draft, index))

    def _await_renamed(self, last: _Draft, repeated: Sequence[Block]) -> None:
        """Some harnesses give tool calls ids of their own, and parallel conversations may share ids."""
        if [call.tool for call in repeated] == [call.tool for call in last.calls] and not any(last.results):
            self._await(last, repeated)

    def _pairs(self, block: Block) -> bool:
        """Whether it is a result that stands with its call."""
        if block.kind != "tool_result":
            return False
        if not self._awaited.get(block.call_id):
            return block in self._paired
        self._paired.add(block)
        draft, index = self._awaited[block.call_id].pop(0)
        draft.results[index] = block
        return True

    def _unpaired(self, message: Message) -> Message | None:
        rest = tuple(block for block in message.blocks if not self._pairs(block))
        return None if not rest else message if len(rest) == len(message.blocks) else Message(message.role, rest)

    def _thread_of(self, prompt: Prompt, opening: list[Message], turn: Sequence[Block]) -> _Thread:
        fitting = [thread for thread in self._recent if _continues(thread, prompt, opening, turn)]
        if len(fitting) > 1:
            fitting.sort(key=lambda thread: shared_length(thread.history, prompt.history))
        if fitting:
            self._recent.remove(thread := fitting[-1])
        else:
            self._threads.append(thread := _Thread(opening))
        self._recent.append(thread)
        if len(self._recent) > _RECENT_THREADS:
            # The main conversation may wait through any number of sub-agents.
            self._recent.remove(next(each for each in self._recent if each is not self._main()))
        return thread

    def _main(self) -> _Thread:
        with_tools = (thread for thread in self._threads if thread.drafts and thread.drafts[-1].tools)
        return next(with_tools, None) or max(self._threads[:_RECENT_THREADS], key=lambda thread: len(thread.drafts))

    def _joined(self) -> list[_Thread]:
        """A conversation that starts afresh where another ends for good is that one, compacted."""
        threads: list[_Thread] = []
        main = self._main()
        for thread in self._threads:
            first = thread.drafts[0]
            candidates = [*threads[: -_RECENT_THREADS - 1 : -1], *([main] if main.drafts[0].call < first.call else [])]
            earlier = next((each for each in candidates if thread is not main and self._resumes(each, thread)), None)
            if earlier is None:
                threads.append(thread)
                continue
            for draft in thread.drafts:
                draft.is_compacted = draft.is_answered
                if draft.is_answered:
                    break
            earlier.drafts += thread.drafts
            earlier.last = thread.last or earlier.last
        return threads

    def _resumes(self, earlier: _Thread, thread: _Thread) -> bool:
        first, last = thread.drafts[0], earlier.last
        if last is None or earlier.drafts[-1].call > first.call or last.tools != first.tools:
            return False
        if sum(shared_ends(last.system, first.system)) < _COMPACTED_SHARE * len(last.system):
            return False
        opening = "\n".join(message.text for message in first.added)
        if any(_is_brief(call, opening) for call, result in zip(last.calls, last.results, strict=True) if not result):
            return False  # It is a sub-agent that never came back.
        return bool(last.calls) or any(_quotes(opening, each.said) for each in self._between(last, first))

    def _between(self, earlier: _Draft, later: _Draft) -> Iterator[_Draft]:
        """From `earlier` on."""
        calls = range(max(earlier.call, later.call - _RECENT_THREADS), later.call)
        return (self._drafts[call] for call in calls if call in self._drafts)

    def _mark_summaries(self, thread: _Thread, purposes: dict[int, Purpose]) -> None:
        last = None
        for draft in thread.drafts:
            if last and draft.is_compacted:
                said = "\n".join(message.text for message in draft.added)
                for each in self._between(last, draft):
                    is_side = (each.purpose or purposes[each.call]) == "side"
                    if not each.calls and (is_side or (not draft.repeats_reply and _quotes(said, each.said))):
                        each.purpose = "compaction"
            last = draft if draft.is_answered else last

    def steps(self) -> Iterator[Step]:
        if not self._threads:
            return
        main, threads = self._main(), self._joined()
        threads.sort(key=lambda thread: thread is not main)
        purposes = {
            draft.call: purpose for each in threads for purpose in [_purpose(each, main)] for draft in each.drafts
        }
        for thread in threads:
            self._mark_summaries(thread, purposes)
        for number, thread in enumerate(threads):
            yield from (_step(draft, number, draft.purpose or purposes[draft.call]) for draft in thread.drafts)


def _aligned(history: list[Message], earlier: list[Message]) -> tuple[int, dict[int, Message]]:
    """How much of an earlier history is kept, and the few edits within that.

    Without the edits, a clock in the first message would make each step hold the whole conversation.
    """
    kept = at = shared_length(history, earlier)
    edits: dict[int, Message] = {}
    while at < min(len(history), len(earlier)) and len(edits) < _MOST_EDITS:
        edits[at] = history[at]
        run = shared_length(history[at + 1 :], earlier[at + 1 :])
        at += 1 + run
        kept = at if run >= _SHORTEST_RUN else kept
    return kept, {place: message for place, message in edits.items() if place < kept}


def _last_turn(history: list[Message]) -> tuple[int, list[Block]]:
    """Where the model's last turn starts in a history, and its blocks."""
    start, blocks = len(history), list[Block]()
    for back, message in enumerate(islice(reversed(history), _LONGEST_TURN), 1):
        if message.role == "assistant":
            start, blocks = len(history) - back, [*message.blocks, *blocks]
        elif blocks:
            break
    return start, blocks


def _repeats(turn: Sequence[Block], draft: _Draft) -> bool:
    for block in turn:
        if block.kind == "tool_call":
            for call in draft.calls:
                if call.tool == block.tool and (call.call_id == block.call_id or call.text == block.text):
                    return True
    said = draft.said
    return bool(said) and any(block.kind == "text" and block.text.strip() in said for block in turn if block.text)


def _continues(thread: _Thread, prompt: Prompt, opening: list[Message], turn: Sequence[Block]) -> bool:
    """Any one part of a request may change from call to call, so several must agree."""
    last = thread.last or thread.drafts[-1]
    if last.tools and not prompt.tools:
        return False
    opens_alike, repeats = _opens_alike(thread.opening, opening), _repeats(turn, last)
    same = (last.system == prompt.system, last.tools == prompt.tools, bool(turn) or thread.last is None)
    is_same_agent = same[0] or same[1]
    return (opens_alike and (repeats or sum(same) >= 2)) or (repeats and is_same_agent)


def _opens_alike(earlier: list[Message], later: list[Message]) -> bool:
    if len(earlier) == len(later) == 1 and earlier[0] is not later[0]:  # Some harnesses grow one message.
        return bool(earlier[0].text) and later[0].text.startswith(earlier[0].text)
    return earlier == later


def _is_compaction(earlier: list[Message], history: list[Message], kept: int) -> bool:
    if not kept < len(history) < len(earlier):
        return False
    return sum(message.size for message in history) < _COMPACTED_SHARE * sum(message.size for message in earlier)


def _quotes(text: str, said: str) -> bool:
    """Whether `text` has one of the last long lines of `said`."""
    lines = [line for line in map(str.strip, said[-4000:].splitlines()) if len(line) >= 20]
    return any(line in text for line in lines[-3:])


def _is_brief(call: Block, opening: str) -> bool:
    """Whether a tool call is what started a conversation that opens so."""
    asked = call.text.replace("\\n", "\n").replace('\\"', '"')
    return opening[:200].strip() in asked or bool(_DELEGATING.search(call.tool or ""))


def _purpose(thread: _Thread, main: _Thread) -> Purpose:
    first = thread.drafts[0]
    if thread is main:
        return "main"
    if main.drafts[-1].tools:
        if not first.tools:
            return "side"
    elif not any(draft.repeats_reply for draft in thread.drafts) and first.system != main.drafts[0].system:
        return "side"
    has_main_ended = first.call > main.drafts[-1].call and not main.drafts[-1].calls
    return "main" if has_main_ended else "subagent"


def _step(draft: _Draft, thread: int, purpose: Purpose) -> Step:
    ledger = draft.ledger
    return Step(
        call=draft.call,
        thread=thread,
        purpose=purpose,
        system=draft.system,
        tools=draft.tools,
        settings=draft.settings,
        kept=draft.kept,
        added=tuple(draft.added),
        edits=draft.edits,
        is_compacted=draft.is_compacted,
        told=tuple(draft.told),
        is_answered=draft.is_answered,
        reply=draft.reply,
        results=tuple(draft.results),
        stop=draft.stop,
        error=ledger.error if ledger else None,
        usage=ledger.usage if ledger else None,
        started_at=ledger.started_at if ledger else None,
        seconds=ledger.seconds if ledger else None,
    )
