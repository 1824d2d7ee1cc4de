"""The controller's handle on the process that forks workers."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import fhbuild
from fhbuild.errors import SetupError
from fhbuild.records.convert import json_line
from fhbuild.records.tries import COMPLETION, Completion, Secrets
from fhbuild.store.files import read_record
from fhbuild.worker.folder import WorkerFolder

_SECRET_NAME = re.compile(r"API_?KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_WORKER = (sys.executable, "-m", "fhbuild.worker")
_HOME = Path(fhbuild.__file__).parent.parent
"""Started there, it imports this very fhbuild."""


class Launcher:
    """Ends with the controller; the workers that it forked do not."""

    def __init__(self, log: Path) -> None:
        self.withheld: set[str] = set()
        """Variables that hold keys, beyond those whose names give them away."""
        self._log = log
        self._lock = threading.RLock()
        self._process: subprocess.Popen[str] | None = None

    def warm_up(self) -> subprocess.Popen[str]:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._process = self._spawn()
            return self._process

    def _environment(self) -> dict[str, str]:
        return {
            name: value
            for name, value in os.environ.items()
            if not (name in self.withheld or _SECRET_NAME.search(name))
        }

    def _spawn(self) -> subprocess.Popen[str]:
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [*_WORKER, "serve"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=self._environment(),
                cwd=_HOME,
                start_new_session=True,
            )

    def _attend(self, folder: WorkerFolder, secrets: Secrets) -> None:
        """Run a shell's worker to its end, on this process's terminal."""
        reader, writer = os.pipe()
        words = [*_WORKER, "shell", str(folder.path), str(reader)]
        with subprocess.Popen(words, env=self._environment(), cwd=_HOME, pass_fds=[reader]) as process:
            os.close(reader)
            with open(writer, "w") as pipe:
                pipe.write(json_line(secrets))
        if process.returncode:
            raise SetupError(f"the shell's worker ended with status {process.returncode}")
        if abort := read_record(folder.evidence / COMPLETION, Completion).abort:
            raise SetupError(abort.detail)

    def start(self, folder: Path, secrets: Secrets) -> None:
        if WorkerFolder(folder).spec().purpose == "shell":
            self._attend(WorkerFolder(folder), secrets)
            return
        with self._lock:
            process = self.warm_up()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                print(json_line([folder, secrets]), file=process.stdin, flush=True)
            reply = process.stdout.readline()
        problem = json.loads(reply) if reply else f"see {self._log}"
        if problem:
            raise SetupError(f"no worker could be started: {problem}")

    def close(self) -> None:
        with self._lock:
            if self._process:
                with suppress(BrokenPipeError), self._process as process:
                    process.kill()
            self._process = None
