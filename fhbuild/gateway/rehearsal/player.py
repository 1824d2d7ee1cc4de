"""Decides each reply of a rehearsal, and what it is said to have cost."""

import json
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

from attrs import frozen

from fhbuild.gateway.rehearsal.script import SHELL, Script, ScriptedCall, read_scripts, shell_call
from fhbuild.gateway.rehearsal.solution import Verb, play_command, shown_state
from fhbuild.gateway.rehearsal.tools import Tool, finish_command, finish_tool, shell_tool
from fhbuild.protocols.table import render
from fhbuild.protocols.wire import Turn
from fhbuild.records.ledger import Protocol, Usage
from fhbuild.records.tries import Observation

# Usage depends only on the script and the turn, so that it is the same on every runtime and rerun.
PROMPT_TOKENS = 2000
RESULT_TOKENS = 200
TURN_TOKENS = 40
COPY_CHARACTERS = 165
"""What a command that carries a solution counts for, besides the content."""
MAX_OUTPUT_TOKENS = 2000
MAX_CONTEXT_TOKENS = 50_000
"""Low enough that no harness starts to compact its context."""
SIDE_CALL = Usage(input_tokens=200, cached_tokens=0, cache_write_tokens=0, output_tokens=10, reasoning_tokens=0)

NO_SHELL = (
    "this harness cannot be rehearsed: none of its requests offered a tool that runs commands; "
    "give it one, or run it on a real provider"
)
LEFT_EARLY = (
    "this harness cannot be rehearsed on this task: it ended while the solution still ran; "
    "allow it more iterations or longer commands"
)


class Rehearsal:
    """It counts its own turns. Harnesses trim and rewrite the history, so it reads only how its last command ended."""

    def __init__(self, task_folder: Path) -> None:
        self.observations: list[Observation] = []
        self._scripts = iter(read_scripts(task_folder))
        self._player = _Player(next(self._scripts))
        self._calls = 0

    def answer(
        self, protocol: Protocol, body: dict[str, Any], offered: list[dict[str, Any]]
    ) -> tuple[str, list[bytes]]:
        """The reply's content type and its pieces."""
        self._calls += 1
        return render(protocol, body, self._player.turn(self._calls, body, [Tool.offered_as(tool) for tool in offered]))

    def end_agent_phase(self) -> None:
        """Record why the harness could not be played to, if so, and go on to the task's next step."""
        if (obstacle := self._player.obstacle()) and not self.observations:
            self.observations.append(Observation(kind="not_rehearsed", detail=obstacle))
        self._player = _Player(next(self._scripts, Script()))


@frozen
class _Move:
    """A tool call, and how many characters of output it counts for."""

    call: ScriptedCall
    characters: int = 0

    @classmethod
    def in_full(cls, call: ScriptedCall) -> _Move:
        return cls(call, len(json.dumps(call.arguments)))


class _Player:
    """One agent phase."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._moves: deque[_Move] | None = None
        self._starts_solve_sh = False
        self._awaited: tuple[Verb, int] | None = None
        """The last command about solve.sh, and its call's number, until solve.sh is known to have ended."""
        self._was_seen_running = self._was_asked = self._has_played = False
        self._closings = 0
        self._context, self._cached = PROMPT_TOKENS, 0

    def obstacle(self) -> str | None:
        if self._was_asked and not self._has_played and (self._script.scripted or self._script.copies):
            return NO_SHELL
        return LEFT_EARLY if self._awaited and self._was_seen_running else None

    def turn(self, number: int, body: dict[str, Any], tools: list[Tool]) -> Turn:
        turn, shell = partial(Turn, number=number), shell_tool(tools)
        self._was_asked |= bool(body.get("messages") or body.get("input"))
        if tools and self._moves is None:
            self._moves = self._plan(tools)
        needs_shell = self._moves[0].call.tool == SHELL if self._moves else bool(self._awaited)
        if not tools or (needs_shell and not shell):
            return turn(usage=SIDE_CALL, text="Rehearsal: this request offers no shell tool.")
        self._has_played = True
        move = self._next_move(number) or self._follow_solve_sh(number, body) or self._closing_move(body, tools)
        usage = self._usage(move.characters if move else 0)
        if move is None:
            has_solution = self._script.scripted or self._script.copies
            return turn(usage=usage, text=f"Rehearsal: {'done' if has_solution else 'this task has no solution'}.")
        if move.call.tool == SHELL and shell:
            return turn(usage=usage, tool=shell.name, arguments=shell.running(move.call.arguments["command"]))
        return turn(usage=usage, tool=move.call.tool, arguments=move.call.arguments)

    def _plan(self, tools: list[Tool]) -> deque[_Move]:
        script = self._script
        self._starts_solve_sh = script.plays_solve_sh([tool.name for tool in tools])
        if self._starts_solve_sh:
            return deque(_Move(shell_call(copy.command), COPY_CHARACTERS + copy.carried) for copy in script.copies)
        return deque(map(_Move.in_full, script.scripted or ()))

    def _next_move(self, number: int) -> _Move | None:
        if not self._moves:
            return None
        move = self._moves.popleft()
        if self._moves or not self._starts_solve_sh:
            return move
        self._awaited = ("start", number)
        command = f"{move.call.arguments['command']} && {play_command('start', number)}"
        return _Move(shell_call(command), move.characters)

    def _follow_solve_sh(self, number: int, body: dict[str, Any]) -> _Move | None:
        """Wait again while it runs. A harness may drop the output of a command that it ends, so then look."""
        if self._awaited is None:
            return None
        verb, call = self._awaited
        state = shown_state(json.dumps(body), call)
        if state == "ended" or (state is None and verb == "look"):
            self._awaited = None
            return None
        self._was_seen_running |= state == "running"
        verb = "wait" if state else "look"
        self._awaited = (verb, number)
        return _Move(shell_call(play_command(verb, number)))

    def _closing_move(self, body: dict[str, Any], tools: list[Tool]) -> _Move | None:
        """Plain words end most harnesses. One that asks again is ended in the way that it describes."""
        self._closings += 1
        if self._closings != 2:
            return None
        if finish := finish_tool(tools):
            return _Move.in_full(ScriptedCall(tool=finish.name, arguments=finish.placeholders()))
        command = finish_command(body)
        return _Move.in_full(shell_call(command)) if command and shell_tool(tools) else None

    def _usage(self, characters: int) -> Usage:
        output = min(TURN_TOKENS + characters // 4, MAX_OUTPUT_TOKENS)
        context, cached = self._context, self._cached
        self._context = min(context + output + RESULT_TOKENS, MAX_CONTEXT_TOKENS)
        self._cached = min(context, self._context - RESULT_TOKENS)
        return Usage(
            input_tokens=context, cached_tokens=cached, cache_write_tokens=0, output_tokens=output, reasoning_tokens=0
        )
