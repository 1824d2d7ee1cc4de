"""Published results: our own tables, FrontierHarness's eval-data.json, and Arena's lite.json."""

import csv
import json
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from attrs import asdict, evolve, field, frozen

from fhbuild.errors import ConfigError
from fhbuild.evidence.recorded import status_of
from fhbuild.evidence.spreadsheet import read_table
from fhbuild.records.benchmark import Benchmark, Pinned, Scoring, is_same_model
from fhbuild.records.results import Baseline, BoardRow, Cell, Scores
from fhbuild.records.values import Json, amount, count, table, tables, text
from fhbuild.scoring.aggregate import aggregate, per_pass
from fhbuild.store.content import read_text

_NOT_IN_CELLS = (
    *("mean_input_tokens", "mean_output_tokens", "input_tokens_coverage", "output_tokens_coverage"),
    "cache_hit_rate_normalized",
)
_CELL_NUMBERS = {
    *(*_NOT_IN_CELLS, "termination_anomalies", "cost_first_cold_usd", "duration_seconds", "turns"),
    *("attempt", "cost_usd", "input_tokens", "cached_input_tokens"),
}
_BOARD_NUMBERS = (
    *("scored", "successful", "pass_rate", "cost_per_task", "cost_per_pass", "time_per_task", "time_per_pass"),
    "cache_hit_rate",
)
_STATUSES = ("success", "failure", "timeout", "infra_invalid", "missing")
_ARENA_STATUSES = _STATUSES[:4]
_ARENA_RULINGS = {1: "looked its solution up"}
_POOLED = "all"
LABELS = {
    "claude-code": "Claude Code",
    "codex": "Codex",
    "dsh-creator": "DSH Creator",
    "dsh-minimal": "DSH Minimal",
    "dsh-ptc": "DSH PTC",
    "dsh-standard": "DSH Standard",
    "exo": "Exo Harness",
    "hermes": "Hermes",
    "kimi-code": "Kimi Code",
    "oh-my-pi": "Oh My Pi",
    "opencode": "OpenCode",
    "pi-responses": "Pi",
}
"""eval-data.json has none."""


@frozen
class _Published:
    """A file has cells or boards. Both are by model, in the file's order, and None is no model or all of them."""

    baselines: dict[str | None, list[Baseline]] = field(factory=dict)
    boards: dict[str | None, list[BoardRow]] = field(factory=dict)


def read_baselines(benchmark: Benchmark, model: str | None = None) -> tuple[Baseline, ...]:
    """Those with a cell for each trial, in the file's order. Of a file with several models, those of `model`."""
    found = _published(benchmark).baselines
    return tuple(next((own for name, own in found.items() if name is None or is_same_model(name, model)), ()))


def read_boards(benchmark: Benchmark) -> dict[str | None, list[BoardRow]]:
    """By model, unranked and in the file's order. None is all models pooled."""
    return _published(benchmark).boards


def board_row(scores: Scores, version: str | None = None) -> BoardRow:
    return BoardRow(
        name=scores.name,
        label=scores.label,
        version=version,
        scored=scores.completed,
        successful=scores.successful,
        pass_rate=scores.pass_rate,
        pass_rate_interval=scores.pass_rate_interval,
        cost_per_task=scores.cost_per_task,
        cost_per_pass=scores.cost_per_pass,
        time_per_task=scores.time_per_task,
        time_per_pass=scores.time_per_pass,
        cache_hit_rate=scores.cache_hit_rate,
        cost_is_lower_bound=scores.display_cost_is_lower_bound,
    )


def _published(benchmark: Benchmark) -> _Published:
    pinned = benchmark.baselines
    return _read(pinned, pinned.path, benchmark.task_ids, benchmark.scoring) if pinned and pinned.path else _Published()


@lru_cache(maxsize=4)
def _read(_content: Pinned, path: Path, task_ids: tuple[str, ...], scoring: Scoring) -> _Published:
    content = read_text(path)
    spellings = {spelling.casefold(): name for name in task_ids for spelling in (name.rpartition("/")[2], name)}
    try:
        if content.lstrip().startswith("{"):
            document = table(json.loads(content))
            harnesses = _from_arena(document) if "trial_fields" in document else tables(document.get("harnesses"))
        elif (rows := read_table(content, ("harness", "task", "status"), _CELL_NUMBERS)) is not None:
            harnesses = _from_cells(rows, spellings)
        elif rows := read_table(content, ("model", "harness", "cache_hit_rate"), _BOARD_NUMBERS):
            return _Published(boards=_from_boards(rows))
        else:
            raise ValueError("no row names the columns harness, task and status")
        return _scored(harnesses, spellings, scoring)
    except (ValueError, csv.Error, RecursionError) as error:
        raise ConfigError(
            f"{path} cannot be read as results ({error}); see docs/benchmarks.md for the formats"
        ) from None


