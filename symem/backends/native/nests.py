"""Write the three kinds of loop nest: within rows, across rows, and through addresses that the data decide."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from itertools import product

from llvmlite import ir

from ...algebra.nodes import Index
from . import elementary
from .arithmetic import Evaluator, Point, combined
from .jit import BIT, INT, Integer, constant, vector
from .lookahead import Lookahead, prefetch
from .memory import Block, Memory, Place, every_entry
from .statements import Statement
from .terms import Term
from .tiling import Nest

_MOST_VECTOR_TOTALS = 4096  # beyond this many entries, a vector for each would crowd the second-level cache
_CACHED_ENTRIES = 1 << 20

_NOTHING_YET = {"sum": 0.0, "max": -math.inf}


class NestWriter:
    """The code of one nest. `block` is written inside the loop over blocks, and `start` and `finish` around it."""

    def __init__(self, nest: Nest, memory: Memory, lanes: int) -> None:
        self.nest, self.memory, self.builder, self.lanes = nest, memory, memory.builder, lanes
        self.first = nest.statements[0]
        self.corner: dict[Index, Integer] = {}
        self.unseen: dict[Index, Integer] = {}  # the first position that no earlier tile has covered

    def start(self) -> None:
        """Write what comes before the first block."""

    def block(self, block: Block, lookahead: Lookahead) -> None:
        """Write the work on one block."""
        raise NotImplementedError

    def finish(self) -> None:
        """Write what comes after the last block."""

    @contextmanager
    def tiles(self, axes: Sequence[Index]) -> Iterator[None]:
        """Loops over the tiles. The last on an axis steps back to end at the edge, so every tile has the same code."""
        with ExitStack() as loops:
            for axis in axes:
                size, width = self.memory.shapes.sizes[axis.dim], self.nest.tile.get(axis, 1)
                start = 0 if width == size else loops.enter_context(self.builder.loop(0, self._stop(axis), width))
                self.corner[axis] = self.builder.least(start, size - width) if size % width else start
                if size % width:
                    self.unseen[axis] = start
            yield

    def _stop(self, axis: Index) -> Integer:
        other = next((outer for outer, inner in self.nest.triangles if inner == axis), None)
        if other is not None:
            return self.builder.offset((self.corner[other], 1), (self.nest.tile.get(other, 1), 1))
        return self.memory.shapes.sizes[axis.dim]

    def points(self, axes: Sequence[Index]) -> list[Point]:
        """The points of a tile, the narrowest axis fastest, so that few operands are held at a time."""
        axes = sorted(axes, key=lambda axis: -self.nest.tile.get(axis, 1))
        steps = product(*(range(self.nest.tile.get(axis, 1)) for axis in axes))
        return [dict(zip(axes, step, strict=True)) for step in steps]

    @contextmanager
    def rows(self, stop: ir.Value, lanes: int | None) -> Iterator[None]:
        """The loop over the rows of a block."""
        with self.builder.loop(0, stop, lanes or 1) as self.corner[self.first.row]:
            yield

    def evaluator(self, lanes: int | None) -> Evaluator:
        """A new evaluator, for use inside the loops that are open."""
        return Evaluator(self.memory, self.first.row, lanes, self.corner)


class WithinRows(NestWriter):
    """A formula, or a sum or maximum over small axes, for vectors of rows."""

    def block(self, block: Block, lookahead: Lookahead) -> None:
        lanes = self.lanes * self.nest.tile[self.first.row]
        points = self.points(self.first.kept)
        with self.tiles(self.first.kept), self.rows(block.padded, lanes):
            lookahead.fetch(self.nest.cycles, self.nest.turns * block.capacity / lanes)
            evaluator = self.evaluator(lanes)
            if self.first.how == "set":
                values = [evaluator.value(self.first.value, point) for point in points]
            else:
                values = self._reduced(points, lanes)
            for point, value in zip(points, values, strict=True):
                self.builder.write(value, evaluator.address(self.first.target, point))

    def _reduced(self, points: list[Point], lanes: int) -> list[ir.Value]:
        builder, how = self.builder, self.first.how
        totals = [builder.variable(constant(vector(lanes), _NOTHING_YET[how])) for _ in points]
        with self.tiles(self.first.summed):
            evaluator = self.evaluator(lanes)
            for inner in self.points(self.first.summed):
                for point, total in zip(points, totals, strict=True):
                    builder.store(
                        evaluator.accumulated(how, builder.load(total), self.first.value, point | inner), total
                    )
        return [builder.load(total) for total in totals]


class AcrossRows(NestWriter):
    """Sums or maxima over the rows. Each lane has its own total until the end, unless there are very many entries."""

    def __init__(self, nest: Nest, memory: Memory, lanes: int) -> None:
        super().__init__(nest, memory, lanes)
        self.entries = memory.shapes.entries([self.first.var])
        self.width = lanes if self.entries <= _MOST_VECTOR_TOTALS else 1
        places = {statement.var: memory.reserve(statement.var, self.width) for statement in nest.statements}
        self.places = {var: Place(place.start, place.strides[:-1]) for var, place in places.items()}

    def start(self) -> None:
        with self.builder.loop(0, self.entries * self.width, self.width) as offset:
            for statement in self.nest.statements:
                nothing = constant(vector(self.width), _NOTHING_YET[statement.how])
                self.builder.write(nothing, self.places[statement.var].start, offset)

    def block(self, block: Block, lookahead: Lookahead) -> None:
        builder, kind = self.builder, vector(self.lanes)
        work = list(product(self.points(self.first.kept), self.nest.statements))
        with self.tiles(self.first.kept):
            lookahead.fetch(self.nest.cycles, self.nest.turns)
            totals = [builder.variable(constant(kind, _NOTHING_YET[statement.how])) for _, statement in work]
            with self.tiles(self.first.summed), self.rows(block.count, self.lanes):
                evaluator = self.evaluator(self.lanes)
                for (point, statement), total in zip(work, totals, strict=True):
                    builder.store(
                        evaluator.accumulated(statement.how, builder.load(total), statement.value, point), total
                    )
            if self.nest.logged:
                self._add_logs(totals[0], *self.nest.logged, block)
            evaluator = self.evaluator(self.lanes)
            lane_numbers = ir.Constant(vector(self.lanes, INT), list(range(self.lanes)))
            real = builder.icmp_signed("<", lane_numbers, builder.splat(block.count, self.lanes))
            for (point, statement), total in zip(work, totals, strict=True):
                # Only a block shorter than a vector has padding here, so it is enough to drop whole lanes.
                value = builder.select(real, builder.load(total), constant(kind, _NOTHING_YET[statement.how]))
                self._hand_in(statement, point, value, evaluator.address_in(self.places, statement.target, point))

    def _add_logs(self, total: ir.Value, weight: Term, mass: Term, block: Block) -> None:
        """Σ w log m as w log Π m in each lane, unless the weights differ or the product could leave the floats."""
        builder, lanes, kind = self.builder, self.lanes, vector(self.lanes)
        bound = 2.0 ** (1000 * lanes // block.capacity)
        self.corner[self.first.row] = 0
        usual = self.evaluator(lanes).value(weight, {})
        product, fits = builder.variable(constant(kind, 1.0)), builder.variable(constant(vector(lanes, BIT), 1))
        with self.rows(block.count, lanes):
            w, m = (self.evaluator(lanes).value(term, {}) for term in (weight, mass))
            builder.store(builder.fmul(builder.load(product), m), product)
            for test in (("==", w, usual), ("<", m, constant(kind, bound)), (">", m, constant(kind, 1 / bound))):
                builder.store(builder.and_(builder.load(fits), builder.fcmp_ordered(*test)), fits)

        def add(w: ir.Value, m: ir.Value) -> None:
            builder.store(builder.multiply_add(w, elementary.log(builder, m), builder.load(total)), total)

        bits = builder.bitcast(builder.load(fits), ir.IntType(lanes))
        with builder.if_else(builder.icmp_signed("==", bits, bits.type(-1))) as (together, one_by_one):
            with together:
                add(usual, builder.load(product))
            with one_by_one, self.rows(block.count, lanes):
                add(*(self.evaluator(lanes).value(term, {}) for term in (weight, mass)))

    def _hand_in(self, statement: Statement, point: Point, value: ir.Value, address: ir.Value) -> None:
        """Add a block's total to the running one, unless an overlapping tile has done so."""
        builder = self.builder
        for axis, unseen in self.unseen.items():
            if point[axis] < -self.memory.shapes.sizes[axis.dim] % self.nest.tile[axis]:
                at = builder.offset((self.corner[axis], 1), (point[axis], 1))
                seen = builder.icmp_signed("<", at, unseen)
                value = builder.select(seen, constant(value.type, _NOTHING_YET[statement.how]), value)
        if self.width == 1:
            value = builder.joined([self._across_lanes(statement, value)])
        builder.write(combined(builder, statement.how, builder.read(address, 0, self.width), value), address)

    def _across_lanes(self, statement: Statement, value: ir.Value) -> ir.Value:
        return reduce(partial(combined, self.builder, statement.how), self.builder.lanes_of(value))

    def finish(self) -> None:
        builder = self.builder
        with every_entry(builder, self.memory.shapes.small(self.first.var)) as at:
            source = dict(zip(self.first.kept, at, strict=True))
            if self.nest.symmetry:
                a, b = (source[axis] for axis in self.nest.symmetry)
                low = builder.least(a, b)
                source |= zip(self.nest.symmetry, (builder.sub(builder.add(a, b), low), low), strict=True)
            for statement in self.nest.statements:
                totals = builder.read(self.places[statement.var].entry(builder, [*source.values()]), 0, self.width)
                target = self.memory.arrays[statement.var].entry(builder, at)
                self.memory.put(self._across_lanes(statement, totals), target)


