"""Runs a runner's own command line, and takes over the one trial that it makes.

Doing so here and not by flags confines `runtime.runner_command` too, whatever flags that has.
"""

import gc
import os
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from fhbuild.runners.adapter import link
from fhbuild.runners.adapter.plan import REFUSAL
from fhbuild.runners.adapter.supervisor import Supervisor

_ONE_TRY = ["--max-retries", "0", "--n-attempts", "1", "--n-concurrent", "1", "--yes"]
_OWN_METHODS = (
    "process_limit",
    "before_artifacts",
    "exec_options",
    "_do_without_compose",
    "_upload_target",
    "__dict__",
    "__weakref__",
)
_CALLED_METHODS = ("_merge_env", "_resolve_user", "_chown_to_host_user")


def require(target: Any, *names: str) -> None:
    """An override of a name that a runner has dropped would do nothing, and so leave a trial unconfined."""
    for name in names:
        if not hasattr(target, name):
            missing = f"{getattr(target, '__name__', type(target).__name__)}.{name}"
            sys.exit(f"{REFUSAL}this version has no {missing}, which fhbuild needs; use the default version")


def require_overridden(environment: type, runners: type) -> None:
    """Each method that our `environment` defines must replace one of the `runners` class, but for our own few."""
    ours = (each for each in environment.__mro__ if each not in runners.__mro__)
    methods = (name for each in ours for name, value in vars(each).items() if hasattr(value, "__get__"))
    require(runners, *(name for name in methods if name not in _OWN_METHODS), *_CALLED_METHODS)


def skip_engine_check(runners: Any) -> None:
    """The worker has just used the engine, and `docker info` is slow."""
    require(runners, "preflight")
    runners.preflight = lambda *words, **options: None


def run_command_line(
    app: Callable[[], None],
    trial_class: Any,
    events: Any,
    face: str,
    parts: tuple[str, str],
    adjust: Callable[[Any], None] = lambda config: None,
) -> None:
    """`face` is the module that has the Environment; `parts` names a trial's agent and environment.

    `adjust` has the last word on the trial's configuration.
    """
    require(trial_class, "create", "add_hook")
    require(events, "VERIFICATION_START")
    create = trial_class.create

    async def create_supervised(config: Any, *words: Any, **options: Any) -> Any:
        selected = config.task.get_task_id().get_name().rpartition("/")[2]
        if link.phase != "restore" or selected != link.plan().task:
            sys.exit(f"{REFUSAL}it selects {selected}; select {{task}} alone, once")
        _configure(config, face)
        adjust(config)
        try:
            trial = await create(config, *words, **options)
        except (ValueError, TypeError, OSError) as error:  # Such as a task or an agent option that it does not accept.
            sys.exit(REFUSAL + " ".join(str(error).split())[:400])
        require(trial, *parts)
        await link.enter("setup")
        trial.add_hook(events.VERIFICATION_START, Supervisor(*attrgetter(*parts)(trial)).clear_planted)
        return trial

    trial_class.create = create_supervised
    if sys.argv[1:2] == ["run"]:
        sys.argv += _ONE_TRY
    gc.freeze()  # Else the collector walks all that is imported, again and again, and once more at exit.
    gc.enable()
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
