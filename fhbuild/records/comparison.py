"""What a comparison finds. The candidate is fd-evals' "current" side, and the control its "baseline"."""

from typing import Any, Literal

from attrs import frozen

from fhbuild.formatting import joined, plural
from fhbuild.records.ledger import ToolCall

Outcome = Literal["better", "worse", "not_distinguishable", "not_compared"]
CostOutcome = Literal["cheaper", "dearer", "not_distinguishable"]
SideKind = Literal["fhbuild", "upstream", "job", "published", "fd-evals"]
RuleState = Literal["held", "broken", "unknown"]
REHEARSAL = "Rehearsal, no model"


@frozen
class Interval:
    """At 95%. None is unbounded."""

    low: float | None
    high: float | None


def _heading(outcome: str) -> str:
    return outcome.replace("_", " ").capitalize()


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p {value:.3f}" if value < 0.1 else f"p {value:.2f}"


def _with_correction(text: str, comparisons: int) -> str:
    return f"{text} (Holm)" if comparisons > 1 else text


def _times(value: float | None) -> str:
    return "unbounded" if value is None else f"{value:.2f}×"


@frozen(kw_only=True)
class CostVerdict:
    """Whether the candidate costs less on a task in general, by a sign-flip test of each task's log cost."""

    verdict: CostOutcome
    ratio: float
    """The geometric mean over tasks of the candidate's cost over the control's."""
    ratio_interval: Interval | None = None
    """None in a table of many comparisons."""
    paired_tasks: int
    excluded_tasks: int
    """Tasks whose cost is unknown, a lower bound or zero on either side."""
    p_value: float
    p_adjusted: float
    comparisons: int = 1

    @property
    def heading(self) -> str:
        return _heading(self.verdict)

    @property
    def counts(self) -> str:
        return f"{_times(self.ratio)} · {_p(self.p_adjusted)}"

    @property
    def text(self) -> str:
        """Such as "Cheaper · 0.62× · p 0.003"."""
        return _with_correction(f"{self.heading} · {self.counts}", self.comparisons)

    @property
    def basis(self) -> str:
        """Such as "95% 0.45× to 0.84× · 28 tasks, 2 left out"."""
        ends = self.ratio_interval
        interval = ends and f"95% {_times(ends.low or 0)} to {_times(ends.high)}"
        return joined(interval, f"{plural(self.paired_tasks, 'task')}, {self.excluded_tasks} left out")


@frozen(kw_only=True)
class Gate:
    """Whether these very tasks got worse, by the exact test stratified by task."""

    outcome: Outcome
    p_value: float
    p_adjusted: float
    comparisons: int = 1

    @property
    def text(self) -> str:
        return _with_correction(f"{_heading(self.outcome)} · {_p(self.p_adjusted)}", self.comparisons)


@frozen(kw_only=True)
class Verdict:
    """Whether the candidate passes more often on tasks in general."""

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
    cost: CostVerdict | None = None
    """None where no task has a cost on both sides."""
    gate: Gate | None = None
    """None in a table of many comparisons."""

    @property
    def heading(self) -> str:
        return _heading(self.outcome)

    @property
    def counts(self) -> str:
        if self.p_adjusted is None:
            return self.reason or ""
        return f"{plural(self.wins, 'win')}, {plural(self.losses, 'loss')} · {_p(self.p_adjusted)}"

    @property
    def text(self) -> str:
        """Such as "Not distinguishable · 8 wins, 5 losses · p 0.58"."""
        return _with_correction(f"{self.heading} · {self.counts}", self.comparisons)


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
        heading = "No cost ratio" if self.ratio is None else f"{_times(self.ratio)} the control's cost per pass"
        interval = f"95% {_times(self.ratio_interval.low)} to {_times(self.ratio_interval.high)}"
        return joined(heading, interval, plural(self.tasks, "task"))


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
    def differences(self) -> list[Difference]:
        return [difference for rule in self.rules for difference in rule.differences]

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

    @property
    def is_total(self) -> bool:
        """One side always passed, and the other never."""
        return abs(self.candidate_passes - self.control_passes) == self.attempts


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
    has_published_control: bool = False
    """The control is a published result, or a run of a published configuration."""

    @property
    def comparable(self) -> bool:
        return self.comparability.comparable
