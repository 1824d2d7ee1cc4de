"""The workspace's page: every run, and each harness's passes and cost over time."""

from collections.abc import Callable, Sequence
from urllib.parse import quote

from fhbuild.formatting import NOT_RECORDED, dollars, joined, moment, percent, plural
from fhbuild.records.comparison import REHEARSAL
from fhbuild.report.glossary import label
from fhbuild.report.history import PastRun, Score
from fhbuild.report.links import INDEX
from fhbuild.report.run_page import BRAND
from fhbuild.report.variant_names import grouped
from fhbuild.report.view import Block, Entry, Heading, Labels, Page, Row, Section, Table, Text, Trend, present

_COMMIT_LENGTH = 12
Scored = tuple[PastRun, Score]


def _href(run: PastRun) -> str | None:
    return f"{quote(run.folder)}/report/{INDEX}" if run.has_report else None


def _cost(score: Score) -> Text:
    if score.cost_per_pass_usd is None:
        return Text("Unavailable" if score.passes else "No pass", tone="muted")
    return Text(dollars(score.cost_per_pass_usd), ", ".join(score.cost_notes))


def _figures(score: Score | None) -> list[Entry]:
    if score is None:
        return [Text("Not scored yet", tone="muted"), ""]
    note = joined(
        f"{score.passes}/{score.valid}",
        score.passes_before_rulings is not None and f"{score.passes_before_rulings} before rulings",
        score.valid < score.planned and f"{score.planned - score.valid} invalid or missing",
        score.rehearsal and REHEARSAL,
    )
    return [Text(percent(score.pass_rate, "No valid trial"), note, bar=score.pass_rate), _cost(score)]


def _row(run: PastRun) -> Row:
    commit = Text(run.commit[:_COMMIT_LENGTH], "with edits" if run.is_dirty else "") if run.commit else ""
    name = Text(run.label, joined(*run.settings, run.variant_id), href=_href(run))
    return Row([name, moment(run.started_at) or NOT_RECORDED, commit, *_figures(run.score)])


def _trend(title: str, runs: Sequence[Scored], value: Callable[[Score], float | None], top: float) -> Trend:
    """`top` is the value at the top of the figure."""
    dots = []
    for run, score in runs:
        words, found = joined(run.label, *run.settings, moment(run.started_at), score.text), value(score)
        dots.append(Text(words, href=_href(run), bar=None if found is None else found / top))
    first, last = (moment(run.started_at) or NOT_RECORDED for run, _ in (runs[0], runs[-1]))
    return Trend(title, dots, first, last)


def _over_time(runs: Sequence[PastRun]) -> Section | None:
    """Runs share a line only if they are as many trials of one harness, and all real or all rehearsed."""
    scored = [(run, run.score) for run in runs if run.score and run.score.valid]
    blocks: list[Block] = []
    series = grouped(scored, lambda each: (each[1].rehearsal, each[0].harness, each[1].planned))
    for (is_rehearsal, harness, trials), members in sorted(series.items()):
        if len(members) < 2:
            continue
        blocks.append(Heading(joined(harness, plural(trials, "trial"), is_rehearsal and REHEARSAL), is_major=True))
        blocks.append(_trend("Pass rate, 0 to 100%", members, lambda score: score.pass_rate, 1))
        if dearest := max(score.cost_per_pass_usd or 0 for _, score in members):
            notes = dict.fromkeys(note for _, score in members for note in score.cost_notes)
            title = joined(f"Cost per pass, $0 to {dollars(dearest)}", ", ".join(notes))
            blocks.append(_trend(title, members, lambda score: score.cost_per_pass_usd, dearest))
    note = Labels([label("Over time", "One dot for each run, in order")])
    return Section("time", "Over time", [note, *blocks]) if blocks else None


def history_page(runs: Sequence[PastRun], *, has_overview: bool) -> Page:
    """`runs` are oldest first."""
    columns: list[Entry] = ["Run", "Started", "Commit", label("Passed", "Pass rate"), label("Cost per pass")]
    table = Section("runs", "Runs", [Table(columns, list(map(_row, reversed(runs))), figures=range(1, 5))])
    return Page(
        brand=joined(BRAND, "Workspace"),
        title=plural(len(runs), "run"),
        labels=[],
        sections=[section for section in (table, _over_time(runs)) if section],
        footer=present([has_overview and Text("The latest sweep's overview", href=f"overview/{INDEX}")]),
    )
