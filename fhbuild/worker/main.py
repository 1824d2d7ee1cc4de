"""One try, from the gateway's start to the sealed evidence."""

import asyncio
import errno
import math
import os
import platform
import shutil
import signal
import time
import traceback
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from fhbuild.errors import FhbuildError, SetupError
from fhbuild.gateway import Gateway
from fhbuild.records.ledger import Phase
from fhbuild.records.manifest import Topology
from fhbuild.records.task import read_task
from fhbuild.records.tries import COMPLETION, Abort, Completion, Orders, Progress, Secrets, WorkerSpec
from fhbuild.runners.trial import Trial
from fhbuild.store.files import write_json
from fhbuild.store.redaction import SHORTEST_NAMED_SECRET, Redactor
from fhbuild.store.runs import KEPT
from fhbuild.store.tries import kept_work
from fhbuild.worker.allowances import orders_without_controller
from fhbuild.worker.folder import WorkerFolder
from fhbuild.worker.regrade import carry_over

WATCHDOG_EXIT_CODE = 124
AGENT_SETUP_SECONDS = 360.0
"""Harbor's and Pier's limit."""
RESET_SECONDS = 600.0
TICK_SECONDS = 0.1


def work(folder: WorkerFolder, secrets: Secrets) -> None:
    folder.evidence.mkdir(exist_ok=True)
    try:
        with folder.room_kept():
            completion = asyncio.run(_Worker(folder, secrets).run())
    except FhbuildError as error:
        completion = Completion(abort=Abort(kind="setup", detail=str(error)))
    except OSError as error:
        completion = Completion(abort=_machine_failed(error))
    redactor = Redactor(secrets.named.values(), SHORTEST_NAMED_SECRET)
    redactor.mask_folder(folder.evidence)
    write_json(folder.evidence / COMPLETION, redactor.masked(completion), durable=True)
    if folder.spec().purpose != "shell":
        folder.seal()


