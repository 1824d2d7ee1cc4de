"""Where the chart's labels go, so that none touches a marker, another label or the edge."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

Spot = tuple[float, float]
Segment = tuple[Spot, Spot]

_CLEARANCE = 3
_BESIDE = 5
"""The gap between a marker and a label that needs no leader line."""
_RINGS = (0, 12, 26, 42, 60, 80, 104, 132, 164, 200, 250, 310, 390)
_CROSSING_COST = 45
"""How many pixels further a label will go to keep off a line."""
# Upper bounds for Arial, in ems.
_EMS = {
    **dict.fromkeys("abcdeghknopqsuvxyz0123456789$#?_L", 0.57),
    **dict.fromkeys(" .,:;!|'/\\()[]-·fijlrtI", 0.34),
    **dict.fromkeys("ABCDEFGHJKNOPQRSTUVXYZw&+<=>×", 0.78),
}


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def touches(self, other: "Box") -> bool:
        return (
            self.left - _CLEARANCE < other.right
            and other.left < self.right + _CLEARANCE
            and self.top - _CLEARANCE < other.bottom
            and other.top < self.bottom + _CLEARANCE
        )

    def holds(self, other: "Box") -> bool:
        return (
            self.left <= other.left
            and other.right <= self.right
            and self.top <= other.top <= other.bottom <= self.bottom
        )

    def nearest(self, spot: Spot) -> Spot:
        return min(max(spot[0], self.left), self.right), min(max(spot[1], self.top), self.bottom)

    def is_crossed_by(self, segment: Segment) -> bool:
        (x1, y1), (x2, y2) = segment
        if max(x1, x2) < self.left or min(x1, x2) > self.right or max(y1, y2) < self.top or min(y1, y2) > self.bottom:
            return False
        corners = ((x, y) for x in (self.left, self.right) for y in (self.top, self.bottom))
        return len({(x2 - x1) * (y - y1) > (y2 - y1) * (x - x1) for x, y in corners}) == 2


class Wish(NamedTuple):
    """A marker, and the size of its label."""

    spot: Spot
    radius: float
    width: float
    height: float

    @property
    def marker(self) -> Box:
        x, y = self.spot
        return Box(x - self.radius, y - self.radius, x + self.radius, y + self.radius)


class Placement(NamedTuple):
    box: Box
    leader: Segment | None


@cache
def _ems(char: str, monospace: bool) -> float:
    if unicodedata.combining(char):
        return 0
    if unicodedata.east_asian_width(char) in "WF":
        return 1.3 if unicodedata.category(char) == "So" else 1.02
    if monospace and char <= "\u052f":
        return 0.61
    return _EMS.get(unicodedata.normalize("NFD", char)[0], 1.02)


def text_width(text: str, size: float, *, monospace: bool = False) -> float:
    """An estimate on the wide side, since the reader's fonts are unknown."""
    return size * sum(_ems(char, monospace) for char in text)


def wrapped(text: str, size: float, width: float, most: int, *, monospace: bool = False) -> list[str]:
    """Broken at spaces where there are any; what does not fit in `most` lines becomes an ellipsis."""
    lines: list[str] = []
    while text and len(lines) < most:
        end, used = 0, 0.0
        while end < len(text) and (used := used + size * _ems(text[end], monospace)) <= width:
            end += 1
        if end < len(text) and (space := text.rfind(" ", end // 2, end + 1)) > 0:
            end = space
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines[:-1], f"{lines[-1][:-2]}…"] if text else lines


def _options(wish: Wish, reach: float) -> Iterator[tuple[float, Placement]]:
    """Nearest first, each with its cost."""
    x, y = wish.spot
    for ring in (ring for ring in _RINGS if ring <= reach):
        distance = wish.radius + _BESIDE + ring
        for rank, degrees in enumerate((0, 180, 90, 270, 35, 325, 145, 215, 65, 295, 115, 245)):
            across, down = math.cos(math.radians(degrees)), -math.sin(math.radians(degrees))
            side, level = (0 if abs(part) < 0.1 else math.copysign(1, part) for part in (across, down))
            left = round(x + across * distance + (side - 1) * wish.width / 2)
            top = round(y + down * distance + (level - 1) * wish.height / 2)
            box = Box(left, top, left + wish.width, top + wish.height)
            start = (x + across * wish.radius, y + down * wish.radius)
            yield ring + rank, Placement(box, (start, box.nearest(wish.spot)) if ring else None)


def _best(wish: Wish, bounds: Box, taken: Sequence[Box], lines: Sequence[Segment], reach: float) -> Placement | None:
    others = [box for box in taken if not box.touches(Box(*wish.spot, *wish.spot))]
    best, lowest = None, math.inf
    for cost, option in _options(wish, reach):
        if cost >= lowest:
            break
        if not bounds.holds(option.box) or any(map(option.box.touches, taken)):
            continue
        crossings = sum(map(option.box.is_crossed_by, lines))
        if option.leader:
            crossings += sum(box.is_crossed_by(option.leader) for box in others)
        if (total := cost + _CROSSING_COST * crossings) < lowest:
            best, lowest = option, total
    return best


def place(wishes: Sequence[Wish], bounds: Box, frontier: Sequence[Spot], required: int) -> list[Placement | None]:
    """In the order given. After the first `required`, a label is left out unless it fits right beside its marker."""
    taken = [wish.marker for wish in wishes]
    lines: list[Segment] = list(pairwise(frontier))
    placements = []
    for index, wish in enumerate(wishes):
        placement = _best(wish, bounds, taken, lines, math.inf if index < required else 0)
        placements.append(placement)
        if placement:
            taken.append(placement.box)
            lines += [placement.leader] if placement.leader else []
    return placements
