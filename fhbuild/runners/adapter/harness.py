"""The one agent that runs any YAML harness, from the checkpoint that is mounted in its container."""

from pathlib import Path
from typing import Any

from fhbuild.runners.adapter import link

_LOG = "harness.log"


class DeclaredHarness:
    """Comes before the runner's BaseAgent among a face's bases. The gateway, not the agent, reports usage."""

    exit_error: type[Exception]
    logs_dir: Path

    @staticmethod
    def name() -> str:
        return link.plan().harness

    def version(self) -> str:
        return link.plan().version

    async def setup(self, environment: Any) -> None:
        """The install is frozen; nothing is downloaded. The log is made from outside, so the worker may cut it."""
        (self.logs_dir / _LOG).touch()
        (self.logs_dir / _LOG).chmod(0o666)

    async def run(self, instruction: str, environment: Any, context: Any) -> None:
        plan = link.plan()
        Path(plan.instruction).write_text(instruction, encoding="utf-8")
        command = f"exec </dev/null >>/logs/agent/{_LOG} 2>&1\n{plan.command}"
        result = await environment.exec(command, env=plan.agent_env)
        if result.return_code:
            raise self.exit_error(f"{plan.harness} ended with status {result.return_code}. {result.stdout or ''}")
