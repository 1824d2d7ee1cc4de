"""The Findings, Spend and Cache sections. They hold no word of a transcript: each row leads to its trial's page."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fhbuild.formatting import dollars, joined, number, percent, plural, shortened
from fhbuild.records.analysis import BreakGroup, CallLocation, CostGap, RunAnalysis, Spend, source_label
from fhbuild.records.ledger import ToolCall
from fhbuild.report.cells import task_name
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import Links
from fhbuild.report.view import Block, Entry, Heading, Labels, Row, Section, Table, Text, heading_row, present

_MOST_FINDINGS = 100
_MOST_SOURCES = 12
_PRICES = {"fresh": "Fresh input", "cached": "Cached input", "output": "Output"}


def _place(place: CallLocation, links: Links) -> Text:
    call = "" if place.call is None else f"call {place.call}"
    return Text(task_name(place.task, place.attempt), call, href=links.trial(place.evidence, place.call))


def why_it_failed(
    evidence: str | None, analysis: RunAnalysis | None, denied: Sequence[ToolCall], links: Links
) -> Text | None:
    """A try's first finding; or else the tools that it was denied, which need no transcript."""
    explained = analysis.trials.get(evidence or "") if analysis else None
    if explained and explained.findings:
        first = explained.findings[0]
        return label("Findings", first.summary, tone="code", href=links.trial(evidence, first.call))
    names = shortened(", ".join(call.name for call in denied), 200)
    return label("Denied", f"Denied {names}", tone="code") if denied else None


def _shares(title: str, parts: Mapping[str, float], total: float) -> Table:
    listed = list(parts.items())
    if len(listed) > _MOST_SOURCES + 1:
        rest = listed[_MOST_SOURCES:]
        listed[_MOST_SOURCES:] = [(plural(len(rest), "other source"), sum(usd for _, usd in rest))]
    rows = [Row([name, Text(percent(usd / total), bar=usd / total), dollars(usd)]) for name, usd in listed]
    return Table([title, "Share", "Cost"], rows, figures=[1, 2], kind="bars")


def spend_blocks(spend: Spend, *labels: object) -> list[Block]:
    """A bill, split by what caused it and by price."""
    if not spend.usd:
        return []
    total = label("Observed", f"{dollars(spend.usd)} observed")
    bound = spend.is_lower_bound and label("Lower bound", tone="warn")
    by_source = {source_label(source): usd for source, usd in spend.by_source.items()}
    by_price = {_PRICES.get(kind, kind): usd for kind, usd in spend.by_price.items()}
    return [
        Labels(present([total, bound, label("Estimated split"), *labels])),
        _shares("Source, estimated", by_source, spend.usd),
        _shares("Price", by_price, spend.usd),
    ]


def _coverage(analysis: RunAnalysis) -> Text:
    counts = f"{analysis.transcripts}/{len(analysis.trials)} trials have a transcript"
    return label("Transcripts", counts, tone="" if analysis.transcripts == len(analysis.trials) else "warn")


def spend_section(report: ReportInput) -> Section | None:
    analysis = report.analysis
    if not (analysis and analysis.transcripts and analysis.spend.usd):
        return None
    blocks = spend_blocks(analysis.spend, _coverage(analysis))
    rows = [
        Row(
            [_place(each, report.links), each.tool, number(each.characters), number(each.times_sent), dollars(each.usd)]
        )
        for each in analysis.dearest
    ]
    if rows:
        columns: list[Entry] = [
            "Task",
            "Tool",
            "Characters",
            "Times sent",
            label("Estimated split", "Cost", "estimated"),
        ]
        blocks += [Heading("Dearest results"), Table(columns, rows, figures=range(2, 5))]
    return Section("spend", "Spend", blocks)


def break_label(group: BreakGroup, spend: Spend) -> Text:
    """Such as "The system prompt changes on every call", with "about $41 of $60"."""
    lost = f"about {dollars(group.lost_usd)} of {dollars(spend.usd)}" if group.lost_usd and spend.usd else ""
    return label("Cache breaks", group.summary, lost, "" if group.is_providers else "warn", "#cache")


