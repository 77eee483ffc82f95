"""Write the code for terms, at the points of one tile."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from ...algebra.nodes import Index, Var
from . import elementary
from .jit import REAL, Builder, Integer, constant, integer, vector
from .memory import Memory, Place
from .terms import Term
from .tiling import LIBRARY_CALLS

Point = dict[Index, int]  # how far into the tile, along each index


def _indicator(builder: Builder, relation: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(relation, a, b), constant(a.type, 1.0), constant(a.type, 0.0))


def _select(builder: Builder, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_unordered("!=", condition, constant(condition.type, 0.0)), a, b)


def _library_call(name: str, builder: Builder, *arguments: ir.Value) -> ir.Value:
    lanes = zip(*map(builder.lanes_of, arguments), strict=True)
    return builder.joined([builder.external(name, REAL, *scalars) for scalars in lanes])


_OPERATIONS: dict[str, Callable[..., ir.Value]] = {
    "add": Builder.fadd,
    "neg": Builder.fneg,
    "mul": Builder.fmul,
    "div": Builder.fdiv,
    "fma": Builder.multiply_add,
    "abs": lambda builder, x: builder.intrinsic("fabs", x),
    "sqrt": lambda builder, x: builder.intrinsic("sqrt", x),
    "same": lambda builder, a, b: _indicator(builder, "==", a, b),
    "less": lambda builder, a, b: _indicator(builder, "<", a, b),
    "whole": lambda builder, x: _indicator(builder, "==", x, builder.intrinsic("floor", x)),
    "select": _select,
    "sign": elementary.sign,
    "exp": elementary.exp,
    "log": elementary.log,
    "logistic": elementary.logistic,
    "softplus": elementary.softplus,
    **{name: partial(_library_call, name) for name in LIBRARY_CALLS},
}


class Evaluator:
    """Writes each distinct value of a tile once. `lanes` rows are handled together, or one if it is None.

    `corner` holds the first position of the tile along each index, for the loops that are open.
    """

    def __init__(self, memory: Memory, row: Index, lanes: int | None, corner: dict[Index, Integer]) -> None:
        self.memory, self.builder = memory, memory.builder
        self.row, self.lanes, self.corner = row, lanes, corner
        self.kind = REAL if lanes is None else vector(lanes)
        self._known: dict[tuple[object, ...], ir.Value] = {}

    def value(self, term: Term, point: Point) -> ir.Value:
        """The term at a point."""
        return self._once(self._value, term, point)

    def accumulated(self, how: str, total: ir.Value, term: Term, point: Point) -> ir.Value:
        """A running sum or maximum, with the term taken in."""
        if how == "sum" and term.operation == "mul":
            a, b = (self.value(factor, point) for factor in term.arguments)
            return self.builder.multiply_add(a, b, total)
        return combined(self.builder, how, total, self.value(term, point))

    def address(self, load: Term, point: Point) -> ir.Value:
        """The address of an entry: in the block if it is on the row in hand, or else in the caller's array."""
        return self.address_in(self.memory.blocks if load.follows(self.row) else self.memory.arrays, load, point)

    def address_in(self, places: dict[Var, Place], load: Term, point: Point) -> ir.Value:
        """The address of an entry, as a constant step from the tile's corner so that the points share a register."""
        place = places[load.subject]
        steps = [point.get(at.subject, 0) if at.operation == "position" else 0 for at in load.arguments]
        corner = self._once(self._corner, load, point if any(at.loads for at in load.arguments) else {}, place)
        return self.builder.at(corner, self.builder.offset(*zip(steps, place.strides, strict=True)))

    def look_up(self, at: Term, point: Point, dim: str) -> ir.Value:
        """A position that is read from an array."""
        return self._once(self._checked, at, point, dim)

    def _once(self, write: Callable[..., ir.Value], term: Term, point: Point, *more: object) -> ir.Value:
        key = (write.__name__, term, *more, *(point.get(axis, 0) for axis in term.axes))
        if key not in self._known:
            self._known[key] = write(term, point, *more)
        return self._known[key]

    def _checked(self, at: Term, point: Point, dim: str) -> ir.Value:
        return self.memory.checked(self.value(at, point), dim)

    def _corner(self, load: Term, point: Point, place: Place) -> ir.Value:
        def start(at: Term, dim: str) -> Integer:
            if at.operation == "position":
                return self.corner[at.subject]
            return int(at.subject) if at.operation == "number" else self.look_up(at, point, dim)

        return place.entry(self.builder, list(map(start, load.arguments, load.subject.dims)))

    def _value(self, term: Term, point: Point) -> ir.Value:
        builder = self.builder
        if term.operation == "number":
            return constant(self.kind, term.subject)
        if term.operation == "position":
            at = builder.offset((self.corner[term.subject], 1), (point.get(term.subject, 0), 1))
            return self._spread(builder.sitofp(integer(at), REAL))
        if term.operation != "load":
            return _OPERATIONS[term.operation](builder, *(self.value(argument, point) for argument in term.arguments))
        if term.follows(self.row):
            return builder.read(self.address(term, point), 0, self.lanes)
        return self._spread(self.memory.get(self.address(term, point), unchanging=True))

    def _spread(self, scalar: ir.Value) -> ir.Value:
        return scalar if self.lanes is None else self.builder.splat(scalar, self.lanes)


def combined(builder: Builder, how: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """The maximum or the sum."""
    return elementary.larger(builder, a, b) if how == "max" else builder.fadd(a, b)
