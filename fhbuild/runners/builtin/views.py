"""What the agent and the verifier each see, besides their root."""

import re
import shutil
from pathlib import Path

from fhbuild.checkpoint.harness import INSTRUCTION, PREFIX
from fhbuild.checkpoint.mirrors import MIRRORS
from fhbuild.checkpoint.toolchain import prefix_of
from fhbuild.runners.builtin.collect import inside, put
from fhbuild.runners.trial import Trial
from fhbuild.sandbox import HostRoot, Mount, RootFS
from fhbuild.store.content import read_text

VERIFIER_HOME = "/run/fh-verifier"
VERIFIER_VARIABLES = {
    "HOME": VERIFIER_HOME,
    "TMPDIR": f"{VERIFIER_HOME}/tmp",
    # The agent can write to /etc.
    "GIT_CONFIG_SYSTEM": "/dev/null",
    "PIP_CONFIG_FILE": "/dev/null",
}
"""On the host's programs, which the agent cannot change. On an image the verifier sees what it would under Harbor."""
_PYTEST_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*(?:[ \t]*\n)*", re.IGNORECASE)
"""Harbor does not show agents these lines."""


class Views:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._task, self._scratch = trial, trial.task, trial.scratch
        self.verifier_logs = trial.scratch / "verifier-logs"
        self.planted = trial.scratch / "planted"
        """What the agent takes for /logs/verifier."""
        for folder in (self.verifier_logs, self.planted):
            folder.mkdir()
            folder.chmod(0o777)

    def prefix(self, root: RootFS) -> Mount:
        return Mount(prefix_of(self._trial.checkpoint, on_image=not isinstance(root, HostRoot)), PREFIX)

    def of_agent(self, root: RootFS) -> list[Mount]:
        instruction = self._scratch / "instruction.md"
        instruction.write_text(_CANARY.sub("", read_text(self._task.folder / "instruction.md")), encoding="utf-8")
        mounts = [self.prefix(root), Mount(instruction, INSTRUCTION), Mount(self.planted, "/logs/verifier", True)]
        if not isinstance(root, HostRoot) and (built := _folder(root, "/tests")):
            mounts.append(Mount(built, "/tests", is_writable=True))
        return mounts

    def of_verifier(self, root: RootFS) -> list[Mount]:
        """Before the agent has run in `root`."""
        own = {"/tests": self._tests(root), "/logs/verifier": self.verifier_logs}
        if isinstance(root, HostRoot):
            own[VERIFIER_HOME] = self._home(root)
        mounts = [Mount(source, target, is_writable=True) for target, source in own.items()]
        if self._trial.spec.manifest.verifier.mirrors:
            mounts.append(Mount(self._trial.checkpoint / "mirrors", MIRRORS))
        return mounts

    def _home(self, root: RootFS) -> Path:
        """A copy, since programs load code and settings from there."""
        home = self._scratch / "verifier-home"
        if built := _folder(root, "/root"):
            shutil.copytree(built, home, symlinks=True)
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        return home

    def _tests(self, root: RootFS) -> Path:
        """The task's tests, over any that its Dockerfile made. A separate verifier's own stand alone."""
        tests, built = self._scratch / "tests", _folder(root, "/tests")
        if built and self._task.has_separate_verifier and (built / "test.sh").exists():
            tests = built
        else:
            for folder in filter(None, (built, self._task.folder / "tests")):
                put(folder, tests, "/")
        make_runnable(tests / "test.sh")
        has_settings = any(path.name in _PYTEST_SETTINGS for path in tests.iterdir())
        if isinstance(root, HostRoot) and not has_settings and any(tests.rglob("*.py")):
            (tests / "pytest.ini").touch()  # Else pytest would look in / for its settings and a conftest.py.
        return tests


def _folder(root: RootFS, path: str) -> Path | None:
    found = inside(root.path, path)
    return found if found and found.is_dir() else None


def make_runnable(script: Path) -> None:
    """Let any user run a copy of a task's script."""
    if script.is_file() and not script.is_symlink():
        script.chmod(0o755)
