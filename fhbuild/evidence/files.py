"""Reading files that an agent may have written: regular files only, in bounded memory, with a failure named."""

import json
import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

from fhbuild.errors import EvidenceError
from fhbuild.records.values import Json, table
from fhbuild.store.archive import MAX_FILES
from fhbuild.store.codec import decoded

MAX_RECORD_BYTES = 64 * 2**20
"""Of a result file, a line of a log, or a step of a trajectory."""
MAX_LOG_BYTES = 8 * 2**30
MAX_CALL_RECORDS = 200_000
_BLOCK = 2**20
_FAILURES = (OSError, RecursionError, ValueError)
_SPACE = re.compile(r"\s*")


class Unreadable(EvidenceError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} cannot be read ({cause}); restore it from the original run")
        self.path, self.cause = path, cause


def _mode(path: Path | str) -> int:
    try:
        return os.lstat(path).st_mode
    except OSError, ValueError:
        return 0


def is_folder(path: Path | str) -> bool:
    return stat.S_ISDIR(_mode(path))


def is_regular(path: Path | str) -> bool:
    return stat.S_ISREG(_mode(path))


def may_exist(path: Path | str) -> bool:
    """True also in a folder that cannot be opened, so that reading it is tried, and the failure named."""
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return True


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted(found, key=lambda entry: entry.name)
    except OSError:
        return []


def listing(folder: Path | str) -> dict[str, bool]:
    """Each name in it, with whether that is a regular file."""
    return {entry.name: entry.is_file(follow_symlinks=False) for entry in entries(folder)}


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder) if entry.is_dir(follow_symlinks=False)]


def regular_files(folder: Path) -> Iterator[Path]:
    return (path for path, is_file in walk(folder) if is_file)


def walk(folder: Path) -> Iterator[tuple[Path, bool]]:
    """All but folders, shallowest first and through no link, each with whether it is a regular file."""
    pending, room = deque([folder]), MAX_FILES
    while pending:
        directory = pending.popleft()
        for entry in entries(directory):
            if (room := room - 1) < 0:
                raise Unreadable(folder, f"it holds more than {MAX_FILES} files")
            if entry.is_dir(follow_symlinks=False):
                pending.append(directory / entry.name)
            else:
                yield directory / entry.name, entry.is_file(follow_symlinks=False)


def _size(path: Path, limit: int) -> int:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is a link or a special file")
    if status.st_size > limit:
        raise ValueError(f"it is over the limit of {limit // 2**20} MiB")
    return status.st_size


def _unreadable(path: Path, error: Exception) -> Unreadable:
    if isinstance(error, OSError):
        return Unreadable(path, error.strerror or "the system refused")
    if isinstance(error, RecursionError):
        return Unreadable(path, "it is nested too deeply")
    return Unreadable(path, f"it is not JSON: {error}" if isinstance(error, json.JSONDecodeError) else str(error)[:200])


@contextmanager
def opened(path: Path, limit: int = MAX_LOG_BYTES) -> Iterator[IO[bytes]]:
    """Whatever goes wrong while it is open is raised as `Unreadable`."""
    try:
        _size(path, limit)
        with open(path, "rb") as file:
            yield file
    except _FAILURES as error:
        raise _unreadable(path, error) from None


def read_if_small(path: Path, most: int = _BLOCK) -> bytes | None:
    """A whole file, in a third of the time that `opened` takes. None if it has more than `most` bytes."""
    try:
        size = _size(path, MAX_LOG_BYTES)
        if not 0 < size <= most:
            return None if size else b""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except _FAILURES as error:
        raise _unreadable(path, error) from None


def check_call_records(path: Path, number: int) -> None:
    if number > MAX_CALL_RECORDS:
        raise Unreadable(path, f"it has more than {MAX_CALL_RECORDS} records of calls")


