"""Expressions as sums of products, multiplied out only as far as a caller needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from sympy import Add, Expr, Mul, Pow, S, cos, exp, sin

from .logs import is_nonnegative
from .nodes import (
    Choose,
    Index,
    Level,
    Not,
    Ref,
    Same,
    Select,
    Total,
    addends,
    conjuncts,
    free_indices,
    has_role,
    is_arithmetic,
    parts_of,
    total,
)

Test = Callable[[Expr], bool]


class Kronecker(Same):
    """`Same` between two positions on one axis, so that a sum over either can always be eliminated."""


@dataclass(frozen=True)
class Product:
    """coefficient × Σ_over Π factors."""

    coefficient: Expr = S.One
    factors: tuple[Expr, ...] = ()
    over: tuple[Index, ...] = ()

    @staticmethod
    def of(expr: Expr, over: tuple[Index, ...] = ()) -> Product:
        """An expression's own factors. A sum among them is scaled to a standard form, so that equal ones match."""
        coefficient, factors = S.One, []
        for factor in Mul.make_args(expr):
            if factor.is_Number:
                coefficient *= factor
                continue
            base, power = (factor.base, factor.exp) if factor.is_Pow else (factor, S.One)
            if base.is_Add and power.is_Integer:
                scale, base = _standard(base, keep_sign=bool(power < 0))
                coefficient, factor = coefficient * scale**power, base**power
            factors.append(factor)
        return Product(coefficient, tuple(factors), over)

    def __mul__(self, other: Product) -> Product:
        return Product(self.coefficient * other.coefficient, self.factors + other.factors, self.over + other.over)

    def having(self, factors: Iterable[Expr], over: tuple[Index, ...] | None = None) -> Product:
        """The same sum of other factors, with equal bases merged."""
        merged = Product.of(Mul(*factors), self.over if over is None else over)
        return Product(self.coefficient * merged.coefficient, merged.factors, merged.over)

    def split(self, test: Test) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """The factors that pass a test, and the others."""
        passing = tuple(factor for factor in self.factors if test(factor))
        return passing, tuple(factor for factor in self.factors if factor not in passing)

    def is_outside(self, factor: Expr) -> bool:
        """Whether a factor can stand before the sum."""
        return free_indices(factor).isdisjoint(self.over)

    @property
    def expr(self) -> Expr:
        outside, inside = self.split(self.is_outside)
        return Mul(self.coefficient, *outside, total(Mul(*inside), *self.over))


@lru_cache(maxsize=1 << 14)
def _standard(sum_: Expr, keep_sign: bool) -> tuple[Expr, Expr]:
    scale, primitive = sum_.primitive()
    if keep_sign:
        return scale, primitive
    # The leading term is positive: an observation's if there is one, as in x - μ, or else a constant, as in 1 - p.
    lead = min(primitive.args, key=_precedence)
    return (-scale, -primitive) if lead.as_coeff_Mul()[0] < 0 else (scale, primitive)


def _precedence(term: Expr) -> tuple[object, ...]:
    body = term.as_coeff_Mul()[1]
    kind = (has_role(body, "param"), not body.is_Number, not has_role(body, "input"), not has_role(body, "observed"))
    return (*kind, body.sort_key())


def products(expr: Expr, opens: Test) -> list[Product]:
    """Multiply out the parts that `opens` accepts. The terms of a sum that it rejects stay together as one factor."""
    if expr == 0:
        return []
    if not opens(expr):
        return [Product.of(expr)]
    if isinstance(expr, Add):
        closed = [term for term in expr.args if not opens(term)]
        opened = [product for term in expr.args if term not in closed for product in products(term, opens)]
        return ([Product.of(Add(*closed))] if closed else []) + opened
    if isinstance(expr, Total):
        body, indices = expr.opened()
        return [Product(over=indices) * product for product in products(body, opens)]
    if isinstance(expr, Select | Choose):
        return [
            Product(factors=conjuncts(guard)) * product
            for guard, option in alternatives(expr)
            for product in products(option, opens)
        ]
    if isinstance(expr, Mul):
        return _multiply(expr.args, opens)
    if isinstance(expr, Pow) and expr.exp.is_Integer and 1 < expr.exp <= 4 and not isinstance(expr.base, Ref):
        return _multiply([expr.base] * int(expr.exp), opens)
    return [Product.of(expr)]


