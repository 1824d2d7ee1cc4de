"""A try's model calls as a reader follows them: from its transcript, or else from the little that its ledger kept."""

import json
from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, frozen

from fhbuild.formatting import dollars, elapsed, joined, number, shortened
from fhbuild.records.benchmark import PriceTable
from fhbuild.records.ledger import Call, ToolResult
from fhbuild.records.results import ScoredTrial
from fhbuild.records.transcript import Block, Message, Step, Transcript, shared_ends
from fhbuild.records.values import table
from fhbuild.report.glossary import label
from fhbuild.report.links import call_anchor
from fhbuild.report.view import ExchangeView, Passage, Text
from fhbuild.scoring.price import observed_cost

_PURPOSES = {"subagent": "Sub-agent", "side": "Side call", "compaction": "Compaction"}
_STOPS = {"length": "The reply was cut at the output limit", "filtered": "The reply was filtered"}
_SPEAKERS = {"system": "System message", "user": "From the harness", "assistant": "Model, as resent", "tool": "Tool"}
_CONTEXT = 60
"""How many unchanged characters are shown on each side of a change."""


@frozen
class PricedStep:
    step: Step
    usd: float | None
    call: Call | None = None
    """Its line of the ledger."""


def _ledger_steps(calls: Sequence[Call], numbers: Sequence[int]) -> list[Step]:
    """A result belongs to the nearest earlier call with its id."""
    steps, later = [], dict[str | None, ToolResult]()
    for call, place in zip(reversed(calls), reversed(numbers), strict=True):
        answers = [later.pop(tool.id, None) if tool.id else None for tool in call.tool_calls]
        steps.append(
            Step(
                call=place,
                reply=tuple([Block("tool_call", tool.arguments, tool.name) for tool in call.tool_calls]),
                results=tuple([Block("tool_result", each.text) if each and each.text else None for each in answers]),
                error=call.error,
                usage=call.usage,
                started_at=call.started_at,
                seconds=call.seconds,
            )
        )
        later.update({result.id: result for result in call.tool_results})
    return steps[::-1]


def priced_steps(trial: ScoredTrial, transcript: Transcript | None, prices: PriceTable) -> list[PricedStep]:
    """Every call in order, including those that the transcript lacks."""
    if transcript and transcript.source == "atif":
        return [PricedStep(step, observed_cost(step.usage, trial.result.model, prices)) for step in transcript.steps]
    calls, is_ledger = trial.calls, trial.result.calls_source == "ledger"
    numbers = [call.id for call in calls] if is_ledger else range(1, len(calls) + 1)
    recorded = {step.call: step for step in transcript.steps} if transcript else {}
    if not recorded.keys() >= set(numbers):
        recorded = {step.call: step for step in _ledger_steps(calls, numbers)} | recorded
    metered = dict(zip(numbers, zip(trial.call_costs_usd, calls, strict=True), strict=True))
    return [PricedStep(recorded[place], *metered.get(place, (None, None))) for place in sorted(recorded)]


def _arguments(text: str) -> str:
    """JSON arguments one to a line, with their strings unescaped, so that a command or a file can be read."""
    try:
        values = {
            key: each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)
            for key, each in table(json.loads(text)).items()
        }
    except ValueError, RecursionError:
        return text
    lines = [f"{key}:\n{value}" if "\n" in value else f"{key}: {value}" for key, value in values.items()]
    return "\n".join(lines) or text


def _tool_call(block: Block) -> Passage:
    return Passage(f"Calls {shortened(block.tool or 'a tool', 200)}", _arguments(block.text), "call")


def _tool_result(block: Block, tool: str | None) -> Passage:
    title = f"{'Error from' if block.is_error else 'Result of'} {shortened(tool or 'a tool', 200)}"
    is_empty = not (block.text or block.images)
    return Passage(joined(title, is_empty and "empty"), block.text, "error" if block.is_error else "", block.images)


def _passage(block: Block, speaker: str) -> Passage:
    if block.kind == "tool_call":
        return _tool_call(block)
    if block.kind == "tool_result":
        return evolve(_tool_result(block, block.tool), title="A tool's result, as this request gave it")
    if block.kind == "reasoning":
        return Passage("Reasoning", block.text, "reasoning")
    return Passage(speaker, block.text, "" if block.kind == "other" else "said", block.images)


