"""Splitting formulas into the sums that a pass accumulates and the arithmetic that follows it.

A sum that holds parameters which move during the M-step is expanded about their values in the pass, θ = pivot + shift.
That keeps x - μ whole, takes one pass, and is exact for polynomials.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from sympy import Add, Expr, Mul, S

from ..algebra.calculus import degree, tangent
from ..algebra.nodes import Index, Ref, Total, Var, free_indices, has_role, map_arguments, total, variables
from ..algebra.products import Kronecker, Product, contracted, monomials, products, pulled_apart
from .lookups import TILED, Lookups, as_table, varies_by_row
from .tape import Names

_HIGHEST_DEGREE = 4


class Inseparable(Exception):
    """A sum must be taken again for each value of the moving parameters."""


@dataclass(frozen=True)
class Statistic:
    """An array for a pass to compute. Unless it is `summed`, every tile gives the same."""

    target: Ref
    value: Expr
    summed: bool


class Statistics:
    """The statistics that some formulas need, each listed once."""

    def __init__(self, names: Names, prefix: str) -> None:
        self._names, self._prefix = names, prefix
        self._found: dict[Expr, Statistic] = {}

    def copy(self) -> Statistics:
        other = Statistics(self._names, self._prefix)
        other._found = dict(self._found)
        return other

    @property
    def listed(self) -> list[Statistic]:
        return list(self._found.values())

    def extracted(self, expr: Expr, moving: Collection[Var] | None = None) -> Expr:
        """A formula in parameters, shifts and statistics. With no `moving`, its sums are taken as they stand."""
        if not has_role(expr, *TILED):
            return expr
        if isinstance(expr, Ref):
            return self._statistic(expr, summed=False)
        if not isinstance(expr, Total) or all(index.dim not in self._names.plates for index in expr.args[1:]):
            return map_arguments(expr, lambda part: self.extracted(part, moving))
        if moving is None:
            return self._statistic(expr)
        return Add(*(self._separated(part, moving) for term in monomials(expr) for part in _opened(term, moving)))

    def _separated(self, term: Product, moving: Collection[Var]) -> Expr:
        plates = self._names.plates + self._names.lists
        lookups: Lookups = {}
        outside, inside, expanded = [], [], []
        for factor in term.factors:
            if not varies_by_row(factor, plates):
                outside.append(factor)
            elif variables(factor).isdisjoint(moving):
                inside.append(factor)
            elif (table := as_table(factor, plates, lookups)) is not None:
                outside.append(table)
            else:
                expanded.append(_about_pivot(factor, moving))
        sums = []
        for product in products(Mul(*expanded), lambda part: has_role(part, "shift")):
            shifts, rest = product.split(lambda factor: has_role(factor, "shift"))
            found = dict(lookups)
            tables = [as_table(shift, plates, found) if varies_by_row(shift, plates) else shift for shift in shifts]
            if None in tables:
                raise Inseparable
            deltas = [Kronecker(index, position) for (position, _), index in found.items()]
            over = (*term.over, *product.over, *found.values())
            front = Mul(term.coefficient, product.coefficient, *outside, *tables)
            shared = tuple(index for index in over if index in free_indices(front))
            body = Product(S.One, (*inside, *rest, *deltas), tuple(index for index in over if index not in shared))
            sums.append(total(front * self._statistic(contracted(body).expr), *shared))
        return Add(*sums)

    def _statistic(self, value: Expr, summed: bool = True) -> Expr:
        if not has_role(value, *TILED):
            return value
        coefficient, value = value.as_coeff_Mul()
        axes: tuple[Index, ...] = self._names.ordered(free_indices(value))
        renaming = self._names.standard(axes)
        key = value.xreplace(renaming)
        if key not in self._found:
            var = Var(f"{self._prefix}{len(self._found)}", "statistic", tuple(axis.dim for axis in axes))
            self._found[key] = Statistic(var.at(*renaming.values()), key, summed)
        return coefficient * self._found[key].target.var.at(*axes)


def _opened(term: Product, moving: Collection[Var]) -> list[Product]:
    """Multiply out until each non-polynomial function of the moving parameters is a factor of its own."""

    def holds(part: Expr) -> bool:
        return not variables(part).isdisjoint(moving)

    body = pulled_apart(Mul(*term.factors), holds)
    opened = products(body, lambda part: degree(part, moving) == math.inf and has_role(part, *TILED))
    return [contracted(Product(term.coefficient, (), term.over) * product) for product in opened]


def _about_pivot(factor: Expr, moving: Collection[Var]) -> Expr:
    order = degree(factor, moving)
    if order > _HIGHEST_DEGREE:
        raise Inseparable
    terms = [factor]
    for n in range(1, int(order) + 1):
        terms.append(
            tangent(terms[-1], moving, lambda ref: Var(ref.var.name, "shift", ref.var.dims).at(*ref.positions)) / n
        )
    return Add(*terms)
