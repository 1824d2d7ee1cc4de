"""A project's files as they were at a git revision. The repository is left as it is."""

import os
import subprocess
import tempfile
from pathlib import Path

from attrs import frozen

from fhbuild.config.files import BUILT_IN, PACKAGE
from fhbuild.errors import ConfigError
from fhbuild.store.files import remove_tree
from fhbuild.store.runs import open_state
from fhbuild.store.source import OF_ANOTHER_REPOSITORY

_SUBMODULE = b"160000"


def _git(folder: Path, *words: str, problem: str, given: bytes = b"", index: Path | None = None) -> bytes:
    variables = {name: value for name, value in os.environ.items() if name not in OF_ANOTHER_REPOSITORY}
    if index:
        variables["GIT_INDEX_FILE"] = str(index)
    done = subprocess.run(["git", *words], cwd=folder, input=given, env=variables, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ConfigError(f"{problem} ({cause})" if cause else problem)
    return done.stdout


@frozen
class Revision:
    setting: str
    """As the user gave it, such as base=main."""
    top: Path
    commit: str

    @classmethod
    def named(cls, name: str, project: Path, setting: str) -> Revision:
        found = _git(project, "rev-parse", "--show-toplevel", problem=f"{setting} needs a git repository; run in one")
        top = Path(os.fsdecode(found.rstrip(b"\r\n"))).resolve()
        unknown = f"{setting} is not a revision of this repository; check its spelling, or fetch it"
        commit = _git(top, "rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}", problem=unknown)
        return cls(setting, top, commit.decode().strip())

    def check_out(self, target: Path, out: Path) -> None:
        """Writes all but the runs in `out`. `target` gets an index, so that a source in it has what git tracked."""
        problem, index = f"{self.setting} cannot be checked out; run `git fetch`", target / ".git/index"
        hashing = "sha1" if len(self.commit) == 40 else "sha256"
        target.mkdir(parents=True, exist_ok=True)
        _git(target, "init", "-q", "--template=", f"--object-format={hashing}", problem=problem)
        _git(self.top, "-c", "core.splitIndex=false", "read-tree", self.commit, problem=problem, index=index)
        skipped = [f":(exclude,literal){out.relative_to(self.top).as_posix()}"] if self.top in out.parents else []
        listed = _git(self.top, "ls-files", "-z", "--stage", "--", ".", *skipped, problem=problem, index=index)
        entries = [line.partition(b"\t") for line in listed.split(b"\0")[:-1]]
        names = b"".join(name + b"\0" for _, _, name in entries)
        write = ("checkout-index", "-z", "--stdin", f"--prefix={target}/")
        _git(self.top, *write, problem=problem, given=names, index=index)
        for about, _, name in entries:
            inner = os.fsdecode(name)
            if about.startswith(_SUBMODULE) and (self.top / inner / ".git").exists():
                Revision(self.setting, self.top / inner, about.split()[1].decode()).check_out(target / inner, out)

    def kept_in(self, out: Path) -> Checkout:
        """A checkout in the workspace's state, which lasts until a checkpoint has been built from it."""
        tree = open_state(out).resolve() / "revisions" / self.commit
        if not tree.exists():
            tree.parent.mkdir(exist_ok=True)
            staging = Path(tempfile.mkdtemp(dir=tree.parent))
            try:
                self.check_out(staging, out.resolve())
                staging.rename(tree)
            except OSError:
                if not tree.exists():  # Else another command was quicker.
                    raise
            finally:
                remove_tree(staging)
        return Checkout(self, tree)


@frozen
class Checkout:
    revision: Revision
    tree: Path

    def as_it_was(self, path: Path) -> Path:
        """What lies outside the repository has no past, and fhbuild's own files have one only in its own checkout."""
        now = path.resolve()
        if not now.is_relative_to(self.revision.top):
            return path
        old = self.tree / now.relative_to(self.revision.top)
        is_ours = any(now.is_relative_to(folder.resolve()) for folder in (PACKAGE, BUILT_IN))
        return path if is_ours and not old.exists() else old
