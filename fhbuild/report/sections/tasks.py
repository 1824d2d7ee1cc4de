"""The Task results section: a row for each trial that counts."""

from collections import Counter

from attrs import evolve

from fhbuild.formatting import NOT_RECORDED, elapsed, number, plural
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Cell
from fhbuild.report import metrics
from fhbuild.report.cells import (
    cell_cache,
    cell_cost,
    has_raw_cache_rate,
    mark,
    measured,
    outcome,
    own_title,
    task_name,
)
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.sections.explain import why_it_failed
from fhbuild.report.variant_names import grouped
from fhbuild.report.view import Entry, Labels, Row, Section, Table, Text, present


def _result(report: ReportInput, cell: Cell, flags: int) -> Entry:
    result = outcome(cell, flags and plural(flags, "flag"))
    if cell.id in report.exclusive:
        solved = f"★ Solved · 0/{len(report.baselines)} baselines passed"
        return evolve(result, text=solved, tone="badge", terms=("★ Solved",))
    trial = None if cell.success else report.run.trials.get(cell.evidence or "")
    why = trial and why_it_failed(cell.evidence, report.analysis, trial.denied_calls, report.links)
    return (result, why) if why else result


def _figures(cell: Cell, *, is_exclusive: bool) -> list[Entry]:
    if cell.status == "missing":
        return [Text("Not run", tone="muted")] * 4
    time = elapsed(cell.duration_seconds, "")
    return [
        cell_cost(cell),
        Text(time, tone="strong") if is_exclusive and time else measured(time, NOT_RECORDED),
        measured(number(cell.turns, ""), NOT_RECORDED),
        cell_cache(cell),
    ]


def _evidence(report: ReportInput, cell: Cell) -> Entry:
    """Evidence from outside the project is reached through the trial's page, which is not shared."""
    page = report.links.trial(cell.evidence)
    href = report.links.evidence(cell.evidence) or (page and f"{page}#evidence")
    return Text("evidence", tone="muted", href=href) if href else ""


def _labels(report: ReportInput) -> list[Entry]:
    candidate = report.candidate
    costs = sum(cell.cost_is_lower_bound for cell in candidate.counted_cells)
    caches = sum(map(has_raw_cache_rate, candidate.counted_cells))
    noun, observed = metrics.counted(candidate).removesuffix("s"), report.exclusive and not candidate.comparable
    return present(
        [
            candidate.rehearsal and label(REHEARSAL),
            observed and label("★ Solved", "★ Observed result · conditions not established as equivalent"),
            report.exclusive and report.standing.other_task_files and label("Task files differed"),
            costs and label("Lower bound", f"Lower bound · cost of {plural(costs, noun)}"),
            caches and label("Raw cached ÷ input", f"Raw cached ÷ input · cache rate of {plural(caches, noun)}"),
            metrics.has_uncounted_attempts(candidate) and label("Attempt 1", f"Attempt 1 of {candidate.attempts}"),
        ]
    )


def section(report: ReportInput) -> Section:
    candidate, links = report.candidate, report.links
    flags = Counter(flag.evidence for flag in report.run.audit.flags if flag.evidence)
    has_marks = metrics.has_uncounted_attempts(candidate)
    rows = []
    for task_id, cells in grouped(candidate.all_cells, lambda cell: cell.id).items():
        is_exclusive = task_id in report.exclusive
        for cell in cells[:1] if has_marks else cells:
            name = Text(task_name(task_id, cell.attempt), own_title(cell), href=links.trial(cell.evidence))
            entries = [name, _result(report, cell, flags[cell.evidence or ""])]
            if has_marks:
                entries.append(tuple(mark(each, links) for each in cells))
            entries += [*_figures(cell, is_exclusive=is_exclusive), _evidence(report, cell)]
            rows.append(Row(entries, "exclusive" if is_exclusive else ""))
    columns: list[Entry] = ["Task", label("Results", "Result")]
    if has_marks:
        columns.append("All attempts")
    cost = label("First-cold", "Cost", "first-cold") if metrics.cost_basis(candidate) else "Cost"
    columns += [cost, "Time", "Turns", "Cache hit rate", "Evidence" if any(row.entries[-1] for row in rows) else ""]
    table = Table(columns, rows, figures=range(len(columns) - 5, len(columns)))
    return Section("tasks", "Task results", [Labels(_labels(report)), table])
