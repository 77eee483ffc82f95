"""From an expression of the derivation to boxes: rewrite it, name its indices, and choose its shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from sympy import Expr, S

from ...algebra.functions import IMPOSSIBLE
from ...algebra.nodes import Index, Ref, Var, free_indices, fresh, parts_of
from ...derive.derivation import Derivation
from .boxes import Box, Operator, Word, row
from .contraction import NoMatrixForm
from .equations import Equations
from .glossary import Glossary
from .operators import Formulas
from .rewriting import readable
from .symbols import Letters, Symbols


class Writer:
    """Writes the expressions of one derivation."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.schema = derivation, derivation.model.schema
        self.fixes = derivation.fixes
        self.symbols = Symbols(derivation)
        self.equations = Equations(self.symbols)
        self.glossary = Glossary(self.equations)
        formulas = Formulas(self.symbols, self.glossary)
        self.form, self.atoms = formulas.form, formulas.atoms
        self._readable: dict[Expr, Expr] = {}

    def write(self, expr: Expr, letters: Letters | None = None) -> Box:
        """One expression, with all its free indices showing."""
        return self.sides(None, [expr], letters)[0]

    def entry(self, var: Var) -> Box:
        """An array's typical entry; for a vector or matrix, the whole of it."""
        return self.equation(var.at(*map(fresh, var.dims)))[0]

    def equation(self, target: Expr, *values: Expr, letters: Letters | None = None) -> list[Box]:
        """An entry and expressions at its indices, as vectors or matrices if all of them can be."""
        return self.sides(target, [target, *values], letters)

    def sides(self, target: Expr | None, exprs: Sequence[Expr], letters: Letters | None = None) -> list[Box]:
        """Expressions in the one shape that suits them all: that of the target's last axes, or of fewer."""
        return self.shaped(target, [self.readable(self.equations.expression(expr)) for expr in exprs], letters)

    def shaped(self, target: Expr | None, exprs: Sequence[Expr], letters: Letters | None = None) -> list[Box]:
        """As `sides`, for expressions that are already as they will be printed."""
        own = self.atoms.positions(target) if isinstance(target, Ref) else ()
        used = (part for expr in exprs for part in parts_of(expr) if part in free_indices(expr))
        indices = [index for index in (*own, *used) if isinstance(index, Index)]

        def along(axes: tuple[Index, ...]) -> list[Box]:
            known = self.symbols.letters((index for index in indices if index not in axes), letters)
            return [self.form(expr, known, axes) for expr in exprs]

        vector = tuple(itertools.takewhile(self.symbols.is_vector_axis, own[::-1]))[:2][::-1]
        for n in range(len(vector)):
            try:
                return along(vector[n:])
            except NoMatrixForm:
                continue
        return along(())

    def readable(self, expr: Expr) -> Expr:
        if expr not in self._readable:
            self._readable[expr] = readable(self.glossary.abbreviated(expr), self.symbols)
        return self._readable[expr]

    def remark(self, word: str, condition: Expr, letters: Letters) -> Box:
        """`if x > 0`, to stand beside a formula."""
        return row(Word(word), Operator(""), self.atoms.condition(self.readable(condition), letters))


def finite(expr: Expr) -> Expr:
    """Without the terms that only rule out impossible values."""
    return expr.xreplace({IMPOSSIBLE: S.Zero})
