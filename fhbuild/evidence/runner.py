"""Job folders, as Harbor, Pier and the built-in runner write them."""

import os
from pathlib import Path
from typing import Any

from attrs import frozen

from fhbuild.evidence.files import entries, is_folder, read_object, subfolders
from fhbuild.evidence.native import inclusive
from fhbuild.evidence.usage import added, known_sum
from fhbuild.records.ledger import Usage
from fhbuild.records.values import amount, number, seconds_between, storable, table, tables, text

RESULT = "result.json"
_TRIAL_PARTS = {"agent", "verifier", "artifacts", "steps", "trial.log"}
_MAX_DEPTH = 6


@frozen(kw_only=True)
class RunnerResult:
    """A `result.json`. A job's summary has the same name, and gives nothing here but its times."""

    path: Path
    is_summary: bool
    task_id: str | None
    harness: str | None
    version: str | None
    model: str | None
    provider: str | None
    totals: Usage
    reported_cost_usd: float | None
    reward: float | None
    exception: dict[str, Any] | None
    started_at: str | None
    finished_at: str | None
    agent_started_at: str | None
    agent_seconds: float | None
    verifier_started_at: str | None


def trial_folders(folder: Path, depth: int = _MAX_DEPTH) -> list[Path]:
    """Finished or not. Nothing inside one is searched: an agent may call any file result.json."""
    found = entries(folder)
    names = {entry.name for entry in found}
    if names & _TRIAL_PARTS:
        return [folder]
    below = (folder / entry.name for entry in found if depth and entry.is_dir(follow_symlinks=False))
    inner = [trial for child in below for trial in trial_folders(child, depth - 1)]
    return inner or ([folder] if RESULT in names else [])


def has_result(folder: Path) -> bool:
    return os.path.lexists(folder / RESULT)


def part_folders(trial: Path, name: str) -> list[Path]:
    """`agent` or `verifier`, of the trial and of each of its steps."""
    steps = subfolders(trial / "steps") if is_folder(trial / "steps") else []
    return [folder / name for folder in (trial, *steps) if is_folder(folder / name)]


def reward_of(rewards: dict[str, Any]) -> float | None:
    """The one called `reward`, else the mean."""
    known = {name: found for name, value in rewards.items() if (found := _score(value)) is not None}
    return known.get("reward", sum(known.values()) / len(known)) if known else None


def _score(value: object) -> float | None:
    return float(value) if isinstance(value, bool) else number(value)


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def _task_id(document: dict[str, Any]) -> str | None:
    name, source = text(document.get("task_name")), text(document.get("source"))
    return f"{source.partition('/')[0]}/{name}" if name and source and "/" not in name else name


def read_result(folder: Path) -> RunnerResult | None:
    document = read_object(folder / RESULT)
    if document is None:
        return None
    parts = [document, *tables(document.get("step_results"))]
    agents = [table(part, "agent_result") for part in parts]
    runs = [run for part in parts if text((run := table(part, "agent_execution")).get("started_at"))]
    about, model = table(document, "agent_info"), table(document, "agent_info", "model_info")
    tokens = ("n_input_tokens", "n_cache_tokens", "n_output_tokens", "n_cache_write_tokens")
    return RunnerResult(
        path=folder / RESULT,
        is_summary="n_total_trials" in document or ("stats" in document and "task_name" not in document),
        task_id=_task_id(document),
        harness=text(about.get("name")),
        version=text(about.get("version")),
        model=text(model.get("name")),
        provider=text(model.get("provider")),
        totals=added(inclusive(*map(agent.get, tokens)) for agent in agents),
        reported_cost_usd=_first(
            known_sum(amount(agent.get("cost_usd")) for agent in agents),
            *(amount(document.get(key)) for key in ("total_cost_usd", "total_cost", "cost_usd")),
        ),
        reward=_first(
            reward_of(table(document, "verifier_result", "rewards")),
            *(_score(document.get(key)) for key in ("resolved", "is_resolved", "reward", "passed")),
        ),
        exception=storable(table(document, "exception_info")) or None,
        started_at=text(document.get("started_at")),
        finished_at=text(document.get("finished_at")),
        agent_started_at=runs[0]["started_at"] if runs else None,
        agent_seconds=known_sum(seconds_between(run["started_at"], run.get("finished_at")) for run in runs),
        verifier_started_at=text(table(document, "verifier").get("started_at")),
    )
