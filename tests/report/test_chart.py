"""The chart."""

import itertools
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.report.chart.axes import cost_axis, frontier
from fhbuild.report.chart.layout import Box, LabelRequest, place, text_width, wrapped
from fhbuild.report.chart.markers import STAR
from fhbuild.report.chart.svg import chart_svg
from fhbuild.report.sections.comparison import baselines_chart
from fhbuild.report.view import Chart, Point
from tests.report.pages import BASELINES, LABELS, placed
from tests.scoring.runs import FRONTIER

PUBLISHED = baselines_chart(FRONTIER, BASELINES)
points = st.builds(
    Point,
    name=st.text(max_size=70),
    cost=st.sampled_from([1e-7, 0.05, 1, 2.5, 200, 1e9]),
    pass_rate=st.sampled_from([0, 0.1, 0.5, 0.6, 1]),
    marker=st.just(STAR),
)


def texts(node):
    return [text.text for text in node.iterfind(".//{*}text")]


def drawn(chart, kind):
    return [node for node in ElementTree.fromstring(chart_svg(chart)).iter() if kind in node.get("class", "").split()]


def test_the_published_figures_and_frontier():
    labels = dict(map(texts, drawn(PUBLISHED, "label")))
    assert len(labels) == 12
    assert [labels[name] for name in ("Codex", "Pi", "Claude Code")] == [
        "66.7% · $3.47",
        "60.0% · $2.43",
        "63.3% · $18.34",
    ]
    assert [point.name for point in frontier(PUBLISHED.points)] == ["Exo Harness", "Pi", "DSH Creator", "Codex"]
    assert [label for label, _ in cost_axis(PUBLISHED.points)[2]] == ["$1", "$2", "$5", "$10", "$20"]
    assert "Median cost per task" in texts(ElementTree.fromstring(chart_svg(PUBLISHED)))


def test_the_cost_axis_is_logarithmic():
    [axis] = drawn(PUBLISHED, "x")
    at = {text.text: float(text.get("x")) for text in axis.iterfind(".//{*}text")}
    assert at["$2"] - at["$1"] == pytest.approx(at["$20"] - at["$10"])


@pytest.mark.parametrize(
    ("standing", "stars", "corners"), [("ranked", 1, 1), ("provisional", 1, 4), ("unranked", 0, 4)]
)
def test_only_a_comparable_candidate_joins_the_frontier(candidate, standing, stars, corners):
    chart = placed(candidate, 30, 0.5, standing=standing)
    assert len(drawn(chart, "candidate")) == stars
    assert len(drawn(chart, "frontier")[0].get("points").split()) == corners
    assert ("candidate" in drawn(chart, "point")[-1].get("class")) == bool(stars)
    assert any("Not plotted" in note for _, note in chart.notes) == (not stars)


@pytest.mark.parametrize(("passes", "usd"), [(0, 0.05), (0, 200), (18, 3.46), (30, 0.05), (30, 3.47), (30, 200)])
def test_every_point_keeps_its_whole_label(candidate, passes, usd):
    for label in LABELS[1::2]:
        names = ["".join(texts(group)[:-1]) for group in drawn(placed(candidate, passes, usd, label), "label")]
        assert len(names) == 13 and label in names


@given(st.lists(points, max_size=4))
def test_any_points_give_well_formed_svg(points):
    assert len(drawn(Chart(points=points, legend=[(STAR, each.name) for each in points]), "point")) == len(points)


@given(st.lists(points, max_size=12))
def test_the_frontier_is_what_nothing_beats(points):
    def beats(one, other):
        gains = other.cost - one.cost, one.pass_rate - other.pass_rate
        return min(gains) >= 0 and max(gains) > 0

    unbeaten = [point for point in points if not any(beats(other, point) for other in points)]
    assert set(frontier(points)) == set(unbeaten)


@given(st.lists(st.tuples(st.integers(500, 700), st.integers(10, 450)), min_size=1, max_size=7))
def test_labels_keep_clear_of_each_other_and_of_markers(spots):
    requests, bounds = [LabelRequest(spot, 8, 110, 32) for spot in spots], Box(0, 0, 1200, 460)
    boxes = [placement.box for placement in place(requests, bounds, []).values()]
    assert len(boxes) == len(spots) and all(map(bounds.holds, boxes))
    assert not any(one.touches(other) for one, other in itertools.combinations(boxes, 2))
    assert not any(box.touches(request.marker) for box in boxes for request in requests)


@given(st.text(st.sampled_from("iW 評é"), max_size=60))
def test_wrapping_loses_only_spaces(text):
    lines = wrapped(text, 14, 280, 9)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(text_width(line, 14) <= 280.001 for line in lines)
