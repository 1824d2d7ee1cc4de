"""A harness's source folder: the files that git would track, without fhbuild's own and without keys."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from attrs import define, field, frozen

from fhbuild.errors import ConfigError
from fhbuild.records.identity import digest
from fhbuild.records.manifest import GROUPS, Source
from fhbuild.store.content import LITTER, Entry, Listing, bounded, check_unchanged, copy_listed, digests, list_folder

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
"""Set for a git hook, and so for a command that one runs."""
_NEVER = LITTER | {".git", ".state"}
_TASK_FOLDERS = (["task.toml", "instruction.md"], ["task.toml", "steps"])
_OUR_FOLDERS = ([".state/locks"], ["manifest.yaml", "run.json"], *_TASK_FOLDERS, ["pyvenv.cfg"])
_OUR_YAML = re.compile(rf"(.*/)?conf/(base|config|({'|'.join(GROUPS)})/.+)\.yaml")
_INSTALLED = ("node_modules", ".venv")
_KEY_FILE = re.compile(
    r"\.env(?!.*\.(example|sample|template|dist)$)([._-].+)?|(?!(example|sample)\.).+\.env|\.envrc|\.dev\.vars"
    r"|[._]netrc|\.(npmrc|pypirc|pgpass|git-credentials|ssh|aws|gnupg|kube)|id_(rsa|dsa|ecdsa|ed25519)\w*|.+\.(p12|pfx)"
    r"|\.?(credentials|secrets?|api[_-]?keys?|(service[_-]account|client_secret).*)\.(json|ya?ml|toml|txt|ini)",
    re.IGNORECASE,
)


def _is_key_file(entry: Entry | Path) -> bool:
    if entry.name.endswith((".pem", ".key")) and entry.is_file():
        with open(entry, "rb") as file:
            return entry.name.endswith(".key") or b"PRIVATE KEY" in file.read(1 << 16)
    return bool(_KEY_FILE.fullmatch(entry.name))


def _is_ours(entry: Entry) -> bool:
    """With `source: .` the folder also holds tasks and runs, which must not move its digest."""
    if entry.name in _NEVER:
        return True
    if not entry.is_dir():
        return False
    folder = Path(entry.path)
    if entry.name == "runs" and not entry.is_symlink():  # In a fresh clone it has no state yet.
        has_runs = any(folder.glob("*/run.json"))
        if has_runs or all(name.startswith(".") for name in os.listdir(folder)):
            return True
    return any(all(os.path.exists(f"{entry.path}/{name}") for name in names) for names in _OUR_FOLDERS)


def git_output(folder: Path, *words: str) -> bytes | None:
    """None where there is no git, no repository or no answer."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    variables = {name: value for name, value in os.environ.items() if name not in OF_ANOTHER_REPOSITORY}
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--no-optional-locks", *words]
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True).stdout
    return None


@frozen
class _GitRules:
    """What git lists in a folder, with the folders on the way. Paths are absolute."""

    tracked: frozenset[str]
    listed: frozenset[str]

    @classmethod
    def of(cls, folder: Path) -> _GitRules | None:
        """None outside git, and for a folder that its repository ignores whole."""
        ours = [f":(exclude,literal){entry.name}" for entry in os.scandir(folder) if _is_ours(entry)]
        output = git_output(
            folder, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard", "--", ".", *ours
        )
        tracked: set[str] = set()
        untracked: set[str] = set()
        for line in os.fsdecode(output or b"").split("\0")[:-1]:
            found, name = untracked if line[0] == "?" else tracked, line[2:].rstrip("/")
            while name and (path := os.path.join(folder, name)) not in found:
                found.add(path)
                name = name.rpartition("/")[0]
        return cls(frozenset(tracked), frozenset(tracked | untracked)) if output else None

    def ignores(self, path: str, is_folder: bool) -> bool:
        return path not in self.listed

    def inside(self, folder: Path) -> _Rules:
        return (_GitRules.of(folder) or _IgnoreFiles().inside(folder)) if (folder / ".git").exists() else self


@frozen
class _IgnoreFiles:
    """The .gitignore files in force, innermost first, where git cannot be asked."""

    layers: tuple[tuple[str, GitIgnoreSpec], ...] = ()
    tracked: frozenset[str] = frozenset()

    @classmethod
    def of(cls, folder: Path) -> _IgnoreFiles:
        """Those above it count as far as the working directory, unless they ignore the folder itself."""
        rules = cls()
        for step in reversed([folder, *(parent for parent in folder.parents if parent.is_relative_to(Path.cwd()))]):
            rules = (cls() if rules.ignores(str(step), True) else rules).inside(step)
        return rules

    def ignores(self, path: str, is_folder: bool) -> bool:
        for home, patterns in self.layers:
            name = path.removeprefix(home).lstrip("/")
            if (verdict := patterns.check_file(f"{name}/" if is_folder else name).include) is not None:
                return verdict
        return False

    def inside(self, folder: Path) -> _IgnoreFiles:
        path = folder / ".gitignore"
        return _IgnoreFiles(((str(folder), _read_patterns(path)), *self.layers)) if path.is_file() else self


_Rules = _GitRules | _IgnoreFiles


