"""Copying evidence, and what is read from it, without the keys that it may hold."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any, TypeVar, cast
from urllib.parse import quote

from attrs import evolve, frozen

from fhbuild.evidence.files import opened
from fhbuild.store.archive import MAX_BYTES

T = TypeVar("T")

MARK = b"[redacted]"
SHORTEST_KEY = 12
"""Anything shorter, such as "dummy" or "1", is also ordinary text."""
_BLOCK = 2**20
_GZIP = b"\x1f\x8b"


@frozen
class Copy:
    sha256: str
    is_redacted: bool


class Scrubber:
    """Knows keys by their values, never by their looks: some tasks are about made-up secrets."""

    def __init__(self, secrets: Iterable[str]) -> None:
        keys = [key for secret in secrets if len(key := secret.strip()) >= SHORTEST_KEY and not key.isdecimal()]
        spellings = {
            spelling.encode(errors="replace")
            for key in keys
            for spelling in (
                key,
                json.dumps(key)[1:-1],
                key.replace("/", "\\/"),
                quote(key.encode(errors="replace"), ""),
            )
        }
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._overlap = max(map(len, spellings), default=0)

    def finds(self, data: bytes) -> bool:
        return any(spelling in data for spelling in self._spellings)

    def masked(self, value: T) -> T:
        """A record with the keys masked in all its text. Whatever holds none is returned as it is."""
        return cast(T, self._masked(value)) if self._spellings else value

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            data = value.encode(errors="replace")
            return self._mask(data).decode() if self.finds(data) else value
        if isinstance(value, tuple | list):
            return type(value)(map(self._masked, value))
        if isinstance(value, dict):
            return {self._masked(name): self._masked(item) for name, item in value.items()}
        changes = {}
        for field in getattr(value, "__attrs_attrs__", ()):
            item = getattr(value, field.name)
            if item and not isinstance(item, int | float) and (masked := self._masked(item)) != item:
                changes[field.name] = masked
        return evolve(value, **changes) if changes else value

    def _mask(self, data: bytes) -> bytes:
        """The mask is as long as the key, so offsets in binary files hold."""
        for spelling in self._spellings:
            data = data.replace(spelling, MARK.ljust(len(spelling), b"*"))
        return data

    def _pieces(self, file: IO[bytes] | BufferedIOBase) -> Iterator[tuple[bytes, bool]]:
        """Each with whether a key was found."""
        held = b""
        while more := file.read(_BLOCK):
            data = held + more
            has_key = self.finds(data)
            data = self._mask(data) if has_key else data
            safe = max(0, len(data) - self._overlap)
            held = data[safe:]
            yield data[:safe], has_key
        yield held, False

    def hides_a_key(self, path: Path) -> bool:
        """Inside gzip, where it cannot be masked. FrontierHarness keeps such an archive with each trial."""
        with opened(path) as file, suppress(EOFError, zlib.error, gzip.BadGzipFile):
            if self._spellings and file.read(len(_GZIP)) == _GZIP:
                file.seek(0)
                pieces = enumerate(self._pieces(gzip.GzipFile(fileobj=file)))
                return any(has_key or number * _BLOCK > MAX_BYTES for number, (_, has_key) in pieces)
        return False

    def copy(self, source: Path, target: Path) -> Copy:
        target.parent.mkdir(parents=True, exist_ok=True)
        digest, is_redacted = hashlib.sha256(), False
        with target.open("xb") as output, source.open("rb") as file:
            for piece, has_key in self._pieces(file):
                digest.update(piece)
                output.write(piece)
                is_redacted |= has_key
        return Copy(digest.hexdigest(), is_redacted)
