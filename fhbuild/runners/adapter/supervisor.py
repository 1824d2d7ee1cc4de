"""What neither runner does for an agent: report its phase, end it at its limit, and discard what it planted."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fhbuild.runners.adapter import link

# Built-ins only, since an agent may have used up the container's processes. After the name, field 4 is the session.
_EACH_PROCESS = r"""
each() {
  for stat in /proc/[0-9]*/stat; do
    line=; read -rd '' line <"$stat"; pid=${line%% *}; fields=(${line##*) })
    [[ $line && ${fields[0]} != Z && $pid != "$$" ]] && $1
  done 2>/dev/null
}
"""
_SESSIONS = _EACH_PROCESS + 'say() { echo "${fields[3]}"; }; each say'
_SURVEY = f"{_SESSIONS}; [ ! -e /tests ] || echo tests"
_KILL = """
end() { [[ " $SPARED " == *" ${fields[3]} "* ]] || { kill -KILL "$pid"; found=1; }; }
for ((round = 0; round < 5000; round++)); do found=; each end; [[ $found ]] || exit 0; done; exit 1
"""
_EMPTY_LOGS = "shopt -s dotglob; rm -rf /logs/verifier/*"
_HELPER_SECONDS = 60


async def _download_nothing(environment: Any) -> None:
    """In place of an agent's own installer."""


def _ignoring_errors(function: Callable[..., None]) -> Callable[..., None]:
    def tolerant(*words: Any, **options: Any) -> None:
        with suppress(Exception):
            function(*words, **options)

    return tolerant


class Supervisor:
    def __init__(self, agent: Any, environment: Any) -> None:
        self._environment = environment
        self._is_oracle = agent.name() == "oracle"
        self._setup: Callable[..., Awaitable[None]] = agent.setup
        self._run: Callable[..., Awaitable[None]] = agent.run
        self._before: list[str] = []
        """The sessions that are the task's own, and "tests" if its image has that folder."""
        agent.setup, agent.run = self.setup, self.run
        if read_logs := getattr(agent, "populate_context_post_run", None):
            # The ledger has the usage, and logs that an agent spoiled must not end its trial in an error.
            agent.populate_context_post_run = _ignoring_errors(read_logs)
        if link.plan().frozen_prelude:
            agent.install = _download_nothing

    async def setup(self, environment: Any) -> None:
        self._before = (await self._as_root(_SURVEY)).split()
        plan = link.plan()
        if plan.purpose == "regrade":
            return
        await self._setup(environment=environment)
        if plan.service:
            with self._secrets_given():
                result = await environment.exec(plan.service, env=plan.agent_env)
            if result.return_code:
                raise RuntimeError(f"the topology's service did not become healthy: {result.stdout or ''}")

    async def run(self, *words: Any, **options: Any) -> None:
        self._environment.after_agent = self._report_work
        if self._is_oracle:  # Pier would make this file so that only root could write it.
            log: Path = self._environment.trial_paths.agent_dir / "oracle.txt"
            log.touch()
            log.chmod(0o666)
        with self._secrets_given():
            await link.enter("agent")
            play = self._run if link.plan().purpose == "trial" else self._stand_in
            running = asyncio.ensure_future(play(*words, **options))
            try:
                await self._wait_for(running)
            except asyncio.CancelledError:
                running.cancel()
                await asyncio.wait([running])
                await self._kill_agent()
                raise
            finally:
                await link.enter("verifier")

    async def _stand_in(self, instruction: str, **_: Any) -> None:
        """In place of the harness: its kept work, a user's shell, or the one and then the other."""
        plan, environment = link.plan(), self._environment
        await link.ask("restore")
        if plan.purpose == "shell":
            Path(plan.instruction).write_text(instruction, encoding="utf-8")
            variables = (environment._merge_env(plan.agent_env) or {}) | plan.harness_secrets
            await link.ask("shell", environment.exec_options(), variables)

    async def _report_work(self) -> None:
        await link.ask("agent_ended", self._environment.uploaded_to, await self._has_survivors())

    async def _has_survivors(self, first: str = ":") -> bool:
        """Whether anything that began since the survey still runs, after the command `first`."""
        try:
            return not set((await self._as_root(f"{first} 2>/dev/null\n{_SESSIONS}; :")).split()) <= set(self._before)
        except RuntimeError:  # An agent that broke its container fails its tests; it gets no other try.
            return True

    async def _wait_for(self, running: "asyncio.Future[None]") -> None:
        """The runner cancels this at the agent's limit. The agent first gets back the time that it waited for us."""
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            while not running.done() and (owed := await link.ask("take_owed_seconds")):
                await asyncio.wait([running], timeout=owed)
            if not running.done():
                raise
            running.result()

    @contextmanager
    def _secrets_given(self) -> Iterator[None]:
        """Also in this process, where a runner's own agent looks for its keys."""
        secrets = self._environment.secrets = link.plan().harness_secrets
        added = {name: value for name, value in secrets.items() if name not in os.environ}
        os.environ.update(added)
        try:
            yield
        finally:
            self._environment.secrets = {}
            for name in added:
                os.environ.pop(name, None)

    async def _kill_agent(self) -> None:
        """Everything that began since the survey, however it detached. The task's own daemons stay."""
        try:
            await self._as_root(f"SPARED='{' '.join(self._before)}'{_EACH_PROCESS}{_KILL}")
        except RuntimeError:
            await self._environment._run_docker_compose_command(["restart", "--timeout", "0", "main"], check=False)

    async def clear_planted(self, event: object) -> None:
        """Before a verifier starts. Rewards are moved from outside: the agent may have replaced `rm`."""
        logs: Path = self._environment.trial_paths.verifier_dir
        if self._environment.is_running and any(logs.glob("reward.*")):
            await self._kill_agent()  # Whatever wrote it might do so again.
        for reward in logs.glob("reward.*"):
            planted = logs.with_name("planted")
            planted.mkdir(exist_ok=True)
            reward.replace(planted / reward.name)
        if self._environment.is_running:
            clear = _EMPTY_LOGS if "tests" in self._before else f"{_EMPTY_LOGS} /tests"
            await link.ask("note_survivors", await self._has_survivors(clear))

    async def _as_root(self, script: str) -> str:
        result = await self._environment.exec(script, cwd="/", user="root", timeout_sec=_HELPER_SECONDS)
        if result.return_code:
            raise RuntimeError(f"a command in the task's container failed with {result.return_code}: {result.stdout}")
        return str(result.stdout or "")
