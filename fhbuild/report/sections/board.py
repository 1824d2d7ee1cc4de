"""A board of FrontierHarness v1.1: the candidates among the published harnesses, by cost per task."""

from collections.abc import Mapping, Sequence

from attrs import evolve

from fhbuild.compare.verdicts import against
from fhbuild.formatting import duration, fine_dollars, joined, percent, plural
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Board, BoardRow, Candidate
from fhbuild.report.chart.markers import STAR, nth_marker
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.metrics import interval_text
from fhbuild.report.sections.comparison import benchmark_title, verdict_columns
from fhbuild.report.sections.control import brief_verdicts
from fhbuild.report.standing import LEAST_USD
from fhbuild.report.variant_names import grouped
from fhbuild.report.view import Block, Chart, Entry, Labels, Marker, Point, Row, Section, Table, Text, present

COST_TITLE = "Average cost per task"
COST_BASIS = "The mean of each task's mean cost, failures included, at list prices"
_CREDIT = "Published figures: FrontierHarness Eval and Arena"
_COLUMNS = (
    label("Passed", "Pass rate", "all attempts"),
    label("Cost per task", note="mean"),
    label("Cost per pass", note="rank"),
    label("Time per pass", note="rank"),
    label("Cache hit rate"),
)


def board_title(board: Board) -> str:
    return board.model or "All models pooled"


def _published(board: Board) -> list[BoardRow]:
    return [row for row in board.rows if not row.is_candidate]


def _markers(board: Board) -> dict[BoardRow, Marker]:
    """By name, so that a harness looks the same on every board."""
    ordered = sorted(_published(board), key=lambda row: row.name)
    return dict.fromkeys(board.rows, STAR) | {row: nth_marker(index) for index, row in enumerate(ordered)}


def _standing(row: BoardRow) -> str:
    if not row.departures:
        return ""
    return joined("Unranked" if row.cost_rank is None else "Provisional", plural(len(row.departures), "departure"))


def board_chart(board: Board, benchmark: Benchmark, apart: Mapping[str, str]) -> Chart:
    """`apart` gives, by label, why a candidate has no place among the others."""
    points, notes, published = [], [], len(_published(board))
    for row, marker in _markers(board).items():
        reason = apart.get(row.label) if row.is_candidate else None
        if (reason and published) or row.pass_rate is None or (row.cost_per_task or 0) < LEAST_USD:
            figures = joined(row.label, percent(row.pass_rate, ""), fine_dollars(row.cost_per_task, ""))
            bound = row.cost_is_lower_bound and "Lower bound"
            notes.append((marker, joined(figures, bound, f"Not plotted: {reason or 'No cost'}")))
            continue
        note = joined(_standing(row) if published else reason, row.cost_is_lower_bound and "Lower bound")
        point = Point(name=row.label, cost=row.cost_per_task or 0, pass_rate=row.pass_rate, marker=marker, note=note)
        points.append(evolve(point, may_join_frontier=not row.departures))
    caption = joined(
        benchmark_title(benchmark), board_title(board), published and plural(published, "published harness")
    )
    return Chart(
        points=points,
        legend=[(STAR, "Evaluated with fhbuild")],
        caption=caption,
        notes=[*notes, (None, _CREDIT)] if published else notes,
        cost_title=COST_TITLE,
        cost_basis=COST_BASIS,
        is_close_up=published > 1,
    )


def _ranked(shown: str, rank: int | None, *remarks: object) -> Text:
    return Text(shown, joined(rank and f"#{rank}", *remarks)) if shown else Text("Unavailable", tone="muted")


