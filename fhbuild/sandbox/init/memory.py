"""A room's memory cap, where no cgroup holds it."""

import os

from .kernel import kill, processes, read

SYSV_RESIDENT_COLUMN = 14
# The second measure is exact for pages that processes share, but slow.
MEASURES = (("status", b"RssAnon", b"RssShmem"), ("smaps_rollup", b"Pss_Anon", b"Pss_Shmem"))


def enforce_memory(limit: int, folders: list[int]) -> None:
    """Kill the largest process while the room is over `limit`, as the kernel would. `folders` are those in memory."""
    names = processes()
    stored = sum(map(bytes_in_folder, folders)) + bytes_in_segments() + bytes_in_unnamed_files(names)
    for file, private_key, shared_key in MEASURES:
        lines = {name: read(f"/proc/{name}/{file}").splitlines() for name in names}
        private, shared = ({name: size(lines[name], key) for name in names} for key in (private_key, shared_key))
        # Stored memory that is also mapped shows in both.
        if not names or sum(private.values()) + max(stored, sum(shared.values())) <= limit:
            return
    kill(int(max(names, key=lambda name: private[name] + shared[name])))


def size(lines: list[bytes], key: bytes) -> int:
    return sum(int(line.split()[1]) for line in lines if line.startswith(key)) << 10


def bytes_in_folder(descriptor: int) -> int:
    found = os.fstatvfs(descriptor)
    return (found.f_blocks - found.f_bfree) * found.f_frsize


def bytes_in_segments() -> int:
    return sum(int(line.split()[SYSV_RESIDENT_COLUMN]) for line in read("/proc/sysvipc/shm").splitlines()[1:])


def bytes_in_unnamed_files(names: list[str]) -> int:
    blocks = {}
    for name in names:
        try:
            for entry in os.scandir(f"/proc/{name}/fd"):
                if os.readlink(entry.path).startswith("/memfd:"):
                    found = entry.stat()
                    blocks[found.st_ino] = found.st_blocks
        except OSError:
            continue
    return sum(blocks.values()) * 512
