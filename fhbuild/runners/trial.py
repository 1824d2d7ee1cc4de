"""What a runner is given, and the seam that it implements."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from attrs import define, field

from fhbuild.records.ledger import Phase
from fhbuild.records.task import Task
from fhbuild.records.tries import Abort, Observation, Purpose, WorkerSpec, now
from fhbuild.sandbox.network import NAME as NETWORK_MECHANISM

if TYPE_CHECKING:
    from fhbuild.gateway import Gateway

DEFAULT_AGENT_SECONDS = 3600.0
"""For a task that sets no limit: Harbor would wait for ever."""
MAX_KEPT_BYTES = 2 * 2**30
SPARE_BYTES = 64 << 20
"""What must stay free, so that keeping an agent's work never fills the disk for the verifier."""
_NEARLY = 0.95


@define(kw_only=True)
class Trial:
    spec: WorkerSpec
    task: Task
    checkpoint: Path
    evidence: Path
    """Kept. A runner writes `jobs/<job>/<trial>/…` in Harbor's layout, and appends to `runner.log`."""
    scratch: Path
    """Not kept."""
    gateway: Gateway
    abort: Callable[[Abort], None]
    """Ends the try as invalid. The first reason stands."""
    harness_secrets: dict[str, str] = field(repr=False)
    verifier_secrets: dict[str, str] = field(repr=False)
    """Variables for that phase alone. They may be in no file and on no command line."""
    purpose: Purpose = "trial"
    restore_from: Path | None = None
    """Kept work to lay over the task's files before anything runs in them."""
    keep_in: Path | None = None
    """The file to keep the agent's changes in, as they are when it ends. None keeps nothing."""
    not_kept: str | None = None
    """Why `keep_in` was not written, or cannot be graded again."""
    agent_started_at: str | None = None
    limits_enforced: dict[str, str | None] = field(factory=dict)
    image_digests: list[str] = field(factory=list)
    network: str = NETWORK_MECHANISM
    root_fs: Literal["host", "image"] | None = None
    host_programs: str | None = None
    observations: list[Observation] = field(factory=list)
    _agent_began: float = field(default=0.0, init=False)

    def enter(self, phase: Phase) -> None:
        """The gateway admits model calls only in the agent phase, and applies that phase's network mode."""
        relay = self.gateway.relay
        if self.gateway.phase == "agent" and phase != "agent":
            # A runner's clock starts a moment before this one.
            timed_out = relay.clock.now() - self._agent_began >= _NEARLY * self.agent_seconds
            relay.end_agent_phase(timed_out=timed_out)
            if abort := self.gateway.spending.end_agent_phase(timed_out=timed_out):
                self.abort(abort)
        self.gateway.phase = phase
        if phase == "agent":
            self._agent_began = relay.clock.now()
            relay.begin_agent_phase(self.agent_seconds)
            self.agent_started_at = self.agent_started_at or now()

    def note_bases(self, worked_on: str, restored_on: str) -> None:
        """Flag kept work that is laid over another image than it was done on."""
        if worked_on != restored_on:
            detail = f"the agent worked on {worked_on}, and its work was graded again on {restored_on}"
            self.observations.append(Observation(kind="regraded_on_another_image", detail=detail))

    @property
    def agent_seconds(self) -> float:
        return self.spec.manifest.limits.agent_timeout_seconds or self.task.agent.timeout_sec or DEFAULT_AGENT_SECONDS
