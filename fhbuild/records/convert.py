"""Strict conversion between plain JSON or YAML values and the record classes."""

import difflib
import json
import re
import types
import typing
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

import attrs
import cattrs
from cattrs.cols import mapping_structure_factory

UNHASHED = {"unhashed": True}
"""Field metadata: the value cannot change an outcome or a score, so it is in no id and no stored manifest."""


class Mismatch(ValueError):
    """A value does not fit its record. The message starts with the dotted key."""


def _exactly(value: object, kind: type) -> object:
    # cattrs would coerce: None to "None", 1.10 to "1.1", "false" to True.
    if type(value) is kind:
        return value
    if kind is str and isinstance(value, bool | int | float):
        noun = "boolean" if isinstance(value, bool) else "number"
        raise ValueError(f"was read as the {noun} {value!r}; put it in quotes (on a shell: \"key='value'\")")
    wanted = {str: "text", int: "a whole number", bool: "true or false"}[kind]
    raise ValueError(f"must be {wanted}, not {_shown(value)}")


def _number(value: object, _: type) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or value - value != 0:
        raise ValueError(f"must be a number, not {_shown(value)}")
    return float(value)


def _literal(value: object, kind: type) -> object:
    choices = typing.get_args(kind)
    if value not in choices:
        raise ValueError(f"must be one of {', '.join(map(str, choices))}, not {_shown(value)}")
    return value


def _shown(value: object) -> str:
    return "null" if value is None else repr(value)[:80]


def _only_from(shape: type | types.UnionType, noun: str, hook: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(value: object, kind: Any) -> Any:
        if not isinstance(value, shape):
            raise ValueError(f"must be {noun}, not {_shown(value)}")
        return hook(value, kind)

    return checked


def _is_a(generic: object) -> Callable[[object], bool]:
    return lambda kind: typing.get_origin(kind) is generic


@cache
def _reader(forbid_extra_keys: bool) -> cattrs.Converter:
    converter = cattrs.Converter(forbid_extra_keys=forbid_extra_keys)
    for kind in (str, int, bool):
        converter.register_structure_hook(kind, _exactly)
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook_func(_is_a(Literal), _literal)
    converter.register_structure_hook_factory(
        _is_a(tuple),
        lambda kind: _only_from(list | tuple, "a list, such as [a,b]", converter._structure_tuple),
    )
    converter.register_structure_hook_factory(
        _is_a(dict),
        lambda kind: _only_from(dict, "a mapping", mapping_structure_factory(kind, converter)),
    )
    converter.register_structure_hook_factory(
        attrs.has, lambda kind: _only_from(dict, "a mapping", converter.gen_structure_attrs_fromdict(kind))
    )
    return converter


def nearest(word: str, choices: typing.Iterable[str]) -> str:
    """The advice that follows an unknown name."""
    known = sorted(choices)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"


def _problems(error: BaseException, key: str) -> Iterator[str]:
    if isinstance(error, cattrs.BaseValidationError):
        for inner in error.exceptions:
            note = next(iter(getattr(inner, "__notes__", ())), None)
            step = getattr(note, "name", getattr(note, "index", None))
            yield from _problems(inner, key if step is None else f"{key}.{step}".lstrip("."))
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        for extra in sorted(map(str, error.extra_fields)):
            yield f"{key}.{extra} is not a key; {nearest(extra, attrs.fields_dict(error.cl))}".lstrip(".")
    elif isinstance(error, KeyError):
        yield f"{key} is missing; set it"
    else:
        # A record's own check starts with "." to name one of its fields; those of attrs quote it.
        text = re.sub(r"^'(\w+)' (must be .*): ", r".\1 \2, not ", str(error))
        yield f"{key}{text}".lstrip(".") if text.startswith(".") else f"{key} {text}".lstrip()


def structure[T](value: object, kind: type[T], *, key: str = "", forbid_extra_keys: bool = False) -> T:
    """`value` as a `kind`, with no coercion. Stored files may have extra keys; configuration may not."""
    try:
        return _reader(forbid_extra_keys).structure(value, kind)
    except (cattrs.BaseValidationError, ValueError) as error:
        problems = sorted(_problems(error, key), key=lambda problem: "is not a key" not in problem)
        raise Mismatch(problems[0] + (f" (and {len(problems) - 1} more)" if len(problems) > 1 else "")) from None


def _plain(value: Any, keep: Callable[[attrs.Attribute[Any], Any], bool]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [_plain(item, keep) for item in value]
    if isinstance(value, dict):
        return {name: _plain(item, keep) for name, item in value.items()}
    if isinstance(value, Path):
        return str(value)
    pairs = ((field, getattr(value, field.name)) for field in value.__attrs_attrs__)
    return {field.name: _plain(item, keep) for field, item in pairs if keep(field, item)}


def unstructure(value: object) -> Any:
    """Every field, as plain values."""
    return _plain(value, lambda field, item: True)


def json_line(value: object) -> str:
    return json.dumps(unstructure(value))


def portable(value: object) -> Any:
    """The fields that mean the same on every machine."""
    return _plain(value, lambda field, item: "unhashed" not in field.metadata)


def significant(value: object) -> Any:
    """The portable fields that are not at their default, so that a new optional field moves no id."""

    def keep(field: attrs.Attribute[Any], item: Any) -> bool:
        factory = getattr(field.default, "factory", None)
        return "unhashed" not in field.metadata and item != (factory() if factory else field.default)

    return _plain(value, keep)
