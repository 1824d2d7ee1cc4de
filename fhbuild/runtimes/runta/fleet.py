"""This workspace's runtimes: allocating one within the quota, finding it again, and removing it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import runta
from attrs import evolve, frozen
from filelock import FileLock

from fhbuild.errors import SetupError
from fhbuild.runtimes.runta.machine import Machine
from fhbuild.runtimes.runta.quota import Size, requests_of, room
from fhbuild.runtimes.runta.receipts import ReceiptStore, RuntimeReceipt
from fhbuild.runtimes.runta.tenant import Tenant, refusal_of
from fhbuild.store.cache import user_cache
from fhbuild.store.files import remove_tree


def _held(runtime: runta.Runtime) -> Size:
    resources = runtime.cached_info.resources
    return Size(resources.requests.vcpus, max(resources.requests.memory_mib, resources.limits.memory_mib))


@frozen
class Fleet:
    tenant: Tenant
    receipts: ReceiptStore[RuntimeReceipt]
    _scratch: Path

    @contextmanager
    def scratch(self, name: str) -> Iterator[Path]:
        """An empty folder. One that a killed command leaves goes with the runtime `name`."""
        (self._scratch / name).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch / name) as folder:
            yield Path(folder)

    def allocate(self, name: str, *, checkpoint_id: str | None = None, builds: str | None = None) -> Machine | None:
        """The runtime of this name, made if need be, and ready. None: there is no room for it now."""
        receipt = self.receipts.get(name)
        if receipt is None or receipt.id is None:
            tenant = self.tenant
            receipt = RuntimeReceipt(
                name=name, endpoint=tenant.settings.endpoint, account=tenant.account, builds=builds
            )
            with FileLock(user_cache() / "runta-allocation.lock"):  # All of a user's workspaces share the quota.
                runtime = self._adopt_or_create(receipt, checkpoint_id)
            if runtime is None:
                return None
            receipt = self.receipts.put(name, evolve(receipt, id=runtime.id))
        machine = self.find(receipt)
        if machine is None:
            raise SetupError(f"the runtime {name} was deleted while it was being prepared; run the command again")
        machine.wait_until_ready()
        return machine

    def _adopt_or_create(self, receipt: RuntimeReceipt, checkpoint_id: str | None) -> runta.Runtime | None:
        settings, runtimes = self.tenant.settings, self.tenant.sdk.runtimes.list()
        for runtime in runtimes:
            if runtime.name == receipt.name:  # The reply to an earlier request was lost.
                return runtime
        if not room(settings, map(_held, runtimes)):
            return None
        self.receipts.put(receipt.name, receipt)
        # A plain mapping, since the SDK's own class drops the disk size. A checkpoint fixes all three.
        resources = {"requests": requests_of(settings), "limits": {"memory_mib": settings.memory_mib}}
        with refusal_of(f"to create {receipt.name}"):
            try:
                return self.tenant.sdk.runtimes.create(
                    receipt.name,
                    checkpoint_id=checkpoint_id,
                    resources=None if checkpoint_id else resources,
                    egress_policy=runta.EgressPolicy(),  # Open, for installs and image pulls, until it is confined.
                    auto_shutdown_after_secs=0,
                    auto_delete_after_secs=0,
                    wait=False,
                )
            except runta.ApiError as error:
                if "RESOURCE_EXHAUSTED" in str(error).upper():
                    return None
                raise

    def find(self, receipt: RuntimeReceipt) -> Machine | None:
        """None: it no longer exists."""
        try:
            runtime = self.tenant.sdk.runtimes.get(receipt.id or receipt.name)
        except runta.ApiError as error:
            if error.status_code != 404:
                raise
            self.tenant.confirm_gone(receipt, self.receipts.path(receipt.name))
            return None
        return None if runtime.cached_info.status is runta.RuntimeStatus.DELETING else Machine(self.tenant, runtime)

    def remove(self, name: str) -> None:
        """By name, since a create that was repeated after a lost reply may have made two."""
        remove_tree(self._scratch / name)
        if receipt := self.receipts.get(name):
            found = [runtime for runtime in self.tenant.sdk.runtimes.list() if runtime.name == name]
            if not found:
                self.tenant.confirm_gone(receipt, self.receipts.path(name))
            for runtime in found:
                runtime.delete()
            self.receipts.drop(name)
