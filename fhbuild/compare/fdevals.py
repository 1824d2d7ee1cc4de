"""fd-evals' files: reading one as a side of a comparison, and writing a run summary and a delta report."""

from collections import Counter
from pathlib import Path
from typing import Literal

from fhbuild.compare.sides import Side
from fhbuild.errors import EvidenceError
from fhbuild.evidence.files import read_object
from fhbuild.evidence.usage import known_sum
from fhbuild.harness import diff_harness_configs, label_for_model_harness, readable_config
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Cell
from fhbuild.records.values import Json, amount, count, number, storable, table, tables, text

SCORER = "verifier"
SCORE_THRESHOLD = 0.05
COST_THRESHOLD_PERCENT = 10.0
_USAGE = ("input_tokens", "output_tokens", "cost_cents")


def _usage(cell: Cell) -> Json:
    usd = cell.display_cost_usd
    return dict(zip(_USAGE, (cell.input_tokens, cell.output_tokens, None if usd is None else usd * 100), strict=True))


def task_results(side: Side) -> list[Json]:
    """The comparer would count an invalid trial as a failure and crash on a null, so both are left out."""
    if side.document is not None:
        return list(side.document["task_results"])
    return [
        {
            "task_id": cell.id,
            "task_name": cell.title or cell.id,
            "passed": cell.success,
            **{key: value for key, value in _usage(cell).items() if value is not None},
            "scorer_results": {SCORER: {"score": float(cell.success), "passed": cell.success}},
        }
        for cell in side.headline
    ]


def _result(side: Side, cell: Cell) -> Json:
    trial, score = side.trial(cell), float(cell.success)
    return {
        "task_id": cell.id,
        "task_name": cell.title or cell.id,
        "run_id": side.run_id,
        "passed": cell.success,
        "total_score": score,
        "scorer_results": [
            {"scorer_name": SCORER, "passed": cell.success, "score": score, "message": cell.status, "details": {}}
        ],
        "execution_time_ms": None if cell.duration_seconds is None else round(cell.duration_seconds * 1000),
        **_usage(cell),
        "error": None,
        "trace_id": None,
        "timestamp": trial.result.finished_at if trial else None,
    }


def run_summary(side: Side, *, dataset: str, started_at: str | None, completed_at: str | None) -> Json:
    """Of attempt 1. fd-evals writes `results` but its comparer reads `task_results`, so both are there."""
    results = [_result(side, cell) for cell in side.headline]
    passed = sum(result["passed"] for result in results)
    optional = {"model": side.shown_model, "harness_config": side.config and side.config.to_dict()}
    return {
        "run_id": side.run_id or "unknown",
        "dataset_name": dataset,
        "total_tasks": len(results),
        "passed_tasks": passed,
        "failed_tasks": len(results) - passed,
        "pass_rate": passed / len(results) * 100 if results else 0.0,
        "average_score": passed / len(results) if results else 0.0,
        **{
            f"total_{key}": known_sum(result[key] for result in results)
            for key in ("cost_cents", "input_tokens", "output_tokens", "execution_time_ms")
        },
        "results": results,
        "started_at": started_at,
        "completed_at": completed_at,
        **{key: value for key, value in optional.items() if value},
        "version": side.version or "unknown",
        "task_results": task_results(side),
    }


def _percent(delta: float, baseline: float) -> float:
    return delta / baseline * 100 if baseline > 0 else 0.0


def _status(gain: float, threshold: float = 0.0) -> str:
    return "improved" if gain > threshold else "regressed" if gain < -threshold else "unchanged"


def _score_delta(name: str, baseline: float | None, current: float | None) -> tuple[float, Json]:
    """Also unrounded, for the means."""
    if baseline is None or current is None:
        delta, status = 0.0, "new" if baseline is None else "removed"
    else:
        delta, status = current - baseline, _status(current - baseline, SCORE_THRESHOLD)
    return delta, {
        "scorer_name": name,
        "baseline_score": baseline,
        "current_score": current,
        "delta": round(delta, 4),
        "delta_percent": round(_percent(delta, baseline or 0.0), 2),
        "status": status,
    }


