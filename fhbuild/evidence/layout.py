"""The three kinds of run folder, and what each says of itself."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from attrs import evolve, frozen

from fhbuild.errors import EvidenceError
from fhbuild.evidence.files import Unreadable, read_object, subfolders
from fhbuild.evidence.runner import RESULT, TRIAL_PARTS, RunnerResult, has_result, read_result, trial_folders
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import RunFacts
from fhbuild.records.values import amount, storable, table, text
from fhbuild.store.runs import MANIFEST, RUN, read_manifest
from fhbuild.store.tries import TRIAL

RUN_FILES = (RUN, "run-config.json")


@frozen(kw_only=True)
class Layout:
    folder: Path
    facts: RunFacts
    manifest: Manifest | None = None
    """Of one of our own runs."""
    job: tuple[tuple[Path, RunnerResult | None], ...] = ()
    """A plain job's trial folders, each with its result if it has a readable one."""
    named_model: str | None = None
    """The model that a run's own record or most of a job's results name. An imported run's id has it."""


def read_layout(folder: Path, manifest: Manifest | None = None) -> Layout:
    """`manifest` saves reading the stored one."""
    _check_opens(folder)
    run_file = next((folder / name for name in RUN_FILES if os.path.lexists(folder / name)), None)
    if run_file is None and manifest is None:
        return _job_layout(folder)
    record = (read_object(run_file) if run_file else None) or {}
    if manifest is None and "variant_id" in record and not (folder / MANIFEST).is_symlink():
        manifest = read_manifest(folder)
    harness = manifest.harness.name if manifest else text(record.get("harness"))
    if harness is None:
        raise EvidenceError(f'{run_file} names no harness; add "harness": "NAME" to a copy of the run')
    notes = record.get("methodology_notes")
    facts = RunFacts(
        kind="upstream",
        harness=harness,
        timeout_seconds=amount(record.get("timeout_seconds")),
        egress_policy=storable(table(record, "egress_policy")) or None,
        methodology_comparable=record.get("methodology_comparable") is True,
        methodology_notes=tuple(filter(None, map(text, notes if isinstance(notes, list) else [notes]))),
        rehearsal=record.get("rehearsal") is True,
        harness_config=storable(table(record, "harness_config")) or None,
        label=text(record.get("label")),
        model=text(record.get("model")),
        provider=text(record.get("provider")),
        run_id=text(record.get("run_id")),
        checkpoint=text(record.get("checkpoint")),
        started_at=text(record.get("started_at")),
        cmd_template=text(record.get("cmd_template")),
    )
    facts = _as_ours(facts, manifest) if manifest else facts
    return Layout(folder=folder, facts=facts, manifest=manifest, named_model=facts.model)


def _check_opens(folder: Path) -> None:
    try:
        os.scandir(folder).close()
    except FileNotFoundError:
        raise EvidenceError(f"{folder} does not exist; check the path") from None
    except NotADirectoryError:
        raise EvidenceError(f"{folder} is a file; unpack it, or name the run's folder") from None
    except OSError as error:
        raise EvidenceError(f"{folder} cannot be opened ({error.strerror}); check the path and its owner") from None


def _as_ours(facts: RunFacts, manifest: Manifest) -> RunFacts:
    return evolve(
        facts,
        kind="fhbuild",
        version=manifest.harness.version,
        model=manifest.provider.model,
        provider=manifest.provider.name,
        rehearsal=manifest.provider.is_rehearsal,
        topology=manifest.topology.kind,
    )


def _job_trials(folder: Path, depth: int = 3) -> Iterator[tuple[Path, RunnerResult | None]]:
    for trial in trial_folders(folder):
        try:
            result = read_result(trial)
        except Unreadable:
            result = None  # Scoring reads it again, and names it.
        if not result.is_summary if result else has_result(trial) or (trial / "config.json").exists():
            yield trial, result
        elif depth:  # A folder of jobs may have an `agent` or `artifacts` of its own.
            for child in subfolders(trial):
                yield from () if child.name in TRIAL_PARTS else _job_trials(child, depth - 1)


def _job_layout(folder: Path) -> Layout:
    if any(os.path.lexists(cell / name) for cell in subfolders(folder / "trials") for name in (TRIAL, "jobs")):
        raise EvidenceError(f"{folder} has trials/ but no {' or '.join(RUN_FILES)}; restore it from the original run")
    job = list(_job_trials(folder))
    if not job:
        raise EvidenceError(
            f"{folder} holds no run; name a folder with {RUN} and trials/, or a Harbor or Pier job's folder"
        )
    results = [result for _, result in job if result]
    agents = Counter((each.harness or "unknown", each.version, each.model, each.provider) for each in results)
    if len({harness for harness, *_ in agents}) > 1:
        names = ", ".join(sorted({harness for harness, *_ in agents}))
        raise EvidenceError(f"{folder} holds trials of several agents ({names}); give each a folder of its own")
    harness, version, model, provider = agents.most_common(1)[0][0] if agents else ("unknown", None, None, None)
    facts = RunFacts(
        kind="job",
        harness=harness,
        version=version,
        model=model or next(filter(None, (each.model or each.configured_model for each in results)), None),
        provider=provider,
        run_id=_job_id(folder),
        started_at=min((each.started_at for each in results if each.started_at), default=None),
    )
    return Layout(folder=folder, facts=facts, job=tuple(job), named_model=model)


def _job_id(folder: Path) -> str | None:
    try:
        return text(table(read_object(folder / RESULT)).get("id"))
    except Unreadable:
        return None
