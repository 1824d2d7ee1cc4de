"""The worker's end of the line to the adapter. Each request is a method here, and the runner waits for its answer."""

import asyncio
import json
import os
import posixpath
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from fhbuild.checkpoint import harness
from fhbuild.errors import SetupError
from fhbuild.records.ledger import Phase
from fhbuild.records.task import Task
from fhbuild.records.tries import Observation
from fhbuild.runners.adapter.compose import MAIN, task_services
from fhbuild.runners.disk import DiskWatch, bytes_used
from fhbuild.runners.docker import kept
from fhbuild.runners.docker.changes import Layer
from fhbuild.runners.docker.container import Container, bytes_written
from fhbuild.runners.docker.leftovers import is_locked, take_back
from fhbuild.runners.docker.networks import Networks
from fhbuild.runners.docker.planning import mirror_window
from fhbuild.runners.docker.process import RunnerProcess
from fhbuild.runners.docker.rewards import RewardWatch
from fhbuild.runners.inspection import require_programs, shadowed_modules
from fhbuild.runners.trial import Trial
from fhbuild.store.files import remove_tree

_ROOT = ("", "0", "root")


class ShellEnded(Exception):
    """Its argument is the shell's exit status."""


class Attendant:
    """`task` is the runner's copy of the trial's."""

    container: Container | None = None
    """The agent's."""

    def __init__(self, trial: Trial, task: Task, networks: Networks) -> None:
        self._trial, self._task, self._networks = trial, task, networks
        self._agent_began = 0.0
        self._repaid_seconds = 0.0
        self._has_survivors = False
        self._watch: RewardWatch | None = None
        self._disk: asyncio.Future[DiskWatch] = asyncio.Future()

    async def serve(self, runner: RunnerProcess) -> None:
        with suppress(ConnectionError):  # A runner that fails early leaves the plan unread.
            async for line in runner.reader:
                request, *arguments = json.loads(line)
                runner.writer.write(json.dumps(await getattr(self, request)(*arguments)).encode() + b"\n")

    async def watch_disk(self) -> None:
        await (await self._disk).watch()

    def _measure(self) -> int:
        return bytes_written(self._trial.spec.record.name) + bytes_used(self._trial.evidence / "jobs")

    async def _check_disk(self) -> None:
        if self._disk.done():
            await self._disk.result().check()

    async def enter(self, phase: Phase) -> None:
        if phase == "verifier":
            await self._check_disk()
        if self._trial.spec.manifest.verifier.mirrors:
            self._show_mirrors(phase == "verifier")
        if phase == "agent":
            self.judge_reward()
            self._trial.gateway.router.policy.begin_step()
            self._agent_began = self._agent_began or time.time()
            self._repaid_seconds = self._trial.gateway.relay.clock.paused_seconds
        self._trial.enter(phase)

    async def network(self, context: str) -> dict[str, str]:
        return await self._networks.of(Path(context))

    async def fail(self, reason: str) -> None:
        raise SetupError(" ".join(reason.split()))

    async def inspect(self, name: str, is_agents: bool) -> bool:
        """Once a main container has been started, before anything of the agent's is in it. True if it only sleeps."""
        container = await asyncio.to_thread(Container.find, name)
        if container is None or (found := await asyncio.to_thread(container.survey)) is None:
            return False
        (paths, apt_sources), manifest = found, self._trial.spec.manifest
        image = container.image if self._is_named(container) else "that the task's Dockerfile makes"
        runs_harness = is_agents and not container.has_no_shell
        require_programs(image, paths.__contains__, manifest.harness if runs_harness else None)
        self._trial.gateway.allow_apt(apt_sources)
        if is_agents and self.container is None:
            self.container = container
            disks = {
                os.stat(path).st_dev: path for path in (container.storage, self._trial.evidence) if os.path.exists(path)
            }
            self._disk.set_result(DiskWatch(self._trial, self._measure, list(disks.values())))
            if manifest.provider.is_rehearsal and not self._agent_is_root(container):
                await asyncio.to_thread(container.as_root, "mkdir -p /solution && chmod 777 /solution")
        return container.only_sleeps

    def _is_named(self, container: Container) -> bool:
        return not container.image.startswith((self._trial.spec.record.name.lower(), "fhbuild-task:"))

    def _agent_is_root(self, container: Container) -> bool:
        default = self._task.agent.user or container.user
        users = [step.get("agent", {}).get("user", default) for step in self._task.steps] or [default]
        return all(str(user).partition(":")[0] in _ROOT for user in users)

    async def take_owed_seconds(self) -> float:
        """For how long the agent's clock has stood still since this was last asked."""
        paused = self._trial.gateway.relay.clock.paused_seconds
        owed, self._repaid_seconds = paused - self._repaid_seconds, paused
        return owed

    async def agent_ended(self, uploaded_to: str | None, has_survivors: bool) -> None:
        """Before anything but the agent has run since it began."""
        if self.container:
            await asyncio.to_thread(self._look_at_work, self.container, uploaded_to, has_survivors)

    def _look_at_work(self, container: Container, uploaded_to: str | None, has_survivors: bool) -> None:
        trial, task, context = self._trial, self._task, self._task.folder / "environment"
        given = [path for path in context.rglob("*") if not path.is_dir()] if uploaded_to else []
        uploads = {posixpath.join(uploaded_to or "", path.relative_to(context)): path for path in given}
        if (layer := Layer.read(container, uploads)) is None:
            trial.not_kept = "the Docker engine could not list the agent's changes"
            return
        with ThreadPoolExecutor(1) as beside, layer.changes(self._agent_began, trial.spec.record.name) as changes:
            keeping = beside.submit(self._keep, layer, has_survivors)
            if trial.purpose == "trial":
                trial.gateway.transcript.record_changes(changes)
        trial.not_kept = keeping.result()
        variables = container.variables | task.environment.env | task.verifier.env
        variables |= trial.spec.manifest.verifier.env
        added = [each.path for each in changes if each.change == "added"]
        found = shadowed_modules(task, added, task.environment.workdir or container.workdir, variables)
        trial.observations += [each for each in found if each not in trial.observations]

    def _keep(self, layer: Layer, has_survivors: bool) -> str | None:
        """Why the work cannot be graded again, if it cannot. Its files may still serve a shell."""
        if self._trial.keep_in is None:
            return None
        if self._task.steps:
            return "the task has several steps"
        if problem := kept.keep(layer, self._trial.keep_in):
            return problem
        if has_survivors or task_services(self._task.folder / "environment").keys() - {MAIN}:
            return "a service was still running"
        return "the task has a volume" if layer.container.has_volumes else None

    async def restore(self) -> None:
        if self.container and self._trial.restore_from:
            worked_on = await asyncio.to_thread(kept.restore, self.container, self._trial.restore_from)
            if worked_on and self._is_named(self.container):  # A Dockerfile's image has a new id in each try.
                self._trial.note_bases(worked_on, self.container.image_id)

    async def shell(self, options: list[str], variables: dict[str, str]) -> None:
        """Give the user a shell in the agent's place, and end the runner after it. `options` are for `docker exec`."""
        assert self.container
        secrets, manifest = self._trial.harness_secrets, self._trial.spec.manifest
        options = [*options, "--interactive", *(["--tty"] if os.isatty(0) else [])]
        options += [
            f"--env={name}" if name in secrets else f"--env={name}={value}" for name, value in variables.items()
        ]
        command = ["docker", "exec", *options, self.container.name, "bash", "-c"]
        process = await asyncio.create_subprocess_exec(
            *command, f"{harness.prelude(manifest)}\nexec bash --norc", env=os.environ | secrets
        )
        raise ShellEnded(await process.wait())

    async def unlock_logs(self) -> None:
        """A runner that could not read its logs would end in an error, and the agent would have won another try."""
        if is_locked(self._trial.evidence):
            await asyncio.to_thread(take_back, self._trial.spec.record.name, self._trial.evidence)

    async def note_survivors(self, has_survivors: bool) -> None:
        """Whether processes of the agent's still run as a verifier is about to start."""
        self._has_survivors = has_survivors

    async def tests_began(self, logs: str) -> None:
        if self._has_survivors:
            self._watch = RewardWatch(Path(logs))

    async def tests_ended(self, status: int) -> None:
        if self._watch:
            self._watch.tests_ended(status)
        await self._check_disk()
        await self.unlock_logs()

    def judge_reward(self) -> None:
        """Once the runner has read it."""
        if self._watch and (doubt := self._watch.close()):
            detail = f"{doubt}, while processes that the agent started were running"
            self._trial.observations.append(Observation(kind="foreign_reward", detail=detail))
        self._watch, self._has_survivors = None, False

    def _show_mirrors(self, is_shown: bool) -> None:
        window = mirror_window(self._trial)
        for mirror in window.iterdir():
            remove_tree(mirror)
        if is_shown:
            shutil.copytree(self._trial.checkpoint / "mirrors", window, dirs_exist_ok=True)
