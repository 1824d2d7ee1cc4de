"""The one seam between the controller and wherever trials run."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Protocol

from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.tries import Orders, Poll, Secrets, WorkerSpec


class Runtime(Protocol):
    """The controller can die between any two calls, and inside any, so each is safe to repeat.

    Calls come from several threads. A runtime finds a try by `spec.record.name` alone.
    """

    poll_seconds: float
    stores_keys: bool
    """It may have the provider's key although this machine does not."""

    def check(self, manifest: Manifest, secret: str | None) -> None:
        """Raise one clear error if these trials cannot run here, a missing key included. Starts nothing."""

    def refusal(self, manifest: Manifest, task: TaskRef) -> str | None:
        """Why it cannot run this task, with the fix. Cheap and offline, since `plan` asks."""

    def has_checkpoint(self, manifest: Manifest) -> bool: ...

    def build_checkpoint(self, manifest: Manifest, secret: str | None, log: Path) -> None:
        """Build and freeze it, or raise SetupError. The caller holds the checkpoint's lock."""

    def prepare_tasks(self, manifest: Manifest, tasks: Sequence[TaskRef], say: Callable[[str], None]) -> None:
        """Make what these tasks run on, before any trial is paid for. `say` shows a line of progress."""

    def allowed_hosts(self, manifest: Manifest) -> tuple[str, ...]:
        """The egress policy's hosts, with its registries looked up where tasks run; sorted."""

    def slots(self, manifest: Manifest) -> int:
        """The most trials that `jobs=auto` may run at once."""

    def demand(self, manifest: Manifest, task: TaskRef) -> dict[str, float]:
        """The `cpus` and `memory_mb` of this machine that a trial takes; empty if it runs elsewhere."""

    def warm_up(self, secret_names: Collection[str]) -> None:
        """Get ready to launch, while the checkpoint is built. No worker inherits the variables that are named."""

    def close(self) -> None:
        """The command is over. Workers carry on."""

    def launch(self, spec: WorkerSpec, orders: Orders, secrets: Secrets) -> bool:
        """Restore the checkpoint and start the detached worker. False: no capacity now, ask again later."""

    def poll(self, spec: WorkerSpec) -> Poll: ...

    def send(self, spec: WorkerSpec, orders: Orders) -> None: ...

    def fetch(self, spec: WorkerSpec, archive: Path) -> str | None:
        """Copy the evidence archive and return the SHA-256 taken where it was made.

        For a dead worker, that is an archive of whatever it left; None if nothing is left.
        """

    def remove(self, spec: WorkerSpec) -> None:
        """Remove all that the try left running or stored."""

    def prune(self, keep_checkpoints: Collection[str], keep_tries: Collection[str]) -> list[str]:
        """Remove this workspace's other checkpoints and finished runtimes, and describe each."""
