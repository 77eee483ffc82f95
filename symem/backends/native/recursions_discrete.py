"""The scaled forward and backward recursions in machine code."""

from collections.abc import Callable
from functools import cache, reduce

from llvmlite import ir

from ...runtime.solvers.chain_blocks import TRANSITION_FLOOR
from . import elementary
from .jit import INT, REAL, REALS, Builder, Integer, constant, stored_function, vector, vectors_then_scalars
from .recursions_buffers import Buffers

_BYTE = ir.IntType(8)
_MOST_UNROLLED = 8
_STRIP = 32  # the sums of a matrix product that are held in registers at once
_DRIFT = 1e50  # how far a message's sum may stray from 1: little enough to add no underflow that matters
_TILE = 256  # rows whose exponentials are taken together, and are still in cache for the recursion


@cache
def sweeps_kernel(n_states: int, varying: bool) -> Callable[..., int]:
    """kernel(S, T, start, stop, first, entering, node, transition, evidence, states, filtered, ratio).

    The arrays are contiguous. It smooths the rows from start to stop, given `entering` [S, 2, K]: the filtered
    probabilities just before them, and the backward message at the last.
    """
    return stored_function(("sweeps", n_states, varying), lambda: _Sweeps(n_states, varying).builder)


class _Sweeps:
    """Writes the kernel. A message is a vector of at least K lanes."""

    def __init__(self, n_states: int, varying: bool) -> None:
        b = self.builder = Builder(*[INT] * 4, _BYTE.as_pointer(), *[REALS] * 7)
        buffers = self.buffers = Buffers(b, n_states <= _MOST_UNROLLED)
        # LLVM is slow to compile a long vector of any other length than a power of two.
        self.lanes = n_states if buffers.unrolled else 1 << (n_states - 1).bit_length()
        self.n_states, self.varying, self.kind = n_states, varying, vector(self.lanes)
        self.scratch, self.carried, self.scales = buffers.new(self.lanes), buffers.new(self.lanes), buffers.new(_TILE)
        # Indexed by whether they are transposed. Both are kept, so that either direction reads whole rows.
        self.links = [buffers.new(n_states * self.lanes) for _ in range(2)]
        n_slices, self.rows, self.start, self.stop, self.first, entering, node, transition, evidence, *by_state = (
            b.arguments
        )
        with b.loop(0, n_slices) as index:
            before = b.mul(index, self.rows)
            self.evidence = b.at(evidence, before)
            self.node, self.states, self.filtered, self.ratio = (
                b.at(array, b.offset((before, n_states))) for array in (node, *by_state)
            )
            self.transition = b.at(transition, b.offset((before if varying else index, n_states**2)))
            if not varying:
                self._load_links(0)
            self._forward(self._message(b.at(entering, b.offset((index, 2 * n_states)))))
            self._backward(self._message(b.at(entering, b.offset((index, 2 * n_states), (n_states, 1)))))
        b.ret(INT(0))

    def _message(self, array: ir.Value) -> ir.Value:
        for (state,) in self.buffers.each(self.n_states):
            self.builder.write(self.builder.read(array, state), self.scratch, state)
        return self.builder.read(self.scratch, 0, self.lanes)

    def _forward(self, entering: ir.Value) -> None:
        b = self.builder
        message, mass = b.variable(entering), b.variable(REAL(1.0))
        with b.loop(self.start, self.stop, _TILE) as start:
            stop = b.least(b.add(start, INT(_TILE)), self.stop)
            for row, lanes in vectors_then_scalars(b, start, stop):
                self._emissions(row, lanes)
            with b.loop(start, stop) as row:
                b.write(self._advance(message, mass, row), self.scales, b.sub(row, start))
            for row, lanes in vectors_then_scalars(b, start, stop):
                log_scale = elementary.log(b, b.read(self.scales, b.sub(row, start), lanes))
                b.write(b.fadd(b.read(self.evidence, row, lanes), log_scale), self.evidence, row)

    def _advance(self, message: ir.Value, mass: ir.Value, row: ir.Value) -> ir.Value:
        """Filter one row, and return its normaliser. `mass` holds the sum of the message.

        The message is rescaled only now and then, so that the next row need not wait for a sum and a division.
        """
        b, first, emission = self.builder, self._is_first(row), self._gather(self.ratio, row)
        joint = b.select(first, emission, b.fmul(self._carry(b.load(message), row, False), emission))
        before, total = b.select(first, REAL(1.0), b.load(mass)), self._total(joint)
        inverse = b.fdiv(REAL(1.0), total)
        filtered = self._scaled(joint, inverse)
        self._scatter(filtered, self.filtered, row)
        self._scatter(self._scaled(emission, b.fmul(before, inverse)), self.ratio, row)
        b.store(joint, message)
        b.store(total, mass)
        drifted = b.or_(b.fcmp_ordered("<", total, REAL(1 / _DRIFT)), b.fcmp_ordered(">", total, REAL(_DRIFT)))
        with b.if_then(drifted, likely=False):
            b.store(filtered, message)
            b.store(REAL(1.0), mass)
        return b.fdiv(total, before)

    def _emissions(self, row: ir.Value, lanes: int | None) -> None:
        """Put the largest node in `evidence`, and the exponentials relative to it in `ratio`."""
        b = self.builder
        top = b.variable(b.read(self.node, row, lanes))
        with b.loop(1, self.n_states) as state:
            b.store(elementary.larger(b, b.load(top), b.read(self.node, self._cell(state, row), lanes)), top)
        b.write(b.load(top), self.evidence, row)
        with b.loop(0, self.n_states) as state:
            cell = self._cell(state, row)
            b.write(elementary.exp(b, b.fsub(b.read(self.node, cell, lanes), b.load(top))), self.ratio, cell)

    def _backward(self, entering: ir.Value) -> None:
        b, ones = self.builder, constant(self.kind, 1.0)
        message = b.variable(entering)
        with b.loop(b.sub(self.stop, INT(1)), b.sub(self.start, INT(1)), -1) as row:
            states, ratio = (b.fmul(self._gather(array, row), b.load(message)) for array in (self.filtered, self.ratio))
            inverse = b.fdiv(REAL(1.0), self._total(states))  # 1, but for the rounding of a long sequence
            self._scatter(self._scaled(states, inverse), self.states, row)
            self._scatter(self._scaled(ratio, inverse), self.ratio, row)
            b.store(b.select(self._is_first(row), ones, self._carry(ratio, row, True)), message)

    def _load_links(self, row: Integer) -> None:
        b, size = self.builder, self.n_states
        for j, k in self.buffers.each(size, size):
            entry = b.offset((j, size), (k, 1))
            link = b.read(self.transition, self._cell(entry, row) if self.varying else entry)
            link = b.select(b.fcmp_ordered("<", link, REAL(TRANSITION_FLOOR)), REAL(TRANSITION_FLOOR), link)
            b.write(link, self.links[False], b.offset((j, self.lanes), (k, 1)))
            b.write(link, self.links[True], b.offset((k, self.lanes), (j, 1)))

    def _carry(self, message: ir.Value, row: ir.Value, backwards: bool) -> ir.Value:
        """The message, times the transitions into this row."""
        b, size = self.builder, self.n_states
        if self.varying:
            self._load_links(row)
        b.write(message, self.scratch)
        strip = min(self.lanes, _STRIP)

        def term(state: Integer, start: Integer) -> tuple[ir.Value, ir.Value]:
            links = b.read(self.links[backwards], b.offset((state, self.lanes), (start, 1)), strip)
            return b.splat(b.read(self.scratch, state), strip), links

        if self.buffers.unrolled:
            sums = [b.fmul(*term(state, 0)) for state in range(min(size, 2))]  # two, which halves the wait
            for state in range(2, size):
                sums[state % 2] = b.multiply_add(*term(state, 0), sums[state % 2])
            return reduce(b.fadd, sums)
        with b.loop(0, size, strip) as start:
            total = b.variable(constant(vector(strip), 0.0))
            with b.loop(0, size) as counter:
                b.store(b.multiply_add(*term(counter, start), b.load(total)), total)
            b.write(b.load(total), self.carried, start)
        return b.read(self.carried, 0, self.lanes)

    def _total(self, message: ir.Value) -> ir.Value:
        b = self.builder
        if not self.buffers.unrolled:
            b.write(message, self.scratch)
            total = b.variable(REAL(0.0))
            with b.loop(0, self.n_states) as state:
                b.store(b.fadd(b.load(total), b.read(self.scratch, state)), total)
            return b.load(total)
        terms = b.lanes_of(message)
        while len(terms) > 1:
            half = len(terms) // 2
            terms = [b.fadd(terms[at], terms[half + at]) for at in range(half)] + terms[2 * half :]
        return terms[0]

    def _scaled(self, message: ir.Value, factor: ir.Value) -> ir.Value:
        return self.builder.fmul(message, self.builder.splat(factor, self.lanes))

    def _gather(self, array: ir.Value, row: ir.Value) -> ir.Value:
        for (state,) in self.buffers.each(self.n_states):
            self.builder.write(self.builder.read(array, self._cell(state, row)), self.scratch, state)
        return self.builder.read(self.scratch, 0, self.lanes)

    def _scatter(self, message: ir.Value, array: ir.Value, row: ir.Value) -> None:
        self.builder.write(message, self.scratch)
        for (state,) in self.buffers.each(self.n_states):
            self.builder.write(self.builder.read(self.scratch, state), array, self._cell(state, row))

    def _cell(self, state: Integer, row: Integer) -> Integer:
        return self.builder.offset((state, self.rows), (row, 1))

    def _is_first(self, row: ir.Value) -> ir.Value:
        return self.builder.icmp_unsigned("!=", self.builder.load(self.builder.at(self.first, row)), _BYTE(0))
