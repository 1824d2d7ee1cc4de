"""Taking files out of a dead sandbox. What it left is hostile: no link is followed, and evidence has a limit."""

import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from attrs import define, evolve, frozen

from fhbuild.records.task import Task
from fhbuild.runners.builtin.hooks import read_setting
from fhbuild.store.files import write_json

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
    """None if a link is on the way: the host would follow it to a file of its own."""
    place = root / _relative(path)
    return place if os.path.realpath(place) == str(place) else None


def _entries(top: Path | None, exclude: Sequence[str]) -> Iterator[tuple[Path, str, int]]:
    """Each one's path, its name below `top`, and its mode; made readable, and following no link."""
    pending = [""]
    while top and pending:
        name = pending.pop()
        path = top / name
        with suppress(OSError):
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                path.chmod(mode | stat.S_IRWXU)
                children = (posixpath.join(name, child) for child in sorted(os.listdir(path), reverse=True))
                pending += (child for child in children if not _is_excluded(child, exclude))
            elif stat.S_ISREG(mode):
                path.chmod(mode | stat.S_IRUSR)
            yield path, name, mode


def _is_excluded(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(f"/{name}", f"*/{pattern.removeprefix('./')}") for pattern in patterns)


def hand_over(artifact: Artifact, agent_root: Path, verifier_root: Path) -> None:
    """As it is, but for symbolic links that lead out of it: one could lead to the expected answer."""
    top, target = inside(agent_root, artifact.source), inside(verifier_root, artifact.source)
    if not (top and target):
        return
    for path, name, mode in _entries(top, artifact.exclude):
        with suppress(OSError):
            (target / name if stat.S_ISDIR(mode) else (target / name).parent).mkdir(parents=True, exist_ok=True)
            if stat.S_ISREG(mode) or (stat.S_ISLNK(mode) and _leads_within(path, name)):
                (target / name).unlink(missing_ok=True)
                os.link(path, target / name, follow_symlinks=False)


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
        with source.open("rb") as original, target.open("xb") as copy:
            self.bytes_left -= left
            while left and (sent := os.sendfile(copy.fileno(), original.fileno(), None, left)):
                left -= sent
        target.chmod(0o755 if found.st_mode & stat.S_IXUSR else 0o644)


def keep_artifacts(artifacts: Sequence[Artifact], root: Path, folder: Path, copier: Copier) -> None:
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
                "status": "ok" if target.exists() else "empty" if is_folder else "failed",
            }
        )
    write_json(folder / "manifest.json", entries)
