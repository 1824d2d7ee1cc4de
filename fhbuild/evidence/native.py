"""Harnesses' own logs of JSON lines. Each format is known by its records, whatever the file or harness is called."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from attrs import frozen

from fhbuild.evidence.usage import has_tokens, known_sum
from fhbuild.records.ledger import ToolCall, Usage
from fhbuild.records.values import count, table, tables, text

Line = dict[str, Any]
_ARGUMENT_LENGTH = 2000
"""Enough to tell a look-up of the solutions."""


@frozen
class Entry:
    """What one record says of one call."""

    usage: Usage | None
    """None: the call was served, and its usage was not kept."""
    key: Hashable = None
    """Entries with one key are one call."""
    at: object = None
    tools: tuple[ToolCall, ...] = ()
    is_total: bool = False
    is_rejected: bool = False
    is_side_call: bool = False
    """A compaction or the like, which is paid for and is no message of the conversation."""
    is_respelled: bool = False
    """Its counts were found under a provider's own names."""
    problem: str | None = None
    """Why they do not add up."""


@frozen
class Format:
    name: str
    marker: bytes
    """In every line that `parse` wants."""
    parse: Callable[[Line], Entry | None]
    also: bytes = b""
    """In those lines too, and not in the bulky ones that share the marker."""
    has_ids: bool = False
    """Whether its keys also hold from one file to the next."""


def inclusive(prompt: object, cached: object, output: object, written: object = None) -> Usage:
    """For counts whose input includes the cache."""
    return Usage(
        input_tokens=count(prompt),
        cached_tokens=count(cached),
        cache_write_tokens=count(written),
        output_tokens=count(output),
    )


def _exclusive(fresh: object, cached: object, output: object, written: object = None) -> Usage:
    reads, writes = count(cached) or 0, None if written is None else count(written)
    prompt = (count(fresh) or 0) + reads + (writes or 0)
    return Usage(input_tokens=prompt, cached_tokens=reads, cache_write_tokens=writes, output_tokens=count(output) or 0)


def tool_call(name: object, arguments: object) -> ToolCall:
    try:
        shown = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    except RecursionError:  # Python reads deeper JSON than it writes. The call's usage still counts.
        shown = ""
    return ToolCall(name=text(name) or "unnamed", arguments=shown[:_ARGUMENT_LENGTH])


def _tools(content: object, kind: str, arguments: str) -> tuple[ToolCall, ...]:
    calls = [part for part in tables(content) if part.get("type") == kind]
    return tuple([tool_call(part.get("name"), part.get(arguments)) for part in calls])


def _picked(usage: Line, names: Iterable[str]) -> list[object]:
    return [usage.get(name) for name in names]


def _codex_usage(usage: Line) -> Usage:
    names = ("input_tokens", "cached_input_tokens", "output_tokens", "cache_write_input_tokens")
    return inclusive(*_picked(usage, names))


def _codex(line: Line) -> Entry | None:
    if table(line, "payload").get("type") != "token_count":
        return None
    info = table(line, "payload", "info")
    usage, running = _codex_usage(table(info, "last_token_usage")), _codex_usage(table(info, "total_token_usage"))
    # The event is sent again when only the rate limits change; the running total then stands still.
    return Entry(usage, (usage, running) if has_tokens(running) else None, line.get("timestamp"))


def _codex_stdout(line: Line) -> Entry | None:
    return Entry(_codex_usage(table(line, "usage")), is_total=True) if line.get("type") == "turn.completed" else None


_MESSAGES = ("input_tokens", "cache_read_input_tokens", "output_tokens", "cache_creation_input_tokens")


def _claude_message(line: Line, *, has_output: bool) -> Entry | None:
    message = table(line, "message")
    usage = table(message, "usage")
    if message.get("role") != "assistant" or not any(name in usage for name in _MESSAGES):
        return None
    found = _exclusive(*_picked(usage, _MESSAGES))
    if not has_output:
        found = inclusive(found.input_tokens, found.cached_tokens, None, found.cache_write_tokens)
    tools = _tools(message.get("content"), "tool_use", "input")
    return Entry(found, text(message.get("id")), line.get("timestamp"), tools)


def _claude(line: Line) -> Entry | None:
    return None if "session_id" in line else _claude_message(line, has_output=True)


def _claude_stdout(line: Line) -> Entry | None:
    """Each message is printed as it starts, before its output is known. Only the closing line has that."""
    if "session_id" not in line:
        return None
    if line.get("type") == "result" and "usage" in line:
        return Entry(_exclusive(*_picked(table(line, "usage"), _MESSAGES)), is_total=True)
    return _claude_message(line, has_output=False)


