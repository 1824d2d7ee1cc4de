"""Scores that `normalize` has written down."""

import json
from pathlib import Path

from fhbuild.errors import EvidenceError
from fhbuild.records.results import AUDIT, CANDIDATE, Audit, Candidate
from fhbuild.store.files import read_record


def read_candidate(folder: Path) -> Candidate:
    if not (folder / CANDIDATE).is_file():
        raise EvidenceError(f"{folder} has no {CANDIDATE}; run `normalize` for it first")
    return read_record(folder / CANDIDATE, Candidate)


def read_audit(folder: Path) -> Audit:
    return read_record(folder / AUDIT, Audit)


def audit_lines(folder: Path, limit: int) -> list[str]:
    """For a terminal, with at most `limit` flags. They quote what agents wrote, control characters and all."""
    audit = json.loads((folder / AUDIT).read_bytes())  # Untyped, since a command with nothing to do prints them too.
    flags = audit["flags"]
    if not flags:
        return []
    reach = f"passes could be {audit['passes_low']} to {audit['passes_high']} of {audit['cells']}"
    effect = reach if audit["cells_in_doubt"] else "none could move the score"
    lines = [f"Audit: {len(flags)} flag{'s' * (len(flags) > 1)}; {effect}"]
    for flag in flags[:limit]:
        attempt = f" (attempt {flag['attempt']})" if flag["attempt"] != 1 else ""
        where = f"{flag['task']}{attempt}: " if flag["task"] else ""
        quote = f"{flag['file']}: {flag['quote']}" if flag["task"] and flag["kind"] == "unreadable" else flag["quote"]
        lines.append(f"  {where}{flag['summary']}: {quote}")
    if len(flags) > limit:
        lines.append(f"  and {len(flags) - limit} more in {AUDIT}")
    return lines
