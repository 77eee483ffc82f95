"""One fused pass over a plate: the machine code, and the Python that calls it.

The code takes one array of words: the address of the scratch space, the number of parameter sets, the size of each
plate, and then the address of each input and output array object.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np
from llvmlite import ir

from ...algebra.nodes import Var
from ...runtime.arrays.sharing import large_empty, side_by_side
from ...runtime.schema import Array
from . import jit
from .jit import INT, INTS, REALS, Builder, compile_function, integer
from .lookahead import Lookahead
from .memory import ITEM, LINE, Block, Memory
from .nests import writer_for
from .plan import plan
from .statements import Shapes, Statement
from .tiling import MOST_VECTORS

# (rows in a block, the most bytes that it may then take), in order of preference.
_BLOCK_SIZES = ((256, 32 << 10), (128, 256 << 10), (64, 2 << 20), (32, 8 << 20))
_PIECE_ROWS = 1 << 16


@dataclass(frozen=True)
class _Layout:
    """The shape and type of one of a kernel's arrays."""

    batched: bool
    small: tuple[int, ...]
    plate: str | None
    dtype: np.dtype

    @classmethod
    def of(cls, var: Var, shapes: Shapes) -> _Layout:
        plate = var.dims[-1] if shapes.has_plate(var) else None
        dtype = np.dtype(np.int64 if var.domain == "level" else np.float64)
        return cls(var in shapes.batched, tuple(shapes.small(var)), plate, dtype)

    def shape(self, batch: int, sizes: dict[str, int]) -> tuple[int, ...]:
        shape = self.small if self.plate is None else (*self.small, sizes[self.plate])
        return (batch, *shape) if self.batched else shape

    def readable(self, value: Array, batch: int, sizes: dict[str, int]) -> Array:
        """The input, with the type, shape and alignment that the machine code assumes and does not check."""
        array, shape = np.asarray(value, self.dtype), self.shape(batch, sizes)
        if array.shape != shape:
            array = np.broadcast_to(array, shape)
        flags = array.flags
        return array if flags.aligned and (self.plate or flags.c_contiguous) else array.copy()


@dataclass(frozen=True)
class PreparedCall:
    """A kernel's address and its words, for other machine code to call, and what must live as long."""

    function: int
    words: Array
    arrays: list[Array]


class Kernel:
    """Statements over one plate, as `kernel(sizes, *inputs) -> outputs`."""

    def __init__(
        self, statements: Sequence[Statement], inputs: Sequence[Var], outputs: Sequence[Var], shapes: Shapes
    ) -> None:
        self._inputs = [_Layout.of(var, shapes) for var in inputs]
        self._outputs = [_Layout.of(var, shapes) for var in outputs]
        self._batched = [place for place, layout in enumerate(self._inputs) if layout.batched]
        self._rows = statements[0].row.dim
        plates = [self._rows, *(layout.plate for layout in self._inputs + self._outputs)]
        self._plates = [plate for plate in dict.fromkeys(plates) if plate]
        self._divisible = len(self._plates) == 1 and all(_keeps_to_its_row(s, shapes) for s in statements)
        self._words = f"{2 + len(self._plates) + len(inputs) + len(outputs)}Q"
        builder = Builder(INTS)
        self._scratch_length = _write(builder, statements, inputs, outputs, self._plates, shapes) + LINE
        self._code = compile_function(builder)
        self._idle: list[tuple[Array, int]] = []  # scratch spaces that no thread is using, with their addresses

    def __call__(self, sizes: dict[str, int], *inputs: Array) -> tuple[Array, ...]:
        batch, arrays = self._readable(sizes, inputs)
        outputs = [large_empty(layout.shape(batch, sizes), layout.dtype) for layout in self._outputs]
        counts = [sizes[plate] for plate in self._plates]
        if self._divisible and counts[0] > 2 * _PIECE_ROWS:
            return self._in_pieces(batch, counts[0], arrays, outputs)
        return self._run(batch, counts, arrays, outputs)

    def output_shapes(self, sizes: dict[str, int], batch: int = 1) -> list[tuple[int, ...]]:
        return [layout.shape(batch, sizes) for layout in self._outputs]

    def prepared(self, sizes: dict[str, int], inputs: Sequence[Array], outputs: list[Array]) -> PreparedCall:
        """A call that writes to these arrays. An input that is to change must already have the kernel's layout."""
        (batch, arrays), (space, address) = self._readable(sizes, inputs), self._new_scratch()
        words = [address, batch, *(sizes[plate] for plate in self._plates), *map(id, arrays + outputs)]
        return PreparedCall(self._code.address, np.array(words, np.uint64), [space, *arrays, *outputs])

    def _readable(self, sizes: dict[str, int], inputs: Sequence[Array]) -> tuple[int, list[Array]]:
        batch = max([len(inputs[place]) for place in self._batched], default=1)
        return batch, [layout.readable(value, batch, sizes) for layout, value in zip(self._inputs, inputs, strict=True)]

    def _in_pieces(self, batch: int, rows: int, arrays: list[Array], outputs: list[Array]) -> tuple[Array, ...]:
        """A long tile, which a sequence makes, is shared among threads."""
        written = list(zip(self._outputs, outputs, strict=True))

        def on_piece(start: int) -> tuple[Array, ...]:
            span = slice(start, min(start + _PIECE_ROWS, rows))
            reads = [a[..., span] if layout.plate else a for layout, a in zip(self._inputs, arrays, strict=True)]
            writes = [a[..., span] if layout.plate else a.copy() for layout, a in written]
            return self._run(batch, [span.stop - start], reads, writes)

        pieces = zip(*side_by_side(on_piece, range(0, rows, _PIECE_ROWS)), strict=True)
        results = zip(self._outputs, outputs, pieces, strict=True)
        return tuple(whole if layout.plate else np.sum(parts, axis=0) for layout, whole, parts in results)

    def _run(self, batch: int, counts: list[int], arrays: list[Array], outputs: list[Array]) -> tuple[Array, ...]:
        scratch = self._borrow_scratch()
        words = struct.pack(self._words, scratch[1], batch, *counts, *map(id, arrays), *map(id, outputs))
        # The code reads position 0 in place of one that is out of bounds, so an empty plate must not reach it.
        in_bounds = (all(counts) or not counts[0]) and self._code(words)
        self._idle.append(scratch)
        if not in_bounds:
            raise IndexError("an array of levels holds a position outside its dim")
        return tuple(outputs)

    def _borrow_scratch(self) -> tuple[Array, int]:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_scratch()

    def _new_scratch(self) -> tuple[Array, int]:
        space = np.empty(self._scratch_length)
        return space, space.ctypes.data + -space.ctypes.data % (LINE * ITEM)


