"""One try in its own runtime, which has the try's name."""

import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from attrs import evolve, frozen

from fhbuild.records.convert import json_line, structure
from fhbuild.records.tries import Orders, Poll, Secrets, WorkerSpec
from fhbuild.runtimes.runta import layout
from fhbuild.runtimes.runta.fleet import Fleet
from fhbuild.runtimes.runta.inputs import try_inputs
from fhbuild.runtimes.runta.machine import STUB, Machine
from fhbuild.runtimes.runta.receipts import CheckpointReceipt, RuntimeReceipt
from fhbuild.store.files import write_json


@frozen
class RemoteTry:
    fleet: Fleet
    name: str

    @property
    def _folder(self) -> PurePosixPath:
        return layout.TRIES / self.name

    def _armed(self) -> RuntimeReceipt | None:
        receipt = self.fleet.receipts.get(self.name)
        return receipt if receipt and receipt.is_armed else None

    def _visit[T](self, action: Callable[[Machine], T]) -> T | None:
        """None: there is no runtime in which a worker could have run."""

        def visit() -> T | None:
            receipt = self._armed()
            machine = self.fleet.find(receipt) if receipt else None
            if machine is None:
                return None
            machine.reach()
            return action(machine)

        return self.fleet.tenant.persist(visit)

    def launch(self, checkpoint: CheckpointReceipt, spec: WorkerSpec, orders: Orders, secrets: Secrets) -> bool:
        if self._armed():
            self.send(orders)  # Those that it has are an earlier command's.
        elif not self.fleet.tenant.persist(lambda: self._arm(checkpoint, spec, orders, secrets.provider_key)):
            return False
        stubbed = json_line(evolve(secrets, provider_key=STUB))
        self._visit(lambda machine: machine.worker("start", self._folder, stdin=stubbed))
        return True

    def _arm(self, checkpoint: CheckpointReceipt, spec: WorkerSpec, orders: Orders, secret: str | None) -> bool:
        machine = self.fleet.allocate(self.name, checkpoint_id=checkpoint.id)
        if machine is None:
            return False
        with self.fleet.scratch(self.name) as inputs:
            try_inputs(spec, orders, checkpoint.code, inputs)
            hosts = [*spec.record.allowed_hosts, *json.loads(machine.set_up("prepare", inputs))]
        if spec.manifest.may_translate:  # The worker then installs the translator. The gateway lets no task through.
            hosts += checkpoint.registries.get("pip", ())
        machine.confine(spec.manifest, tuple(dict.fromkeys(hosts)), secret)
        receipt = self.fleet.receipts.get(self.name)
        assert receipt is not None
        self.fleet.receipts.put(self.name, evolve(receipt, is_armed=True))
        return True

    def poll(self) -> Poll:
        if not self._armed():
            return Poll(state="unstarted")
        reply = self._visit(lambda machine: machine.worker("poll", self._folder))
        return Poll(state="dead") if reply is None else structure(json.loads(reply), Poll)

    def send(self, orders: Orders) -> None:
        with self.fleet.scratch(self.name) as folder:
            write_json(folder / "orders.json", orders)
            # Unlike a plain write, an upload replaces the file atomically.
            self._visit(lambda machine: machine.upload(folder / "orders.json", self._folder / "orders.json"))

    def fetch(self, archive: Path) -> str | None:
        def copy(machine: Machine) -> str | None:
            sha256 = machine.worker("seal", self._folder)
            if sha256:
                machine.download(self._folder / "evidence.tar.gz", archive)
            return sha256 or None

        return self._visit(copy)

    def remove(self) -> None:
        self.fleet.tenant.persist(lambda: self.fleet.remove(self.name))
