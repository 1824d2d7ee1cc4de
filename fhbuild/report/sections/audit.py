"""The Audit section: the flags, and how far they could move the score."""

from collections.abc import Callable, Sequence

from fhbuild.formatting import joined, percent, plural, shortened
from fhbuild.records.results import AUDIT, Flag
from fhbuild.report.cells import task_name
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.view import Entry, Labels, Row, Section, Table, Text, heading_row

_MOST_FLAGS = 60


def flag_entries(flag: Flag) -> list[Entry]:
    summary = Text(flag.summary, "Outcome in doubt", "warn") if flag.moves_score else Text(flag.summary)
    return [summary, Text(shortened(flag.quote, 400), (flag.file or "").rpartition("/")[2], "code")]


def flag_rows(flags: Sequence[Flag], entries: Callable[[Flag], list[Entry]] = flag_entries) -> list[Row]:
    """Those that could move the score come first."""
    ordered = sorted(flags, key=lambda flag: (not flag.moves_score, flag.task is not None))
    rows = [Row(entries(flag)) for flag in ordered[:_MOST_FLAGS]]
    if len(flags) > _MOST_FLAGS:
        rows.append(heading_row(f"{plural(len(flags) - _MOST_FLAGS, 'more flag')} in {AUDIT}"))
    return rows


def section(report: ReportInput) -> Section:
    audit = report.run.audit
    if not audit.flags:
        return Section("audit", "Audit", [Labels([label("Audit", "No flags")])])

    def with_task(flag: Flag) -> list[Entry]:
        task = flag.task and Text(task_name(flag.task, flag.attempt), href=report.links.trial(flag.evidence))
        return [task or "Whole run", *flag_entries(flag)]

    reach = label("Audit", "None could move the score")
    if audit.cells_in_doubt:
        passes = f"Passes could be {audit.passes_low} to {audit.passes_high} of {audit.cells}"
        rates = f"{percent(audit.pass_rate_low)} to {percent(audit.pass_rate_high)}"
        reach = label("Audit", joined(passes, rates), tone="warn")
    labels = [label("Audit", plural(len(audit.flags), "flag")), reach, label("Audit", "Official score unchanged")]
    table = Table(["Task", "Flag", "Evidence"], flag_rows(audit.flags, with_task))
    return Section("audit", "Audit", [Labels(labels), table])