def read_object(path: Path) -> dict[str, Any] | None:
    """None if there is no such file."""
    try:
        content = read_if_small(path, MAX_RECORD_BYTES)
    except Unreadable:
        if may_exist(path):
            raise
        return None
    try:
        if content is None:
            raise ValueError(f"it is over the limit of {MAX_RECORD_BYTES // 2**20} MiB")
        document = json.loads(content.decode(json.detect_encoding(content), "replace"))
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
        return document
    except _FAILURES as error:
        raise _unreadable(path, error) from None


def read_ends(path: Path, size: int) -> str:
    """The first and the last `size` bytes, as text."""
    if (content := read_if_small(path, size)) is not None:
        return content.decode(errors="replace")
    with opened(path) as file:
        head = file.read(size)
        skipped = file.seek(max(len(head), os.fstat(file.fileno()).st_size - size)) > len(head)
        return (head + (b"\n" if skipped else b"") + file.read(size)).decode(errors="replace")


def contains(path: Path, marker: bytes) -> bool:
    with opened(path) as file:
        held = b""
        while marker not in held and (more := file.read(_BLOCK)):
            held = held[-len(marker) :] + more
        return marker in held


def blocks(path: Path) -> Iterator[bytes]:
    """The file in pieces that end where a line does."""
    with opened(path) as file:
        while block := file.read(_BLOCK):
            rest = file.readline(MAX_RECORD_BYTES)
            if len(rest) == MAX_RECORD_BYTES:
                raise ValueError(f"a line is over the limit of {MAX_RECORD_BYTES // 2**20} MiB")
            yield block + rest


def marked_objects(block: bytes, marker: bytes, also: bytes = b"") -> Iterator[dict[str, Any] | None]:
    """The JSON lines that hold both texts; None for one that is broken. No other line is even split off."""
    end, size, find = 0, len(block), block.find
    while (found := find(marker, end)) >= 0:
        start, end = block.rfind(b"\n", end, found) + 1 or end, find(b"\n", found) + 1 or size
        # A last line may have been cut before the second text.
        if end < size and find(also, start, end) < 0:
            continue
        try:
            yield decoded(block[start:end], Json)
        except ValueError, RecursionError:  # Python's own reader is slower, and takes more.
            line = block[start:end].decode(errors="replace").lstrip("\ufeff \t")
            if line.startswith("{"):
                yield _object_or_none(line)


def _object_or_none(line: str) -> Json | None:
    try:
        return table(json.loads(line))
    except ValueError, RecursionError:
        return None


def members(path: Path) -> Iterator[tuple[str, Any]]:
    """A JSON document's top-level keys and values, a list one item at a time. A bare list has the key ""."""
    with opened(path) as file, TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as characters:
        document = _Document(characters)
        if not document.takes("{"):
            yield from (("", item) for item in document.items())
            return
        while not document.takes("}"):
            key = str(document.value())
            document.takes(":")
            yield from ((key, item) for item in document.items())
            document.takes(",")


class _Document:
    def __init__(self, file: IO[str]) -> None:
        self._file, self._text, self._at = file, "", 0
        self._decode = json.JSONDecoder().raw_decode

    def _grow(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD_BYTES:
            raise ValueError(f"a value is broken, or over the limit of {MAX_RECORD_BYTES // 2**20} MiB")
        more = self._file.read(max(_BLOCK, held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _skip_space(self) -> None:
        while True:
            self._at = space.end() if (space := _SPACE.match(self._text, self._at)) else self._at
            if self._at < len(self._text) or not self._grow():
                return

    def takes(self, mark: str) -> bool:
        self._skip_space()
        is_next = self._text.startswith(mark, self._at)
        self._at += is_next
        return is_next

    def value(self) -> Any:
        self._skip_space()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._grow():
                    raise ValueError(f"it is not JSON: {error.msg}") from None
                continue
            # A number that was cut short, even at "1e+", also parses.
            if end + 2 < len(self._text) or not self._grow():
                self._at = end
                return value

    def items(self) -> Iterator[Any]:
        if not self.takes("["):
            yield self.value()
            return
        while not self.takes("]"):
            yield self.value()
            self.takes(",")
