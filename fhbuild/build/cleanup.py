"""`stop` and `prune`. Both act on the whole workspace, and both file a try's evidence before its runtime goes."""

import time
from collections.abc import Iterator
from pathlib import Path

from fhbuild.build.session import Session
from fhbuild.formatting import plural
from fhbuild.records.identity import checkpoint_key
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import Abort, Orders
from fhbuild.runtimes.protocol import Runtime
from fhbuild.schedule.pending import Pending, all_pending, collect, discard, find, poll
from fhbuild.store.locks import lock, try_lock
from fhbuild.store.runs import read_manifest, stored_runs, trial_name
from fhbuild.store.tries import is_recorded_valid

STOPPED = Abort(kind="stopped", detail="stopped by `fhbuild stop`")


def _runtime(session: Session, pending: Pending) -> Runtime:
    return session.runtimes.get(pending.spec.manifest.runtime.kind, pending.ray_address)


def _collect_finished(session: Session) -> None:
    """Tries that a live command is watching are left to it."""
    for listed in all_pending(session.state):
        guard = lock(session.state, listed.spec.record.trial_key)
        if not try_lock(guard):
            continue
        try:
            pending = find(session.state, listed.spec.record.trial_key)
            state = pending and poll(pending, _runtime(session, pending)).state
            if pending and state == "unstarted":
                discard(session.state, pending, _runtime(session, pending))
            elif pending and state != "running":
                collect(session.state, pending, _runtime(session, pending))
                print(f"collected {pending.cell}")
        finally:
            guard.release()


def stop(session: Session) -> None:
    stopped: set[str] = set()
    while running := [
        each for each in all_pending(session.state) if poll(each, _runtime(session, each)).state == "running"
    ]:
        for pending in running:
            _runtime(session, pending).send(pending.spec, Orders(stop=STOPPED))
            stopped.add(pending.spec.record.name)
        time.sleep(max(0.1, *(_runtime(session, pending).poll_seconds for pending in running)))
    _collect_finished(session)
    print(f"Stopped {plural(len(stopped), 'trial')}. Their evidence is kept, and the next run tries them again.")


def _is_unfinished(folder: Path, manifest: Manifest) -> bool:
    names = (trial_name(task, attempt + 1) for task in manifest.tasks for attempt in range(manifest.attempts))
    return not all(is_recorded_valid(f"{folder}/trials/{name}") for name in names)


def _checkpoints_being_built(session: Session) -> Iterator[str]:
    for path in session.state.glob("locks/checkpoint-*"):
        guard = lock(session.state, path.name)
        if try_lock(guard):
            guard.release()
        else:
            yield path.name.removeprefix("checkpoint-")


def prune(session: Session) -> None:
    """A checkpoint stays while any run has trials left: a second build might install something else."""
    _collect_finished(session)
    runs = {folder: manifest for folder in stored_runs(session.settings.out) if (manifest := read_manifest(folder))}
    runs |= {variant.folder: variant.manifest for variant in session.variants if variant.manifest}
    live = [pending.spec.record for pending in all_pending(session.state)]
    keep = {checkpoint_key(manifest) for folder, manifest in runs.items() if _is_unfinished(folder, manifest)}
    keep |= {*(record.checkpoint for record in live), *_checkpoints_being_built(session)}
    runtimes = [session.runtimes.get(kind) for kind in sorted({manifest.runtime.kind for manifest in runs.values()})]
    if session.settings.executor == "ray":
        runtimes += {session.runtimes.of(variant) for variant in session.variants if variant.manifest}
    removed = [item for runtime in runtimes for item in runtime.prune(keep, {record.name for record in live})]
    print("\n".join(f"removed {item}" for item in removed) or "Nothing to prune.")
