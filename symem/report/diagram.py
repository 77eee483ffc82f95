"""A model's plate diagram, as SVG. Its lines and text take the colour of the text around it."""

from __future__ import annotations

from xml.etree.ElementTree import Element

import numpy as np

from ..model.checked import CheckedModel
from ..runtime.schema import Array
from .graph import Graph, Key, Node, graph_of
from .markup import tag
from .placement import half_size, is_random, placed

KEY = "Circles are random, and shaded if observed. Blue boxes are parameters, and shaded ones are known."

_MARGIN = 22
_BENDS = (0, 45, -45, 75, -75, 110, -110, 150, -150)
_ALONG = np.linspace(0, 1, 200)


def plate_diagram(model: CheckedModel) -> Element:
    graph = graph_of(model)
    drawing = placed(graph)
    width, height = drawing.right - drawing.left + 2 * _MARGIN, drawing.height + 2 * _MARGIN
    return tag(
        "svg",
        tag("title", f"The plate diagram of {model.schema.name}"),
        (_plate(*plate) for plate in drawing.plates),
        (_arrow(graph, drawing.nodes, *edge) for edge in graph.edges),
        (_node(graph.nodes[key], point) for key, point in drawing.nodes.items()),
        viewBox=f"{drawing.left - _MARGIN:g} {-_MARGIN} {width:g} {height:g}",
        width=width,
        height=height,
        role="img",
        fill="currentColor",
        font_family="Georgia, 'Times New Roman', serif",
    )


def _plate(label: str, start: complex, end: complex) -> Element:
    size = end - start
    look: dict[str, str | float] = {"rx": 7, "fill_opacity": 0.025, "stroke": "currentColor", "stroke_opacity": 0.4}
    outline = tag("rect", x=start.real, y=start.imag, width=size.real, height=size.imag, **look)
    words = tag("text", label, x=end.real - 7, y=end.imag - 6, text_anchor="end", font_size=12, opacity=0.75)
    return tag("g", outline, words, class_="plate")


def _node(node: Node, point: complex) -> Element:
    half, (name, lagged) = half_size(node), node.key
    look: dict[str, str | float] = {"fill_opacity": 0 if node.role in ("latent", "param") else 0.2}
    look |= {"stroke": "#2a6fb0" if node.role == "param" else "currentColor", "stroke_width": 1.3}
    look |= {"stroke_dasharray": "4 3"} if lagged else {}
    if is_random(node):
        shape = tag("ellipse", cx=point.real, cy=point.imag, rx=half.real, ry=half.imag, **look)
    else:
        corner = point - half
        shape = tag("rect", x=corner.real, y=corner.imag, width=2 * half.real, height=2 * half.imag, rx=4, **look)
    subscript = tag("tspan", node.subscript, dy=4, font_size=11) if node.subscript else None
    place = {"x": point.real, "y": point.imag + 4.5, "font_size": 16}
    words = tag("text", node.symbol, subscript, text_anchor="middle", font_style="italic", **place)
    return tag("g", tag("title", f"{node.role} {name}"), shape, words, class_=node.role)


def _covers(node: Node, offsets: Array, margin: float) -> Array:
    half = half_size(node) + complex(margin, margin)
    across, down = np.abs(offsets.real) / half.real, np.abs(offsets.imag) / half.imag
    return (np.hypot(across, down) if is_random(node) else np.maximum(across, down)) < 1


def _arrow(graph: Graph, points: dict[Key, complex], parent: Key, child: Key) -> Element:
    """Straight, or bent as little as takes it round the other nodes."""
    start, end = points[parent], points[child]

    def curve(bend: float) -> Array:
        return start + (end - start) * (_ALONG + 2j * bend / abs(end - start) * _ALONG * (1 - _ALONG))

    def collisions(bend: float) -> int:
        others = (key for key in points if key not in (parent, child))
        return sum(bool(_covers(graph.nodes[key], curve(bend) - points[key], 5).any()) for key in others)

    bend = min(_BENDS, key=collisions)
    path = curve(bend)
    path = path[~_covers(graph.nodes[parent], path - start, 0) & ~_covers(graph.nodes[child], path - end, 1)]
    tip, heading = path[-1], (path[-1] - path[-2]) / abs(path[-1] - path[-2])
    shaft = path[np.abs(path - tip) > 6]
    shaft = shaft[np.linspace(0, len(shaft) - 1, 16 if bend else 2).astype(int)] if len(shaft) else shaft
    return tag(
        "g",
        tag("polyline", points=_listed(shaft), fill="none", stroke="currentColor", stroke_width=1.2),
        tag("polygon", points=_listed(tip - heading * np.array([0, 9 + 3.4j, 9 - 3.4j]))),
        class_="edge",
    )


def _listed(points: Array) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)
