"""What both runners' Docker environments are given: our images, mounts and limits, and no network of their own."""

import asyncio
import os
import subprocess
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fhbuild.runners.adapter import link
from fhbuild.runners.adapter.compose import COMPOSE_FILE, overlay
from fhbuild.runners.adapter.plan import DEFAULT_WORKDIR, AdapterPlan

if TYPE_CHECKING:
    from harbor.environments.docker.docker import DockerEnvironment as _Runners
else:
    _Runners = object

MAX_OUTPUT_BYTES = 16 << 20
"""Of a command's output, the end that is held in memory."""


class Confined(_Runners):  # type: ignore[misc]
    """Comes before the runner's DockerEnvironment among a face's bases."""

    exec_result: Any
    is_running = False

    def __init__(self, *, environment_dir: Path, task_env_config: Any, **options: Any) -> None:
        plan = link.plan()
        self._is_agents = environment_dir.name == "environment"
        is_a_steps = environment_dir.parent.parent.name == "steps"
        image = None if is_a_steps else plan.images.get(environment_dir.name)
        self._is_generic = image == plan.generic_image and not task_env_config.docker_image
        workdir = task_env_config.workdir or (DEFAULT_WORKDIR if self._is_generic else None)
        settings = {"docker_image": image or task_env_config.docker_image, "workdir": workdir}
        options["session_id"] = f"{plan.name}-{environment_dir.name}"
        super().__init__(
            environment_dir=environment_dir, task_env_config=task_env_config.model_copy(update=settings), **options
        )
        main = {
            **(plan.agent_service if self._is_agents else plan.verifier_service),
            **self.process_limit(plan.processes),
            **({"working_dir": workdir} if workdir else {}),
            "container_name": self.session_id,
        }
        self._overlay = Path(plan.scratch, f"{environment_dir.name}.compose.yaml")
        self._overlay.write_text(overlay(plan, environment_dir, main, builds_main=not settings["docker_image"]))

    @abstractmethod
    def process_limit(self, count: int) -> dict[str, Any]:
        """Compose has two ways to write limits, and refuses a mix; each face uses its runner's."""

    @property
    def _docker_compose_paths(self) -> list[Path]:
        return [*super()._docker_compose_paths, self._overlay]

    def _validate_daemon_mode(self) -> None:
        """The anchor runs, so the engine is Linux's."""

    async def _run_docker_compose_command(self, command: list[str], *words: Any, **options: Any) -> Any:
        if command == ["down", "--remove-orphans"]:  # Meant for an earlier run under the same name; there is none.
            return self.exec_result(return_code=0)
        if command == ["down"]:
            command = ["down", "--volumes"]
        return await super()._run_docker_compose_command(command, *words, **options)

    async def start(self, force_build: bool) -> None:
        await super().start(force_build=False)
        self.is_running = True
        context = self.environment_dir
        if any(context.iterdir()) and not any((context / name).exists() for name in ("Dockerfile", COMPOSE_FILE)):
            await self.upload_dir(context, await self._upload_target())

    async def stop(self, delete: bool) -> None:
        self.is_running = False
        await super().stop(delete=False)  # Pier would delete the user's image. The worker removes those that are ours.

    async def prepare_logs_for_host(self) -> None:
        """In one command, where Harbor takes three. Root can read the logs as they are."""
        if os.geteuid():
            await self._chown_to_host_user("/logs", recursive=True)

    async def _upload_target(self) -> str:
        """Harbor's rule for files that no build takes in, which Pier lacks."""
        if self._is_generic and not self._is_agents:
            return "/tests"
        return str(self.task_env_config.workdir or (await self.exec("pwd")).stdout.strip())

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: float | None = None,
        user: str | int | None = None,
    ) -> Any:
        """As the runners' own, but by `docker exec`: Compose would load the whole project for each command."""
        plan, variables = link.plan(), self._merge_env(env) or {}
        if link.phase == "verifier":
            variables = variables | plan.verifier_env
        elif plan.command is None:
            command = _for_own_agent(plan, command)
        settings = {"workdir": cwd or self.task_env_config.workdir, "user": self._resolve_user(user)}
        options = [f"--{name}={value}" for name, value in settings.items() if value is not None]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        try:
            async with asyncio.timeout(timeout_sec or None):
                status, output = await _docker_exec(*options, self.session_id, "bash", "-c", command)
        except TimeoutError:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds") from None
        return self.exec_result(stdout=output or None, return_code=status)


async def _docker_exec(*words: str) -> tuple[int, str]:
    process = await asyncio.create_subprocess_exec(
        "docker", "exec", *words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert process.stdout
    output = bytearray()
    try:
        while chunk := await process.stdout.read(1 << 16):
            output += chunk
            del output[:-MAX_OUTPUT_BYTES]
        return await process.wait(), output.decode(errors="replace")
    finally:
        if process.returncode is None:
            process.kill()


def _for_own_agent(plan: AdapterPlan, command: str) -> str:
    if "codex exec" in command:  # Both runners cut its model to the last segment, which no provider would know.
        command = command.replace(f"--model {plan.served_model.rpartition('/')[2]} ", f"--model {plan.served_model} ")
    return f'export PATH="{plan.frozen_commands}:$PATH"; {command}' if plan.frozen_commands else command
