"""fd-evals' run summary and delta report, with its keys, rounding and thresholds."""

from collections import Counter
from typing import Any

from fhbuild.harness import diff_harness_configs, label_for_model_harness
from fhbuild.records.results import Cell
from fhbuild.scoring.sides import Side
from fhbuild.scoring.usage import known_sum

Json = dict[str, Any]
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