def _from_cells(rows: list[Json], spellings: dict[str, str]) -> list[Json]:
    """A row with no task is about the harness. A model goes by its first spelling."""
    written_models = dict.fromkeys(row["model"] for row in rows if "model" in row)
    models = {name: next(first for first in written_models if is_same_model(first, name)) for name in written_models}
    harnesses: dict[tuple[str, str], Json] = {}
    lines: dict[object, int] = {}
    for row in rows:
        if "harness" not in row:
            raise ValueError(f"line {row['line']} names no harness")
        if "model" in row:
            row["model"] = models[row["model"]]
        key = (row["harness"].casefold().rstrip("."), row.get("model", ""))
        harness = harnesses.setdefault(
            key, {"name": row["harness"].rstrip("."), "model": row.get("model"), "task_details": []}
        )
        if "task" not in row:
            if "status" in row:
                raise ValueError(f"line {row['line']} has a status and no task")
            harness |= row
            continue
        written = row.get("status", "")
        if (status := written.lower().replace(" ", "_")) not in _STATUSES:
            raise ValueError(f"line {row['line']}: status is {written[:40]!r}, which is none of {', '.join(_STATUSES)}")
        task = row["task"].casefold()
        first = lines.setdefault((key, spellings.get(task, task), row.get("attempt") or 1), row["line"])
        if first != row["line"]:
            raise ValueError(f"lines {first} and {row['line']} both give {row['task'][:80]} for {row['harness'][:80]}")
        harness["task_details"].append(row | {"id": row["task"], "status": status})
        harness |= {key: row[key] for key in ("label", "version") if key in row}
    return list(harnesses.values())


def _from_boards(rows: list[Json]) -> dict[str | None, list[BoardRow]]:
    """A harness's label and version need be in only one of its rows."""
    about = {(row.get("harness"), key): row[key] for row in rows for key in ("label", "version") if key in row}
    boards = defaultdict(list)
    for row in rows:
        name, scored, passes = row.get("harness"), count(row.get("scored")), count(row.get("successful"))
        rate = passes / scored if scored and passes is not None else row.get("pass_rate")
        if name is None or "model" not in row or rate is None or rate > 1:
            raise ValueError(f"line {row['line']} needs a model, a harness, and a pass_rate or successful of scored")
        figures: Json = {}
        for measure in ("cost", "time"):
            of_task, of_pass = row.get(f"{measure}_per_task"), row.get(f"{measure}_per_pass")
            figures[f"{measure}_per_task"] = of_pass * rate if of_task is None and of_pass is not None else of_task
            figures[f"{measure}_per_pass"] = per_pass(of_task, rate) if of_pass is None else of_pass
        boards[None if row["model"].lower() == _POOLED else row["model"].lower()].append(
            BoardRow(
                name=name,
                label=about.get((name, "label")) or name,
                version=about.get((name, "version")),
                scored=scored,
                successful=passes,
                pass_rate=rate,
                cache_hit_rate=row.get("cache_hit_rate"),
                **figures,
            )
        )
    return dict(boards)


def _from_arena(document: Json) -> list[Json]:
    """Its trials are rows of values, and name a task, a harness, a model and an outcome by its place in a list."""
    fields, trials = document["trial_fields"], document.get("trials")
    if not (isinstance(fields, list) and isinstance(trials, list) and all(isinstance(row, list) for row in trials)):
        raise ValueError("trial_fields must be a list, and trials a list of lists")
    harnesses: dict[tuple[int, int], Json] = {}
    for values in trials:
        row = dict(zip(map(str, fields), values, strict=True))
        task, harness, model = (
            _listed(document.get(name), row, key)
            for name, key in (("tasks", "task"), ("harnesses", "harness"), ("models", "model"))
        )
        status, flag = _listed(_ARENA_STATUSES, row, "outcome")["id"], count(row.get("flag", row.get("lookup")))
        is_ruled = status == "success" and flag
        about = {**harness, "name": harness["id"], "model": model["id"], "task_details": []}
        harnesses.setdefault((row["harness"], row["model"]), about)["task_details"].append(
            {
                **row,
                "id": task["id"],
                "status": "failure" if is_ruled else status,
                "ruling": _ARENA_RULINGS.get(flag or 0, "reward hacking") if is_ruled else None,
                "cached_input_tokens": row.get("cached_tokens"),
                "duration_seconds": row.get("run_seconds"),
            }
        )
    return [harness for _, harness in sorted(harnesses.items())]


