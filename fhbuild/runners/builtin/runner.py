"""One trial: make the task's environment, run the harness, verify, and keep the logs."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from attrs import frozen

from fhbuild.checkpoint import harness, mirrors, registries, variables
from fhbuild.checkpoint.toolchain import host_interpreters
from fhbuild.records.manifest import Manifest
from fhbuild.records.task import Environment, Task
from fhbuild.runners.builtin import views
from fhbuild.runners.builtin.collect import MAX_FILES, Copier, artifacts_of, hand_over, inside, keep_artifacts
from fhbuild.runners.builtin.hooks import collectors_of, healthcheck_of
from fhbuild.runners.builtin.recipe import CONTEXT, Recipe, recipes_of
from fhbuild.runners.builtin.result import Result, TrialError, read_rewards
from fhbuild.runners.trial import Trial
from fhbuild.sandbox import SYSTEM_PATH, Caps, Mount, Room, Sandbox
from fhbuild.store.content import read_text

PRIVATE_FOLDERS = "private.json"
"""In a worker's folder: the folders of the user's that a sandbox must not see, even under /usr."""


def check_task(task: Task, manifest: Manifest) -> None:
    """Refuse now whatever would stop a trial of it, perhaps after the agent was paid for."""
    recipe, _ = recipes_of(task)
    for name in ("instruction.md", "tests/test.sh"):
        read_text(task.folder / name)
    artifacts_of(task, recipe.workdir)
    collectors_of(task)
    healthcheck_of(task)
    variables.resolve(task.environment.env)
    variables.resolve((task.verifier.environment or task.environment).env | task.verifier.env, manifest.verifier.env)


async def run(trial: Trial) -> int:
    check_task(trial.task, trial.spec.manifest)
    attempt = _Attempt(trial)
    result = attempt.result
    try:
        await attempt.play()
    except TrialError as failure:
        result.fail(failure)
    except asyncio.CancelledError:
        result.fail(TrialError("CancelledError", "the trial was ended from outside"))
        raise
    finally:
        attempt.keep_logs()
        result.write()
    return 0


def _path(recipe: Recipe, home: str) -> dict[str, str]:
    return {"PATH": f"{recipe.variables.get('PATH', SYSTEM_PATH)}:{home}/.local/bin"}


@frozen
class _Shell:
    """A room, with the variables and the working folder of its commands."""

    room: Room
    variables: Mapping[str, str]
    workdir: str
    log: Path

    async def run(self, script: str, seconds: float) -> int | None:
        return await self.room.run(script, self.variables, self.workdir, self.log, seconds)


class _Attempt:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.task, self.manifest = trial, trial.task, trial.spec.manifest
        self.recipe, self.separate = recipes_of(trial.task)
        self.artifacts = artifacts_of(trial.task, self.recipe.workdir)
        self.result = Result(trial)
        self.log_bytes = self.manifest.limits.log_mb << 20
        self.scratch = trial.scratch.resolve()
        self.root = Sandbox.root_in(self.scratch / "agent")
        self.scratch.chmod(0o700)
        self.views = views.Views(trial.task, trial.checkpoint, self.scratch)

    async def play(self) -> None:
        environment = self.task.environment
        self.trial.enter("setup")
        with self.result.timing("environment_setup"):
            await self._make("agent", self.recipe, environment, self.recipe.workdir)
        if self.separate is None:
            # The verifier's room is outside the agent's: it sees the agent's services, and they cannot see it.
            rooms = [[*self.views.of_verifier(self.root), self.views.prefix], self.views.of_agent()]
            async with self._sandbox("agent", rooms, environment) as sandbox:
                await self._agent(sandbox)
                await self._verify(sandbox, self.recipe, environment)
        else:
            async with self._sandbox("agent", [self.views.of_agent()], environment) as sandbox:
                await self._agent(sandbox)
            await self._verify_separately(self.separate, self.task.verifier.environment or environment)
        self.result.rewards = read_rewards(self.views.verifier_logs)

    @asynccontextmanager
    async def _sandbox(
        self, name: str, rooms: Sequence[Sequence[Mount]], environment: Environment
    ) -> AsyncIterator[Sandbox]:
        trial, limits, listed = self.trial, self.manifest.limits, self.scratch.with_name(PRIVATE_FOLDERS)
        private = map(Path, json.loads(listed.read_bytes()) if listed.exists() else ())
        async with Sandbox(
            self.scratch / name,
            rooms,
            private=[*private, self.scratch.parent, trial.checkpoint],
            interpreters=host_interpreters(trial.checkpoint),
            caps=Caps(memory_mb=limits.memory_mb_for(environment), processes=limits.processes),
            log_bytes=self.log_bytes,
        ) as sandbox:
            trial.limits_enforced |= sandbox.limits_enforced | {"log_size": "truncation", "cpus": None, "disk": None}
            await trial.gateway.serve(sandbox.listener)
            yield sandbox

    def _shell(self, sandbox: Sandbox, room: Room, recipe: Recipe, own: Mapping[str, str]) -> _Shell:
        network = self.trial.gateway.proxy_environment(*sandbox.address)
        network |= registries.public_variables(self.manifest.egress.registries)
        return _Shell(room, network | recipe.variables | dict(own), recipe.workdir, self.result.folder / "trial.log")

    async def _make(self, name: str, recipe: Recipe, environment: Environment, copied_to: str) -> None:
        root = Sandbox.root_in(self.scratch / name)
        for folder in (recipe.workdir, "logs/agent", "logs/artifacts"):
            (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
        if recipe.steps is None and recipe.context.is_dir():
            shutil.copytree(recipe.context, root / copied_to.lstrip("/"), symlinks=True, dirs_exist_ok=True)
        if not recipe.steps:
            return
        async with self._sandbox(name, [[Mount(recipe.context, CONTEXT)]], environment) as sandbox:
            shell = self._shell(sandbox, sandbox.rooms[0], recipe, {"PATH": SYSTEM_PATH})
            status = await shell.run("\n".join(["set -e", *recipe.steps]), environment.build_timeout_sec)
        if status is None:
            raise TrialError(
                "EnvironmentStartTimeoutError", f"the Dockerfile ran for {environment.build_timeout_sec} s"
            )
        if status:
            raise TrialError("RuntimeError", f"a step of the Dockerfile ended with status {status}; see trial.log")

    async def _agent(self, sandbox: Sandbox) -> None:
        trial, task, manifest, room = self.trial, self.task, self.manifest, sandbox.rooms[-1]
        shell = self._shell(
            sandbox, room, self.recipe, _path(self.recipe, "/root") | variables.resolve(task.environment.env)
        )
        given = {**shell.variables, **harness.harness_variables(manifest, trial.gateway.environment(*sandbox.address))}
        with self.result.timing("agent_setup"):
            if healthcheck := healthcheck_of(task):
                await healthcheck.wait(shell.run)
            if service := harness.service_command(manifest):
                seconds = 2 * manifest.topology.health_timeout_seconds + 10
                if await room.run(service, given, shell.workdir, shell.log, seconds) != 0:
                    raise TrialError("HealthcheckError", "the topology's service did not become healthy; see trial.log")
        trial.enter("agent")
        log, seconds = self.result.folder / "agent/harness.log", trial.agent_seconds
        with self.result.timing("agent_execution"):
            status = await room.run(
                harness.harness_command(manifest), given, shell.workdir, log, seconds, kills_all=True
            )
        trial.enter("verifier")
        if status is None:
            self.result.fail(TrialError("AgentTimeoutError", f"Agent execution timed out after {seconds} seconds"))
        elif status:
            self.result.fail(TrialError("NonZeroAgentExitCodeError", f"the harness ended with status {status}"))
        for collector in collectors_of(task):
            await shell.run(collector.command, collector.timeout_sec)

    async def _verify_separately(self, recipe: Recipe, environment: Environment) -> None:
        await self._make("verifier", recipe, environment, "/tests")
        root = Sandbox.root_in(self.scratch / "verifier")
        view = self.views.of_verifier(root)
        for artifact in self.artifacts:
            hand_over(artifact, self.root, root)
        async with self._sandbox("verifier", [view], environment) as sandbox:
            await self._verify(sandbox, recipe, environment)

    async def _verify(self, sandbox: Sandbox, recipe: Recipe, environment: Environment) -> None:
        verifier = self.task.verifier
        own = views.VERIFIER_VARIABLES | recipe.variables | _path(recipe, views.VERIFIER_HOME)
        own |= variables.resolve(environment.env | verifier.env, self.manifest.verifier.env)
        own |= mirrors.verifier_variables(self.manifest)
        shell = self._shell(sandbox, sandbox.rooms[0], recipe, own)
        log, script = self.result.folder / "verifier/test-stdout.txt", "/bin/chmod +x /tests/test.sh; /tests/test.sh"
        with self.result.timing("verifier"):
            if await shell.room.run(script, shell.variables, shell.workdir, log, verifier.timeout_sec) is None:
                raise TrialError("VerifierTimeoutError", f"the verifier timed out after {verifier.timeout_sec} seconds")

    def keep_logs(self) -> None:
        self.trial.enter("collect")
        folder, copier = self.result.folder, Copier(self.log_bytes)
        with suppress(OSError):
            self.root.chmod(0o755)
        copier.copy(self.views.verifier_logs, folder / "verifier")
        copier.copy(self.views.planted, folder / "planted")
        copier.copy(inside(self.root, harness.LOGS), folder / "agent")
        keep_artifacts(self.artifacts, self.root, folder / "artifacts", copier)
        if copier.is_cut:
            (folder / "cut.txt").write_text(f"Logs and artifacts were cut, at limits.log_mb or {MAX_FILES} files.\n")
