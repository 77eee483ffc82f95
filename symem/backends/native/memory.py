"""Where a kernel's arrays are, and the code that moves a block of rows between them and its scratch space.

Every statement works on a block in the scratch space, where strides are known when compiling and levels are floats.
A short block is padded with copies of its last row, so that loops over rows need no remainder.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, islice

from llvmlite import ir

from ...algebra.nodes import Var
from .jit import BIT, INT, INTS, REAL, REALS, Builder, Integer, integer, like
from .lookahead import Lookahead
from .statements import Shapes

ITEM = 8  # bytes in a float64 or an int64
LINE = 8  # items in a cache line

# The words of an array object that numpy's C interface reads as `PyArray_DATA` and `PyArray_STRIDES`, which fixes
# their places. Asking for them in Python would double the cost of a call.
_DATA_FIELD = object.__basicsize__ // ITEM
_STRIDES_FIELD = _DATA_FIELD + 3


@dataclass(frozen=True)
class Place:
    """An array: its first element, and its stride along each axis, in elements."""

    start: ir.Value
    strides: tuple[Integer, ...]

    def entry(self, builder: Builder, positions: Sequence[Integer]) -> ir.Value:
        """The address at these positions on the leading axes."""
        return builder.at(self.start, builder.offset(*zip(positions, self.strides, strict=False)))


@dataclass(frozen=True)
class Block:
    """The rows in hand. Their `count` is a multiple of the vector width, or less than it."""

    capacity: int
    first: ir.Value
    count: ir.Value
    padded: ir.Value


def elements_of(builder: Builder, address: ir.Value, kind: ir.Type) -> ir.Value:
    """A pointer to the first element of an array, from the address of the numpy object."""
    return builder.inttoptr(builder.read(builder.inttoptr(address, INTS), _DATA_FIELD), kind)


def dense_strides(shape: Sequence[int], innermost: int = 1) -> tuple[int, ...]:
    """The strides of a contiguous array whose entries each take up `innermost` elements."""
    return tuple(math.prod(shape[axis + 1 :]) * innermost for axis in range(len(shape)))


@contextmanager
def every_entry(builder: Builder, shape: Sequence[int]) -> Iterator[list[ir.Value]]:
    """Loops over all the positions in a shape."""
    with ExitStack() as loops:
        yield [loops.enter_context(builder.loop(0, size)) for size in shape]


class Memory:
    """The places of the arrays, for one set of parameter values."""

    def __init__(self, builder: Builder, shapes: Shapes, scratch: ir.Value, counts: dict[str, ir.Value]) -> None:
        self.builder, self.shapes, self.scratch, self.counts = builder, shapes, scratch, counts
        self.arrays: dict[Var, Place] = {}  # the caller's
        self.blocks: dict[Var, Place] = {}
        self.used = 0  # elements of the scratch space
        self.in_bounds = builder.variable(BIT(1))

    def size(self, dim: str) -> Integer:
        """The size of a dim in this call."""
        return self.counts[dim] if dim in self.counts else self.shapes.sizes[dim]

    def receive(self, var: Var, address: ir.Value, batch: ir.Value) -> None:
        """Find the elements of one of the caller's arrays, from the address of the numpy object."""
        builder = self.builder
        header = builder.inttoptr(address, INTS)
        start = elements_of(builder, address, INTS if var.domain == "level" else REALS)
        in_bytes = builder.inttoptr(builder.read(header, _STRIDES_FIELD), INTS)
        strides = (builder.sdiv(builder.read(in_bytes, axis), integer(ITEM)) for axis in count())
        if var in self.shapes.batched:
            start = builder.at(start, builder.offset((batch, next(strides))))
        given = tuple(islice(strides, len(var.dims)))
        self.arrays[var] = Place(start, given if self.shapes.has_plate(var) else dense_strides(self.shapes.small(var)))

    def reserve(self, var: Var, each: int) -> Place:
        """Scratch space with `each` elements for every entry that the array has, apart from its rows."""
        return Place(self.space(self.shapes.entries([var]) * each), (*dense_strides(self.shapes.small(var), each), 1))

    def space(self, length: int) -> ir.Value:
        """Scratch space that starts on a cache line."""
        start = self.builder.at(self.scratch, self.used)
        self.used += math.ceil(length / LINE) * LINE
        return start

    def checked(self, position: ir.Value, dim: str) -> ir.Value:
        """A position that was read from an array, as an integer. One out of bounds is noted, and replaced by 0."""
        builder = self.builder
        above = builder.fcmp_ordered(">=", position, REAL(0.0))
        inside = builder.and_(above, builder.fcmp_ordered("<", position, builder.sitofp(integer(self.size(dim)), REAL)))
        builder.store(builder.and_(builder.load(self.in_bounds), inside), self.in_bounds)
        return builder.select(inside, builder.fptosi(position, INT), integer(0))

    def clear(self, var: Var) -> None:
        """Fill an output, which is contiguous, with zeros."""
        length: Integer = self.shapes.entries([var])
        if self.shapes.has_plate(var):
            length = self.builder.offset((self.size(var.dims[-1]), length))
        with self.builder.loop(0, length) as offset:
            self.put(REAL(0.0), self.arrays[var].start, offset)

    def get(
        self, pointer: ir.Value, offset: Integer = 0, lanes: int | None = None, unchanging: bool = False
    ) -> ir.Value:
        """Read floats, converting them if the array holds levels. An unchanging value may be hoisted out of loops."""
        value = self.builder.read(pointer, offset, lanes)
        if unchanging:
            value.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return self.builder.sitofp(value, like(value.type, REAL)) if pointer.type == INTS else value

    def put(self, value: ir.Value, pointer: ir.Value, offset: Integer = 0) -> None:
        """Write floats, converting them if the array holds levels."""
        converted = self.builder.fptosi(value, like(value.type, INT)) if pointer.type == INTS else value
        self.builder.write(converted, pointer, offset)

    def copy_in(self, var: Var, block: Block, lookahead: Lookahead) -> None:
        """Fill an input's block, padding included."""
        builder, stride, lines = self.builder, self.arrays[var].strides[-1], self._whole_lines(var, block)
        last = builder.sub(block.count, integer(1))
        with self._each_series(var, block) as (outside, inside):
            with builder.loop(0, lines, LINE) as row:
                lookahead.note(builder.gep(outside, [builder.add(row, block.padded)]))
                builder.write(self.get(outside, row, LINE), inside, row)
            with builder.loop(lines, block.padded) as row:
                builder.write(self.get(outside, builder.offset((builder.least(row, last), stride))), inside, row)

    def copy_out(self, var: Var, block: Block) -> None:
        """Copy an output's block, without the padding."""
        builder, stride, lines = self.builder, self.arrays[var].strides[-1], self._whole_lines(var, block)
        with self._each_series(var, block) as (outside, inside):
            with builder.loop(0, lines, LINE) as row:
                self.put(builder.read(inside, row, LINE), outside, row)
            with builder.loop(lines, block.count) as row:
                self.put(builder.read(inside, row), outside, builder.offset((row, stride)))

    def _whole_lines(self, var: Var, block: Block) -> ir.Value:
        """How many rows can be copied a cache line at a time."""
        builder = self.builder
        is_dense = builder.icmp_signed("==", self.arrays[var].strides[-1], integer(1))
        return builder.select(is_dense, builder.and_(block.count, integer(-LINE)), integer(0))

    @contextmanager
    def _each_series(self, var: Var, block: Block) -> Iterator[tuple[ir.Value, ir.Value]]:
        """For each entry of a row, where the block starts in the caller's array and in the scratch space."""
        with every_entry(self.builder, self.shapes.small(var)) as at:
            yield self.arrays[var].entry(self.builder, [*at, block.first]), self.blocks[var].entry(self.builder, at)
