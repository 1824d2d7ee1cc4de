"""The boards of `frontier-v1.1`: published rows and candidates, ranked together, for one model or for all."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from attrs import evolve

import fhbuild
from fhbuild.records.benchmark import Benchmark, Pinned, is_same_model, model_id
from fhbuild.records.results import Board, BoardRow, Candidate
from fhbuild.scoring.baselines import board_row, pooled_row, read_boards

_LITE = Pinned("frontier-v1.1-lite", Path(fhbuild.__file__).parent / "bundled/frontier-v1.1-lite.csv")


def _ranks(rows: Sequence[BoardRow], figure: str) -> list[int]:
    """Lowest first and unknown last. Equal values share a rank, and the next is skipped."""
    keys = [
        (math.inf, -(row.pass_rate or 0)) if (value := getattr(row, figure)) is None else (value, 0) for row in rows
    ]
    ordered = sorted(keys)
    return [ordered.index(key) + 1 for key in keys]


def _board(model: str | None, rows: Iterable[BoardRow], rank_all: bool) -> Board:
    ordered = sorted(rows, key=lambda row: 1 if row.pass_rate is None else -row.pass_rate)
    ranked = [row for row in ordered if rank_all or not row.departures]
    places = zip(_ranks(ranked, "cost_per_pass"), _ranks(ranked, "time_per_pass"), strict=True)
    ranks = dict(zip(map(id, ranked), places, strict=True))
    return Board(
        model=model,
        rows=tuple(
            evolve(row, cost_rank=own[0], time_rank=own[1]) if (own := ranks.get(id(row))) else row for row in ordered
        ),
    )


def _published_model(benchmark: Benchmark, model: str | None) -> str | None:
    return next((name for name in read_boards(benchmark) if name and is_same_model(name, model)), None)


def _row(benchmark: Benchmark, runs: Sequence[Candidate], label: str, *, is_pooled: bool) -> BoardRow:
    departures = [departure for run in runs for departure in run.departures]
    wanted = benchmark.requires.models
    if is_pooled and (absent := [name for name in wanted if not any(is_same_model(name, run.model) for run in runs)]):
        departures.append(f"The pooled board has {len(wanted)} models, and this lacks {', '.join(absent)}.")
    version = runs[0].run.version
    row = pooled_row(runs, version) if len(runs) > 1 else board_row(runs[0], version)
    return evolve(row, label=label, is_candidate=True, departures=tuple(dict.fromkeys(departures)))


def board_for(
    benchmark: Benchmark, candidates: Sequence[Candidate], model: str | None, *, rank_all: bool = False
) -> Board:
    """The published rows of `model`, or with None the pooled ones, and a row for each candidate."""
    return _with_published(benchmark, [(each.label, [each]) for each in candidates], model, rank_all)


def _with_published(
    benchmark: Benchmark, entrants: Iterable[tuple[str, Sequence[Candidate]]], model: str | None, rank_all: bool
) -> Board:
    name = model and (_published_model(benchmark, model) or model_id(model))
    own = [_row(benchmark, runs, label, is_pooled=model is None) for label, runs in entrants]
    return _board(name, [*read_boards(benchmark).get(name, ()), *own], rank_all)


def own_board(benchmark: Benchmark, candidate: Candidate, *, rank_all: bool = False) -> Board:
    """That of the run's model, or the pooled one where its model has none published."""
    is_alone = None not in read_boards(benchmark)
    model = candidate.model if is_alone else _published_model(benchmark, candidate.model)
    return board_for(benchmark, [candidate], model, rank_all=rank_all)


def sweep_boards(benchmark: Benchmark, runs: Sequence[tuple[str, Candidate]], *, rank_all: bool = False) -> list[Board]:
    """One for each model, then with several the pooled one, on which the runs of one label are one row."""
    by_model, by_label = defaultdict(list), defaultdict(list)
    for label, run in runs:
        by_model[benchmark.board_of(run.model) or model_id(run.model) or "unknown"].append((label, [run]))
        by_label[label].append(run)
    boards = [_with_published(benchmark, entrants, model, rank_all) for model, entrants in by_model.items()]
    if len(boards) > 1:
        boards.append(_with_published(benchmark, by_label.items(), None, rank_all))
    return boards


def published_means(benchmark: Benchmark, model: str, figure: str) -> list[float]:
    """Each published harness's `cost_per_task` or `time_per_task` with `model`, for an estimate.

    Where only the pooled board is published, it is scaled by how the model stands to the pool on Lite.
    """

    def means(of: Benchmark, name: str | None) -> list[float]:
        return [value for row in read_boards(of).get(name, ()) if (value := getattr(row, figure)) is not None]

    if name := _published_model(benchmark, model):
        return means(benchmark, name)
    lite = evolve(benchmark, baselines=_LITE)
    if not (benchmark.board_of(model) and (name := _published_model(lite, model))):
        return []
    share = median(means(lite, name)) / median(means(lite, None))
    return [share * value for value in means(benchmark, None)]
