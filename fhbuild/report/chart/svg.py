"""The chart of pass rate against cost. pygal projects it and draws the axes; markers and labels are ours."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import tostring

import pygal
from pygal.etree import etree
from pygal.view import XLogView

from fhbuild.formatting import dollars, fine_dollars, joined, percent, printable
from fhbuild.report.chart.axes import cost_axis, frontier, rate_axis
from fhbuild.report.chart.layout import Box, LabelRequest, place, text_width, wrapped
from fhbuild.report.chart.markers import ORANGE, outline
from fhbuild.report.view import Chart, Marker, Point

_WIDTH, _LEFT, _PLOT_WIDTH, _EDGE = 1344, 102, 1200, 42
_PLOT_HEIGHT, _CLOSE_UP_HEIGHT = 460, 600
_LABEL_WIDTH, _LINE, _MOST_LINES = 280, 17, 10
_MOST_LABELS = 30
"""With more points than this, only stars and the frontier have whole labels. Others are named where they fit."""
_CSS = """
.pygal-chart text{font:11px Menlo,Consolas,'DejaVu Sans Mono',monospace;fill:#b5b5b5}
.pygal-chart .background{fill:#000}
.pygal-chart .axis text,.pygal-chart text.heading{font-size:15px;fill:#ccc}
.pygal-chart .axis.y text{text-anchor:end;transform:translate(-6px,1px)}
.pygal-chart .axis.x text{text-anchor:middle;transform:translateY(9px)}
.pygal-chart text.middle{text-anchor:middle}
.pygal-chart .axis path{fill:none;stroke:#333;stroke-dasharray:4 2}
.pygal-chart .label text{font:12px Arial,Helvetica,'Liberation Sans',sans-serif;fill:#bcbcbc}
.pygal-chart .label{stroke:#000;stroke-width:3;stroke-linejoin:round;paint-order:stroke}
.pygal-chart .label text.name{font-size:14px;fill:inherit}
.pygal-chart .label.brief text.name{font-size:11px}
.pygal-chart text.note{font-size:12px;fill:#ddd}
"""


def _legend_places(chart: Chart) -> list[tuple[float, int, str]]:
    """The left edge, row and text of each entry."""
    places, x, row = [], float(_EDGE), 0
    for _, name in chart.legend:
        text = "".join(wrapped(printable(name), 11, _WIDTH - 2 * _EDGE - 18, 1, monospace=True))
        width = 18 + text_width(text, 11, monospace=True)
        if x + width > _WIDTH - _EDGE:
            x, row = _EDGE, row + 1
        places.append((x, row, text))
        x += width + 14
    return places


def _brief_name(point: Point) -> str:
    return printable(point.short_name or point.name)


class _CostChart(pygal.XY):  # type: ignore[misc]
    def __init__(self, chart: Chart) -> None:
        legend = _legend_places(chart)
        notes = [
            (marker, index == 0, text)
            for marker, note in chart.notes
            for index, text in enumerate(
                wrapped(printable(note), 12, _WIDTH - 2 * _EDGE - 22, _MOST_LINES, monospace=True)
            )
        ]
        top = 78 + 23 * max((row for _, row, _ in legend), default=0)
        bottom = 100 + 20 * max(1, len(notes))
        plot_height = _CLOSE_UP_HEIGHT if chart.is_close_up else _PLOT_HEIGHT
        super().__init__(
            width=_WIDTH,
            height=top + plot_height + bottom,
            margin_left=_LEFT,
            margin_right=_WIDTH - _LEFT - _PLOT_WIDTH,
            margin_top=top,
            margin_bottom=bottom,
            show_x_guides=True,
            truncate_label=-1,
            js=[],
            css=[],
        )
        self.uuid, self.plot_height = chart.name, plot_height
        self.chart, self.legend_places, self.note_lines = chart, legend, notes

    def _draw(self) -> None:
        points, is_close_up = self.chart.points, self.chart.is_close_up
        self._box.xmin, self._box.xmax, self._x_labels = cost_axis(points, is_close_up=is_close_up)
        self._box.ymin, self._box.ymax, self._y_labels = rate_axis(points, is_close_up=is_close_up)
        self._x_labels_major = self._y_labels_major = ()
        self.view = XLogView(_PLOT_WIDTH, self.plot_height, self._box)
        self._make_graph()
        self._axes()
        self._surround(self.nodes["title"], self.margin_box.top)
        self._points(self.nodes["overlay"])

    def _text(self, parent: Any, text: str, x: float, y: float, kind: str | None = None, **more: str) -> None:
        attributes = {"class": kind, **more} if kind else more
        self.svg.node(parent, "text", attributes | {"x": f"{x:.1f}", "y": f"{y:.1f}"}).text = text

    def _marker(self, parent: Any, marker: Marker, x: float, y: float, size: float) -> Any:
        stroke = "#ffe2c7" if marker.shape == "star" else "#c4c4c4"
        points = outline(marker.shape, x, y, size)
        return self.svg.node(parent, "polygon", points=points, fill=marker.colour, stroke=stroke)

    def _surround(self, parent: Any, top: int) -> None:
        right, foot = _LEFT + _PLOT_WIDTH, top + self.plot_height
        self.svg.node(parent, "path", d=f"M{_LEFT} {top}V{foot}H{right}", fill="none", stroke="#ccc")
        for (marker, _), (x, row, text) in zip(self.chart.legend, self.legend_places, strict=True):
            self._marker(parent, marker, x + 6, 27 + 23 * row, 5)
            self._text(parent, text, x + 18, 31 + 23 * row)
        self._text(
            parent, "".join(wrapped(printable(self.chart.caption), 11, _PLOT_WIDTH, 1, monospace=True)), _LEFT, top - 13
        )
        self._text(parent, self.chart.cost_title, _LEFT + _PLOT_WIDTH / 2, foot + 54, "heading middle")
        self._text(parent, self.chart.cost_basis, _LEFT + _PLOT_WIDTH / 2, foot + 73, "middle")
        self._text(parent, "Pass rate", -(top + self.plot_height / 2), _EDGE, "heading middle", transform="rotate(-90)")
        for row, (key, is_first, text) in enumerate(self.note_lines):
            if key and is_first:
                self._marker(parent, key, _EDGE + 7, foot + 100 + 20 * row, 5.5)
            self._text(parent, text, _EDGE + 22, foot + 104 + 20 * row, "note" if key else None)
        if not self.chart.points:
            self._text(parent, "Nothing to plot", _LEFT + _PLOT_WIDTH / 2, top + self.plot_height / 2, "heading middle")

    def _label_lines(self, point: Point) -> tuple[list[str], str]:
        cost = fine_dollars(point.cost) if self.chart.is_close_up else dollars(point.cost)
        name = _brief_name(point) if len(self.chart.points) > _MOST_LABELS else printable(point.name)
        return wrapped(name, 14, _LABEL_WIDTH, _MOST_LINES), joined(percent(point.pass_rate), cost, point.note)

    def _request(self, point: Point, *, is_brief: bool) -> LabelRequest:
        spot = self.view((point.cost, point.pass_rate))
        if is_brief:
            return LabelRequest(spot, 8, text_width(_brief_name(point), 11), 12, is_optional=True)
        names, values = self._label_lines(point)
        width = max(text_width(values, 12), *(text_width(name, 14) for name in names or [""]))
        return LabelRequest(spot, 17 if point.marker.shape == "star" else 8, width, _LINE * len(names) + 15)

    def _points(self, parent: Any) -> None:
        best = frontier(self.chart.points)
        points = sorted(self.chart.points, key=lambda p: (p.marker.shape != "star", p not in best, -p.pass_rate))
        path = [self.view((point.cost, point.pass_rate)) for point in best]
        stroke = {"class": "frontier", "fill": "none", "stroke": ORANGE, "stroke-width": "2.2"}
        self.svg.node(parent, "polyline", stroke, points=" ".join(f"{x:.1f},{y:.1f}" for x, y in path))
        is_crowded = len(points) > _MOST_LABELS
        requests = [
            self._request(point, is_brief=is_crowded and point not in best and point.marker.shape != "star")
            for point in points
        ]
        placements = place(requests, Box(4, 0, _PLOT_WIDTH, self.plot_height - 4), path)
        for index, placement in placements.items():
            if placement.leader:
                ends = "L".join(f"{x:.1f} {y:.1f}" for x, y in placement.leader)
                self.svg.node(parent, "path", d=f"M{ends}", stroke=points[index].marker.colour, opacity="0.55")
        for index in sorted(placements):
            self._label(parent, points[index], requests[index], placements[index].box)
        for point, request in reversed(list(zip(points, requests, strict=True))):  # The star is drawn last.
            self._point(parent, point, *request.spot)

    def _point(self, parent: Any, point: Point, x: float, y: float) -> None:
        is_star = point.marker.shape == "star"
        group = self.svg.node(parent, class_="point candidate" if is_star else "point")
        self.svg.node(group, "title").text = joined(printable(point.name), self._label_lines(point)[1])
        if is_star:
            halo = {"cx": f"{x:.1f}", "cy": f"{y:.1f}", "r": "16", "stroke-width": "2", "opacity": "0.4"}
            self.svg.node(group, "circle", halo, fill="none", stroke=ORANGE)
        self._marker(group, point.marker, x, y, 8 if is_star else 6.5)

    def _label(self, parent: Any, point: Point, request: LabelRequest, box: Box) -> None:
        # The text hugs the side of its box that faces the marker, as the box is wider than the text.
        x, anchor = (box.left + box.right) / 2, "middle"
        if not box.left < request.spot[0] < box.right:
            x, anchor = (box.left, "start") if request.spot[0] <= box.left else (box.right, "end")
        kind = "label brief" if request.is_optional else "label"
        group = self.svg.node(parent, "g", {"class": kind, "text-anchor": anchor}, fill=point.marker.colour)
        if request.is_optional:
            self._text(group, _brief_name(point), x, box.bottom - 2, "name")
            return
        names, values = self._label_lines(point)
        for row, name in enumerate(names):
            self._text(group, name, x, box.top + 13 + _LINE * row, "name")
        self._text(group, values, x, box.bottom - 3)


def _remove(root: Any, unwanted: Sequence[Any]) -> None:
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child not in unwanted]


@lru_cache(maxsize=8)  # A chart is written as a file and again within its page.
def chart_svg(chart: Chart) -> str:
    """Complete in itself, and the same bytes every time."""
    etree.to_etree()  # With lxml installed, pygal would use that and write other bytes.
    root = _CostChart(chart).render_tree()
    comments = [node for node in root if not isinstance(node.tag, str)]  # One holds today's date.
    _remove(root, [*comments, *root.iter("script"), *root.iterfind(".//g[@class='guides']/title")])
    root.find("defs/style").text = _CSS
    root.find("title").text = joined("Pass rate against cost", printable(chart.caption))
    root.set("role", "img")
    return tostring(root, encoding="unicode") + "\n"