def _multiply(factors: Iterable[Expr], opens: Test) -> list[Product]:
    result = [Product()]
    for factor in factors:
        # Each use of a factor opens it anew, so that its sums get their own indices.
        options = products(factor, opens)
        result = [left * right for left in result for right in options]
    merged = [product.having(product.factors) for product in result]
    return [product for product in merged if product.coefficient != 0]


def alternatives(selection: Expr) -> list[tuple[Expr, Expr]]:
    """Each option of a `Select` or `Choose`, after the condition under which it is taken."""
    selector, *options = selection.args
    if isinstance(selection, Select):
        return [(selector, options[0]), (Not(selector), options[1])]
    return [(Kronecker(selector, position), option) for position, option in enumerate(options)]


def monomials(expr: Expr) -> list[Product]:
    """The terms of a sum, each with its outer sums opened. A sum that is one factor of several stays whole."""
    result = []
    for term in addends(expr):
        product = Product.of(term)
        sums, others = product.split(lambda factor: isinstance(factor, Total))
        if len(sums) == 1:
            body, indices = sums[0].opened()
            result += [Product(product.coefficient, others, indices) * inner for inner in monomials(body)]
        else:
            result.append(product)
    return result


def contracted(product: Product) -> Product:
    """Eliminate each summed index that a delta pins to one position."""
    for factor in product.factors:
        if not isinstance(factor, Same):
            continue
        for index, position in (factor.args, factor.args[::-1]):
            if index in product.over and index not in free_indices(position) and _is_position(factor, index, position):
                if not keeps_arithmetic(product, index, position):
                    continue
                rest = (other.xreplace({index: position}) for other in product.factors if other is not factor)
                return contracted(product.having(rest, tuple(kept for kept in product.over if kept != index)))
    return product


def keeps_arithmetic(product: Product, index: Index, value: Expr) -> bool:
    """Whether each computed position is still one, or a number, with this value for an index.

    In p[a + b] at a = 0, the b that is left would be taken to run over the whole axis of p, which may be longer.
    """
    if not value.is_Integer:
        return True
    parts = (part for factor in product.factors for part in parts_of(factor) if isinstance(part, Ref | Kronecker))
    left = (at.xreplace({index: value}) for part in parts for at in part.args if is_arithmetic(at))
    return all(at.is_Integer or is_arithmetic(at) for at in left)


def _is_position(delta: Expr, index: Index, position: Expr) -> bool:
    if isinstance(delta, Kronecker) or (position.is_Integer and position >= 0):
        return True
    if isinstance(position, Ref):
        return position.var.of == index.dim
    return isinstance(position, Index | Level) and position.dim == index.dim


def summed(terms: Iterable[Product]) -> Expr:
    """The expression that a list of products stands for."""
    return Add(*(product.expr for product in terms))


def pulled_apart(expr: Expr, holds: Test) -> Expr:
    """Rewrite f(a·b) and f(a + b) as products of functions of a and of b, where `holds` is true of a alone."""
    if not holds(expr):
        return expr
    if isinstance(expr, Add | Mul):
        return expr.func(*(pulled_apart(arg, holds) for arg in expr.args))
    if isinstance(expr, Pow) and expr.base.is_Mul and not holds(expr.exp):
        inner, rest = _partition(expr.base, holds)
        if is_nonnegative(inner):
            return Mul(*(Pow(*_base_and_power(factor, expr.exp)) for factor in Mul.make_args(inner))) * rest**expr.exp
    if isinstance(expr, sin | cos | exp) and expr.args[0].is_Add:
        a, b = _partition(expr.args[0], holds)
        if isinstance(expr, cos):
            return cos(a) * cos(b) - sin(a) * sin(b)
        if isinstance(expr, sin):
            return sin(a) * cos(b) + cos(a) * sin(b)
        # With other parameters in b, exp(a) and exp(b) could each overflow where their product does not.
        if not has_role(b, "param"):
            return exp(a) * exp(b)
    return expr


def _partition(expr: Expr, holds: Test) -> tuple[Expr, Expr]:
    return expr.func(*filter(holds, expr.args)), expr.func(*(arg for arg in expr.args if not holds(arg)))


def _base_and_power(factor: Expr, power: Expr) -> tuple[Expr, Expr]:
    return (factor.base, factor.exp * power) if factor.is_Pow else (factor, power)
