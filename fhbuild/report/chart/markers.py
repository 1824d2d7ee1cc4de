"""Each harness's colour and shape."""

import math

from fhbuild.report.view import Marker, Shape

ORANGE = "#ff7a12"
STAR = Marker("star", ORANGE)
REFERENCE = {
    "codex": Marker("circle", "#9385ff"),
    "dsh-creator": Marker("triangle", "#70b6ee"),
    "claude-code": Marker("diamond", "#f0a57f"),
    "pi-responses": Marker("square", "#f0f0f0"),
    "dsh-ptc": Marker("diamond", "#75b8ed"),
    "dsh-standard": Marker("square", "#75b8ed"),
    "oh-my-pi": Marker("diamond", "#f2a777"),
    "kimi-code": Marker("circle", "#83d7c5"),
    "dsh-minimal": Marker("circle", "#75b8ed"),
    "exo": Marker("hexagon", "#d3d3d3"),
    "opencode": Marker("square", "#a978e7"),
    "hermes": Marker("triangle", "#a3a3a3"),
}
"""FrontierHarness's own, in the order of its legend."""

_COLOURS = ("#5fd0e8", "#e8c75f", "#ee8fc0", "#8fdc7f", "#b7a6ff", "#f0857a", "#bcbcbc")
_SHAPES: tuple[Shape, ...] = ("circle", "square", "diamond", "triangle", "hexagon")
# The number of corners, the angle of the first, and the radius at which the shapes look alike in size.
_POLYGONS = {
    "circle": (24, 0, 1.0),
    "square": (4, 45, 1.3),
    "diamond": (4, 0, 1.25),
    "triangle": (3, 0, 1.3),
    "hexagon": (6, 0, 1.1),
    "star": (10, 0, 1.5),
}


def nth_marker(index: int) -> Marker:
    """Seven colours and five shapes give 35 before one repeats."""
    return Marker(_SHAPES[index % len(_SHAPES)], _COLOURS[index % len(_COLOURS)])


def outline(shape: Shape, x: float, y: float, size: float) -> str:
    """The `points` of an SVG polygon."""
    corners, turn, scale = _POLYGONS[shape]
    points = []
    for corner in range(corners):
        radius = size * scale * (0.45 if shape == "star" and corner % 2 else 1)
        angle = math.radians(turn + 360 * corner / corners)
        points.append(f"{x + radius * math.sin(angle):z.1f},{y - radius * math.cos(angle):z.1f}")
    return " ".join(points)
