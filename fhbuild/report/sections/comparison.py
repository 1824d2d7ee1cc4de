"""The Comparison section: a candidate among FrontierHarness v1.0's baselines, as a chart and as rows."""

from collections.abc import Sequence

from fhbuild.compare.verdicts import against
from fhbuild.formatting import dollars, joined, percent, plural, shortened
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Baseline, Candidate, Scores
from fhbuild.report import metrics
from fhbuild.report.chart.markers import STAR
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.sections.control import brief_verdicts
from fhbuild.report.standing import Standing, baseline_markers, by_pass_rate, no_cost, point_of, ranks
from fhbuild.report.view import Chart, Entry, Labels, Row, Section, Table, Text, present

_OTHER_TASK_FILES = "Task files differed: the published baselines did not run those of terminal-bench@2.0"


def benchmark_title(benchmark: Benchmark) -> str:
    return benchmark.title or benchmark.name


def baselines_chart(benchmark: Benchmark, baselines: Sequence[Baseline], remark: str = "") -> Chart:
    markers, by_name = baseline_markers(baselines), {baseline.name: baseline for baseline in baselines}
    points = {name: point_of(by_name[name], by_name[name].label, marker) for name, marker in markers.items()}
    partial = [each for each in baselines if points[each.name] and each.display_cost_is_lower_bound]
    notes = {
        "Lower bound, tasks with a cost": [f"{each.label} {metrics.priced(each)}" for each in partial],
        "No cost per pass to plot": [each.label for each in baselines if points[each.name] is None],
    }
    return Chart(
        points=[point for point in points.values() if point],
        legend=[(marker, by_name[name].label) for name, marker in markers.items()],
        caption=joined(benchmark_title(benchmark), plural(len(baselines), "baseline"), benchmark.model, remark),
        notes=[(None, f"{kind}: {', '.join(names)}") for kind, names in notes.items() if names],
    )


def _figures(scores: Scores) -> str:
    cost = dollars(scores.display_cost_per_pass, no_cost(scores))
    if scores.display_cost_is_lower_bound and scores.display_cost_per_pass is not None:
        cost += " (lower bound)"
    return joined(percent(scores.pass_rate, ""), cost, f"{scores.completed}/{scores.expected} tasks")


def chart_of(
    candidate: Candidate, name: str, standing: Standing, benchmark: Benchmark, baselines: Sequence[Baseline]
) -> Chart:
    is_provisional = standing.kind == "provisional"
    note = joined(is_provisional and "Provisional", candidate.display_cost_is_lower_bound and "Lower bound")
    star = point_of(candidate, name, STAR, note, counts=not is_provisional)
    if standing.kind == "alone":
        base = Chart(points=(), legend=(), caption=joined(candidate.model, candidate.rehearsal and REHEARSAL))
    else:
        base = baselines_chart(benchmark, baselines, "for reference" if standing.kind == "apart" else "")
    if standing.kind in ("unranked", "apart"):
        star, status = None, f"Not plotted: {standing.reason}"
    elif star is None:
        status = f"Not plotted: {no_cost(candidate)}"
    else:
        status = f"Provisional: {standing.reason}" if is_provisional else ""
    if candidate.display_cost_is_lower_bound and candidate.display_cost_per_pass is not None:
        status = joined(status, f"Complete cost: {metrics.cost_coverage(candidate)}")
    notes = list(base.notes)
    if status:
        notes.insert(0, (STAR, joined(name, _figures(candidate), status)))
    if standing.other_task_files:
        notes.append((None, _OTHER_TASK_FILES))
    return Chart(
        points=[*base.points, star] if star else base.points,
        legend=[*base.legend, (STAR, "Third-party harness" if baselines else name)],
        caption=base.caption,
        notes=notes,
    )


def verdict_columns(candidate: Candidate) -> list[Entry]:
    note = joined("paired", "Holm", not candidate.comparable and "Unmatched")
    return [
        Text("This run against it", note, terms=("Verdict", "Holm")),
        Text("In cost", "paired · Holm", terms=("Cost verdict", "Holm")),
    ]


def _ranking(report: ReportInput) -> Table:
    candidate, standing, baselines = report.candidate, report.standing, report.baselines
    markers = baseline_markers(baselines)
    entries: dict[str, list[Entry]] = {
        each.name: [
            Text(shortened(each.label, 100), each.version or "", marker=markers[each.name]),
            *metrics.row_entries(each),
        ]
        for each in baselines
    }
    columns: list[Entry] = ["#", "Harness", *metrics.COLUMNS[candidate.scoring]]
    if standing.meets_baselines:
        columns += verdict_columns(candidate)
        for each, verdict in zip(baselines, against(candidate, baselines), strict=True):
            entries[each.name] += brief_verdicts(verdict)
    status = joined(not candidate.comparable and standing.kind.capitalize(), standing.reason)
    own = [Text(report.name, status, "strong", marker=STAR), *metrics.row_entries(candidate), "", ""]
    ordered: list[Scores] = sorted([*baselines, candidate] if standing.is_ranked else baselines, key=by_pass_rate)
    rows = [
        Row([rank, *own], "candidate") if scores is candidate else Row([rank, *entries[scores.name]])
        for rank, scores in zip(ranks(ordered), ordered, strict=True)
    ]
    if standing.kind == "unranked":
        rows.append(Row(["—", *own], "candidate"))
    return Table(columns, rows, figures=range(2, 8), kind="ranking")


def section(report: ReportInput, chart: Sequence[Chart]) -> Section | None:
    """`chart` is empty where the page has led with it."""
    if not report.baselines:
        return Section("chart", "Chart", chart) if chart else None
    if not report.standing.meets_baselines:
        labels = Labels([label("For reference"), label("For reference", "Not compared with this run")])
        return Section("comparison", "Baselines", [labels, *chart, _ranking(report)])
    labels = Labels(present([report.standing.other_task_files and label("Task files differed", tone="warn")]))
    return Section("comparison", "Comparison", [labels, *chart, _ranking(report)])
