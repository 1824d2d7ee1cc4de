"""A JSON Schema for an editor, from the classes that the configuration is read into."""

import ast
import inspect
import itertools
import types
import typing
from pathlib import Path
from typing import Any, Literal

import attrs

from fhbuild.config.benchmark import BenchmarkSection
from fhbuild.config.tasks import TaskSet
from fhbuild.harness import StateRecoveryConfig, ToolBinding, TracingConfig
from fhbuild.records.benchmark import PriceTable
from fhbuild.records.manifest import Egress, Harness, Limits, Provider, RuntimeSettings, Topology, Verifier
from fhbuild.records.settings import Settings
from fhbuild.records.values import Json


def _one_or_more(field: Any) -> Any:
    return field.type | typing.get_args(field.type)[0]


_GROUPS = {
    "harness": Harness,
    "provider": Provider,
    "benchmark": BenchmarkSection,
    "tasks": TaskSet,
    "runtime": RuntimeSettings,
    "topology": Topology,
    "egress": Egress,
}
_AS_WRITTEN: dict[type, dict[str, Any]] = {
    Harness: {
        "source": str | None,
        "install_script": str | None,
        "include": tuple[str, ...] | str,
        "secrets": tuple[str, ...] | str,
        "tools_available": tuple[ToolBinding, ...] | None,
        "state_recovery": StateRecoveryConfig | None,
        "tracing": TracingConfig | None,
    },
    Provider: {"aliases": dict[str, str], "protocols": _one_or_more(attrs.fields(Provider).protocols)},
    Verifier: {"secrets": tuple[str, ...] | str},
    BenchmarkSection: {"prices": PriceTable | str},
    TaskSet: {"only": tuple[str, ...] | str | None},
    Egress: {
        "hosts": tuple[str, ...] | str,
        "registries": _one_or_more(attrs.fields(Egress).registries),
    },
    Settings: {
        **{name: kind | None for name, kind in _GROUPS.items()},
        "limits": Limits,
        "verifier": Verifier,
        "attempts": int,
        "fail_on": _one_or_more(attrs.fields(Settings).fail_on) | None,
        "replicate": int,
        "secret_name": None,
        "jobs": int | Literal["auto"] | None,
    },
}
"""Where YAML has another type than the record that it becomes. None is a field that YAML cannot set."""
_SCALARS: dict[object, str] = {
    str: "string",
    Path: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    types.NoneType: "null",
}
_DEFERRED = {"type": "string", "pattern": r"^\?\?\?$|\$\{"}
"""OmegaConf's missing value, or a reference to another key."""


def schema() -> Json:
    """Accepts a file of any group. `#/$defs/<group>` accepts only that group's."""
    files = {name: _file(kind) for name, kind in {**_GROUPS, "experiment": Settings}.items()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "fhbuild configuration",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in files],
        "$defs": files,
    }


def _file(kind: type) -> Json:
    """A file with a defaults list may inherit what is required."""
    found = _record(kind)
    found["properties"]["defaults"] = {"type": "array", "items": {"type": ["string", "object"]}}
    return found | {"if": {"not": {"required": ["defaults"]}}, "then": {"required": _required(kind)}}


def _required(kind: type) -> list[str]:
    return [field.name for field in attrs.fields(kind) if field.default is attrs.NOTHING]


def _record(kind: type) -> Json:
    """Nothing is required, since a mapping is merged over the one that it overrides."""
    kinds = {field.name: field.type for field in attrs.fields(kind)} | _AS_WRITTEN.get(kind, {})
    notes = _descriptions(kind)
    properties = {name: _value(each) | notes.get(name, {}) for name, each in kinds.items() if each}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _value(kind: Any) -> Json:
    is_union = isinstance(kind, types.UnionType)
    choices = [_shape(each) for each in (typing.get_args(kind) if is_union else (kind,))]
    choices += [] if _shape(str) in choices else [_DEFERRED]
    return {"anyOf": choices} if len(choices) > 1 else choices[0]


def _shape(kind: Any) -> Json:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        # A list is replaced whole, so its items are complete.
        required = {"required": _required(arguments[0])} if attrs.has(arguments[0]) else {}
        return {"type": "array", "items": _value(arguments[0]) | required}
    if origin is dict:
        return {"type": "object", "additionalProperties": _value(arguments[1])}
    return _record(kind) if attrs.has(kind) else {"type": _SCALARS[kind]}


def _descriptions(kind: type) -> dict[str, Json]:
    """The string under each field, which Python itself does not keep."""
    found = {}
    definition = typing.cast(ast.ClassDef, ast.parse(inspect.getsource(kind)).body[0])
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = {"description": " ".join(text.split())}
    return found
