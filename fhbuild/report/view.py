"""The view model: what a page says, in plain text, before any format has escaped it."""

from collections.abc import Iterable, Sequence
from typing import Literal

from attrs import frozen

from fhbuild.formatting import joined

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
    """Shown on hover."""
    terms: tuple[str, ...] = ()
    """Keys of `glossary.MEANINGS`. They are explained on hover, and at the foot of a printed page."""
    marker: Marker | None = None
    bar: float | None = None
    """A share to draw beside it."""


Entry = str | Text | tuple[Text, ...]
"""A tuple is several texts in one place."""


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
    kind: Literal["", "ranking", "grid", "bars", "prose"] = ""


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
    is_major: bool = False
    """Other headings follow under it."""


@frozen
class Curve:
    """A running total, from the origin to its last point."""

    points: Sequence[tuple[float, float]]
    x_end: str
    y_end: str


@frozen
class Trend:
    """Dots at even steps. Each one's `bar` is its height, and its text is shown on hover."""

    title: str
    dots: Sequence[Text]
    start: str
    end: str


@frozen(kw_only=True)
class Point:
    name: str
    cost: float
    pass_rate: float
    marker: Marker
    note: str = ""
    short_name: str = ""
    """Its name without what its marker says, for a crowded chart."""
    may_join_frontier: bool = True


@frozen(kw_only=True, eq=False)
class Chart:
    points: Sequence[Point]
    legend: Sequence[tuple[Marker, str]]
    caption: str = ""
    notes: Sequence[tuple[Marker | None, str]] = ()
    """What is left out of the plot or placed provisionally, and why."""
    cost_title: str = "Median cost per task"
    cost_basis: str = "Total first-cold cost ÷ passes, not a statistical median"
    is_close_up: bool = False
    """The axes fit the points, for a board whose many harnesses differ little."""
    name: str = "chart"
    """Of its file, and unique on its page."""


@frozen
class Passage:
    """Foreign text, whole and with its line breaks. A long one is folded."""

    title: str
    text: str
    kind: Literal["", "said", "reasoning", "call", "error", "diff"] = ""
    images: Sequence[str] = ()


@frozen
class ExchangeView:
    """One model call: what it was told, what it answered, and what its tools gave back."""

    id: str
    title: str
    figures: str
    remarks: Sequence[Text] = ()
    passages: Sequence[Passage] = ()


@frozen
class SideBySide:
    """Two calls at one place in their transcripts. Text says why a side has none."""

    left: ExchangeView | str
    right: ExchangeView | str


Block = Table | Facts | Labels | Heading | Chart | Curve | Trend | Passage | ExchangeView | SideBySide


@frozen
class Section:
    id: str
    title: str
    blocks: Sequence[Block]


@frozen(kw_only=True)
class Page:
    brand: Entry
    title: str
    subtitle: str = ""
    detail: str = ""
    """The settings that set its variant apart."""
    labels: Sequence[Entry]
    lead: Sequence[Block] = ()
    """What comes before the list of sections."""
    sections: Sequence[Section]
    footer: Sequence[Entry] = ()

    @property
    def heading(self) -> str:
        return joined(f"{self.title} {self.subtitle}".strip(), self.detail)

    @property
    def blocks(self) -> list[Block]:
        return [*self.lead, *(block for section in self.sections for block in section.blocks)]


def present(entries: Iterable[object]) -> list[Entry]:
    """The entries of a list that was written as `condition and entry`."""
    return [entry for entry in entries if entry and isinstance(entry, Text | str)]


def heading_row(text: Entry) -> Row:
    return Row([text], "heading")
