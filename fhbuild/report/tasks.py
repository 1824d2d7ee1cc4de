"""The task rows and the task × harness grid."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from attrs import frozen

from fhbuild.formatting import NOT_RECORDED, dollars, elapsed, joined, number, percent, plural, shortened
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Candidate, Cell, ScoredRun, Status
from fhbuild.report.calls import denied_tools
from fhbuild.report.links import NO_LINKS, Links
from fhbuild.report.view import Block, Entry, Labels, Row, Section, Table, Text, Tone

_STATUSES: dict[Status, tuple[str, str, Tone]] = {
    "success": ("pass", "✓", "good"),
    "failure": ("failure", "✗", "bad"),
    "infra_invalid": ("invalid", "!", "warn"),
    "missing": ("missing", "–", "muted"),
}


def outcome(status: Status, note: str = "", href: str | None = None) -> Text:
    word, _, tone = _STATUSES[status]
    return Text(word, note=note, tone=tone, href=href)


def task_name(task_id: str, attempt: int = 1) -> str:
    return shortened(task_id, 80) + (f" · attempt {attempt}" if attempt != 1 else "")


def own_title(cell: Cell) -> str:
    """Empty unless it says more than the id."""
    return "" if cell.title in (cell.id, cell.id.rpartition("/")[2]) else cell.title or ""


def _measured(shown: str, unknown: str) -> Entry:
    return shown or Text(unknown, tone="muted")


def cell_cost(cell: Cell) -> Entry:
    return _measured(dollars(cell.display_cost_usd, ""), "Usage not recorded")


def cell_cache(cell: Cell) -> Entry:
    rate = cell.observed_raw_cache_rate if cell.cache_hit_rate_normalized is None else cell.cache_hit_rate_normalized
    return _measured(percent(rate, ""), "Cache usage not recorded")


def _remarks(cell: Cell, run: ScoredRun, flags: Mapping[str | None, int]) -> str:
    trial = run.trials.get(str(cell.evidence))
    denied = ", ".join(denied_tools(trial)) if trial and not cell.success else ""
    flagged = flags.get(cell.evidence)
    return joined(denied and shortened(f"Denied {denied}", 40), flagged and plural(flagged, "flag"))


def _row(cell: Cell, remarks: str, badge: str, links: Links) -> Row:
    task = Text(task_name(cell.id), note=shortened(own_title(cell), 60), href=links.trial(cell.evidence))
    if cell.status == "missing":
        return Row([task, outcome(cell.status), *[Text("Not run", tone="muted")] * 4, ""])
    time = elapsed(cell.duration_seconds, "")
    entries = [
        task,
        Text(badge, note=remarks, tone="badge") if badge else outcome(cell.status, remarks),
        cell_cost(cell),
        Text(time, tone="strong") if badge and time else _measured(time, NOT_RECORDED),
        _measured(number(cell.turns, ""), NOT_RECORDED),
        cell_cache(cell),
        Text("evidence", tone="muted", href=href) if (href := links.evidence(cell.evidence)) else "",
    ]
    return Row(entries, "exclusive" if badge else "")


def partial_cells(candidate: Candidate) -> tuple[list[str], list[str]]:
    """The tasks whose cost, and whose cache rate, is the observed one."""
    cells = candidate.task_details
    return (
        [cell.id for cell in cells if cell.cost_first_cold_usd is None and cell.observed_cost_usd is not None],
        [
            cell.id
            for cell in cells
            if cell.cache_hit_rate_normalized is None and cell.observed_raw_cache_rate is not None
        ],
    )


def task_results(run: ScoredRun, exclusive: Collection[str], baselines: int, links: Links) -> Section:
    candidate, badge = run.candidate, f"★ Solved · 0/{baselines} baselines passed"
    flags: dict[str | None, int] = defaultdict(int)
    for flag in run.audit.flags:
        flags[flag.evidence] += flag.evidence is not None
    rows = [
        _row(cell, _remarks(cell, run, flags), badge * (cell.id in exclusive), links) for cell in candidate.task_details
    ]
    costs, caches = partial_cells(candidate)
    labels = [
        candidate.rehearsal and REHEARSAL,
        exclusive and not candidate.comparable and "★ Observed result · conditions not established as equivalent",
        costs and f"Lower bound · cost of {plural(len(costs), 'task')}",
        caches and f"Raw cached ÷ input · cache rate of {plural(len(caches), 'task')}",
        candidate.attempts > 1 and f"Attempt 1 of {candidate.attempts}",
    ]
    columns = ["Task", "Result", "Cost", "Time", "Turns", "Cache hit rate", "Evidence" if links.evidence_root else ""]
    table = Table(columns, rows, figures=range(2, 7))
    return Section("tasks", "Task results", [Labels([str(label) for label in labels if label]), table])


@frozen
class Column:
    name: str
    cells: Sequence[Cell]
    links: Links = NO_LINKS
    is_candidate: bool = False


def attempt_columns(candidate: Candidate, links: Links) -> list[Column]:
    by_attempt = defaultdict(list)
    for cell in candidate.all_cells:
        by_attempt[cell.attempt].append(cell)
    name = shortened(candidate.label, 30)
    return [
        Column(joined(name, len(by_attempt) > 1 and f"attempt {attempt}"), cells, links, is_candidate=True)
        for attempt, cells in sorted(by_attempt.items())
    ]


def _square(column: Column, cell: Cell | None) -> Text:
    word, symbol, tone = _STATUSES[cell.status if cell else "missing"]
    tone = "accent" if tone == "good" and column.is_candidate else "muted" if tone == "bad" else tone
    tip = joined(column.name, word, cell and dollars(cell.display_cost_usd, ""))
    return Text(symbol, tone=tone, tip=tip, href=column.links.trial(cell.evidence) if cell else None)


def grid(columns: Sequence[Column]) -> Section | None:
    """The tasks that most columns passed come first. None for a single column, which the task rows already show."""
    if len(columns) < 2:
        return None
    lookups = [{cell.id: cell for cell in column.cells} for column in columns]
    task_ids = dict.fromkeys(cell.id for column in columns for cell in column.cells)
    cells = {task_id: [lookup.get(task_id) for lookup in lookups] for task_id in task_ids}
    passes = {task_id: sum(cell.success for cell in row if cell) for task_id, row in cells.items()}
    rows = [
        Row([Text(shortened(task_id.rpartition("/")[2], 50), tip=task_id), *map(_square, columns, cells[task_id])])
        for task_id in sorted(task_ids, key=lambda task_id: -passes[task_id])
    ]
    rows.append(Row([Text("Passed", tone="muted"), *(str(sum(c.success for c in column.cells)) for column in columns)]))
    names = [Text(shortened(column.name, 44), tone="accent" if column.is_candidate else "") for column in columns]
    key = [f"{symbol} {word}" for word, symbol, _ in _STATUSES.values()]
    blocks: list[Block] = [Labels(key), Table(["Task", *names], rows, range(1, len(columns) + 1), "grid")]
    return Section("grid", "Task × harness", blocks)
