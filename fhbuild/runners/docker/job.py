"""One try: one job of one trial, under Harbor or Pier."""

import asyncio
import json
import shutil
import socket
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import cast

from fhbuild.errors import SetupError
from fhbuild.records.ledger import Phase
from fhbuild.runners.adapter.compose import MAIN, task_services
from fhbuild.runners.adapter.plan import REFUSAL
from fhbuild.runners.docker import anchor, images, logs
from fhbuild.runners.docker.leftovers import ALL_GONE, IMAGES_LOG, remove_leftovers
from fhbuild.runners.docker.planning import make_plan, mirror_window
from fhbuild.runners.docker.process import RunnerProcess, runner_process
from fhbuild.runners.trial import Trial
from fhbuild.store.content import read_text
from fhbuild.store.files import log_tail, remove_tree

LOG = "runner.log"


async def run_job(trial: Trial) -> int:
    try:
        async with AsyncExitStack() as stack:
            return await _play(trial, await _start(trial, stack))
    finally:
        _clean_up(trial)  # It blocks, so nothing can cancel it.


async def _start(trial: Trial, stack: AsyncExitStack) -> RunnerProcess:
    """The runner comes first: it takes a second or more to import, and then waits for the plan."""
    manifest, name, log = trial.spec.manifest, trial.spec.record.name, trial.evidence / LOG
    services = [MAIN, *(service for context in images.contexts(trial.task) for service in task_services(context))]
    runner = await stack.enter_async_context(runner_process(trial, _task_folder(trial), log))
    main_images, trial.image_digests = await images.prepare(manifest, trial.task, name, log.with_name(IMAGES_LOG))
    port = await _serve_on_host(trial) if manifest.harness.agent else 0
    inner = await stack.enter_async_context(anchor.listener(name, port, services, trial.scratch, log))
    plan = make_plan(trial, inner.getsockname()[1], services, main_images)
    await trial.gateway.serve(inner)
    trial.limits_enforced = _limits_enforced(trial)
    runner.writer.write(json.dumps(asdict(plan)).encode() + b"\n")
    return runner


async def _play(trial: Trial, runner: RunnerProcess) -> int:
    manifest = trial.spec.manifest
    async with asyncio.TaskGroup() as group:
        duties = (_follow_phases(trial, runner), logs.keep_short(trial.evidence / "jobs", manifest.limits))
        helpers = [group.create_task(duty) for duty in duties]
        status = await runner.process.wait()
        for helper in helpers:
            helper.cancel()
    if trial.gateway.phase == "restore":
        which = "runtime.runner_command" if manifest.runtime.runner_command else manifest.runner_of(trial.spec.task)
        reason = log_tail(trial.evidence / LOG).partition(REFUSAL)[2] or f"see {LOG}"
        raise SetupError(f"{which} ended with status {status} before its trial began: {reason}")
    trial.enter("collect")
    return status


def _clean_up(trial: Trial) -> None:
    try:
        remove_leftovers(trial.spec.record.name, trial.evidence)
    except SetupError as error:  # The result stands, and the runtime tries again.
        print(error, file=sys.stderr, flush=True)
        return
    logs.trim(trial.evidence / "jobs", trial.spec.manifest.limits)
    if trial.gateway.phase == "collect":
        trial.evidence.with_name(ALL_GONE).touch()


def _limits_enforced(trial: Trial) -> dict[str, str | None]:
    environment = trial.task.environment
    caps = {"memory": trial.spec.manifest.limits.memory_mb or environment.memory_mb, "cpus": environment.cpus}
    by_docker = {name: "docker" if cap else None for name, cap in caps.items()}
    return by_docker | {"processes": "docker", "log_size": "truncation", "disk": None}


def _task_folder(trial: Trial) -> Path:
    """Runners name a trial after its folder, and want an environment/ in it, which git drops when it is empty."""
    folder = trial.scratch / "task" / trial.spec.task.name
    shutil.copytree(trial.task.folder, folder, symlinks=True)
    (folder / "environment").mkdir(exist_ok=True)
    script = folder / "tests/test.sh"
    if script.is_file() and not script.is_symlink():
        script.write_text(read_text(script), encoding="utf-8")  # With CRLF, its first line would name no shell.
    return folder


async def _serve_on_host(trial: Trial) -> int:
    """Some of the runners' own agents call the model from the runner's process, so one address must do for both."""
    outer = socket.create_server((anchor.HOST, 0))
    port: int = outer.getsockname()[1]
    await trial.gateway.serve(outer)
    return port


async def _follow_phases(trial: Trial, runner: RunnerProcess) -> None:
    with suppress(ConnectionError):  # A runner that fails early leaves the plan unread.
        async for line in runner.reader:
            phase = cast(Phase, line.decode().strip())
            if trial.spec.manifest.verifier.mirrors:
                _show_mirrors(trial, phase == "verifier")
            trial.enter(phase)
            runner.writer.write(b"\n")


def _show_mirrors(trial: Trial, is_shown: bool) -> None:
    window = mirror_window(trial)
    for mirror in window.iterdir():
        remove_tree(mirror)
    if is_shown:
        shutil.copytree(trial.checkpoint / "mirrors", window, dirs_exist_ok=True)
