"""The Control section: the verdict against a control, what changed, and the tasks that changed sides."""

from collections.abc import Mapping, Sequence

from attrs import evolve

from fhbuild.formatting import joined, percent, plural, shortened
from fhbuild.records.analysis import RunAnalysis
from fhbuild.records.comparison import Comparability, RuleState, SideSummary, TaskChange, Verdict
from fhbuild.records.results import Cell
from fhbuild.report.glossary import label
from fhbuild.report.inputs import Contrast, ReportInput
from fhbuild.report.links import NO_LINKS, Links
from fhbuild.report.metrics import all_attempts, interval_text
from fhbuild.report.sections.explain import cost_gap_blocks, why_it_failed
from fhbuild.report.view import Block, Entry, Heading, Labels, Row, Section, Table, Text, Tone, present

_TESTS = {"mcnemar": "Exact McNemar", "sign_flip": "Sign-flip on task means"}
_VERDICT_TONES: dict[str, Tone] = {
    "better": "good",
    "cheaper": "good",
    "worse": "bad",
    "dearer": "bad",
    "not_compared": "muted",
}
_RULE_TONES: dict[RuleState, Tone] = {"held": "good", "broken": "bad", "unknown": "warn"}


def verdict_text(verdict: Verdict, note: str = "") -> Text:
    return label("Verdict", verdict.text, note, _VERDICT_TONES.get(verdict.outcome, ""))


def cost_verdict_text(verdict: Verdict, *, with_basis: bool = True) -> Text | None:
    cost = verdict.cost
    if cost is None:
        return None
    return label(
        "Cost verdict", f"Cost: {cost.text}", cost.basis if with_basis else "", _VERDICT_TONES.get(cost.verdict, "")
    )


def brief_verdicts(verdict: Verdict) -> list[Entry]:
    """On passes and on cost, for columns whose heads name the tests."""
    cost = verdict.cost
    return [
        Text(verdict.heading, verdict.counts, _VERDICT_TONES.get(verdict.outcome, "muted")),
        Text(cost.heading, cost.counts, _VERDICT_TONES.get(cost.verdict, "muted"))
        if cost
        else Text("No paired cost", tone="muted"),
    ]


def match_text(is_matched: bool, same_conditions: bool) -> Text:
    if is_matched:
        return label("Matched", tone="good")
    return label("Unmatched", note="same conditions" if same_conditions else "", tone="warn")


def basis(verdict: Verdict) -> str:
    excluded = verdict.excluded_tasks and f"{verdict.excluded_tasks} excluded"
    paired = verdict.test and joined(_TESTS.get(verdict.test), plural(verdict.paired_tasks, "paired task"))
    return joined(paired, excluded)


def _side_row(role: str, name: str, side: SideSummary, cells: Sequence[Cell]) -> Row:
    has_more = any(cell.attempt > 1 and cell.scoring == "frontier-v1" for cell in cells)
    note = joined(has_more and "attempt 1", f"{side.passes}/{side.valid}", interval_text(side.pass_rate_interval))
    rates = [Text(percent(side.pass_rate, "No valid trial"), note, bar=side.pass_rate)]
    if has_more:
        rates.append(label("All attempts", f"all attempts: {all_attempts(cells)}", tone="muted"))
    return Row([Text(name, role), tuple(rates)], "candidate" if role == "current" else "")


def _side_bars(contrast: Contrast) -> Table:
    rows = [
        _side_row("baseline", contrast.baseline_name, contrast.comparison.control, contrast.baseline_cells),
        _side_row("current", contrast.current_name, contrast.comparison.candidate, contrast.current_cells),
    ]
    return Table(["Side", label("Passed", "Pass rate")], rows, figures=[1], kind="bars")


def _what_changed(contrast: Contrast) -> list[Block]:
    """The declared dimensions in words, then every key that differs."""
    comparison = contrast.comparison
    settings = contrast.settings or [
        (each.key, each.control, each.candidate) for each in comparison.comparability.differences
    ]
    if not (settings or comparison.harness_changes):
        return []
    dimensions = [label("Model × harness", shortened(each, 600), tone="warn") for each in comparison.harness_changes]
    rows = [Row([key, Text(before, tone="code"), Text(after, tone="code")]) for key, before, after in settings]
    blocks: list[Block] = [Heading("What changed"), Labels(dimensions)]
    return [*blocks, Table(["Key", "Baseline", "Current"], rows)] if rows else blocks


def _changed_tasks(
    title: str, changes: Sequence[TaskChange], links: Links, pages: Mapping[str, str], analysis: RunAnalysis | None
) -> list[Block]:
    """Each task leads to the try that failed it."""
    rows = []
    for change in changes:
        passes = f"{change.control_passes}/{change.attempts} → {change.candidate_passes}/{change.attempts}"
        why = [Text("Side by side", href=pages[change.id])] if change.id in pages else []
        if cause := why_it_failed(change.evidence, analysis, change.denied_calls, links):
            why.append(cause)
        rows.append(
            Row(
                [
                    Text(change.id, href=links.trial(change.evidence)),
                    Text(passes, tone="strong") if change.is_total else passes,
                    tuple(why),
                ]
            )
        )
    columns: list[Entry] = [
        "Task",
        Text("Passes", "before → now"),
        "Why" if any(row.entries[-1] for row in rows) else "",
    ]
    return [Heading(title), Table(columns, rows, figures=[1], kind="prose")] if rows else []


def contrast_blocks(contrast: Contrast, current: Links, baseline: Links, match: Text) -> list[Block]:
    """How two runs differ, and why."""
    comparison = contrast.comparison
    verdict = comparison.verdict
    labels = [
        verdict_text(verdict, joined("tasks in general", basis(verdict))),
        verdict.gate
        and label("Gate", f"These tasks: {verdict.gate.text}", tone=_VERDICT_TONES.get(verdict.gate.outcome, "")),
        cost_verdict_text(verdict),
        comparison.cost and comparison.cost.ratio and label("Cost per pass", comparison.cost.text),
        match,
    ]
    return [
        Labels(present(labels)),
        _side_bars(contrast),
        *_what_changed(contrast),
        *_changed_tasks("Lost tasks", comparison.lost, current, contrast.side_by_side, contrast.analysis),
        *_changed_tasks("Won tasks", comparison.won, baseline, {}, None),
        *cost_gap_blocks(contrast.cost_gap),
    ]


def _rules(comparability: Comparability) -> list[Block]:
    states: list[Entry] = [
        evolve(label("Rules", rule.title, rule.state, _RULE_TONES[rule.state]), tip=rule.detail)
        for rule in comparability.rules
    ]
    if check := comparability.sanity_check:
        counts = f"control {check.control_passes}, published {check.published_passes}"
        states.append(label("Matched", "Sanity check", counts, "good" if check.is_within_margin else "bad"))
    states += [label("Unmatched", obstacle, tone="muted") for obstacle in comparability.obstacles]
    return [Heading("Rules"), Labels(states)]


def section(report: ReportInput) -> Section | None:
    if report.contrast is None:
        return None
    comparison = report.contrast.comparison
    match = match_text(comparison.comparable, comparison.comparability.same_conditions)
    blocks = contrast_blocks(report.contrast, report.links, NO_LINKS, match)
    if comparison.has_published_control:  # The rules decide only whether a run is ranked with the published ones.
        blocks += _rules(comparison.comparability)
    return Section("control", "Control", blocks)
