"""The system calls that a command on an image may make: no more than under Docker's default profile (moby/profiles)."""

import ctypes
import errno
import json
import platform
import tempfile
from pathlib import Path

from fhbuild.errors import SetupError

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_EQUAL, _MASKED_EQUAL = 4, 7
_NEW_NAMESPACES = 0x7E020000
_SOCKET_FAMILIES = sorted(set(range(46)) - {12, 19, 20, 23, 25, 34, 37, 38, 40})
_PERSONALITIES = (0, 8, 0x20000, 0x20008, 0xFFFFFFFF)
_OTHER_ARCHITECTURES = {"x86_64": ("x86", "x32"), "aarch64": ("arm",)}
_DENIED = frozenset(
    {
        *("mount", "umount", "umount2", "fsconfig", "fsmount", "fsopen", "fspick", "mount_setattr", "move_mount"),
        *("open_tree", "pivot_root", "unshare", "setns", "keyctl", "add_key", "request_key", "reboot", "syslog"),
        *("fanotify_init", "get_mempolicy", "mbind", "set_mempolicy", "pidfd_getfd", "signal"),
        *("io_uring_setup", "io_uring_enter", "io_uring_register"),
    }
)
"""Docker refuses these to a container with its default capabilities, although Podman allows most."""
_ALLOWED = frozenset({"chroot", "vmsplice", "io_pgetevents", "futex_waitv", "name_to_handle_at", "clock_adjtime"})
"""The reverse."""
_BY_ARGUMENT = frozenset({"clone", "clone3", "socket", "personality"})
"""A filter cannot read the flags of clone3. It seems not to exist, so that the C library falls back to clone."""


class _Comparison(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("kind", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def compile_filter(library: Path, profile: Path) -> bytes:
    """The filter's instructions, from libseccomp and the profile of Podman's that come with buildah."""
    rules = json.loads(profile.read_bytes())["syscalls"]
    listed = {name for rule in rules for name in rule["names"]} - _BY_ARGUMENT
    open_to_all = (rule for rule in rules if rule["action"] == "SCMP_ACT_ALLOW" and not rule["includes"].get("caps"))
    allowed = ({name for rule in open_to_all for name in rule["names"]} | _ALLOWED) - _DENIED - _BY_ARGUMENT
    seccomp = ctypes.CDLL(str(library))
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(_ERRNO | errno.ENOSYS))
    for name in _OTHER_ARCHITECTURES.get(platform.machine(), ()):
        seccomp.seccomp_arch_add(context, seccomp.seccomp_arch_resolve_name(name.encode()))

    def add(action: int, name: str, *conditions: _Comparison) -> None:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        given = (_Comparison * len(conditions))(*conditions)
        if number != -1 and seccomp.seccomp_rule_add_array(context, action, number, len(given), given):
            raise SetupError(f"{library} refuses a rule for {name}; delete {library.parent.parent}")

    for name in sorted(listed | allowed | _DENIED):
        add(_ALLOW if name in allowed else _ERRNO | errno.EPERM, name)
    add(_ALLOW, "clone", _Comparison(0, _MASKED_EQUAL, _NEW_NAMESPACES, 0))
    for family in _SOCKET_FAMILIES:
        add(_ALLOW, "socket", _Comparison(0, _EQUAL, family))
    for personality in _PERSONALITIES:
        add(_ALLOW, "personality", _Comparison(0, _EQUAL, personality))
    with tempfile.TemporaryFile() as file:
        status = seccomp.seccomp_export_bpf(context, file.fileno())
        seccomp.seccomp_release(context)
        if status:
            raise SetupError(f"{library} cannot make a filter; delete {library.parent.parent}")
        file.seek(0)
        return file.read()
