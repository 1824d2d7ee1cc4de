"""The files that an agent added, changed or deleted. Its services may still be running while they are listed."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from fhbuild.gateway.transcript import MAX_DIFFED_BYTES, FileChange
from fhbuild.sandbox import RootFS

MAX_REMEMBERED_BYTES = 16 << 20
_NOT_THE_TASKS = frozenset({"/logs", "/tests", "/solution", "/dev", "/proc", "/sys"})


class Snapshot:
    """Of what a root has of its own before the agent starts. `remembers` keeps the small files' content too."""

    def __init__(self, root: RootFS, remembers: bool) -> None:
        self._root = root
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._contents: dict[str, bytes | None] = {}
        room = MAX_REMEMBERED_BYTES if remembers else 0
        for path, found in _walk(root.written):
            if not stat.S_ISDIR(found.st_mode):
                self._stamps[path] = _stamp(found)
                if found.st_size < min(room, MAX_DIFFED_BYTES + 1):
                    self._contents[path], room = _read(root.written, path), room - found.st_size

    def changes(self) -> list[FileChange]:
        root, changes = self._root, []
        gone = set(self._stamps)
        for path, found in _walk(root.written):
            if stat.S_ISDIR(found.st_mode):
                gone.update(self._hidden_in(path))
            elif stat.S_ISCHR(found.st_mode):  # How an overlay marks a deletion.
                continue
            elif self._stamps.get(path) != _stamp(found):
                existed = path in self._stamps or (root.original and os.path.lexists(f"{root.original}{path}"))
                before, after = partial(self._before, path), partial(_read, root.written, path)
                changes.append(FileChange(path, "modified" if existed else "added", found.st_size, before, after))
        deleted = (path for path in gone if not os.path.lexists(f"{root.path}{path}"))
        return changes + [FileChange(path, "deleted", None, partial(self._before, path)) for path in deleted]

    def _hidden_in(self, folder: str) -> Iterator[str]:
        """The image's files beneath those entries of `folder` that the root no longer has."""
        if not (original := self._root.original) or not _is_direct(original, folder):
            return
        with suppress(OSError):
            for name in set(os.listdir(f"{original}{folder}")) - set(os.listdir(f"{self._root.path}{folder}")):
                below = _walk(original, f"{folder}/{name}")
                yield from (path for path, found in below if not stat.S_ISDIR(found.st_mode))

    def _before(self, path: str) -> bytes | None:
        if path in self._stamps or not self._root.original:
            return self._contents.get(path)
        return _read(self._root.original, path)


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    return found.st_size, found.st_ctime_ns, found.st_ino


def _walk(root: Path, top: str = "") -> Iterator[tuple[str, os.stat_result]]:
    pending = [top]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            found = os.lstat(f"{root}{path}")
            yield path, found
            if stat.S_ISDIR(found.st_mode):
                pending += {f"{path}/{name}" for name in os.listdir(f"{root}{path}")} - _NOT_THE_TASKS


def _is_direct(root: Path, path: str) -> bool:
    return os.path.realpath(f"{root}{path}") == f"{root.resolve()}{path}"


def _read(root: Path, path: str) -> bytes | None:
    """The start of a regular file. The path is checked once it is held, as a link may be swapped in at any moment."""
    with suppress(OSError):
        held = os.open(f"{root}{path}", os.O_PATH | os.O_NOFOLLOW)
        try:
            place = f"/proc/self/fd/{held}"
            if stat.S_ISREG(os.fstat(held).st_mode) and os.readlink(place) == f"{root.resolve()}{path}":
                with open(place, "rb") as file:
                    return file.read(MAX_DIFFED_BYTES + 1)
        finally:
            os.close(held)
    return None
