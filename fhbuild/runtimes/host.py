"""What `local` and `docker` have in common: checkpoints and workers in folders on this machine."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from attrs import evolve

from fhbuild.records.identity import checkpoint_key
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.task import read_task
from fhbuild.records.tries import Orders, Poll, Secrets, WorkerSpec
from fhbuild.store.files import remove_tree
from fhbuild.worker.folder import WorkerFolder
from fhbuild.worker.launcher import Launcher

TRANSLATOR_MEMORY_MB = 400


class HostRuntime(ABC):
    poll_seconds = 0.02
    stores_keys = False

    def __init__(self, state: Path) -> None:
        self.state = state
        self._launcher = Launcher(state / "logs" / "launcher.log")

    def checkpoint_folder(self, manifest: Manifest) -> Path:
        return self.state / "checkpoints" / checkpoint_key(manifest)

    def worker_folder(self, spec: WorkerSpec) -> WorkerFolder:
        return WorkerFolder(self.state / "workers" / spec.record.name)

    @abstractmethod
    def check(self, manifest: Manifest, secret: str | None) -> None: ...

    def refusal(self, manifest: Manifest, task: TaskRef) -> str | None:
        return None

    def prepare_tasks(self, manifest: Manifest, tasks: Sequence[TaskRef], say: Callable[[str], None]) -> None:
        self.complete_checkpoint(manifest, tasks, say)

    def complete_checkpoint(self, manifest: Manifest, tasks: Sequence[TaskRef], say: Callable[[str], None]) -> None:
        """Add to the checkpoint what these tasks need of it, before it is used or copied to another machine."""
        return

    def has_checkpoint(self, manifest: Manifest) -> bool:
        return (self.checkpoint_folder(manifest) / "manifest.json").exists()

    @abstractmethod
    def build_checkpoint(self, manifest: Manifest, secret: str | None, log: Path) -> None: ...

    @abstractmethod
    def allowed_hosts(self, manifest: Manifest) -> tuple[str, ...]: ...

    def slots(self, manifest: Manifest) -> int:
        return os.process_cpu_count() or 1

    def demand(self, manifest: Manifest, task: TaskRef) -> dict[str, float]:
        environment = read_task(task.path or self.checkpoint_folder(manifest) / "corpus" / task.id).environment
        beside = TRANSLATOR_MEMORY_MB if manifest.may_translate else 0
        return {"cpus": environment.cpus or 1, "memory_mb": manifest.limits.memory_mb_for(environment) + beside}

    def warm_up(self, secret_names: Collection[str]) -> None:
        self._launcher.withheld.update(secret_names)
        self._launcher.warm_up()

    def close(self) -> None:
        self._launcher.close()

    def launch(self, spec: WorkerSpec, orders: Orders, secrets: Secrets) -> bool:
        folder = self.worker_folder(spec)
        folder.prepare(evolve(spec, checkpoint=self.checkpoint_folder(spec.manifest)), orders)
        self._launcher.start(folder.path, secrets)
        return True

    def poll(self, spec: WorkerSpec) -> Poll:
        return self.worker_folder(spec).poll()

    def send(self, spec: WorkerSpec, orders: Orders) -> None:
        self.worker_folder(spec).send(orders)

    def fetch(self, spec: WorkerSpec, archive: Path) -> str | None:
        folder = self.worker_folder(spec)
        sha256 = folder.seal()
        if sha256:
            shutil.copyfile(folder.archive, archive)
        return sha256

    def remove(self, spec: WorkerSpec) -> None:
        self.worker_folder(spec).remove()

    def prune(self, keep_checkpoints: Collection[str], keep_tries: Collection[str]) -> list[str]:
        from fhbuild.checkpoint import caches

        removed = []
        for folder in sorted(self.state.glob("checkpoints/*")):
            if folder.is_dir() and not any(key in folder.name for key in keep_checkpoints):
                (folder / "manifest.json").unlink(missing_ok=True)  # First, as it marks a checkpoint as whole.
                remove_tree(folder)
                removed.append(f"checkpoint {folder.name}")
        return removed + caches.prune() + self.prune_images()

    def prune_images(self) -> list[str]:
        """Remove those of this machine's images that only pruned checkpoints used, and describe each."""
        return []
