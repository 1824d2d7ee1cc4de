"""The gateway's own records of a try."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from attrs import evolve, frozen

from fhbuild.evidence import files
from fhbuild.evidence.files import Unreadable, blocks, contains, marked_objects, read_if_small
from fhbuild.evidence.usage import CallLog, billed
from fhbuild.protocols.usage import read_usage
from fhbuild.records.convert import Mismatch, structure
from fhbuild.records.ledger import Call, HostRequest, Usage
from fhbuild.records.values import Json, table
from fhbuild.store.codec import decoded_lines

_CHAT_KEYS = {
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "prompt_tokens_details",
    "completion_tokens_details",
}
_CHAT_DETAILS = {"cached_tokens", "cache_write_tokens", "audio_tokens"}
_READ_AT_ONCE = 2**24
_CHECKED = b'"usage_problem":'
"""A key of every line since the gateway began to check usage."""


@frozen
class Ledger:
    calls: tuple[Call, ...]
    log: CallLog


def _lines(path: Path, marker: bytes) -> Iterator[Json | None]:
    return (line for block in blocks(path) for line in marked_objects(block, marker))


def _typed[T](path: Path, lines: list[Json], kind: type[tuple[T, ...]]) -> tuple[T, ...]:
    try:
        return structure(lines, kind) if lines else ()
    except Mismatch as error:
        raise Unreadable(path, f"record {error}") from None


def _is_ordinary(raw: Json, usage: Usage) -> bool:
    """In OpenAI's own spelling, and plainly consistent: most calls, which are not worth reading again."""
    whole, cached, written, output = billed(usage)
    is_spelled = raw.keys() <= _CHAT_KEYS and table(raw, "prompt_tokens_details").keys() <= _CHAT_DETAILS
    fits = 0 < whole >= cached + written and (usage.reasoning_tokens or 0) <= output
    return is_spelled and fits and raw.get("total_tokens") in (None, whole + output)


def _read_again(call: Call) -> Call:
    """The first release knew fewer spellings of usage and checked none, but it kept what the provider sent."""
    if not call.raw_usage or call.outcome != "served" or (call.usage and _is_ordinary(call.raw_usage, call.usage)):
        return call
    reading = read_usage(call.raw_usage, call.protocol)
    is_same = billed(reading.usage) == billed(call.usage)
    return call if is_same else evolve(call, usage=reading.usage, usage_problem=reading.problem)


def _whole_ledger(content: bytes) -> list[Call] | None:
    """Its lines, in a tenth of the time. None if any is amiss."""
    try:
        return decoded_lines(content, Call)
    except ValueError, RecursionError:
        return None


def _damaged_ledger(path: Path) -> tuple[Sequence[Call], int]:
    """The lines that can be read, and how many cannot.

    Those past the limit count as unread: to refuse the file would give the agent that made them a second try.
    """
    lines = _lines(path, b"{")
    kept = list(islice(lines, files.MAX_CALL_RECORDS))
    latest = {str(line.get("id")): line for line in kept if line is not None}
    return _typed(path, list(latest.values()), tuple[Call, ...]), kept.count(None) + len(list(islice(lines, 1)))


def read_ledger(path: Path) -> Ledger:
    content = read_if_small(path, _READ_AT_ONCE)
    whole = None if content is None else _whole_ledger(content)
    lines, unmeasured = _damaged_ledger(path) if whole is None else (whole, 0)
    latest = {call.id: call for call in lines}
    recorded = [latest[number] for number in sorted(latest)]
    is_checked = contains(path, _CHECKED) if content is None else _CHECKED in content
    calls = recorded if is_checked else list(map(_read_again, recorded))
    log = CallLog(
        source="ledger",
        calls=tuple(call for call in calls if call.outcome not in ("rejected", "refused")),
        unmeasured=unmeasured,
        corrections=() if calls == recorded else ("usage_reading",),
    )
    return Ledger(tuple(calls), log)


def read_refused_hosts(path: Path) -> tuple[HostRequest, ...]:
    if read_if_small(path, 0) is not None:
        return ()
    refusals = (line for line in _lines(path, b"false") if line and line.get("allowed") is False)
    return _typed(path, list(islice(refusals, files.MAX_CALL_RECORDS)), tuple[HostRequest, ...])