def cache_section(report: ReportInput) -> Section | None:
    analysis = report.analysis
    if not (analysis and any(trial.follow_ups for trial in analysis.trials.values())):
        return None
    missed = analysis.unexplained_miss_usd
    unexplained = missed and label("Unexplained misses", note=f"about {dollars(missed)} lost", tone="warn")
    is_clean = not (analysis.break_groups or missed)
    labels = Labels(present([is_clean and label("Cache breaks", "No cache break"), unexplained, _coverage(analysis)]))
    rows = [
        Row(
            [
                Text(group.summary, "The provider's miss" if group.is_providers else "The harness's break"),
                Text(dollars(group.lost_usd, "Unknown"), f"of {dollars(analysis.spend.usd)}" if group.lost_usd else ""),
                Text(number(group.breaks), f"in {plural(group.trials, 'trial')}"),
                (_place(group.example, report.links), Text(group.example.where, tone="code")),
            ]
        )
        for group in analysis.break_groups
    ]
    columns: list[Entry] = ["Cause", label("Cache breaks", "Lost", "estimated"), "Calls", "Dearest break"]
    return Section("cache", "Cache", [labels, Table(columns, rows, figures=[1, 2], kind="prose")] if rows else [labels])


def findings_section(report: ReportInput) -> Section | None:
    analysis = report.analysis
    if not (analysis and (analysis.findings or analysis.transcripts)):
        return None
    if not analysis.findings:
        return Section("findings", "Findings", [Labels([label("Findings", "No findings"), _coverage(analysis)])])
    passed = {cell.evidence for cell in report.candidate.all_cells if cell.success}
    ordered = sorted(analysis.findings, key=lambda finding: finding.evidence in passed)
    rows = [
        Row([_place(each, report.links), Text(each.summary, "The trial passed" if each.evidence in passed else "")])
        for each in ordered[:_MOST_FINDINGS]
    ]
    if len(ordered) > _MOST_FINDINGS:
        rows.append(heading_row(f"{plural(len(ordered) - _MOST_FINDINGS, 'more finding')}: fhbuild explain"))
    kinds = Counter(finding.kind for finding in ordered).most_common()
    labels = [label("Findings", kind.replace("_", " ").capitalize(), str(count)) for kind, count in kinds]
    return Section("findings", "Findings", [Labels(labels), Table(["Task", "Finding"], rows, kind="prose")])


def _gap_row(name: str, before: float | None, after: float | None) -> Row:
    if before is None or after is None:
        return Row([name, dollars(before), dollars(after), dollars(None)])
    gap = after - before
    signed = f"{'−' if gap < 0 else '+'}{dollars(abs(gap))}" if abs(gap) >= 5e-5 else "none"
    return Row([name, dollars(before), dollars(after), signed])


def cost_gap_blocks(gap: CostGap | None) -> list[Block]:
    """Which sources make one side dearer than the other."""
    if gap is None:
        return []
    shown, rest = gap.sources[:_MOST_SOURCES], gap.sources[_MOST_SOURCES:]
    rows = [_gap_row(source_label(each.source), each.control_usd, each.candidate_usd) for each in shown]
    if rest:
        sums = sum(each.control_usd for each in rest), sum(each.candidate_usd for each in rest)
        rows.append(_gap_row(plural(len(rest), "other source"), *sums))
    rows.append(Row(_gap_row("In all", gap.control_usd, gap.candidate_usd).entries, "candidate"))
    if gap.control_lost_usd or gap.candidate_lost_usd:
        rows.append(_gap_row("Of which lost to cache breaks", gap.control_lost_usd, gap.candidate_lost_usd))
    basis = joined(plural(gap.tasks, "task"), "the mean of each one's attempts")
    labels = Labels([label("Estimated split"), label("Observed", "Observed cost", basis)])
    table = Table(["Source, estimated", "Baseline", "Current", "Gap"], rows, figures=range(1, 4), kind="bars")
    return [Heading("Cost gap by source"), labels, table]
