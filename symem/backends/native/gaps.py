"""The missing blocks of rows with unlike gaps, inverted in machine code for a vector of rows at a time."""

from collections.abc import Callable
from functools import cache

import numpy as np
from llvmlite import ir

from ...runtime.schema import Array
from ...runtime.solvers.gaps import GapCovariances, GapGroup
from . import elementary
from .jit import INT, INTS, REALS, Builder, constant, host_lanes, stored_function, vector
from .memory import elements_of


class NativeGapCovariances(GapCovariances):
    """Rows that share a pattern are left to BLAS."""

    def solved(self, group: GapGroup, precision: Array, shift: Array, mean: Array, volume: Array) -> Array:
        (gaps, patterns), lanes = group.cells.shape, host_lanes()
        if patterns < len(group.rows):
            return super().solved(group, precision, shift, mean, volume)
        block = np.empty((len(mean), gaps, gaps, patterns + -patterns % lanes))
        self._call(_kernel(_solving), group, block, precision, shift, mean, volume, np.empty(gaps * lanes))
        return block[..., :patterns]

    def add(self, totals: Array, group: GapGroup, block: Array, weight: Array) -> None:
        if block.shape[-1] < len(group.rows):
            super().add(totals, group, block, weight)
        else:
            assert block.base is not None  # the padded array that `solved` filled
            self._call(_kernel(_adding), group, block.base, weight, totals)

    def _call(self, kernel: Callable[..., int], group: GapGroup, block: Array, *others: Array) -> None:
        arrays = [np.ascontiguousarray(array) for array in (group.rows, group.cells, block, *others)]
        kernel(len(block), *self.shape[-2:], *group.cells.shape, block.shape[-1], *map(id, arrays))


class _Group:
    """The arguments that both kernels begin with, for one slice. `others` are their further arrays."""

    def __init__(self, count: int) -> None:
        b = self.builder = Builder(*[INT] * (9 + count))
        self.slices, self.size, self.rows, self.gaps, self.members, self.padded, *arrays = b.arguments
        self._rows, self._cells, self._block, *self.others = (
            elements_of(b, array, INTS if n < 2 else REALS) for n, array in enumerate(arrays)
        )

    def row(self, member: ir.Value) -> ir.Value:
        return self.builder.read(self._rows, member)

    def cell(self, gap: ir.Value, member: ir.Value) -> ir.Value:
        return self.builder.read(self._cells, self.builder.offset((gap, self.members), (member, 1)))

    def place(self, at: ir.Value, gap: ir.Value, member: ir.Value, width: ir.Value, last: ir.Value) -> ir.Value:
        """The offset of [slice, a missing cell, last] in an array whose last axis has this width."""
        b = self.builder
        return b.offset((b.offset((at, self.size), (self.cell(gap, member), 1)), width), (last, 1))

    def entry(self, at: ir.Value, i: ir.Value, j: ir.Value, member: ir.Value) -> ir.Value:
        """The address of block[slice, i, j, member]."""
        b = self.builder
        flat = b.offset((b.offset((at, self.gaps), (i, 1)), self.gaps), (j, 1))
        return b.at(self._block, b.offset((flat, self.padded), (member, 1)))


@cache
def _kernel(write: Callable[[], Builder]) -> Callable[..., int]:
    return stored_function(("gaps", write.__name__), write)


def _solving() -> Builder:
    """Gauss-Jordan elimination in place, which a positive definite matrix needs no pivoting for."""
    group, lanes = _Group(5), host_lanes()
    b, kind, (precision, shift, mean, volume, pulls) = group.builder, vector(lanes), group.others
    with b.loop(0, group.slices) as at, b.loop(0, group.members, lanes) as start:
        # Spare lanes repeat the last row.
        members = [b.least(b.add(start, INT(lane)), b.sub(group.members, INT(1))) for lane in range(lanes)]
        rows = [group.row(member) for member in members]

        def get(i: ir.Value, j: ir.Value) -> ir.Value:
            return b.read(group.entry(at, i, j, start), 0, lanes)

        def put(value: ir.Value, i: ir.Value, j: ir.Value) -> None:
            b.write(value, group.entry(at, i, j, start))

        def in_rows(gap: ir.Value) -> list[ir.Value]:
            return [group.place(at, gap, member, group.rows, row) for member, row in zip(members, rows, strict=True)]

        with b.loop(0, group.gaps) as i:
            b.write(b.joined([b.read(shift, place) for place in in_rows(i)]), pulls, b.mul(i, INT(lanes)))
            with b.loop(0, group.gaps) as j:
                places = [group.place(at, i, member, group.size, group.cell(j, member)) for member in members]
                put(b.joined([b.read(precision, place) for place in places]), i, j)
        log_det = b.variable(constant(kind, 0.0))
        with b.loop(0, group.gaps) as p:
            pivot = get(p, p)
            b.store(b.fadd(b.load(log_det), elementary.log(b, pivot)), log_det)
            inverse = b.fdiv(constant(kind, 1.0), pivot)
            put(constant(kind, 1.0), p, p)
            with b.loop(0, group.gaps) as j:
                put(b.fmul(get(p, j), inverse), p, j)
            with b.loop(0, group.gaps) as i, b.if_then(b.icmp_signed("!=", i, p)):
                factor = b.fneg(get(i, p))
                put(constant(kind, 0.0), i, p)
                with b.loop(0, group.gaps) as j:
                    put(b.multiply_add(factor, get(p, j), get(i, j)), i, j)
        with b.loop(0, group.gaps) as i:
            total = b.variable(constant(kind, 0.0))
            with b.loop(0, group.gaps) as j:
                b.store(b.multiply_add(get(i, j), b.read(pulls, b.mul(j, INT(lanes)), lanes), b.load(total)), total)
            for value, place in zip(b.lanes_of(b.load(total)), in_rows(i), strict=True):
                b.write(value, mean, place)
        places = [b.offset((at, group.rows), (row, 1)) for row in rows]
        before = b.joined([b.read(volume, place) for place in places])
        after = b.multiply_add(b.load(log_det), constant(kind, -0.5), before)
        for value, place in zip(b.lanes_of(after), places, strict=True):
            b.write(value, volume, place)
    b.ret(INT(0))
    return b


def _adding() -> Builder:
    group = _Group(2)
    b, (weight, totals) = group.builder, group.others
    with (
        b.loop(0, group.slices) as at,
        b.loop(0, group.gaps) as i,
        b.loop(0, group.gaps) as j,
        b.loop(0, group.members) as member,
    ):
        total = b.at(totals, group.place(at, i, member, group.size, group.cell(j, member)))
        own = b.read(weight, b.offset((at, group.rows), (group.row(member), 1)))
        b.write(b.multiply_add(own, b.read(group.entry(at, i, j, member)), b.read(total)), total)
    b.ret(INT(0))
    return b
