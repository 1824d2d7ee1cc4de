"""What evidence scores to. Field names are those of the stored files: FrontierHarness's first, then ours."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from attrs import field, frozen

from fhbuild.records.benchmark import Scoring
from fhbuild.records.comparison import Interval
from fhbuild.records.ledger import Call, HostRequest, ToolCall, Usage
from fhbuild.records.tries import FORMAT_VERSION, Abort

Status = Literal["success", "failure", "infra_invalid", "missing"]
CANDIDATE = "candidate.json"
Correction = Literal[
    "verifier_failure", "reward_range", "recorded_exception", "configured_model", "usage_reading", "cache_writes",
    "atif_totals", "dsh_calls",
]  # fmt: skip
"""A rule that differs from that of an earlier release. `submission.corrections` says how."""
COST_AUDIT = "observed-cost-audit.json"
AUDIT = "audit.json"
DETAILS = "details"
"""The folder of what the pages need besides. It is in no export, and git ignores it."""


@frozen(kw_only=True)
class Cell:
    """A trial's row of scores, in `task_details` or `later_attempts`."""

    id: str
    title: str | None = None
    status: Status
    success: bool = False
    cost_first_cold_usd: float | None = None
    cost_usd: float | None = None
    cost_source: str | None = None
    cost_basis: str | None = None
    duration_seconds: float | None = None
    turns: int | None = None
    cache_hit_rate_normalized: float | None = None
    included_in_efficiency: bool = False
    evidence: str | None = None
    """The try's folder, relative to the run's evidence, with forward slashes. None for a missing or published cell."""
    attempt: int = 1
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    output_tokens: int | None = None
    first_turn_cached_tokens: int | None = None
    observed_cost_usd: float | None = None
    """The recorded calls at table prices, with no first-call adjustment. A lower bound where some call lacks usage."""
    observed_raw_cache_rate: float | None = None
    completed_with_agent_exception: bool = False
    unchecked: bool = False
    """A recorded status with no raw evidence behind it."""
    scoring: Scoring = "frontier-v1"
    cost_unavailable_reason: str | None = None
    """Why the price table gives no cost: model_not_in_price_table, usage_not_recorded, usage_does_not_add_up, …"""
    timeout_scope: str | None = None
    """What ran out of time: agent, verifier, or cell for the watchdog."""
    ruling: str | None = None
    """Why a person ruled its pass to be reward hacking, which made it a failure."""

    @property
    def is_valid(self) -> bool:
        return self.status in ("success", "failure")

    @property
    def complete_cost_usd(self) -> float | None:
        """The whole cost, by the benchmark's rules."""
        return self.cost_first_cold_usd if self.scoring == "frontier-v1" else self.cost_usd

    @property
    def display_cost_usd(self) -> float | None:
        complete = self.complete_cost_usd
        return self.observed_cost_usd if complete is None else complete

    @property
    def cost_is_lower_bound(self) -> bool:
        return self.complete_cost_usd is None and self.observed_cost_usd is not None


def counted[AnyCell: Cell](cells: Iterable[AnyCell], scoring: Scoring) -> list[AnyCell]:
    """Those that a score is made of: `frontier-v1` takes attempt 1 only."""
    return [cell for cell in cells if cell.attempt == 1 or scoring != "frontier-v1"]


@frozen(kw_only=True)
class TrialResult(Cell):
    """`trial.json`: all that one try scores to."""

    suite: str | None = None
    label: str | None = None
    harness: str | None = None
    run_id: str | None = None
    runtime: str | None = None
    checkpoint: str | None = None
    exit_code: int | None = None
    error: str | None = None
    """Why the try is invalid."""
    recovery: bool = False
    regrade_of: str | None = None
    """The try whose kept work this one graded, and whose cost it carries."""
    work_seconds: float | None = None
    """The agent's time and the verifier's, without the set-up around them."""
    reward: float | None = None
    reported_cost_usd: float | None = None
    pricing: dict[str, Any] | None = None
    cache_write_tokens: int | None = None
    first_turn_input_tokens: int | None = None
    cache_hit_rate_with_first_turn: float | None = None
    cache_hit_rate: float | None = None
    agent_execution_started: bool | None = None
    usage_observed: bool | None = None
    usage_status: str | None = None
    usage_unavailable_reason: str | None = None
    harness_exception: dict[str, Any] | None = None
    started_at: str | None = None
    finished_at: str | None = None
    raw_result_path: str | None = None
    format_version: int = FORMAT_VERSION
    model: str | None = None
    rehearsal: bool = False
    abort: Abort | None = None
    usage_source: str | None = None
    """Where the token totals are from: ledger, atif, relay, a native log's format, or runner_totals."""
    calls_source: str | None = None
    """Where the per-call figures are from."""
    requests: int | None = None
    """Calls that were served, or may have been. Rejected and refused requests are not among them."""
    usage_calls: int | None = None
    observed_usage: Usage | None = None
    side_calls: int = 0
    """Calls on the wire that a native log would miss. The next two are set only when there are some."""
    wire_cost_usd: float | None = None
    main_cost_usd: float | None = None


