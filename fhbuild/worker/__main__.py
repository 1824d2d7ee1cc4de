"""`python -m fhbuild.worker start|poll|seal DIR` for a remote shell, and `serve` and `shell` for `launcher.Launcher`.

Keys come through a pipe, the one way in that no process list shows.
"""

import gc
import json
import signal
import sys
from contextlib import suppress
from pathlib import Path

from fhbuild.errors import FhbuildError
from fhbuild.records.convert import json_line, structure
from fhbuild.records.task import read_task
from fhbuild.records.tries import Secrets
from fhbuild.worker.folder import WorkerFolder


def _compile_readers(folder: WorkerFolder) -> None:
    """Once, for all later forks. A task that cannot be read is for its worker to report."""
    folder.orders()
    with suppress(FhbuildError):
        read_task(folder.path / "task")


def _serve() -> None:
    """Fork a worker for each line. Importing once here saves every trial a third of a second."""
    gc.disable()  # Imports make no garbage.
    import fhbuild.runners.builtin.runner
    from fhbuild import sandbox
    from fhbuild.worker.detach import start

    gc.freeze()
    gc.enable()
    sandbox.warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    is_first = True
    while line := sys.stdin.readline():
        path, secrets = json.loads(line)
        try:
            folder = WorkerFolder(Path(path))
            spec = folder.spec()
            if is_first:
                _compile_readers(folder)
                is_first = False
            if spec.manifest.runner_of(spec.task) != "builtin":
                import fhbuild.runners.docker.job  # noqa: F401
            start(folder, structure(secrets, Secrets))
        except OSError as error:
            print(json.dumps(str(error)), flush=True)
        else:
            print(json.dumps(None), flush=True)


def main(command: str, path: str = ".", descriptor: str = "0") -> None:
    folder = WorkerFolder(Path(path))
    if command == "serve":
        _serve()
    elif command == "start":
        from fhbuild.worker.detach import start

        start(folder, structure(json.load(sys.stdin), Secrets))
    elif command == "shell":
        from fhbuild.worker.detach import attend

        with open(int(descriptor)) as pipe:
            secrets = structure(json.load(pipe), Secrets)
        attend(folder, secrets)
    elif command == "poll":
        print(json_line(folder.poll()))
    elif command == "seal":
        print(folder.seal() or "")
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
