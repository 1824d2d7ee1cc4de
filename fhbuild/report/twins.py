"""Words for variants that would otherwise have the same name."""

from collections.abc import Sequence

from fhbuild.records.convert import portable
from fhbuild.records.diff import changes
from fhbuild.records.manifest import Manifest
from fhbuild.report.words import joined, shortened

MAX_SETTINGS = 2


def _settings(manifest: Manifest | None) -> dict[str, str]:
    """A list is too long to show, so its length stands for it."""
    return {
        change.key: f"{len(change.after)} listed" if isinstance(change.after, list) else str(change.after)
        for change in changes(None, portable(manifest))
    }


def telling_apart(twins: Sequence[Manifest | None]) -> list[str] | None:
    """For each, the few settings that differ; None when a few are not enough."""
    names = [""] * len(twins)
    if len(twins) == 1:
        return names
    settings = list(map(_settings, twins))
    keys = dict.fromkeys(key for each in settings for key in each)
    columns = [[shortened(f"{key}={each.get(key)}", 40) for each in settings] for key in keys]
    for _ in range(MAX_SETTINGS):
        longer = (list(map(joined, names, column)) for column in columns)
        names = max(longer, key=lambda option: len(set(option)), default=names)
        if len(set(names)) == len(twins):
            return names
    return None
