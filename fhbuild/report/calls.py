"""A try's model calls: the tools that they asked for, their running cost, and as many rows as a reader can use."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate, islice

from fhbuild.formatting import dollars, elapsed, joined, number, plural, shortened
from fhbuild.records.ledger import Call, Usage
from fhbuild.records.results import ScoredTrial
from fhbuild.report.view import Curve, Entry, Labels, Row, Section, Table, Text

_FIRST, _LAST, _TROUBLED = 20, 40, 40
_CURVE_POINTS = 250
_MOST_TOOLS = 60


def denied_tools(trial: ScoredTrial) -> list[str]:
    return [call.name for call in trial.denied_calls]


def tool_section(calls: Sequence[Call], denied: Collection[str]) -> Section | None:
    used = Counter(tool.name for call in calls for tool in call.tool_calls)
    unused = sorted({name for offer in {call.tools_offered for call in calls} for name in offer} - used.keys())
    if not used and not unused:
        return None
    total = used.total()
    rows = [
        Row([Text(shortened(name, 60), note="denied" * (name in denied)), Text(number(n), bar=n / total)])
        for name, n in used.most_common(_MOST_TOOLS)
    ]
    if len(used) > _MOST_TOOLS:
        rows.append(Row([plural(len(used) - _MOST_TOOLS, "more tool")], "heading"))
    table = Table(["Tool", "Calls"], rows, figures=[1], kind="bars") if rows else Labels(["No tool was called"])
    idle = [Text("Offered, never called", note=shortened(", ".join(unused), 600))] if unused else []
    return Section("tools", "Tool use", [table, Labels(idle)])


def _finishing_times(calls: Sequence[Call]) -> list[float] | None:
    """Seconds since the first call began. None unless every call has a time."""
    with suppress(ValueError, TypeError):
        starts = [datetime.fromisoformat(call.started_at) for call in calls]
        first = min(starts)
        return [
            (start - first).total_seconds() + (call.seconds or 0) for start, call in zip(starts, calls, strict=True)
        ]
    return None


def cost_curve(trial: ScoredTrial) -> Curve | None:
    if not any(trial.call_costs_usd):
        return None
    times = _finishing_times(trial.calls)
    is_timed = times is not None and max(times) > 0
    places = times if times and is_timed else range(1, len(trial.calls) + 1)
    steps = sorted(zip(places, (cost or 0 for cost in trial.call_costs_usd), strict=True))
    points = list(zip((place for place, _ in steps), accumulate(cost for _, cost in steps), strict=True))
    end, total = points[-1]
    unpriced = sum(
        cost is None and call.outcome not in ("rejected", "refused")
        for call, cost in zip(trial.calls, trial.call_costs_usd, strict=True)
    )
    return Curve(
        points[:: -math.ceil(len(points) / _CURVE_POINTS)][::-1],
        x_end=f"{elapsed(end)} after the first call" if is_timed else plural(len(points), "call"),
        y_end=joined(
            f"{dollars(total)} observed", unpriced and f"Lower bound · {plural(unpriced, 'call')} without usage"
        ),
    )


def _is_denied(call: Call, denied: Collection[str]) -> bool:
    return any(tool.name in denied for tool in call.tool_calls)


def _activity(call: Call, following: Call | None) -> Entry:
    """What the model asked for, over the harness's answer, which the next request carries."""
    if not call.tool_calls:
        return Text(shortened(call.error, 200), tone="code") if call.error else ""
    asked = "; ".join(f"{tool.name} {tool.arguments}".strip() for tool in call.tool_calls[:10])
    answers = following.tool_results if following else ()
    answer = f"→ {shortened(answers[0].text.strip(), 160)}" if answers and answers[0].text.strip() else ""
    return Text(shortened(asked, 200), note=answer, tone="code")


def _call_row(trial: ScoredTrial, index: int, denied: Collection[str]) -> Row:
    call, cost = trial.calls[index], trial.call_costs_usd[index]
    usage = call.usage or Usage()
    state: Entry = "served"
    if call.outcome != "served":
        state = Text(call.outcome, note=joined(call.status, call.refusal), tone="warn")
    elif _is_denied(call, denied):
        state = Text("denied", tone="bad")
    unknown = "No usage" if call.usage is None else "Unknown"
    tokens = [number(count, unknown) for count in (usage.input_tokens, usage.cached_tokens, usage.output_tokens)]
    following = trial.calls[index + 1] if index + 1 < len(trial.calls) else None
    return Row([str(index + 1), state, _activity(call, following), *tokens, dollars(cost, unknown)])


def call_section(trial: ScoredTrial, denied: Collection[str]) -> Section:
    count = len(trial.calls)
    if not count:
        return Section("calls", "Calls", [Labels(["No per-call record"])])
    troubled = (n for n, call in enumerate(trial.calls) if call.outcome != "served" or _is_denied(call, denied))
    rows, previous = [], -1
    for index in sorted({*range(count)[:_FIRST], *range(count)[-_LAST:], *islice(troubled, _TROUBLED)}):
        if index > previous + 1:
            rows.append(Row([f"{plural(index - previous - 1, 'more call')} in the evidence"], "heading"))
        rows.append(_call_row(trial, index, denied))
        previous = index
    columns = ["#", "Outcome", "Tool calls", "Input", "Cached", "Output", "Cost"]
    return Section("calls", "Calls", [Table(columns, rows, figures=range(3, 7))])
