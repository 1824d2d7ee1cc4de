"""The life of a try as the controller sees it: noted down, launched, watched, collected, removed.

The note is on the disk before anything is launched and goes only after the evidence is filed, so any later
command can take over at any point.
"""

import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from attrs import evolve, frozen

from fhbuild.errors import TransportError
from fhbuild.records.identity import checkpoint_key
from fhbuild.records.tries import COMPLETION, Abort, Poll, TryRecord, WorkerSpec, now
from fhbuild.runtimes.protocol import Runtime
from fhbuild.schedule.regrade import EarlierWork
from fhbuild.schedule.trials import PlannedTrial
from fhbuild.store.archive import file_digest, unpack
from fhbuild.store.files import read_record, remove_tree, write_json
from fhbuild.store.redaction import SHORTEST_NAMED_SECRET, Redactor
from fhbuild.store.tries import file_try, is_filed, is_recorded_valid, seal, set_aside

FETCHES = 3
WORKER_DIED = Abort(kind="worker_died", detail="the worker or its machine died before the trial ended")


@frozen(kw_only=True)
class Pending:
    spec: WorkerSpec
    cell: str
    """Where it will be filed, relative to `out`."""
    ray_address: str | None = None
    was_launched: bool = False

    @classmethod
    def new(cls, trial: PlannedTrial, hosts: tuple[str, ...], source: EarlierWork | None = None) -> Pending:
        manifest, settings = trial.manifest, trial.variant.settings
        work_key, grade_key = trial.work_and_grade
        record = TryRecord(
            name=f"fh-{trial.key}-{secrets.token_hex(4)}",
            trial_key=trial.key,
            task_id=trial.task.id,
            attempt=trial.attempt,
            checkpoint=checkpoint_key(manifest),
            harness=manifest.harness.name,
            model=manifest.provider.model,
            rehearsal=manifest.provider.is_rehearsal,
            allowed_hosts=hosts,
            created_at=now(),
            is_check=trial.variant.is_check,
            work_key=work_key,
            grade_key=grade_key,
            source_try=source.try_name if source else None,
            source_folder=source.folder.relative_to(settings.out).as_posix() if source else None,
        )
        return cls(
            spec=spec_of(trial, record),
            cell=trial.folder.relative_to(settings.out).as_posix(),
            # Kept work is on this machine.
            ray_address=settings.ray_address if settings.executor == "ray" and source is None else None,
        )


def spec_of(trial: PlannedTrial, record: TryRecord) -> WorkerSpec:
    manifest = evolve(trial.manifest, tasks=(trial.task,))
    return WorkerSpec(
        record=record,
        manifest=manifest,
        keeps_transcript=trial.variant.settings.transcripts,
        purpose="regrade" if record.source_try else "trial",
    )


def _path(state: Path, key: str) -> Path:
    return state / "pending" / f"{key}.json"


def note(state: Path, pending: Pending) -> None:
    write_json(_path(state, pending.spec.record.trial_key), pending, durable=True)


def find(state: Path, key: str) -> Pending | None:
    try:
        return read_record(_path(state, key), Pending)
    except FileNotFoundError:
        return None


def all_pending(state: Path) -> Iterator[Pending]:
    return filter(None, (find(state, path.stem) for path in sorted(state.glob("pending/*.json"))))


def poll(pending: Pending, runtime: Runtime) -> Poll:
    seen = runtime.poll(pending.spec)
    has_vanished = seen.state == "unstarted" and pending.was_launched
    return Poll(state="dead") if has_vanished else seen


def is_collected(state: Path, pending: Pending) -> bool:
    return is_filed(state.parent / pending.cell, pending.spec.record.name)


def collect(state: Path, pending: Pending, runtime: Runtime, if_unfinished: Abort = WORKER_DIED) -> None:
    """File the try's evidence. Only then is its runtime removed: after a failed copy it holds the only one."""
    record, cell = pending.spec.record, state.parent / pending.cell
    incoming = state / "incoming" / record.name
    if not is_collected(state, pending):
        remove_tree(incoming)
        staged = incoming / "try"
        staged.mkdir(parents=True)
        has_evidence = if_unfinished.kind != "setup" and _fetch(pending, runtime, incoming / "evidence.tar.gz")
        digests = unpack(incoming / "evidence.tar.gz", staged) if has_evidence else {}
        if COMPLETION not in digests:  # Its worker died before it had masked anything.
            values = (os.environ.get(name, "") for name in pending.spec.manifest.secret_names)
            digests |= Redactor(values, SHORTEST_NAMED_SECRET).mask_folder(staged)
        seal(staged, record, digests, if_unfinished)
        if cell.parent.name == "trials" and is_recorded_valid(str(cell)):
            # A colleague's result was pulled meanwhile, and the first one stands.
            set_aside(staged, cell, record.name)
        else:
            file_try(staged, cell)
    remove_tree(incoming)
    discard(state, pending, runtime)


def discard(state: Path, pending: Pending, runtime: Runtime) -> None:
    runtime.remove(pending.spec)
    _path(state, pending.spec.record.trial_key).unlink(missing_ok=True)


def _fetch(pending: Pending, runtime: Runtime, archive: Path) -> bool:
    for _ in range(FETCHES):
        sha256 = runtime.fetch(pending.spec, archive)
        if sha256 is None or file_digest(archive) == sha256:
            return sha256 is not None
    name = pending.spec.record.name
    raise TransportError(
        f"the evidence of {name} arrived damaged {FETCHES} times; it is kept, so run the command again"
    )
