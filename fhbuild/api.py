"""fhbuild from Python. Each function takes a command line's overrides, and works in the current folder.

from fhbuild import api

[variant] = api.run("report", "harness=my-harness", "tasks.limit=3")
print(variant.folder / "candidate.json")
"""

import gc
from typing import Any

from fhbuild.build.cli import GC_THRESHOLD
from fhbuild.build.command import Command, run_doit
from fhbuild.build.plan import Plan, plans
from fhbuild.build.results import rows
from fhbuild.build.session import Invocation
from fhbuild.build.status import Status, statuses
from fhbuild.build.targets import TARGETS
from fhbuild.config.variants import with_controls
from fhbuild.errors import ConfigError, FhbuildError
from fhbuild.records.convert import nearest
from fhbuild.records.variant import Variant

__all__ = ["FhbuildError", "Plan", "Status", "Variant", "plan", "results", "run", "status", "variants"]


def variants(*overrides: str) -> list[Variant]:
    """Each variant's id, folder and manifest. Builds nothing."""
    return Invocation(overrides).session.variants


def plan(*overrides: str) -> list[Plan]:
    return plans(Invocation(overrides).session)


def status(*overrides: str) -> list[Status]:
    return statuses(Invocation(overrides).session)[0]


def results(*overrides: str) -> list[dict[str, Any]]:
    """One row for each distinct trial of the workspace, or of the variants named. `pandas.DataFrame` takes the list."""
    return rows(Invocation(overrides))


def run(target: str, *overrides: str) -> list[Variant]:
    """Does what `fhbuild TARGET` does, and raises FhbuildError where that would exit with an error."""
    if target not in TARGETS:
        raise ConfigError(f"{target} is not a target; {nearest(target, TARGETS)}")
    command = Command([target], overrides, exits=False)
    thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
    try:
        exit_status = run_doit(command.namespace(), [target])
    finally:
        gc.set_threshold(*thresholds)
    if command.errors or exit_status:
        raise command.errors[0] if command.errors else FhbuildError(f"doit ended with status {exit_status}")
    invocation = command.invocation
    return with_controls(invocation.variants) if invocation.sessions else []
