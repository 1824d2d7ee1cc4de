"""Harbor's face. `python -m` on this module is the `harbor` command."""

from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import NonZeroAgentExitCodeError
from harbor.environments.base import ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.docker.docker import DockerEnvironment

from fhbuild.runners.adapter.environment import Confined
from fhbuild.runners.adapter.harness import DeclaredHarness


class Agent(DeclaredHarness, BaseAgent):  # type: ignore[misc]
    exit_error = NonZeroAgentExitCodeError


class Environment(Confined, DockerEnvironment):  # type: ignore[misc]
    """The gateway applies the task's network modes, so Harbor's sidecar and its images are not needed."""

    exec_result = ExecResult

    def process_limit(self, count: int) -> dict[str, int]:
        return {"pids_limit": count}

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


if __name__ == "__main__":
    from harbor.cli.main import app
    from harbor.trial.hooks import TrialEvent
    from harbor.trial.trial import Trial

    from fhbuild.runners.adapter.takeover import run_command_line

    # No secret is within Harbor's reach, and a short value such as MAX_TOKENS=1 would be blotted out of the reward.
    Trial._scrub_jobs_dir = lambda trial: None
    run_command_line(app, Trial, TrialEvent, __spec__.name, lambda trial: (trial.agent, trial.agent_environment))
