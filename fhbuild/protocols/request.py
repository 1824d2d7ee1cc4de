"""What a model request asks for, and whether the gateway may pass it on."""

import json
import marshal
import re
from typing import Any, Literal

from attrs import frozen

from fhbuild.protocols.wire import as_written
from fhbuild.records.ledger import Protocol
from fhbuild.records.manifest import Provider
from fhbuild.records.transcript import ToolSchema
from fhbuild.records.values import EXCERPT, Json, excerpt, first_count, table, tables

Reason = Literal["key", "model", "path", "server_tool", "body", "phase", "ended"]

MAX_TOOLS = 512
"""How many tools or tool calls of one call the ledger names."""
# Any type that is not known to run in the harness is taken to run at the provider.
CLIENT_TOOL_TYPES = {"function", "custom", "local_shell", "apply_patch", "computer"}
CLIENT_TOOL_FAMILIES = ("bash_", "text_editor_", "computer_", "memory_")
SERVER_TOOL_FIELDS = ("mcp_servers", "plugins", "web_search_options", "search_parameters")
THINKING_FIELDS = ("thinking", "reasoning", "reasoning_effort", "output_config")
CACHED_SETTINGS = {
    *("model", *THINKING_FIELDS, "response_format", "text", "output_format", "verbosity", "chat_template_kwargs"),
    *("tool_choice", "parallel_tool_calls", "prompt_cache_key", "prompt_cache_isolation_key", "cache_salt", "user"),
}
"""The fields that change the prompt as the model sees it, or choose the cache in which it is sought."""


class Refusal(Exception):
    """The gateway's own no. The harness reads the message."""

    def __init__(self, reason: Reason, status: int, message: str) -> None:
        super().__init__(message)
        self.reason, self.status = reason, status


@frozen
class ModelRequest:
    protocol: Protocol
    raw: bytes
    body: Json

    @classmethod
    def parse(cls, protocol: Protocol, raw: bytes) -> ModelRequest:
        outermost: list[tuple[str, Any]] = []

        def remember(pairs: list[tuple[str, Any]]) -> Json:
            nonlocal outermost
            outermost = pairs
            return dict(pairs)

        try:
            body = json.loads(raw, object_pairs_hook=remember, parse_constant=lambda name: None)
            # Python reads deeper JSON than it can write again. This is the quickest way to stop at 2,000 levels.
            marshal.dumps(body, 2)
        except ValueError, RecursionError:
            body = None
        if not isinstance(body, dict):
            raise Refusal("body", 400, "the body must be one JSON object")
        # A provider might read the other copy, and so serve a model or a tool that was never checked.
        if len({name.lower() for name, _ in outermost}) < len(outermost):
            raise Refusal("body", 400, "the body has a field twice")
        return cls(protocol, raw, body)

    @property
    def tools(self) -> list[Json]:
        """Flat, with each tool's name and schema at its top level, whatever the protocol."""
        return flat_tools(tables(self.body.get("tools")) + tables(self.body.get("functions")))

    def check_model(self, provider: Provider) -> None:
        fallbacks = self.body.get("models") or [provider.wire_model]
        if self.body.get("model") != provider.wire_model or fallbacks != [provider.wire_model]:
            raise Refusal("model", 400, f"this trial may call only the model {provider.wire_model}; use $FH_MODEL")

    def check_tools(self, provider: Provider) -> None:
        hosted = [str(tool.get("type")) for tool in self.tools if not _runs_in_harness(tool)]
        hosted += [name for name in SERVER_TOOL_FIELDS if self.body.get(name) not in (None, [])]
        if hosted and not provider.allow_server_tools:
            problem = f"{hosted[0][:80]} runs at the provider, past the egress policy"
            raise Refusal("server_tool", 400, f"{problem}; turn it off, or set provider.allow_server_tools=true")

    def facts(self) -> Json:
        """The fields of its ledger line."""
        body = self.body
        thinking = {name: body[name] for name in THINKING_FIELDS if name in body and len(str(body[name])) < EXCERPT}
        return {
            "protocol": self.protocol,
            "model": excerpt(body.get("model")) or None,
            "stream": body.get("stream") is True,
            "tools_offered": tuple(map(tool_name, self.tools[:MAX_TOOLS])),
            "thinking": thinking or None,
            "max_output_tokens": first_count(
                body.get("max_completion_tokens"), body.get("max_output_tokens"), body.get("max_tokens")
            ),
        }


def _runs_in_harness(tool: Json) -> bool:
    kind = str(tool.get("type") or "function")
    is_local = tool.get("execution") == "client" or table(tool.get("environment")).get("type") == "local"
    is_local_variant = kind in ("shell", "tool_search") and is_local
    return kind in CLIENT_TOOL_TYPES or kind.startswith(CLIENT_TOOL_FAMILIES) or is_local_variant


def flat_tools(offered: list[Json]) -> list[Json]:
    members = [
        member
        for tool in offered
        for member in (tables(tool.get("tools")) if tool.get("type") == "namespace" else [tool])
    ]
    return [{**table(tool.get("function") or tool.get("custom")), **tool} for tool in members]


def tool_name(tool: Json) -> str:
    """The name by which the model calls one of `flat_tools`. A built-in tool has its type, less any version."""
    return excerpt(tool.get("name")) or re.sub(r"(_use)?_preview.*|_\d{4}.*", "", excerpt(tool.get("type")))


def tool_schemas(offered: object) -> tuple[ToolSchema, ...]:
    """Of one entry of `tools`: itself, or the members of a namespace."""
    tool = table(offered)
    members = tables(tool.get("tools")) if tool.get("type") == "namespace" else tables([offered])
    return tuple(ToolSchema(tool_name(flat), as_written(each)) for each in members for flat in flat_tools([each])[:1])
