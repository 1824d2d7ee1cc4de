"""The `Runtime` protocol on Runta. Planning calls part of it, so the SDK is imported only on first use."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from fhbuild.errors import ConfigError, SetupError
from fhbuild.records.identity import checkpoint_key
from fhbuild.records.manifest import Manifest, RuntimeSettings, TaskRef
from fhbuild.records.tries import Orders, Poll, Secrets, WorkerSpec
from fhbuild.runtimes.runta.quota import room
from fhbuild.runtimes.runta.receipts import CheckpointReceipt, Receipt, ReceiptStore, RuntimeReceipt
from fhbuild.store.locks import lock, try_lock

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from fhbuild.runtimes.runta.fleet import Fleet
    from fhbuild.runtimes.runta.golden import Checkpoints
    from fhbuild.runtimes.runta.remote_try import RemoteTry


class RuntaRuntime:
    stores_keys = True

    def __init__(self, state: Path) -> None:
        self.poll_seconds = RuntimeSettings(kind="runta").poll_seconds
        self._state = state
        self._runtimes = ReceiptStore(state / "runta" / "runtimes", RuntimeReceipt)
        self._checkpoints = ReceiptStore(state / "runta" / "checkpoints", CheckpointReceipt)
        self._fleets: dict[RuntimeSettings, Fleet] = {}
        self._connecting = threading.Lock()

    def _fleet(self, settings: RuntimeSettings) -> Fleet:
        with self._connecting:
            if settings not in self._fleets:
                if find_spec("runta") is None:
                    raise ConfigError(
                        'runtime=runta needs runta-sdk; in a clone of fhbuild, run pip install ".[runta]"'
                    )
                from fhbuild.runtimes.runta.fleet import Fleet
                from fhbuild.runtimes.runta.tenant import Tenant

                self._fleets[settings] = Fleet(Tenant(settings), self._runtimes, self._state / "runta" / "scratch")
            self.poll_seconds = settings.poll_seconds
            return self._fleets[settings]

    def _golden(self, settings: RuntimeSettings) -> Checkpoints:
        fleet = self._fleet(settings)
        from fhbuild.runtimes.runta.golden import Checkpoints

        return Checkpoints(fleet, self._checkpoints)

    def _try(self, settings: RuntimeSettings, name: str) -> RemoteTry:
        fleet = self._fleet(settings)
        from fhbuild.runtimes.runta.remote_try import RemoteTry

        return RemoteTry(fleet, name)

    def _try_of(self, spec: WorkerSpec) -> RemoteTry:
        return self._try(spec.manifest.runtime, spec.record.name)

    def refusal(self, manifest: Manifest, task: TaskRef) -> str | None:
        return None

    def prepare_tasks(self, manifest: Manifest, tasks: Sequence[TaskRef], say: Callable[[str], None]) -> None:
        """Each try pulls its own images."""

    def _ready(self, manifest: Manifest) -> CheckpointReceipt:
        receipt = self._checkpoints.get(checkpoint_key(manifest))
        if receipt is None or receipt.state != "ready":
            raise SetupError(f"the checkpoint {checkpoint_key(manifest)} is not on Runta; run the command again")
        return receipt

    def _building(self, key: str) -> BaseFileLock:
        return lock(self._state, f"runta-{key}")

    def check(self, manifest: Manifest, secret: str | None) -> None:
        from fhbuild import checkpoint

        checkpoint.check(manifest)
        settings, name = manifest.runtime, manifest.provider.secret_name
        if not room(settings):
            raise ConfigError(
                f"a runtime of {settings.cpus} vCPUs and {settings.memory_mib} MiB does not fit under the quota of "
                f"{settings.quota_cpus} and {settings.quota_memory_mib}; set runtime.quota_cpus and "
                "runtime.quota_memory_mib to your tenant's"
            )
        golden = self._golden(settings)
        tenant = golden.fleet.tenant
        is_stored = tenant.persist(lambda: tenant.has_secret(name or ""))  # Also proves the token.
        if name and not (secret or is_stored):
            raise ConfigError(f"{name} is neither set nor stored in Runta; export the key once, and Runta will keep it")
        tenant.persist(lambda: golden.forget_if_gone(checkpoint_key(manifest)))

    def has_checkpoint(self, manifest: Manifest) -> bool:
        receipt = self._checkpoints.get(checkpoint_key(manifest))
        return receipt is not None and receipt.state == "ready"

    def build_checkpoint(self, manifest: Manifest, secret: str | None, log: Path) -> None:
        golden = self._golden(manifest.runtime)
        # A mended install has a new key, and a few rounds of mending would fill the quota with kept runtimes.
        for key, receipt in self._idle_checkpoints():
            if receipt.state == "failed" and receipt.harness == manifest.harness.name:
                golden.fleet.tenant.persist(partial(golden.discard, key))
        with self._building(checkpoint_key(manifest)):
            golden.build(manifest, secret, log)

    def allowed_hosts(self, manifest: Manifest) -> tuple[str, ...]:
        """An image's apt is not among them: each try reads that from its own."""
        found = self._ready(manifest).registries if manifest.egress.registries else {}
        of_clients = (host for client in manifest.egress.registries for host in found.get(client, ()))
        return tuple(sorted({*manifest.egress.hosts, *of_clients}))

    def slots(self, manifest: Manifest) -> int:
        return max(1, room(manifest.runtime))

    def demand(self, manifest: Manifest, task: TaskRef) -> dict[str, float]:
        return {}

    def warm_up(self, secret_names: Collection[str]) -> None:
        """Each try starts in a runtime of its own."""

    def close(self) -> None:
        """No process of ours runs on this machine."""

    def launch(self, spec: WorkerSpec, orders: Orders, secrets: Secrets) -> bool:
        return self._try_of(spec).launch(self._ready(spec.manifest), spec, orders, secrets)

    def poll(self, spec: WorkerSpec) -> Poll:
        return self._try_of(spec).poll()

    def send(self, spec: WorkerSpec, orders: Orders) -> None:
        self._try_of(spec).send(orders)

    def fetch(self, spec: WorkerSpec, archive: Path) -> str | None:
        return self._try_of(spec).fetch(archive)

    def remove(self, spec: WorkerSpec) -> None:
        self._try_of(spec).remove()

    def prune(self, keep_checkpoints: Collection[str], keep_tries: Collection[str]) -> list[str]:
        removed = []
        for name in self._runtimes.listing():
            receipt = self._runtimes.get(name)
            if receipt and not receipt.builds and name not in keep_tries:
                stray = self._try(_settings_of(receipt), name)
                if stray.poll().state != "running":
                    stray.remove()
                    removed.append(f"Runta runtime {name}")
        for key, checkpoint in self._idle_checkpoints():
            removed += self._prune_checkpoint(key, checkpoint, is_wanted=key in keep_checkpoints)
        return removed

    def _idle_checkpoints(self) -> Iterator[tuple[str, CheckpointReceipt]]:
        """Those that no command is building. Each stays locked until the next is asked for."""
        for key in self._checkpoints.listing():
            if try_lock(guard := self._building(key)):
                try:
                    if receipt := self._checkpoints.get(key):
                        yield key, receipt
                finally:
                    guard.release()

    def _prune_checkpoint(self, key: str, receipt: CheckpointReceipt, *, is_wanted: bool) -> list[str]:
        removed = [f"Runta runtime {receipt.builder}"] if self._runtimes.get(receipt.builder) else []
        golden = self._golden(_settings_of(receipt))
        if is_wanted and receipt.state == "ready":
            golden.fleet.tenant.persist(lambda: golden.fleet.remove(receipt.builder))
            return removed
        golden.fleet.tenant.persist(lambda: golden.discard(key))
        return [*removed, f"Runta checkpoint {receipt.name}"] if receipt.id else removed


def _settings_of(receipt: Receipt) -> RuntimeSettings:
    return RuntimeSettings(kind="runta", endpoint=receipt.endpoint)
