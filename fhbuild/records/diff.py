"""Which fields differ between two nests of plain values."""

from attrs import frozen


@frozen
class Change:
    key: str
    before: object
    after: object


def changes(before: object, after: object, key: str = "") -> list[Change]:
    """By dotted key. Mappings are entered; a list changes as a whole; an absent key is None."""
    if before == after:
        return []
    if not (isinstance(before, dict | None) and isinstance(after, dict | None)):
        return [Change(key, before, after)]
    old, new = before or {}, after or {}
    return [
        change
        for name in {**old, **new}
        for change in changes(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    ]


def flattened(nest: object) -> dict[str, object]:
    return {change.key: change.after for change in changes(None, nest)}
