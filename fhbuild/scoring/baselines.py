"""Published results, from our own table or from FrontierHarness's eval-data.json."""

import csv
import json
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from attrs import asdict

from fhbuild.errors import ConfigError
from fhbuild.evidence.recorded import status_of
from fhbuild.records.benchmark import Benchmark, Pinned
from fhbuild.records.results import Baseline, Cell
from fhbuild.records.values import amount, count, table, tables, text
from fhbuild.scoring.aggregate import aggregate
from fhbuild.store.content import read_text

Row = dict[str, Any]
_NOT_IN_CELLS = (
    *("mean_input_tokens", "mean_output_tokens", "input_tokens_coverage", "output_tokens_coverage"),
    "cache_hit_rate_normalized",
)
_NUMBERS = {*_NOT_IN_CELLS, "termination_anomalies", "cost_first_cold_usd", "duration_seconds", "turns"}
_STATUSES = ("success", "failure", "timeout", "infra_invalid", "missing")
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


def read_baselines(benchmark: Benchmark) -> tuple[Baseline, ...]:
    """In the file's order."""
    pinned = benchmark.baselines
    return _read(pinned, pinned.path) if pinned and pinned.path else ()


@lru_cache(maxsize=4)
def _read(_content: Pinned, path: Path) -> tuple[Baseline, ...]:
    content = read_text(path)
    try:
        harnesses = _from_json(content) if content.lstrip().startswith("{") else _from_table(content)
        if not harnesses or not all(text(harness.get("name")) for harness in harnesses):
            raise ValueError("it must list at least one harness, each with a name")
        return tuple(map(_baseline, harnesses))
    except (ValueError, csv.Error, RecursionError) as error:
        raise ConfigError(
            f"{path} cannot be read as results ({error}); see docs/accounting.md for the formats"
        ) from None


def _from_json(content: str) -> list[Row]:
    return tables(table(json.loads(content)).get("harnesses"))


def _from_table(content: str) -> list[Row]:
    """A row with no task is about the harness. Lines that start with # are comments."""
    lines = [line for line in content.splitlines() if line.strip(",;\t ") and not line.lstrip('"').startswith("#")]
    header = [name.strip().lower() for name in next(csv.reader(lines), [])]
    if not {"harness", "task", "status"} <= set(header):
        raise ValueError("its first row must name the columns harness, task and status, with commas between them")
    harnesses: dict[str, Row] = defaultdict(lambda: {"task_details": []})
    for line, values in zip(lines[1:], csv.reader(lines[1:]), strict=True):
        if any(values[len(header) :]):
            raise ValueError(f"{line[:80]!r} has more values than there are columns")
        row = {name: _value(name, value.strip()) for name, value in zip(header, values, strict=False) if value.strip()}
        harness = harnesses[row.get("harness", "")]
        harness["name"] = row.get("harness")
        if "task" in row:
            if (status := row.get("status", "")).lower() not in _STATUSES:
                raise ValueError(f"status is {status[:40]!r}, which is none of {', '.join(_STATUSES)}")
            harness["task_details"].append(row | {"id": row["task"]})
            harness |= {key: row[key] for key in ("label", "version") if key in row}
        else:
            harness |= row
    return list(harnesses.values())


def _value(column: str, value: str) -> Any:
    if column not in _NUMBERS:
        return value
    try:
        if (found := amount(float(value))) is not None:
            return found
    except ValueError:
        pass
    raise ValueError(f"{column} is {value[:40]!r}; write a plain number such as 0.25, or leave it empty")


def _cell(row: Row) -> Cell:
    task_id = text(row.get("id"))
    if task_id is None:
        raise ValueError("a cell has no id")
    is_missing = str(row.get("status")).lower() == "missing"
    status = "missing" if is_missing else status_of(row.get("status"), row.get("success"))
    return Cell(
        id=task_id,
        title=text(row.get("title")) or task_id.rpartition("/")[2],
        status=status,
        success=status == "success",
        included_in_efficiency=status == "success",
        cost_first_cold_usd=amount(row.get("cost_first_cold_usd")),
        duration_seconds=amount(row.get("duration_seconds")),
        turns=count(row.get("turns")),
        cache_hit_rate_normalized=amount(row.get("cache_hit_rate_normalized")),
    )


def _baseline(harness: Row) -> Baseline:
    """Whatever the cells give is computed from them, by the candidate's own rules."""
    name, cells = str(harness["name"]), [_cell(row) for row in tables(harness.get("task_details"))]
    if not cells:
        raise ValueError(f"{name} has no task")
    scores = aggregate(cells, name=name, label=text(harness.get("label")) or LABELS.get(name, name))
    given: Row = {key: value for key in _NOT_IN_CELLS if (value := amount(harness.get(key))) is not None}
    anomalies: Row = {"termination_anomalies": count(harness.get("termination_anomalies"))}
    return Baseline(**asdict(scores, recurse=False) | given | anomalies, version=text(harness.get("version")))
