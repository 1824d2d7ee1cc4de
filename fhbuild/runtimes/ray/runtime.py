"""The `Runtime` protocol over a cluster. Checkpoints are built on this machine, and copied to each node once."""

import platform
import tempfile
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import frozen

from fhbuild.checkpoint.toolchain import PORTABLE
from fhbuild.errors import ConfigError, FhbuildError, SetupError
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.tries import FORMAT_VERSION, Orders, Poll, Secrets, WorkerSpec
from fhbuild.runtimes.host import HostRuntime
from fhbuild.runtimes.ray.node import NodeLost, checkpoint_place, installation, task_place
from fhbuild.store.archive import file_digest
from fhbuild.store.content import copy_task
from fhbuild.store.files import read_record, write_json

if TYPE_CHECKING:
    from fhbuild.runtimes.ray.cluster import Cluster


@frozen(kw_only=True)
class Placement:
    """Written before a worker is started, and final: Ray moves a lost node's reservations, but a try cannot move."""

    format_version: int = FORMAT_VERSION
    node: str
    build: str


class RayRuntime:
    poll_seconds = 0.25
    stores_keys = False

    def __init__(self, state: Path, inner: HostRuntime, address: str) -> None:
        self._state, self._inner, self._address = state, inner, address
        self._workspace = digest([platform.node(), str(state)])[:12]
        self._connected: Cluster | None = None
        self._connecting = threading.Lock()

    @property
    def _cluster(self) -> Cluster:
        with self._connecting:
            if self._connected is None:
                if find_spec("ray") is None:
                    raise ConfigError('executor=ray needs Ray; in a clone, on Python 3.14, run pip install ".[ray]"')
                from fhbuild.runtimes.ray.cluster import Cluster

                self._connected = Cluster(self._address, type(self._inner))
            return self._connected

    def check(self, manifest: Manifest, secret: str | None) -> None:
        self._inner.check(manifest, secret)
        self._cluster.nodes()

    def refusal(self, manifest: Manifest, task: TaskRef) -> str | None:
        return self._inner.refusal(manifest, task)

    def prepare_tasks(self, manifest: Manifest, tasks: Sequence[TaskRef], say: Callable[[str], None]) -> None:
        """A node makes a task's images itself, before it starts the first worker for that task."""
        self._inner.complete_checkpoint(manifest, tasks, say)

    def has_checkpoint(self, manifest: Manifest) -> bool:
        return self._inner.has_checkpoint(manifest)

    def build_checkpoint(self, manifest: Manifest, secret: str | None, log: Path) -> None:
        self._inner.build_checkpoint(manifest, secret, log)

    def allowed_hosts(self, manifest: Manifest) -> tuple[str, ...]:
        return self._inner.allowed_hosts(manifest)

    def slots(self, manifest: Manifest) -> int:
        try:
            return max(1, int(sum(node["CPU"] for node in self._cluster.nodes().values())))
        except FhbuildError:  # A plan needs no cluster, and `check` reports it to a run.
            return self._inner.slots(manifest)

    def _path(self, spec: WorkerSpec) -> Path:
        return self._state / "placements" / f"{spec.record.name}.json"

    def _placement(self, spec: WorkerSpec) -> Placement | None:
        return read_record(self._path(spec), Placement) if self._path(spec).exists() else None

    def _ask(self, spec: WorkerSpec, method: str, *arguments: object) -> Any:
        """None: the try has no node, or has lost it."""
        with suppress(NodeLost):
            if placement := self._placement(spec):
                return self._cluster.call(placement.node, method, placement.build, spec, *arguments)
        return None

    def demand(self, manifest: Manifest, task: TaskRef) -> dict[str, float]:
        return {}

    def warm_up(self, secret_names: Collection[str]) -> None:
        """Each node does so at its first launch."""

    def close(self) -> None:
        """No process of ours runs on this machine."""

    def launch(self, spec: WorkerSpec, orders: Orders, secrets: Secrets) -> bool:
        if self._placement(spec) is None:
            node = self._cluster.reserve(spec.record.name, **self._inner.demand(spec.manifest, spec.task))
            if node is None:
                return False
            try:
                build = self._supply(node, spec)
            except NodeLost:  # Nothing has started, so it can wait for Ray to choose again.
                return False
            write_json(self._path(spec), Placement(node=node, build=build), durable=True)
        self._ask(spec, "launch", orders, secrets)
        return True

    def _supply(self, node: str, spec: WorkerSpec) -> str:
        cluster, key, task = self._cluster, spec.record.checkpoint, spec.task
        theirs = cluster.call(node, "installation")
        if theirs != installation():
            raise SetupError(
                f"the Ray node {node[:8]} has {theirs}, and this machine {installation()}; make them alike"
            )
        # A checkpoint only ever gains a part, and each part that is built again has another manifest.
        checkpoint = self._inner.checkpoint_folder(spec.manifest)
        manifests = (checkpoint / "manifest.json", checkpoint / PORTABLE / "manifest.json")
        build = f"{self._workspace}/{key}-{digest([file_digest(path) for path in manifests if path.exists()])[:16]}"
        cluster.deliver(node, checkpoint, checkpoint_place(build, key))
        if task.path and not cluster.call(node, "has", task_place(build, task.sha256)):
            with tempfile.TemporaryDirectory() as copy:
                copy_task(task, Path(copy), as_saved=True)
                cluster.deliver(node, Path(copy), task_place(build, task.sha256))
        return build

    def poll(self, spec: WorkerSpec) -> Poll:
        return self._ask(spec, "poll") or Poll(state="dead" if self._placement(spec) else "unstarted")

    def send(self, spec: WorkerSpec, orders: Orders) -> None:
        self._ask(spec, "send", orders)

    def fetch(self, spec: WorkerSpec, archive: Path) -> str | None:
        sha256: str | None = self._ask(spec, "seal")
        with archive.open("wb") as file:
            while sha256 and (chunk := self._ask(spec, "read_evidence", file.tell())):
                file.write(chunk)
        return sha256

    def remove(self, spec: WorkerSpec) -> None:
        self._ask(spec, "remove")
        self._cluster.release(spec.record.name)
        self._path(spec).unlink(missing_ok=True)

    def prune(self, keep_checkpoints: Collection[str], keep_tries: Collection[str]) -> list[str]:
        removed = self._inner.prune(keep_checkpoints, keep_tries)
        for node in self._cluster.nodes():
            with suppress(NodeLost):
                items = self._cluster.call(node, "prune", self._workspace, keep_checkpoints)
                removed += [f"{item} from the Ray node {node[:8]}" for item in items]
        return removed
