"""Records to and from JSON in C, for the files of which a sweep has tens of thousands.

Its errors are terse. Where a person may have written the file, catch them and let `records.convert` say what is wrong.
"""

import json
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, cast

from attrs import fields_dict

from fhbuild.records.convert import unstructure
from fhbuild.records.values import Json


@cache
def _library() -> Any:
    import msgspec  # A command with nothing to do imports this module, and never calls it.

    return msgspec.json


@cache
def _decoder(kind: Any) -> Any:
    return _library().Decoder(kind, dec_hook=lambda path_class, text: path_class(text))


def decoded[T](content: bytes, kind: type[T]) -> T:
    """Raises ValueError or RecursionError."""
    record: T = _decoder(cast(Any, kind)).decode(content)
    return record


def decoded_lines[T](content: bytes, kind: type[T]) -> list[T]:
    records: list[T] = _decoder(cast(Any, kind)).decode_lines(content)
    return records


def encoded(value: object, *, is_indented: bool = True) -> bytes:
    """A record's keys come in alphabetical order, unless it is given as `in_order` makes it."""
    try:
        content: bytes = _library().encode(value, enc_hook=str)
    except UnicodeEncodeError:  # Half of a surrogate pair, in an agent's text.
        content = json.dumps(unstructure(value), ensure_ascii=False).encode(errors="replace")
    if is_indented:
        content = _library().format(content, indent=2)
    return content + b"\n"


@cache
def _fields(kind: Any) -> tuple[tuple[str, ...], Callable[[object], tuple[object, ...]]]:
    names = tuple(fields_dict(kind))
    return names, attrgetter(*names)


def in_order(record: Any) -> Json:
    """A record's own fields, as its class lists them."""
    names, values = _fields(record.__class__)
    return dict(zip(names, values(record), strict=True))
