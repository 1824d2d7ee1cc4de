"""Locks between threads and between commands. The system frees one when its holder dies."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock


def lock(state: Path, name: str) -> BaseFileLock:
    from filelock import FileLock

    return FileLock(state / "locks" / name, thread_local=False)


def try_lock(candidate: BaseFileLock) -> bool:
    try:
        candidate.acquire(blocking=False)
    except TimeoutError:
        return False
    return True
