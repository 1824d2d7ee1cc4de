"""What both runners' Docker environments are given: our images, mounts and limits, and no network of their own."""

import asyncio
import os
import re
import subprocess
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from fhbuild.runners.adapter import link
from fhbuild.runners.adapter.compose import COMPOSE_FILE, MAIN, overlay
from fhbuild.runners.adapter.plan import DEFAULT_WORKDIR, AdapterPlan

if TYPE_CHECKING:
    from harbor.environments.docker.docker import DockerEnvironment as _Runners
else:
    _Runners = object

MAX_OUTPUT_BYTES = 16 << 20
"""Of a command's output, the end that is held in memory."""
_TEST_OUTPUT = "/logs/verifier/test-stdout.txt"
"""Both runners send the output of a task's tests here, and that of no other command."""
_REMOVES_REWARDS = re.compile(r"rm( -[-f]+)*( /logs/verifier/reward\.\w+)+$")
"""What newer versions of Harbor run before the tests."""
_READ_SECRETS = """while IFS= read -rd '' pair; do export "$pair"; done; exec bash -c "$1" </dev/null"""


class Confined(_Runners):  # type: ignore[misc]
    """Comes before the runner's DockerEnvironment among a face's bases."""

    exec_result: Any
    is_running = False
    secrets: Mapping[str, str] = MappingProxyType({})
    """The harness's, while its commands run."""
    uploaded_to: str | None = None
    after_agent: Callable[[], Awaitable[None]] | None = None
    """Called once, as soon as the runner has stopped the agent's clock."""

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
        self._main = {
            **(plan.agent_service if self._is_agents else plan.verifier_service),
            **self.process_limit(plan.processes),
            **({"working_dir": workdir} if workdir else {}),
            "container_name": self.session_id,
        }
        self._overlay = Path(plan.scratch, f"{environment_dir.name}.compose.yaml")

    @abstractmethod
    def process_limit(self, count: int) -> dict[str, Any]:
        """Compose has two ways to write limits, and refuses a mix; each face uses its runner's."""

    @property
    def _docker_compose_paths(self) -> list[Path]:
        return [*super()._docker_compose_paths, self._overlay]

    def _validate_daemon_mode(self) -> None:
        """The network's holder runs, so the engine is Linux's."""

    async def _validate_image_os(self, image_name: str) -> None:
        """An image for another system fails to start."""

    async def _run_docker_compose_command(self, command: list[str], *words: Any, **options: Any) -> Any:
        if command == ["down", "--remove-orphans"]:  # Meant for an earlier run under the same name; there is none.
            return self.exec_result(return_code=0)
        if await self._do_without_compose(command):
            return self.exec_result(return_code=0)
        if command == ["down"]:
            command = ["down", "--volumes"]
        if command[0] != "up":
            return await super()._run_docker_compose_command(command, *words, **options)
        # --wait takes half a second at least, which a lone container that only sleeps can do without.
        is_alone = not (self.environment_dir / COMPOSE_FILE).exists()
        first = [word for word in command if word != "--wait"] if is_alone else command
        try:
            result = await super()._run_docker_compose_command(first, *words, **options)
        finally:  # Also if that failed, as it does on an image with no shell.
            only_sleeps = await link.ask("inspect", self.session_id, self._is_agents)
        if first == command or only_sleeps:
            return result
        return await super()._run_docker_compose_command(command, *words, **options)

    async def _do_without_compose(self, command: list[str]) -> bool:
        """Compose takes several times as long to start as `docker`. If this fails, Compose tries, and says why."""
        name, main = self.session_id, f"{MAIN}:"
        if command[0] == "cp" and any(word.startswith(main) for word in command):
            plain = [[f"{name}:{word.removeprefix(main)}" if word.startswith(main) else word for word in command]]
        elif command == ["down"] and not (self.environment_dir / COMPOSE_FILE).exists():
            stop = [] if self._main.get("stop_grace_period") == "0s" else [["stop", name]]
            plain = [*stop, ["rm", "--force", "--volumes", name]]
        else:
            return False
        for words in plain:
            if (await _docker(words))[0]:
                return False
        return True

    async def start(self, force_build: bool) -> None:
        context, builds_main = self.environment_dir, not self.task_env_config.docker_image
        holders = await link.ask("network", str(context))
        self._overlay.write_text(overlay(link.plan(), context, holders, self._main, builds_main=builds_main))
        try:
            await super().start(force_build=False)
        except RuntimeError as error:
            if not self._is_agents:  # Nothing of the agent's is in it yet, so this is not the agent's failure.
                await link.ask("fail", f"the verifier's container did not start: {str(error)[-300:]}")
            raise
        self.is_running = True
        if any(context.iterdir()) and not any((context / name).exists() for name in ("Dockerfile", COMPOSE_FILE)):
            self.uploaded_to = await self._upload_target()
            await self.upload_dir(context, self.uploaded_to)

    async def stop(self, delete: bool) -> None:
        self.is_running = False
        await super().stop(delete=False)  # Pier would delete the user's image. The worker removes those that are ours.

    async def prepare_logs_for_host(self) -> None:
        """Both runners call this as soon as the agent's time has been taken, and again before they stop."""
        if after_agent := self.after_agent:
            self.after_agent = None
            await after_agent()
            await self.before_artifacts()
        if os.geteuid():  # Root can read the logs as they are.
            await self._chown_to_host_user("/logs", recursive=True)
            await link.ask("unlock_logs")

    async def before_artifacts(self) -> None:
        """For a face to fill in."""

    async def _upload_target(self) -> str:
        """Harbor's rule for files that no build takes in, which Pier lacks."""
        if self._is_generic and not self._is_agents:
            return "/tests"
        return str(self.task_env_config.workdir or (await self.exec("pwd")).stdout.strip())

    def exec_options(self, cwd: str | None = None, user: str | int | None = None) -> list[str]:
        settings = {"workdir": cwd or self.task_env_config.workdir, "user": self._resolve_user(user)}
        return [f"--{name}={value}" for name, value in settings.items() if value is not None]

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: float | None = None,
        user: str | int | None = None,
    ) -> Any:
        """As the runners' own, but by `docker exec`: Compose would load the whole project for each command."""
        plan, variables = link.plan(), {**(self._merge_env(env) or {}), **self.secrets}
        is_tests = link.phase == "verifier" and _TEST_OUTPUT in command
        if link.phase == "verifier" and _REMOVES_REWARDS.match(command):
            return self.exec_result(return_code=0)  # Done from outside. In a wrecked container it would be an error.
        if is_tests:
            variables |= plan.verifier_env
            await link.ask("tests_began", str(self.trial_paths.verifier_dir))
        elif plan.command is None and link.phase != "verifier":
            command = _for_own_agent(plan, command)
        try:
            async with asyncio.timeout(timeout_sec or None):
                status, output = await _docker_exec(self.exec_options(cwd, user), self.session_id, command, variables)
        except TimeoutError:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds") from None
        if is_tests:
            await link.ask("tests_ended", status)
        return self.exec_result(stdout=output or None, return_code=status)


async def _docker_exec(options: list[str], container: str, command: str, variables: dict[str, str]) -> tuple[int, str]:
    """Secrets go in by standard input, which neither a process list nor a file of the engine's shows."""
    pairs = [f"{name}={value}" for name, value in variables.items()]
    hidden = [pair for pair in pairs if any(secret in pair for secret in link.plan().secret_values)]
    words = [*options, *(f"--env={pair}" for pair in pairs if pair not in hidden), container, "bash", "-c"]
    words = ["--interactive", *words, _READ_SECRETS, "bash", command] if hidden else [*words, command]
    return await _docker(["exec", *words], b"".join(os.fsencode(pair) + b"\0" for pair in hidden))


async def _docker(words: list[str], stdin: bytes = b"") -> tuple[int, str]:
    process = await asyncio.create_subprocess_exec(
        "docker", *words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert process.stdin and process.stdout
    output = bytearray()
    try:
        process.stdin.write(stdin)
        process.stdin.close()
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
    return f"{plan.frozen_prelude}\n{command}" if plan.frozen_prelude else command