class Indirect(NestWriter):
    """A gather or a scatter, one row at a time."""

    def start(self) -> None:
        if self.first.how == "scatter":
            self.memory.clear(self.first.var)

    def block(self, block: Block, lookahead: Lookahead) -> None:
        statement, arrays = self.first, self.memory.arrays
        # The processor looks only a few entries ahead of a load that misses the cache, but a prefetch never waits.
        if far := [load for load in (*statement.loads, statement.target) if self._is_far(load)]:
            for evaluator, point in self._entries(block):
                for load in far:
                    prefetch(self.builder, evaluator.address_in(arrays, load, point))
        for evaluator, point in self._entries(block):
            value = evaluator.value(statement.value, point)
            if statement.how == "scatter":
                self._add(value, evaluator.address_in(arrays, statement.target, point), block)
            else:
                self.builder.write(value, evaluator.address(statement.target, point))

    def _entries(self, block: Block) -> Iterator[tuple[Evaluator, Point]]:
        """Opens the loops, and gives each point of a tile inside them."""
        axes = self.first.kept + self.first.summed
        with self.rows(block.count if self.first.how == "scatter" else block.padded, None):
            evaluator = self.evaluator(None)
            self._look_up_early(evaluator)
            with self.tiles(axes):
                yield from ((evaluator, point) for point in self.points(axes))

    def _is_far(self, load: Term) -> bool:
        """Whether the data choose this entry from a table that is too large for the cache."""
        shapes, is_chosen = self.memory.shapes, any(at.loads for at in load.arguments)
        return is_chosen and not shapes.has_plate(load.subject) and shapes.entries([load.subject]) > _CACHED_ENTRIES

    def _look_up_early(self, evaluator: Evaluator) -> None:
        """Check the positions that depend only on the row before the inner loops."""
        for load in [*self.first.loads, self.first.target]:
            for at, dim in zip(load.arguments, load.subject.dims, strict=True):
                if at.loads and at.axes == (self.first.row,):
                    evaluator.look_up(at, {}, dim)

    def _add(self, value: ir.Value, address: ir.Value, block: Block) -> None:
        if self.first.target.follows(self.first.row):
            address = self.builder.at(address, block.first)
        self.memory.put(self.builder.fadd(self.memory.get(address), value), address)


def writer_for(nest: Nest, memory: Memory, lanes: int) -> NestWriter:
    """The writer that suits a nest."""
    first = nest.statements[0]
    return (Indirect if first.is_indirect else WithinRows if first.is_rowwise else AcrossRows)(nest, memory, lanes)
