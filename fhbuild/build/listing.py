"""`ls`: what can be chosen, and what has been run."""

import textwrap
from pathlib import Path

from fhbuild.build.session import Invocation
from fhbuild.config.files import GROUPS, choices
from fhbuild.formatting import joined, printable, shown
from fhbuild.records.convert import json_line
from fhbuild.report.history import PastRun, read_history

_WIDTH = 100


def _commit(run: PastRun) -> str:
    if run.commit is None:
        return ""
    return f"{run.commit[:8]}+dirty" if run.is_dirty else run.commit[:8]


def ls(invocation: Invocation) -> None:
    settings = invocation.settings
    runs = read_history(settings.out)
    if settings.format == "json":
        for run in runs:
            print(json_line(run))
        return
    for group in GROUPS:
        listed, indent = printable(" ".join(choices(group, Path.cwd()))), f"{group + '=':<12}"
        print(textwrap.fill(listed, _WIDTH, initial_indent=indent, subsequent_indent=" " * 12, break_on_hyphens=False))
    print(
        f"\nRuns in {shown(settings.out)}, oldest first:" if runs else f"\nThere are no runs in {shown(settings.out)}."
    )
    commit_width = max((len(_commit(run)) for run in runs), default=0)
    for run in runs:
        date = (run.started_at or "")[:16].replace("T", " ")
        columns = (f"{date:<16}", run.variant_id, _commit(run).ljust(commit_width), joined(run.label, *run.settings))
        print(printable(f"  {'  '.join(filter(None, columns))}: {run.score.text if run.score else 'not scored yet'}"))
