"""Memory and process caps, in cgroups beneath the current one where the host lets us make them."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from attrs import frozen

_V1_FILES = {"memory": ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"), "pids": ("pids.max",)}
_V2_FILES = {"memory": ("memory.max",), "pids": ("pids.max",)}


@frozen(kw_only=True)
class Caps:
    memory_mb: int
    processes: int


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
def controllers() -> list[Controller]:
    found: list[Controller] = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, names, path = line.split(":", 2)
            if names not in ("", *_V1_FILES):
                continue
            parent = Path("/sys/fs/cgroup", names, path.lstrip("/"))
            delegated = parent / "cgroup.subtree_control"
            offered = delegated.read_text().split() if delegated.exists() else names.split(",")
            if os.access(parent, os.W_OK):
                found += (Controller(name, parent, not names) for name in offered if name in _V1_FILES)
    return found


def is_host_root() -> bool:
    """Also through any user namespace. The kernel exempts that user from RLIMIT_NPROC."""
    return os.stat("/proc/sys").st_uid == os.geteuid() == 0
