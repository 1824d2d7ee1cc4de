"""A run's own page: the labels of its first screen, and its sections in order."""

from collections import Counter
from collections.abc import Callable

from attrs import evolve

from fhbuild.formatting import joined, plural, shortened
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Candidate
from fhbuild.report import metrics
from fhbuild.report.chart.markers import STAR
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import web_url
from fhbuild.report.notes import NOTES
from fhbuild.report.sections import (
    audit,
    board,
    comparison,
    conditions,
    control,
    explain,
    grid,
    harness,
    reproducibility,
    result,
    tasks,
)
from fhbuild.report.view import Chart, Entry, Page, Section, Text, present

BRAND = "fhbuild"
SECTIONS: tuple[Callable[[ReportInput], Section | None], ...] = (
    control.section,
    tasks.section,
    explain.findings_section,
    explain.spend_section,
    explain.cache_section,
    grid.section,
    harness.section,
    audit.section,
    conditions.section,
    reproducibility.section,
)
"""What follows Result. The published results come before these, or after them where they are only for reference."""
_STANDINGS = {"ranked": "Comparable", "provisional": "Provisional", "unranked": "Unranked"}


def tasks_title(benchmark: Benchmark, candidate: Candidate) -> str:
    if candidate.benchmark:
        return comparison.benchmark_title(benchmark)
    suites = {cell.id.rpartition("/")[0] for cell in candidate.task_details}
    noun = f"{shortened(suites.pop(), 40)} task".strip() if len(suites) == 1 else "task"
    return plural(len(candidate.task_details), noun)


def source(benchmark: Benchmark) -> list[Entry]:
    url = web_url(benchmark.url)
    return [Text(f"Source: {comparison.benchmark_title(benchmark)}", href=url)] if url else []


def _figures(report: ReportInput) -> list[object]:
    candidate, has_more = report.candidate, metrics.has_uncounted_attempts(report.candidate)
    passed = f"{candidate.successful}/{candidate.completed} passed" if candidate.completed else "No valid trial"
    cost, before = metrics.labelled_cost(candidate), candidate.before_rulings
    return [
        label("Passed", passed, "attempt 1" if has_more else "", "strong"),
        has_more
        and label("All attempts", f"All {candidate.attempts} attempts", metrics.all_attempts(candidate.all_cells)),
        before and label("Ruled a failure", f"{before.successful}/{before.scored} before rulings", tone="warn"),
        candidate.display_cost_per_pass is not None and evolve(cost, text=f"{cost.text} per pass", tone="strong"),
        metrics.spent(candidate, "spent in all"),
    ]


def _standing(report: ReportInput) -> list[object]:
    candidate, standing, contrast = report.candidate, report.standing, report.contrast
    word, reason = _STANDINGS.get(standing.kind), standing.reason if candidate.full_coverage else ""
    if reason and (which := conditions.in_brief(report)):
        reason = f"{reason}: {which}"
    coverage = f"{candidate.completed}/{candidate.expected} {metrics.counted(candidate)}"
    return [
        word and label(word, note=reason, tone="accent", href="#conditions" if conditions.section(report) else None),
        not candidate.full_coverage and label("Subset", note=coverage, tone="warn"),
        standing.kind == "apart" and not candidate.benchmark and label("Outside the benchmark"),
        candidate.run.methodology_comparable and not candidate.comparable and label("Claims comparability"),
        contrast
        and control.verdict_text(
            contrast.comparison.verdict,
            joined(f"against {contrast.baseline_name}", contrast.comparison.comparability.label),
        ),
        contrast and control.cost_verdict_text(contrast.comparison.verdict, with_basis=False),
    ]


def _explanations(report: ReportInput) -> list[object]:
    """The dearest kind of cache break that is the harness's, and the commonest finding."""
    analysis = report.analysis
    if analysis is None:
        return []
    dearest = next((group for group in analysis.break_groups if not group.is_providers), None)
    labels: list[object] = [dearest and explain.break_label(dearest, analysis.spend)]
    for kind, _ in Counter(finding.kind for finding in analysis.findings).most_common(1):
        example = next(finding.summary for finding in analysis.findings if finding.kind == kind)
        note = example if len(analysis.findings) == 1 else f"such as: {example}"
        labels.append(label("Findings", plural(len(analysis.findings), "finding"), note, "warn", "#findings"))
    return labels


def _warnings(report: ReportInput) -> list[object]:
    """The relaxed rules, and whatever else a reader should know before trusting the figures."""
    candidate, checked, facts = report.candidate, report.run.audit, report.candidate.run
    compared = report.contrast and report.contrast.comparison
    rules = compared.comparability.rules if compared and compared.has_published_control else ()
    relaxed = Counter(rule.state for rule in rules if rule.state != "held")
    warnings = {
        "Topology": facts.topology not in (None, "container-cli") and f"Topology {facts.topology}",
        "Checkpoints": len(facts.checkpoints) > 1 and plural(len(facts.checkpoints), "checkpoint"),
        "Prices overridden": candidate.prices_overridden and "Prices overridden",
        "Unchecked": candidate.unchecked and f"{candidate.unchecked} unchecked",
        "Rules": joined(*(f"{plural(count, 'rule')} {state}" for state, count in sorted(relaxed.items()))),
        "Audit": checked.cells_in_doubt and f"Audit: {checked.passes_low} to {checked.passes_high} passes",
        "Replicates": report.replicates and f"1 of {len(report.replicates) + 1} replicates",
        "Earlier tries": candidate.earlier_tries and f"Earlier tries: {len(candidate.earlier_tries)}",
        "Task files differed": report.standing.other_task_files and "Baselines' task files differed",
    }
    return [label(term, str(text), tone="warn") for term, text in warnings.items() if text]


def _setting(report: ReportInput) -> list[object]:
    candidate, facts, is_compared = (
        report.candidate,
        report.candidate.run,
        report.standing.meets_baselines and not report.board,
    )
    return [
        not candidate.rehearsal and candidate.model and label("Model", shortened(candidate.model, 200)),
        is_compared and len(facts.checkpoints) == 1 and label("One shared checkpoint"),
        is_compared and label("Egress", f"Egress: {reproducibility.egress_label(facts.egress_policy).lower()}"),
    ]


def chart_of(report: ReportInput) -> Chart:
    if report.board:
        return board.chart_of(report, report.board)
    return comparison.chart_of(report.candidate, report.name, report.standing, report.benchmark, report.baselines)


def run_page(report: ReportInput, chart: Chart) -> Page:
    """It leads with the chart only if the run is on it, among others."""
    leads = len(chart.points) > 1 and any(point.marker == STAR for point in chart.points)
    later = [] if leads else [chart]
    published = board.section(report, report.board, later) if report.board else comparison.section(report, later)
    own = [make(report) for make in SECTIONS]
    sections = [published, *own] if report.standing.meets_baselines else [*own, published]
    labels: list[object] = [report.candidate.rehearsal and label(REHEARSAL, tone="accent")]
    for make in (_figures, _standing, _explanations, _warnings, _setting):
        labels += make(report)
    notes = report.links.report(NOTES)
    return Page(
        brand=joined(BRAND, "Harness evaluation"),
        title=shortened(report.candidate.label, 200),
        detail=report.detail,
        subtitle=f"on {tasks_title(report.benchmark, report.candidate)}",
        labels=present(labels),
        lead=[chart] if leads else [],
        sections=[result.section(report), *filter(None, sections)],
        footer=present([notes and Text("Measurement notes", href=notes), *source(report.benchmark)]),
    )
