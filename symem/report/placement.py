"""Where the nodes and plates of a graph go.

Random variables and inputs stand in layers, parents above children, and a plate is one item in the layers of the plate
around it. A node's past is on its left. Parameters and constants stand in a column on either side, or
in a row below.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean

from .graph import Graph, Key, Node

RADIUS = 21.0
_ACROSS, _DOWN, _PADDING, _LABEL, _SIDE = 26.0, 32.0, 13.0, 15.0, 46.0


@dataclass
class Patch:
    """A part of the drawing, with points as complex numbers. Its axis is x = 0, and its top y = 0."""

    left: float
    right: float
    height: float
    nodes: dict[Key, complex] = field(default_factory=dict)
    plates: list[tuple[str, complex, complex]] = field(default_factory=list)  # a label, and two corners

    def add(self, other: Patch, at: complex) -> None:
        self.nodes |= {key: point + at for key, point in other.nodes.items()}
        self.plates += [(label, start + at, end + at) for label, start, end in other.plates]
        self.left, self.right = min(self.left, other.left + at.real), max(self.right, other.right + at.real)
        self.height = max(self.height, other.height + at.imag)


def half_size(node: Node) -> complex:
    text = (8.6 * len(node.symbol) + 5.6 * len(node.subscript)) / 2
    return complex(max(RADIUS, text + 12), RADIUS) if is_random(node) else complex(max(15, text + 8), 15)


def is_random(node: Node) -> bool:
    return node.role in ("latent", "observed")


def placed(graph: Graph) -> Patch:
    nodes = [node for (_, lagged), node in graph.nodes.items() if not lagged]
    nodes.sort(key=lambda node: node.role != "latent")  # to the left, where their parameters are
    aside = [node for node in nodes if node.role in ("param", "const")]
    whole = _layered(graph, [node for node in nodes if node not in aside], 0)
    below = _under_outcomes(graph, aside, whole)
    aside = [node for node in aside if node not in below]
    if below:
        row, axis = _row(graph, below, whole)
        whole.add(row, complex(axis, whole.height + _DOWN))
    left = [node for node in aside if _goes_left(graph, node)]
    columns = [_column(graph, side, whole) for side in (left, [node for node in aside if node not in left])]
    top = min(0.0, *(start for _, start in columns))
    drawing = Patch(0, 0, 0)
    drawing.add(whole, -top * 1j)
    axes = whole.left - _SIDE - columns[0][0].right, whole.right + _SIDE - columns[1][0].left
    for (column, start), axis in zip(columns, axes, strict=True):
        if column.nodes:
            drawing.add(column, complex(axis, start - top))
    return drawing


def _children(graph: Graph, key: Key) -> list[Key]:
    return [child for parent, child in graph.edges if parent == key]


def _goes_left(graph: Graph, node: Node) -> bool:
    """Those that only latents read, unless the left is taken by the past."""
    roles = {graph.nodes[child].role for child in _children(graph, node.key)}
    return roles == {"latent"} and not any(lagged for _, lagged in graph.nodes)


def _under_outcomes(graph: Graph, nodes: list[Node], middle: Patch) -> list[Node]:
    """Those that only the lowest layer reads, if it has several nodes, which an arrow from the side would cross."""
    floor = max(point.imag for point in middle.nodes.values())
    lowest = {key for key, point in middle.nodes.items() if point.imag > floor - RADIUS and not key[1]}
    under = [node for node in nodes if (children := set(_children(graph, node.key))) and children <= lowest]
    return under if len(lowest) > 1 else []


def _row(graph: Graph, nodes: list[Node], middle: Patch) -> tuple[Patch, float]:
    """Nodes side by side, in the order of their children, and where the row's axis best stands."""

    def place(node: Node) -> float:
        return fmean(middle.nodes[child].real for child in _children(graph, node.key))

    parts = []
    for plates, members in groupby(sorted(nodes, key=place), key=lambda node: node.plates):
        part = _side_by_side([_single(graph, node) for node in members])
        parts.append(_framed(part, plates[0]) if plates else part)
    row = _side_by_side(parts)
    return row, fmean(place(node) - row.nodes[node.key].real for node in nodes)


