"""A candidate among the baselines: the chart and the comparison rows."""

from collections.abc import Sequence

from fhbuild.compare.verdicts import against
from fhbuild.formatting import joined, plural, shortened
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL, Verdict
from fhbuild.records.results import Baseline, Candidate, Scores
from fhbuild.report import metrics
from fhbuild.report.control import verdict_text
from fhbuild.report.markers import STAR
from fhbuild.report.standing import Standing, baseline_markers, by_pass_rate, figures, no_cost, point_of, ranks
from fhbuild.report.view import Chart, Entry, Labels, Row, Section, Table, Text


def benchmark_title(benchmark: Benchmark) -> str:
    return benchmark.title or benchmark.name


def baselines_chart(benchmark: Benchmark, baselines: Sequence[Baseline], remark: str = "") -> Chart:
    markers, by_name = baseline_markers(baselines), {baseline.name: baseline for baseline in baselines}
    points = {name: point_of(by_name[name], marker) for name, marker in markers.items()}
    partial = [each for each in baselines if points[each.name] and each.display_cost_is_lower_bound]
    notes = {
        "Lower bound, tasks with a cost": [
            f"{each.label} {metrics.cost_coverage(each).split()[0]}" for each in partial
        ],
        "No cost per pass to plot": [each.label for each in baselines if points[each.name] is None],
    }
    return Chart(
        points=[point for point in points.values() if point],
        legend=[(marker, by_name[name].label) for name, marker in markers.items()],
        caption=joined(benchmark_title(benchmark), plural(len(baselines), "baseline"), benchmark.model, remark),
        notes=[(None, f"{kind}: {', '.join(names)}") for kind, names in notes.items() if names],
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
    if is_partial := candidate.display_cost_is_lower_bound and candidate.display_cost_per_pass is not None:
        remark = joined(remark, f"Complete cost: {metrics.cost_coverage(candidate)}")
    return Chart(
        points=[*base.points, *([star] if star else [])],
        legend=[*base.legend, (STAR, "Third-party harness" if baselines else candidate.label)],
        caption=base.caption,
        notes=[*([(STAR, remark)] if status or is_partial else []), *base.notes],
    )


def _against(verdict: Verdict) -> Text:
    outcome, _, counts = verdict.text.removesuffix(" (Holm)").partition(" · ")
    return Text(outcome, counts if verdict.test else "no valid task in common", verdict_text(verdict).tone or "muted")


def comparison_section(candidate: Candidate, standing: Standing, baselines: Sequence[Baseline]) -> Section | None:
    if not baselines:
        return None
    markers = baseline_markers(baselines)
    entries: dict[int, list[Entry]] = {
        id(each): [
            Text(shortened(each.label, 100), each.version or "", marker=markers[each.name]),
            *metrics.row_entries(each),
        ]
        for each in baselines
    }
    columns: list[Entry] = ["#", "Harness", *metrics.COLUMNS]
    if standing.meets_baselines:
        columns.append(
            Text("This run against it", note=joined("paired", "Holm", not candidate.comparable and "Unmatched"))
        )
        for each, verdict in zip(baselines, against(candidate, baselines), strict=True):
            entries[id(each)].append(_against(verdict))
    status = joined(not candidate.comparable and standing.kind.capitalize(), standing.reason)
    own = [Text(shortened(candidate.label, 200), status, "strong", marker=STAR), *metrics.row_entries(candidate), ""]
    ordered: list[Scores] = sorted([*baselines, *[candidate] * standing.is_ranked], key=by_pass_rate)
    rows = [
        Row([rank, *own], "candidate") if scores is candidate else Row([rank, *entries[id(scores)]])
        for rank, scores in zip(ranks(ordered), ordered, strict=True)
    ]
    rows += [Row(["—", *own], "candidate")] * (standing.kind == "unranked")
    table = Table(columns, rows, figures=range(2, 7), kind="ranking")
    if standing.meets_baselines:
        return Section("comparison", "Comparison", [table])
    return Section("comparison", "Baselines", [Labels(["For reference", "Not compared with this run"]), table])
