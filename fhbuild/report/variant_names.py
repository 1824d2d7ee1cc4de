"""Words for variants that would otherwise have the same name."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from fhbuild.formatting import joined, shortened
from fhbuild.records.convert import portable
from fhbuild.records.diff import flattened
from fhbuild.records.manifest import Manifest

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

MAX_SETTINGS = 2


def grouped(variants: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for variant in variants:
        groups[key(variant)].append(variant)
    return groups


def _settings(manifest: Manifest | None) -> dict[str, str]:
    """A list is too long to show, so its length stands for it."""
    return {
        key: f"{len(value)} listed" if isinstance(value, list) else str(value)
        for key, value in flattened(portable(manifest)).items()
    }


def _telling_apart(namesakes: Sequence[Manifest | None]) -> list[str] | None:
    """For each, the few settings that differ; None when a few are not enough."""
    names = [""] * len(namesakes)
    if len(namesakes) == 1:
        return names
    settings = list(map(_settings, namesakes))
    keys = dict.fromkeys(key for each in settings for key in each)
    columns = [[shortened(f"{key}={each.get(key)}", 40) for each in settings] for key in keys]
    for _ in range(MAX_SETTINGS):
        longer = (list(map(joined, names, column)) for column in columns)
        names = max(longer, key=lambda option: len(set(option)), default=names)
        if len(set(names)) == len(namesakes):
            return names
    return None


def details_of(manifests: Mapping[T, Manifest | None], name: Callable[[T], Hashable]) -> dict[T, str]:
    """What sets each variant apart from the others of its name. Those that no few settings tell apart are absent."""
    details: dict[T, str] = {}
    for namesakes in grouped(manifests, name).values():
        if found := _telling_apart([manifests[namesake] for namesake in namesakes]):
            details |= zip(namesakes, found, strict=True)
    return details