def _entries(row: BoardRow, marker: Marker, href: str | None) -> list[Entry]:
    name = Text(row.label, _standing(row), "strong", href) if row.is_candidate else Text(row.label, row.version or "")
    counts = joined(row.scored and f"{row.successful}/{row.scored}", interval_text(row.pass_rate_interval))
    bound = row.cost_is_lower_bound and "Lower bound"
    return [
        evolve(name, marker=marker, tip=" ".join(row.departures)),
        Text(percent(row.pass_rate, "No valid trial"), counts, bar=row.pass_rate),
        _ranked(fine_dollars(row.cost_per_task, ""), None, bound),
        _ranked(fine_dollars(row.cost_per_pass, ""), row.cost_rank, bound),
        _ranked(duration(row.time_per_pass) if row.time_per_pass else "", row.time_rank),
        _ranked(percent(row.cache_hit_rate, ""), None),
    ]


def board_table(board: Board, hrefs: Mapping[str, str | None]) -> Table:
    """`hrefs` lead, by label, to the candidates' own reports."""
    markers = _markers(board)
    rows = [
        Row(_entries(row, markers[row], hrefs.get(row.label)), "candidate" if row.is_candidate else "")
        for row in board.rows
    ]
    return Table(["Harness", *_COLUMNS], rows, figures=range(1, 8))


def board_labels(board: Board, *, has_verdicts: bool) -> list[Entry]:
    """What a reader must know of the published figures."""
    if not _published(board):
        return []
    no_verdict = not has_verdicts and label("Aggregates only", "Published aggregates allow no paired verdict")
    return present(
        [no_verdict, label("Times depend on load", "Published times look load-dependent"), label("Second-hand prices")]
    )


def _named(report: ReportInput, board: Board) -> Board:
    return evolve(board, rows=tuple(evolve(row, label=report.name) if row.is_candidate else row for row in board.rows))


def why_apart(runs: Sequence[Candidate], display_rank: bool) -> str:
    """Why a row's runs are not drawn among the published harnesses. Other departures only keep it from a rank."""
    is_subset = not display_rank and not all(run.full_coverage for run in runs)
    return joined(runs[0].rehearsal and REHEARSAL, not runs[0].benchmark and "Other tasks", is_subset and "Subset")


def departures(board: Board) -> list[Block]:
    """Each departure from the benchmark's rules, with the candidates that made it."""
    made = grouped(((row.label, each) for row in board.rows for each in row.departures), lambda pair: pair[1])
    everyone = sum(row.is_candidate for row in board.rows)
    rows = [
        Row([departure, "All" if len(pairs) == everyone else ", ".join(name for name, _ in pairs)])
        for departure, pairs in made.items()
    ]
    return [Table([label("Unranked", "Departure from the rules"), "By"], rows, kind="prose")] if rows else []


def chart_of(report: ReportInput, board: Board) -> Chart:
    apart = {report.name: why_apart([report.candidate], report.display_rank)}
    return board_chart(_named(report, board), report.benchmark, apart)


def _with_verdicts(table: Table, report: ReportInput, board: Board) -> Table:
    verdicts = against(report.candidate, report.baselines)
    by_name = {each.name: brief_verdicts(verdict) for each, verdict in zip(report.baselines, verdicts, strict=True)}
    unpaired: list[Entry] = ["", ""]
    rows = [
        evolve(shown, entries=[*shown.entries, *(unpaired if row.is_candidate else by_name.get(row.name, unpaired))])
        for shown, row in zip(table.rows, board.rows, strict=True)
    ]
    return evolve(table, columns=[*table.columns, *verdict_columns(report.candidate)], rows=rows)


def section(report: ReportInput, board: Board, chart: Sequence[Chart]) -> Section:
    """`chart` is empty where the page has led with it."""
    has_verdicts = bool(report.baselines) and report.standing.meets_baselines
    table = board_table(_named(report, board), {})
    if has_verdicts:
        table = _with_verdicts(table, report, board)
    labels = board_labels(board, has_verdicts=has_verdicts)
    if labels and board.model is None:
        labels.insert(0, label("Pooled board", "Published rows pool five models", "this run has one", "warn"))
    blocks: list[Block] = [Labels(labels), *chart, table]
    return Section("comparison", f"Board: {board_title(board)}", blocks)
