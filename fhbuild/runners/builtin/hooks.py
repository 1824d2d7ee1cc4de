"""A task's own commands before and after the agent: its ENTRYPOINT, its health check and its collectors."""

import asyncio
import shlex
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from attrs import frozen

from fhbuild.errors import ConfigError
from fhbuild.records.convert import Mismatch, structure
from fhbuild.records.task import Task
from fhbuild.runners.builtin.result import TrialError
from fhbuild.store.content import read_text

ENTRYPOINT_SECONDS = 5
PRE_ARTIFACTS_SECONDS = 300.0


@frozen(kw_only=True)
class Healthcheck:
    command: str
    interval_sec: float = 5.0
    timeout_sec: float = 30.0
    start_period_sec: float = 0.0
    start_interval_sec: float = 5.0
    retries: int = 3

    async def wait(self, run: Callable[[str, float], Awaitable[int | None]]) -> None:
        failures, grace_ends = 0, time.monotonic() + self.start_period_sec
        while True:
            is_starting = time.monotonic() < grace_ends
            if await run(self.command, self.timeout_sec) == 0:
                return
            failures += not is_starting
            if failures >= self.retries and not is_starting:
                raise TrialError("HealthcheckError", f"the task's health check failed {failures} times; see trial.log")
            await asyncio.sleep(self.start_interval_sec if is_starting else self.interval_sec)


@frozen(kw_only=True)
class Collector:
    command: str
    timeout_sec: float = 60.0
    user: str | None = None


def read_setting[T](task_id: str, key: str, value: Any, kind: type[T]) -> T:
    try:
        return structure(value, kind, key=key)
    except Mismatch as error:
        raise ConfigError(f"the task.toml of {task_id}: {error}") from None


def healthcheck_of(task: Task) -> Healthcheck | None:
    settings = task.environment.healthcheck
    return read_setting(task.id, "environment.healthcheck", settings, Healthcheck) if settings else None


def collectors_of(task: Task) -> tuple[Collector, ...]:
    """Pier's pre_artifacts.sh, if the task has one, and then those of its task.toml."""
    declared = read_setting(task.id, "verifier.collect", list(task.verifier.collect), tuple[Collector, ...])
    script = task.folder / "pre_artifacts.sh"
    if script.is_file():
        return (Collector(command=read_text(script), timeout_sec=PRE_ARTIFACTS_SECONDS), *declared)
    return declared


def entrypoint_script(entrypoint: Sequence[str]) -> str:
    """For bash. Starts an image's ENTRYPOINT with Harbor's command, and waits a while for it to reach that command."""
    return f"""{shlex.join([*entrypoint, "sh", "-c", "sleep infinity"])} &
while ((SECONDS < {ENTRYPOINT_SECONDS})); do
    for file in /proc/[0-9]*/cmdline; do
        mapfile -d '' words <$file && [[ ${{words[*]}} == "sleep infinity" ]] && exit
    done
    kill -0 $! || exit
    sleep 0.02
done 2>/dev/null
"""
