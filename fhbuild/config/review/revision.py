"""Every configuration of a project, as it is now or as it was at a git revision."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from attrs import field, frozen

from fhbuild.config.checkout import Checkout, Revision
from fhbuild.config.files import BUILT_IN, BUNDLED, GROUPS, MissingValue, choices
from fhbuild.config.load import Loader
from fhbuild.errors import FhbuildError
from fhbuild.records.manifest import Manifest

WHOLE_GROUPS = ("harness", "experiment")
"""Each of these is reviewed with all that it resolves to. A choice of another group is only a part."""


@frozen(order=True)
class GroupChoice:
    group: str
    choice: str
    swept: tuple[str, ...] = ()
    """The overrides that tell it from the other jobs of a sweep."""

    def __str__(self) -> str:
        return " ".join((f"{self.group}={self.choice}", *self.swept))


@frozen
class Resolved:
    manifests: dict[GroupChoice, Manifest] = field(factory=dict)
    problems: dict[GroupChoice, str] = field(factory=dict)


def resolve_all(project: Path, overrides: Sequence[str], built_in: Path = BUILT_IN) -> Resolved:
    found, loader = Resolved(), Loader(project, built_in)
    for group in GROUPS:
        for choice in choices(group, project, built_in):
            try:
                jobs = loader.load([*overrides, f"{group}='{choice}'"])
            except (FhbuildError, OSError) as error:
                # A part such as provider=custom is meant to be completed by whoever chooses it.
                if group in WHOLE_GROUPS or not isinstance(error, MissingValue):
                    found.problems[GroupChoice(group, choice)] = str(error).replace(f"{project}{os.sep}", "")
                continue
            common = set.intersection(*(set(job.overrides) for job in jobs))
            for job in jobs:
                if job.manifest:
                    swept = tuple(word for word in job.overrides if word not in common)
                    found.manifests[GroupChoice(group, choice, swept)] = job.manifest
    return found


def _point_at(bundled: Path, tree: Path) -> None:
    """Left alone, `${bundled:...}` would name today's files."""
    for path in tree.glob("**/conf/**/*.yaml"):
        if tree in path.resolve().parents and path.is_file():
            old = re.sub(rb"\$\{bundled:([^}]+)\}", lambda found: bytes(bundled) + b"/" + found[1], path.read_bytes())
            path.write_bytes(old)


@contextmanager
def resolved_at(name: str, project: Path, out: Path, overrides: Sequence[str]) -> Iterator[Resolved]:
    """The files that its manifests name last until the block ends."""
    revision = Revision.named(name, project, f"base={name}")
    top = revision.top
    with tempfile.TemporaryDirectory(prefix="fhbuild-review-") as scratch:
        past = Checkout(revision, Path(scratch).resolve() / (top.name or "root"))
        revision.check_out(past.tree, out.resolve())
        past.as_it_was(project).mkdir(parents=True, exist_ok=True)
        for neighbour in top.parent.glob("*") if top.name else ():
            if neighbour != top:  # So that `source: ../agent` means what it does now.
                (past.tree.parent / neighbour.name).symlink_to(neighbour)
        if (bundled := past.as_it_was(BUNDLED)) != BUNDLED:
            _point_at(bundled, past.tree)
        yield resolve_all(past.as_it_was(project), overrides, past.as_it_was(BUILT_IN))
