"""Every try in a run folder, scored."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from attrs import define, evolve, field

from fhbuild.evidence.files import Unreadable, entries, is_folder, read_object, subfolders
from fhbuild.evidence.layout import Layout
from fhbuild.evidence.recorded import blank, read_recorded
from fhbuild.evidence.runner import read_result, trial_folders
from fhbuild.formatting import one_line
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.results import Flag, ScoredTrial
from fhbuild.records.values import Json
from fhbuild.scoring.trial import JOBS, TrialReader, read_own_try
from fhbuild.store.tries import TRIAL


@define
class Tries:
    current: list[ScoredTrial] = field(factory=list)
    set_aside: list[ScoredTrial] = field(factory=list)
    """Those under `attempts/`, which are never scored."""
    unreadable: list[Flag] = field(factory=list)
    """Folders that cannot even be told to be a try of some task."""

    def beside(self, layout: Layout, name: str) -> Json:
        """A file of the run that it can do without: empty if it is absent, and flagged if it cannot be read."""
        try:
            return read_object(layout.folder / name) or {}
        except Unreadable as error:
            self.unreadable.append(_skipped(error, layout.folder, "A file cannot be read"))
            return {}


def read_tries(layout: Layout, benchmark: Benchmark) -> Tries:
    if layout.facts.kind == "job":
        return Tries(current=list(_numbered(_job_trials(layout, benchmark))))
    root, tries = layout.folder, Tries()
    own_ids = [task.id for task in layout.manifest.tasks] if layout.manifest else []
    ids = {task_id.replace("/", "-"): task_id for task_id in (*benchmark.task_ids, *own_ids)}

    def take(folder: Path, cell: str, into: list[ScoredTrial]) -> None:
        slug, _, attempt = cell.partition("@")
        try:
            if layout.manifest:
                number = int(attempt) if attempt.isdecimal() else 1
                into.append(read_own_try(folder, root, benchmark, ids.get(slug, slug), number))
            elif trial := _upstream_try(folder, layout, benchmark, ids.get(cell)):
                into.append(trial)
        except Unreadable as error:
            tries.unreadable.append(_skipped(error, root))

    for entry in entries(root / "trials") if is_folder(root / "trials") else ():
        if entry.is_symlink():
            tries.unreadable.append(_skipped(Unreadable(root / "trials" / entry.name, "it is a link"), root))
        elif entry.is_dir():
            take(root / "trials" / entry.name, entry.name, tries.current)
    for cell in subfolders(root / "attempts") if is_folder(root / "attempts") else ():
        for folder in subfolders(cell):
            take(folder, cell.name, tries.set_aside)
    return tries


def _skipped(error: Unreadable, root: Path, summary: str = "A trial was skipped") -> Flag:
    file = error.path.relative_to(root).as_posix()
    return Flag(kind="unreadable", summary=summary, quote=one_line(f"{file}: {error.cause}"), file=file)


def _upstream_try(folder: Path, layout: Layout, benchmark: Benchmark, slug_id: str | None) -> ScoredTrial | None:
    known, has_jobs = read_recorded(folder / TRIAL), is_folder(folder / JOBS)
    if known is None and not has_jobs:
        return None
    known = known or blank(slug_id or _id_in_jobs(folder) or folder.name)
    facts, reader = layout.facts, TrialReader(folder, layout.folder, benchmark)
    known = evolve(known, label=known.label or facts.label, model=known.model or facts.model)
    if has_jobs and not known.recovery:
        return reader.from_jobs(known)
    if os.path.lexists(folder / JOBS) and not has_jobs:
        return reader.lost(known, Unreadable(folder / JOBS, "it is a link or a special file"))
    return reader.as_recorded(known)


def _id_in_jobs(folder: Path) -> str | None:
    with suppress(Unreadable):
        results = (read_result(trial) for trial in trial_folders(folder / JOBS))
        return next((result.task_id for result in results if result and result.task_id), None)
    return None


def _spellings(benchmark: Benchmark) -> dict[str, str]:
    """A job may name the tasks of the benchmark's package bare, or after the package's owner."""
    if benchmark.requires.dataset is None:
        return {}
    prefixes = ("", f"{benchmark.requires.dataset.partition('/')[0]}/")
    return {prefix + task.rpartition("/")[2]: task for task in benchmark.task_ids for prefix in prefixes}


def _job_trials(layout: Layout, benchmark: Benchmark) -> Iterator[ScoredTrial]:
    def stem(folder: Path) -> str:
        return folder.name.rpartition("__")[0] or folder.name

    # A trial with no result has only its folder's name, which starts as its siblings' do.
    ids = {stem(folder): result.task_id for folder, result in layout.job if result and result.task_id}
    spellings = _spellings(benchmark)
    for folder, result in layout.job:
        task_id = (result and result.task_id) or ids.get(stem(folder), stem(folder))
        known = blank(spellings.get(task_id, task_id))
        reader = TrialReader(folder, layout.folder, benchmark)
        yield reader.from_trials(evolve(known, model=layout.facts.model), [folder], result)


def _numbered(trials: Iterable[ScoredTrial]) -> Iterator[ScoredTrial]:
    """A job's repeats of a task are attempts. The earliest valid one is the first."""

    def order(trial: ScoredTrial) -> tuple[bool, bool, str]:
        return not trial.result.is_valid, trial.result.finished_at is None, trial.result.started_at or ""

    seen: Counter[str] = Counter()
    for trial in sorted(trials, key=order):
        seen[trial.result.id] += 1
        attempt = seen[trial.result.id]
        flags = tuple(evolve(flag, attempt=attempt) for flag in trial.flags)
        yield evolve(trial, result=evolve(trial.result, attempt=attempt), flags=flags)
