"""What the controller and a worker tell each other about one try, and what is kept of it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from attrs import field, frozen

from fhbuild.records.ledger import Phase
from fhbuild.records.manifest import Manifest, TaskRef

FORMAT_VERSION = 1
TRY_RECORD = "try.json"
COMPLETION = "completion.json"
CHECKSUMS = "checksums.json"
TRANSCRIPT = "transcript"
TRAJECTORY = "trajectory.json"
"""These two quote prompts and answers, so git and exports leave them out."""

Purpose = Literal["trial", "regrade", "shell"]
"""regrade: only the verifier runs, on kept work. shell: the user takes the agent's place, and nothing is verified."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


@frozen(kw_only=True)
class TryRecord:
    """`try.json`: written before anything is launched."""

    format_version: int = FORMAT_VERSION
    name: str
    """Unique, and safe as the name of a folder, a container or a Runta runtime: fh-<trial key>-<random>."""
    trial_key: str
    task_id: str
    attempt: int
    checkpoint: str
    harness: str
    model: str
    rehearsal: bool
    allowed_hosts: tuple[str, ...]
    created_at: str
    is_check: bool = False
    """It is part of a `check`, so its agent needs no model."""
    work_key: str | None = None
    grade_key: str | None = None
    """Of the inputs to the agent's work and to the verifier's grade. A try with both the same stands for this one."""
    source_try: str | None = None
    source_folder: str | None = None
    """For a regrade: the try whose kept work it grades and whose cost it carries, and its place under `out`."""


@frozen(kw_only=True)
class Abort:
    """Why a try was ended from outside. `cap` is a valid failure; every other kind is infrastructure."""

    kind: Literal["provider", "budget", "cap", "stopped", "setup", "worker_died", "disk"]
    detail: str


@frozen(kw_only=True)
class Observation:
    """Something that the worker saw and that bears on the score, but did not end the try. The audit flags each."""

    kind: str
    detail: str
    """One line. An agent or a provider may have written part of it."""


@frozen(kw_only=True)
class Completion:
    """`completion.json`. The first three keys are upstream's; the watchdog gives exit code 124."""

    exit_code: int | None = None
    duration_seconds: float | None = None
    timeout_seconds: float | None = None
    abort: Abort | None = None
    agent_started_at: str | None = None
    agent_timeout_seconds: float | None = None
    limits_enforced: dict[str, str | None] = field(factory=dict)
    """Each limit, and the mechanism that held it; None where the host had none."""
    image_digests: tuple[str, ...] = ()
    hardware: dict[str, str] = field(factory=dict)
    network: str = "proxy"
    """How the task reached other hosts. Tries that record none had proxy variables."""
    root_fs: Literal["host", "image"] | None = None
    """What the task ran on. None is not recorded."""
    host_programs: str | None = None
    """A digest of them, where the task ran on the host's own."""
    translator: str | None = None
    """What translated the harness's calls, such as "litellm 1.106.2"."""
    paused_seconds: float = 0.0
    """How long the agent's clock stood still while the translator started."""
    not_kept: str | None = None
    """Why the agent's work cannot be graded again, if the runner gave a reason."""
    observations: tuple[Observation, ...] = ()


@frozen(kw_only=True)
class WorkerSpec:
    """`spec.json`: all that a worker needs but the key. The manifest is cut down to this try's task."""

    record: TryRecord
    manifest: Manifest
    checkpoint: Path | None = None
    """The checkpoint's folder on the worker's machine; the runtime fills it in."""
    keeps_transcript: bool = True
    purpose: Purpose = "trial"

    @property
    def task(self) -> TaskRef:
        return self.manifest.tasks[0]


@frozen(kw_only=True)
class Secrets:
    """What reaches a worker through a pipe, and stays in its memory."""

    provider_key: str | None = field(default=None, repr=False)
    named: dict[str, str] = field(factory=dict, repr=False)
    """The values of `harness.secrets` and `verifier.secrets`."""


@frozen(kw_only=True)
class Orders:
    """`orders.json`: the controller's latest word. It still binds when the controller is dead."""

    allowance_usd: float | None = None
    """This try's share of the command's budget, in all. None is no limit."""
    may_overdraw: bool = False
    """A call may go while any allowance is left, though its reservation does not fit. One try at a time has this."""
    is_exhausted: bool = False
    """The whole budget is spent, so a call that waits for money waits in vain."""
    serial: int = 0
    """Echoed in `Progress`. Until then the budget cannot count on a lowered allowance."""
    budget: str | None = None
    """The name of the command's budget in the workspace's state."""
    stop: Abort | None = None


@frozen(kw_only=True)
class Progress:
    """`progress.json`: the worker's latest word."""

    phase: Phase = "restore"
    turns: int = 0
    usd: float = 0.0
    """What counts against the budget, a rehearsal's calls included. A call of unknown cost counts as reserved."""
    is_estimate: bool = False
    """Some call's cost was unknown."""
    reserved_usd: float = 0.0
    """For the calls in flight."""
    call_usd: float | None = None
    """The reservation of its latest call."""
    orders_serial: int = 0


@frozen(kw_only=True)
class Poll:
    state: Literal["unstarted", "running", "done", "dead"]
    """unstarted: no worker has claimed the try, so launching is safe. dead: one did, and is gone without finishing."""
    progress: Progress = Progress()
