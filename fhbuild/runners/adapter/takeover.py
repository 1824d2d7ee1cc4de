"""Runs a runner's own command line, and takes over the one trial that it makes.

Doing so here and not by flags confines `runtime.runner_command` too, whatever flags that has.
"""

import gc
import os
import sys
from collections.abc import Callable
from typing import Any

from fhbuild.runners.adapter import link
from fhbuild.runners.adapter.plan import REFUSAL
from fhbuild.runners.adapter.supervisor import Supervisor

_ONE_TRY = ["--max-retries", "0", "--n-attempts", "1", "--n-concurrent", "1", "--yes"]


def run_command_line(
    app: Callable[[], None], trial_class: Any, events: Any, face: str, parts: Callable[[Any], tuple[Any, Any]]
) -> None:
    """`face` is the module that has the Environment; `parts` gives a trial's agent and environment."""
    create = trial_class.create

    async def create_supervised(config: Any) -> Any:
        selected = config.task.get_task_id().get_name().rpartition("/")[2]
        if link.phase != "restore" or selected != link.plan().task:
            sys.exit(f"{REFUSAL}it selects {selected}; select {{task}} alone, once")
        _configure(config, face)
        try:
            trial = await create(config)
        except (ValueError, TypeError, OSError) as error:  # Such as a task or an agent option that it does not accept.
            sys.exit(REFUSAL + " ".join(str(error).split())[:400])
        await link.enter("setup")
        trial.add_hook(events.VERIFICATION_START, Supervisor(*parts(trial)).clear_planted)
        return trial

    trial_class.create = create_supervised
    if sys.argv[1:2] == ["run"]:
        sys.argv += _ONE_TRY
    gc.freeze()  # Else the collector walks all that is imported, again and again, and once more at exit.
    app()


def _configure(config: Any, face: str) -> None:
    plan = link.plan()
    config.environment.import_path = f"{face}:Environment"
    config.environment.override_memory_mb = plan.memory_mb or config.environment.override_memory_mb
    config.agent.override_timeout_sec = plan.agent_seconds
    if plan.command is None:
        config.agent.kwargs = {"version": plan.version, **plan.agent_options, **config.agent.kwargs}
        config.agent.env = plan.agent_env | config.agent.env
        os.environ.update(plan.agent_env | dict(os.environ))  # For agents that call the model from this process.
