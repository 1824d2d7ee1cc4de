"""What there is to play in each agent phase of a task."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from attrs import field, frozen

from fhbuild.checkpoint import variables
from fhbuild.errors import ConfigError
from fhbuild.gateway.rehearsal.solution import CopyCommand, copies_of
from fhbuild.records.convert import structure
from fhbuild.records.task import Task, read_task
from fhbuild.records.values import table

SHELL = "shell"
"""In a script, whichever tool the harness runs commands with."""


@frozen(kw_only=True)
class ScriptedCall:
    tool: str
    arguments: dict[str, Any] = field(factory=dict)

    def __attrs_post_init__(self) -> None:
        if self.tool == SHELL and not isinstance(self.arguments.get("command"), str):
            raise ValueError(".arguments.command must be the text of a command")


def shell_call(command: str) -> ScriptedCall:
    return ScriptedCall(tool=SHELL, arguments={"command": command})


@frozen
class Script:
    scripted: tuple[ScriptedCall, ...] | None = None
    """From `rehearsal.json`."""
    copies: tuple[CopyCommand, ...] = ()
    """They bring `solve.sh`, if there is one."""

    def plays_solve_sh(self, offered: Collection[str]) -> bool:
        """A harness that lacks one scripted tool has denied it. One that lacks more has other tools altogether."""
        lacking = {call.tool for call in self.scripted or ()}.difference(offered)
        return bool(self.copies) and (self.scripted is None or len(lacking) > 1)


def read_scripts(task_folder: Path) -> list[Script]:
    """One for each step. A step with no solution folder has the task's, as under Harbor."""
    task = read_task(task_folder) if (task_folder / "task.toml").exists() else Task(id="", folder=task_folder)
    env, shared = variables.resolve(task.solution.env), task_folder / "solution"
    own = [task_folder / "steps" / str(table(step).get("name")) / "solution" for step in task.steps]
    folders = [folder if folder.is_dir() else shared for folder in own] or [shared]
    return [Script(_scripted(folder / "rehearsal.json"), copies_of(folder, env)) for folder in folders]


def _scripted(path: Path) -> tuple[ScriptedCall, ...] | None:
    if not path.is_file():
        return None
    try:
        return structure(json.loads(path.read_bytes()), tuple[ScriptedCall, ...], key="step", forbid_extra_keys=True)
    except ValueError as error:
        shape = '[{"tool": "shell", "arguments": {"command": "ls"}}]'
        raise ConfigError(f"{path} cannot be played ({error}); it must look like {shape}") from None
