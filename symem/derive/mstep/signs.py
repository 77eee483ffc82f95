"""Which parts of Q are known to be at least 0, and how to write 1 − p as a sum of such parts."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from sympy import Add, Expr, Mul, S, expand_mul, factor_terms

from ...algebra.logs import is_nonnegative, is_probability, rest_of_share
from ...algebra.nodes import Less, Not, Ref, Total, Var, Within, conjuncts, free_indices, has_role, total, variables
from ...algebra.products import Product
from ...runtime.schema import Schema


class Signs:
    """Signs that follow from the declared domains, and from the entries of const tables, which no setting changes."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        tables = {const.name: np.asarray(const.value) for const in schema.having("const") if const.dims}
        self._tables = {
            name: "probability" if table.max() <= 1 else "nonnegative"
            for name, table in tables.items()
            if table.size and table.min() >= 0
        }

    def _narrowed(self, expr: Expr) -> Expr:
        def domain(var: Var) -> str:
            by_role = {"weight": "nonnegative", "seen": "probability", "const": self._tables.get(var.name)}
            return by_role.get(var.role) or var.domain

        return expr.xreplace({var: Var(var.name, var.role, var.dims, domain(var), var.of) for var in variables(expr)})

    def is_probability(self, expr: Expr) -> bool:
        return is_probability(self._narrowed(expr))

    def is_nonnegative(self, expr: Expr) -> bool:
        """Whether an expression is made of sums and products of nonnegative parts.

        The square of a parameter of unknown sign does not count, as the bounds must take the logarithm of each factor.
        """
        if expr.is_Add:
            return all(map(self.is_nonnegative, self.terms(expr))) if len(self.terms(expr)) > 1 else self._plain(expr)
        if expr.is_Mul or isinstance(expr, Total):
            return all(map(self.is_nonnegative, expr.args if expr.is_Mul else expr.args[:1]))
        return self.is_nonnegative(expr.base) if expr.is_Pow and has_role(expr, "param") else self._plain(expr)

    def _plain(self, expr: Expr) -> bool:
        return is_nonnegative(self._narrowed(expr))

    def terms(self, expr: Expr) -> list[Expr]:
        """The terms of a sum, with 1 − p as one."""
        constant, rest = expr.as_coeff_Add()
        less = [term for term in Add.make_args(rest) if term.as_coeff_Mul()[0] < 0]
        if constant > 0 and len(less) == 1:
            return [constant + less[0], *(term for term in Add.make_args(rest) if term != less[0])]
        return list(Add.make_args(expr))

    def of(self, coefficient: Expr, factors: Sequence[Expr]) -> int:
        """1 if a product is never negative, −1 if it is never positive, and else 0. Its conditions count as known."""
        guards = (factor.args[0] if isinstance(factor, Within) else factor for factor in factors)
        known = [_room(condition) for guard in guards for condition in conjuncts(guard)]
        sign = 1 if coefficient > 0 else -1
        for factor in factors:
            sign *= next((s for s in (1, -1) if s * factor in known or self._plain(s * factor)), 0)
        return sign

    def without_differences(self, expr: Expr, block: Collection[Var]) -> Expr:
        """1 − p as a sum or ratio of nonnegative terms, where p holds the block. Anything else is left as it is."""
        constant, rest = expr.as_coeff_Add()
        found = self._complement(-rest / constant, block) if constant > 0 and rest != 0 else None
        return self._as_one_ratio(expr) if found is None else constant * found

    def _as_one_ratio(self, expr: Expr) -> Expr:
        """A difference of ratios, such as 1 − a / (a + c) − b / (b + d), as one ratio, if that cancels the minus."""
        top, bottom = expr.as_numer_denom()
        if not has_role(bottom, "param") or self.is_nonnegative(expr) or not self.is_nonnegative(bottom):
            return expr
        top = factor_terms(expand_mul(top))
        return top / bottom if self.is_nonnegative(top) else expr

    def _complement(self, p: Expr, block: Collection[Var]) -> Expr | None:
        if (share := rest_of_share(self._narrowed(p))) is not None:
            return share.xreplace({self._narrowed(var): var for var in variables(p)})
        if isinstance(p, Total):
            return self._of_average(p, block)
        scale, average = p.as_coeff_Mul()
        if 0 < scale < 1 and isinstance(average, Total) and (rest := self._of_average(average, block)) is not None:
            return 1 - scale + scale * rest
        if self.is_probability(p):
            first, *others = sorted(Mul.make_args(p), key=lambda factor: variables(factor).isdisjoint(block))
            rest = self._complement(Mul(*others), block) if others and not variables(p).isdisjoint(block) else None
            if rest is None or any(factor.is_Number for factor in others):
                return 1 - p
            return 1 - first + first * rest
        return self._of_two_cases(p, block) if p.is_Add else None

    def _of_average(self, p: Total, block: Collection[Var]) -> Expr | None:
        """1 − Σ qₖ fₖ = Σ qₖ (1 − fₖ), for a simplex q."""
        body, over = p.opened()
        for weight in Mul.make_args(body):
            if isinstance(weight, Ref) and weight.var.domain == "simplex" and weight.positions[-1] in over:
                index, rest = weight.positions[-1], body / weight
                if free_indices(Mul(*weight.positions[:-1])).isdisjoint(over):
                    inner = self._complement(Product.of(rest, tuple(i for i in over if i != index)).expr, block)
                    if inner is not None:
                        return total(weight * inner, index)
        return None

    def _of_two_cases(self, p: Expr, block: Collection[Var]) -> Expr | None:
        """The same where the simplex is written as q and 1 − q."""
        terms = self.terms(p)
        for one, other in (terms, terms[::-1]) if len(terms) == 2 else ():
            for weight in filter(self.is_probability, Mul.make_args(one)):
                if 1 - weight in Mul.make_args(other):
                    a, b = self._complement(one / weight, block), self._complement(other / (1 - weight), block)
                    if a is not None and b is not None:
                        return weight * a + (1 - weight) * b
        return None


def _room(condition: Expr) -> Expr:
    """b − a for a condition a < b or a ≤ b, and 1 for any other. It is at least 0 where the condition holds."""
    if isinstance(condition, Less):
        return condition.args[1] - condition.args[0]
    if isinstance(condition, Not) and isinstance(condition.args[0], Less):
        return -_room(condition.args[0])
    return S.One
