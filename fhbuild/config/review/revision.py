"""Every configuration of a project, as it is now or as it was at a git revision."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from attrs import field, frozen

from fhbuild.config.files import BUILT_IN, BUNDLED, GROUPS, choices
from fhbuild.config.load import Loader
from fhbuild.errors import ConfigError, FhbuildError
from fhbuild.records.manifest import Manifest

WHOLE_GROUPS = ("harness", "experiment")
"""Each of these is reviewed with all that it resolves to. A choice of another group is only a part."""
_NEEDS_A_VALUE = " is missing; add "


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
                if group in WHOLE_GROUPS or _NEEDS_A_VALUE not in str(error):
                    found.problems[GroupChoice(group, choice)] = str(error).replace(f"{project}{os.sep}", "")
                continue
            common = set.intersection(*(set(job.overrides) for job in jobs))
            for job in jobs:
                if job.manifest:
                    swept = tuple(word for word in job.overrides if word not in common)
                    found.manifests[GroupChoice(group, choice, swept)] = job.manifest
        for path in sorted((project / "conf" / group).glob("*.yml")):
            found.problems[GroupChoice(group, path.stem)] = (
                f"conf/{group}/{path.name} is not read; end its name in .yaml"
            )
    return found


def _git(folder: Path, *words: str, problem: str, given: bytes = b"", index: Path | None = None) -> bytes:
    environment = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    done = subprocess.run(["git", *words], cwd=folder, input=given, env=environment, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ConfigError(f"{problem} ({cause})" if cause else problem)
    return done.stdout


def _check_out(top: Path, revision: str, out: Path, target: Path, index: Path) -> None:
    """Through an index of its own, so that the repository is left as it is. Runs are large, and are not needed."""
    unknown = f"base={revision} is not a revision of this repository; check its spelling, or fetch it"
    commit = _git(top, "rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}", problem=unknown)
    problem = f"base={revision} cannot be checked out; run `git fetch`"
    _git(top, "-c", "core.splitIndex=false", "read-tree", commit.decode().strip(), problem=problem, index=index)
    skipped = [f":(exclude,literal){out.relative_to(top).as_posix()}"] if top in out.parents else []
    names = _git(top, "ls-files", "-z", "--", ".", *skipped, problem=problem, index=index)
    _git(top, "checkout-index", "-z", "--stdin", f"--prefix={target}/", problem=problem, given=names, index=index)


def _point_at(bundled: Path, tree: Path) -> None:
    """Left alone, `${bundled:...}` would name today's files."""
    for path in tree.glob("**/conf/**/*.yaml"):
        if tree in path.resolve().parents and path.is_file():
            old = re.sub(rb"\$\{bundled:([^}]+)\}", lambda found: bytes(bundled) + b"/" + found[1], path.read_bytes())
            path.write_bytes(old)


def resolve_at(revision: str, project: Path, out: Path, overrides: Sequence[str]) -> Resolved:
    found = _git(project, "rev-parse", "--show-toplevel", problem="base= needs a git repository; run review inside one")
    top = Path(os.fsdecode(found.rstrip(b"\r\n"))).resolve()
    with tempfile.TemporaryDirectory(prefix="fhbuild-review-") as scratch:
        tree = Path(scratch).resolve() / "beside" / (top.name or "root")
        old_project = tree / project.resolve().relative_to(top)
        old_project.mkdir(parents=True)
        _check_out(top, revision, out.resolve(), tree, Path(scratch, "index"))
        for neighbour in top.parent.glob("*") if top.name else ():
            if neighbour != top:  # So that `source: ../agent` means what it does now.
                (tree.parent / neighbour.name).symlink_to(neighbour)

        def as_it_was(folder: Path) -> Path:
            """fhbuild's own files have a past only in its own checkout."""
            path = folder.resolve()
            return old if top in path.parents and (old := tree / path.relative_to(top)).is_dir() else folder

        if (bundled := as_it_was(BUNDLED)) != BUNDLED:
            _point_at(bundled, tree)
        return resolve_all(old_project, overrides, as_it_was(BUILT_IN))
