"""An append-only file of records, one a line, that is whole whenever the worker is killed."""

import errno
import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from fhbuild.records.convert import unstructure
from fhbuild.records.tries import Abort

MAX_LINES_OF_A_KIND = 10_000


class Journal:
    def __init__(self, path: Path, abort: Callable[[Abort], None]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path, self._abort = path, abort
        self._written: Counter[object] = Counter()

    def append(self, record: object) -> None:
        line = json.dumps(unstructure(record), separators=(",", ":")) + "\n"
        try:
            with self._path.open("ab") as file:
                file.write(line.encode())
        except OSError as error:
            # A trial that goes on unrecorded would be scored with the wrong cost.
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            detail = f"{self._path.name} cannot be written ({error.strerror})"
            self._abort(Abort(kind="disk" if is_full else "worker_died", detail=detail))

    def append_some(self, kind: object, record: object) -> None:
        """For what an agent can cause for free, in a loop."""
        self._written[kind] += 1
        if self._written[kind] <= MAX_LINES_OF_A_KIND:
            self.append(record)