def _cost_delta(baseline: Json, current: Json) -> Json | None:
    """None where a cost is unknown, which fd-evals' own comparer would take for a saving of 100%."""
    if "cost_cents" not in baseline or "cost_cents" not in current:
        return None
    delta = current["cost_cents"] - baseline["cost_cents"]
    percent, tokens = _percent(delta, baseline["cost_cents"]), _USAGE[:2]
    are_counted = all(key in side for key in tokens for side in (baseline, current))
    return {
        **{f"baseline_{key}": baseline.get(key) for key in _USAGE},
        **{f"current_{key}": current.get(key) for key in _USAGE},
        "token_delta": sum(current[key] - baseline[key] for key in tokens) if are_counted else None,
        "cost_delta_cents": round(delta, 4),
        "cost_delta_percent": round(percent, 2),
        "status": _status(-percent, COST_THRESHOLD_PERCENT),
    }


def _task_delta(task_id: str, baseline: Json, current: Json) -> Json:
    """A side that lacks the task is empty."""
    scores: list[tuple[float, Json]] = []
    status = "removed" if baseline else "new"
    if baseline and current:
        old, new = (
            {name: each["score"] for name, each in side["scorer_results"].items()} for side in (baseline, current)
        )
        scores = [_score_delta(name, old.get(name), new.get(name)) for name in sorted(old.keys() | new.keys())]
        votes = Counter(score["status"] for _, score in scores)
        status = _status(current["passed"] - baseline["passed"] or votes["improved"] - votes["regressed"])
    return {
        "task_id": task_id,
        "task_name": (current or baseline)["task_name"],
        "baseline_passed": baseline.get("passed"),
        "current_passed": current.get("passed"),
        "status": status,
        "overall_score_delta": sum(delta for delta, _ in scores) / len(scores) if scores else 0.0,
        "score_deltas": [score for _, score in scores],
        "cost_delta": _cost_delta(baseline, current),
    }


def _summary(tasks: list[Json]) -> Json:
    statuses = Counter(task["status"] for task in tasks)
    shared = [task["overall_score_delta"] for task in tasks if task["status"] not in ("new", "removed")]
    costs = [task["cost_delta"] for task in tasks if task["cost_delta"]]
    old, new = (sum(cost[f"{side}_cost_cents"] for cost in costs) for side in ("baseline", "current"))
    money = {
        "baseline_cost_cents": old,
        "current_cost_cents": new,
        "cost_delta_cents": new - old,
        "cost_delta_percent": _percent(new - old, old),
    }
    return {
        "total_tasks": len(tasks),
        **{status: statuses[status] for status in ("improved", "regressed", "unchanged")},
        "new_tasks": statuses["new"],
        "removed_tasks": statuses["removed"],
        "avg_score_delta": round(sum(shared) / len(shared), 4) if shared else 0.0,
        **{key: round(value, 2) if costs else None for key, value in money.items()},
        "has_regressions": statuses["regressed"] > 0,
        "regression_rate": round(_percent(statuses["regressed"], len(tasks)), 2),
    }


def delta_report(baseline: Side, current: Side, *, created_at: str | None) -> Json:
    old, new = ({task["task_id"]: task for task in task_results(side)} for side in (baseline, current))
    tasks = [_task_delta(name, old.get(name, {}), new.get(name, {})) for name in sorted(old.keys() | new.keys())]
    sides = {"baseline": baseline, "current": current}.items()
    has_config = baseline.config or current.config
    return {
        **{f"{role}_run_id": side.run_id or "unknown" for role, side in sides},
        **{f"{role}_version": side.version or "unknown" for role, side in sides},
        "created_at": created_at,
        "summary": _summary(tasks),
        **{f"{role}_model": side.shown_model for role, side in sides},
        **{f"{role}_harness_config": side.config and side.config.to_dict() for role, side in sides},
        "harness_diff": diff_harness_configs(baseline.config, current.config).to_dict() if has_config else None,
        **{f"{role}_group_label": label_for_model_harness(side.shown_model, side.config) for role, side in sides},
        "task_deltas": [task | {"overall_score_delta": round(task["overall_score_delta"], 4)} for task in tasks],
    }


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
        cost_usd=None if cents is None else cents / 100,
        observed_cost_usd=None if cents is None else cents / 100,
    )