def _opencode(line: Line) -> Entry | None:
    if line.get("type") != "step_finish":
        return None
    tokens = table(line, "part", "tokens")
    cache = table(tokens, "cache")
    output = known_sum(map(count, _picked(tokens, ("output", "reasoning"))))
    usage = _exclusive(tokens.get("input"), cache.get("read"), output, cache.get("write"))
    return Entry(usage if has_tokens(usage) else None, at=line.get("timestamp"))


def _pi_message(line: Line, kind: str) -> Entry | None:
    message = table(line, "message")
    counts = table(message, "usage")
    if line.get("type") != kind or message.get("role") != "assistant" or "input_tokens" in counts:
        return None
    usage = _exclusive(*_picked(counts, ("input", "cacheRead", "output", "cacheWrite")))
    was_answered = message.get("stopReason") not in (None, "error")
    tools = _tools(message.get("content"), "toolCall", "arguments")
    return Entry(None if was_answered and not has_tokens(usage) else usage, None, message.get("timestamp"), tools)


def _dsh(line: Line) -> Entry | None:
    kind, data = text(line.get("type")) or "", line["data"] if isinstance(line.get("data"), dict) else line
    is_side_call = kind.startswith("compaction/") or (kind != "assistant/message" and data.get("llmStreamCall") is True)
    if kind != "assistant/message" and not is_side_call:
        return None
    names = ("inputTokens", "cacheReadTokens", "outputTokens", "cacheWriteTokens")
    usage = _exclusive(*_picked(table(data, "usage"), names))
    # A forked session's log starts with a copy of its parent's events.
    name = text(table(data, "message").get("id")) or count(line.get("time")) or (kind if is_side_call else None)
    return Entry(usage, (name, usage) if name else None, line.get("time"), is_side_call=is_side_call)


def _kimi(line: Line) -> Entry | None:
    if line.get("type") != "usage.record":
        return None
    names = ("inputOther", "inputCacheRead", "output", "inputCacheCreation")
    return Entry(_exclusive(*_picked(table(line, "usage"), names)), at=line.get("time"))


def _hermes(line: Line) -> Entry | None:
    fresh, cached, output = _picked(line, ("input_tokens", "cache_read_tokens", "output_tokens"))
    # Logs that name their cache otherwise may also count their input otherwise.
    is_foreign = "cache_read_tokens" not in line and any("cache" in key and key != "cache_write_tokens" for key in line)
    if is_foreign or (fresh is None and output is None):
        return None
    return Entry(_exclusive(fresh, cached, output, line.get("cache_write_tokens") or 0), at=line.get("timestamp"))


def _relay(line: Line) -> Entry | None:
    if not isinstance(line.get("request_id"), str | int):
        return None
    counts = table(line, "usage")
    cached = table(counts, "input_tokens_details").get("cached_tokens")
    usage = inclusive(counts.get("input_tokens"), cached, counts.get("output_tokens"))
    is_sound = usage.input_tokens is not None and usage.cached_tokens is not None
    is_sound = is_sound and (usage.cached_tokens or 0) <= (usage.input_tokens or 0)
    is_rejected = any((count(line.get(name)) or 0) >= 400 for name in ("status", "status_code", "http_status"))
    return Entry(usage if is_sound else None, line["request_id"], is_rejected=is_rejected)


def closing_error(lines: Sequence[str]) -> str | None:
    """The message of a failed model call among a log's last lines, unless a served call follows it."""
    for written in reversed(lines) if any("rror" in each for each in lines) else ():
        try:
            line = table(json.loads(written))
        except ValueError, RecursionError:
            continue
        message, error = table(line, "message"), table(line, "error")
        if message.get("stopReason") == "error":  # Pi
            return text(message.get("errorMessage"))
        if line.get("type") == "result" and line.get("is_error") is True:  # Claude Code
            return text(line.get("result"))
        if line.get("type") in ("turn.failed", "error"):  # Codex and OpenCode
            return text(error.get("message")) or text(table(error, "data").get("message")) or text(line.get("message"))
        if message.get("stopReason") or line.get("type") in ("result", "turn.completed", "step_finish"):
            break
    return None


RELAY = Format("relay", b'"request_id"', _relay)
FORMATS = (
    Format("codex", b'"token_count"', _codex),
    Format("pi", b'"message_end"', lambda line: _pi_message(line, "message_end"), also=b'"assistant"'),
    Format("opencode", b'"step_finish"', _opencode),
    Format("dsh", b'"inputTokens"', _dsh, has_ids=True),
    Format("kimi-code", b'"usage.record"', _kimi),
    Format("claude-code", b'"output_tokens"', _claude, has_ids=True),
    Format("hermes", b'put_tokens"', _hermes),
    Format("pi-session", b'"cacheRead"', lambda line: _pi_message(line, "message")),
    Format("claude-code-stdout", b'"output_tokens"', _claude_stdout, has_ids=True),
    Format("codex-stdout", b'"turn.completed"', _codex_stdout),
)
"""Best first."""