@frozen(kw_only=True)
class Scores:
    """The aggregates that a candidate and a baseline share. docs/accounting.md defines each.

    They are over the counted cells: attempt 1 under `frontier-v1`, and every attempt under `frontier-v1.1`.
    """

    name: str
    label: str
    expected: int
    completed: int
    successful: int
    infra_invalid: int
    full_coverage: bool
    valid_coverage: float
    pass_rate: float | None
    success_rate_expected: float
    termination_anomalies: int | None
    total_cost_usd: float | None
    effective_cost_per_pass: float | None
    median_cost_per_task: float | None
    median_cost_per_success: float | None
    median_cost_per_success_normalized: float | None
    cost_per_success_normalized: float | None
    cost_per_success_normalized_lower_bound: float | None
    median_duration_seconds: float | None
    mean_turns: float | None
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    cache_hit_rate_normalized: float | None
    cache_hit_rate_typical: float | None
    cache_hit_rate_typical_q1: float | None
    cache_hit_rate_typical_q3: float | None
    cache_hit_rate_typical_n: int
    effective_cost_coverage: float
    scored_cost_coverage: float
    cost_coverage: float
    duration_coverage: float
    turns_coverage: float
    input_tokens_coverage: float
    output_tokens_coverage: float
    cache_coverage: float
    display_total_cost_usd: float | None
    display_cost_per_pass: float | None
    """The one cost of the chart, the table and the card."""
    display_cost_is_lower_bound: bool
    observed_median_cost_per_success: float | None
    """This and the next two are over the measured passes, and are shown with their coverage."""
    observed_median_duration_seconds: float | None
    observed_cache_hit_rate_typical: float | None
    scoring: Scoring = "frontier-v1"
    pass_rate_interval: Interval | None = None
    """A task's attempts count as one cluster."""
    cost_per_task: float | None = None
    """This and the next four are the figures of `frontier-v1.1`, and None under other rules. Times are in seconds."""
    cost_per_pass: float | None = None
    time_per_task: float | None = None
    time_per_pass: float | None = None
    cache_hit_rate: float | None = None
    qualifiers: dict[str, tuple[str, ...]] = field(factory=dict)
    """By the name of a figure, the words that go wherever it is shown: lower bound, first-cold, over passes, …"""
    task_details: tuple[Cell, ...]
    """Attempt 1 of each expected task, in the benchmark's order."""
    later_attempts: tuple[Cell, ...] = ()

    @property
    def all_cells(self) -> tuple[Cell, ...]:
        return self.task_details + self.later_attempts

    @property
    def counted_cells(self) -> tuple[Cell, ...]:
        return tuple(counted(self.all_cells, self.scoring))


@frozen(kw_only=True)
class BoardRow:
    """One harness on a board of `frontier-v1.1`. Costs are in dollars, and times in seconds."""

    name: str
    label: str
    version: str | None = None
    scored: int | None = None
    successful: int | None = None
    """None where only rounded figures are published."""
    pass_rate: float | None
    pass_rate_interval: Interval | None = None
    cost_per_task: float | None
    cost_per_pass: float | None
    time_per_task: float | None
    time_per_pass: float | None
    cache_hit_rate: float | None
    cost_is_lower_bound: bool = False
    is_candidate: bool = False
    departures: tuple[str, ...] = ()
    """A candidate's, from the benchmark's rules. With any, it has no rank unless one is asked for."""
    cost_rank: int | None = None
    time_rank: int | None = None


@frozen(kw_only=True)
class Board:
    model: str | None
    """The benchmark's id for it, such as glm-5.3. None is all models pooled."""
    rows: tuple[BoardRow, ...]
    """By pass rate, the highest first."""


@frozen(kw_only=True)
class Baseline(Scores):
    version: str | None = None


@frozen(kw_only=True)
class EarlierTry:
    """A try that was superseded or left out. It is in no aggregate."""

    id: str
    attempt: int
    status: Status
    evidence: str
    reason: str
    spent_usd: float | None


@frozen(kw_only=True)
class RunFacts:
    """What a run says of itself. None is not recorded."""

    kind: Literal["fhbuild", "upstream", "job"]
    harness: str
    version: str | None = None
    label: str | None = None
    model: str | None = None
    provider: str | None = None
    run_id: str | None = None
    checkpoint: str | None = None
    started_at: str | None = None
    timeout_seconds: float | None = None
    cmd_template: str | None = None
    egress_policy: dict[str, Any] | None = None
    methodology_comparable: bool = False
    """True only where run.json says so in as many words."""
    methodology_notes: tuple[str, ...] = ()
    rehearsal: bool = False
    harness_config: dict[str, Any] | None = None
    topology: str | None = None
    checkpoints: tuple[str, ...] = ()
    """Every checkpoint that a scored try names. One that was rebuilt appears once for each build."""
    networks: tuple[str, ...] = ()
    """How its valid tries reached other hosts, sorted: "proxy" for the older ones. Empty for a run made elsewhere."""
    root_file_systems: dict[str, str] = field(factory=dict)
    """What each task ran on: "host" or "image". A task whose tries do not say is absent."""
    translators: tuple[str, ...] = ()
    """What translated calls to the provider's protocol in some valid try, such as "litellm 1.106.2"."""
    provisioning: dict[str, Any] = field(factory=dict)
    """The manifest.json of the first task that has one: harness_repo, harness_commit, cpus, harbor_version, …"""


