"""Pier's face. `python -m` on this module is the `pier` command."""

from typing import Any

from pier.agents.base import BaseAgent
from pier.agents.installed.base import NonZeroAgentExitCodeError
from pier.environments.base import ExecResult
from pier.environments.docker.docker import DockerEnvironment

from fhbuild.runners.adapter.environment import Confined
from fhbuild.runners.adapter.harness import DeclaredHarness


class Agent(DeclaredHarness, BaseAgent):  # type: ignore[misc]
    exit_error = NonZeroAgentExitCodeError


class Environment(Confined, DockerEnvironment):  # type: ignore[misc]
    exec_result = ExecResult

    def __init__(self, **options: Any) -> None:
        # The gateway stands in for Pier's proxy, and an agent installs itself behind it, not in an unconfined build.
        options.update(agent_install_spec=None, network_allowlist=None)
        super().__init__(**options)

    def process_limit(self, count: int) -> dict[str, Any]:
        return {"deploy": {"resources": {"limits": {"pids": count}}}}

    def _validate_definition(self) -> None:
        if not self.task_env_config.docker_image:  # Pier wants a Dockerfile even when it builds nothing.
            super()._validate_definition()


if __name__ == "__main__":
    import sys

    from pier.cli.main import app
    from pier.trial.execution import TrialExecution
    from pier.trial.hooks import TrialEvent
    from pier.trial.trial import Trial

    from fhbuild.runners.adapter.takeover import require, require_overridden, run_command_line, skip_engine_check

    require_overridden(Environment, DockerEnvironment)
    skip_engine_check(DockerEnvironment)
    for owner, name in ((Trial, "_verify_with_retry"), (TrialExecution, "start_environment")):
        require(owner, name)
        require(getattr(owner, name), "__wrapped__")
        setattr(owner, name, getattr(owner, name).__wrapped__)  # Whatever its flags say, Pier repeats it on a timeout.
    for index, word in enumerate(sys.argv[:-1]):
        if word in ("-a", "--agent") and ":" in sys.argv[index + 1]:
            sys.argv[index] = "--agent-import-path"
    run_command_line(app, Trial, TrialEvent, __spec__.name, ("_agent", "_environment"))
