"""Compositions that a workspace has made before. Importing and running Hydra is half of a command with nothing to do.

An entry is keyed on every file that was read or looked for, so it cannot go stale. Nothing is checked or hashed from
it: the files that a configuration names are read again each time.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fhbuild.config.files import PACKAGE, fingerprint
from fhbuild.records.identity import digest
from fhbuild.store.files import write_atomically
from fhbuild.store.runs import state_folder

if TYPE_CHECKING:
    from fhbuild.config.compose import Composer

Job = tuple[dict[str, Any], Sequence[str]]
"""The composed values, and the overrides that gave them."""


class Compositions:
    def __init__(self, project: Path, built_in: Path) -> None:
        self._project, self._built_in = project, built_in
        self._unsaved: dict[Path, object] = {}

    @cached_property
    def _composer(self) -> Composer:
        from fhbuild.config.compose import Composer

        return Composer(self._project, self._built_in)

    @cached_property
    def _installation(self) -> str:
        found = hashlib.sha256(os.fsencode(f"{self._project}\0{self._built_in}\0{PACKAGE}"))
        for name in ("compose.py", "document.py", "files.py", "memo.py", "overrides.py"):
            found.update((PACKAGE / "config" / name).read_bytes())
        return found.hexdigest()

    def jobs(self, overrides: Sequence[str]) -> list[Job]:
        values = [word.partition("=")[2] for word in overrides]
        # Whether a value with a comma is a sweep or a path depends on what exists.
        inputs = [self._installation, [os.path.exists(self._project / value) for value in values if "," in value]]
        out = next((word[4:] for word in reversed(overrides) if word.startswith("out=")), "runs")
        path = state_folder(self._project / out) / "composed" / f"{digest(list(overrides))[:16]}.json"
        try:
            saved = json.loads(path.read_bytes())
            if saved["inputs"] == inputs and all(fingerprint(name) == was for name, was in saved["read"].items()):
                return list(saved["jobs"])
        except OSError, ValueError:
            pass
        jobs: list[Job] = [
            (self._composer.compose(job), [item.input_line or "" for item in job])
            for job in self._composer.expand(overrides)
        ]
        self._unsaved[path] = {"inputs": inputs, "read": self._composer.read, "jobs": jobs}
        return jobs

    def save(self, state: Path) -> None:
        """Once the configuration has been accepted, and so holds no key."""
        for path, entry in self._unsaved.items():
            if path.parent.parent == state:
                write_atomically(path, json.dumps(entry, default=str))
