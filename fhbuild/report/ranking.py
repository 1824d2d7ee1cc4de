"""A candidate among the baselines: the chart and the comparison rows."""

from collections.abc import Sequence

from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Baseline, Candidate, Scores
from fhbuild.report import metrics
from fhbuild.report.markers import STAR
from fhbuild.report.standing import Standing, baseline_markers, by_pass_rate, figures, no_cost, point_of, ranks
from fhbuild.report.view import Chart, Labels, Marker, Row, Section, Table, Text
from fhbuild.report.words import joined, plural, shortened


def benchmark_title(benchmark: Benchmark) -> str:
    return benchmark.title or benchmark.name


def baselines_chart(benchmark: Benchmark, baselines: Sequence[Baseline], remark: str = "") -> Chart:
    markers, by_name = baseline_markers(baselines), {baseline.name: baseline for baseline in baselines}
    points = {name: point_of(by_name[name], marker) for name, marker in markers.items()}
    unplotted = ", ".join(by_name[name].label for name, point in points.items() if point is None)
    return Chart(
        points=[point for point in points.values() if point],
        legend=[(marker, by_name[name].label) for name, marker in markers.items()],
        caption=joined(benchmark_title(benchmark), plural(len(baselines), "baseline"), benchmark.model, remark),
        notes=[(None, f"No cost per pass to plot: {unplotted}")] if unplotted else [],
    )


def chart_of(candidate: Candidate, standing: Standing, benchmark: Benchmark, baselines: Sequence[Baseline]) -> Chart:
    is_provisional = standing.kind == "provisional"
    note = joined(is_provisional and "Provisional", candidate.display_cost_is_lower_bound and "Lower bound")
    star = point_of(candidate, note=note, counts=not is_provisional)
    if standing.kind == "alone":
        base = Chart(points=(), legend=(), caption=joined(candidate.model, candidate.rehearsal and REHEARSAL))
    else:
        base = baselines_chart(benchmark, baselines, "for reference" * (standing.kind == "apart"))
    if standing.kind in ("unranked", "apart"):
        star, status = None, f"Not plotted: {standing.reason}"
    elif star is None:
        status = f"Not plotted: {no_cost(candidate)}"
    else:
        status = f"Provisional: {standing.reason}" if is_provisional else ""
    remark = joined(shortened(candidate.label, 80), figures(candidate), status)
    is_worth_noting = status or candidate.display_cost_is_lower_bound or candidate.effective_cost_coverage < 1
    return Chart(
        points=[*base.points, *([star] if star else [])],
        legend=[*base.legend, (STAR, "Third-party harness" if baselines else candidate.label)],
        caption=base.caption,
        notes=[*([(STAR, remark)] if is_worth_noting else []), *base.notes],
    )


def _baseline_row(rank: str, baseline: Scores, marker: Marker) -> Row:
    version = baseline.version if isinstance(baseline, Baseline) else None
    name = Text(shortened(baseline.label, 100), note=version or "", marker=marker)
    return Row([rank, name, *metrics.row_entries(baseline)])


def comparison_section(candidate: Candidate, standing: Standing, baselines: Sequence[Baseline]) -> Section | None:
    if not baselines:
        return None
    markers = baseline_markers(baselines)
    status = {"provisional": "Provisional", "unranked": "Unranked"}.get(standing.kind)
    name = Text(shortened(candidate.label, 200), note=joined(status, standing.reason), tone="strong", marker=STAR)
    own = [name, *metrics.row_entries(candidate)]
    ordered: list[Scores] = sorted([*baselines, *[candidate] * standing.is_ranked], key=by_pass_rate)
    rows = [
        Row([rank, *own], "candidate") if scores is candidate else _baseline_row(rank, scores, markers[scores.name])
        for rank, scores in zip(ranks(ordered), ordered, strict=True)
    ]
    if standing.kind == "unranked":
        rows.append(Row(["—", *own], "candidate"))
    table = Table(["#", "Harness", *metrics.COLUMNS], rows, figures=range(2, 6), kind="ranking")
    if standing.kind == "apart":
        return Section("comparison", "Baselines", [Labels(["For reference", "Not compared with this run"]), table])
    return Section("comparison", "Comparison", [table])