def told_passages(messages: Sequence[Message]) -> list[Passage]:
    return [_passage(block, _SPEAKERS[message.role]) for message in messages for block in message.blocks]


def opening_passages(step: Step) -> list[Passage]:
    """The system prompt and the tools with which a conversation began."""
    passages = [Passage("System prompt", step.system, "said")] if step.system else []
    if step.tools:
        names = shortened(", ".join(tool.name for tool in step.tools), 300)
        passages.append(Passage(f"Tools: {names}", "\n".join(tool.definition for tool in step.tools)))
    return passages


def _changed_part(old: str, new: str) -> str:
    """What differs between two texts, as a diff, with a little of its lines around it."""
    start, end = shared_ends(old, new)
    first = max(start - _CONTEXT, old.rfind("\n", 0, start) + 1)
    rest = old[len(old) - end :][:_CONTEXT].partition("\n")[0]
    sides = {"-": old[first : len(old) - end] + rest, "+": new[first : len(new) - end] + rest}
    return "\n".join(f"{sign} {line}" for sign, text in sides.items() for line in text.split("\n"))


def _changes(step: Step, previous: Step) -> list[Passage]:
    passages = []
    if step.system != previous.system:
        passages.append(Passage("The system prompt changed", _changed_part(previous.system, step.system), "diff"))
    if step.tools != previous.tools:
        old, new = ("\n".join(tool.definition for tool in each.tools) for each in (previous, step))
        passages.append(Passage("The tools changed", _changed_part(old, new), "diff"))
    return passages


def _reply(step: Step, *, is_whole: bool) -> Iterator[Passage]:
    results = iter(step.results)
    for block in step.reply:
        yield _passage(block, "Model")
        if block.kind != "tool_call":
            continue
        if result := next(results, None):
            yield _tool_result(result, block.tool)
        elif is_whole:
            yield Passage("No result was sent to the model", "")
    if step.error:
        yield Passage("Error", step.error, "error")


def _figures(priced: PricedStep) -> str:
    usage, seconds = priced.step.usage, priced.step.seconds
    taken = "" if seconds is None else f" · {elapsed(seconds)}"
    if usage is None:
        return f"no usage{taken}"
    cached = "" if usage.cached_tokens is None else f" ({usage.cached_tokens:,} cached)"
    tokens = f"{number(usage.input_tokens, 'unknown')} in{cached} · {number(usage.output_tokens, 'unknown')} out"
    return f"{tokens} · {dollars(priced.usd, 'no price')}{taken}"


def _remarks(priced: PricedStep, denied: set[str]) -> list[Text]:
    step, call, remarks = priced.step, priced.call, []
    if step.purpose != "main":
        remarks.append(Text(_PURPOSES[step.purpose], f"conversation {step.thread}"))
    if step.is_compacted:
        remarks.append(Text("The history was compacted before this call"))
    if call and call.outcome != "served":
        remarks.append(Text(call.outcome.capitalize(), joined(call.status, call.refusal), "warn"))
    if step.stop in _STOPS:
        remarks.append(Text(_STOPS[step.stop], tone="warn"))
    if denied and (names := [block.tool for block in step.tool_calls if block.tool in denied]):
        remarks.append(label("Denied", note=shortened(", ".join(map(str, names)), 200), tone="bad"))
    return remarks


def exchanges(
    trial: ScoredTrial,
    transcript: Transcript | None,
    steps: Sequence[PricedStep],
    remarks: Mapping[int | None, Sequence[Text]],
    *,
    opening: Step | None = None,
) -> Iterator[ExchangeView]:
    """`remarks` go with the calls of their keys. What the `opening` step was told is shown elsewhere."""
    denied = {call.name for call in trial.denied_calls}
    whole = {step.call for step in transcript.steps} if transcript else set()
    latest: dict[int, Step] = {}
    for priced in steps:
        step, passages = priced.step, []
        if step.call in whole:
            if step is not opening:
                previous = latest.get(step.thread)
                passages = (_changes(step, previous) if previous else opening_passages(step)) + told_passages(step.told)
            latest[step.thread] = step
        passages += _reply(step, is_whole=step.call in whole)
        notes = [*_remarks(priced, denied), *remarks.get(step.call, ())]
        yield ExchangeView(call_anchor(step.call), f"Call {step.call}", _figures(priced), notes, passages)
