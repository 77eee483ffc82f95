"""What the rules of lowering share: the tape, and the array that each expression has become."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from sympy import Add, Expr, Mul, S, exp

from ..algebra.nodes import (
    Index,
    Largest,
    Less,
    LogSumExp,
    Previous,
    Ref,
    Select,
    Size,
    Total,
    Var,
    lag_of,
)
from ..derive.stage import Definition, Solve
from ..model.checked import Family
from .tape import Tape


class Atoms(ABC):
    """An *atom* is what an expression becomes: an operand, a number or an index.

    An array of the E-step is computed from its definition, or is an input if it has none.
    """

    def __init__(
        self, tape: Tape, definitions: Mapping[Var, Definition | Solve], families: Mapping[str, Family]
    ) -> None:
        self.tape, self.definitions, self.families = tape, definitions, families
        self.reach: dict[str, int] = {}  # for a dim, the highest position that a number names
        self.defined: dict[Var, tuple[Expr, tuple[Expr, ...]]] = {}  # an array's atom, and the indices it is at
        # For a matrix, its inverse and log-determinant, and the indices before and after its own.
        self.inverses: dict[Expr, tuple[Var, Var, Sequence[Index], Sequence[Index]]] = {}
        self._atoms: dict[Expr, Expr] = {}

    def value(self, expr: Expr) -> Expr:
        """The atom of an expression."""
        if expr not in self._atoms:
            self._atoms[expr] = self._lowered(expr)
        return self._atoms[expr]

    def operand(self, expr: Expr) -> Ref:
        """Its atom, as an array of floats."""
        atom = self.value(expr)
        return atom if isinstance(atom, Ref) and atom.var.domain != "level" else self.tape.map(atom)

    def array(self, expr: Expr, axes: Sequence[Index]) -> Var:
        """Its value, as an array with exactly these axes."""
        return self.tape.array(self.value(S(expr)), axes)

    def position(self, expr: Expr, dim: str) -> Expr:
        """A position on an axis of this dim: an index, an integer, or an array of integers that are all in range."""
        if expr.is_Integer:
            self.reach[dim] = max(self.reach.get(dim, 0), int(expr))
        if isinstance(expr, Index) or expr.is_Integer:
            return expr
        if isinstance(expr, Previous):
            atom = self.value(Var("previous", "row", (dim,), "level").at(expr.args[0]))
            back = lag_of(expr) - 1
            return self.tape.map(Select(Less(atom, back), 0, atom - back), domain="level") if back else atom
        atom = self.value(expr)
        if isinstance(atom, Ref) and atom.var.domain == "level":
            return atom
        # Off its axis, a position is masked by a guard or has probability 0, but it must not be used to read memory.
        inside = Select(Less(atom, self.value(Size(dim))), Select(Less(atom, 0), 0, atom), 0)
        return self.tape.map(inside, domain="level")

    def posterior_factors(self, factor: Expr, over: tuple[Index, ...]) -> list[Expr]:
        """A posterior as the factors that make it, so that a weight can join the smallest of them first."""
        item = self.definitions.get(factor.var) if isinstance(factor, Ref) else None
        if not isinstance(item, Definition) or factor.var.domain != "probability" or factor.positions[-1] not in over:
            return [factor]
        at = dict(zip(item.target.positions, factor.positions, strict=True))
        parts = [part for whole in Mul.make_args(item.value) for part in Mul.make_args(softmax_parts(whole))]
        return [(part if isinstance(part, Ref) else self._probability(part)).xreplace(at) for part in parts]

    def _probability(self, expr: Expr) -> Ref:
        atom = self.operand(expr)
        return Var(atom.var.name, "step", atom.var.dims, "probability").at(*atom.positions)

    @abstractmethod
    def _lowered(self, expr: Expr) -> Expr:
        """The atom of an expression that has none yet."""


def top_and_mass(expr: LogSumExp) -> tuple[Expr, Expr]:
    """m = max a and Σ exp(a − m), so that LogSumExp(a) = m + log Σ exp(a − m)."""
    body, over = expr.opened()
    top = Largest.over(body, *over)
    return top, Total.over(exp(Add(body, -top), evaluate=False), *over)


def softmax_parts(expr: Expr) -> Expr:
    """exp(a - LogSumExp) as exp(a - top) / mass, which reuses the exponentials of the sum."""
    for term in Add.make_args(expr.args[0]) if isinstance(expr, exp) else ():
        if isinstance(-term, LogSumExp):
            top, mass = top_and_mass(-term)
            return exp(expr.args[0] - term - top, evaluate=False) / mass
    return expr
