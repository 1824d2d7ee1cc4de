"""Splits a trial's bill by what filled its requests.

Each call's tokens are shared among the parts of its prompt, and the first of them take the cached price. A part is
charged only when it leaves the conversation, for all the calls that it sat through, so the work is linear.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from operator import attrgetter

from attrs import define, frozen

from fhbuild.records.analysis import TOOL_SOURCE, Spend
from fhbuild.records.benchmark import Rates
from fhbuild.records.ledger import Usage
from fhbuild.records.results import TrialResult
from fhbuild.records.transcript import Block, Message, Step, Transcript

_MOST_TOKENS_A_CHARACTER = 1 / 3
"""In an imported trajectory, tokens beyond this are taken to be of something that it does not hold."""
_MOST_CORRECTION = 8


@frozen
class Prices:
    """Dollars for one token."""

    fresh: float
    written: float
    read: float
    output: float

    @classmethod
    def of(cls, rates: Rates, unit_tokens: int) -> Prices:
        return cls(
            *(each / unit_tokens for each in (rates.fresh_input, rates.cache_write, rates.cache_read, rates.output))
        )

    def uncached(self, usage: Usage) -> float:
        """The mean price of a call's input that was not read from the cache."""
        tokens = (usage.input_tokens or 0) - (usage.cached_tokens or 0)
        share = min(1, (usage.cache_write_tokens or 0) / tokens) if tokens > 0 else 0
        return share * self.written + (1 - share) * self.fresh


@define
class ResultCost:
    call: int
    asked: Block
    characters: int
    usd: float = 0.0
    times_sent: int = 0


@define
class _Part:
    source: str
    size: float
    message: int
    result: ResultCost | None
    rate_before: float = 0.0
    calls_before: int = 0
    rate_from_here: float = 0.0
    """What was charged to this part and to all that follow it."""


class _Conversation:
    """The parts of one thread's history, as a stack."""

    def __init__(self, dollars: defaultdict[str, float]) -> None:
        self.parts: list[_Part] = []
        self.ends: list[float] = [0.0]
        """Where each part starts, and then where the last ends."""
        self.tokens = 0
        self.scale = 0.0
        """These two are of the last call: its input, and the tokens in one unit of size."""
        self.head = 0.0
        self._dollars = dollars
        self._rate = 0.0
        self._calls = 0

    def keep(self, messages: int) -> bool:
        """Settle the parts past that many messages. True if there were none."""
        before = len(self.parts)
        while self.parts and self.parts[-1].message >= messages:
            part = self.parts.pop()
            self.ends.pop()
            self._settle(part, self._rate)
            self._rate -= part.rate_from_here
        return before == len(self.parts)

    def rewrite(self, message: int, parts: list[_Part]) -> None:
        """Settle one message's parts, and put others in their place."""
        start, end = (find(self.parts, message, key=attrgetter("message")) for find in (bisect_left, bisect_right))
        rate = before = sum(map(attrgetter("rate_from_here"), self.parts[:start]))
        for part in self.parts[start:end]:
            rate += part.rate_from_here
            self._settle(part, rate)
        parts = parts or [_Part("harness_messages", 0, message, None)]
        parts[0].rate_from_here = rate - before
        for part in parts:
            part.rate_before, part.calls_before = rate, self._calls
        self.parts[start:end] = parts
        self.ends = list(accumulate(map(attrgetter("size"), self.parts), initial=0.0))

    def _settle(self, part: _Part, rate: float) -> None:
        self._pay(part, part.size * (rate - part.rate_before))
        if part.result:
            part.result.times_sent += self._calls - part.calls_before

    def push(self, part: _Part) -> None:
        part.rate_before, part.calls_before = self._rate, self._calls
        self.parts.append(part)
        self.ends.append(self.ends[-1] + part.size)

    def charge(self, cached_size: float, read: float, uncached: float) -> None:
        """Rates are for one unit of size."""
        self._calls += 1
        self._charge_from(0, read)
        index = bisect_right(self.ends, max(0.0, cached_size)) - 1
        if index < len(self.parts):
            self._pay(self.parts[index], (self.ends[index + 1] - max(0.0, cached_size)) * (uncached - read))
            self._charge_from(index + 1, uncached - read)

    def _charge_from(self, index: int, rate: float) -> None:
        if index < len(self.parts):
            self.parts[index].rate_from_here += rate
            self._rate += rate

    def _pay(self, part: _Part, usd: float) -> None:
        self._dollars[part.source] += usd
        if part.result:
            part.result.usd += usd


