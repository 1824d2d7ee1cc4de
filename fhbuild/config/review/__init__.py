"""The `review` target: Markdown for a pull request. It needs no key and runs nothing."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from fhbuild.config.review.impact import Assessor
from fhbuild.config.review.markdown import render
from fhbuild.config.review.revision import resolve_all, resolved_at
from fhbuild.errors import ConfigError
from fhbuild.records.settings import Settings


def review(overrides: Sequence[str], settings: Settings) -> bool:
    """False if some configuration is invalid."""
    if settings.evidence is not None:
        raise ConfigError("review is about configuration, and evidence= names a run made elsewhere; drop it")
    project = Path.cwd()
    base = nullcontext() if settings.base is None else resolved_at(settings.base, project, settings.out, overrides)
    with base as before:
        after = resolve_all(project, overrides)
        impacts = Assessor(settings.out).assess(before, after) if before else []
    print(render(settings.base, before, after, impacts))
    return not after.problems
