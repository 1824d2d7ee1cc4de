"""Removing what a try made in Docker, found by the try's name alone. Pulled images are the user's, and stay."""

import os
import re
from functools import partial
from pathlib import Path

from fhbuild.runners.adapter.plan import TRY_LABEL
from fhbuild.runners.docker.engine import attempt, bind, docker, empty_image, host_python
from fhbuild.store.cache import user_cache
from fhbuild.store.files import remove_tree

ALL_GONE = "docker.clean"
"""In a worker's folder: its runner ended by itself and the engine was cleared, so nobody need look again."""
IMAGES_LOG = "images.log"
_ROUNDS = 5
_TAKE_BACK = """\
import contextlib, os
owner = os.stat("/evidence")
for home, folders, files in os.walk("/evidence"):
    for name in folders + files:
        path = os.path.join(home, name)
        with contextlib.suppress(OSError):
            os.lchown(path, owner.st_uid, owner.st_gid)
            if not os.path.islink(path):
                os.chmod(path, os.stat(path).st_mode & 0o777 | (0o700 if os.path.isdir(path) else 0o600))
"""


def runner_folder(name: str) -> Path:
    """The files that a runner and Docker know by their paths. Kept out of the workspace, which may be moved."""
    return user_cache().absolute() / "tries" / name


def remove_leftovers(name: str, evidence: Path, *, was_cut_short: bool = True) -> None:
    """Safe to repeat; raises SetupError if the engine is away or refuses."""
    label, remove_all = f"label={TRY_LABEL}={name}", partial(_remove_all, _ROUNDS if was_cut_short else 1)
    remove_all("container", ["--all", "--filter", label], ["--force", "--volumes"])
    if is_locked(evidence) or _has_foreign_files(evidence):
        take_back(name, evidence)
    remove_all("image", ["--filter", label], ["--force"])
    _remove_stages(evidence / IMAGES_LOG)
    remove_all("volume", ["--filter", f"name=^{name}-"], [])
    remove_tree(runner_folder(name))


def take_back(name: str, evidence: Path) -> None:
    """Make all of the evidence the user's own again, whatever a container's root did to it."""
    docker(*host_python(empty_image(name), ["--rm", *bind(evidence, "/evidence", writable=True)], _TAKE_BACK))


def is_locked(evidence: Path) -> bool:
    """Whether it has a file or folder that this user cannot read."""
    return any(
        os.path.exists(path := os.path.join(home, name)) and not os.path.islink(path) and not os.access(path, needed)
        for home, folders, files in os.walk(evidence)
        for names, needed in ((folders, os.R_OK | os.X_OK), (files, os.R_OK))
        for name in names
    )


def _remove_all(rounds: int, kind: str, selection: list[str], how: list[str]) -> None:
    """With several rounds it looks again afterwards: a killed runner's last request may still be taking effect."""
    for rounds_left in reversed(range(rounds)):
        found = set(docker(kind, "ls", "--quiet", *selection).split())
        if not found:
            return
        (attempt if rounds_left else docker)(kind, "rm", *how, *found)


def _remove_stages(log: Path) -> None:
    """The old builder labels only its last image. Those of earlier stages, or of a failed build, are in its output."""
    steps = re.split(r"(?m)^Step \d+/\d+ : ", log.read_text(errors="replace"))[1:] if log.exists() else []
    own = (step for step in steps if not step.upper().startswith("FROM "))
    made = {image for step in own for image in re.findall(r"(?m)^ ---> ([0-9a-f]{12})$", step)[-1:]}
    if made and (left := made.intersection(docker("image", "ls", "--quiet", "--filter", "dangling=true").split())):
        attempt("image", "rm", *left)


def _has_foreign_files(evidence: Path) -> bool:
    """A container writes as its own root. Runners hand those files over, unless they were cut short."""
    user = os.geteuid()
    return user != 0 and any(
        os.lstat(os.path.join(home, name)).st_uid != user
        for home, folders, files in os.walk(evidence)
        for name in folders + files
    )
