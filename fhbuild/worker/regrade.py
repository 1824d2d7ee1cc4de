"""Completing a regrade's evidence: its runner gave the grade, and the source try has all that the agent did."""

import json
import shutil
from pathlib import Path

from attrs import evolve

from fhbuild.records.ledger import EGRESS_LOG, LEDGER
from fhbuild.records.tries import COMPLETION, TRANSCRIPT, Completion
from fhbuild.store.files import read_record, remove_tree, write_json

_AGENTS_EXCEPTIONS = ("AgentTimeoutError", "NonZeroAgentExitCodeError")
_OF_THE_WORK = ("started_at", "finished_at", "agent_setup", "agent_execution", "agent_result", "agent_info")
"""A regraded trial takes as long as the trial did."""
_SEEN_BY_THE_VERIFIER = ("shadowed_module", "foreign_reward")


def _replace(source: Path, target: Path) -> None:
    remove_tree(target)
    if source.is_dir():
        shutil.copytree(source, target)
    elif source.exists():
        shutil.copyfile(source, target)


def _merge_results(source: Path, target: Path) -> None:
    work, grade = (json.loads(path.read_bytes()) for path in (source, target))
    grade |= {key: work.get(key) for key in _OF_THE_WORK}
    if (work.get("exception_info") or {}).get("exception_type") in _AGENTS_EXCEPTIONS:
        grade["exception_info"] = work["exception_info"]
    write_json(target, grade)
    for name in ("agent", "planted"):
        _replace(source.with_name(name), target.with_name(name))


def carry_over(source: Path, evidence: Path, completion: Completion) -> Completion:
    """A regrade that did not finish takes nothing, since it must not look as if it had cost anything."""
    results = [next(iter(folder.glob("jobs/*/*/result.json")), None) for folder in (source, evidence)]
    if completion.abort or results[0] is None or results[1] is None:
        return completion
    _merge_results(results[0], results[1])
    for name in (LEDGER, TRANSCRIPT, "manifest.json"):
        _replace(source / name, evidence / name)
    lines = (source / EGRESS_LOG).read_bytes().splitlines(keepends=True)
    agents = b"".join(line for line in lines if b'"phase":"agent"' in line)
    (evidence / EGRESS_LOG).write_bytes(agents + (evidence / EGRESS_LOG).read_bytes())
    before = read_record(source / COMPLETION, Completion)
    observed = (each for each in before.observations if each.kind not in _SEEN_BY_THE_VERIFIER)
    return evolve(
        completion,
        agent_started_at=before.agent_started_at,
        translator=before.translator,
        paused_seconds=before.paused_seconds,
        observations=(*observed, *completion.observations),
    )
