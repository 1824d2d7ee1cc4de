"""Names that tell a command's variants apart, and the settings in which two of them differ."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import PurePath

from attrs import evolve, frozen

from fhbuild.formatting import joined, plural, printable
from fhbuild.records.convert import portable
from fhbuild.records.diff import flattened
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Manifest
from fhbuild.records.variant import Variant

Values = dict[str, object]
"""A manifest by dotted key."""

_CHOICES = ("provider.name", "runtime.kind", "topology.kind", "egress.mode", "benchmark.name")
"""Each of these names a choice, such as `provider=together`, that brings the other keys of its section with it."""
_DIGEST_LENGTH = 12
_MOST_TASKS_NAMED = 4


@frozen
class VariantName:
    label: str
    settings: tuple[tuple[str, str], ...] = ()
    """Each key that sets the variant apart, with its value."""

    @property
    def detail(self) -> str:
        return joined(*(f"{key}={value}" for key, value in self.settings))

    @property
    def without_model(self) -> VariantName:
        """For a place that gives the model otherwise."""
        return evolve(self, settings=tuple(each for each in self.settings if each[0] != "provider.model"))

    def __str__(self) -> str:
        return joined(self.label, self.detail)


def grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def without_machine_path(repo: object) -> object:
    """A repository's address, or only the name of one that is on this machine."""
    return f"Local clone {PurePath(repo).name}" if isinstance(repo, str) and repo.startswith(("/", "file:")) else repo


def _values(manifest: Manifest | None) -> Values:
    if manifest is None:
        return {}
    values = flattened(portable(evolve(manifest, tasks=())))
    for key in [key for key in values if key.endswith(".sha256")]:
        values[key.removesuffix(".sha256")] = str(values.pop(key))[:_DIGEST_LENGTH]
    values |= {key: without_machine_path(value) for key, value in values.items() if key.endswith(".repo")}
    task_ids = [task.id for task in manifest.tasks]
    if values.get("benchmark.task_ids") == task_ids:
        values["benchmark.task_ids"] = "the run's tasks"
    return values | {"tasks": task_ids, "tasks.content": {task.id: task.sha256 for task in manifest.tasks}}


def _parts(value: object) -> list[str]:
    if isinstance(value, list):
        return [item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in value]
    return str(value).splitlines()


def _shown(key: str, value: object, rivals: Sequence[object]) -> str:
    """A value, whole. Of a list or a script, only the parts that a rival lacks."""
    if value is None:
        return "unset"
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, dict):
        return digest(value)[:_DIGEST_LENGTH]
    parts = _parts(value)
    if not isinstance(value, list) and len(parts) < 2:
        return printable(str(value)) or "''"
    shared = set(parts).intersection(*map(_parts, rivals))
    own = [part for part in parts if part not in shared]
    if key in ("tasks", "benchmark.task_ids") and not 0 < len(own) <= _MOST_TASKS_NAMED:
        return f"{plural(len(parts), 'task')} ({digest(value)[:_DIGEST_LENGTH]})"
    return printable(f"[{', '.join([*own, f'{len(shared)} in common'] if shared else own)}]")


def _differing(sides: Sequence[Values]) -> list[str]:
    keys = dict.fromkeys(key for side in sides for key in side)
    found = [key for key in keys if any(side.get(key) != sides[0].get(key) for side in sides)]
    return [key for key in found if key != "tasks.content" or not _follows(key, "tasks", sides)]


def _follows(key: str, choice: str, sides: Sequence[Values]) -> bool:
    """Whether the value of `choice` settles that of `key`."""
    groups = grouped(sides, lambda side: str(side.get(choice))).values()
    return all(side.get(key) == group[0].get(key) for group in groups for side in group)


def _telling(sides: Sequence[Values]) -> list[str]:
    """The keys that differ, less those that came with a choice."""
    keys = _differing(sides)
    choices = {choice.partition(".")[0]: choice for choice in _CHOICES if choice in keys}
    if "tasks" in keys:  # They bring the corpora that they are fetched from.
        choices["corpora"] = "tasks"

    def came_with_a_choice(key: str) -> bool:
        choice = choices.get(key.partition(".")[0], key)
        return choice != key and _follows(key, choice, sides)

    return [key for key in keys if not came_with_a_choice(key)]


def _label(variant: Variant) -> str:
    if variant.manifest is None:
        return variant.settings.label or variant.evidence.name
    harness = variant.manifest.harness
    return variant.settings.label or harness.label or f"{harness.name} {harness.version}"


def variant_names(
    variants: Sequence[Variant],
    labels: Mapping[Variant, str] | None = None,
    models: Mapping[Variant, str | None] | None = None,
) -> dict[Variant, VariantName]:
    """Each variant's label, with every setting that sets it apart from the others. No two names are alike.

    A harness's own keys are named only beside another variant of its label. `labels` and `models` are those
    of scored runs: an imported one has no manifest to give them.
    """
    label = {variant: (labels or {}).get(variant) or _label(variant) for variant in variants}
    if len(variants) == 1:
        return {variant: VariantName(text) for variant, text in label.items()}
    values = {variant: _values(variant.manifest) for variant in variants}
    values |= {each: {"provider.model": model} for each, model in (models or {}).items() if not each.manifest}
    built = [side for side in values.values() if side]
    conditions = [key for key in _telling(built) if not key.startswith("harness.")]
    names = {}
    for text, namesakes in grouped(variants, label.__getitem__).items():
        sides = [values[variant] for variant in namesakes if values[variant]]
        rivals = {key: [side.get(key) for side in sides] for key in _telling(sides) if key.startswith("harness.")}
        rivals |= {key: [side.get(key) for side in built] for key in conditions}
        for variant in namesakes:
            own = values[variant]
            settings = [(key, _shown(key, own.get(key), others)) for key, others in rivals.items() if own]
            names[variant] = VariantName(text, tuple(settings))
    for alike in grouped(variants, names.__getitem__).values():
        if len({variant.id for variant in alike}) > 1:
            names |= {each: evolve(names[each], settings=(*names[each].settings, ("id", each.id))) for each in alike}
    return {variant: names[variant] for variant in variants}


def changed_settings(before: Manifest, after: Manifest) -> list[tuple[str, str, str]]:
    """Every key in which two manifests differ, with its value in each."""
    old, new = _values(before), _values(after)
    return [
        (key, _shown(key, old.get(key), [new.get(key)]), _shown(key, new.get(key), [old.get(key)]))
        for key in _differing([old, new])
    ]
