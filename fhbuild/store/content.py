"""Folders by content: what is hashed into an id is what is copied into a checkpoint or a trial."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from fhbuild.errors import ConfigError, SetupError
from fhbuild.records.identity import digest
from fhbuild.records.manifest import TaskRef
from fhbuild.records.task import read_task_table
from fhbuild.records.values import table
from fhbuild.store.archive import file_digest

MAX_FILES = 200_000
LITTER = frozenset({"__pycache__", ".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_TASK_TEXTS = ("task.toml", "instruction.md")
_TASK_PARTS = ("environment", "tests", "solution")
"""Each reaches a sandbox on its own."""
_FOR_READERS = re.compile(r"(README|LICEN[CS]E|NOTICE|CHANGELOG)[^/]*|[^/]+\.md", re.IGNORECASE)
_COMPOSE_FILE = re.compile(r"(.+/)?docker-compose\.ya?ml")
_BOM = b"\xef\xbb\xbf"

Entry = os.DirEntry[str]
Listing = list[tuple[str, Entry]]


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, Entry]]:
    for entry in os.scandir(folder):
        if entry.name in LITTER:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield prefix + entry.name, entry
            yield from _walk(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_symlink() or entry.is_file():
            yield prefix + entry.name, entry


def bounded(entries: Iterator[tuple[str, Entry]], folder: Path) -> Listing:
    listing = list(islice(entries, MAX_FILES + 1))
    if len(listing) > MAX_FILES:
        raise ConfigError(f"{folder} holds more than {MAX_FILES} files; name a smaller folder")
    return listing


def list_folder(folder: Path) -> Listing:
    """Every folder, file and link, by its name within `folder`."""
    return bounded(_walk(str(folder), ""), folder)


def digests(listing: Listing) -> dict[str, object]:
    """What counts of each file and link. Empty folders are left out, as git leaves them out of a clone."""
    return {
        name: ["link", os.readlink(entry.path)]
        if entry.is_symlink()
        else [file_digest(Path(entry.path)), bool(entry.stat().st_mode & stat.S_IXUSR)]
        for name, entry in listing
        if not entry.is_dir(follow_symlinks=False)
    }


def folder_digest(folder: Path) -> str:
    """Of every file and link, and of which files are executable."""
    return digest(digests(list_folder(folder)))


def copy_listed(listing: Listing, target: Path) -> None:
    """Copies files so that any user can read them, whatever the umask."""
    target.mkdir(parents=True, exist_ok=True)
    for name, entry in listing:
        path, is_folder = target / name, entry.is_dir(follow_symlinks=False)
        if entry.is_symlink():
            path.symlink_to(os.readlink(entry.path))
            continue
        if is_folder:
            path.mkdir()
        else:
            shutil.copyfile(entry.path, path)
        path.chmod(0o755 if is_folder or entry.stat().st_mode & stat.S_IXUSR else 0o644)


def check_unchanged(folder: Path, found: str, expected: str) -> None:
    if found != expected:
        raise SetupError(f"{folder} was edited while this command ran; run it again to use the new content")


def read_text(path: Path) -> str:
    """A user's text file, with no BOM and with Unix line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read ({error.strerror}); check the path") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def task_digests(folder: Path) -> dict[str, object]:
    """As `digests`, but the settings and the instruction count by what they say, not by how they were saved."""
    listing = list_folder(folder)
    for name, entry in listing:
        if entry.is_symlink():
            _check_link(folder, name)
    found = digests(listing)
    found["task.toml"] = _without_dates(read_task_table(folder))
    if "instruction.md" in found:
        found["instruction.md"] = read_text(folder / "instruction.md")
    return found


def task_digest(folder: Path) -> str:
    return digest(task_digests(folder))


