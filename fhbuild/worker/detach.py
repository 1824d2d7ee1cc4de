"""Starting a worker that outlives whoever started it."""

import gc
import os
import signal
import traceback
from pathlib import Path
from typing import NoReturn

from fhbuild.worker.folder import WorkerFolder
from fhbuild.worker.main import work


def start(folder: WorkerFolder, secret: str | None) -> None:
    """Fork the try's worker, unless it ever had one. The caller must have no other thread."""
    lock = folder.claim()
    if lock is None:
        return
    gc.freeze()  # Else the child's collector would copy every page of what is already imported.
    if os.fork() == 0:
        _become_worker(folder.path, secret)
    os.close(lock)


def _become_worker(path: Path, secret: str | None) -> NoReturn:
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
        work(folder, secret)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
