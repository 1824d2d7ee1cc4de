"""What the gateway writes down: model calls (`ledger.jsonl`) and requests for other hosts (`egress.jsonl`)."""

from typing import Any, Literal

from attrs import frozen

LEDGER = "ledger.jsonl"
EGRESS_LOG = "egress.jsonl"

Phase = Literal["restore", "setup", "agent", "verifier", "collect"]
Protocol = Literal["chat", "responses", "messages"]
ForeignProtocol = Literal["responses", "messages", "gemini"]
"""What can be translated to chat."""
Outcome = Literal["pending", "served", "cut", "rejected", "refused"]
"""pending: sent, and the worker died before its end. served: answered in full. cut: accepted, then broken off or
failed in the stream. rejected: the provider said no, or was not reached. refused: the gateway said no."""
Fault = Literal["lasting", "passing", "denied", "overflow", "moderation", "request"]
"""Why a call failed. The provider's side: lasting (money, the key or the model is gone), passing (overload, a rate
limit or a broken line) and denied (this one request, perhaps for money). The request's side: overflow (too long),
moderation (its content) and request (anything else about it)."""


@frozen(kw_only=True)
class Usage:
    """Input includes cache reads and writes; output includes reasoning. None is unknown."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None


@frozen(kw_only=True)
class ToolCall:
    name: str
    id: str | None = None
    arguments: str = ""
    """The start of the JSON text, in ledgers of version 0.1 only."""


@frozen(kw_only=True)
class ToolResult:
    id: str | None = None
    text: str = ""
    """The start of what the harness sent back."""


@frozen(kw_only=True)
class Call:
    """One request. It is appended when sent and again when it ends; the last line with an id stands."""

    id: int
    started_at: str
    outcome: Outcome
    path: str = ""
    protocol: Protocol | None = None
    """As the provider saw it."""
    translated_from: ForeignProtocol | None = None
    model: str | None = None
    stream: bool = False
    status: int | None = None
    seconds: float | None = None
    usage: Usage | None = None
    raw_usage: dict[str, Any] | None = None
    usage_problem: str | None = None
    """Why the provider's counts do not add up. `usage` is then unknown."""
    tools_offered: tuple[str, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[ToolResult, ...] = ()
    """Results of the previous call's tools, as this request carried them. In ledgers of version 0.1 only."""
    thinking: dict[str, Any] | None = None
    max_output_tokens: int | None = None
    refusal: Literal["key", "model", "path", "server_tool", "body", "phase", "ended"] | None = None
    fault: Fault | None = None
    error: str | None = None


@frozen(kw_only=True)
class HostRequest:
    at: str
    phase: Phase
    host: str
    port: int | None
    """None for a name that was refused at its look-up."""
    allowed: bool
