"""Starting a worker: detached, so that it outlives whoever started it, or in the foreground for a shell."""

import gc
import os
import signal
import traceback
from pathlib import Path
from typing import NoReturn

from fhbuild.records.tries import Secrets
from fhbuild.worker.folder import WorkerFolder
from fhbuild.worker.main import work


def start(folder: WorkerFolder, secrets: Secrets) -> None:
    """Fork the try's worker, unless it ever had one. The caller must have no other thread."""
    lock = folder.claim()
    if lock is None:
        return
    gc.freeze()  # Else the child's collector would copy every page of what is already imported.
    if os.fork() == 0:
        _become_worker(folder.path, secrets)
    os.close(lock)


def _become_worker(path: Path, secrets: Secrets) -> NoReturn:
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # By relative paths, the worker still finds its folder after the workspace is moved.
        os.chdir(path)
        folder = WorkerFolder(Path())
        folder.evidence.mkdir(exist_ok=True)
        (folder.path / "worker.pid").write_text(str(os.getpid()))
        log = os.open(folder.evidence / "worker.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
            os.dup2(source, target)
        work(folder, secrets)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def attend(folder: WorkerFolder, secrets: Secrets) -> None:
    """Be the try's worker, on this process's own terminal."""
    if folder.claim() is not None:
        signal.signal(signal.SIGINT, lambda *_: None)  # It is meant for the command in the shell.
        os.chdir(folder.path)
        work(WorkerFolder(Path()), secrets)
