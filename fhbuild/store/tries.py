"""Filing tries in a run folder. A try arrives whole, by one rename, and is never changed after."""

import os
import re
import shutil
from pathlib import Path

from fhbuild.records.tries import CHECKSUMS, COMPLETION, TRAJECTORY, TRY_RECORD, Abort, Completion, TryRecord
from fhbuild.store.archive import file_digest
from fhbuild.store.files import is_there, read_record, remove_tree, write_json
from fhbuild.store.runs import KEPT

TRIAL = "trial.json"
_VALID_STATUS = re.compile(rb'\n  "status": "(success|failure)"')
"""As `write_json` puts a top-level key. Parsing takes three times as long, for each trial of each command."""


def read_try(folder: Path) -> TryRecord | None:
    return read_record(folder / TRY_RECORD, TryRecord) if is_there(folder / TRY_RECORD) else None


def recorded_status(folder: str) -> str | None:
    """success or failure, by the derived trial.json: enough to skip a trial, never enough to pay for one."""
    try:
        with open(f"{folder}/{TRIAL}", "rb", buffering=0) as file:
            found = _VALID_STATUS.search(file.read(4096))
    except OSError:
        return None
    return found[1].decode() if found else None


def is_recorded_valid(folder: str) -> bool:
    return recorded_status(folder) is not None


def kept_work(state: Path, try_name: str) -> Path:
    """The file that holds what a try's agent changed. It is no evidence, and only the user can read it."""
    return state / KEPT / try_name


def earlier_tries(cell: Path) -> Path:
    """Where the superseded tries of `trials/<name>` or `preflight/<name>` are kept."""
    run, home = cell.parent.parent, cell.parent.name
    return (run / "attempts" if home == "trials" else run / home / "attempts") / cell.name


def seal(staged: Path, record: TryRecord, digests: dict[str, str], if_unfinished: Abort) -> None:
    """Add the controller's own records to unpacked evidence, and put it all on the disk."""
    if COMPLETION not in digests:
        write_json(staged / COMPLETION, Completion(abort=if_unfinished))
    write_json(staged / TRY_RECORD, record)
    own = {name: file_digest(staged / name) for name in (COMPLETION, TRY_RECORD)}
    write_json(staged / CHECKSUMS, dict(sorted((digests | own).items())))
    for name in {*digests, *own, CHECKSUMS}:
        sync(staged / name)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_filed(cell: Path, name: str) -> bool:
    current = read_try(cell)
    return (current is not None and current.name == name) or is_there(earlier_tries(cell) / name)


def file_try(staged: Path, cell: Path) -> None:
    """Make `staged` the cell's try, and set aside the one that was."""
    if is_there(cell):
        current = read_try(cell)
        set_aside(cell, cell, current.name if current else f"unrecorded-{cell.stat().st_mtime_ns}")
    cell.parent.mkdir(parents=True, exist_ok=True)
    staged.rename(cell)
    sync(cell.parent)


def set_aside(folder: Path, cell: Path, name: str) -> None:
    earlier_tries(cell).mkdir(parents=True, exist_ok=True)
    folder.rename(earlier_tries(cell) / name)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        shutil.copyfile(source, target)


def share(source: Path, cell: Path, staged: Path) -> None:
    """Give `cell` the try of `source`, and the tries before it, by hard links."""

    def stage(folder: Path) -> None:
        remove_tree(staged)
        shutil.copytree(folder, staged, symlinks=True, copy_function=_link)
        for derived in (TRIAL, TRAJECTORY):  # They hold the other variant's prices.
            (staged / derived).unlink(missing_ok=True)

    for earlier in sorted(earlier_tries(source).glob("*/")):
        if not is_filed(cell, earlier.name):
            stage(earlier)
            set_aside(staged, cell, earlier.name)
    stage(source)
    file_try(staged, cell)
