"""JSON from a harness or a provider can have any shape; these read the wrong one as empty."""

from typing import Any

Json = dict[str, Any]
EXCERPT = 500
"""How many characters of a tool's arguments, its result or an error the ledger keeps."""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def excerpt(value: object) -> str:
    return as_text(value)[:EXCERPT]


def first_count(*values: object) -> int | None:
    return next((value for value in values if type(value) is int and 0 <= value < 2**53), None)
