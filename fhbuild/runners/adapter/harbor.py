"""Harbor's face. `python -m` on this module is the `harbor` command."""

import inspect
from contextlib import suppress
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import NonZeroAgentExitCodeError
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.docker.docker import DockerEnvironment

from fhbuild.runners.adapter.environment import Confined
from fhbuild.runners.adapter.harness import DeclaredHarness


class Agent(DeclaredHarness, BaseAgent):  # type: ignore[misc]
    exit_error = NonZeroAgentExitCodeError


class Environment(Confined, DockerEnvironment):  # type: ignore[misc]
    """The gateway applies the task's network modes, so Harbor's sidecar and its images are not needed."""

    exec_result = ExecResult

    def __init__(self, **options: Any) -> None:
        if "auto_mounting" in inspect.signature(BaseEnvironment.__init__).parameters:
            options["auto_mounting"] = True  # From 0.25, /logs is otherwise copied out, and lost at a timeout.
        super().__init__(**options)

    def process_limit(self, count: int) -> dict[str, int]:
        return {"pids_limit": count}

    async def before_artifacts(self) -> None:
        """Runs the task's pre_artifacts.sh, as Pier does. Without it a DeepSWE task has no patch, and scores 0."""
        script, target = self.environment_dir.with_name("pre_artifacts.sh"), "/tmp/.pre-artifacts.sh"
        if script.exists():
            with suppress(RuntimeError):
                await self.upload_file(script, target)
                await self.exec(f"bash {target}", timeout_sec=300)

    @staticmethod
    def _requires_egress_control(**policies: object) -> bool:
        return False

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        enforced = ("disable_internet", "dynamic_network_policy", "network_allowlist")
        entries = (f"network_allowlist_{kind}" for kind in ("hostnames", "wildcard_hostnames", "ipv4_addresses"))
        return EnvironmentCapabilities(mounted=True, docker_compose=True, **dict.fromkeys([*enforced, *entries], True))

    async def _apply_network_policy(self, network_policy: object) -> None:
        """The gateway follows the phase."""

    async def _upload_environment_dir_after_start(self) -> None:
        """`Confined.start` does it, for both runners."""


def _configure(config: Any) -> None:
    if config.agent.name == "codex":
        config.agent.kwargs.pop("config_toml", None)  # Pier's option. Harbor ignored it, and from 0.24 refuses it.


if __name__ == "__main__":
    from harbor.cli.main import app
    from harbor.trial.hooks import TrialEvent
    from harbor.trial.trial import Trial

    from fhbuild.runners.adapter.takeover import require, require_overridden, run_command_line, skip_engine_check

    require_overridden(Environment, DockerEnvironment)
    skip_engine_check(DockerEnvironment)
    require(Trial, "_scrub_jobs_dir")
    # Secrets are masked as the evidence is sealed. Here a short value such as MAX_TOKENS=1 would spoil the reward.
    Trial._scrub_jobs_dir = lambda trial: None
    run_command_line(app, Trial, TrialEvent, __spec__.name, ("agent", "agent_environment"), _configure)