def _single(graph: Graph, node: Node) -> Patch:
    half = half_size(node)
    patch = Patch(-half.real, half.real, 2 * half.imag, {node.key: half.imag * 1j})
    if past := graph.nodes.get((node.key[0], True)):
        room = half_size(past).real
        shift = complex(-half.real - 1.4 * _ACROSS - room, 0)
        patch.add(Patch(-room, room, patch.height, {past.key: half.imag * 1j}), shift)
    return patch


def _framed(inner: Patch, label: str) -> Patch:
    spare = max(0.0, 7.2 * len(label) - 10 - (inner.right - inner.left)) / 2 + _PADDING
    patch = Patch(inner.left - spare, inner.right + spare, inner.height + _PADDING + _LABEL + 6)
    patch.plates.append((label, complex(patch.left, 0), complex(patch.right, patch.height)))
    patch.add(inner, _PADDING * 1j)
    return patch


def _layered(graph: Graph, nodes: list[Node], depth: int) -> Patch:
    """The inside of the plate at this depth."""
    items = [_single(graph, node) for node in nodes if len(node.plates) == depth]
    for plate in dict.fromkeys(node.plates[depth] for node in nodes if len(node.plates) > depth):
        inside = [node for node in nodes if node.plates[depth : depth + 1] == (plate,)]
        items.append(_framed(_layered(graph, inside, depth + 1), plate))
    heights, patch = _heights(graph, items), Patch(0, 0, 0)
    for height in sorted(set(heights), reverse=True):
        layer = [item for item, own in zip(items, heights, strict=True) if own == height]
        patch.add(_side_by_side(layer), (patch.height + _DOWN * bool(patch.nodes)) * 1j)
    return patch


def _heights(graph: Graph, items: list[Patch]) -> list[int]:
    """The longest path down from each item. Plates may depend on each other, so no path comes back."""
    owner = {key: n for n, item in enumerate(items) for key in item.nodes}
    links = {(owner[a], owner[b]) for a, b in graph.edges if a in owner and b in owner}
    found: dict[int, int] = {}

    def height(n: int) -> int:
        if n not in found:
            found[n] = -1
            found[n] = 1 + max((height(b) for a, b in sorted(links) if a == n), default=-1)
        return found[n]

    return [height(n) for n in range(len(items))]


def _side_by_side(items: list[Patch]) -> Patch:
    axes, edge = [], 0.0
    for item in items:
        axes.append(edge - item.left)
        edge = axes[-1] + item.right + _ACROSS
    patch, tallest = Patch(0, 0, 0), max(item.height for item in items)
    for item, axis in zip(items, axes, strict=True):
        patch.add(item, complex(axis - fmean(axes), (tallest - item.height) / 2))
    return patch


def _column(graph: Graph, nodes: list[Node], middle: Patch) -> tuple[Patch, float]:
    """Nodes one above another, in the order of their children, and the height at which the column best begins."""

    def level(node: Node) -> float:
        children = [middle.nodes[child].imag for child in _children(graph, node.key) if child in middle.nodes]
        return fmean(children or [middle.height])

    column = Patch(0, 0, 0)
    ordered = sorted(nodes, key=lambda node: (level(node), node.plates))
    for plates, members in groupby(ordered, key=lambda node: node.plates):
        stack = Patch(0, 0, 0)
        for node in members:
            stack.add(_single(graph, node), (stack.height + 14 * bool(stack.nodes)) * 1j)
        column.add(_framed(stack, plates[0]) if plates else stack, (column.height + 14 * bool(column.nodes)) * 1j)
    return column, fmean([level(node) - column.nodes[node.key].imag for node in nodes] or [0.0])
