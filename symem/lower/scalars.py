"""Any expression of a derivation, as steps on a tape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sympy import Add, Expr, Mul, S, exp

from ..algebra.functions import IMPOSSIBLE, log
from ..algebra.nodes import (
    First,
    Index,
    Inverse,
    Largest,
    Less,
    Level,
    LogDet,
    LogSumExp,
    Previous,
    Ref,
    Same,
    Select,
    Size,
    Total,
    Var,
    Within,
    free_indices,
    variables,
)
from ..algebra.tails import LogTail
from ..derive.derivation import Definition, Solution
from ..model.checked import Family
from .calls import lower_matrix, lower_solution, lower_tail
from .lookups import Lookups, as_table
from .sums import lower_total, with_strong_zeros
from .tape import Tape, Varies

_STORED_PLATE_LAST = ("observed", "input", "seen", "label")


class Lowering:
    """An *atom* is what an expression becomes: an operand, a number or an index.

    An array of the E-step is computed from its definition, or is an input if it has none.
    """

    def __init__(
        self, tape: Tape, definitions: Mapping[Var, Definition | Solution], families: Mapping[str, Family]
    ) -> None:
        self.tape, self.definitions, self.families = tape, definitions, families
        self.reach: dict[str, int] = {}  # for a dim, the highest position that a number names
        self.defined: dict[Var, tuple[Expr, tuple[Expr, ...]]] = {}  # an array's atom, and the indices it is at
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
            return self.value(Var("previous", "row", (dim,), "level").at(*expr.args))
        atom = self.value(expr)
        if isinstance(atom, Ref) and atom.var.domain == "level":
            return atom
        # A count that is too large has probability 0 by another term, but it must not be used to read memory.
        return self.tape.map(Select(Less(atom, self.value(Size(dim))), atom, 0), domain="level")

    def posterior_factors(self, factor: Expr, over: tuple[Index, ...]) -> list[Expr]:
        """A posterior as the factors that make it, so that a weight can join the smallest of them first."""
        item = self.definitions.get(factor.var) if isinstance(factor, Ref) else None
        if not isinstance(item, Definition) or factor.var.domain != "probability" or factor.positions[-1] not in over:
            return [factor]
        at = dict(zip(item.target.positions, factor.positions, strict=True))
        parts = [part for whole in Mul.make_args(item.value) for part in Mul.make_args(_softmax_parts(whole))]
        return [(part if isinstance(part, Ref) else self._probability(part)).xreplace(at) for part in parts]

    def _probability(self, expr: Expr) -> Ref:
        atom = self.operand(expr)
        return Var(atom.var.name, "step", atom.var.dims, "probability").at(*atom.positions)

    def _lowered(self, expr: Expr) -> Expr:
        if expr.is_number or expr == IMPOSSIBLE:
            return expr
        if isinstance(expr, Ref):
            return self._entry(expr)
        if (named := self._as_input(expr)) is not None:
            return named
        if isinstance(expr, Within):
            return self.value(expr.args[0])
        if (table := self._looked_up(expr)) is not None:
            return table
        if isinstance(expr, Total):
            return lower_total(self, expr)
        if isinstance(expr, Largest):
            body, over = expr.opened()
            atom = self.operand(body)
            return self.tape.reduce([atom], over, largest=True) if free_indices(atom) & set(over) else atom
        if isinstance(expr, LogSumExp):
            top, mass = _top_and_mass(expr)
            return self.value(top + log(mass))
        if isinstance(expr, Inverse | LogDet):
            return lower_matrix(self, expr)
        if isinstance(expr, LogTail):
            return lower_tail(self, expr)
        if isinstance(expr, exp) and (parts := _softmax_parts(expr)) != expr:
            return self.value(parts)
        if isinstance(expr, Add | Mul):
            return self._combined(expr)
        function = Same if isinstance(expr, Same) else expr.func
        return self._mapped(function(*map(self.value, expr.args)))

    def _as_input(self, expr: Expr) -> Expr | None:
        if isinstance(expr, Index):
            plate = expr.dim in self.tape.names.plates
            return Var(f"place {expr.dim}", "row", (expr.dim,), "level").at(expr) if plate else expr
        if isinstance(expr, Previous):
            dim = expr.args[0].dim
            return self.value(Var(f"place {dim}", "row", (dim,), "level").at(expr))
        if isinstance(expr, Size):
            return Var(expr.dim, "size", ()).at()
        if isinstance(expr, Level):
            return Var(expr.name, "level", (), "level").at()
        if isinstance(expr, First):
            return self.value(Var("first", "first", self.tape.names.plates[:1], "binary").at(*expr.args))
        return None

    def _mapped(self, formula: Expr) -> Expr:
        return (
            formula
            if formula.is_number or formula == IMPOSSIBLE or isinstance(formula, Ref | Index)
            else self.tape.map(formula)
        )

    def _combined(self, expr: Expr) -> Expr:
        """A sum or product, with the parts that change less often, or that are smaller, joined first."""
        args = with_strong_zeros(expr.args) if expr.is_Mul else expr.args
        groups: dict[tuple[Varies, frozenset[Index]], list[Expr]] = {}
        for arg in args:
            sign, body = arg.as_coeff_Mul() if expr.is_Add and arg.as_coeff_Mul()[0] == -1 else (S.One, arg)
            atom = sign * self.value(body)
            varies = Varies.NEVER
            for var in variables(atom):
                varies |= self.tape.varies(var)
            axes = free_indices(atom) if Varies.TILE in varies else frozenset()
            groups.setdefault((varies or Varies.THETA, axes), []).append(atom)
        if len(groups) == 1:
            return self._mapped(expr.func(*groups.popitem()[1]))
        joined = [group[0] if len(group) == 1 else self._mapped(expr.func(*group)) for group in groups.values()]
        return self._mapped(expr.func(*joined))

    def _looked_up(self, expr: Expr) -> Expr | None:
        lookups: Lookups = {}
        if all(index.dim not in self.tape.names.plates[:1] for index in free_indices(expr)):
            return None
        if any(var.role == "step" for var in variables(expr)):
            return None
        table = as_table(expr, self.tape.names.plates, lookups)
        if table is None or any(dim == self.tape.names.plates[0] for _, dim in lookups):
            return None
        return self.value(self.value(table).xreplace({index: position for (position, _), index in lookups.items()}))

    def _entry(self, ref: Ref) -> Expr:
        var, positions = ref.var, ref.positions
        if var in self.definitions:
            if var not in self.defined:
                self._define(self.definitions[var])
            atom, indices = self.defined[var]
            return self.value(atom.xreplace(dict(zip(indices, positions, strict=True))))
        dims = var.dims
        if var.role in _STORED_PLATE_LAST and dims and dims[0] in self.tape.names.plates:
            # Under a role of its own, so that its axes are not moved again.
            stored = Var(f"{var.role}:{var.name}", "row", (*dims[1:], dims[0]), var.domain)
            return self._entry(stored.at(*positions[1:], positions[0]))
        plain = Var(var.name, var.role, dims, "level" if var.domain == "level" else "real")
        at = [self.position(position, dim) for position, dim in zip(positions, dims, strict=True)]
        is_operand = all(isinstance(position, Index) for position in at) and len(set(at)) == len(at)
        return plain.at(*at) if is_operand else self.tape.gather(plain.at(*at))

    def _define(self, item: Definition | Solution) -> None:
        if isinstance(item, Definition):
            atoms = {item.target: self.value(S(item.value))}
        else:
            made = lower_solution(self, item)
            atoms = {ref: var.at(*ref.positions) for ref, var in zip(item.results, made, strict=True)}
        for ref, atom in atoms.items():
            self.defined[ref.var] = (atom, ref.positions)
            if isinstance(atom, Ref):
                self.tape.labels.setdefault(atom.var, ref.var.name)


def _top_and_mass(expr: LogSumExp) -> tuple[Expr, Expr]:
    body, over = expr.opened()
    top = Largest.over(body, *over)
    return top, Total.over(exp(Add(body, -top), evaluate=False), *over)


def _softmax_parts(expr: Expr) -> Expr:
    """exp(a - LogSumExp) as exp(a - top) / mass, which reuses the exponentials of the sum."""
    for term in Add.make_args(expr.args[0]) if isinstance(expr, exp) else ():
        if isinstance(-term, LogSumExp):
            top, mass = _top_and_mass(-term)
            return exp(expr.args[0] - term - top, evaluate=False) / mass
    return expr
