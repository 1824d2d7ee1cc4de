"""`stop` and `prune`. Both act on the whole workspace, and both file a try's evidence before its runtime goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fhbuild.build.session import Invocation, Session
from fhbuild.formatting import plural, shown
from fhbuild.records.identity import checkpoint_key
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import Abort, Orders
from fhbuild.runtimes.protocol import Runtime
from fhbuild.schedule.checks import CHECKS_FOLDER
from fhbuild.schedule.pending import Pending, all_pending, collect, discard, find, poll
from fhbuild.store.files import remove_tree
from fhbuild.store.locks import lock, try_lock
from fhbuild.store.runs import KEPT, read_manifest, stored_runs, trial_name
from fhbuild.store.tries import is_recorded_valid
from fhbuild.worker.folder import WorkerFolder

STOPPED = Abort(kind="stopped", detail="stopped by `fhbuild stop`")


def _runtime(session: Session, pending: Pending) -> Runtime:
    return session.runtimes.get(pending.spec.manifest.runtime.kind, pending.ray_address)


def _collect_finished(session: Session) -> None:
    """Tries that a live command is watching are left to it."""
    for listed in all_pending(session.state):
        key = listed.spec.record.trial_key
        with _if_idle(session.state, key) as is_idle:
            pending = find(session.state, key) if is_idle else None
            state = pending and poll(pending, _runtime(session, pending)).state
            if pending and state == "unstarted":
                discard(session.state, pending, _runtime(session, pending))
            elif pending and state != "running":
                collect(session.state, pending, _runtime(session, pending))
                print(f"collected {pending.cell}")


def stop(invocation: Invocation) -> None:
    session = invocation.session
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


@contextmanager
def _if_idle(state: Path, name: str) -> Iterator[bool]:
    """Whether no command holds that lock. If so, none can take it until the block ends."""
    guard = lock(state, name)
    is_idle = try_lock(guard)
    try:
        yield is_idle
    finally:
        if is_idle:
            guard.release()


def _checkpoints_being_built(session: Session) -> Iterator[str]:
    for path in session.state.glob("locks/checkpoint-*"):
        with _if_idle(session.state, path.name) as is_idle:
            if not is_idle:
                yield path.name.removeprefix("checkpoint-")


def _clear_scratch(state: Path) -> Iterator[str]:
    """What killed commands left in the state folder."""
    locks = {path: path.name.removeprefix("fh-").partition("-")[0] for path in state.glob("incoming/*")}
    locks |= dict.fromkeys(state.glob("export-*"), "export")
    if not any(all_pending(state)):
        locks |= {path: f"budget-{path.stem}" for path in state.glob("budgets/*.json")}
    for path, name in locks.items():
        with _if_idle(state, name) as is_idle:
            if is_idle:
                remove_tree(path)
                yield f"scratch {shown(path)}"


def _clear_abandoned(session: Session) -> Iterator[str]:
    """The folders of workers that no pending try names, as a killed `shell` leaves."""
    for folder in [WorkerFolder(path.parent) for path in session.state.glob("workers/*/spec.json")]:
        with suppress(FileNotFoundError):  # A live command has just removed it.
            spec = folder.spec()
            if spec.purpose == "shell" and folder.poll().state == "dead":
                session.runtimes.get(spec.manifest.runtime.kind).remove(spec)
                yield f"scratch {shown(folder.path)}"


def _kept_work(session: Session) -> Iterator[str]:
    """Only when asked: it is what a regrade or a shell starts from."""
    in_use = {
        name for each in all_pending(session.state) for name in (each.spec.record.name, each.spec.record.source_try)
    }
    files = [path for path in session.state.glob(f"{KEPT}/*") if path.name.removesuffix(".part") not in in_use]
    dropped = [path for path in files if session.settings.drop_work or path.suffix == ".part"]
    megabytes = sum(path.stat().st_size for path in dropped) / 1e6
    for path in dropped:
        path.unlink()
    if dropped:
        yield f"the kept work of {plural(len(dropped), 'try')} ({megabytes:.0f} MB)"


def _prune_runtimes(session: Session) -> Iterator[str]:
    """A checkpoint stays while any run has trials left: a second build might install something else."""
    out = session.settings.out
    folders = (*stored_runs(out), *stored_runs(out / CHECKS_FOLDER))
    runs = {folder: manifest for folder in folders if (manifest := read_manifest(folder))}
    runs |= {variant.folder: variant.manifest for variant in session.variants if variant.manifest}
    live = [pending.spec.record for pending in all_pending(session.state)]
    keep = {checkpoint_key(manifest) for folder, manifest in runs.items() if _is_unfinished(folder, manifest)}
    in_use = {*(record.checkpoint for record in live), *_checkpoints_being_built(session)}
    keep |= in_use
    for checkout in list(session.state.glob("revisions/*")) if not in_use else ():
        remove_tree(checkout)
        yield f"the checkout of {checkout.name[:12]}"
    runtimes = [session.runtimes.get(kind) for kind in sorted({manifest.runtime.kind for manifest in runs.values()})]
    if session.settings.executor == "ray":
        runtimes += {session.runtimes.of(variant) for variant in session.variants if variant.manifest}
    for runtime in runtimes:
        yield from runtime.prune(keep, {record.name for record in live})


def prune(invocation: Invocation) -> None:
    session, removed = invocation.session, list[str]()
    try:
        removed += [
            *_kept_work(session),
            *_clear_scratch(session.state),
            *_prune_runtimes(session),
            *_clear_abandoned(session),
        ]
        # Second, since filing a try takes room on a disk that may have been full.
        if any(all_pending(session.state)):
            _collect_finished(session)
            removed += _prune_runtimes(session)
    finally:
        print("\n".join(f"removed {item}" for item in removed) or "Nothing to prune.")
