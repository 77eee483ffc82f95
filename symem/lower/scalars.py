"""Any expression of a derivation, as steps on a tape."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Add, Expr, Mul, S, exp

from ..algebra.functions import IMPOSSIBLE, log
from ..algebra.markov import OfMatrix
from ..algebra.nodes import (
    Early,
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
    Size,
    Total,
    Var,
    Within,
    free_indices,
    variables,
)
from ..algebra.tails import LogMass
from ..derive.stage import Definition, Solve
from .atoms import Atoms, softmax_parts, top_and_mass
from .calls import lower_matrix, lower_solution
from .factored import on_diagonal
from .lookups import Lookups, as_table
from .masses import lower_mass
from .stability import accurate
from .sums import lower_total, with_strong_zeros
from .tape import Varies

_STORED_PLATE_LAST = ("observed", "input", "seen", "label")


class Lowering(Atoms):
    """The rule for each kind of node."""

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
            top, mass = top_and_mass(expr)
            return self.value(top + log(mass))
        if isinstance(expr, Inverse | LogDet | OfMatrix):
            return lower_matrix(self, expr)
        if isinstance(expr, LogMass):
            return lower_mass(self, expr)
        if isinstance(expr, exp) and (parts := softmax_parts(expr)) != expr:
            return self.value(parts)
        if (better := accurate(expr)) != expr:
            return self.value(better)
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
        if isinstance(expr, Early):
            _, row, count = expr.args
            return self.value(Less(Var("elapsed", "row", (row.dim,)).at(row), count))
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
        if (diagonal := on_diagonal(self, ref)) is not None:
            return diagonal
        if var in self.definitions:
            if var not in self.defined:
                for needed in self._in_order(var):
                    self._define(self.definitions[needed])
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

    def _in_order(self, var: Var) -> Iterator[Var]:
        """An array of the E-step after those that it reads, so that a long run of stages needs no deep recursion."""
        waiting = [var]
        while waiting:
            item = self.definitions[waiting[-1]]
            read = variables(S(item.value)) if isinstance(item, Definition) else frozenset()
            if needed := [one for one in read if one in self.definitions and one not in self.defined]:
                waiting.append(min(needed, key=str))
            elif (ready := waiting.pop()) not in self.defined:
                yield ready

    def _define(self, item: Definition | Solve) -> None:
        if isinstance(item, Definition):
            atoms = {item.target: self.value(S(item.value))}
        else:
            made = lower_solution(self, item)
            atoms = {ref: var.at(*ref.positions) for ref, var in zip(item.results, made, strict=True)}
        for ref, atom in atoms.items():
            self.defined[ref.var] = (atom, ref.positions)
            if isinstance(atom, Ref):
                self.tape.labels.setdefault(atom.var, ref.var.name)
