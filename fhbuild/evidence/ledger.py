"""The gateway's own records of a try."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from attrs import frozen

from fhbuild.evidence.files import Unreadable, blocks, check_call_records, marked_objects
from fhbuild.evidence.usage import CallLog
from fhbuild.records.convert import Mismatch, structure
from fhbuild.records.ledger import Call, HostRequest

T = TypeVar("T")


@frozen
class Ledger:
    calls: tuple[Call, ...]
    broken_lines: int

    @property
    def log(self) -> CallLog:
        accepted = tuple(call for call in self.calls if call.outcome not in ("rejected", "refused"))
        return CallLog(source="ledger", calls=accepted, unmeasured=self.broken_lines)


def _lines(path: Path, marker: bytes) -> Iterator[dict[str, Any] | None]:
    for number, line in enumerate(line for block in blocks(path) for line in marked_objects(block, marker)):
        check_call_records(path, number)
        yield line


def _typed(path: Path, lines: list[dict[str, Any]], kind: type[tuple[T, ...]]) -> tuple[T, ...]:
    try:
        return structure(lines, kind) if lines else ()
    except Mismatch as error:
        raise Unreadable(path, f"record {error}") from None


def read_ledger(path: Path) -> Ledger:
    latest: dict[str, dict[str, Any]] = {}
    broken = 0
    for line in _lines(path, b"{"):
        if line is None:
            broken += 1
        else:
            latest[str(line.get("id"))] = line
    calls = _typed(path, list(latest.values()), tuple[Call, ...])
    return Ledger(tuple(sorted(calls, key=lambda call: call.id)), broken)


def read_refused_hosts(path: Path) -> tuple[HostRequest, ...]:
    refusals = [line for line in _lines(path, b"false") if line and line.get("allowed") is False]
    return _typed(path, refusals, tuple[HostRequest, ...])