@frozen(kw_only=True)
class Candidate(Scores):
    """`candidate.json`."""

    model: str | None
    provider: str | None
    egress_policy: dict[str, Any] | None
    checkpoint: str | None
    run_id: str | None
    candidate: bool = True
    comparable: bool
    methodology_notes: tuple[str, ...]
    format_version: int = FORMAT_VERSION
    variant_id: str
    rehearsal: bool
    harness_config: dict[str, Any] | None
    benchmark: str | None
    """None for tasks outside the benchmark: never plotted or ranked with its baselines."""
    price_table: str
    prices_overridden: bool
    unchecked: int
    """Valid cells whose status has no raw evidence behind it."""
    side_calls: int
    wire_cost_usd: float | None
    main_cost_usd: float | None
    """With side calls: the headline cells' observed cost with them (wire) and without them (main)."""
    run: RunFacts
    planned: int | None = None
    """How many of the `expected` cells the run set out to fill. None in a file from before this was recorded."""
    attempts: int
    earlier_tries: tuple[EarlierTry, ...]
    earlier_tries_spent_usd: float | None
    spent_usd: float | None = None
    """Over every attempt and every earlier try, with no cold repricing."""
    spent_is_lower_bound: bool = False
    departures: tuple[str, ...] = ()
    """From the rules of `frontier-v1.1`, a sentence each. Under them a run with none is comparable."""
    before_rulings: BoardRow | None = None
    """The figures with the passes that `benchmark.rulings` took away. None if it took none."""


@frozen(kw_only=True)
class TaskCost:
    task: str
    status: Status
    evidence: str | None
    requests: int | None
    usage_calls: int | None
    missing_usage: int | None
    usage_complete: bool
    observed_input_tokens: int | None
    observed_cached_input_tokens: int | None
    observed_output_tokens: int | None
    observed_cost_usd: float | None
    observed_raw_cache_rate: float | None
    cache_basis: str | None


@frozen(kw_only=True)
class CostAudit:
    """`observed-cost-audit.json`."""

    run_id: str | None
    pricing: str
    basis: str
    observed_cost_usd: float | None
    requests: int | None
    usage_calls: int | None
    missing_usage: int | None
    tasks: tuple[TaskCost, ...]


@frozen(kw_only=True)
class Flag:
    kind: str
    summary: str
    quote: str
    """The evidence, on one line. An agent may have written it."""
    file: str | None = None
    """Where the quote is from, relative to the run's evidence."""
    task: str | None = None
    """None for a flag on the whole run."""
    attempt: int = 1
    evidence: str | None = None
    """The flagged cell's `evidence`."""
    moves_score: bool = False
    """The cell's outcome itself is in doubt, not only its cost or time."""


@frozen(kw_only=True)
class Audit:
    """`audit.json`. The bounds take every headline cell in doubt as a failure, then as a pass."""

    passes: int
    cells: int
    """Headline cells that have a try, valid or not: the denominator of the bounds."""
    cells_in_doubt: int
    passes_low: int
    passes_high: int
    pass_rate: float | None
    pass_rate_low: float | None
    pass_rate_high: float | None
    flags: tuple[Flag, ...]


@frozen(kw_only=True)
class ScoredTrial:
    """One try, with what a reader needs to see why it ended as it did."""

    result: TrialResult
    folder: Path
    calls: tuple[Call, ...] = ()
    """From whichever source was used. Other than a ledger's, they may lack times (empty text) and tools."""
    call_costs_usd: tuple[float | None, ...] = ()
    """One for each of `calls`."""
    tools_offered: tuple[str, ...] = ()
    """By any metered call."""
    denied_calls: tuple[ToolCall, ...] = ()
    """The first call to each tool that its request did not offer, or that the harness does not declare."""
    refused_hosts: tuple[HostRequest, ...] = ()
    verifier_output: str = ""
    """The end of it."""
    files: tuple[str, ...] = ()
    """The evidence files worth a link, relative to the run's evidence."""
    flags: tuple[Flag, ...] = ()
    provisioning: dict[str, Any] = field(factory=dict)
    image_digests: tuple[str, ...] = ()
    hardware: dict[str, str] = field(factory=dict)
    network: str | None = None
    root_fs: str | None = None
    host_programs: str | None = None
    translator: str | None = None
    """These four are as in `Completion`, and None for a try that fhbuild did not make."""
    corrections: tuple[Correction, ...] = ()
    """Those that had a say in its score."""


@frozen(kw_only=True)
class ScoredRun:
    candidate: Candidate
    cost_audit: CostAudit
    audit: Audit
    trials: dict[str, ScoredTrial]
    """Every try that was read, earlier ones included, by its `evidence`."""
