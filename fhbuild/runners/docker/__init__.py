"""Trials under real Harbor and Pier, on Docker. The runners' environments import this file, so it imports nothing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fhbuild.runners.trial import Trial


async def run(trial: Trial) -> int:
    from fhbuild.runners.docker.job import run_job

    return await run_job(trial)
