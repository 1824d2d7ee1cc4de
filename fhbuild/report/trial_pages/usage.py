"""What a try used: money, the cache, tools and other hosts."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate

from fhbuild.formatting import dollars, elapsed, joined, number, plural, shortened
from fhbuild.records.analysis import CallLocation, TrialAnalysis
from fhbuild.records.results import ScoredTrial
from fhbuild.report.glossary import label
from fhbuild.report.links import Links
from fhbuild.report.sections.explain import spend_blocks
from fhbuild.report.trial_pages.steps import PricedStep
from fhbuild.report.view import Block, Curve, Entry, Heading, Labels, Row, Section, Table, Text, heading_row

_CURVE_POINTS = 250
_MOST_ROWS = 60


def call_link(place: CallLocation, links: Links) -> Entry:
    return "" if place.call is None else Text(f"Call {place.call}", href=links.trial(place.evidence, place.call))


def _with_the_rest(rows: list[Row], total: int, noun: str) -> list[Row]:
    return [*rows, heading_row(plural(total - len(rows), f"more {noun}"))] if total > len(rows) else rows


def _finishing_times(steps: Sequence[PricedStep]) -> list[float] | None:
    """Seconds since the first call began. None unless every call has a time."""
    with suppress(ValueError, TypeError):
        starts = [datetime.fromisoformat(each.step.started_at or "") for each in steps]
        first = min(starts)
        return [(at - first).total_seconds() + (each.step.seconds or 0) for at, each in zip(starts, steps, strict=True)]
    return None


def _cost_curve(steps: Sequence[PricedStep]) -> Curve | None:
    if len(steps) < 2 or not any(each.usd for each in steps):
        return None
    times = _finishing_times(steps)
    is_timed = times is not None and max(times) > 0
    places = times if times and is_timed else range(1, len(steps) + 1)
    costs = sorted(zip(places, [each.usd or 0 for each in steps], strict=True))
    points = list(zip([place for place, _ in costs], accumulate([cost for _, cost in costs]), strict=True))
    end, total = points[-1]
    unpriced = sum(
        each.usd is None and not (each.call and each.call.outcome in ("rejected", "refused")) for each in steps
    )
    bound = unpriced and f"Lower bound · {plural(unpriced, 'call')} without usage"
    return Curve(
        points[:: -math.ceil(len(points) / _CURVE_POINTS)][::-1],
        x_end=f"{elapsed(end)} after the first call" if is_timed else plural(len(points), "call"),
        y_end=joined(f"{dollars(total)} observed", bound),
    )


def spend_section(steps: Sequence[PricedStep], analysis: TrialAnalysis, links: Links) -> Section | None:
    blocks: list[Block] = spend_blocks(analysis.spend) if analysis.has_transcript else []
    rows = [
        Row(
            [
                call_link(each, links),
                Text(each.quote, each.tool, "code"),
                number(each.characters),
                number(each.times_sent),
                dollars(each.usd),
            ]
        )
        for each in analysis.dearest
    ]
    if rows:
        cost = label("Estimated split", "Cost", "estimated")
        columns: list[Entry] = ["Call", "Asked for", "Characters", "Times sent", cost]
        blocks += [Heading("Dearest results"), Table(columns, rows, figures=range(2, 5))]
    if curve := _cost_curve(steps):
        blocks += [Heading("Cost over time"), curve]
    return Section("spend", "Spend", blocks) if blocks else None


def cache_section(analysis: TrialAnalysis, links: Links) -> Section | None:
    rows = [
        Row(
            [
                call_link(each, links),
                Text(each.cause.replace("_", " ").capitalize(), each.where),
                Text(each.quote, tone="code"),
                dollars(each.lost_usd, "Unknown"),
            ]
        )
        for each in analysis.cache_breaks[:_MOST_ROWS]
    ]
    if not rows:
        return None
    columns: list[Entry] = ["Call", "Cause", "First difference", label("Cache breaks", "Lost", "estimated")]
    table = Table(columns, _with_the_rest(rows, len(analysis.cache_breaks), "break"), figures=[3])
    return Section("cache", "Cache breaks", [table])


def tool_section(trial: ScoredTrial, steps: Sequence[PricedStep]) -> Section | None:
    used = Counter([block.tool or "" for each in steps for block in each.step.reply if block.kind == "tool_call"])
    unused = sorted(set(trial.tools_offered) - used.keys())
    if not used and not unused:
        return None
    total, denied = used.total(), {call.name for call in trial.denied_calls}
    rows = [
        Row([Text(shortened(name, 60), "denied" if name in denied else ""), Text(number(count), bar=count / total)])
        for name, count in used.most_common(_MOST_ROWS)
    ]
    blocks: list[Block] = (
        [Table(["Tool", "Calls"], _with_the_rest(rows, len(used), "tool"), [1], "bars")] if rows else []
    )
    if unused:
        blocks.append(Labels([label("Declared tools", "Offered, never called", shortened(", ".join(unused), 600))]))
    return Section("tools", "Tool use", blocks)


def host_section(trial: ScoredTrial) -> Section | None:
    counts = Counter(
        (f"{request.host}:{request.port}" if request.port else request.host, request.phase)
        for request in trial.refused_hosts
    )
    rows = [
        Row([Text(shortened(host, 260), tone="code"), phase, number(count)])
        for (host, phase), count in counts.most_common(_MOST_ROWS)
    ]
    table = Table(["Host", "Phase", "Requests"], _with_the_rest(rows, len(counts), "host"), figures=[2])
    return Section("hosts", "Refused hosts", [table]) if rows else None
