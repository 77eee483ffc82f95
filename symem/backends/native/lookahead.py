"""Fetch the next block of rows from main memory, a little at a time, while the arithmetic on this one runs.

The processor does not do it unasked: a block is many short runs of memory, read in one burst.
"""

from __future__ import annotations

import math

from llvmlite import ir

from .jit import INT32, REALS, Builder, integer

_HINTS = (INT32(0), INT32(2), INT32(1))  # for reading, into the second-level cache, as data
_LEAST_SHARE = 0.08  # of the time; a shorter loop is not worth interrupting
_HEAD_START = 1.25  # makes up for those loops


def prefetch(builder: Builder, address: ir.Value) -> None:
    """Ask for a cache line."""
    builder.external("llvm.prefetch.p0", ir.VoidType(), builder.bitcast(address, REALS), *_HINTS)


class Lookahead:
    """A queue of up to `length` cache lines, to be fetched during work that takes `cycles`.

    A prefetch cannot fault, so a line may lie past the end of its array.
    """

    def __init__(self, builder: Builder, space: ir.Value, length: int, cycles: float) -> None:
        self.builder, self.length, self.cycles = builder, length, cycles
        self.queue = builder.bitcast(space, REALS.as_pointer())
        self.noted, self.fetched = builder.variable(integer(0)), builder.variable(integer(0))

    def note(self, address: ir.Value) -> None:
        """Add a line to the queue."""
        builder = self.builder
        place = builder.load(self.noted)
        builder.write(builder.bitcast(address, REALS), self.queue, place)
        builder.store(builder.add(place, integer(1)), self.noted)

    def fetch(self, cycles: float, turns: float) -> None:
        """Ask for the lines that are due in one turn of a loop, all of whose turns take `cycles`."""
        if cycles < _LEAST_SHARE * self.cycles:
            return
        builder, due = self.builder, math.ceil(self.length * cycles / self.cycles / turns * _HEAD_START)
        start = builder.load(self.fetched)
        stop = builder.least(builder.add(start, integer(due)), builder.load(self.noted))
        with builder.loop(start, stop) as place:
            prefetch(builder, builder.read(self.queue, place))
        builder.store(stop, self.fetched)
