"""Reading a product of entries, summed over some axes, as products of vectors and matrices.

Each factor is a vertex with an end for each vector index in it. A summed index joins two ends. The paths through that
graph are matrix products, and its cycles are traces.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sympy import Expr

from ...algebra.nodes import Index, Ref, Same, free_indices


class NoMatrixForm(Exception):
    """The expression has to be written with these indices showing."""


@dataclass(frozen=True)
class Link:
    """A factor as a matrix. A column vector has no `columns`, a row vector no `rows`, and a diagonal one index."""

    factor: Expr
    rows: Index | None
    columns: Index | None

    @property
    def flipped(self) -> Link:
        return Link(self.factor, self.columns, self.rows)


@dataclass(frozen=True)
class Contraction:
    """The product of `main`, which has the free axes, and of some numbers: inner products and traces."""

    main: list[Link]
    inner: list[list[Link]]
    traces: list[list[Link]]


def contract(
    factors: Sequence[Expr], axes: tuple[Index, ...], summed: tuple[Index, ...], rank: Callable[[Expr], object]
) -> Contraction:
    """Every factor holds one of the indices. An inner product starts from its end of least `rank`."""
    graph = _Graph(sorted(factors, key=rank), axes, summed)  # type: ignore[arg-type]
    main = graph.path(axes[0]) if axes else []
    if len(axes) == 2 and main[-1].columns != axes[1]:
        main += [link.flipped for link in reversed(graph.path(axes[1]))]
    inner, traces = [], []
    while graph.left:
        start = next((vertex for vertex in graph.left if len(vertex[1]) == 1), graph.left[0])
        factor, ends = start
        if len(ends) == 1:
            graph.left.remove(start)
            inner.append([Link(factor, None, ends[0]), *graph.path(ends[0])])
        else:
            traces.append(graph.path(ends[0]))
    return Contraction(main, inner, traces)


class _Graph:
    def __init__(self, factors: Sequence[Expr], axes: tuple[Index, ...], summed: tuple[Index, ...]) -> None:
        self.left: list[tuple[Expr, tuple[Index, ...]]] = []
        for factor in factors:
            ends = tuple(index for index in axes + summed if index in free_indices(factor))
            if len(ends) > 2:
                raise NoMatrixForm
            squared = factor.is_Pow and factor.exp == 2 and ends[0] in summed and len(ends) == 1
            self.left += [(factor.base, ends)] * 2 if squared else [(factor, ends)]
        self._diagonals: dict[Index, list[Expr]] = {}
        for index in axes + summed:
            self._settle(index, 1 if index in axes else 2)

    def _settle(self, index: Index, wanted: int) -> None:
        """Make diagonal matrices of the vectors that scale an axis, which must leave the ends that are wanted."""
        touching = [vertex for vertex in self.left if index in vertex[1]]
        on_identity = any(isinstance(factor, Same) for factor, _ in touching)
        for vertex in list(touching):
            factor, ends = vertex
            base, power = factor.as_base_exp()
            scales = on_identity or (isinstance(base, Ref) and power.is_negative)
            if len(touching) > wanted and len(ends) == 1 and scales:
                self._diagonals.setdefault(index, []).append(factor)
                self.left.remove(vertex)
                touching.remove(vertex)
        if len(touching) != wanted:
            raise NoMatrixForm

    def path(self, index: Index | None) -> list[Link]:
        """Take the factors that follow an index, for as long as they lead on."""
        links = []
        while index is not None:
            links += [Link(factor, index, index) for factor in self._diagonals.pop(index, [])]
            vertex = next((vertex for vertex in self.left if index in vertex[1]), None)
            if vertex is None:
                break
            self.left.remove(vertex)
            following = next((end for end in vertex[1] if end != index), None)
            links.append(Link(vertex[0], index, following))
            index = following
        return links
