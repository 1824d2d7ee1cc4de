"""Holding a trial's logs to `limits.log_mb`. Containers write them straight into the evidence."""

import asyncio
import os
import stat
from contextlib import suppress
from pathlib import Path

from fhbuild.records.manifest import Limits

CHECK_SECONDS = 1.0
_OF_CONTAINERS = ("agent", "artifacts", "planted", "verifier")
_NOTE = "The logs and artifacts were cut, at limits.log_mb.\n"


async def keep_short(jobs: Path, limits: Limits) -> None:
    """While containers run, only files right in their mounts are safe to touch: a deeper folder can become a link."""
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        for path in (*jobs.glob("*/*/agent/*"), *jobs.glob("*/*/verifier/*")):
            _cut(path, limits.log_mb << 20, path.parent.parent)


def trim(jobs: Path, limits: Limits) -> None:
    """Once no container is left. The smallest files come first, so that a flood costs no reward and no trajectory."""
    for trial in jobs.glob("*/*/"):
        walks = (os.walk(trial / name) for name in (*_OF_CONTAINERS, "steps"))
        paths = [Path(home, name) for walk in walks for home, _, names in walk for name in names]
        room = limits.log_mb << 20
        for size, path in sorted((_size(path), path) for path in paths):
            _cut(path, room, trial)
            room -= min(size, room)


def _size(path: Path) -> int:
    with suppress(OSError):
        status = path.lstat()
        return status.st_size if stat.S_ISREG(status.st_mode) else 0
    return 0


def _cut(path: Path, size: int, trial: Path) -> None:
    if _size(path) > size:
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file:
            file.truncate(size)
            (trial / "cut.txt").write_text(_NOTE)
