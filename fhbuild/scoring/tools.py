"""The tools that a harness declares, against those that the gateway saw it offer and the model call."""

from collections.abc import Iterable
from typing import Any

from attrs import evolve

from fhbuild.formatting import one_line
from fhbuild.harness import HarnessConfig, readable_config
from fhbuild.records.comparison import ToolCheck
from fhbuild.records.ledger import Call, ToolCall
from fhbuild.records.results import Flag, ScoredTrial


def _declared(config: HarnessConfig | None) -> set[str]:
    """fd-evals writes an undeclared list as an empty one, so that is no claim to have no tools."""
    return {tool.name for tool in config.tools_available} if config else set()


def tools_offered(calls: Iterable[Call]) -> tuple[str, ...]:
    return tuple(sorted({name for offer in {call.tools_offered for call in calls} for name in offer}))


def tool_check(harness_config: dict[str, Any] | None, trials: Iterable[ScoredTrial]) -> ToolCheck | None:
    """None unless tools were declared and some call offered tools on the wire."""
    declared = _declared(readable_config(harness_config))
    seen = {name for trial in trials for name in trial.tools_offered}
    if not (declared and seen):
        return None
    return ToolCheck(
        declared=tuple(sorted(declared)),
        seen=tuple(sorted(seen)),
        undeclared=tuple(sorted(seen - declared)),
        never_offered=tuple(sorted(declared - seen)),
    )


def tool_flags(harness_config: dict[str, Any] | None, trials: Iterable[ScoredTrial]) -> list[Flag]:
    check = tool_check(harness_config, trials)
    if check is None:
        return []
    findings = (
        ("undeclared_tools", "Tools offered but not declared", check.undeclared),
        ("unoffered_tools", "Tools declared but never offered", check.never_offered),
    )
    return [
        Flag(kind=kind, summary=summary, quote=one_line(", ".join(names))) for kind, summary, names in findings if names
    ]


def with_denied_calls(trial: ScoredTrial, config: HarnessConfig | None) -> ScoredTrial:
    """Only a ledger says what was offered."""
    declared = _declared(config)
    first: dict[str, ToolCall] = {}
    for call in trial.calls if trial.result.calls_source == "ledger" else ():
        for wanted in call.tool_calls:
            # The first release's ledgers name a built-in tool's call after its item, as in local_shell_call.
            names = (wanted.name, wanted.name.removesuffix("_call"))
            if not any(name in call.tools_offered and (name in declared or not declared) for name in names):
                first.setdefault(wanted.name, wanted)
    return evolve(trial, denied_calls=tuple(first.values())) if first else trial
