"""The audit's flags, and how far they could move the score."""

from collections.abc import Sequence

from fhbuild.formatting import joined, percent, plural, shortened
from fhbuild.records.results import AUDIT, Audit, Flag
from fhbuild.report.links import Links
from fhbuild.report.tasks import task_name
from fhbuild.report.view import Entry, Labels, Row, Section, Table, Text

_MOST_FLAGS = 60


def _row(flag: Flag, links: Links, with_tasks: bool) -> Row:
    where = Text(task_name(flag.task, flag.attempt), href=links.trial(flag.evidence)) if flag.task else "Whole run"
    summary = Text(flag.summary, note="Outcome in doubt" * flag.moves_score, tone="warn" if flag.moves_score else "")
    quote = Text(shortened(flag.quote, 400), note=(flag.file or "").rpartition("/")[2], tone="code")
    return Row([where, summary, quote][not with_tasks :])


def flag_table(flags: Sequence[Flag], links: Links, *, with_tasks: bool = True) -> Table:
    ordered = sorted(flags, key=lambda flag: (not flag.moves_score, flag.task is not None))
    rows = [_row(flag, links, with_tasks) for flag in ordered[:_MOST_FLAGS]]
    if len(flags) > _MOST_FLAGS:
        rows.append(Row([f"{plural(len(flags) - _MOST_FLAGS, 'more flag')} in {AUDIT}"], "heading"))
    return Table(["Task", "Flag", "Evidence"][not with_tasks :], rows)


def score_range(audit: Audit) -> str:
    rates = f"{percent(audit.pass_rate_low)} to {percent(audit.pass_rate_high)}"
    return joined(f"Passes could be {audit.passes_low} to {audit.passes_high} of {audit.cells}", rates)


def audit_section(audit: Audit, links: Links) -> Section:
    if not audit.flags:
        return Section("audit", "Audit", [Labels(["No flags"])])
    reach = Text(score_range(audit), tone="warn") if audit.cells_in_doubt else "None could move the score"
    labels: list[Entry] = [plural(len(audit.flags), "flag"), reach, "Official score unchanged"]
    return Section("audit", "Audit", [Labels(labels), flag_table(audit.flags, links)])
