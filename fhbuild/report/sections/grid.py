"""The Task × harness section: every result as one symbol."""

from collections.abc import Sequence

from attrs import evolve, frozen

from fhbuild.formatting import joined
from fhbuild.records.results import Cell
from fhbuild.report.cells import STATUSES, TIMED_OUT, mark
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import NO_LINKS, Links
from fhbuild.report.standing import by_pass_rate
from fhbuild.report.variant_names import grouped
from fhbuild.report.view import Entry, Labels, Row, Section, Table, Text


@frozen
class Column:
    name: str
    cells: Sequence[Cell]
    links: Links = NO_LINKS
    is_candidate: bool = False


def _square(column: Column, cells: Sequence[Cell]) -> Entry:
    """A symbol for each attempt; or their count, where they have no page to lead to."""
    if not cells:
        return Text(STATUSES["missing"][1], tone="muted", tip=joined(column.name, "missing"))
    if len(cells) > 1 and not any(cell.evidence for cell in cells):
        passes, valid = sum(cell.success for cell in cells), sum(cell.is_valid for cell in cells)
        return Text(f"{passes}/{valid}", tone="good" if 2 * passes > valid else "muted", tip=column.name)
    marks = [mark(cell, column.links, column.name) for cell in cells]
    if column.is_candidate:
        marks = [evolve(each, tone="accent") if each.tone == "good" else each for each in marks]
    return tuple(marks)


def _total(column: Column, tasks: int) -> str:
    passes = sum(cell.success for cell in column.cells)
    return f"{passes}/{sum(cell.is_valid for cell in column.cells)}" if len(column.cells) > tasks else str(passes)


def grid(columns: Sequence[Column]) -> Section | None:
    """The tasks that were passed most come first. None for a single column, which the task rows already show."""
    if len(columns) < 2:
        return None
    by_task = [grouped(column.cells, lambda cell: cell.id) for column in columns]
    task_ids = dict.fromkeys(task_id for cells in by_task for task_id in cells)
    squares = {task_id: [cells.get(task_id, ()) for cells in by_task] for task_id in task_ids}
    passes = {task_id: sum(cell.success for square in row for cell in square) for task_id, row in squares.items()}
    rows = [
        Row([Text(task_id.rpartition("/")[2], tip=task_id), *map(_square, columns, squares[task_id], strict=True)])
        for task_id in sorted(task_ids, key=lambda task_id: -passes[task_id])
    ]
    rows.append(Row([Text("Passed", tone="muted"), *(_total(column, len(task_ids)) for column in columns)]))
    names = [Text(column.name, tone="accent" if column.is_candidate else "") for column in columns]
    key = [label("Results", f"{symbol} {word}") for word, symbol, _ in STATUSES.values()]
    key.insert(2, label("Timed out", f"{TIMED_OUT} timed out"))
    table = Table(["Task", *names], rows, range(1, len(columns) + 1), "grid")
    return Section("grid", "Task × harness", [Labels(key), table])


def section(report: ReportInput) -> Section | None:
    attempts = sorted(grouped(report.candidate.all_cells, lambda cell: cell.attempt).items())
    columns = [
        Column(f"attempt {attempt}" if len(attempts) > 1 else report.name, cells, report.links, is_candidate=True)
        for attempt, cells in attempts
    ]
    if report.standing.meets_baselines:
        columns += [Column(each.label, each.all_cells) for each in sorted(report.baselines, key=by_pass_rate)]
    return grid(columns)
