"""The files that an agent added, changed or deleted. Its services may still be running while they are listed."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from attrs import define, field

from fhbuild.gateway.transcript import MAX_DIFFED_BYTES, FileChange
from fhbuild.sandbox import RootFS

MAX_REMEMBERED_BYTES = 16 << 20
_NOT_THE_ROOTS = frozenset({"/tests", "/dev", "/proc", "/sys"})
_NOT_LISTED = ("/logs/", "/solution/")


@define
class FileDifference:
    """By absolute paths in the sandbox."""

    written: dict[str, os.stat_result] = field(factory=dict)
    """What is new or changed, folders included. A folder comes before its entries."""
    deleted: set[str] = field(factory=set)
    """A folder of the image's stands for all that was in it."""
    unreadable: list[str] = field(factory=list)


class Snapshot:
    """Of a root's own files at one moment. `remembers` keeps the content of the small ones too."""

    def __init__(self, root: RootFS, *, remembers: bool = False) -> None:
        self._root = root
        self._found = dict(_walk(root.written))
        self._contents: dict[str, bytes | None] = {}
        room = MAX_REMEMBERED_BYTES if remembers else 0
        for path, found in self._found.items():
            if stat.S_ISREG(found.st_mode) and found.st_size < min(room, MAX_DIFFED_BYTES + 1):
                self._contents[path], room = _start_of(root.written, path), room - found.st_size

    def difference(self) -> FileDifference:
        """What has happened since."""
        difference, gone = FileDifference(), set(self._found)
        for path, found in _walk(self._root.written, unreadable=difference.unreadable):
            if stat.S_ISCHR(found.st_mode):  # How an overlay marks a deletion.
                continue
            gone.discard(path)
            if path not in self._found or _stamp(self._found[path]) != _stamp(found):
                difference.written[path] = found
                if stat.S_ISDIR(found.st_mode):
                    difference.deleted.update(self._hidden_in(path))
        difference.deleted |= {path for path in gone if not stat.S_ISCHR(self._found[path].st_mode)}
        return difference

    def _hidden_in(self, folder: str) -> Iterator[str]:
        """Those of the image's entries in `folder` that the root no longer has."""
        original = self._root.original
        if original and os.path.realpath(f"{original}{folder}") == f"{original.resolve()}{folder}":
            with suppress(OSError):
                names = set(os.listdir(f"{original}{folder}")) - set(os.listdir(f"{self._root.path}{folder}"))
                yield from (f"{folder}/{name}" for name in names)

    def file_changes(self, difference: FileDifference) -> list[FileChange]:
        """For the transcript: files and links, without the logs."""
        original, changes = self._root.original, []
        for path, found in difference.written.items():
            if not stat.S_ISDIR(found.st_mode):
                existed = path in self._found or (original and os.path.lexists(f"{original}{path}"))
                before, after = partial(self._before, path), partial(_start_of, self._root.written, path)
                changes.append(FileChange(path, "modified" if existed else "added", found.st_size, before, after))
        deleted = {path: self._found[path] for path in difference.deleted & self._found.keys()}
        if original:
            deleted.update(entry for top in difference.deleted for entry in _walk(original, top))
        files = (path for path, found in deleted.items() if not stat.S_ISDIR(found.st_mode))
        changes += (FileChange(path, "deleted", None, partial(self._before, path)) for path in files)
        return [change for change in changes if not change.path.startswith(_NOT_LISTED)]

    def _before(self, path: str) -> bytes | None:
        if path in self._found or not self._root.original:
            return self._contents.get(path)
        return _start_of(self._root.original, path)


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    return found.st_size, found.st_ctime_ns, found.st_ino, found.st_mode


def _walk(root: Path, top: str = "", unreadable: list[str] | None = None) -> Iterator[tuple[str, os.stat_result]]:
    pending = [top]
    while pending:
        path = pending.pop()
        try:
            found = os.lstat(f"{root}{path}")
            yield path, found
            if stat.S_ISDIR(found.st_mode):
                pending += {f"{path}/{name}" for name in os.listdir(f"{root}{path}")} - _NOT_THE_ROOTS
        except OSError:
            if unreadable is not None:
                unreadable.append(path)


def open_file(root: Path, path: str) -> BinaryIO:
    """Open a regular file. Its path is checked once it is held, since a link may be swapped in at any moment."""
    held = os.open(f"{root}{path}", os.O_PATH | os.O_NOFOLLOW)
    try:
        place = f"/proc/self/fd/{held}"
        if not (stat.S_ISREG(os.fstat(held).st_mode) and os.readlink(place) == f"{root.resolve()}{path}"):
            raise OSError(f"{path} is not a regular file")
        return open(place, "rb")
    finally:
        os.close(held)


def _start_of(root: Path, path: str) -> bytes | None:
    with suppress(OSError), open_file(root, path) as file:
        return file.read(MAX_DIFFED_BYTES + 1)
    return None
