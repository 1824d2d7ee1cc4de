"""A room's files."""

import ctypes
import os

from .kernel import call, libc, write

Mounts = list[tuple[str | None, str, bool]]
"""The source (None for an empty folder in memory), the target, and whether it is writable."""

OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH, AT_RECURSIVE = -100, 0x100, 0x1000, 0x8000
OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH, MNT_DETACH = 1, 4, 2
READ_ONLY, NO_SUID, NO_DEV, NO_EXEC, MS_REC, MS_PRIVATE = 1, 2, 4, 8, 1 << 14, 1 << 18
INERT = NO_SUID | NO_DEV | NO_EXEC
DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}
# As in Docker. The host's root needs no capability to write /proc/sys.
READ_ONLY_PATHS = ("proc/bus", "proc/fs", "proc/irq", "proc/sys", "proc/sysrq-trigger")
MASKED_PATHS = (
    *("proc/acpi", "proc/asound", "proc/interrupts", "proc/kcore", "proc/keys", "proc/latency_stats"),
    *("proc/sched_debug", "proc/scsi", "proc/timer_list", "sys/devices/virtual/powercap", "sys/firmware"),
)


def clone_mount(path: str, flags: int = 0) -> int:
    return call("syscall", OPEN_TREE, AT_FDCWD, path, OPEN_TREE_CLONE | AT_RECURSIVE | flags, about=path)


def attach(clone: int, path: str, is_writable: bool = True) -> None:
    if not is_writable:
        attributes = (ctypes.c_uint64 * 4)(READ_ONLY | NO_SUID)
        call("syscall", MOUNT_SETATTR, clone, "", AT_EMPTY_PATH | AT_RECURSIVE, attributes, 32, about="mount_setattr")
    call("syscall", MOVE_MOUNT, clone, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH, about=path)
    os.close(clone)


def pin(path: str) -> None:
    """Make it a mount point, which cannot be renamed or removed: one room cannot swap what another's paths lead to."""
    attach(clone_mount(path, AT_SYMLINK_NOFOLLOW), path)


def make_mount_point(path: str, is_folder: bool) -> None:
    if os.path.islink(path):
        raise OSError(f"/{path} is a link, where the sandbox needs a folder or file of its own")
    if is_folder:
        os.makedirs(path, exist_ok=True)
    elif not os.path.exists(path):
        write(path, "")


def mount_all(clones: list[int | None], mounts: Mounts, movable: list[str], memory_bytes: int) -> None:
    """Mount into the current folder, and pin each folder on the way but the `movable` ones."""
    fixed = set()
    for clone, (source, target, is_writable) in zip(clones, mounts, strict=True):
        parts = target.strip("/").split("/")
        for parent in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
            if parent not in fixed:
                make_mount_point(parent, True)
                if parent not in movable:
                    pin(parent)
                fixed.add(parent)
        path = "/".join(parts)
        make_mount_point(path, source is None or os.path.isdir(source))
        fixed.add(path)
        if clone is None:
            call("mount", "tmpfs", path, "tmpfs", NO_SUID | NO_DEV, f"mode=755,size={memory_bytes}", about=target)
        else:
            attach(clone, path, is_writable)


def mount_kernel_files(has_users: bool) -> None:
    """Mount /dev/pts and /proc. A root with users of its own gets Docker's /proc and /sys; any other, less."""
    for name, target in DEVICE_LINKS.items():
        os.symlink(target, f"dev/{name}")
    terminals = "newinstance,ptmxmode=0666,mode=0620,gid=5" if has_users else "newinstance,ptmxmode=0666"
    call("mount", "devpts", "dev/pts", "devpts", NO_SUID | NO_EXEC, terminals, about="/dev/pts")
    make_mount_point("proc", True)
    call("mount", "proc", "proc", "proc", INERT if has_users else INERT | READ_ONLY, None, about="/proc")
    if not has_users:
        return
    make_mount_point("sys", True)
    libc.mount(b"sysfs", b"sys", b"sysfs", INERT | READ_ONLY, None)  # Refused where the host's own is partly hidden.
    for path in filter(os.path.exists, READ_ONLY_PATHS):
        attach(clone_mount(path), path, is_writable=False)
    for path in filter(os.path.exists, MASKED_PATHS):
        if os.path.isdir(path):
            call("mount", "tmpfs", path, "tmpfs", INERT | READ_ONLY, None, about=path)
        else:
            attach(clone_mount("dev/null"), path)


def enter_root(root: str, links: list[str], movable: list[str], mounts: Mounts, memory: int, has_users: bool) -> None:
    call("unshare", os.CLONE_NEWNS)
    call("mount", None, "/", None, MS_REC | MS_PRIVATE, None)
    clones = [clone_mount(source) if source else None for source, _, _ in mounts]
    pin(root)
    os.chdir(root)
    for link in links:
        pin(link)
    mount_all(clones, mounts, movable, memory)
    mount_kernel_files(has_users)
    call("pivot_root", ".", ".")
    call("umount2", ".", MNT_DETACH)
    os.chdir("/")
