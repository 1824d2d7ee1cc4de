"""Compositions that a workspace has made before. Importing and running Hydra is half of a command with nothing to do.

An entry is keyed on every byte that Hydra would read, so it cannot go stale. Nothing is checked or hashed from it:
the files that a configuration names are read again each time.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fhbuild.config.files import MAX_BYTES, PACKAGE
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
    def _composer(self) -> "Composer":
        from fhbuild.config.compose import Composer

        return Composer(self._project, self._built_in)

    @cached_property
    def _files(self) -> str:
        found = hashlib.sha256(os.fsencode(PACKAGE))
        for folder in (self._project / "conf", self._built_in, PACKAGE / "config"):
            for home, _, names in sorted(os.walk(folder, followlinks=True)):
                for path in sorted(Path(home, name) for name in names if name.endswith((".yaml", ".py"))):
                    if path.is_file():
                        with path.open("rb") as file:
                            found.update(b"%b\0%b\0" % (os.fsencode(path), file.read(MAX_BYTES + 1)))
        return found.hexdigest()

    def jobs(self, overrides: Sequence[str]) -> list[Job]:
        values = [word.partition("=")[2] for word in overrides]
        # Whether a value with a comma is a sweep or a path depends on what exists.
        inputs = [self._files, [os.path.exists(self._project / value) for value in values if "," in value]]
        out = next((word[4:] for word in reversed(overrides) if word.startswith("out=")), "runs")
        path = state_folder(self._project / out) / "composed" / f"{digest(list(overrides))[:16]}.json"
        try:
            saved = json.loads(path.read_bytes())
            if saved["inputs"] == inputs:
                return list(saved["jobs"])
        except (OSError, ValueError):
            pass
        jobs: list[Job] = [
            (self._composer.compose(job), [item.input_line or "" for item in job])
            for job in self._composer.expand(overrides)
        ]
        self._unsaved[path] = {"inputs": inputs, "jobs": jobs}
        return jobs

    def save(self, state: Path) -> None:
        """Once the configuration has been accepted, and so holds no key."""
        for path, entry in self._unsaved.items():
            if path.parent.parent == state:
                write_atomically(path, json.dumps(entry, default=str))
