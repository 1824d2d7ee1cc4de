"""Where configuration lives."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import fhbuild
from fhbuild.errors import ConfigError
from fhbuild.records.identity import digest
from fhbuild.records.manifest import GROUPS as GROUPS
from fhbuild.store.content import read_text

PACKAGE = Path(fhbuild.__file__).parent
BUNDLED = PACKAGE / "bundled"
BUILT_IN = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
MAX_BYTES = 2**20
_LIKE_CONF = ("conf", "config", "configs")
_LIKE_YAML = re.compile(r"([^.#].*?)(\.(ya?ml|ymal|yam))+(\.txt)?\s*", re.IGNORECASE)


class MissingValue(ConfigError):
    """A key that is `???` in its file was given no value."""


def user_path(project: Path, written: str) -> Path:
    """As a shell reads it: `~name` stays as it is if there is no such user, where `Path.expanduser` raises."""
    return project / os.path.expanduser(written)


def read_small(path: Path, limit: int = MAX_BYTES) -> str:
    if path.is_file() and path.stat().st_size > limit:
        raise ConfigError(f"{path} is over the limit of {limit // 2**20} MiB for such a file; check the path")
    return read_text(path)


def choices(group: str, project: Path, built_in: Path = BUILT_IN) -> list[str]:
    return sorted({path.stem for folder in (project / "conf", built_in) for path in (folder / group).glob("*.yaml")})


def fingerprint(path: str) -> str | None:
    """Of a file's bytes or of the names in a folder; None if there is neither."""
    try:
        if os.path.isdir(path):
            return digest(sorted(os.listdir(path)))
        with open(path, "rb") as file:
            return hashlib.sha256(file.read(MAX_BYTES + 1)).hexdigest()
    except OSError:
        return None


def _names_in(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if folder.is_dir() else []


def _group_meant(folder: str) -> str | None:
    name = folder.lower()
    return next((group for group in GROUPS if name in (group, f"{group}s", f"{group}es", group[:-1])), None)


def misplaced(project: Path) -> Iterator[tuple[Path, Path]]:
    """Each file that looks like ours and is not read, with the place where it would be."""
    conf = project / "conf"
    for home in (project / name for name in _names_in(project) if name.lower() in _LIKE_CONF):
        for name in _names_in(home):
            found, group = _LIKE_YAML.fullmatch(name), _group_meant(name)
            if found and found[1].lower() == "config" and home == conf and name != "config.yaml":
                yield home / name, conf / "config.yaml"
            for inner in filter(None, map(_LIKE_YAML.fullmatch, _names_in(home / name) if group else ())):
                path, place = home / name / inner[0], conf / str(group) / f"{inner[1]}.yaml"
                if path != place and path.is_file() and not (place.exists() and path.samefile(place)):
                    yield path, place


def refuse_near_misses(project: Path, built_in: Path) -> None:
    """A misnamed file would leave a default in force without a word. Any other file under conf/ is the user's."""
    conf = project / "conf"
    for path, place in misplaced(project):
        is_in_place = path.parent.as_posix().lower() == place.parent.as_posix().lower()
        replaces_ours = not place.exists() and (built_in / place.relative_to(conf)).exists()
        if is_in_place or (replaces_ours and path.is_relative_to(conf)):
            raise ConfigError(not_read(path, place, project))


def not_read(path: Path, place: Path, project: Path) -> str:
    fix = "remove it, or merge it into" if place.exists() else "rename it to"
    return f"{path.relative_to(project)} is not read; {fix} {place.relative_to(project)}"
