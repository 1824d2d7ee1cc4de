"""What the controller asks of a node. It keeps everything on disk, so it can be started afresh at any time."""

import platform
import subprocess
import threading
from collections.abc import Collection
from pathlib import Path
from secrets import token_hex

from attrs import evolve

import fhbuild
from fhbuild.checkpoint import runners
from fhbuild.errors import SetupError
from fhbuild.records.tries import Orders, Poll, Secrets, WorkerSpec
from fhbuild.runtimes.host import HostRuntime
from fhbuild.store.archive import file_digest
from fhbuild.store.cache import user_cache
from fhbuild.store.files import remove_tree

CHUNK_BYTES = 8 * 2**20


class NodeLost(Exception):
    """Ray has declared the node dead, or does not know it."""


def installation() -> str:
    """What a node must share with the controller, whose checkpoints and records it takes."""
    return f"fhbuild {fhbuild.__version__} on {platform.system()} {platform.machine()}"


def checkpoint_place(build: str, key: str) -> str:
    return f"{build}/checkpoints/{key}"


def task_place(build: str, sha256: str) -> str:
    return f"{build}/tasks/{sha256}"


class Node:
    """A `build` is a state folder of its own, for one build of one checkpoint and the tries that use it."""

    def __init__(self, kind: type[HostRuntime]) -> None:
        self._kind = kind
        self._home = user_cache() / "cluster"
        self._runtimes: dict[str, HostRuntime] = {}
        self._lock = threading.Lock()

    def _runtime(self, build: str) -> HostRuntime:
        with self._lock:
            if build not in self._runtimes:
                self._runtimes[build] = self._kind(self._home / build)
            return self._runtimes[build]

    def installation(self) -> str:
        return installation()

    def has(self, place: str) -> bool:
        return (self._home / place).is_dir()

    def _parcel(self, place: str, parcel: str) -> Path:
        return (self._home / place).with_name(f".{parcel}.tar")

    def receive(self, place: str, parcel: str, offset: int, chunk: bytes) -> None:
        path = self._parcel(place, parcel)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(chunk)

    def unpack(self, place: str, parcel: str, sha256: str) -> None:
        archive, target = self._parcel(place, parcel), self._home / place
        staging = target.with_name(f".{token_hex(4)}.part")
        try:
            if target.is_dir():
                return
            if file_digest(archive) != sha256:
                raise SetupError(f"{target} arrived damaged; run the command again")
            staging.mkdir()
            tar = subprocess.run(["tar", "-xpf", archive, "--no-same-owner", "-C", staging], capture_output=True)
            if tar.returncode:
                raise SetupError(f"{target} could not be unpacked ({tar.stderr[:200]!r}); check that node's disk")
            staging.rename(target)
        finally:
            archive.unlink(missing_ok=True)
            remove_tree(staging)

    def launch(self, build: str, spec: WorkerSpec, orders: Orders, secrets: Secrets) -> None:
        task = evolve(spec.task, path=spec.task.path and self._home / task_place(build, spec.task.sha256))
        runtime, manifest = self._runtime(build), evolve(spec.manifest, tasks=(task,))
        runners.install(manifest, runtime.state / "runners.log")  # They are a machine's, not a checkpoint's.
        runtime.check(manifest, secrets.provider_key)
        if not runtime.has_checkpoint(manifest):
            raise SetupError("the harness borrows a Python that this node lacks; pin harness.toolchain.python, as 3.15")
        runtime.warm_up([name] if (name := manifest.provider.secret_name) else [])
        runtime.launch(evolve(spec, manifest=manifest), orders, secrets)

    def poll(self, build: str, spec: WorkerSpec) -> Poll:
        return self._runtime(build).poll(spec)

    def send(self, build: str, spec: WorkerSpec, orders: Orders) -> None:
        self._runtime(build).send(spec, orders)

    def seal(self, build: str, spec: WorkerSpec) -> str | None:
        return self._runtime(build).worker_folder(spec).seal()

    def read_evidence(self, build: str, spec: WorkerSpec, offset: int) -> bytes:
        with self._runtime(build).worker_folder(spec).archive.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def remove(self, build: str, spec: WorkerSpec) -> None:
        self._runtime(build).remove(spec)

    def prune(self, workspace: str, keep_checkpoints: Collection[str]) -> list[str]:
        unused = [
            build
            for build in sorted(self._home.glob(f"{workspace}/*"))
            if not any(build.name.startswith(key) for key in keep_checkpoints) and not any(build.glob("workers/*"))
        ]
        for build in unused:  # Renamed first, since `has` would take half a checkpoint for a whole one.
            remove_tree(build.rename(build.with_name(f".{token_hex(4)}.part")))
        return [*(f"checkpoint {build.name}" for build in unused), *self._runtime(workspace).prune_images()]
