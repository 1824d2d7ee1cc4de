"""The view model: what a page says, in plain text, before any format has escaped it."""

from collections.abc import Sequence
from typing import Literal

from attrs import frozen

Shape = Literal["circle", "square", "diamond", "triangle", "hexagon", "star"]
Tone = Literal["", "strong", "accent", "good", "bad", "warn", "muted", "code", "badge"]


@frozen
class Marker:
    shape: Shape
    colour: str


@frozen
class Text:
    text: str
    note: str = ""
    """A compact label that goes with it, such as its coverage."""
    tone: Tone = ""
    href: str | None = None
    tip: str = ""
    marker: Marker | None = None
    bar: float | None = None
    """A share to draw beside it."""


Entry = str | Text


@frozen
class Row:
    entries: Sequence[Entry]
    kind: Literal["", "candidate", "exclusive", "heading"] = ""
    """A heading has one entry, which spans the table."""


@frozen
class Table:
    columns: Sequence[Entry]
    rows: Sequence[Row]
    figures: Sequence[int] = ()
    """The columns that hold numbers."""
    kind: Literal["", "ranking", "grid", "bars"] = ""


@frozen
class Facts:
    """Named values: large as cards, two by two as a panel, or small."""

    items: Sequence[tuple[str, Entry]]
    kind: Literal["cards", "panel", "facts"] = "facts"


@frozen
class Labels:
    items: Sequence[Entry]


@frozen
class Heading:
    text: str


@frozen
class Log:
    text: str


@frozen
class Curve:
    """A running total, from the origin to its last point."""

    points: Sequence[tuple[float, float]]
    x_end: str
    y_end: str


Block = Table | Facts | Labels | Heading | Log | Curve


@frozen
class Section:
    id: str
    title: str
    blocks: Sequence[Block]


@frozen(kw_only=True)
class Point:
    name: str
    cost: float
    pass_rate: float
    marker: Marker
    note: str = ""
    may_join_frontier: bool = True


@frozen(kw_only=True)
class Chart:
    points: Sequence[Point]
    legend: Sequence[tuple[Marker, str]]
    caption: str = ""
    notes: Sequence[tuple[Marker | None, str]] = ()
    """What is left out of the plot or placed provisionally, and why."""


@frozen(kw_only=True)
class Page:
    brand: Entry
    title: str
    subtitle: str = ""
    labels: Sequence[Entry]
    chart: Chart | None = None
    sections: Sequence[Section]
    footer: Sequence[Entry] = ()


def as_text(entry: Entry) -> Text:
    return Text(entry) if isinstance(entry, str) else entry
