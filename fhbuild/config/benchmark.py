"""From the `benchmark` group, and upstream's files where it names them, to a `Benchmark`."""

import hashlib
import json
from pathlib import Path
from typing import Any

import yaml
from attrs import evolve, field, frozen

from fhbuild.config.files import BUILT_IN, read_small, user_path
from fhbuild.config.tasks import TaskSet, select
from fhbuild.errors import ConfigError
from fhbuild.records.benchmark import Benchmark, Pinned, PriceTable, Requirements, Ruling, Scoring, model_id
from fhbuild.records.convert import Mismatch, nearest, structure
from fhbuild.records.manifest import RUNNER_VERSIONS
from fhbuild.store.runs import QUICK_YAML

MAX_RESULTS_BYTES = 64 * 2**20


@frozen(kw_only=True)
class BenchmarkSection:
    """The `benchmark` group as written."""

    name: str
    tasks: TaskSet
    prices: Any
    """A price table, or the path of a pricing.json."""
    default_tasks: TaskSet | None = None
    """What runs when `tasks=` is not given, if not the whole benchmark."""
    model: str | None = None
    results: str | None = None
    definition: str | None = None
    title: str | None = None
    url: str | None = None
    scoring: Scoring = "frontier-v1"
    requires: Requirements = field(factory=Requirements)
    rulings: str | None = None
    """The path of a YAML list of `Ruling`."""
    attempts: int = 1
    harbor_version: str = RUNNER_VERSIONS["harbor"]
    pier_version: str = RUNNER_VERSIONS["pier"]


@frozen(kw_only=True)
class _Definition:
    task_ids: tuple[str, ...]
    task_count: int | None = None


def _read_json[T](path: Path, kind: type[T]) -> T:
    try:
        return structure(json.loads(read_small(path)), kind)
    except Mismatch as error:
        raise ConfigError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON ({error}); correct it there") from None


def _task_ids(section: BenchmarkSection, project: Path) -> tuple[str, ...]:
    if section.definition is None:
        return tuple(task.id for task in select(section.tasks, project, "benchmark.tasks").tasks)
    path = user_path(project, section.definition)
    definition = _read_json(path, _Definition)
    count = len(set(definition.task_ids))
    if count != len(definition.task_ids) or definition.task_count not in (None, count) or not count:
        raise ConfigError(f"{path}: task_ids must list each task once, and task_count must be their number")
    return definition.task_ids


def _frozen_prices(name: str) -> PriceTable | None:
    path = BUILT_IN / "benchmark" / f"{name.removesuffix('-lite')}.yaml"  # A cut has the prices of the whole.
    if not path.is_file():
        return None
    return structure(yaml.load(path.read_bytes(), QUICK_YAML)["prices"], PriceTable)


def _prices(section: BenchmarkSection, project: Path, *, match_exactly: bool) -> tuple[PriceTable, bool]:
    """The table, and whether it departs from the one that the benchmark froze."""
    if isinstance(section.prices, str):
        table = _read_json(user_path(project, section.prices), PriceTable)
    else:
        table = structure(section.prices, PriceTable, key="benchmark.prices", forbid_extra_keys=True)
    if table.currency != "USD":
        raise ConfigError(f"benchmark.prices.currency is {table.currency}; costs and budgets need prices in USD")
    frozen_table = _frozen_prices(section.name)
    is_override = frozen_table is not None and evolve(table, aliases={}) != evolve(frozen_table, aliases={})
    if not match_exactly or not is_override:
        inherited = (
            {name: key for name, key in frozen_table.aliases.items() if key in table.models} if frozen_table else {}
        )
        own = {model_id(key): key for key in sorted(table.models)}
        table = evolve(table, aliases=inherited | own | table.aliases)
    return table, is_override


def _baselines(section: BenchmarkSection, project: Path) -> Pinned | None:
    if section.results is None:
        return None
    path = user_path(project, section.results)
    return Pinned(hashlib.sha256(read_small(path, MAX_RESULTS_BYTES).encode()).hexdigest(), path)


def _rulings(section: BenchmarkSection, project: Path, task_ids: tuple[str, ...]) -> tuple[Ruling, ...]:
    """In one order and one spelling, so that only their meaning is in the variant's id."""
    if section.rulings is None:
        return ()
    if section.scoring != "frontier-v1.1":
        raise ConfigError("benchmark.rulings changes no score under frontier-v1; set benchmark.scoring=frontier-v1.1")
    from fhbuild.config.document import load_yaml  # It brings OmegaConf, which a remembered composition does without.

    path = user_path(project, section.rulings)
    listed = load_yaml(read_small(path), path) or []
    try:
        rulings = structure(listed, tuple[Ruling, ...], key="rulings", forbid_extra_keys=True)
    except Mismatch as error:
        raise ConfigError(f"{path}: {error}; each ruling is a list item with task, attempt and reason") from None
    spellings = {spelling.lower(): name for name in task_ids for spelling in (name.rpartition("/")[2], name)}
    for ruling in rulings:
        if ruling.task.lower() not in spellings and "/" not in ruling.task:
            advice = nearest(ruling.task, (name.rpartition("/")[2] for name in task_ids))
            raise ConfigError(f"{path}: {ruling.task[:80]!r} is no task of the benchmark; {advice}")
    spelled = {evolve(ruling, task=spellings.get(ruling.task.lower(), ruling.task)) for ruling in rulings}
    return tuple(sorted(spelled, key=repr))


def resolve_benchmark(section: BenchmarkSection, project: Path, *, for_imported_run: bool) -> Benchmark:
    """For an imported run, a pricing.json matches models by their exact names, as it does upstream."""
    prices, is_override = _prices(section, project, match_exactly=for_imported_run)
    task_ids = _task_ids(section, project)
    return Benchmark(
        name=section.name,
        title=section.title,
        url=section.url,
        model=section.model,
        task_ids=task_ids,
        prices=prices,
        prices_overridden=is_override,
        baselines=_baselines(section, project),
        scoring=section.scoring,
        requires=section.requires,
        rulings=_rulings(section, project, task_ids),
    )
