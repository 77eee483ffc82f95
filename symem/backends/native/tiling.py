"""Fit a loop nest to the registers, by choosing how many values of each index one turn of its loops handles."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...algebra.nodes import Index
from . import jit
from .statements import Shapes, Statement
from .terms import CHEAP, FREE, Term
from .triangles import TRIANGULAR

MOST_VECTORS = 4  # of rows, in one turn
LIBRARY_CALLS = frozenset({"sin", "cos", "atan2", "pow", "lgamma"})

# Roughly, in instructions.
_LONG_OPERATIONS = {"exp": 25, "log": 35, "logistic": 30, "softplus": 70} | dict.fromkeys(LIBRARY_CALLS, 200)
_LONGEST_UNROLLED = 6
_MOST_UNROLLED_OPERATIONS = 160
_LATENCY = 4  # cycles before an accumulator can be added to again

Tile = dict[Index, int]


@dataclass(frozen=True)
class Nest:
    """Statements that share their loops. The tile counts rows in vectors, and is 1 for an index that it lacks."""

    statements: tuple[Statement, ...]
    tile: Tile
    symmetry: tuple[Index, Index] | None = None  # only entries with second ≤ first need be computed
    cycles: float = 0.0  # estimated, for one vector of rows
    turns: float = 1.0  # of the loops over the target's small axes
    logged: tuple[Term, Term] | None = None  # w and m, where the total also takes in w × log m

    @property
    def triangles(self) -> list[tuple[Index, Index]]:
        """Pairs of indices of which the second need not pass the first: by symmetry, or as the terms there are 0."""
        first = self.statements[0]
        factors = first.value.arguments if (first.how, first.value.operation) == ("sum", "mul") else ()
        ends = [f.axes[::-1][:2] for f in factors if f.operation == "load" and f.subject.domain == TRIANGULAR]
        zeros = [(b, a) for b, a in ends if first.is_rowwise and b in first.kept and a in first.summed]
        return [self.symmetry] if self.symmetry else zeros


def tiled(statements: tuple[Statement, ...], symmetry: tuple[Index, Index] | None, shapes: Shapes) -> Nest:
    """The nest with the tile that promises to be fastest."""
    first = statements[0]
    if first.is_indirect:
        return Nest(statements, _unrolled((first.kept + first.summed)[-1:], shapes))
    if first.how == "set":
        return _formula(first, shapes)
    model = _CostModel(statements, symmetry, shapes)
    tile = min(model.candidates(), key=model.cycles)
    cycles = model.cycles(tile) * math.prod(shapes.sizes[axis.dim] for axis in first.summed)
    if first.is_rowwise:
        inner = _unrolled(first.summed[-1:], shapes)
        size = math.prod([*tile.values(), *inner.values()]) * (first.value.work + 1)
        tile |= inner if size <= _MOST_UNROLLED_OPERATIONS else {}
    return Nest(statements, tile, symmetry, cycles, model.turns(tile))


def _unrolled(axes: Sequence[Index], shapes: Shapes) -> Tile:
    return {axis: shapes.sizes[axis.dim] for axis in axes if shapes.sizes[axis.dim] <= _LONGEST_UNROLLED}


def _formula(statement: Statement, shapes: Shapes) -> Nest:
    """Several vectors hide the latency of a long chain such as exp's, but the code must stay small."""
    operations = [part.operation for part in statement.value.parts]
    length = sum(_LONG_OPERATIONS.get(operation, 1) for operation in operations if operation not in FREE) + 2
    vectors = MOST_VECTORS if length <= 60 else 2 if length <= 120 else 1
    entries = shapes.entries([statement.var])
    return Nest((statement,), {statement.row: vectors}, None, length / 2 * entries, entries)


class _CostModel:
    """A processor that does two loads and two vector operations in a cycle."""

    def __init__(self, statements: tuple[Statement, ...], symmetry: tuple[Index, Index] | None, shapes: Shapes) -> None:
        self.first, self.count, self.symmetry = statements[0], len(statements), symmetry
        self.sizes = {axis: shapes.sizes[axis.dim] for axis in self.first.kept}
        # The last product of a sum is fused with its accumulation.
        roots = [s.value.arguments if (s.how, s.value.operation) == ("sum", "mul") else (s.value,) for s in statements]
        parts = dict.fromkeys(part for terms in roots for term in terms for part in term.parts)
        self.loads = Counter(part.axes for part in parts if part.operation == "load")
        self.operations = Counter(part.axes for part in parts if part.operation in CHEAP)
        self.spare = jit.host_registers() - 1 - min(self.operations.total(), 3)  # less some for temporaries

    def candidates(self) -> Iterator[Tile]:
        """The tiles whose accumulators, and the operands that they reuse, fit in the registers."""
        for vectors in (1, 2, MOST_VECTORS) if self.first.is_rowwise else (1,):
            for tile in self._tiles(self.first.kept[-3:], self.spare // (vectors * self.count)):
                held = sum(width for width in sorted(tile.values())[:-1] if width > 1) + vectors * self.first.is_rowwise
                if math.prod(tile.values()) * vectors * self.count + held <= self.spare:
                    yield tile | {self.first.row: vectors}

    def _tiles(self, axes: tuple[Index, ...], most: int) -> Iterator[Tile]:
        if not axes:
            yield {}
            return
        for width in range(1, min(self.sizes[axes[0]], most) + 1):
            for rest in self._tiles(axes[1:], most // width):
                yield {axes[0]: width} | rest

    def cycles(self, tile: Tile) -> float:
        """The time for one vector of rows, and one value of each summed index."""

        def total(counts: Counter[tuple[Index, ...]]) -> int:
            return sum(count * math.prod(tile.get(axis, 1) for axis in axes) for axes, count in counts.items())

        accumulators = math.prod(tile.values()) * self.count
        loads, operations = total(self.loads), total(self.operations) + accumulators
        turn = max(loads / 2, operations / 2, _LATENCY) + (loads + operations) / 10 + 0.5
        # Between tiles that are about as fast, the smaller compiles sooner and is less likely to spill.
        return turn * self.turns(tile) / tile[self.first.row] * (1 + accumulators / 200)

    def turns(self, tile: Tile) -> float:
        """How many tiles there are."""
        turns = math.prod(math.ceil(size / tile.get(axis, 1)) for axis, size in self.sizes.items())
        if self.symmetry is None:
            return turns
        size = self.sizes[self.symmetry[0]]
        tall, wide = (tile.get(axis, 1) for axis in self.symmetry)
        triangle = sum(math.ceil(min(start + tall, size) / wide) for start in range(0, size, tall))
        return turns * triangle / (math.ceil(size / tall) * math.ceil(size / wide))
