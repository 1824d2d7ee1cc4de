"""Folders by content: what is hashed into an id is exactly what is copied into a checkpoint or a trial."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from fhbuild.errors import ConfigError, SetupError
from fhbuild.records.benchmark import Pinned
from fhbuild.records.identity import digest
from fhbuild.records.manifest import TaskRef
from fhbuild.records.task import read_task_table
from fhbuild.store.archive import file_digest

MAX_FILES = 200_000
_LITTER = frozenset({"__pycache__", ".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_NOT_SOURCE = _LITTER | {".git", ".venv", "node_modules", ".env", ".env.local", ".state"}

Entry = os.DirEntry[str]
Listing = list[tuple[str, Entry]]


def _is_litter(entry: Entry) -> bool:
    return entry.name in _LITTER


def _is_not_source(entry: Entry) -> bool:
    """With `source: .` the folder also holds our configuration, tasks and runs, which must not move its digest."""

    def holds(*names: str) -> bool:
        return all(os.path.exists(os.path.join(entry.path, name)) for name in names)

    if entry.name in _NOT_SOURCE:
        return True
    marks = ([".state/locks"], ["manifest.yaml", "run.json"], ["task.toml", "instruction.md"], ["pyvenv.cfg"])
    return (entry.is_dir() and any(holds(*names) for names in marks)) or (entry.name == "conf" and holds("harness"))


def _walk(folder: str, is_skipped: Callable[[Entry], bool], prefix: str) -> Iterator[tuple[str, Entry]]:
    for entry in os.scandir(folder):
        if is_skipped(entry):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield prefix + entry.name, entry
            yield from _walk(entry.path, is_skipped, f"{prefix}{entry.name}/")
        elif entry.is_symlink() or entry.is_file():
            yield prefix + entry.name, entry


def _listing(folder: Path, is_skipped: Callable[[Entry], bool]) -> Listing:
    listing = list(islice(_walk(str(folder), is_skipped, ""), MAX_FILES + 1))
    if len(listing) > MAX_FILES:
        raise ConfigError(f"{folder} holds more than {MAX_FILES} files; name a smaller folder")
    return listing


def _digests(listing: Listing) -> dict[str, object]:
    """Empty folders are left out, as git leaves them out of a clone."""
    return {
        name: ["link", os.readlink(entry.path)]
        if entry.is_symlink()
        else [file_digest(Path(entry.path)), bool(entry.stat().st_mode & stat.S_IXUSR)]
        for name, entry in listing
        if not entry.is_dir(follow_symlinks=False)
    }


def _copy(listing: Listing, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name, entry in listing:
        if entry.is_dir(follow_symlinks=False):
            (target / name).mkdir()
        elif entry.is_symlink():
            (target / name).symlink_to(os.readlink(entry.path))
        else:
            shutil.copyfile(entry.path, target / name)
            (target / name).chmod(0o755 if entry.stat().st_mode & stat.S_IXUSR else 0o644)


def source_digest(folder: Path) -> str:
    return digest(_digests(_listing(folder, _is_not_source)))


def folder_digest(folder: Path) -> str:
    """Of every file and link, and of which files are executable."""
    return digest(_digests(_listing(folder, _is_litter)))


def task_digest(folder: Path) -> str:
    """The settings and the instruction count by what they say, not by how they were saved."""
    digests = _digests(_listing(folder, _is_litter))
    digests["task.toml"] = _without_dates(read_task_table(folder))
    if "instruction.md" in digests:
        digests["instruction.md"] = read_text(folder / "instruction.md")
    return digest(digests)


def _without_dates(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_dates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_dates(item) for item in value]
    return value if isinstance(value, str | int | float) else str(value)


def read_text(path: Path) -> str:
    """A user's text file, with no BOM and with Unix line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read ({error.strerror}); check the path") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def copy_source(source: Pinned, target: Path) -> None:
    assert source.path is not None
    _copy(_listing(source.path, _is_not_source), target)
    _check_unchanged(source.path, source_digest(target), source.sha256)


def copy_task(task: TaskRef, target: Path, *, as_saved: bool = False) -> None:
    assert task.path is not None
    _copy(_listing(task.path, _is_litter), target)
    for name in ("task.toml", "instruction.md"):
        if (target / name).is_file():
            text = read_text(target / name)
            (target / name).unlink()
            (target / name).write_text(text, encoding="utf-8")
    _check_unchanged(task.path, task_digest(target), task.sha256)


def _check_unchanged(folder: Path, found: str, expected: str) -> None:
    if found != expected:
        raise SetupError(f"{folder} was edited while this command ran; run it again to use the new content")
