"""Noticing a reward that an agent's leftover process wrote while the tests ran, in the container that they share."""

import ctypes
import json
import os
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MODIFIED, _CLOSED, _MOVED_IN, _CREATED, _OVERFLOW = 0x2, 0x8, 0x80, 0x100, 0x4000
_WRITTEN = _CLOSED | _MOVED_IN
_FILES = ("reward.txt", "reward.json")
_EVENT = struct.Struct("iIII")


class RewardWatch:
    """Watches the verifier's folder from outside. The kernel does not say who writes, so this goes by when and how."""

    def __init__(self, folder: Path) -> None:
        self._folder, libc = folder, ctypes.CDLL(None)
        self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        mask = _MODIFIED | _CLOSED | _MOVED_IN | _CREATED
        is_watched = libc.inotify_add_watch(self._events, os.fsencode(folder), mask) >= 0
        self._doubt = None if is_watched else "the reward could not be watched"

    def tests_ended(self, status: int) -> None:
        events = list(self._read())
        writes = Counter(name for name, event in events if event & _WRITTEN)
        if max(writes.values(), default=0) > 1 or any(event & _OVERFLOW for _, event in events):
            self._doubt = "the reward was written more than once"
        elif any(not event & _WRITTEN for event in dict(events).values()):
            self._doubt = "the reward was a link, or still open, when the tests ended"
        elif len(writes) > 1 and not self._files_agree():
            self._doubt = "reward.txt and reward.json disagree"
        elif writes and status:
            self._doubt = f"there is a reward although the tests ended with status {status}"

    def _files_agree(self) -> bool:
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            number, table = (json.loads(_start_of(self._folder / name)) for name in _FILES)
            return bool(number in table.values() and table.get("reward", number) == number)
        return False

    def close(self) -> str | None:
        """Why the reward may not be the verifier's, if there is a reason."""
        doubt = "the reward was written after the tests ended" if list(self._read()) else self._doubt
        with suppress(OSError):
            os.close(self._events)
        return doubt

    def _read(self) -> Iterator[tuple[str, int]]:
        with suppress(OSError):
            while data := os.read(self._events, 1 << 16):
                at = 0
                while at < len(data):
                    _, event, _, length = _EVENT.unpack_from(data, at)
                    name = data[at + _EVENT.size : at + _EVENT.size + length].rstrip(b"\0").decode("latin-1")
                    at += _EVENT.size + length
                    if name in _FILES or event & _OVERFLOW:
                        yield name, event


def _start_of(path: Path) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(1 << 16) or b""
