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
_NEAR_RINGS = _RINGS[:5]
_ANGLES = (0, 180, 90, 270, 35, 325, 145, 215, 60, 300, 120, 240, 15, 345, 165, 195, 75, 285, 105, 255)
_CROSSING_COST = 200
"""How many pixels further a label goes to keep a line off some text, or its leader off a marker."""
_MOST_REORDERINGS = 12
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

    def touches(self, other: Box) -> bool:
        return (
            self.left - _CLEARANCE < other.right
            and other.left < self.right + _CLEARANCE
            and self.top - _CLEARANCE < other.bottom
            and other.top < self.bottom + _CLEARANCE
        )

    def holds(self, other: Box) -> bool:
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


class LabelRequest(NamedTuple):
    """A marker, and the size of its label."""

    spot: Spot
    radius: float
    width: float
    height: float
    is_optional: bool = False
    """Its label goes close by, where no line crosses it, or is left out."""

    @property
    def marker(self) -> Box:
        x, y = self.spot
        return Box(x - self.radius, y - self.radius, x + self.radius, y + self.radius)


class LabelPlacement(NamedTuple):
    box: Box
    leader: Segment | None
    cost: float
    """Its distance and its crossings, in pixels."""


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
        if end < len(text) and (space := text.rfind(" ", end // 4, end + 1)) > 0:
            end = space
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines[:-1], f"{lines[-1][:-2]}…"] if text else lines


def _options(request: LabelRequest) -> Iterator[LabelPlacement]:
    """Nearest first."""
    x, y = request.spot
    for ring in _NEAR_RINGS if request.is_optional else _RINGS:
        distance = request.radius + _BESIDE + ring
        for rank, degrees in enumerate(_ANGLES if ring else _ANGLES[:8]):
            across, down = math.cos(math.radians(degrees)), -math.sin(math.radians(degrees))
            side, level = (0 if abs(part) < 0.3 else math.copysign(1, part) for part in (across, down))
            left = round(x + across * distance + (side - 1) * request.width / 2)
            top = round(y + down * distance + (level - 1) * request.height / 2)
            box = Box(left, top, left + request.width, top + request.height)
            leader = ((x + across * request.radius, y + down * request.radius), box.nearest(request.spot))
            yield LabelPlacement(box, leader if ring else None, ring + rank / 2)


def _best(request: LabelRequest, bounds: Box, taken: Sequence[Box], lines: Sequence[Segment]) -> LabelPlacement | None:
    if request.is_optional:  # There may be hundreds, and only their neighbours are in the way.
        (x, y), reach = request.spot, request.radius + _BESIDE + _NEAR_RINGS[-1]
        across, down = reach + request.width, reach + request.height
        taken = list(filter(Box(x - across, y - down, x + across, y + down).touches, taken))
    others = [box for box in taken if not box.holds(Box(*request.spot, *request.spot))]
    best = None
    for option in _options(request):
        if best and option.cost >= best.cost:
            break
        if not bounds.holds(option.box) or any(map(option.box.touches, taken)):
            continue
        crossings = sum(map(option.box.is_crossed_by, lines))
        if option.leader:
            crossings += sum(box.is_crossed_by(option.leader) for box in others)
        if crossings and request.is_optional:
            continue
        cost = option.cost + _CROSSING_COST * crossings
        if not best or cost < best.cost:
            best = option._replace(cost=cost)
    return best


def _greedy(
    order: Sequence[int],
    requests: Sequence[LabelRequest],
    bounds: Box,
    frontier: Sequence[Spot],
    placed: dict[int, LabelPlacement],
) -> dict[int, LabelPlacement]:
    """`placed`, and the best place that is left for each of `order` in turn."""
    taken = [*(request.marker for request in requests), *(each.box for each in placed.values())]
    lines = [*pairwise(frontier), *(each.leader for each in placed.values() if each.leader)]
    for index in order:
        if placement := _best(requests[index], bounds, taken, lines):
            placed[index] = placement
            taken.append(placement.box)
            lines += [placement.leader] if placement.leader else []
    return placed


def place(requests: Sequence[LabelRequest], bounds: Box, frontier: Sequence[Spot]) -> dict[int, LabelPlacement]:
    """A place for each label, by its index. While a line crosses one, the worst off goes first in another round."""
    order, rounds = [index for index, request in enumerate(requests) if not request.is_optional], []
    for _ in range(_MOST_REORDERINGS):
        placed = _greedy(order, requests, bounds, frontier, {})
        costs = {index: placed[index].cost if index in placed else 100 * _CROSSING_COST for index in order}
        rounds.append((sum(costs.values()), placed))
        if max(costs.values(), default=0) < _CROSSING_COST / 2:
            break
        worst = max(order[1:] or order, key=costs.__getitem__)
        order.insert(0, order.pop(order.index(worst)))
    optional = [index for index, request in enumerate(requests) if request.is_optional]
    return _greedy(optional, requests, bounds, frontier, min(rounds, key=lambda each: each[0])[1])
