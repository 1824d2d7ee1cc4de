"""Values out of other programs' JSON. One of the wrong type is unknown, not an error."""

import re
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
EXCERPT = 500
"""How many characters of a tool's arguments, its result or an error the ledger keeps."""
_LARGEST = 2**53
_MAX_DEPTH = 16
_DECIMAL = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")


def table(value: object, *keys: str) -> Json:
    """The object at that path, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def number(value: object) -> float | None:
    if isinstance(value, str):
        return float(value) if _DECIMAL.fullmatch(value) else None
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST
    return float(value) if is_number else None  # type: ignore[arg-type]


def amount(value: object) -> float | None:
    found = number(value)
    return found if found is not None and found >= 0 else None


def integer(value: object) -> int | None:
    found = number(value)
    return int(found) if found is not None and found.is_integer() else None


def count(value: object) -> int | None:
    if type(value) is int:
        return value if 0 <= value < _LARGEST else None
    return integer(amount(value))


def moment(value: object) -> datetime | None:
    """From ISO text, or from seconds or milliseconds since 1970. Text with no zone is taken as UTC."""
    if value is None:
        return None
    try:
        if (seconds := amount(value)) is not None:
            return datetime.fromtimestamp(seconds / 1000 if seconds > 1e11 else seconds, UTC)
        found = datetime.fromisoformat(text(value) or "")
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except ValueError, OverflowError, OSError:
        return None


def seconds_between(start: object, end: object) -> float | None:
    began, ended = moment(start), moment(end)
    return max(0.0, (ended - began).total_seconds()) if began and ended else None


def storable(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """For a value that is passed on as it is: without NaN, infinities or deep nesting."""
    if isinstance(value, dict):
        return {key: storable(item, depth - 1) for key, item in value.items()} if depth else None
    if isinstance(value, list):
        return [storable(item, depth - 1) for item in value] if depth else None
    return number(value) if isinstance(value, float) else value


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def excerpt(value: object) -> str:
    return as_text(value)[:EXCERPT]


def first_count(*values: object) -> int | None:
    return next((value for value in values if type(value) is int and 0 <= value < _LARGEST), None)
