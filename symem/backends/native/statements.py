"""The one form in which a kernel sees every kind of step."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from sympy import Expr

from ...algebra.nodes import Index, Var, parts_of
from ...lower.steps import Gather, Map, Reduce, Scatter, Step
from .terms import NoNativeForm, Term, apply, term_of

# A larger formula would be slow to compile, and too deep a tree to walk.
_MOST_NODES, _MOST_ARGUMENTS = 500, 40


@dataclass(frozen=True)
class Shapes:
    """What is known of the arrays when a routine is compiled. The sizes of the plates are not."""

    sizes: dict[str, int]
    plates: tuple[str, ...]
    batched: frozenset[Var]

    def has_plate(self, var: Var) -> bool:
        """Whether the last axis is a plate."""
        return bool(var.dims) and var.dims[-1] in self.plates

    def small(self, var: Var) -> list[int]:
        """The sizes of the axes that are not plates."""
        return [self.sizes[dim] for dim in var.dims if dim not in self.plates]

    def entries(self, variables: Iterable[Var]) -> int:
        """How many numbers these arrays hold, counting one row of those that have rows."""
        return sum(math.prod(self.small(var)) for var in variables)


@dataclass(frozen=True)
class Statement:
    """For every value of every index, the value is put in the target: `how` is set, sum, max or scatter.

    `row` is the one index that runs over a plate. A kernel calls that plate's members rows, even if they are groups.
    """

    target: Term
    how: str
    value: Term
    row: Index

    @property
    def var(self) -> Var:
        """The array that is written."""
        return self.target.subject

    @property
    def loads(self) -> list[Term]:
        """The entries that are read."""
        return list(dict.fromkeys(self.value.loads + self.target.loads[:-1]))

    @property
    def kept(self) -> tuple[Index, ...]:
        """The target's indices, other than the row."""
        return tuple(axis for axis in self.target.axes if axis != self.row)

    @property
    def summed(self) -> tuple[Index, ...]:
        """The indices that the target lacks, other than the row."""
        return tuple(axis for axis in self.value.axes if axis != self.row and axis not in self.target.axes)

    @property
    def is_rowwise(self) -> bool:
        """Whether each row of the target is complete as soon as that row has been visited."""
        return self.how != "scatter" and self.target.follows(self.row)

    @property
    def is_indirect(self) -> bool:
        """Whether the data decide an address."""
        return self.how == "scatter" or any(self.indirect_positions)

    @property
    def indirect_positions(self) -> list[Term]:
        """The positions that are worked out from arrays."""
        return [at for load in [*self.loads, self.target] for at in load.arguments if at.loads]

    def value_at(self, load: Term) -> Term:
        """What a load of the target would give, for a statement that sets it."""
        return self.value.replaced(dict(zip(self.target.arguments, load.arguments, strict=True)))

    def renamed(self, positions: dict[Term, Term], row: Index) -> Statement:
        """The same statement, in other indices."""
        return replace(self, target=self.target.replaced(positions), value=self.value.replaced(positions), row=row)


def statement_of(step: Step, shapes: Shapes) -> Statement | None:
    """The step as a statement, if it runs over exactly one plate and has a native form."""
    try:
        target, how, value = _translate(step)
    except NoNativeForm:
        return None
    rows = {axis for axis in target.axes + value.axes if axis.dim in shapes.plates}
    if len(rows) != 1 or not all(_stays_inside(load, shapes) for load in target.loads + value.loads):
        return None
    if how != "scatter" and set(value.axes) <= set(target.axes):
        how = "set"
    return Statement(target, how, value, rows.pop())


def _translate(step: Step) -> tuple[Term, str, Term]:
    match step:
        case Map(target, formula) if _is_modest(formula):
            return term_of(target), "set", term_of(formula)
        case Gather(target, source):
            return term_of(target), "set", term_of(source)
        case Reduce(target, (operand,), largest):
            return term_of(target), "max" if largest else "sum", term_of(operand)
        case Reduce(target, (first, second), False):
            return term_of(target), "sum", apply("mul", term_of(first), term_of(second))
        case Scatter(target, operand):
            return term_of(target), "scatter", term_of(operand)
    raise NoNativeForm


def _is_modest(formula: Expr) -> bool:
    parts = list(islice(parts_of(formula), _MOST_NODES))
    return len(parts) < _MOST_NODES and all(len(part.args) <= _MOST_ARGUMENTS for part in parts)


def _stays_inside(load: Term, shapes: Shapes) -> bool:
    """Whether a load is safe with no check but that of the positions which it reads from arrays."""

    def size(dim: str) -> int | str:
        return dim if dim in shapes.plates else shapes.sizes[dim]

    def fits(at: Term, dim: str) -> bool:
        if at.operation == "position":
            return size(at.subject.dim) == size(dim)
        if at.operation == "number":
            return dim not in shapes.plates and 0 <= at.subject < shapes.sizes[dim]
        return at.operation == "load"

    dims = load.subject.dims
    if any(dim in shapes.plates for dim in dims[:-1]):
        return False
    return all(size(dim) != 0 and fits(at, dim) for at, dim in zip(load.arguments, dims, strict=True))
