"""Whether a derived step is up to date: its inputs and outputs are as they were when it last ran."""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from attrs import define

import fhbuild
from fhbuild.records.tries import TRAJECTORY
from fhbuild.store.files import write_json
from fhbuild.store.locks import lock
from fhbuild.store.runs import CHECKS, MANIFEST, RUN
from fhbuild.store.tries import TRIAL


def fingerprint(paths: Iterable[str | Path], skipped: frozenset[str] = frozenset()) -> str:
    """Of the names, sizes and times of these files, and of all files beneath those that are folders."""
    lines, folders = [], []
    for index, path in enumerate(map(str, paths)):
        try:
            status = os.stat(path)
        except OSError:
            continue
        if stat.S_ISDIR(status.st_mode):
            folders.append((path, f"{index}"))
        else:
            lines.append(f"{index} {status.st_size} {status.st_mtime_ns}")
    while folders:
        folder, prefix = folders.pop()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name in skipped:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, f"{prefix}/{entry.name}"))
                else:
                    status = entry.stat(follow_symlinks=False)
                    lines.append(f"{prefix}/{entry.name} {status.st_size} {status.st_mtime_ns}")
    return hashlib.sha256("\n".join(sorted(lines)).encode(errors="replace")).hexdigest()[:16]


def own_evidence(run: Path) -> str:
    """trial.json is derived. What an agent wrote is not read, since the ledger has its calls."""
    paths = (run / name for name in ("trials", "attempts", RUN, MANIFEST, CHECKS))
    return fingerprint(paths, frozenset({TRIAL, TRAJECTORY, "agent", "artifacts"}))


@cache
def _code() -> str:
    """In a checkout the code changes without its version."""
    package = Path(fhbuild.__file__).parent
    derivers = ("analysis", "build", "compare", "evidence", "protocols", "records", "report", "scoring")
    parts = [package / name for name in (*derivers, "formatting.py", "harness.py", "normalize.py", "store/scores.py")]
    return f"{fhbuild.__version__} {fingerprint(parts, frozenset({'__pycache__'}))}"


@define(kw_only=True, eq=False, slots=False)
class DerivedStep:
    name: str
    state: Path
    inputs: Callable[[], dict[str, object]]
    """Plain values, by the name under which `plan` reports a change."""
    outputs: Callable[[], Iterable[str | Path]]
    action: Callable[[], object]
    trials: int
    """A measure of its work."""
    is_first: bool = False
    """Others of its stage read what it writes."""
    folder: Path | None = None
    """What `doit clean` removes."""

    @property
    def _stamp(self) -> Path:
        return self.state / "stamps" / f"{self.name}.json"

    @cached_property
    def why_stale(self) -> list[str]:
        """As of the first time that it is asked."""
        try:
            stamp = json.loads(self._stamp.read_bytes())
        except OSError, ValueError:
            return ["not built yet"]
        current = {**self.inputs(), "fhbuild": _code(), "its output": fingerprint(self.outputs())}
        return [f"{name} changed" for name, value in current.items() if stamp.get(name) != value]

    def is_up_to_date(self) -> bool:
        return not self.why_stale

    def run(self) -> None:
        with lock(self.state, self.name):
            inputs = {**self.inputs(), "fhbuild": _code()}  # Taken first: evidence may arrive while it runs.
            self.action()
            write_json(self._stamp, {**inputs, "its output": fingerprint(self.outputs())})
