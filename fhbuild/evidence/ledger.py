"""The gateway's own records of a try."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from attrs import evolve, frozen

from fhbuild.evidence import files
from fhbuild.evidence.files import Unreadable, blocks, marked_objects
from fhbuild.evidence.usage import CallLog, billed
from fhbuild.protocols.usage import read_usage
from fhbuild.records.convert import Mismatch, structure
from fhbuild.records.ledger import Call, HostRequest
from fhbuild.records.values import Json

T = TypeVar("T")


@frozen
class Ledger:
    calls: tuple[Call, ...]
    log: CallLog


def _lines(path: Path, marker: bytes) -> Iterator[Json | None]:
    return (line for block in blocks(path) for line in marked_objects(block, marker))


def _typed(path: Path, lines: list[Json], kind: type[tuple[T, ...]]) -> tuple[T, ...]:
    try:
        return structure(lines, kind) if lines else ()
    except Mismatch as error:
        raise Unreadable(path, f"record {error}") from None


def _read_again(call: Call) -> Call:
    """The first release knew fewer spellings of usage and checked none, but it kept what the provider sent."""
    if not call.raw_usage or call.outcome != "served":
        return call
    reading = read_usage(call.raw_usage, call.protocol)
    is_same = billed(reading.usage) == billed(call.usage)
    return call if is_same else evolve(call, usage=reading.usage, usage_problem=reading.problem)


def read_ledger(path: Path) -> Ledger:
    """Calls past the limit count as unmeasured: to refuse the file would give their agent a second try."""
    latest: dict[str, Json] = {}
    lines, unmeasured = _lines(path, b"{"), 0
    for line in islice(lines, files.MAX_CALL_RECORDS):
        if line is None:
            unmeasured += 1
        else:
            latest[str(line.get("id"))] = line
    unmeasured += len(list(islice(lines, 1)))
    recorded = sorted(_typed(path, list(latest.values()), tuple[Call, ...]), key=lambda call: call.id)
    is_checked = all("usage_problem" in line for line in latest.values())
    calls = recorded if is_checked else list(map(_read_again, recorded))
    log = CallLog(
        source="ledger",
        calls=tuple(call for call in calls if call.outcome not in ("rejected", "refused")),
        unmeasured=unmeasured,
        corrections=() if calls == recorded else ("usage_reading",),
    )
    return Ledger(tuple(calls), log)


def read_refused_hosts(path: Path) -> tuple[HostRequest, ...]:
    refusals = (line for line in _lines(path, b"false") if line and line.get("allowed") is False)
    return _typed(path, list(islice(refusals, files.MAX_CALL_RECORDS)), tuple[HostRequest, ...])