def _machine_failed(error: BaseException) -> Abort:
    with suppress(OSError):
        traceback.print_exception(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Abort(kind="disk", detail="the disk is full; free some space, as `fhbuild prune` does")
    return Abort(kind="worker_died", detail=f"the runner failed with {error!r}; see worker.log")


class _Worker:
    def __init__(self, folder: WorkerFolder, secrets: Secrets) -> None:
        self.folder, self.secrets = folder, secrets
        self.abort: Abort | None = None
        self.sent: Orders | None = None
        self.reported: Progress | None = None

    def _abort(self, abort: Abort) -> None:
        self.abort = self.abort or abort

    def _trial(self, spec: WorkerSpec) -> Trial:
        assert spec.checkpoint is not None
        # Relative paths still hold after the workspace is moved.
        home, checkpoint = self.folder.path, Path(os.path.relpath(spec.checkpoint))
        own_task = home / "task"
        task = read_task(own_task if own_task.is_dir() else checkpoint / "corpus" / spec.task.id)
        evidence, scratch = home / "evidence", home / "scratch"
        scratch.mkdir()
        shutil.copyfile(checkpoint / "manifest.json", evidence / "manifest.json")
        task = evolve(task, id=spec.task.id)
        gateway = Gateway(
            spec, task, self.folder.evidence, self.secrets.provider_key, self._abort, self.secrets.named.values()
        )
        state, record = WorkerFolder(home).state, spec.record
        # A remote worker has no such folder. The files of an external service are not ours to keep.
        keeps_work = spec.purpose == "trial" and (state / KEPT).is_dir() and not record.is_check
        keeps_work &= spec.manifest.topology.kind != "external-service"
        return Trial(
            spec=spec,
            task=task,
            checkpoint=checkpoint,
            evidence=evidence,
            scratch=scratch,
            gateway=gateway,
            abort=self._abort,
            purpose=spec.purpose,
            restore_from=kept_work(state, record.source_try) if record.source_try else None,
            keep_in=kept_work(state, record.name) if keeps_work else None,
            harness_secrets={name: self.secrets.named[name] for name in spec.manifest.harness.secrets},
            verifier_secrets={name: self.secrets.named[name] for name in spec.manifest.verifier.secrets},
        )

    async def run(self) -> Completion:
        stopped = Abort(kind="stopped", detail="the worker was sent SIGTERM")
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._abort, stopped)
        trial = self._trial(self.folder.spec())
        limit, began = watchdog_seconds(trial), time.monotonic()
        try:
            exit_code = await self._supervise(trial, math.inf if trial.purpose == "shell" else began + limit)
        finally:
            await trial.gateway.close()
        self._report(trial, "collect")
        completion = Completion(
            exit_code=exit_code,
            duration_seconds=round(time.monotonic() - began, 3),
            timeout_seconds=limit,
            abort=self.abort,
            agent_started_at=trial.agent_started_at,
            agent_timeout_seconds=trial.agent_seconds,
            limits_enforced=trial.limits_enforced,
            image_digests=tuple(trial.image_digests),
            hardware=hardware(),
            network=trial.network,
            root_fs=trial.root_fs,
            host_programs=trial.host_programs,
            translator=trial.gateway.relay.translator_used,
            paused_seconds=trial.gateway.relay.clock.paused_seconds,
            not_kept=trial.not_kept,
            observations=(*trial.observations, *trial.gateway.observations),
        )
        if source := trial.spec.record.source_folder:
            return carry_over(self.folder.state / ".." / source, self.folder.evidence, completion)
        return completion

    async def _supervise(self, trial: Trial, deadline: float) -> int | None:
        running, clock = asyncio.create_task(_reset_and_run(trial)), trial.gateway.relay.clock
        try:
            while not (running.done() or self.abort or time.monotonic() - clock.paused_seconds > deadline):
                self._obey(trial)
                self._report(trial, trial.gateway.phase)
                await asyncio.wait([running], timeout=TICK_SECONDS)
        finally:
            was_cut, phase = running.cancel(), trial.gateway.phase
            await asyncio.wait([running])
        if was_cut:
            trial.gateway.phase = phase  # Cut in its agent phase, the gateway does not wait for the calls in flight.
            return None if self.abort else WATCHDOG_EXIT_CODE
        error = running.exception()
        if isinstance(error, FhbuildError):
            self._abort(Abort(kind="setup", detail=str(error)))
        elif error:
            self._abort(_machine_failed(error))
        return None if error else running.result()

    def _obey(self, trial: Trial) -> None:
        sent = self.folder.orders()
        if sent != self.sent:
            self.sent = trial.gateway.spending.orders = sent
        if sent.stop:
            self._abort(sent.stop)

    def _report(self, trial: Trial, phase: Phase) -> None:
        spending = trial.gateway.spending
        progress = Progress(
            phase=phase,
            turns=trial.gateway.turns,
            usd=spending.usd,
            is_estimate=spending.is_estimate,
            reserved_usd=spending.reserved_usd,
            call_usd=spending.call_usd,
            orders_serial=spending.orders.serial,
        )
        with suppress(OSError):  # A full disk may pass; the trial is worth more than its progress.
            if progress != self.reported:
                self.folder.report(progress)
                self.reported = progress
            if budget := spending.orders.budget:
                own = orders_without_controller(self.folder.state, budget, trial.spec.record.name, progress)
                spending.orders = own or spending.orders


async def _reset_and_run(trial: Trial) -> int:
    manifest = trial.spec.manifest
    if manifest.topology.kind == "external-service":
        await _reset(manifest.topology, trial.evidence / "reset.log")
    if manifest.runner_of(trial.spec.task) == "builtin":
        from fhbuild.runners.builtin.runner import run
    else:
        from fhbuild.runners.docker import run
    return await run(trial)


async def _reset(topology: Topology, log: Path) -> None:
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            "bash", "-ec", topology.reset or "", stdout=output, stderr=output, start_new_session=True
        )
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), RESET_SECONDS)
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
    if await process.wait():
        raise SetupError(f"topology.reset ended with status {process.returncode}; see reset.log in the trial's folder")


def watchdog_seconds(trial: Trial) -> float:
    """The sum of the phases' own limits, so that it fires only when a runner fails to keep one."""
    task = trial.task
    start = task.environment.build_timeout_sec + AGENT_SETUP_SECONDS
    verifier = task.verifier.timeout_sec + sum(float(step.get("timeout_sec", 60)) for step in task.verifier.collect)
    if task.has_separate_verifier:
        verifier += (task.verifier.environment or task.environment).build_timeout_sec
    steps = max(1, len(task.steps))
    return start + steps * (trial.agent_seconds + verifier) + trial.spec.manifest.limits.watchdog_slack_seconds


def hardware() -> dict[str, str]:
    with open("/proc/cpuinfo") as lines:
        model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), None)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    found = {"architecture": platform.machine(), "cpus": str(os.cpu_count()), "memory_gib": str(round(memory / 2**30))}
    return found | ({"cpu": model} if model else {})
