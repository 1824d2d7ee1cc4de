"""What the agent and the verifier each see, besides the task's files and the host's programs."""

import re
import shutil
from pathlib import Path

from fhbuild.checkpoint.harness import INSTRUCTION, PREFIX
from fhbuild.checkpoint.mirrors import MIRRORS
from fhbuild.records.task import Task
from fhbuild.runners.builtin.collect import inside
from fhbuild.sandbox import Mount
from fhbuild.store.content import read_text

VERIFIER_HOME = "/run/fh-verifier"
VERIFIER_VARIABLES = {
    "HOME": VERIFIER_HOME,
    "TMPDIR": f"{VERIFIER_HOME}/tmp",
    # The agent can write to /etc.
    "GIT_CONFIG_SYSTEM": "/dev/null",
    "PIP_CONFIG_FILE": "/dev/null",
}
_PYTEST_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*(?:[ \t]*\n)*", re.IGNORECASE)
"""Harbor does not show agents these lines."""


class Views:
    def __init__(self, task: Task, checkpoint: Path, scratch: Path) -> None:
        self._task, self._checkpoint, self._scratch = task, checkpoint, scratch
        self.prefix = Mount(checkpoint / "prefix", PREFIX)
        self.verifier_logs = scratch / "verifier-logs"
        self.planted = scratch / "planted"
        """What the agent takes for /logs/verifier."""
        self.verifier_logs.mkdir()
        self.planted.mkdir()

    def of_agent(self) -> list[Mount]:
        instruction = self._scratch / "instruction.md"
        instruction.write_text(_CANARY.sub("", read_text(self._task.folder / "instruction.md")), encoding="utf-8")
        return [self.prefix, Mount(instruction, INSTRUCTION), Mount(self.planted, "/logs/verifier", is_writable=True)]

    def of_verifier(self, root: Path) -> list[Mount]:
        """Before the agent has run in `root`."""
        own = {self._home(root): VERIFIER_HOME, self._tests(root): "/tests", self.verifier_logs: "/logs/verifier"}
        mounts = [Mount(source, target, is_writable=True) for source, target in own.items()]
        return [*mounts, Mount(self._checkpoint / "mirrors", MIRRORS)]

    def _home(self, root: Path) -> Path:
        """A copy, since programs load code and settings from there."""
        home = self._scratch / "verifier-home"
        if built := inside(root, "/root"):
            shutil.copytree(built, home, symlinks=True)
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        return home

    def _tests(self, root: Path) -> Path:
        tests, built = self._scratch / "tests", inside(root, "/tests")
        is_built = self._task.has_separate_verifier and built and (built / "test.sh").exists()
        shutil.copytree(built if built and is_built else self._task.folder / "tests", tests, symlinks=True)
        script = tests / "test.sh"
        if not script.is_symlink():
            script.write_text(read_text(script), encoding="utf-8")
        # Else pytest would look in / for its settings and a conftest.py.
        if any(tests.rglob("*.py")) and not any(path.name in _PYTEST_SETTINGS for path in tests.iterdir()):
            (tests / "pytest.ini").touch()
        return tests
