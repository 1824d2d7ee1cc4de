"""An fd-evals JSON file, as a side of a comparison."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

from fhbuild.errors import EvidenceError
from fhbuild.evidence.files import read_object
from fhbuild.evidence.values import amount, count, number, storable, table, tables, text
from fhbuild.harness import readable_config
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Cell
from fhbuild.scoring.sides import Side

Json = dict[str, Any]


def read_fdevals(path: Path, role: Literal["baseline", "current"]) -> Side:
    """A run summary or the comparer's input. Of a file that holds both roles, the one asked for."""
    whole = read_object(path.resolve())
    if whole is None:
        raise EvidenceError(f"{path} does not exist; check the path")
    document = table(whole, role) or whole
    tasks = [_task(item, path) for item in tables(document.get("task_results") or document.get("results"))]
    if not tasks:
        raise EvidenceError(
            f"{path} has no task_results and no results; name an fd-evals run summary or a run's folder"
        )
    for task_id, times in Counter(task["task_id"] for task in tasks).items():
        if times > 1:
            raise EvidenceError(f"{path} has {times} results for {task_id[:80]!r}; keep one for each task")
    config = readable_config(storable(document.get("harness_config")))
    if config is None and document.get("harness_config"):
        raise EvidenceError(f"{path}: harness_config is malformed; it needs a harness_id, and a name for each tool")
    run_id, model = text(document.get("run_id")), text(document.get("model"))
    return Side(
        kind="fd-evals",
        label=config.label if config else run_id or "fd-evals run",
        all_cells=tuple(map(_cell, tasks)),
        run_id=run_id,
        version=text(document.get("version")),
        model=model,
        config=config,
        rehearsal=model == REHEARSAL,
        document={"task_results": [task for task in tasks if task["passed"] is not None]},
    )


def _task(item: Json, path: Path) -> Json:
    task_id, passed, scorers = text(item.get("task_id")), item.get("passed"), item.get("scorer_results")
    if task_id is None or not isinstance(passed, bool | None):
        raise EvidenceError(f"{path}: a result needs task_id as text and passed as true or false, not {item!r:.80}")
    named = table(scorers) or {name: each for each in tables(scorers) if (name := text(each.get("scorer_name")))}
    scores = {name: number(table(each).get("score")) for name, each in named.items()}
    usage = {
        "input_tokens": count(item.get("input_tokens")),
        "output_tokens": count(item.get("output_tokens")),
        "cost_cents": amount(item.get("cost_cents")),
    }
    return {
        "task_id": task_id,
        "task_name": text(item.get("task_name")) or task_id,
        "passed": passed,
        **{key: value for key, value in usage.items() if value is not None},
        "scorer_results": {name: {"score": score} for name, score in scores.items() if score is not None},
    }


def _cell(task: Json) -> Cell:
    passed, cents = task["passed"], task.get("cost_cents")
    return Cell(
        id=task["task_id"],
        title=task["task_name"],
        status="missing" if passed is None else "success" if passed else "failure",
        success=bool(passed),
        observed_cost_usd=None if cents is None else cents / 100,
    )
