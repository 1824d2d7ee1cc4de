"""Job folders, as Harbor, Pier and the built-in runner write them."""

import os
import re
from pathlib import Path
from typing import Any

from attrs import frozen

from fhbuild.evidence.files import entries, is_folder, may_exist, read_ends, read_object, subfolders
from fhbuild.evidence.native import inclusive
from fhbuild.evidence.usage import added, known_sum
from fhbuild.records.ledger import Usage
from fhbuild.records.values import Json, amount, number, seconds_between, storable, table, tables, text

RESULT = "result.json"
TRIAL_PARTS = {"agent", "verifier", "artifacts", "steps", "trial.log"}
_MAX_DEPTH = 6
_RAISED = re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception))\b:? ?(.*)", re.MULTILINE)


@frozen(kw_only=True)
class RunnerResult:
    """A `result.json`. A job's summary has the same name, and gives nothing here but its times."""

    path: Path
    is_summary: bool
    task_id: str | None
    harness: str | None
    version: str | None
    model: str | None
    """As `agent_info` has it."""
    configured_model: str | None
    provider: str | None
    totals: Usage
    reported_cost_usd: float | None
    reward: float | None
    rewards: dict[str, float]
    exception: dict[str, Any] | None
    is_exception_elsewhere: bool
    """It was recorded for a step or in exception.txt, and not for the trial."""
    started_at: str | None
    finished_at: str | None
    agent_started_at: str | None
    agent_seconds: float | None
    verifier_started_at: str | None
    verifier_seconds: float | None

    @property
    def averaged_rewards(self) -> dict[str, float]:
        """Those that `reward` is the mean of, for want of one by that name."""
        return {} if "reward" in self.rewards else self.rewards


def trial_folders(folder: Path, depth: int = _MAX_DEPTH) -> list[Path]:
    """Finished or not. Nothing inside one is searched: an agent may call any file result.json."""
    found = entries(folder)
    names = {entry.name for entry in found}
    if names & TRIAL_PARTS:
        return [folder]
    below = (folder / entry.name for entry in found if depth and entry.is_dir(follow_symlinks=False))
    inner = [trial for child in below for trial in trial_folders(child, depth - 1)]
    return inner or ([folder] if has_result(folder) else [])


def has_result(folder: Path) -> bool:
    return may_exist(f"{folder}/{RESULT}")


def part_folders(trial: Path, name: str) -> list[Path]:
    """`agent` or `verifier`, of the trial and of each of its steps."""
    steps = subfolders(trial / "steps") if is_folder(f"{trial}/steps") else []
    return list(filter(is_folder, (folder / name for folder in (trial, *steps))))


def reward_of(rewards: dict[str, Any]) -> float | None:
    """The one called `reward`, else the mean."""
    known = _scores(rewards)
    return known.get("reward", sum(known.values()) / len(known)) if known else None


def _scores(rewards: dict[str, Any]) -> dict[str, float]:
    return {name: found for name, value in rewards.items() if (found := _score(value)) is not None}


def _score(value: object) -> float | None:
    return float(value) if isinstance(value, bool) else number(value)


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def _task_id(document: dict[str, Any]) -> str | None:
    name, source = text(document.get("task_name")), text(document.get("source"))
    return f"{source.partition('/')[0]}/{name}" if name and source and "/" not in name else name


def _exception_elsewhere(folder: Path, steps: list[Json]) -> Json | None:
    for step in steps:
        if exception := table(step, "exception_info"):
            return exception
    if not os.path.isfile(path := f"{folder}/exception.txt") or os.path.islink(path):
        return None
    raised = _RAISED.findall(read_ends(Path(path), 2**14))
    return {"exception_type": raised[-1][0], "exception_message": raised[-1][1]} if raised else None


def _seconds(timings: list[Json]) -> float | None:
    return known_sum(seconds_between(timing["started_at"], timing.get("finished_at")) for timing in timings)


def read_result(folder: Path) -> RunnerResult | None:
    path = folder / RESULT
    document = read_object(path)
    if document is None:
        return None
    parts = [document, *tables(document.get("step_results"))]
    agents = [table(part, "agent_result") for part in parts]
    runs, checks = (
        [timing for part in parts if text((timing := table(part, phase)).get("started_at"))]
        for phase in ("agent_execution", "verifier")
    )
    rewards, own_exception = table(document, "verifier_result", "rewards"), table(document, "exception_info")
    exception = own_exception or _exception_elsewhere(folder, parts[1:])
    about, model = table(document, "agent_info"), table(document, "agent_info", "model_info")
    tokens = ("n_input_tokens", "n_cache_tokens", "n_output_tokens", "n_cache_write_tokens")
    return RunnerResult(
        path=path,
        is_summary="n_total_trials" in document or ("stats" in document and "task_name" not in document),
        task_id=_task_id(document),
        harness=text(about.get("name")),
        version=text(about.get("version")),
        model=text(model.get("name")),
        configured_model=text(table(document, "config", "agent").get("model_name")),
        provider=text(model.get("provider")),
        totals=added(inclusive(*map(agent.get, tokens)) for agent in agents),
        reported_cost_usd=_first(
            known_sum(amount(agent.get("cost_usd")) for agent in agents),
            *(amount(document.get(key)) for key in ("total_cost_usd", "total_cost", "cost_usd")),
        ),
        reward=_first(
            reward_of(rewards),
            *(_score(document.get(key)) for key in ("resolved", "is_resolved", "reward", "passed")),
        ),
        rewards=_scores(rewards),
        exception=storable(exception) or None,
        is_exception_elsewhere=bool(exception and not own_exception),
        started_at=text(document.get("started_at")),
        finished_at=text(document.get("finished_at")),
        agent_started_at=runs[0]["started_at"] if runs else None,
        agent_seconds=_seconds(runs),
        verifier_started_at=checks[-1]["started_at"] if checks else None,
        verifier_seconds=_seconds(checks),
    )
