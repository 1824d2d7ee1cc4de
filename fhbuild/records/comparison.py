"""What a comparison finds. The candidate is fd-evals' "current" side, and the control its "baseline"."""

from typing import Any, Literal

from attrs import frozen

from fhbuild.records.ledger import ToolCall

Outcome = Literal["better", "worse", "not_distinguishable", "not_compared"]
SideKind = Literal["fhbuild", "upstream", "job", "published", "fd-evals"]
RuleState = Literal["held", "broken", "unknown"]
REHEARSAL = "Rehearsal, no model"


@frozen
class Interval:
    """At 95%. None is unbounded."""

    low: float | None
    high: float | None


@frozen(kw_only=True)
class Verdict:
    outcome: Outcome
    test: Literal["mcnemar", "sign_flip"] | None = None
    paired_tasks: int = 0
    excluded_tasks: int = 0
    """Tasks that either side has, with no attempt that is valid on both."""
    wins: int = 0
    losses: int = 0
    p_value: float | None = None
    p_adjusted: float | None = None
    """By Holm's method, over `comparisons` of them. The outcome rests on it."""
    comparisons: int = 1
    reason: str | None = None
    """Why the sides were not compared."""

    @property
    def text(self) -> str:
        """Such as "Not distinguishable · 8 wins, 5 losses · p 0.58"."""
        heading, p = self.outcome.replace("_", " ").capitalize(), self.p_adjusted
        if p is None:
            return f"{heading} · {self.reason}"
        counts = f"{self.wins} win{'s' * (self.wins != 1)}, {self.losses} loss{'es' * (self.losses != 1)}"
        shown = "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"
        return f"{heading} · {counts} · p {shown}{' (Holm)' * (self.comparisons > 1)}"


@frozen(kw_only=True)
class CostComparison:
    """Cost per pass on the paired tasks whose cost both sides know. A side with no pass has None."""

    tasks: int
    candidate_usd: float | None
    candidate_interval: Interval
    control_usd: float | None
    control_interval: Interval
    ratio: float | None
    """The candidate's over the control's."""
    ratio_interval: Interval

    @property
    def text(self) -> str:
        def times(value: float | None) -> str:
            return "unbounded" if value is None else f"{value:.2f}×"

        heading = "No cost ratio" if self.ratio is None else f"{times(self.ratio)} the control's cost per pass"
        interval = f"95% {times(self.ratio_interval.low)} to {times(self.ratio_interval.high)}"
        return f"{heading} · {interval} · {self.tasks} task{'s' * (self.tasks != 1)}"


@frozen(kw_only=True)
class SideSummary:
    """The counts are of attempt 1."""

    kind: SideKind
    label: str
    variant_id: str | None
    model: str | None
    harness_config: dict[str, Any] | None
    group_label: str
    """The model × harness badge."""
    rehearsal: bool
    passes: int
    valid: int
    pass_rate: float | None
    pass_rate_interval: Interval | None


@frozen(kw_only=True)
class Difference:
    """Both values are short text. Of two lists, only what the other lacks is shown."""

    key: str
    candidate: str
    control: str


@frozen(kw_only=True)
class Rule:
    key: str
    title: str
    state: RuleState
    differences: tuple[Difference, ...] = ()
    detail: str = ""
    """Why it is not held, the differences included."""


@frozen(kw_only=True)
class SanityCheck:
    """A control against its own published count. It is no proof that the environments are equivalent."""

    published: str
    published_passes: int
    control_passes: int
    is_within_margin: bool


@frozen(kw_only=True)
class Comparability:
    """Whether a run may be ranked with the published results."""

    comparable: bool
    same_conditions: bool
    """Both sides record all their conditions, and differ only in the harness."""
    rules: tuple[Rule, ...]
    sanity_check: SanityCheck | None
    obstacles: tuple[str, ...]
    """What stands in the way besides the rules."""
    deviations: tuple[str, ...]
    """The obstacles, each rule that is not held, and what even a comparable run has to disclose."""
    claim: bool
    """The run's own file calls it comparable. That is displayed, and ranks nothing."""

    @property
    def label(self) -> str:
        return "Matched" if self.comparable else "Unmatched"


@frozen(kw_only=True)
class TaskChange:
    """A task on which one side passed more often than the other."""

    id: str
    attempts: int
    candidate_passes: int
    control_passes: int
    evidence: str | None
    """A failed try of the side that did worse, relative to that side's evidence."""
    denied_calls: tuple[ToolCall, ...] = ()
    """In that try, the first call to each tool that the harness did not offer or did not declare."""


@frozen(kw_only=True)
class ToolCheck:
    declared: tuple[str, ...]
    seen: tuple[str, ...]
    """Offered to the model in any metered call."""
    undeclared: tuple[str, ...]
    never_offered: tuple[str, ...]


@frozen(kw_only=True)
class Comparison:
    candidate: SideSummary
    control: SideSummary
    verdict: Verdict
    cost: CostComparison | None
    comparability: Comparability
    lost: tuple[TaskChange, ...]
    won: tuple[TaskChange, ...]
    harness_changes: tuple[str, ...]
    """A line for each dimension that differs, from the control to the candidate."""

    @property
    def comparable(self) -> bool:
        return self.comparability.comparable