def _keeps_to_its_row(statement: Statement, shapes: Shapes) -> bool:
    """Whether it can be run on any pieces of the rows, with their totals added up."""
    local = all(load.follows(statement.row) for load in statement.loads if shapes.has_plate(load.subject))
    return local and (statement.is_rowwise or (statement.how == "sum" and not shapes.has_plate(statement.var)))


def _write(
    builder: Builder,
    statements: Sequence[Statement],
    inputs: Sequence[Var],
    outputs: Sequence[Var],
    plates: list[str],
    shapes: Shapes,
) -> int:
    """Write the function, which returns whether every position was in bounds. Returns the scratch space it needs."""
    nests, lanes = plan(statements, outputs, shapes), jit.host_lanes()
    remaining = [statement for nest in nests for statement in nest.statements]
    stored = [statement.var for statement in remaining if statement.is_rowwise]
    read = dict.fromkeys(load.subject for s in remaining for load in s.loads if load.follows(s.row))
    copied = [var for var in read if var not in stored]
    rows = _rows_in_block(shapes.entries(copied + stored), lanes)
    lines = shapes.entries(copied) * rows // LINE

    words = (builder.read(builder.arguments[0], place) for place in count())
    scratch, batches = builder.inttoptr(next(words), REALS), next(words)
    memory = Memory(builder, shapes, scratch, {plate: next(words) for plate in plates})
    # The extra line stops the series of a block from all falling in the same cache sets.
    memory.blocks |= {var: memory.reserve(var, rows + LINE) for var in copied + stored}
    writers = [writer_for(nest, memory, lanes) for nest in nests]
    with builder.loop(0, batches) as batch:
        for var in [*inputs, *outputs]:
            memory.receive(var, next(words), batch)
        for writer in writers:
            writer.start()
        with _blocks(builder, memory.counts[plates[0]], rows, lanes) as block:
            lookahead = Lookahead(builder, memory.space(lines), lines, sum(nest.cycles for nest in nests))
            for var in copied:
                memory.copy_in(var, block, lookahead)
            for writer in writers:
                writer.block(block, lookahead)
            for var in filter(stored.__contains__, outputs):
                memory.copy_out(var, block)
        for writer in writers:
            writer.finish()
    builder.ret(builder.zext(builder.load(memory.in_bounds), INT))
    return memory.used


def _rows_in_block(entries: int, lanes: int) -> int:
    fitting = (rows for rows, most in _BLOCK_SIZES if rows * entries * ITEM <= most)
    return next(fitting, lanes * MOST_VECTORS)


@contextmanager
def _blocks(builder: Builder, total: ir.Value, rows: int, lanes: int) -> Iterator[Block]:
    """Blocks of whole vectors, and then one for the rows that are left over, if there are any."""
    whole = builder.and_(total, integer(-lanes))
    ragged = builder.icmp_signed("!=", whole, total)
    stop = builder.add(whole, builder.select(ragged, integer(rows), integer(0)))
    with builder.loop(0, stop, rows) as start:
        first = builder.least(start, whole)
        length = builder.least(builder.sub(whole, first), rows)
        length = builder.select(builder.icmp_signed("<", start, whole), length, builder.sub(total, whole))
        turn = lanes * MOST_VECTORS
        yield Block(rows, first, length, builder.and_(builder.add(length, integer(turn - 1)), integer(-turn)))
