"""The tool calls that solve a task."""

import base64
import json
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from attrs import field, frozen

from fhbuild.errors import ConfigError
from fhbuild.records.convert import structure

SHELL = "shell"
"""In a script, whichever tool the harness runs commands with."""
MAX_COMMAND_CHARACTERS = 100_000
"""Linux refuses an argument of more than 128 KiB, and harnesses pass a command as one."""
PIECE_BYTES = 72_000
MAX_SOLUTION_BYTES = 8 << 20


@frozen(kw_only=True)
class ScriptStep:
    tool: str
    arguments: dict[str, Any] = field(factory=dict)

    def __attrs_post_init__(self) -> None:
        if self.tool == SHELL and not isinstance(self.arguments.get("command"), str):
            raise ValueError(".arguments.command must be the text of a command")


def shell_step(command: str) -> ScriptStep:
    return ScriptStep(tool=SHELL, arguments={"command": command})


@frozen
class Script:
    scripted: tuple[ScriptStep, ...] | None
    """From `solution/rehearsal.json`."""
    solved: tuple[ScriptStep, ...]
    """The commands that run `solution/solve.sh`, if there is one."""

    def steps_for(self, offered: Collection[str]) -> tuple[ScriptStep, ...]:
        """A harness that lacks one scripted tool has denied it. One that lacks more has other tools altogether."""
        lacking = {step.tool for step in self.scripted or ()}.difference(offered)
        return self.solved if self.scripted is None or (len(lacking) > 1 and self.solved) else self.scripted


def read_script(task_folder: Path) -> Script:
    solution = task_folder / "solution"
    commands = _batches(_commands(solution)) if (solution / "solve.sh").is_file() else ()
    return Script(_scripted(solution / "rehearsal.json"), tuple(map(shell_step, commands)))


def _scripted(path: Path) -> tuple[ScriptStep, ...] | None:
    if not path.is_file():
        return None
    try:
        return structure(json.loads(path.read_bytes()), tuple[ScriptStep, ...], key="step", forbid_extra_keys=True)
    except ValueError as error:
        shape = '[{"tool": "shell", "arguments": {"command": "ls"}}]'
        raise ConfigError(f"{path} cannot be played ({error}); it must look like {shape}") from None


def _commands(solution: Path) -> Iterator[str]:
    """The sandbox cannot see the solution, so the commands carry its files."""
    paths = sorted(path for path in solution.rglob("*") if path.is_file())
    if sum(path.stat().st_size for path in paths) > MAX_SOLUTION_BYTES:
        raise ConfigError(
            f"{solution} is over {MAX_SOLUTION_BYTES >> 20} MiB, too much to play; have solve.sh make its data"
        )
    contents = {path: path.read_bytes() for path in paths}
    script = (solution / "solve.sh").read_text(encoding="utf-8-sig", errors="surrogateescape")
    contents[solution / "solve.sh"] = script.encode(errors="surrogateescape")
    # Harbor's oracle uses /solution, which only root can create, so it is used only for a script that names it.
    folder = PurePosixPath("/solution" if "/solution" in script else "/tmp/fh-rehearsal")
    for path, content in contents.items():
        target = folder / path.relative_to(solution).as_posix()
        name = shlex.quote(str(target))
        yield f"mkdir -p {shlex.quote(str(target.parent))}"
        for start in range(0, len(content) or 1, PIECE_BYTES):
            piece = base64.b64encode(content[start : start + PIECE_BYTES]).decode()
            yield f"echo {piece} | base64 -d {'>>' if start else '>'} {name}"
        if path.stat().st_mode & 0o100:
            yield f"chmod +x {name}"
    yield f"bash {folder}/solve.sh"


def _batches(commands: Iterator[str]) -> Iterator[str]:
    batch = next(commands)
    for command in commands:
        if len(batch) + len(command) > MAX_COMMAND_CHARACTERS:
            yield batch
            batch = command
        else:
            batch += f" && {command}"
    yield batch
