"""A root on an image: an overlay on its layers, where commands have the rights that Docker gives them."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from attrs import frozen

from fhbuild.errors import SetupError
from fhbuild.sandbox.init import HOSTNAME
from fhbuild.sandbox.init.kernel import call, libc
from fhbuild.sandbox.init.mounts import INERT, MNT_DETACH
from fhbuild.sandbox.rootfs import DEVICES, Mount, Rules, locate, write_network_files
from fhbuild.store.files import remove_tree

DOCKER_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DOCKER_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "NET_RAW": 13,
    "SYS_CHROOT": 18,
    "MKNOD": 27,
    "AUDIT_WRITE": 29,
    "SETFCAP": 31,
}


@frozen(kw_only=True)
class Image:
    name: str
    """As a task gives it, or the Dockerfile that it was built from."""
    id: str
    digest: str
    """As `completion.json` records it."""
    layers: tuple[Path, ...]
    """Unpacked, the topmost first."""
    variables: dict[str, str]
    workdir: str
    user: str
    entrypoint: tuple[str, ...]


class ImageRoot:
    """For a process that has called `enter_user_namespace`. Making one copies nothing."""

    def __init__(self, folder: Path, image: Image, system_calls: bytes, shared_memory_mb: int) -> None:
        self.folder, self.path, self.written = folder, folder / "root", folder / "written"
        self.original: Path | None = folder / "image"
        folder.mkdir(mode=0o700, parents=True)  # Keeps others from any set-uid file made inside.
        for name in ("root", "written", "image", "work", "empty", "shm"):
            (folder / name).mkdir(mode=0o755)
        try:
            _overlay(self.path, image.layers, upperdir=self.written, workdir=folder / "work")
            _overlay(folder / "image", [*image.layers, folder / "empty"])
            call("mount", "tmpfs", str(folder / "shm"), "tmpfs", INERT, f"mode=1777,size={shared_memory_mb}m")
        except OSError as error:
            fix = "keep the workspace and XDG_CACHE_HOME on a local disk such as ext4 or XFS, or add runtime=docker"
            raise SetupError(f"the image {image.name} cannot be mounted ({error}); {fix}") from None
        write_network_files(self.path)
        if not os.path.lexists(marker := self.path / ".dockerenv"):  # By which scripts tell that they are contained.
            marker.touch()
        variables = {"PATH": DOCKER_PATH, "HOSTNAME": HOSTNAME, **image.variables}
        shells = (f"{each}/bash" for each in f"{variables['PATH']}:{DOCKER_PATH}".split(":"))
        self.rules = Rules(
            variables=variables,
            shell=next(filter(self.has, shells), "/bin/bash"),
            user=image.user,
            capabilities=tuple(DOCKER_CAPABILITIES.values()),
            system_calls=system_calls,
            movable=("opt",),
        )

    def has(self, path: str) -> bool:
        return locate(self.path, path).is_file()

    def has_shared_memory(self) -> bool:
        return any((self.folder / "shm").iterdir())

    def mounts(self) -> Sequence[Mount]:
        return [*DEVICES, Mount(self.folder / "shm", "/dev/shm", is_writable=True)]

    def remove(self) -> None:
        for name in ("root", "image", "shm"):
            libc.umount2(os.fsencode(self.folder / name), MNT_DETACH)
        remove_tree(self.folder)


def _overlay(target: Path, layers: Sequence[Path], **others: Path) -> None:
    """Folders are named by descriptor: the options have room for one page, and no way to quote a comma."""
    with ExitStack() as stack:

        def named(folder: Path) -> str:
            descriptor = os.open(folder, os.O_PATH)
            stack.callback(os.close, descriptor)
            return f"/proc/self/fd/{descriptor}"

        options = [f"lowerdir={':'.join(map(named, layers))}", *(f"{key}={named(others[key])}" for key in others)]
        # What a trial writes need not survive a power cut, and without `volatile` its end would sync the whole disk.
        options += ["userxattr", "volatile"] if others else ["userxattr"]
        call("mount", "overlay", str(target), "overlay", 0, ",".join(options), about="overlay")
