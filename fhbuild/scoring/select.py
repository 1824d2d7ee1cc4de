"""Which try stands for each attempt at a task."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from attrs import frozen

from fhbuild.records.benchmark import Benchmark, is_same_model, model_id
from fhbuild.records.results import TrialResult


@frozen
class StandingTries:
    chosen: dict[tuple[str, int], TrialResult]
    """By task and attempt."""
    left_out: list[tuple[TrialResult, str]]
    """With the reason."""


def _why_left_out(result: TrialResult, task_ids: Collection[str], harness: str, most: int | None) -> str | None:
    label = (result.label or "").lower()
    if result.id not in task_ids:
        return "not a task of the benchmark"
    if "warm" in label or label.startswith("smoke"):
        return f"labelled {result.label}"
    if result.harness not in (None, harness):
        return f"made by {result.harness}"
    if most and result.attempt > most and not result.is_valid:
        return result.error or "invalid, and run again"
    return None


def select(
    results: Iterable[TrialResult], task_ids: Collection[str], harness: str, benchmark: Benchmark
) -> StandingTries:
    """The earliest valid try, else the latest."""
    tries, selection = defaultdict(list), StandingTries({}, [])
    for result in sorted(results, key=lambda result: (result.started_at or "", result.run_id or "")):
        if reason := _why_left_out(result, task_ids, harness, benchmark.requires.attempts):
            selection.left_out.append((result, reason))
        else:
            tries[result.id, result.attempt].append(result)
    for key, own in tries.items():
        chosen = selection.chosen[key] = next((result for result in own if result.is_valid), own[-1])
        others = (result for result in own if result is not chosen)
        selection.left_out.extend((other, other.error or "after the first valid try") for other in others)
    return selection


def distinct_models(results: Iterable[TrialResult], benchmark: Benchmark) -> list[str]:
    """One spelling of each."""
    distinct: dict[str, str] = {}
    for model in sorted({result.model for result in results if result.model}):
        name = benchmark.prices.aliases.get(model_id(model), model)
        if not any(is_same_model(name, other) for other in distinct):
            distinct[name] = model
    return list(distinct.values())