def _read_patterns(path: Path) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec  # Slow to import, and needed only outside git.

    patterns: list[Any] = []
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        with suppress(ValueError, re.error):  # git, too, passes over a malformed line.
            # To pathspec `a/**` also matches the folder itself, whose `!a/b` would then never be reached.
            patterns += GitIgnoreSpec.from_lines([re.sub(r"/\*\*$", "/**/*", line)]).patterns
    return GitIgnoreSpec(patterns)


@define
class _Walk:
    included: set[str]
    """The names that `harness.include` matches."""
    left_out: list[str] = field(factory=list)

    def entries(self, folder: Path, prefix: str, rules: _Rules, state: str) -> Iterator[tuple[str, Entry]]:
        """`state` is the folder's: "taken", "included", or "passed" on the way to something included."""
        for entry in os.scandir(folder):
            name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            if _is_ours(entry) or self._is_our_yaml(name, entry):
                continue
            own = self._state(name, entry, rules, state)
            if own and (is_folder or entry.is_symlink() or entry.is_file()):
                yield name, entry
            if own and is_folder:
                yield from self.entries(Path(entry.path), f"{name}/", rules.inside(Path(entry.path)), own)

    def _is_our_yaml(self, name: str, entry: Entry) -> bool:
        found = _OUR_YAML.fullmatch(name)
        return bool(found and os.path.isdir(f"{entry.path.removesuffix(name)}{found[1] or ''}conf/harness"))

    def _state(self, name: str, entry: Entry, rules: _Rules, outer: str) -> str | None:
        is_folder = entry.is_dir(follow_symlinks=False)
        if name in self.included:
            return "included"
        is_ignored = outer == "passed" or (outer == "taken" and rules.ignores(entry.path, is_folder))
        is_installed = entry.name in _INSTALLED and outer != "included"
        if not is_ignored and (entry.path in rules.tracked or not (is_installed or _is_key_file(entry))):
            return outer
        if is_folder and any(each.startswith(f"{name}/") for each in self.included):
            return "passed"
        if outer != "passed" and self._could_be_missed(entry, is_ignored):
            self.left_out.append(f"{name}/" if is_folder else name)
        return None

    def _could_be_missed(self, entry: Entry, is_ignored: bool) -> bool:
        if entry.name in (*_INSTALLED, ".env", ".env.local") or entry.name.endswith(".egg-info"):
            return False
        if is_ignored and entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
            with suppress(OSError):
                return any(not _is_ours(inner) for inner in os.scandir(entry.path))
        return not is_ignored


def _matches(folder: Path, pattern: str) -> set[str]:
    """A key file is taken only by its whole name, never by a wildcard."""
    path = PurePosixPath(pattern)

    def is_unnamed_key(step: Path) -> bool:
        return step.name not in path.parts and _is_key_file(folder / step)

    if path.parts and not path.is_absolute() and ".." not in path.parts:
        with suppress(ValueError):
            found = [folder / path] if (folder / path).exists() else folder.glob(str(path))
            names = (match.relative_to(folder) for match in found)
            return {name.as_posix() for name in names if not any(map(is_unnamed_key, (name, *name.parents[:-1])))}
    return set()


def list_source(folder: Path, include: Sequence[str] = ()) -> tuple[Listing, tuple[str, ...]]:
    """What is taken; and the ignored folders and the key files that were left out."""
    wanted = {pattern: _matches(folder, pattern) for pattern in include}
    walk = _Walk({name for names in wanted.values() for name in names})
    listing = bounded(walk.entries(folder, "", _GitRules.of(folder) or _IgnoreFiles.of(folder), "taken"), folder)
    for pattern, names in wanted.items():
        if not names:
            raise ConfigError(f"harness.include: {folder} holds no {pattern}; build it first, or correct the path")
        if names.isdisjoint(name for name, _ in listing):
            never = "a task, a run, fhbuild's YAML, a cache, a virtual environment or behind a link"
            raise ConfigError(f"harness.include: {pattern} is {never}, which no source takes; drop it")
    return listing, tuple(sorted(walk.left_out))


def listing_of(source: Source) -> Listing:
    assert source.path is not None
    return list_folder(source.path) if source.is_copy else list_source(source.path, source.include)[0]


def copy_source(source: Source, target: Path) -> None:
    assert source.path is not None
    copy_listed(listing_of(source), target)
    check_unchanged(source.path, digest(digests(list_folder(target))), source.sha256)


def revision_of(source: Source) -> tuple[str, bool] | None:
    """The git commit that a source is at, and whether the files that it takes differ from it. None outside git."""
    if source.commit:
        return source.commit, False
    if source.path is None or not (commit := git_output(source.path, "rev-parse", "--verify", "-q", "HEAD")):
        return None
    committed = set(os.fsdecode(git_output(source.path, "ls-tree", "-rz", "--name-only", "HEAD") or b"").split("\0"))
    taken = {name for name, entry in listing_of(source) if not entry.is_dir(follow_symlinks=False)}
    if taken.isdisjoint(committed):
        return None
    edited = git_output(source.path, "diff", "-z", "--name-only", "--no-renames", "--relative", "HEAD") or b""
    is_edited = any(
        name in taken or (source.path / name).is_dir() or not os.path.lexists(source.path / name)
        for name in os.fsdecode(edited).split("\0")[:-1]
    )
    # A submodule's files are committed under its name.
    is_added = any(committed.isdisjoint(map(str, PurePosixPath(name).parents)) for name in taken - committed)
    return commit.decode().strip(), is_edited or is_added
