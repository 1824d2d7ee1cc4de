"""Where the money went, what broke the cache and what went wrong. None of it changes a score.

A field called `quote` holds words of a transcript: show it only on a trial's page or in the terminal.
"""

from typing import Literal

from attrs import field, frozen

Cause = Literal["system_changed", "tools_changed", "history_changed", "compacted", "settings_changed", "provider_miss"]
FindingKind = Literal[
    "crashed",
    "context_overflow",
    "loop",
    "timed_out",
    "output_cut",
    "tool_errors",
    "denied_tool",
    "looked_up",
    "gave_up",
]

TOOL_SOURCE = "tool:"
"""Followed by a tool's name, the source of what its results cost."""
_SOURCE_LABELS = {
    "system_prompt": "System prompt",
    "tool_schemas": "Tool schemas",
    "instruction": "Instruction",
    "harness_messages": "The harness's other messages",
    "model_text": "The model's text and tool calls",
    "reasoning": "The model's reasoning",
    "side_calls": "Side calls",
    "unattributed": "Not in a transcript",
}
ESTIMATED = "The split by source is estimated from the length of each part; the parts add up to the bill."


def source_label(source: str) -> str:
    return _SOURCE_LABELS.get(source) or f"Results of {source.removeprefix(TOOL_SOURCE)}"


@frozen(kw_only=True)
class Spend:
    """Observed dollars at table prices, with no first-call repricing. Each split adds up to `usd`."""

    usd: float | None = None
    by_source: dict[str, float] = field(factory=dict)
    """Dearest first."""
    by_price: dict[str, float] = field(factory=dict)
    """`fresh` (cache writes included), `cached` and `output`; `unknown` for a bill that an agent reported."""
    is_lower_bound: bool = False


@frozen(kw_only=True)
class CallLocation:
    task: str
    attempt: int
    evidence: str | None
    """The key of its try in `ScoredRun.trials`."""
    call: int | None
    """That of a `Step`. None where no call was made."""


@frozen(kw_only=True)
class DearResult(CallLocation):
    """One tool result, with what it cost over the rest of its trial. `call` asked for it."""

    tool: str
    characters: int
    times_sent: int
    usd: float
    quote: str
    """The start of the call's arguments."""


@frozen(kw_only=True)
class CacheBreak(CallLocation):
    cause: Cause
    where: str
    """The first place that differs, such as "system prompt, character 112"."""
    quote: str
    """A few characters from each side of that place, as `"before" → "after"`. Empty for a provider's miss."""
    lost_tokens: int | None
    lost_usd: float | None


@frozen(kw_only=True)
class BreakGroup:
    cause: Cause
    summary: str
    """Such as "The system prompt changes on every call"."""
    breaks: int
    trials: int
    lost_usd: float | None
    example: CacheBreak
    """The dearest."""

    @property
    def is_providers(self) -> bool:
        return self.cause == "provider_miss"


@frozen(kw_only=True)
class Finding(CallLocation):
    kind: FindingKind
    summary: str
    """In our own words, and so fit for any page."""
    quote: str


@frozen(kw_only=True)
class TrialAnalysis:
    task: str
    attempt: int
    evidence: str | None
    is_valid: bool = True
    has_passed: bool = False
    has_transcript: bool
    spend: Spend
    dearest: tuple[DearResult, ...] = ()
    cache_breaks: tuple[CacheBreak, ...] = ()
    unexplained_miss_usd: float = 0.0
    """Lost to misses whose cause an imported trajectory cannot show."""
    follow_ups: int = 0
    """Calls that continued a conversation, and so could have broken the cache."""
    findings: tuple[Finding, ...] = ()
    """In the order in which they happened."""


@frozen(kw_only=True)
class RunAnalysis:
    """Of every attempt's scored try."""

    trials: dict[str, TrialAnalysis]
    """By `evidence`."""
    transcripts: int
    """How many of them have one."""
    spend: Spend
    dearest: tuple[DearResult, ...]
    cache_breaks: tuple[CacheBreak, ...]
    break_groups: tuple[BreakGroup, ...]
    """Dearest first."""
    unexplained_miss_usd: float = 0.0
    findings: tuple[Finding, ...]


@frozen(kw_only=True)
class SourceGap:
    source: str
    candidate_usd: float
    control_usd: float

    @property
    def usd(self) -> float:
        return self.candidate_usd - self.control_usd


@frozen(kw_only=True)
class CostGap:
    """Over the tasks that both sides priced, as the sum of each task's mean over its attempts."""

    tasks: int
    candidate_usd: float
    control_usd: float
    sources: tuple[SourceGap, ...]
    """The widest gap first. They add up to the whole gap."""
    candidate_lost_usd: float | None
    control_lost_usd: float | None
    """What cache breaks cost each side. It is within the sources, not beside them."""


@frozen(kw_only=True)
class Parting:
    """Where two transcripts of one task first act differently."""

    shared: int
    """How many main steps did the same before that."""
    candidate_call: int | None
    control_call: int | None
    """The first step that differs. None: that side had ended."""