class Attribution:
    """`dollars` by source, and the cost of each tool result."""

    def __init__(self, transcript: Transcript, prices: Prices) -> None:
        self.dollars: defaultdict[str, float] = defaultdict(float)
        self.results: dict[int, ResultCost] = {}
        self._prices, self._is_whole = prices, transcript.source == "gateway"
        self._instruction = (transcript.instruction or "").strip()[:200]
        self._is_quoted = False
        self._latest: dict[str | None, tuple[int, Block]] = {}
        self._tool_sizes: dict[int, int] = {}
        threads: defaultdict[int, _Conversation] = defaultdict(lambda: _Conversation(self.dollars))
        for step in transcript.steps:
            if step.is_answered:
                self._take(step, threads[step.thread])
        for conversation in threads.values():
            conversation.keep(0)

    def _take(self, step: Step, conversation: _Conversation) -> None:
        usage = step.usage or Usage()
        is_intact = conversation.keep(step.kept) and not step.edits
        for place, message in step.edits.items():
            conversation.rewrite(place, list(self._parts(step, place, [message])))
        parts = list(self._parts(step, step.kept, step.added))
        if id(step.tools) not in self._tool_sizes:
            self._tool_sizes[id(step.tools)] = sum(len(tool.definition) for tool in step.tools)
        head: dict[str, float] = {"tool_schemas": self._tool_sizes[id(step.tools)], "system_prompt": len(step.system)}
        tokens, new_size = usage.input_tokens or 0, sum(part.size for part in parts)
        if is_intact and new_size and conversation.scale and tokens > conversation.tokens:
            # The growth of the input since the last call measures the new parts better than their length does.
            grown = (tokens - conversation.tokens) / conversation.scale - (sum(head.values()) - conversation.head)
            correction = min(max(grown / new_size, 1 / _MOST_CORRECTION), _MOST_CORRECTION if self._is_whole else 2)
            for part in parts:
                part.size *= correction
        for part in parts:
            conversation.push(part)
        conversation.head = sum(head.values())
        if step.purpose in ("side", "compaction"):
            cached = min(usage.cached_tokens or 0, tokens)
            usd = cached * self._prices.read + (tokens - cached) * self._prices.uncached(usage)
            self.dollars["side_calls"] += usd + (usage.output_tokens or 0) * self._prices.output
            conversation.scale = 0
        else:
            self._charge_input(usage, head, conversation)
            self._charge_output(usage, step.reply)
        for call, result in step.actions:
            self._latest[call.call_id] = (step.call, call)
            if result:
                self.results.setdefault(id(result), ResultCost(step.call, call, len(result.text)))

    def _charge_input(self, usage: Usage, head: dict[str, float], conversation: _Conversation) -> None:
        tokens, size = usage.input_tokens or 0, conversation.head + conversation.ends[-1]
        scale = tokens / size if size else 0.0
        if not self._is_whole:
            scale = min(scale, _MOST_TOKENS_A_CHARACTER)
        conversation.tokens, conversation.scale = tokens, scale
        read, uncached, cached = self._prices.read, self._prices.uncached(usage), float(usage.cached_tokens or 0)
        shares = {"unattributed": max(0.0, tokens - scale * size)} | {name: scale * each for name, each in head.items()}
        for source, share in shares.items():
            warm = min(share, cached)
            self.dollars[source] += warm * read + (share - warm) * uncached
            cached -= warm
        if scale:
            conversation.charge(cached / scale, read * scale, uncached * scale)

    def _charge_output(self, usage: Usage, reply: Sequence[Block]) -> None:
        tokens, thought = usage.output_tokens or 0, float(usage.reasoning_tokens or 0)
        if not thought and reply:
            thought = tokens * sum(each.size for each in reply if each.kind == "reasoning")
            thought /= sum(each.size for each in reply)
        self.dollars["reasoning"] += thought * self._prices.output
        self.dollars["model_text"] += (tokens - thought) * self._prices.output

    def _parts(self, step: Step, start: int, messages: Sequence[Message]) -> Iterator[_Part]:
        opening = () if start else self._opening(step, messages)
        for index, message in enumerate(messages, start):
            for block in message.blocks:
                if block.kind == "tool_result":
                    result = self._result(block)
                    yield _Part(TOOL_SOURCE + ((result and result.asked.tool) or "unknown"), block.size, index, result)
                elif message.role == "assistant":
                    yield _Part("reasoning" if block.kind == "reasoning" else "model_text", block.size, index, None)
                elif message.role == "system":
                    yield _Part("system_prompt", block.size, index, None)
                else:
                    is_task = block in opening or (bool(self._instruction) and self._instruction in block.text)
                    yield _Part("instruction" if is_task else "harness_messages", block.size, index, None)

    def _opening(self, step: Step, messages: Sequence[Message]) -> Sequence[Block]:
        """Where the main conversation does not open with the task's own words, its first message stands for them."""
        self._is_quoted |= any(self._instruction in message.text for message in messages[:8] if self._instruction)
        return () if not messages or step.thread or step.is_compacted or self._is_quoted else messages[0].blocks

    def _result(self, block: Block) -> ResultCost | None:
        """One that the harness has rewritten is charged to the call that it answers."""
        if id(block) not in self.results and block.call_id in self._latest:
            self.results[id(block)] = ResultCost(*self._latest[block.call_id], len(block.text))
        return self.results.get(id(block))


def dearest_first(dollars: Mapping[str, float]) -> dict[str, float]:
    return {source: usd for source, usd in Counter(dollars).most_common() if usd > 1e-12}


def spend_of(result: TrialResult, prices: Prices | None, dollars: Mapping[str, float]) -> Spend:
    """`dollars` is what a transcript accounts for. The rest of the bill is `unattributed`."""
    is_priced = result.cost_source == "price_table" or result.observed_cost_usd is None
    bill = result.cost_usd if is_priced else result.observed_cost_usd
    if bill is None:
        return Spend(is_lower_bound=bool(result.requests) or result.is_valid)
    accounted = sum(dollars.values())
    by_source = {source: usd * min(1, bill / accounted) for source, usd in dollars.items() if accounted}
    by_source["unattributed"] = by_source.get("unattributed", 0) + max(0.0, bill - accounted)
    by_price = {"unknown": bill}
    if prices and (result.cost_source == "price_table" or not is_priced):
        totals = Usage(cached_tokens=result.cached_input_tokens, output_tokens=result.output_tokens)
        usage = totals if is_priced else result.observed_usage or totals
        cached, output = (usage.cached_tokens or 0) * prices.read, (usage.output_tokens or 0) * prices.output
        by_price = {"fresh": max(0.0, bill - cached - output), "cached": cached, "output": output}
    return Spend(usd=bill, by_source=dearest_first(by_source), by_price=by_price, is_lower_bound=not is_priced)
