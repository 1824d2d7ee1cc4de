"""Memory, process and CPU caps, in cgroups of our own where the host lets us make them."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from attrs import frozen

CPU_PERIOD = 100_000
"""The kernel's default, in microseconds."""
_V1_FILES = {
    "memory": ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"),
    "pids": ("pids.max",),
    "cpu": ("cpu.cfs_quota_us",),
}
_V2_FILES = {"memory": ("memory.max",), "pids": ("pids.max",), "cpu": ("cpu.max",)}


@frozen(kw_only=True)
class Caps:
    memory_mb: int
    processes: int
    cpus: float | None = None


@frozen
class Controller:
    name: str
    parent: Path
    is_v2: bool

    def cap(self, group: str, limit: int) -> Path | None:
        """The file through which a process joins, or None if this controller is not ours to use."""
        folder = self.parent / group
        first, *others = (_V2_FILES if self.is_v2 else _V1_FILES)[self.name]
        try:
            folder.mkdir(exist_ok=True)
            (folder / first).write_text(str(limit))
        except OSError:
            return None
        with suppress(OSError):  # Swap may not be accounted.
            for name in others:
                (folder / name).write_text(str(limit))
            if self.is_v2 and self.name == "memory":
                (folder / "memory.swap.max").write_text("0")
        # Moving one thread spares the kernel a global lock, and a new process has only one.
        return folder / ("cgroup.procs" if self.is_v2 else "tasks")


@cache
def controllers(memberships: Path = Path("/proc/self/cgroup"), top: Path = Path("/sys/fs/cgroup")) -> list[Controller]:
    found: list[Controller] = []
    with suppress(OSError):
        for line in memberships.read_text().splitlines():
            _, names, path = line.split(":", 2)
            own = top / names / path.lstrip("/")
            if not names:
                found += _v2_controllers(own)
            elif os.access(own, os.W_OK):
                found += (Controller(name, own, is_v2=False) for name in names.split(",") if name in _V1_FILES)
    return found


def _v2_controllers(own: Path) -> list[Controller]:
    """A cgroup that holds processes cannot hand `memory` down, so ours go beside it, as under systemd's app.slice.

    Not where it has a memory limit of its own, which a trial would thereby escape.
    """
    for parent in (own, own.parent):
        offered = _words(parent / "cgroup.subtree_control")
        if "memory" in offered and all(os.access(path, os.W_OK) for path in (parent, parent / "cgroup.procs")):
            return [Controller(name, parent, is_v2=True) for name in _V2_FILES if name in offered]
        if _words(parent / "memory.max") != ["max"]:
            break
    return []


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def is_host_root() -> bool:
    """Also through any user namespace. The kernel exempts that user from RLIMIT_NPROC."""
    return os.stat("/proc/sys").st_uid == os.geteuid() == 0
