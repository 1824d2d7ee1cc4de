"""User and group ids beyond one's own, which an image's files and users need."""

import os
import pwd
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from fhbuild.errors import SetupError
from fhbuild.formatting import last_line
from fhbuild.sandbox.init import own_ids
from fhbuild.sandbox.init.kernel import call, read
from fhbuild.sandbox.init.mounts import MS_PRIVATE, MS_REC
from fhbuild.store.files import remove_tree

NEEDED_IDS = 65535
"""Besides one's own, which is root inside."""
FIRST_SUBORDINATE_ID = 100_000
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}
"""The value of each that forbids user namespaces, and one that allows them. The first is Ubuntu 24.04's."""
_REMOVE = "import sys; from fhbuild.sandbox import ids; ids.enter_user_namespace(); ids.remove_tree(sys.argv[1])"


def namespace_advice() -> str:
    """What to type on a host that has refused a user namespace."""
    for name, (forbids, allows) in _SWITCHES.items():
        if read(f"/proc/sys/{name.replace('.', '/')}").decode().strip() == forbids:
            return f"run `sudo sysctl -w {name}={allows}`"
    return "it needs Linux 5.14 and unprivileged user namespaces. Allow those"


def no_sandbox(problem: object) -> SetupError:
    return SetupError(f"this host cannot make a sandbox ({problem}); {namespace_advice()}, or add runtime=docker")


def _ranges(kind: str) -> list[tuple[str, int, int]]:
    rows = (line.strip().split(":") for line in read(f"/etc/sub{kind}").decode(errors="replace").splitlines())
    return [(row[0], int(row[1]), int(row[2])) for row in rows if len(row) == 3 and (row[1] + row[2]).isdigit()]


def _user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    return str(os.geteuid())


def _subordinate(kind: str) -> tuple[int, int] | None:
    """The first id and the count of this user's range of `uid` or `gid`."""
    owners = (_user_name(), str(os.geteuid()))
    return next(((first, n) for owner, first, n in _ranges(kind) if owner in owners and n >= NEEDED_IDS), None)


def require_ids() -> None:
    """Refuse a user who cannot have an image's ids, with the command that gives them."""
    if os.geteuid() == 0:
        if sum(int(line.split()[2]) for line in own_ids("uid").splitlines()) <= NEEDED_IDS:
            raise SetupError("images need 65,536 user ids, and this namespace has fewer; add runtime=docker")
        return
    commands = []
    if not (shutil.which("newuidmap") and shutil.which("newgidmap")):
        commands.append("sudo apt-get install uidmap" if shutil.which("apt-get") else "sudo dnf install shadow-utils")
    if not (_subordinate("uid") and _subordinate("gid")):
        first = max([FIRST_SUBORDINATE_ID, *(first + count for _, first, count in _ranges("uid") + _ranges("gid"))])
        span = f"{first}-{first + NEEDED_IDS}"
        commands.append(f"sudo usermod --add-subuids {span} --add-subgids {span} {_user_name()}")
    if commands:
        fix = f"run `{' && '.join(commands)}`, or add runtime=docker"
        raise SetupError(f"a task's image needs subordinate ids and newuidmap, which {_user_name()} lacks; {fix}")


def _map_command(kind: str, own: int) -> str:
    if os.geteuid() == 0:
        return f"printf %s {shlex.quote(own_ids(kind))} >/proc/{os.getpid()}/{kind}_map"
    first, count = _subordinate(kind) or (0, 0)
    return f"new{kind}map {os.getpid()} 0 {own} 1 1 {first} {count}"


@cache
def enter_user_namespace() -> None:
    """Make this process, which must have one thread, the root of all its user's ids, with mounts of its own.

    It can then mount an image, and read and remove the files of the image's users. What it writes is still its user's.
    """
    require_ids()
    script = f"read _ && {_map_command('uid', os.geteuid())} && {_map_command('gid', os.getegid())}"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as mapper:
        try:
            call("unshare", os.CLONE_NEWUSER | os.CLONE_NEWNS)
            call("mount", None, "/", None, MS_REC | MS_PRIVATE, None)
        except OSError as error:
            raise no_sandbox(error) from None
        problem = mapper.communicate("\n")[1]
    if mapper.returncode:
        raise SetupError(f"an image's ids cannot be mapped ({last_line(problem)}); check /etc/subuid and /etc/subgid")


def remove_with_ids(folder: Path) -> None:
    """Remove a folder that may hold files of an image's users."""
    remove_tree(folder)
    if os.path.lexists(folder):
        subprocess.run([sys.executable, "-P", "-c", _REMOVE, folder], check=False, capture_output=True)
