"""The one redactor: keeps known secrets out of text, records, streams and copies of files."""

import gzip
import hashlib
import json
import stat
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import quote

from attrs import evolve, frozen

from fhbuild.store.archive import MAX_BYTES, file_digest, packed_files

MARK = b"[redacted]"
SHORTEST_KEY = 12
"""Anything shorter, such as a local server's "dummy", is also ordinary text."""
SHORTEST_NAMED_SECRET = 6
"""For a value that the user has called a secret."""
_BLOCK = 2**20
_GZIP = b"\x1f\x8b"


@frozen
class MaskedCopy:
    sha256: str
    is_redacted: bool


def _spellings(secret: str) -> tuple[str, ...]:
    """As it is, in JSON and in a URL."""
    return secret, json.dumps(secret)[1:-1], secret.replace("/", "\\/"), quote(secret.encode(errors="replace"), "")


class Redactor:
    """Knows secrets by their values, never by their looks: some tasks are about made-up ones."""

    def __init__(self, secrets: Iterable[str], shortest: int = SHORTEST_KEY) -> None:
        known = [key for secret in secrets if len(key := secret.strip()) >= shortest]
        spellings = {spelling.encode(errors="replace") for key in known for spelling in _spellings(key)}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def finds(self, data: bytes) -> bool:
        return any(spelling in data for spelling in self._spellings)

    def redacted(self, data: bytes, *, keeps_length: bool = False) -> bytes:
        """With `keeps_length` the mark is as long as the secret, so that offsets in a binary file hold."""
        for spelling in self._spellings:
            data = data.replace(spelling, MARK.ljust(len(spelling), b"*")[: len(spelling)] if keeps_length else MARK)
        return data

    def text(self, text: str) -> str:
        return self.redacted(text.encode(errors="replace")).decode()

    def masked[T](self, value: T) -> T:
        """A record with the secrets masked in all its text. Whatever holds none is returned as it is."""
        return cast(T, self._masked(value)) if self._spellings else value

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            data = value.encode(errors="replace")
            return self.redacted(data, keeps_length=True).decode() if self.finds(data) else value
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

    def _split(self, data: bytes) -> tuple[bytes, bytes]:
        """What can be passed on, and an ending that could be the start of a secret."""
        safe = min((_start_of_prefix(data, spelling) for spelling in self._spellings), default=len(data))
        return data[:safe], data[safe:]

    async def stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Redacts as the chunks arrive. It holds back so little that a whole event is never delayed."""
        held = b""
        async for chunk in chunks:
            ready, held = self._split(self.redacted(held + chunk))
            if ready:
                yield ready
        if held:
            yield held

    def _pieces(self, file: IO[bytes] | BufferedIOBase) -> Iterator[tuple[bytes, bool]]:
        """The file's redacted content, each piece with whether a secret was found in it."""
        held = b""
        while more := file.read(_BLOCK):
            data = held + more
            has_secret = self.finds(data)
            ready, held = self._split(self.redacted(data, keeps_length=True) if has_secret else data)
            yield ready, has_secret
        yield held, False

    def hides_a_key(self, path: Path) -> bool:
        """Whether a key is inside gzip, where it cannot be masked. FrontierHarness keeps such a file for each trial."""
        with path.open("rb") as file, suppress(EOFError, zlib.error, gzip.BadGzipFile):
            if self._spellings and file.read(len(_GZIP)) == _GZIP:
                file.seek(0)
                pieces = enumerate(self._pieces(gzip.GzipFile(fileobj=file)))
                return any(has_secret or number * _BLOCK > MAX_BYTES for number, (_, has_secret) in pieces)
        return False

    def copy(self, source: Path, target: Path) -> MaskedCopy:
        target.parent.mkdir(parents=True, exist_ok=True)
        digest, is_redacted = hashlib.sha256(), False
        with target.open("xb") as output, source.open("rb") as file:
            for piece, has_secret in self._pieces(file):
                digest.update(piece)
                output.write(piece)
                is_redacted |= has_secret
        return MaskedCopy(digest.hexdigest(), is_redacted)

    def mask_folder(self, folder: Path) -> dict[str, str]:
        """Mask the files in place, or empty one that cannot be. Returns the SHA-256 of each that changed."""
        changed = {}
        for path in packed_files(folder) if self._spellings else ():
            with suppress(PermissionError):  # Another user's file, which a runner could not take over.
                path.chmod(path.stat().st_mode | stat.S_IRUSR | stat.S_IWUSR)
                if self._mask_file(path):
                    changed[path.relative_to(folder).as_posix()] = file_digest(path)
        return changed

    def _mask_file(self, path: Path) -> bool:
        if self.hides_a_key(path):
            path.write_bytes(MARK)
            return True
        offset, has_changed, is_owed = 0, False, False
        with path.open("rb") as reader, path.open("r+b") as writer:
            for piece, has_secret in self._pieces(reader):
                if has_secret or is_owed:  # The end of a mask may have been held back for the next piece.
                    writer.seek(offset)
                    writer.write(piece)
                offset, has_changed, is_owed = offset + len(piece), has_changed or has_secret, has_secret
        return has_changed


def _start_of_prefix(data: bytes, secret: bytes) -> int:
    """Where the longest ending of `data` that begins `secret` starts."""
    start = max(0, len(data) - len(secret))
    while (start := data.find(secret[0], start)) >= 0:
        if secret.startswith(data[start:]):
            return start
        start += 1
    return len(data)
