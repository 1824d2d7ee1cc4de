"""The folder through which a worker and whoever started it talk. Either side may die at any point."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attrs import frozen

from fhbuild.records.tries import Orders, Poll, Progress, WorkerSpec
from fhbuild.store.archive import file_digest, pack
from fhbuild.store.content import copy_task
from fhbuild.store.files import is_there, read_record, remove_tree, write_atomically, write_json

BALLAST_BYTES = 2**17


@frozen
class WorkerFolder:
    path: Path

    @property
    def evidence(self) -> Path:
        return self.path / "evidence"

    @property
    def state(self) -> Path:
        """The workspace's state folder, if the worker runs on the controller's machine."""
        return self.path / "../.."

    @property
    def archive(self) -> Path:
        return self.path / "evidence.tar.gz"

    def prepare(self, spec: WorkerSpec, orders: Orders) -> None:
        if not is_there(self.path / "spec.json"):
            if spec.task.path is not None:
                remove_tree(self.path / "task")
                copy_task(spec.task, self.path / "task")
            write_json(self.path / "spec.json", spec)
        self.send(orders)

    def spec(self) -> WorkerSpec:
        return read_record(self.path / "spec.json", WorkerSpec)

    def send(self, orders: Orders) -> None:
        write_json(self.path / "orders.json", orders)

    def orders(self) -> Orders:
        return read_record(self.path / "orders.json", Orders)

    def report(self, progress: Progress) -> None:
        write_json(self.path / "progress.json", progress)

    @contextmanager
    def room_kept(self) -> Iterator[None]:
        """Holds some of the disk until the block ends, so that a full one cannot keep a try's last records off it."""
        ballast = self.path / "ballast"
        try:
            with ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, BALLAST_BYTES)
            yield
        finally:
            ballast.unlink(missing_ok=True)

    def claim(self) -> int | None:
        """A descriptor whose lock says "a worker is alive", or None if the try was ever claimed before."""
        lock = os.open(self.path / "worker.lock", os.O_RDWR | os.O_CREAT)
        while not self._was_claimed():
            if not _try_lock(lock, fcntl.LOCK_EX):
                time.sleep(0.002)  # A poll holds it for an instant.
            elif not self._was_claimed():
                write_atomically(self.path / "started", "", durable=True)
                return lock
        os.close(lock)
        return None

    def _was_claimed(self) -> bool:
        return is_there(self.path / "started")

    def _is_alive(self) -> bool:
        with (self.path / "worker.lock").open("rb") as lock:
            return not _try_lock(lock.fileno(), fcntl.LOCK_SH)

    def poll(self) -> Poll:
        if not self._was_claimed():
            return Poll(state="unstarted")
        is_alive = self._is_alive()  # Before the digest is looked for: a worker writes that, then exits.
        path = self.path / "progress.json"
        # After a power cut the file may be empty.
        progress = read_record(path, Progress) if path.exists() and path.stat().st_size else Progress()
        if is_there(self.path / "evidence.sha256"):
            return Poll(state="done", progress=progress)
        return Poll(state="running" if is_alive else "dead", progress=progress)

    def seal(self) -> str | None:
        """The archive's SHA-256, packing it first if the worker has not. None: there is no evidence."""
        marker = self.path / "evidence.sha256"
        if marker.exists() and self.archive.exists() and marker.read_text() == file_digest(self.archive):
            return marker.read_text()
        if not is_there(self.evidence):
            return None
        sha256 = pack(self.evidence, self.archive)
        write_atomically(marker, sha256, durable=True)
        return sha256

    def remove(self) -> None:
        remove_tree(self.path)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
