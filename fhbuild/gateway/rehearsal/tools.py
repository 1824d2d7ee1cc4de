"""Finds a harness's shell tool, and its way of ending a run, from what its request shows."""

import json
import re
from typing import Any

from attrs import frozen

from fhbuild.records.values import tables

SHELL_NAMES = re.compile(r"bash|shell|terminal|exec|command|cmd|^sh$|^run$", re.IGNORECASE)
COMMAND_ARGUMENTS = ("command", "cmd", "commands", "script")
FINISH_NAMES = re.compile(r"finish|submit|done|final_answer|attempt_completion|task_(done|complete)", re.IGNORECASE)
FINISH_COMMAND = re.compile(r"\becho [A-Z]+(?:_[A-Z]+)+\b")
PLACEHOLDERS: dict[str, Any] = {
    "integer": 600,
    "number": 600,
    "boolean": False,
    "array": [],
    "object": {},
    "null": None,
}


@frozen
class Tool:
    name: str
    properties: dict[str, dict[str, Any]]
    required: tuple[str, ...]

    @classmethod
    def offered_as(cls, tool: dict[str, Any]) -> Tool:
        match tool.get("parameters") or tool.get("input_schema"):
            case {"properties": dict(properties), **rest}:
                schemas = {name: schema if isinstance(schema, dict) else {} for name, schema in properties.items()}
                required = listed if isinstance(listed := rest.get("required"), list) else []
                return cls(str(tool.get("name")), schemas, tuple(name for name in schemas if name in required))
        return cls(str(tool.get("name")), {}, ())

    @property
    def command_argument(self) -> str | None:
        named = next((name for name in COMMAND_ARGUMENTS if name in self.properties), None)
        if named or not SHELL_NAMES.search(self.name):
            return named
        return next(iter(self.required or self.properties), "command")

    def placeholders(self) -> dict[str, Any]:
        """A value for each required argument."""
        return {name: _placeholder(self.properties[name]) for name in self.required}

    def running(self, command: str) -> dict[str, Any]:
        argument = self.command_argument or "command"
        is_list = self.properties.get(argument, {}).get("type") == "array"
        as_list = [command] if argument == "commands" else ["bash", "-c", command]
        return self.placeholders() | {argument: as_list if is_list else command}


def _placeholder(schema: dict[str, Any]) -> Any:
    """A strict schema requires its optional arguments too, and takes null for them."""
    match schema:
        case {"default": value} | {"const": value}:
            return value
        case {"type": [*types]} if "null" in types:
            return None
        case {"enum": [value, *_]}:
            return value
        case {"type": [first, *_]}:
            return _placeholder({"type": first})
        case {"anyOf": [*branches]} | {"oneOf": [*branches]} if tables(branches):
            values = [_placeholder(branch) for branch in tables(branches)]
            return None if None in values else values[0]
    return PLACEHOLDERS.get(str(schema.get("type")), "rehearsal")


def shell_tool(tools: list[Tool]) -> Tool | None:
    """An editor may take a `command` too, so the name counts, then the arguments, then brevity."""

    def likeness(tool: Tool) -> tuple[bool, bool, int]:
        return bool(SHELL_NAMES.search(tool.name)), tool.command_argument in COMMAND_ARGUMENTS, -len(tool.name)

    takes_commands = [tool for tool in tools if tool.command_argument]
    candidates = [tool for tool in takes_commands if SHELL_NAMES.search(tool.name) or len(tool.required) <= 1]
    return max(candidates, key=likeness, default=None)


def finish_tool(tools: list[Tool]) -> Tool | None:
    return next((tool for tool in tools if FINISH_NAMES.fullmatch(tool.name)), None)


def finish_command(body: dict[str, Any]) -> str | None:
    """A harness that ends only on a marker tells the model which to print, last in its latest reminder."""
    found = FINISH_COMMAND.findall(json.dumps(body.get("messages") or body.get("input")))
    return found[-1] if found else None
