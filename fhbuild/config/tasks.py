"""From the `tasks` group to the tasks themselves, each with its content or its pin."""

from fnmatch import fnmatchcase
from pathlib import Path

from attrs import field, frozen
from attrs.validators import gt, optional

from fhbuild.config.files import read_small, user_path
from fhbuild.errors import ConfigError
from fhbuild.formatting import shown
from fhbuild.records.convert import nearest, significant
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Corpus, TaskRef
from fhbuild.records.task import TASK_ID, read_task, unknown_keys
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
    unreadable: tuple[str, ...] = ()
    """What is wrong with the tasks in its folder that were not asked for."""


def select(chosen: TaskSet, project: Path, key: str, spare_corpora: tuple[Corpus, ...] = ()) -> Selection:
    """A list file may also name tasks of the `spare_corpora`."""
    path = user_path(project, chosen.path) if chosen.path else None
    folder = user_path(project, chosen.folder) if chosen.folder else None
    ids, corpora, source = chosen.ids, chosen.corpora, f"{key}.ids"
    if path and path.is_dir():
        folder, ids, corpora = path, None, ()
    elif path:
        ids, corpora, source = _read_list(path), corpora or spare_corpora, str(path)
    folders, problems = _task_folders(folder) if folder else ({}, {})
    if problems and ids is None and chosen.only is None:
        raise ConfigError(next(iter(problems.values())))
    if ids is None and not folders:
        raise ConfigError(f"{key} names no task; set {key}.path to a task folder, or give corpora and ids")
    try:
        found = sorted(folders) if ids is None else [_known(name, folders, corpora, source) for name in ids]
        found = found if chosen.only is None else _only(found, chosen.only, key)
    except ConfigError as error:  # The task that was meant may be one whose name could not be read.
        raise ConfigError("; also, ".join([str(error), *list(problems.values())[:1]])) from None
    kept = sorted(list(dict.fromkeys(found))[: chosen.limit])
    if not 0 < len(kept) <= MAX_TASKS:
        raise ConfigError(f"{key} selects {len(kept)} tasks; choose between 1 and {MAX_TASKS}")
    for name in problems.keys() & kept:
        raise ConfigError(problems[name])
    _check_slugs(kept)
    pins = {corpus.suite: digest(significant(corpus)) for corpus in corpora}
    tasks = tuple(
        TaskRef(id=name, sha256=task_digest(folders[name]), path=folders[name])
        if name in folders
        else TaskRef(id=name, sha256=pins[name.partition("/")[0]])
        for name in kept
    )
    # All of them or none, so that a subset and the whole set share a checkpoint.
    return Selection(tasks, corpora if any(task.path is None for task in tasks) else (), tuple(problems.values()))


def _read_list(path: Path) -> tuple[str, ...]:
    lines = (line.partition("#")[0].strip() for line in read_small(path).splitlines())
    return tuple(filter(None, lines))


def _task_folders(folder: Path) -> tuple[dict[str, Path], dict[str, str]]:
    """Each task's folder, and what is wrong with some, by id. One that cannot be read goes by its folder's name."""
    files = [folder / "task.toml"] if (folder / "task.toml").is_file() else sorted(folder.glob("*/task.toml"))
    if not files:
        raise ConfigError(f"{folder} holds no task.toml, itself or one level down; name a folder of Harbor tasks")
    found: dict[str, Path] = {}
    problems: dict[str, str] = {}
    for file in files:
        try:
            name = read_task(file.parent.resolve()).id
        except ConfigError as error:
            name = f"local/{file.parent.name}"
            problems[name] = str(error)
        if name in found:
            problems[name] = f"{file} and {found[name]} are both {name}; change [task] name in one"
        found[name] = file.parent.resolve()
    return found, problems


def warnings_of(selection: Selection) -> list[str]:
    """A line for a broken task that was passed over, and for each key of a selected task.toml that nothing reads."""
    holders: dict[str, list[Path]] = {}
    for folder in filter(None, (task.path for task in selection.tasks)):
        for key in unknown_keys(folder):
            holders.setdefault(key, []).append(folder / "task.toml")
    lines = [f"not selected: {problem}" for problem in selection.unreadable[:1]]
    for key, (first, *others) in holders.items():
        more = f" and {len(others)} more" if others else ""
        lines.append(f"{shown(first)}{more}: {key} is not a key of Harbor's, and is ignored; correct or remove it")
    return lines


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
