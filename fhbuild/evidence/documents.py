"""Logs that are one JSON document: ATIF trajectories, Exo's events and mini-swe-agent's messages."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from attrs import define, evolve, field

from fhbuild.evidence.files import Unreadable, check_call_records, members
from fhbuild.evidence.native import Entry, inclusive, tool_call
from fhbuild.evidence.usage import billed, has_tokens
from fhbuild.protocols.usage import Reading, read_usage
from fhbuild.records.ledger import Usage
from fhbuild.records.values import Json, count, table, tables, text

MARKER = b'prompt_tokens"'
"""In every such document that has usage."""


@define
class Document:
    source: str | None = None
    entries: list[Entry] = field(factory=list)
    merged: int = 0
    knows_first_call: bool = True
    continuation: str | None = None
    subagents: list[str] = field(factory=list)
    """The files that hold them."""
    embeds_subagents: bool = False
    absent: int = 0
    """Files that it refers to, and that are not there."""
    is_continuation: bool = False


def read_document(path: Path) -> Document:
    document = Document()

    def pairs() -> Iterator[tuple[str, Any]]:
        for pair in members(path):
            check_call_records(path, len(document.entries))
            yield pair

    try:
        _take(document, pairs())
    except RecursionError:
        raise Unreadable(path, "its sub-agents are nested too deeply") from None
    return document


def _take(document: Document, pairs: Iterable[tuple[str, Any]], *, is_subagent: bool = False) -> None:
    subagents = Document()
    for key, value in pairs:
        item = table(value)
        if key == "steps" and "source" in item:
            document.source = "atif"
            _take_step(document, item)
        elif key == "final_metrics" and not is_subagent:
            document.source = "atif"
            names = ("total_prompt_tokens", "total_cached_tokens", "total_completion_tokens")
            extra = table(item, "extra")
            written = extra.get("total_cache_creation_input_tokens", extra.get("total_cache_write_input_tokens"))
            document.entries.append(Entry(inclusive(*(*map(item.get, names), written)), is_total=True))
        elif key == "continued_trajectory_ref" and text(value):
            document.continuation = value
        elif key == "subagent_trajectories":
            document.embeds_subagents |= bool(item)
            _take(subagents, _pairs(item), is_subagent=True)
        elif key in ("", "events") and (entry := _exo(item)):
            document.source = "exo"
            document.entries.append(entry)
        elif key == "messages" and (entry := _mini(item)):
            document.source = "mini-swe-agent"
            document.entries.append(entry)
    document.entries += subagents.entries
    document.merged += subagents.merged
    document.subagents += filter(None, [subagents.continuation, *subagents.subagents])


def _pairs(trajectory: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in trajectory.items():
        yield from ((key, item) for item in (value if isinstance(value, list) else [value]))


def _take_step(document: Document, step: dict[str, Any]) -> None:
    if step.get("is_copied_context"):
        return
    for result in tables(table(step, "observation").get("results")):
        paths = (text(reference.get("trajectory_path")) for reference in tables(result.get("subagent_trajectory_ref")))
        document.subagents += filter(None, paths)
    calls = count(step.get("llm_call_count"))
    if step["source"] != "agent" or calls == 0:
        return
    metrics = table(step, "metrics")
    extra = table(metrics, "extra")
    counts = {name: count(metrics.get(name)) for name in ("prompt_tokens", "cached_tokens", "completion_tokens")}
    written = extra.get("cache_creation_input_tokens", extra.get("cache_write_input_tokens"))
    entry = _checked(inclusive(*(*counts.values(), written)), counts | {"extra": extra} if extra else {})
    usage = entry.usage or Usage()
    if calls and calls > 1 and has_tokens(usage):
        document.merged += calls - 1
        document.knows_first_call &= any(not entry.is_total for entry in document.entries)
    tools = tuple(
        tool_call(call.get("function_name"), call.get("arguments")) for call in tables(step.get("tool_calls"))
    )
    # With no counts at all it is a call of unknown usage; with zeros it is none, as in any log.
    is_known = usage.input_tokens is not None or usage.output_tokens is not None
    document.entries.append(evolve(entry, usage=usage if is_known else None, at=step.get("timestamp"), tools=tools))


def _checked(plain: Usage, raw: Json) -> Entry:
    """`raw` has the provider's own counts, which may spell the cache otherwise or not add up."""
    reading = read_usage(raw) if raw else Reading(None)
    if reading.usage is None or billed(reading.usage) == billed(plain):
        return Entry(plain, problem=reading.problem)
    return Entry(evolve(reading.usage, cached_tokens=reading.usage.cached_tokens or 0), is_respelled=True)


def _exo(event: dict[str, Any]) -> Entry | None:
    data = event["data"] if isinstance(event.get("data"), dict) else event
    usage = table(data, "usage")
    if data.get("type") not in (None, "messages") or "prompt_tokens" not in usage:
        return None
    names = ("prompt_tokens", "prompt_cached_tokens", "completion_tokens")
    return Entry(inclusive(*(usage.get(name) or 0 for name in names)))


def _mini(message: dict[str, Any]) -> Entry | None:
    response = table(message, "extra", "response")
    if not response:
        return None
    counts = table(response, "usage")
    cached = table(counts, "prompt_tokens_details").get("cached_tokens") or counts.get("cached_tokens") or 0
    entry = _checked(inclusive(counts.get("prompt_tokens"), cached, counts.get("completion_tokens")), counts)
    functions = (table(call, "function") for call in tables(message.get("tool_calls")))
    tools = tuple(tool_call(function.get("name"), function.get("arguments")) for function in functions)
    usage = entry.usage if has_tokens(entry.usage) else None
    return evolve(entry, usage=usage, at=table(message, "extra").get("timestamp"), tools=tools)
