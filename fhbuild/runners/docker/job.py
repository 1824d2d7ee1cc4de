"""One try: one job of one trial, under Harbor or Pier."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path

from attrs import evolve

from fhbuild.errors import SetupError
from fhbuild.runners.adapter.plan import REFUSAL
from fhbuild.runners.docker import images, logs
from fhbuild.runners.docker.attendant import Attendant, ShellEnded
from fhbuild.runners.docker.leftovers import ALL_GONE, IMAGES_LOG, remove_leftovers, runner_folder
from fhbuild.runners.docker.networks import LOOPBACK, Networks
from fhbuild.runners.docker.planning import make_plan
from fhbuild.runners.docker.process import RunnerProcess, runner_process
from fhbuild.runners.trial import Trial
from fhbuild.store.content import read_text
from fhbuild.store.files import log_tail

LOG = "runner.log"


async def run_job(trial: Trial) -> int:
    trial.root_fs = "image"
    try:
        async with AsyncExitStack() as stack:
            return await _play(trial, *await _start(trial, stack))
    except ShellEnded as ended:
        return int(ended.args[0])
    finally:
        _clean_up(trial)  # It blocks, so nothing can cancel it.


async def _start(trial: Trial, stack: AsyncExitStack) -> tuple[RunnerProcess, Attendant]:
    """The runner comes first: it takes a second or more to import, and then waits for the plan."""
    manifest, name, log = trial.spec.manifest, trial.spec.record.name, trial.evidence / LOG
    runner_folder(name).mkdir(mode=0o700, parents=True)
    task = evolve(trial.task, folder=_task_folder(trial))
    runner = await stack.enter_async_context(runner_process(trial, task.folder, log))
    main_images, trial.image_digests = await images.prepare(manifest, task, name, log.with_name(IMAGES_LOG))
    networks = Networks(trial, runner_folder(name), log, stack)
    if manifest.harness.agent:
        networks.model_port = await _serve_on_host(trial)
    for context in images.contexts(task):
        await networks.of(context)
    if verifiers := main_images.get("tests"):  # Found out later, it would have cost an agent's work.
        await asyncio.to_thread(images.require_bash, verifiers, name)
    trial.limits_enforced = _limits_enforced(trial)
    runner.writer.write(json.dumps(asdict(make_plan(trial, networks.model_port, main_images))).encode() + b"\n")
    return runner, Attendant(trial, task, networks)


async def _play(trial: Trial, runner: RunnerProcess, attendant: Attendant) -> int:
    manifest = trial.spec.manifest
    try:
        async with asyncio.TaskGroup() as group:
            cutting = logs.keep_short(trial.evidence / "jobs", manifest.limits)
            helpers = [group.create_task(duty) for duty in (attendant.serve(runner), attendant.watch_disk(), cutting)]
            status = await runner.process.wait()
            for helper in helpers:
                helper.cancel()
    except* (SetupError, ShellEnded) as reasons:
        raise reasons.exceptions[0] from None
    attendant.judge_reward()
    if trial.gateway.phase == "restore":
        which = "runtime.runner_command" if manifest.runtime.runner_command else manifest.runner_of(trial.spec.task)
        said = log_tail(trial.evidence / LOG)
        reason = said.partition(REFUSAL)[2] or f"{said} (see {LOG})"
        raise SetupError(f"{which} ended with status {status} before its trial began: {reason}")
    trial.enter("collect")
    return status


def _clean_up(trial: Trial) -> None:
    try:
        remove_leftovers(trial.spec.record.name, trial.evidence, was_cut_short=trial.gateway.phase != "collect")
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
    return by_docker | {"processes": "docker", "log_size": "truncation", "disk": "polling"}


def _task_folder(trial: Trial) -> Path:
    """Runners name a trial after its folder, and want an environment/ in it, which git drops when it is empty."""
    folder = runner_folder(trial.spec.record.name).resolve() / "task" / trial.spec.task.name
    shutil.copytree(trial.task.folder, folder, symlinks=True)
    (folder / "environment").mkdir(exist_ok=True)
    script = folder / "tests/test.sh"
    if script.is_file() and not script.is_symlink():
        script.write_text(read_text(script), encoding="utf-8")  # With CRLF, its first line would name no shell.
    subprocess.run(["chmod", "-R", "a+rX", "--", folder], check=False)  # Under any umask, for a user other than root.
    return folder


async def _serve_on_host(trial: Trial) -> int:
    """Some of the runners' own agents call the model from the runner's process, so one address must do for both."""
    outer = socket.create_server((LOOPBACK, 0))
    port: int = outer.getsockname()[1]
    await trial.gateway.serve(outer)
    return port
