"""From the `tasks` group to the tasks themselves, each with its content or its pin."""

from fnmatch import fnmatchcase
from pathlib import Path

from attrs import field, frozen
from attrs.validators import gt, optional

from fhbuild.config.files import read_small
from fhbuild.errors import ConfigError
from fhbuild.records.convert import nearest, significant
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Corpus, TaskRef
from fhbuild.records.task import TASK_ID, read_task
from fhbuild.store.content import task_digest

MAX_TASKS = 10_000


@frozen(kw_only=True)
class TaskSet:
    """The `tasks` group as written."""

    folder: str | None = None
    corpora: tuple[Corpus, ...] = ()
    ids: tuple[str, ...] | None = None
    path: str | None = None
    """A task folder or a folder of them, in place of the keys above; or a file that lists ids."""
    only: tuple[str, ...] | None = None
    limit: int | None = field(default=None, validator=optional(gt(0)))

    @property
    def names_tasks(self) -> bool:
        return bool(self.folder or self.corpora)


@frozen
class Selection:
    tasks: tuple[TaskRef, ...]
    corpora: tuple[Corpus, ...]


def select(chosen: TaskSet, project: Path, key: str, spare_corpora: tuple[Corpus, ...] = ()) -> Selection:
    """A list file may also name tasks of the `spare_corpora`."""
    path = project / Path(chosen.path).expanduser() if chosen.path else None
    folder = project / Path(chosen.folder).expanduser() if chosen.folder else None
    ids, corpora, source = chosen.ids, chosen.corpora, f"{key}.ids"
    if path and path.is_dir():
        folder, ids, corpora = path, None, ()
    elif path:
        ids, corpora, source = _read_list(path), corpora or spare_corpora, str(path)
    folders = _task_folders(folder) if folder else {}
    if ids is None and not folders:
        raise ConfigError(f"{key} names no task; set {key}.path to a task folder, or give corpora and ids")
    found = sorted(folders) if ids is None else [_known(name, folders, corpora, source) for name in ids]
    if chosen.only is not None:
        found = _only(found, chosen.only, key)
    kept = sorted(list(dict.fromkeys(found))[: chosen.limit])
    if not 0 < len(kept) <= MAX_TASKS:
        raise ConfigError(f"{key} selects {len(kept)} tasks; choose between 1 and {MAX_TASKS}")
    _check_slugs(kept)
    pins = {corpus.suite: digest(significant(corpus)) for corpus in corpora}
    tasks = tuple(
        TaskRef(id=name, sha256=task_digest(folders[name]), path=folders[name])
        if name in folders
        else TaskRef(id=name, sha256=pins[name.partition("/")[0]])
        for name in kept
    )
    # All of them or none, so that a subset and the whole set share a checkpoint.
    return Selection(tasks, corpora if any(task.path is None for task in tasks) else ())


def _read_list(path: Path) -> tuple[str, ...]:
    lines = (line.partition("#")[0].strip() for line in read_small(path).splitlines())
    return tuple(filter(None, lines))


def _task_folders(folder: Path) -> dict[str, Path]:
    files = [folder / "task.toml"] if (folder / "task.toml").is_file() else sorted(folder.glob("*/task.toml"))
    if not files:
        raise ConfigError(f"{folder} holds no task.toml, itself or one level down; name a folder of Harbor tasks")
    found: dict[str, Path] = {}
    for file in files:
        task = read_task(file.parent.resolve())
        if task.id in found:
            raise ConfigError(f"{file} and {found[task.id]} are both {task.id}; change [task] name in one")
        found[task.id] = task.folder
    return found


def _known(name: str, folders: dict[str, Path], corpora: tuple[Corpus, ...], source: str) -> str:
    if name in folders:
        return name
    suites = [corpus.suite for corpus in corpora]
    for spelling in (name, name.lower()):
        if TASK_ID.fullmatch(spelling) and spelling.partition("/")[0] in suites:
            return spelling
    same = [known for known in folders if name.lower() in (known.lower(), known.partition("/")[2].lower())]
    if len(same) == 1:
        return same[0]
    advice = nearest(name, [*folders, *(f"{suite}/NAME" for suite in suites)])
    raise ConfigError(f"{source}: {name[:100]!r} is not a known task; {advice}")


def _only(ids: list[str], patterns: tuple[str, ...], key: str) -> list[str]:
    kept: set[str] = set()
    for pattern in patterns:
        wanted = pattern.lower()
        matches = {name for name in ids if any(fnmatchcase(name.lower(), form) for form in (wanted, f"*/{wanted}"))}
        if not matches:
            names = [name if "/" in pattern else name.partition("/")[2] for name in ids]
            raise ConfigError(f"{key}.only: {pattern!r} matches no task; {nearest(pattern, names)}")
        kept |= matches
    return [name for name in ids if name in kept]


def _check_slugs(ids: list[str]) -> None:
    owners: dict[str, str] = {}
    for name in ids:
        other = owners.setdefault(name.replace("/", "-").lower(), name)
        if other != name:
            raise ConfigError(f"the tasks {other} and {name} would share a folder; rename one")
