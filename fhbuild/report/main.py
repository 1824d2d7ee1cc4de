"""A run's main page."""

from collections import Counter

from fhbuild.formatting import joined, plural, shortened
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL
from fhbuild.report import metrics
from fhbuild.report.audit import audit_section
from fhbuild.report.control import control_section, verdict_text
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import Links, web_url
from fhbuild.report.notes import NOTES
from fhbuild.report.panel import harness_section
from fhbuild.report.provenance import egress_label, reproducibility
from fhbuild.report.ranking import benchmark_title, chart_of, comparison_section
from fhbuild.report.standing import by_pass_rate
from fhbuild.report.tasks import Column, attempt_columns, grid, task_results
from fhbuild.report.view import Entry, Labels, Page, Section, Text

BRAND = "fhbuild"


def tasks_title(benchmark: Benchmark, task_ids: list[str], *, is_on_benchmark: bool) -> str:
    if is_on_benchmark:
        return benchmark_title(benchmark)
    suites = {task_id.rpartition("/")[0] for task_id in task_ids}
    return plural(len(task_ids), f"{shortened(suites.pop(), 40)} task".strip() if len(suites) == 1 else "task")


def source(benchmark: Benchmark) -> list[Entry]:
    url = web_url(benchmark.url)
    return [Text(f"Source: {benchmark_title(benchmark)}", href=url)] if url else []


def _status(subject: ReportInput) -> list[Entry]:
    candidate, standing = subject.candidate, subject.standing
    word = {"ranked": "Comparable", "provisional": "Provisional", "unranked": "Unranked"}.get(standing.kind)
    labels = [
        candidate.rehearsal and Text(REHEARSAL, tone="accent"),
        Text(f"{candidate.successful}/{candidate.completed} passed", tone="strong")
        if candidate.completed
        else "No valid trial",
        word and Text(word, note=standing.reason * (standing.reason != "Subset"), tone="accent"),
        not candidate.full_coverage
        and Text("Subset", note=f"{candidate.completed}/{candidate.expected} tasks", tone="warn"),
        standing.kind == "apart" and not candidate.benchmark and "Outside the benchmark",
        candidate.run.methodology_comparable and not candidate.comparable and "Claims comparability",
        subject.comparison
        and verdict_text(
            subject.comparison.verdict,
            joined(
                f"against {shortened(subject.comparison.control.label, 60)}", subject.comparison.comparability.label
            ),
        ),
    ]
    return [label for label in labels if label]


def _conditions(subject: ReportInput) -> list[Entry]:
    """The relaxed rules, and whatever else a reader should know before the figures."""
    candidate, audit, facts = subject.candidate, subject.run.audit, subject.candidate.run
    rules = subject.comparison.comparability.rules if subject.comparison else ()
    relaxed = Counter(rule.state for rule in rules if rule.state != "held")
    warnings = [
        candidate.display_cost_is_lower_bound and candidate.successful and "Cost is a lower bound",
        facts.topology not in (None, "container-cli") and f"Topology {facts.topology}",
        len(facts.checkpoints) > 1 and plural(len(facts.checkpoints), "checkpoint"),
        candidate.prices_overridden and "Prices overridden",
        candidate.unchecked and f"{candidate.unchecked} unchecked",
        *(f"{plural(count, 'rule')} {state}" for state, count in sorted(relaxed.items())),
        audit.cells_in_doubt and f"Audit: {audit.passes_low} to {audit.passes_high} passes",
        subject.replicates and f"1 of {len(subject.replicates) + 1} replicates",
        candidate.earlier_tries and f"Earlier tries: {len(candidate.earlier_tries)}",
    ]
    plain = [
        not candidate.rehearsal and candidate.model and shortened(candidate.model, 80),
        candidate.attempts > 1 and f"Attempt 1 of {candidate.attempts}",
        subject.standing.meets_baselines and len(facts.checkpoints) == 1 and "One shared checkpoint",
        subject.standing.meets_baselines and f"Egress: {egress_label(facts.egress_policy).lower()}",
    ]
    return [*(Text(str(text), tone="warn") for text in warnings if text), *(text for text in plain if text)]


def _sections(subject: ReportInput, links: Links) -> list[Section]:
    candidate, standing, baselines = subject.candidate, subject.standing, subject.baselines
    rehearsed = Labels([Text(REHEARSAL, note="scripted solutions, nothing spent", tone="accent")] * candidate.rehearsal)
    compared = comparison_section(candidate, standing, baselines)
    harness = harness_section(subject.run, subject.comparison)
    columns = attempt_columns(candidate, links)
    if standing.meets_baselines:
        columns += [Column(baseline.label, baseline.task_details) for baseline in sorted(baselines, key=by_pass_rate)]
    sections = [
        Section("result", "Result", [rehearsed, metrics.cards(candidate), metrics.details(candidate)]),
        compared if standing.meets_baselines else None,
        harness,
        subject.comparison and control_section(subject.comparison, links, with_bars=harness is None),
        task_results(subject.run, subject.exclusive, len(baselines), links),
        grid(columns),
        audit_section(subject.run.audit, links),
        reproducibility(candidate, subject.manifest, subject.replicates, links),
        None if standing.meets_baselines else compared,
    ]
    return [section for section in sections if section]


def main_page(subject: ReportInput, links: Links) -> Page:
    candidate, benchmark = subject.candidate, subject.benchmark
    task_ids = [cell.id for cell in candidate.task_details]
    notes = links.report(NOTES)
    return Page(
        brand=joined(BRAND, "Harness evaluation"),
        title=joined(shortened(candidate.label, 200), subject.detail),
        subtitle=f"on {tasks_title(benchmark, task_ids, is_on_benchmark=bool(candidate.benchmark))}",
        labels=[*_status(subject), *_conditions(subject)],
        chart=chart_of(candidate, subject.standing, benchmark, subject.baselines),
        sections=_sections(subject, links),
        footer=[*([Text("Measurement notes", href=notes)] if notes else []), *source(benchmark)],
    )