def task_parts(folder: Path, *, plays_solution: bool) -> tuple[str, str]:
    """The digests of what reaches the agent and of what reaches only the verifier. The unknown counts for the agent."""
    files = task_digests(folder)
    settings = dict(table(files.pop("task.toml")))
    settings["task"] = table(settings, "task").get("name")
    for key in ("metadata", "version", "schema_version", *(() if plays_solution else ("solution",))):
        settings.pop(key, None)
    verifier_settings = {key: settings.pop(key, None) for key in ("verifier", "artifacts")}
    has_compose = any(map(_COMPOSE_FILE.fullmatch, files))  # Its services may mount any of the task's folders.
    is_linked = any((folder / part).is_symlink() for part in _TASK_PARTS)
    is_shared = has_compose or is_linked
    agent: dict[str, object] = {"task.toml": settings}
    verifier: dict[str, object] = {"task.toml": verifier_settings}
    for name, content in files.items():
        is_unplayed = name.startswith("solution/") and not plays_solution
        if (name.startswith("tests/") or name == "pre_artifacts.sh") and not is_shared:
            verifier[name] = content
        elif name == "instruction.md" or not (_FOR_READERS.fullmatch(name) or (is_unplayed and not is_shared)):
            agent[name] = content
    return digest(agent), digest(verifier)


def _without_dates(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_dates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_dates(item) for item in value]
    return value if isinstance(value, str | int | float) else str(value)


def _part_of(name: str) -> PurePosixPath | None:
    """The environment/, tests/ or solution/ folder, the task's or a step's, that a name is in."""
    steps = PurePosixPath(name).parts
    depth = 2 if steps[0] == "steps" else 0
    return PurePosixPath(*steps[: depth + 1]) if steps[depth:] and steps[depth] in _TASK_PARTS else None


def _check_link(folder: Path, name: str) -> None:
    """Refuses a link that works here and would lead nowhere in a sandbox, failing a right answer.

    Following it instead would let a stranger's task copy any file of the user's into a sandbox.
    """
    link, part = folder / name, _part_of(name)
    if not (part or name.partition("/")[0] == "steps") or not link.exists():
        return
    target = Path(os.path.normpath(link.parent / link.readlink()))
    if link.readlink().is_absolute():  # Unless it leads into the project, it is meant for the image's own files.
        homes = [home for home in (folder.parent, Path.cwd()) if home.name]
        is_sound = not any(target.is_relative_to(home) for home in homes)
    else:
        is_sound = target.is_relative_to(folder / part if part and part.as_posix() != name else folder)
    if not is_sound:
        problem = f"{link} is a link to {link.readlink()}, which a sandbox does not have"
        raise ConfigError(f"{problem}; put a copy in its place, as `cp -rL` does")


def copy_task(task: TaskRef, target: Path, *, as_saved: bool = False) -> None:
    """Copies a task for a trial. With `as_saved` its scripts are left alone, so that the copy keeps its digest."""
    assert task.path is not None
    listing = list_folder(task.path)
    copy_listed(listing, target)
    for name in _TASK_TEXTS:
        if (task.path / name).is_file() and (not as_saved or (target / name).is_symlink()):
            (target / name).unlink()
            (target / name).write_text(read_text(task.path / name), encoding="utf-8")
            (target / name).chmod(0o644)
    check_unchanged(task.path, task_digest(target), task.sha256)
    if as_saved:
        return
    # A script in environment/ may be broken on purpose, unless the whole task was saved on Windows.
    is_from_windows = b"\r\n" in (task.path / "task.toml").read_bytes()
    for name, entry in listing:
        part = _part_of(name)
        if part and (is_from_windows or part.name != "environment") and entry.is_file(follow_symlinks=False):
            _mend_script(target / name)


def _mend_script(path: Path) -> None:
    """Gives a script Unix line ends and no BOM. Neither a shell nor a #! line works without."""
    with path.open("rb") as file:
        first = file.readline(4096)
    is_script = path.suffix in (".sh", ".bash") or first.removeprefix(_BOM).startswith(b"#!")
    if is_script and (first.startswith(_BOM) or first.endswith(b"\r\n")):
        path.write_bytes(path.read_bytes().removeprefix(_BOM).replace(b"\r\n", b"\n"))
