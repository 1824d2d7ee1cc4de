"""What trials are expected to cost and to take."""

import heapq
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from statistics import median

from attrs import astuple, frozen

from fhbuild.records.identity import conditions_key
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.values import Json, amount, as_text, table, tables
from fhbuild.store.runs import RunRecord, stored_runs
from fhbuild.store.tries import TRIAL, is_recorded_valid

Samples = dict[str, list[float]]
_TRY_FOLDERS = ("trials/*", "attempts/*/*")


@frozen
class Range:
    low: float
    expected: float
    high: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Range:
        """The samples' median and extremes; at least half to double, since a few samples show little spread."""
        middle = median(samples)
        return cls(min(*samples, middle / 2), middle, max(*samples, middle * 2))


@frozen(kw_only=True)
class Estimate:
    usd: Range | None
    seconds: Range | None
    unknown_trials: int
    """Trials with no figure to go by; `usd` leaves them out."""


FREE = Range(0.0, 0.0, 0.0)


class Estimator:
    """Goes by this harness's runs in the workspace, else the published baselines, else other harnesses' runs."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._cells: dict[Path, list[Json]] = {}
        self._floors: dict[str, dict[str, float]] = {}
        self._sources: dict[tuple[object, ...], list[Samples]] = {}

    @cached_property
    def _runs(self) -> dict[Path, RunRecord]:
        return stored_runs(self._out)

    def _valid_cells(self, run: Path) -> list[Json]:
        if run not in self._cells:
            try:
                details = tables(table(json.loads((run / "candidate.json").read_bytes())).get("task_details"))
            except OSError, ValueError:
                details = []  # Not normalized yet, so it has no figures to offer.
            self._cells[run] = [cell for cell in details if cell.get("status") in ("success", "failure")]
        return self._cells[run]

    def _history(self, runs: Iterable[Path], key: str) -> Samples:
        samples: Samples = defaultdict(list)
        for cell in (cell for run in runs for cell in self._valid_cells(run)):
            if (value := amount(cell.get(key))) is not None:
                samples[as_text(cell.get("id"))].append(value)
        return samples

    def _range(self, manifest: Manifest, task: TaskRef, key: str, published_key: str) -> Range | None:
        provider, harness = manifest.provider, manifest.harness.name
        model = provider.model.rpartition("/")[2].lower()
        like = [
            (run, record.harness)
            for run, record in self._runs.items()
            if (record.rehearsal, record.model.rpartition("/")[2].lower()) == (provider.is_rehearsal, model)
        ]
        sources: tuple[Callable[[], Samples], ...] = (
            lambda: self._history((run for run, name in like if name == harness), key),
            lambda: {} if provider.is_rehearsal else _published(manifest, published_key),
            lambda: self._history((run for run, _ in like), key),
        )
        read = self._sources.setdefault((harness, model, provider.is_rehearsal, manifest.benchmark.baselines, key), [])
        for index, source in enumerate(sources):
            if index == len(read):
                read.append(source())
            if samples := read[index].get(task.id):
                return Range.of(samples)
        return None

    def _cut_short(self, manifest: Manifest) -> dict[str, float]:
        """By task, the most that a try under these conditions had spent when the budget ended it."""
        key = conditions_key(manifest)
        if key not in self._floors:
            floors = self._floors[key] = {}
            runs = (run for run, record in self._runs.items() if record.conditions_key == key)
            for path in (path for run in runs for home in _TRY_FOLDERS for path in run.glob(f"{home}/{TRIAL}")):
                if not is_recorded_valid(str(path.parent)):
                    with suppress(OSError, ValueError, KeyError):  # It is derived, and may be stale or edited.
                        result = json.loads(path.read_bytes())
                        if table(result, "abort").get("kind") == "budget":
                            task, spent = as_text(result["id"]), amount(result["observed_cost_usd"])
                            floors[task] = max(floors.get(task, 0), spent or 0)
        return self._floors[key]

    def usual_usd(self, manifest: Manifest, task: TaskRef) -> Range | None:
        if manifest.provider.is_rehearsal:
            return FREE
        found, cap = self._range(manifest, task, "cost_usd", "cost_per_task"), manifest.limits.trial_usd
        if found is None or cap is None:
            return found
        return Range(min(found.low, cap), min(found.expected, cap), min(found.high, cap))

    def least_usd(self, manifest: Manifest, task: TaskRef) -> float:
        return 0.0 if manifest.provider.is_rehearsal else self._cut_short(manifest).get(task.id, 0.0)

    def usd(self, manifest: Manifest, task: TaskRef) -> Range | None:
        """The usual cost, raised to what a try had spent when a budget ended it."""
        usual, least = self.usual_usd(manifest, task), self.least_usd(manifest, task)
        if not least:
            return usual
        at_least = Range(least, least, 2 * least)
        return Range(*map(max, astuple(at_least), astuple(usual or at_least), strict=True))

    def seconds(self, manifest: Manifest, task: TaskRef) -> Range | None:
        return self._range(manifest, task, "duration_seconds", "time_per_task")

    def total(self, trials: Sequence[tuple[Manifest, TaskRef]], slots: int = 1) -> Estimate:
        distinct = {(id(manifest), task.id): (manifest, task) for manifest, task in trials}
        ranges = {key: (self.usd(*trial), self.seconds(*trial)) for key, trial in distinct.items()}
        each = [ranges[id(manifest), task.id] for manifest, task in trials]
        costs, times = [usd for usd, _ in each if usd], [seconds for _, seconds in each if seconds]
        bounds = ("low", "expected", "high")
        usd = Range(*(sum((getattr(cost, bound) for cost in costs), 0.0) for bound in bounds))
        seconds = Range(*(wall_seconds([getattr(time, bound) for time in times], slots) for bound in bounds))
        return Estimate(
            usd=usd if costs or not trials else None,
            seconds=seconds if len(times) == len(trials) else None,
            unknown_trials=len(trials) - len(costs),
        )


def wall_seconds(durations: Sequence[float], slots: int) -> float:
    """With the longest started first, as the scheduler does."""
    ends = [0.0] * slots
    for duration in sorted(durations, reverse=True):
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def _published(manifest: Manifest, figure: str) -> Samples:
    """Each task's published trials; or, where only boards are published, each harness's mean for every task."""
    from fhbuild.scoring.baselines import read_baselines
    from fhbuild.scoring.boards import published_means

    benchmark, model = manifest.benchmark, manifest.provider.model
    samples: Samples = defaultdict(list)
    for baseline in read_baselines(benchmark, model):
        for cell in baseline.counted_cells:
            if (value := cell.complete_cost_usd if figure == "cost_per_task" else cell.duration_seconds) is not None:
                samples[cell.id].append(value)
    return samples or dict.fromkeys(benchmark.task_ids, published_means(benchmark, model, figure))
