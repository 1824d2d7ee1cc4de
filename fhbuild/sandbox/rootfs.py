"""What a sandbox is mounted on."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from attrs import frozen

from fhbuild.sandbox import network
from fhbuild.sandbox.init import HOSTNAME

MAX_LINKS = 40
_NETWORK_FILES = {
    "hosts": f"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{network.ADDRESS}\t{HOSTNAME}\n",
    "hostname": f"{HOSTNAME}\n",
    "resolv.conf": network.RESOLV_CONF,
}


@frozen
class Mount:
    source: Path | None
    """None: an empty, writable folder in memory, which only this room sees."""
    target: str
    is_writable: bool = False

    @classmethod
    def of_host(cls, path: str | Path) -> Mount:
        return cls(Path(path).resolve(), str(path))


DEVICES = (
    *(Mount(None, path) for path in ("/dev", "/dev/pts")),
    *(Mount(Path(f"/dev/{name}"), f"/dev/{name}") for name in ("null", "zero", "full", "random", "urandom", "tty")),
)


@frozen(kw_only=True)
class Rules:
    """How commands run on a root."""

    variables: Mapping[str, str]
    shell: str = "/bin/bash"
    user: str | None = None
    """Unless a command names another. None: there is only one user."""
    capabilities: tuple[int, ...] = ()
    system_calls: bytes = b""
    """A seccomp filter."""
    links: tuple[str, ...] = ()
    """Those of the top folder that may not be replaced."""
    movable: tuple[str, ...] = ()
    """Folders that stay ordinary ones, although something is mounted in them."""


class RootFS(Protocol):
    """A root folder, which outlasts the sandboxes that are opened on it."""

    folder: Path
    """Holds all that belongs to it."""
    path: Path
    """The root, as this process can read and write it."""
    written: Path
    """The files that are its own, and not shared with other roots: those that take room, and that can have changed."""
    original: Path | None
    """What lies beneath `written`."""
    rules: Rules

    def mounts(self) -> Sequence[Mount]:
        """What every room has, before its own."""

    def remove(self) -> None:
        """Delete it, once no sandbox is open on it."""


def locate(root: Path, path: str) -> Path:
    """Where `path` leads for a process whose root is `root`. No link leads out of it, while nothing runs there."""
    found, pending, links = "", path.split("/")[::-1], 0
    while pending:
        step = posixpath.normpath(f"/{found}/{pending.pop()}".replace("//", "/")).lstrip("/")
        if not os.path.islink(root / step):
            found = step
        elif (links := links + 1) > MAX_LINKS:
            raise OSError(f"{path} has too many links")
        else:
            target = os.readlink(root / step)
            found = "" if target.startswith("/") else found
            pending += target.split("/")[::-1]
    return root / found


def write_network_files(root: Path) -> None:
    etc = locate(root, "/etc")
    etc.mkdir(exist_ok=True)
    for name, text in _NETWORK_FILES.items():
        (etc / name).unlink(missing_ok=True)
        (etc / name).write_text(text)
