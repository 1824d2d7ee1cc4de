"""A comparison with a control: the verdict, the rules, and the tasks that changed sides."""

from collections.abc import Sequence

from fhbuild.formatting import joined, plural, shortened
from fhbuild.records.comparison import Comparability, Comparison, RuleState, TaskChange, Verdict
from fhbuild.report.links import NO_LINKS, Links
from fhbuild.report.panel import side_bars
from fhbuild.report.tasks import task_name
from fhbuild.report.view import Block, Entry, Heading, Labels, Row, Section, Table, Text, Tone

_TESTS = {"mcnemar": "Exact McNemar", "sign_flip": "Sign-flip on task means", None: ""}
_RULE_TONES: dict[RuleState, Tone] = {"held": "good", "broken": "bad", "unknown": "warn"}


def verdict_text(verdict: Verdict, note: str = "") -> Text:
    tones: dict[str, Tone] = {"better": "good", "worse": "bad", "not_compared": "muted"}
    return Text(verdict.text, note=note, tone=tones.get(verdict.outcome, ""))


def match_text(is_matched: bool, same_conditions: bool) -> Text:
    if is_matched:
        return Text("Matched", tone="good")
    return Text("Unmatched", note="same conditions" * same_conditions, tone="warn")


def basis(verdict: Verdict) -> str:
    excluded = verdict.excluded_tasks and f"{verdict.excluded_tasks} excluded"
    return joined(_TESTS[verdict.test], verdict.test and plural(verdict.paired_tasks, "paired task"), excluded)


def _changed_row(change: TaskChange, links: Links, with_denials: bool) -> Row:
    calls = "; ".join(f"{call.name} {call.arguments}".strip() for call in change.denied_calls)
    denied = Text(shortened(calls, 300), tone="code") if calls else Text("None seen", tone="muted")
    counts = [f"{passes}/{change.attempts}" for passes in (change.control_passes, change.candidate_passes)]
    return Row([Text(task_name(change.id), href=links.trial(change.evidence)), *[denied] * with_denials, *counts])


def _changed(title: str, changes: Sequence[TaskChange], links: Links) -> list[Block]:
    with_denials = any(change.denied_calls for change in changes)
    if changes and not with_denials and all(change.attempts == 1 for change in changes):
        return [Heading(title), Labels([Text(task_name(each.id), href=links.trial(each.evidence)) for each in changes])]
    columns = ["Task", *["Denied call"] * with_denials, "Baseline", "Current"]
    rows = [_changed_row(change, links, with_denials) for change in changes]
    return [Heading(title), Table(columns, rows, figures=range(1 + with_denials, 4))] if rows else []


def changed_tasks(comparison: Comparison, candidate: Links, control: Links) -> list[Block]:
    """Each task links to the try that failed it."""
    return [*_changed("Lost tasks", comparison.lost, candidate), *_changed("Won tasks", comparison.won, control)]


def _rules(comparability: Comparability) -> list[Block]:
    states: list[Entry] = [
        Text(rule.title, note=rule.state, tone=_RULE_TONES[rule.state], tip=rule.detail) for rule in comparability.rules
    ]
    if check := comparability.sanity_check:
        counts = f"control {check.control_passes}, published {check.published_passes}"
        states.append(Text("Sanity check", note=counts, tone="good" if check.is_within_margin else "bad"))
    states += [Text(obstacle, tone="muted") for obstacle in comparability.obstacles]
    rows = [
        Row([difference.key, Text(difference.control, tone="code"), Text(difference.candidate, tone="code")])
        for rule in comparability.rules
        for difference in rule.differences
    ]
    return [Heading("Rules"), Labels(states), *([Table(["Differs in", "Baseline", "Current"], rows)] if rows else [])]


def control_section(comparison: Comparison, links: Links, *, with_bars: bool) -> Section:
    comparability = comparison.comparability
    match = match_text(comparability.comparable, comparability.same_conditions)
    labels: list[Entry] = [verdict_text(comparison.verdict, basis(comparison.verdict)), match]
    labels += [comparison.cost.text] if comparison.cost else []
    blocks: list[Block] = [Labels(labels), *([side_bars(comparison)] if with_bars else [])]
    blocks += [*changed_tasks(comparison, links, NO_LINKS), *_rules(comparability)]
    return Section("control", "Control", blocks)
