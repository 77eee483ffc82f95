"""Small arrays inside a compiled recursion, written once for every size."""

from collections.abc import Iterator

from llvmlite import ir

from .jit import REAL, REALS, Builder, Integer


class Buffers:
    """Stack arrays, and loops over them. With the loops unrolled, the optimiser turns the arrays into registers."""

    def __init__(self, builder: Builder, unrolled: bool) -> None:
        self.builder, self.unrolled = builder, unrolled

    def new(self, size: int) -> ir.Value:
        """A pointer to this many float64. Unless unrolled they start at 0, which keeps padding harmless."""
        b = self.builder
        with b.goto_entry_block():
            place = b.bitcast(b.alloca(ir.ArrayType(REAL, size)), REALS)
        if self.unrolled:
            return place
        with b.loop(0, size) as at:
            b.write(REAL(0.0), place, at)
        return place

    def each(self, *sizes: int) -> Iterator[tuple[Integer, ...]]:
        """Every index of an array of this shape: one by one if unrolled, else once, as the counters of loops."""
        if not sizes:
            yield ()
        elif self.unrolled:
            yield from ((first, *rest) for first in range(sizes[0]) for rest in self.each(*sizes[1:]))
        else:
            with self.builder.loop(0, sizes[0]) as counter:
                yield from ((counter, *rest) for rest in self.each(*sizes[1:]))

    def add_product(self, place: ir.Value, a: ir.Value, b: ir.Value) -> None:
        """place += a × b."""
        self.builder.write(self.builder.multiply_add(a, b, self.builder.read(place)), place)
