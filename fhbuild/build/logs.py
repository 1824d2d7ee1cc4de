"""`logs`: what the selected trials printed, and what the running ones go on to print."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fhbuild.build.session import Invocation, Session
from fhbuild.evidence.files import Unreadable, opened
from fhbuild.formatting import printable, readable
from fhbuild.schedule.pending import Pending, find, poll
from fhbuild.schedule.trials import PlannedTrial
from fhbuild.store.redaction import SHORTEST_NAMED_SECRET, Redactor

FOLLOW_SECONDS = 0.2
LONGEST_LINE_BYTES = 2**20
_LOGS = ("jobs/*/*/trial.log", "jobs/*/*/**/agent/harness.log", "jobs/*/*/**/verifier/test-stdout.txt", "runner.log")


class _Printer:
    """Prints each file's new lines, under a heading whenever the file changes."""

    def __init__(self) -> None:
        self._offsets: dict[tuple[PlannedTrial, Path], int] = {}
        self._latest: tuple[PlannedTrial, Path] | None = None

    def show(self, trial: PlannedTrial, evidence: Path, *, has_ended: bool) -> None:
        # A running try's files are not masked yet.
        redactor = Redactor((os.environ.get(name, "") for name in trial.manifest.secret_names), SHORTEST_NAMED_SECRET)
        for path in (path for pattern in _LOGS for path in sorted(evidence.glob(pattern))):
            key = trial, path.relative_to(evidence)
            for line in self._new_lines(key, path, has_ended=has_ended):
                if key != self._latest:
                    self._latest, name = key, "/".join(key[1].parts[3:] or key[1].parts)
                    print(printable(f"==> {trial.variant.folder.name} {trial.name}: {name}"))
                print(readable(redactor.redacted(line).decode(errors="replace")).rstrip("\n"))

    def _new_lines(self, key: tuple[PlannedTrial, Path], path: Path, *, has_ended: bool) -> Iterator[bytes]:
        with suppress(Unreadable), opened(path) as file:
            file.seek(self._offsets.get(key, 0))
            while line := file.readline(LONGEST_LINE_BYTES):
                if not (line.endswith(b"\n") or has_ended or len(line) == LONGEST_LINE_BYTES):
                    return
                self._offsets[key] = file.tell()
                yield line


def _is_running(session: Session, pending: Pending) -> bool:
    runtime = session.runtimes.get(pending.spec.manifest.runtime.kind, pending.ray_address)
    is_listed = find(session.state, pending.spec.record.trial_key) is not None
    return is_listed and poll(pending, runtime).state == "running"


def _follow(session: Session, printer: _Printer, running: dict[PlannedTrial, Pending]) -> None:
    while running:
        for trial, pending in list(running.items()):
            has_ended, live = not _is_running(session, pending), session.state / "workers" / pending.spec.record.name
            printer.show(trial, live / "evidence", has_ended=has_ended)
            if has_ended:
                del running[trial]
                if not live.exists():  # It was filed meanwhile.
                    printer.show(trial, session.state.parent / pending.cell, has_ended=True)
        print(end="", flush=True)
        time.sleep(FOLLOW_SECONDS if running else 0)


def logs(invocation: Invocation) -> None:
    session, printer, running, has_any = invocation.session, _Printer(), {}, False
    for trial, state in (item for states in session.agenda.states.values() for item in states.items()):
        pending = find(session.state, trial.key) if state == "pending" else None
        folder = session.agenda.shared.valid_try(trial) if state == "shared" else trial.folder
        has_any |= state != "missing"
        if pending and (session.state / "workers" / pending.spec.record.name).is_dir():
            running[trial] = pending
        elif pending:
            print(printable(f"==> {trial.name} runs on another machine; its output arrives when it is collected"))
        elif folder:
            printer.show(trial, folder, has_ended=True)
    _follow(session, printer, running)
    if not has_any:
        print("None of these trials has been run; `fhbuild ls` lists the runs that there are.")
