"""Files into and out of a root on which nothing runs. A root is hostile: no link may lead the host out of it."""

import os
import posixpath
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from attrs import define, evolve, frozen

from fhbuild.records.task import Task
from fhbuild.runners.builtin.hooks import read_setting
from fhbuild.sandbox.rootfs import locate
from fhbuild.store.files import remove_tree

MAX_FILES = 20_000
MAX_NAME_BYTES = 700
"""Within what an evidence archive takes, with the trial's folder before it."""
ARTIFACTS = "/logs/artifacts"


@frozen(kw_only=True)
class Artifact:
    source: str
    destination: str | None = None
    exclude: tuple[str, ...] = ()

    @property
    def kept_as(self) -> str:
        return _relative(self.destination or self.source)


def artifacts_of(task: Task, workdir: str) -> list[Artifact]:
    declared = [{"source": each} if isinstance(each, str) else each for each in (ARTIFACTS, *task.artifacts)]
    found = read_setting(task.id, "artifacts", declared, tuple[Artifact, ...])
    placed = (evolve(each, source=posixpath.join(workdir, each.source)) for each in found)
    return list({each.source: each for each in placed}.values())


def _relative(path: str) -> str:
    return posixpath.normpath(f"/{path}").lstrip("/")


def inside(root: Path, path: str) -> Path | None:
    """Where `path` is in `root`. None if it is itself a link, or cannot be reached."""
    with suppress(OSError):
        place = place_of(root, path)
        return None if place.is_symlink() else place
    return None


def place_of(root: Path, path: str) -> Path:
    """Where `path` is in `root`, following every link but its last part."""
    folder, name = posixpath.split(_relative(path))
    return locate(root, folder) / name


def make_folder(root: Path, path: str, mode: int | None = None) -> Path:
    folder = locate(root, path)
    if mode or not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(mode or 0o755)
    return folder


def put(source: Path, root: Path, target: str) -> None:
    """Copy a folder of the task's into `root`, over what is there, so that any user can read it."""
    pending = [(source, target)]
    while pending:
        folder, path = pending.pop()
        destination = make_folder(root, path)
        for entry in os.scandir(folder):
            if entry.is_dir(follow_symlinks=False):
                pending.append((Path(entry.path), f"{path}/{entry.name}"))
            elif entry.is_symlink() or entry.is_file():
                _copy(Path(entry.path), destination / entry.name)


def _copy(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    shutil.copyfile(source, target, follow_symlinks=False)
    if not source.is_symlink():
        target.chmod(_plain_mode(source.stat()))


def _plain_mode(found: os.stat_result) -> int:
    return 0o755 if found.st_mode & stat.S_IXUSR else 0o644


def _entries(top: Path | None, exclude: Sequence[str]) -> Iterator[tuple[Path, str, int]]:
    """Each one's path, its name below `top`, and its mode; made readable, and following no link."""
    pending = [""]
    while top and pending:
        name = pending.pop()
        path = top / name
        with suppress(OSError):
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                    path.chmod(mode | stat.S_IRWXU)
                children = (posixpath.join(name, child) for child in sorted(os.listdir(path), reverse=True))
                pending += (child for child in children if not _is_excluded(child, exclude))
            elif stat.S_ISREG(mode) and not os.access(path, os.R_OK):
                path.chmod(mode | stat.S_IRUSR)
            yield path, name, mode


def _is_excluded(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(f"/{name}", f"*/{pattern.removeprefix('./')}") for pattern in patterns)


def hand_over(artifacts: Sequence[Artifact], agent_root: Path, verifier_root: Path, bytes_left: int) -> None:
    """Copy each to the same path, in place of what is there, as Harbor does.

    A symbolic link that leads out of its artifact is left behind: it could lead to the expected answer.
    """
    for artifact in artifacts:
        for path, name, mode in _entries(inside(agent_root, artifact.source), artifact.exclude):
            with suppress(OSError):
                target = posixpath.join(artifact.source, name)
                if stat.S_ISDIR(mode) and not name:
                    remove_tree(locate(verifier_root, target))
                    make_folder(verifier_root, target, 0o777)
                elif stat.S_ISDIR(mode):
                    make_folder(verifier_root, target)
                elif stat.S_ISREG(mode) or (stat.S_ISLNK(mode) and _leads_within(path, name)):
                    bytes_left -= path.lstat().st_size  # A sparse file may be far larger than the room that it took.
                    if bytes_left >= 0:
                        make_folder(verifier_root, posixpath.dirname(_relative(target)))
                        _copy(path, place_of(verifier_root, target))


def _leads_within(link: Path, name: str) -> bool:
    """It may climb only at its start, through real folders, since it will be read among other files."""
    target = link.readlink()
    climbs = target.parts.count("..")
    is_plain = not target.is_absolute() and ".." not in target.parts[climbs:]
    return bool(name) and is_plain and climbs <= name.count("/")


@define
class Copier:
    """Into evidence."""

    bytes_left: int
    files_left: int = MAX_FILES
    is_cut: bool = False

    def copy(self, source: Path | None, target: Path, exclude: Sequence[str] = ()) -> None:
        for path, name, mode in _entries(source, exclude):
            if not self.files_left:
                self.is_cut = True
                return
            self.files_left -= 1
            if stat.S_ISREG(mode) and name.isprintable() and "\\" not in name and len(name.encode()) <= MAX_NAME_BYTES:
                with suppress(OSError):  # Such as a name that the runner has already used.
                    self._copy_file(path, target / name)

    def _copy_file(self, source: Path, target: Path) -> None:
        found = source.stat()
        left = min(found.st_size, self.bytes_left)
        self.is_cut |= left < found.st_size
        target.parent.mkdir(parents=True, exist_ok=True)
        self.bytes_left -= left
        if left < found.st_size or found.st_nlink > 1 or found.st_uid != os.geteuid() or not _link(source, target):
            with source.open("rb") as original, target.open("xb") as copy:
                while left and (sent := os.sendfile(copy.fileno(), original.fileno(), None, left)):
                    left -= sent
        target.chmod(_plain_mode(found))


def _link(source: Path, target: Path) -> bool:
    """Keep a file without taking more room, so that a trial which nearly filled the disk still has its logs."""
    with suppress(OSError):
        os.chown(source, -1, -1)  # Takes away any set-uid bit or capability, before others can reach it.
        os.link(source, target)
        return True
    return False


def keep_artifacts(artifacts: Sequence[Artifact], root: Path, folder: Path, copier: Copier) -> list[dict[str, str]]:
    """Copy them into `folder`, and return the entries of Harbor's manifest."""
    entries = []
    for artifact in artifacts:
        source, target = inside(root, artifact.source), folder / artifact.kept_as
        copier.copy(source, target, artifact.exclude)
        is_folder = bool(source and os.path.isdir(source))
        entries.append(
            {
                "source": artifact.source,
                "destination": f"artifacts/{artifact.kept_as}",
                "type": "directory" if is_folder else "file",
                "status": "ok" if os.path.exists(target) else "empty" if is_folder else "failed",
            }
        )
    return entries
