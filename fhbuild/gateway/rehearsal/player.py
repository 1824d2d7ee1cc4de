"""Decides each reply of a rehearsal, and what it is said to have cost."""

import json
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

from fhbuild.gateway.rehearsal.script import SHELL, ScriptStep, read_script, shell_step
from fhbuild.gateway.rehearsal.tools import Tool, finish_command, finish_tool, shell_tool
from fhbuild.protocols.table import render
from fhbuild.protocols.wire import Turn
from fhbuild.records.ledger import Protocol, Usage

# Usage depends only on the script and the turn, so that it is the same on every runtime and rerun.
PROMPT_TOKENS = 2000
RESULT_TOKENS = 200
TURN_TOKENS = 40
MAX_OUTPUT_TOKENS = 2000
MAX_CONTEXT_TOKENS = 50_000
"""Low enough that no harness starts to compact its context."""
SIDE_CALL = Usage(input_tokens=200, cached_tokens=0, cache_write_tokens=0, output_tokens=10, reasoning_tokens=0)


class Rehearsal:
    """It counts its own turns and does not read the history, which harnesses trim and rewrite."""

    def __init__(self, task_folder: Path) -> None:
        self._script = read_script(task_folder)
        self._steps: deque[ScriptStep] | None = None
        self._closings = 0
        self._calls = 0
        self._context, self._cached = PROMPT_TOKENS, 0

    def answer(
        self, protocol: Protocol, body: dict[str, Any], offered: list[dict[str, Any]]
    ) -> tuple[str, list[bytes]]:
        """The reply's content type and its pieces."""
        self._calls += 1
        return render(protocol, body, self._turn(body, [Tool.offered_as(tool) for tool in offered]))

    def _turn(self, body: dict[str, Any], tools: list[Tool]) -> Turn:
        turn, shell = partial(Turn, number=self._calls), shell_tool(tools)
        if tools and self._steps is None:
            self._steps = deque(self._script.steps_for([tool.name for tool in tools]))
        if not tools or (self._steps and self._steps[0].tool == SHELL and not shell):
            return turn(usage=SIDE_CALL, text="Rehearsal: this request offers no shell tool.")
        step = self._steps.popleft() if self._steps else self._closing_step(body, tools)
        usage = self._usage(step)
        if step is None:
            has_solution = self._script.scripted or self._script.solved
            return turn(usage=usage, text=f"Rehearsal: {'done' if has_solution else 'this task has no solution'}.")
        if step.tool == SHELL and shell:
            return turn(usage=usage, tool=shell.name, arguments=shell.running(step.arguments["command"]))
        return turn(usage=usage, tool=step.tool, arguments=step.arguments)

    def _closing_step(self, body: dict[str, Any], tools: list[Tool]) -> ScriptStep | None:
        """Plain words end most harnesses. One that asks again is ended in the way that it describes."""
        self._closings += 1
        if self._closings != 2:
            return None
        if finish := finish_tool(tools):
            return ScriptStep(tool=finish.name, arguments=finish.placeholders())
        command = finish_command(body)
        return shell_step(command) if command and shell_tool(tools) else None

    def _usage(self, step: ScriptStep | None) -> Usage:
        output = min(TURN_TOKENS + (len(json.dumps(step.arguments)) // 4 if step else 0), MAX_OUTPUT_TOKENS)
        context, cached = self._context, self._cached
        self._context = min(context + output + RESULT_TOKENS, MAX_CONTEXT_TOKENS)
        self._cached = min(context, self._context - RESULT_TOKENS)
        return Usage(
            input_tokens=context, cached_tokens=cached, cache_write_tokens=0, output_tokens=output, reasoning_tokens=0
        )
