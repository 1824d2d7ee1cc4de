"""A cap on the room that a trial's files take. No file system has a quota that any user can set, so it is measured."""

import asyncio
import glob
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from fhbuild.records.tries import Abort
from fhbuild.runners.trial import Trial

DEFAULT_DISK_MB = 10240
TICK_SECONDS = 0.1
MEASURE_SECONDS = 30.0
"""At least this often, since another's deletions can hide a trial's growth."""
FULL_BYTES = 1 << 20
FULL_FILES = 16
_IN_MEMORY = ("/memfd:", "/dev/")
_CAPS_BY_PHASE = {"agent": 1, "verifier": 2}
"""The verifier gets as much again as the agent."""


class DiskWatch:
    """Ends a trial that is over its cap as its agent's failure, and any other that meets a full disk as invalid.

    `measure` gives the trial's bytes, in a thread, and only once the `disks` have grown by enough to matter.
    """

    def __init__(self, trial: Trial, measure: Callable[[], int], disks: Sequence[Path]) -> None:
        self.cap_mb = trial.spec.manifest.limits.disk_mb or trial.task.environment.storage_mb or DEFAULT_DISK_MB
        self._trial, self._measure, self._disks = trial, measure, disks
        self._at_most = 0
        self._free = self._room()[0]
        self._measured_at, self._rest = time.monotonic(), 0.0

    def _room(self) -> tuple[int, bool]:
        """The free bytes, and whether a disk is full."""
        found = [os.statvfs(disk) for disk in self._disks]
        is_full = any(each.f_bavail * each.f_frsize < FULL_BYTES for each in found)
        is_full |= any(each.f_favail < min(FULL_FILES, each.f_files) for each in found)
        return sum(each.f_bfree * each.f_frsize for each in found), is_full

    async def watch(self) -> None:
        while not await self.check(may_rest=True):
            await asyncio.sleep(TICK_SECONDS)

    async def check(self, *, may_rest: bool = False) -> Abort | None:
        """Look now, as at the end of a phase, and return why the trial has been aborted."""
        free, is_full = self._room()
        self._at_most, self._free = self._at_most + max(0, self._free - free), free
        abort = None
        if await self._is_over_cap(is_full, may_rest):
            detail = f"the trial wrote more than its {self.cap_mb} MB of disk (limits.disk_mb, else storage_mb)"
            abort = Abort(kind="cap", detail=detail)
        elif is_full:
            detail = "the disk is full; free some room, as with `fhbuild prune`, or lower limits.disk_mb"
            abort = Abort(kind="disk", detail=detail)
        if abort:
            self._trial.abort(abort)
        return abort

    async def _is_over_cap(self, is_full: bool, may_rest: bool) -> bool:
        limit, began = _CAPS_BY_PHASE.get(self._trial.gateway.phase, 0) * self.cap_mb << 20, time.monotonic()
        idle = began - self._measured_at
        is_due = (self._at_most > limit or idle > MEASURE_SECONDS) and not (may_rest and idle < self._rest)
        if not (limit and (is_due or is_full)):
            return False
        used = self._at_most = await asyncio.to_thread(self._measure)
        self._measured_at, self._rest = time.monotonic(), 4 * (time.monotonic() - began)
        return used > limit


def bytes_used(folder: Path) -> int:
    """On the folder's own file system, so without what is mounted in it."""
    command = ["du", "-skx", "--", str(folder)]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode and os.geteuid() and shutil.which("unshare"):  # There, no folder of ours is closed to us.
        done = subprocess.run(["unshare", "--map-root-user", *command], capture_output=True, check=False)
    return int(done.stdout.split()[0]) << 10 if done.stdout else 0


def unnamed_bytes(network: str) -> int:
    """Of the deleted files that are held open in one network namespace, such as `net:[4026532000]`."""
    blocks = {}
    for process in glob.glob("/proc/[0-9]*"):
        with suppress(OSError):
            for entry in os.scandir(f"{process}/fd") if os.readlink(f"{process}/ns/net") == network else ():
                target = os.readlink(entry.path)
                if target.endswith(" (deleted)") and not target.startswith(_IN_MEMORY):
                    found = entry.stat()
                    blocks[found.st_dev, found.st_ino] = 0 if found.st_nlink else found.st_blocks
    return sum(blocks.values()) * 512
