"""Scores as `normalize` writes them down, and as every later stage reads them."""

import json
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from fhbuild.errors import EvidenceError
from fhbuild.formatting import plural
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
    TrialResult,
)
from fhbuild.records.tries import FORMAT_VERSION
from fhbuild.records.values import Json
from fhbuild.records.variant import Variant
from fhbuild.store.codec import decoded, encoded, in_order
from fhbuild.store.files import write_atomically
from fhbuild.store.tries import TRIAL

_TRIES, _CALLS = f"{DETAILS}/tries.json", f"{DETAILS}/calls.json"


def _write(path: Path, value: object, *, is_indented: bool = True) -> None:
    """A file that has not changed is left alone, which is far cheaper than to replace it."""
    content = encoded(value, is_indented=is_indented)
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        if file.read() == content:
            return
    write_atomically(path, content)


def _read[T](path: Path, kind: type[T]) -> T:
    try:
        return decoded(path.read_bytes(), kind)
    except FileNotFoundError:
        raise EvidenceError(f"{path} does not exist; run `normalize` for its run first") from None
    except ValueError as error:
        raise EvidenceError(f"{path} cannot be read ({error}); run `normalize` for its run again") from None


def write_trial(folder: Path, result: TrialResult) -> None:
    _write(folder / TRIAL, in_order(result))


def write_scores(folder: Path, run: ScoredRun) -> None:
    """candidate.json goes last, so that a folder that has it has the rest."""
    candidate, costs = run.candidate, run.cost_audit
    header = {"format_version": FORMAT_VERSION, "rehearsal": candidate.rehearsal}
    tries = {name: in_order(trial) | {"folder": name, "calls": ()} for name, trial in run.trials.items()}
    write_atomically(folder / DETAILS / ".gitignore", "*\n")
    _write(folder / _TRIES, tries, is_indented=False)
    _write(folder / _CALLS, {name: trial.calls for name, trial in run.trials.items()}, is_indented=False)
    _write(folder / COST_AUDIT, header | in_order(costs) | {"tasks": list(map(in_order, costs.tasks))})
    _write(folder / AUDIT, header | in_order(run.audit) | {"flags": list(map(in_order, run.audit.flags))})
    _write(folder / CANDIDATE, _candidate_document(candidate))


def _candidate_document(candidate: Candidate) -> Json:
    document: Json = in_order(candidate) | {"run": in_order(candidate.run)}
    for key in ("task_details", "later_attempts", "earlier_tries"):  # The long lists go last.
        document[key] = list(map(in_order, document.pop(key)))
    for cell in document["task_details"] + document["later_attempts"]:
        if cell["status"] == "missing":
            del cell["title"], cell["evidence"]
    return document


def read_run(variant: Variant, *, with_calls: bool = False) -> ScoredRun:
    """What `normalize` last wrote. Each try's `calls` are empty unless asked for: only its own page needs them."""
    folder = variant.folder
    tries = _read(folder / _TRIES, dict[str, ScoredTrial])
    calls = _read(folder / _CALLS, dict[str, tuple[Call, ...]]) if with_calls else {}
    return ScoredRun(
        candidate=read_candidate(folder),
        cost_audit=_read(folder / COST_AUDIT, CostAudit),
        audit=_read(folder / AUDIT, Audit),
        trials={
            name: evolve(trial, folder=variant.evidence / name, calls=calls.get(name, ()))
            for name, trial in tries.items()
        },
    )


def read_candidate(folder: Path) -> Candidate:
    return _read(folder / CANDIDATE, Candidate)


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
