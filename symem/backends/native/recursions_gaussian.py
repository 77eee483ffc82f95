"""The Kalman filter and smoother, in information form, in machine code."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from llvmlite import ir

from ...runtime.solvers.gaussian import HALF_LOG_TWO_PI
from . import elementary
from .jit import INT, INTS, REAL, REALS, Builder, Integer, stored_function
from .recursions_buffers import Buffers

_MOST_UNROLLED = 3

# The address of an array's entry, from its indices.
Indexer = Callable[..., ir.Value]


@cache
def smoother_kernel(size: int) -> Callable[..., int]:
    """kernel(S, T, strides, precision, coupling, shift, mean, covariance, cross, log_volume).

    `strides` [7, 4] has those of each array in turn, in elements.
    """
    return stored_function(("smoother", size), lambda: _Smoother(size).builder)


class _Smoother:
    """Writes the kernel."""

    def __init__(self, size: int) -> None:
        b = self.builder = Builder(INT, INT, INTS, *[REALS] * 7)
        self.size, self.buffers = size, Buffers(b, size <= _MOST_UNROLLED)
        # The equations of this row and the next: [[filtered precision, C, filtered shift], [C', P, shift]].
        self.system, self.pivot_row = self._local(2 * size, 2 * size + 1), self._local(2 * size + 1)
        self.gain, self.product, self.later_covariance = (self._local(size, size) for _ in range(3))
        self.later_mean = self._local(size)
        n_slices, self.rows, strides, *arrays = b.arguments
        with b.loop(0, n_slices) as index:
            views = []
            for number, array in enumerate(arrays):
                outer, *inner = (b.read(strides, 4 * number + axis) for axis in range(4))
                views.append(self._indexer(b.at(array, b.mul(index, outer)), inner))
            self.precision, self.coupling, self.shift, self.mean, self.covariance, self.cross, self.log_volume = views
            self._filter()
            self._smooth()
        b.ret(INT(0))

    def _indexer(self, array: ir.Value, strides: Sequence[Integer]) -> Indexer:
        return lambda *indices: self.builder.at(array, self.builder.offset(*zip(indices, strides, strict=False)))

    def _local(self, *shape: int) -> Indexer:
        return self._indexer(self.buffers.new(math.prod(shape)), (*shape[1:], 1))

    def _next(self, index: Integer) -> Integer:
        """Where an entry of the next row lies in the system."""
        return self.builder.offset((index, 1), (self.size, 1))

    def _copy(self, source: ir.Value, target: ir.Value) -> None:
        self.builder.write(self.builder.read(source), target)

    def _filter(self) -> None:
        """Leave each row's mean, covariance and gain given the next row at 0. The gain waits in the next `cross`."""
        b, size, system, each = self.builder, self.size, self.system, self.buffers.each
        self._load_next(0)
        with b.loop(0, self.rows) as row:
            following = b.add(row, INT(1))
            is_last = b.icmp_signed("==", following, self.rows)
            following = b.select(is_last, INT(0), following)
            for i, j in each(size, size):
                # Reading one triangle keeps rounding from making it asymmetric.
                low, high = self._ordered(i, j)
                self._copy(system(self._next(high), self._next(low)), system(i, j))
                link = b.select(is_last, REAL(0.0), b.read(self.coupling(i, j, following)))
                b.write(link, system(i, self._next(j)))
                b.write(link, system(self._next(j), i))
            for (i,) in each(size):
                self._copy(system(self._next(i), 2 * size), system(i, 2 * size))
            self._load_next(following)
            log_volume = b.variable(REAL(size * HALF_LOG_TWO_PI))
            for (pivot,) in each(size):
                self.buffers.add_product(log_volume, elementary.log(b, self._eliminate(pivot)), REAL(-0.5))
            self._copy(log_volume, self.log_volume(row))
            for i, j in each(size, size):
                self._copy(system(*self._ordered(i, j)), self.covariance(i, j, row))
                self._copy(system(i, self._next(j)), self.cross(i, j, following))
            for (i,) in each(size):
                self._copy(system(i, 2 * size), self.mean(i, row))

    def _ordered(self, i: Integer, j: Integer) -> tuple[Integer, Integer]:
        if isinstance(i, int) and isinstance(j, int):
            return min(i, j), max(i, j)
        low = self.builder.least(i, j)
        return low, self.builder.sub(self.builder.add(i, j), low)

    def _load_next(self, row: Integer) -> None:
        for i, j in self.buffers.each(self.size, self.size):
            self._copy(self.precision(i, j, row), self.system(self._next(i), self._next(j)))
        for (i,) in self.buffers.each(self.size):
            self._copy(self.shift(i, row), self.system(self._next(i), 2 * self.size))

    def _eliminate(self, at: Integer) -> ir.Value:
        """One step of Gauss-Jordan inversion in place. Returns the pivot, which is NaN unless it is positive."""
        b, each, system, width = self.builder, self.buffers.each, self.system, 2 * self.size + 1
        pivot = b.read(system(at, at))
        pivot = b.select(b.fcmp_ordered(">", pivot, REAL(0.0)), pivot, REAL(math.nan))
        inverse = b.fdiv(REAL(1.0), pivot)
        b.write(REAL(1.0), system(at, at))
        for (j,) in each(width):
            b.write(b.fmul(b.read(system(at, j)), inverse), self.pivot_row(j))
        for (i,) in each(width - 1):
            factor = b.fneg(b.read(system(i, at)))
            b.write(REAL(-0.0), system(i, at))
            for (j,) in each(width):
                self.buffers.add_product(system(i, j), factor, b.read(self.pivot_row(j)))
        for (j,) in each(width):
            self._copy(self.pivot_row(j), system(at, j))
        return pivot

    def _smooth(self) -> None:
        """Undo the conditioning on the next row, from the end back."""
        b, size, each, add_product = self.builder, self.size, self.buffers.each, self.buffers.add_product
        with b.loop(b.sub(self.rows, INT(1)), 0, -1) as later:
            row = b.sub(later, INT(1))
            for (i,) in each(size):
                self._copy(self.mean(i, later), self.later_mean(i))
            for i, j in each(size, size):
                b.write(b.fneg(b.read(self.cross(i, j, later))), self.gain(i, j))
                b.write(REAL(0.0), self.product(i, j))
                self._copy(self.covariance(*self._ordered(i, j), later), self.later_covariance(i, j))
            for i, j, k in each(size, size, size):
                add_product(self.product(i, k), b.read(self.gain(i, j)), b.read(self.later_covariance(j, k)))
            for (i,) in each(size):
                self._add_dot(self.mean(i, row), lambda k, i=i: (self.gain(i, k), self.later_mean(k)))
            for i, j in each(size, size):
                low, high = self._ordered(i, j)
                self._add_dot(
                    self.covariance(i, j, row), lambda k, i=low, j=high: (self.product(i, k), self.gain(j, k))
                )
                self._copy(self.product(i, j), self.cross(i, j, later))

    def _add_dot(self, place: ir.Value, factors: Callable[..., tuple[ir.Value, ir.Value]]) -> None:
        total = self.builder.variable(self.builder.read(place))
        for (k,) in self.buffers.each(self.size):
            self.buffers.add_product(total, *map(self.builder.read, factors(k)))
        self._copy(total, place)