def _listed(choices: object, row: Json, key: str) -> Json:
    place = row.get(key)
    if not (isinstance(choices, list | tuple) and type(place) is int and 0 <= place < len(choices)):
        raise ValueError(f"a trial's {key} is {place!r:.40}, which is no place in its list")
    entry = table(choices[place])
    return entry | {"id": text(choices[place]) or text(entry.get("id")) or text(entry.get("name"))}


def _cell(row: Json, spellings: dict[str, str], scoring: Scoring) -> Cell:
    written = text(row.get("id"))
    if written is None:
        raise ValueError("a cell has no id")
    task_id, word = spellings.get(written.casefold(), written), str(row.get("status")).lower()
    status = "missing" if word == "missing" else status_of(word if row.get("status") else None, row.get("success"))
    cell = Cell(
        id=task_id,
        title=text(row.get("title")) or task_id.rpartition("/")[2],
        attempt=count(row.get("attempt")) or 1,
        status=status,
        success=status == "success",
        included_in_efficiency=status == "success",
        cost_first_cold_usd=amount(row.get("cost_first_cold_usd")),
        duration_seconds=amount(row.get("duration_seconds")),
        turns=count(row.get("turns")),
        cache_hit_rate_normalized=amount(row.get("cache_hit_rate_normalized")),
        timeout_scope="agent" if word == "timeout" else None,
        scoring=scoring,
    )
    if scoring == "frontier-v1":
        return cell
    return evolve(
        cell,
        cost_usd=amount(row.get("cost_usd")),
        input_tokens=count(row.get("input_tokens")),
        cached_input_tokens=count(row.get("cached_input_tokens")),
        ruling=text(row.get("ruling")),
    )


def _scored(harnesses: list[Json], spellings: dict[str, str], scoring: Scoring) -> _Published:
    if not harnesses or not all(text(harness.get("name")) for harness in harnesses):
        raise ValueError("it must list at least one harness, each with a name")
    baselines: dict[str | None, list[Baseline]] = defaultdict(list)
    for harness in harnesses:
        cells = [_cell(row, spellings, scoring) for row in tables(harness.get("task_details"))]
        baselines[text(harness.get("model"))].append(_baseline(harness, cells, scoring))
    if scoring == "frontier-v1":
        if len(baselines) > 1:
            raise ValueError("it has several models, which only benchmark.scoring=frontier-v1.1 tells apart")
        return _Published({None: next(iter(baselines.values()))})
    boards = {model: [board_row(each, each.version) for each in own] for model, own in baselines.items()}
    by_harness = defaultdict(list)
    for baseline in (baseline for own in baselines.values() for baseline in own):
        by_harness[baseline.name].append(baseline)
    return _Published(
        dict(baselines), boards | {None: [pooled_row(own, own[0].version) for own in by_harness.values()]}
    )


def pooled_row(runs: Sequence[Scores], version: str | None) -> BoardRow:
    """A task's mean is over its trials with every model at once."""
    cells = [cell for run in runs for cell in run.all_cells]
    return board_row(aggregate(cells, name=runs[0].name, label=runs[0].label, scoring="frontier-v1.1"), version)


def _baseline(harness: Json, cells: list[Cell], scoring: Scoring) -> Baseline:
    """Whatever the cells give is computed from them, by the candidate's own rules."""
    name = str(harness["name"])
    if not cells:
        raise ValueError(f"{name} has no task; remove any row of totals or notes")
    if scoring == "frontier-v1.1":  # An invalid trial that was run again has no place beside its valid one.
        redone = {(cell.id, cell.attempt) for cell in cells if cell.is_valid}
        cells = [cell for cell in cells if cell.is_valid or (cell.id, cell.attempt) not in redone]
    scores = aggregate(cells, name=name, label=text(harness.get("label")) or LABELS.get(name, name), scoring=scoring)
    given: Json = {key: value for key in _NOT_IN_CELLS if (value := amount(harness.get(key))) is not None}
    anomalies: Json = {"termination_anomalies": count(harness.get("termination_anomalies"))}
    return Baseline(**asdict(scores, recurse=False) | given | anomalies, version=text(harness.get("version")))
