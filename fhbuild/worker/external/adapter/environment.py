"""What both runners' Docker environments are given: our images, mounts and limits, and no network of their own."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fhbuild.worker.external.adapter import link
from fhbuild.worker.external.adapter.compose import COMPOSE_FILE, overlay
from fhbuild.worker.external.adapter.plan import DEFAULT_WORKDIR, Plan

if TYPE_CHECKING:
    from harbor.environments.docker.docker import DockerEnvironment as _Runners
else:
    _Runners = object


class Confined(_Runners):  # type: ignore[misc]
    """Comes before the runner's DockerEnvironment among a face's bases."""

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
        main = plan.agent_service if self._is_agents else plan.verifier_service
        main = main | ({"working_dir": workdir} if workdir else {})
        self._overlay = Path(f"{environment_dir.name}.compose.yaml").resolve()
        self._overlay.write_text(overlay(plan, environment_dir, main, builds_main=not settings["docker_image"]))

    @property
    def _docker_compose_paths(self) -> list[Path]:
        return [*super()._docker_compose_paths, self._overlay]

    async def start(self, force_build: bool) -> None:
        await super().start(force_build=False)
        self.is_running = True
        context = self.environment_dir
        if any(context.iterdir()) and not any((context / name).exists() for name in ("Dockerfile", COMPOSE_FILE)):
            await self.upload_dir(context, await self._upload_target())

    async def stop(self, delete: bool) -> None:
        self.is_running = False
        await super().stop(delete=delete)

    async def _upload_target(self) -> str:
        """Harbor's rule for files that no build takes in, which Pier lacks."""
        if self._is_generic and not self._is_agents:
            return "/tests"
        return str(self.task_env_config.workdir or (await self.exec("pwd")).stdout.strip())

    async def exec(self, command: str, cwd: str | None = None, env: dict[str, str] | None = None, **more: Any) -> Any:
        plan = link.plan()
        if link.phase == "verifier":
            env = (env or {}) | plan.verifier_env
        elif plan.command is None:
            command = _for_own_agent(plan, command)
        return await super().exec(command, cwd=cwd, env=env, **more)


def _for_own_agent(plan: Plan, command: str) -> str:
    if "codex exec" in command:  # Both runners cut its model to the last segment, which no provider would know.
        command = command.replace(f"--model {plan.served_model.rpartition('/')[2]} ", f"--model {plan.served_model} ")
    return f'export PATH="{plan.frozen_commands}:$PATH"; {command}' if plan.frozen_commands else command
