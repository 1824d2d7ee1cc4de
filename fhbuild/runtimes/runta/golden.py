"""Making the golden checkpoint. A command that dies at any point leaves work that the next one carries on."""

import json
import secrets
import sys
import time
from contextlib import suppress
from pathlib import Path

import runta
from attrs import evolve, frozen

from fhbuild.errors import SetupError, TransportError
from fhbuild.records.identity import checkpoint_key
from fhbuild.records.manifest import Manifest, RuntimeSettings
from fhbuild.runtimes.runta import layout
from fhbuild.runtimes.runta.bundle import code_digest
from fhbuild.runtimes.runta.fleet import Fleet
from fhbuild.runtimes.runta.inputs import provisioning_inputs
from fhbuild.runtimes.runta.machine import Machine
from fhbuild.runtimes.runta.receipts import CheckpointReceipt, ReceiptStore
from fhbuild.runtimes.runta.tenant import refusal_of

PUBLISHED_DISK_GIB = 50


def _warn(settings: RuntimeSettings) -> None:
    if settings.prepull:
        print("WARNING: runtime.prepull can make a checkpoint so large that Runta stalls on it", file=sys.stderr)
    if (settings.disk_size_gib or 0) < PUBLISHED_DISK_GIB:
        print(f"WARNING: a disk under {PUBLISHED_DISK_GIB} GiB may not hold a task's image", file=sys.stderr)


@frozen
class Checkpoints:
    fleet: Fleet
    receipts: ReceiptStore[CheckpointReceipt]

    def build(self, manifest: Manifest, secret: str | None, log: Path) -> None:
        key, tenant = checkpoint_key(manifest), self.fleet.tenant
        _warn(manifest.runtime)
        receipt = self.receipts.get(key)
        if receipt is None or receipt.state == "failed":
            tenant.persist(lambda: self.discard(key))  # A failed build's runtime is no longer clean.
            receipt = CheckpointReceipt(
                name=f"fh-{key}-{secrets.token_hex(4)}",
                harness=manifest.harness.name,
                endpoint=manifest.runtime.endpoint,
                account=tenant.account,
            )
            self.receipts.put(key, receipt)
        try:
            tenant.persist(lambda: self._carry_on(manifest, secret, log))
        except SetupError as error:
            self.receipts.put(key, evolve(receipt, state="failed"))
            problem = str(error).replace(str(layout.LOG), str(log))
            if self.fleet.receipts.get(receipt.builder):
                problem += "" if str(log) in problem else f"; see {log}"
                problem += f" (the runtime {receipt.builder} is kept until the next build or `prune`)"
            raise SetupError(problem) from None

    def _carry_on(self, manifest: Manifest, secret: str | None, log: Path) -> None:
        key, tenant = checkpoint_key(manifest), self.fleet.tenant
        receipt = self.receipts.get(key)
        assert receipt is not None
        if not tenant.checkpoints_named(receipt.name):
            if receipt.code is None:
                receipt = self.receipts.put(key, self._provision(receipt, manifest, log))
            machine = self._builder(receipt.builder, key)
            machine.confine(manifest, (), secret)
            if manifest.provider.secret_name:
                machine.check_stub(manifest.provider.secret_name)
            with refusal_of(f"a checkpoint of {machine.name}"):
                machine.runtime.checkpoints.create(name=receipt.name, wait=False)
        checkpoint_id = self._wait_until_ready(receipt.name)
        if not manifest.runtime.keep_build_runtime:
            self.fleet.remove(receipt.builder)
        self.receipts.put(key, evolve(receipt, id=checkpoint_id, state="ready"))

    def _provision(self, receipt: CheckpointReceipt, manifest: Manifest, log: Path) -> CheckpointReceipt:
        with self.fleet.scratch(receipt.builder) as inputs:
            provisioning_inputs(manifest, inputs, log)  # First, so that a wrong commit costs no runtime.
            machine = self._builder(receipt.builder, checkpoint_key(manifest))
            try:
                registries = json.loads(machine.set_up("provision", inputs))
            finally:
                with suppress(runta.CommandError):  # There is none if the upload failed.
                    machine.download(layout.LOG, log)
        return evolve(receipt, code=code_digest(), registries=registries)

    def _builder(self, name: str, key: str) -> Machine:
        machine = self.fleet.allocate(name, builds=key)
        if machine is None:
            print(f"checkpoint {key}: waiting for room in the Runta quota; `prune` frees what is ours", file=sys.stderr)
        while machine is None:
            time.sleep(self.fleet.tenant.settings.poll_seconds)
            machine = self.fleet.allocate(name, builds=key)
        return machine

    def _wait_until_ready(self, name: str) -> str:
        tenant = self.fleet.tenant
        limit = tenant.settings.checkpoint_timeout_seconds
        deadline = time.monotonic() + limit
        while True:
            found = {checkpoint.state: checkpoint for checkpoint in tenant.checkpoints_named(name)}
            if ready := found.get(runta.CheckpointState.READY):
                return ready.id
            if failed := found.get(runta.CheckpointState.FAILED):
                raise SetupError(
                    f"Runta could not make the checkpoint ({failed.safe_error_code}); run the command again"
                )
            if time.monotonic() > deadline:
                # Not a failure of the build, which would be done again: Runta may yet finish.
                raise TransportError(
                    f"Runta has not made the checkpoint in {limit:g} s (runtime.checkpoint_timeout_seconds), and its "
                    "build runtime is kept; run the command again to wait longer, or `prune` to start afresh"
                )
            time.sleep(tenant.settings.poll_seconds)

    def forget_if_gone(self, key: str) -> None:
        receipt = self.receipts.get(key)
        if receipt and receipt.state == "ready" and not self.fleet.tenant.checkpoints_named(receipt.name):
            self.discard(key)

    def discard(self, key: str) -> None:
        """With its build runtime, if that is still there."""
        tenant, receipt = self.fleet.tenant, self.receipts.get(key)
        if receipt is None:
            return
        found = tenant.checkpoints_named(receipt.name)
        if receipt.state == "ready" and not found:
            tenant.confirm_gone(receipt, self.receipts.path(key))
        self.receipts.put(key, evolve(receipt, state="failed"))
        self.fleet.remove(receipt.builder)
        for checkpoint in found:
            tenant.sdk.checkpoints.delete(checkpoint.id)
        self.receipts.drop(key)
