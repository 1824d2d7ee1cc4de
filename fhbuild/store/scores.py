"""Scores as `normalize` writes them down, and as every later stage reads them."""

import json
from pathlib import Path
from typing import Any

from attrs import evolve

from fhbuild.errors import EvidenceError
from fhbuild.formatting import plural
from fhbuild.records.convert import unstructure
from fhbuild.records.ledger import Call
from fhbuild.records.results import (
    AUDIT,
    CANDIDATE,
    COST_AUDIT,
    DETAILS,
    Audit,
    Candidate,
    CostAudit,
    ScoredRun,
    ScoredTrial,
)
from fhbuild.records.variant import Variant
from fhbuild.store.files import read_record, write_atomically, write_json

_TRIES, _CALLS = f"{DETAILS}/tries.json", f"{DETAILS}/calls.json"


def write_scores(folder: Path, run: ScoredRun) -> None:
    """candidate.json goes last, so that a folder that has it has the rest."""
    tries = {name: evolve(trial, folder=Path(name), calls=()) for name, trial in run.trials.items()}
    write_atomically(folder / DETAILS / ".gitignore", "*\n")
    write_atomically(folder / _TRIES, json.dumps(unstructure(tries)))
    write_atomically(folder / _CALLS, json.dumps(unstructure({name: each.calls for name, each in run.trials.items()})))
    write_json(folder / COST_AUDIT, run.cost_audit)
    write_json(folder / AUDIT, run.audit)
    write_json(folder / CANDIDATE, _candidate_document(run.candidate))


def _candidate_document(candidate: Candidate) -> dict[str, Any]:
    document: dict[str, Any] = unstructure(candidate)
    for key in ("task_details", "later_attempts", "earlier_tries"):  # The long lists go last.
        document[key] = document.pop(key)
    for cell in document["task_details"] + document["later_attempts"]:
        if cell["status"] == "missing":
            del cell["title"], cell["evidence"]
    return document


def read_run(variant: Variant, *, with_calls: bool = False) -> ScoredRun:
    """What `normalize` last wrote. Each try's `calls` are empty unless asked for: only its own page needs them."""
    folder = variant.folder
    if not (folder / _TRIES).is_file():
        raise EvidenceError(f"{folder} has no {_TRIES}; run `normalize` for it first")
    tries = read_record(folder / _TRIES, dict[str, ScoredTrial])
    calls = read_record(folder / _CALLS, dict[str, tuple[Call, ...]]) if with_calls else {}
    return ScoredRun(
        candidate=read_candidate(folder),
        cost_audit=read_record(folder / COST_AUDIT, CostAudit),
        audit=read_audit(folder),
        trials={
            name: evolve(trial, folder=variant.evidence / name, calls=calls.get(name, ()))
            for name, trial in tries.items()
        },
    )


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
    lines = [f"Audit: {plural(len(flags), 'flag')}; {effect}"]
    for flag in flags[:limit]:
        attempt = f" (attempt {flag['attempt']})" if flag["attempt"] != 1 else ""
        where = f"{flag['task']}{attempt}: " if flag["task"] else ""
        quote = f"{flag['file']}: {flag['quote']}" if flag["task"] and flag["kind"] == "unreadable" else flag["quote"]
        lines.append(f"  {where}{flag['summary']}: {quote}")
    if len(flags) > limit:
        lines.append(f"  and {len(flags) - limit} more in {AUDIT}")
    return lines
