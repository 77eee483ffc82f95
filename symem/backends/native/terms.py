"""Formulas as trees of machine operations. Unlike sympy's, these are never rearranged by substituting into them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import sympy
from sympy import Expr

from ...algebra import functions, nodes
from ...algebra.functions import IMPOSSIBLE
from ...algebra.nodes import Index, Ref
from ...runtime.arrays.special import STIRLING_FROM
from ...runtime.schema import LOG_ZERO

# Operations that take about one instruction, and so may be repeated rather than stored.
CHEAP = frozenset({"add", "mul", "fma", "abs", "select", "same", "less", "whole", "sign"})
FREE = frozenset({"number", "position", "load", "neg"})

_OPERATIONS = {
    sympy.exp: "exp",
    functions.log: "log",
    sympy.sin: "sin",
    sympy.cos: "cos",
    sympy.atan2: "atan2",
    sympy.Abs: "abs",
    functions.Logistic: "logistic",
    functions.Softplus: "softplus",
    functions.Sign: "sign",
    nodes.Select: "select",
    nodes.Same: "same",
    nodes.Less: "less",
    nodes.Whole: "whole",
}
_LARGEST_MULTIPLIED_POWER = 8


class NoNativeForm(Exception):
    """A step has to be left to the other back end."""


@dataclass(frozen=True)
class Term:
    """An operation. The `subject` of a number is its value, of a position its `Index`, and of a load its `Var`.

    The arguments of a load are its positions. Every value, even a level or a condition, is a float.
    """

    operation: str
    arguments: tuple[Term, ...] = ()
    subject: Any = None

    @cached_property
    def parts(self) -> tuple[Term, ...]:
        """The distinct terms in this one, each after its arguments."""
        return (*dict.fromkeys(part for argument in self.arguments for part in argument.parts), self)

    @cached_property
    def axes(self) -> tuple[Index, ...]:
        """The indices on which the value depends."""
        return tuple(part.subject for part in self.parts if part.operation == "position")

    @property
    def loads(self) -> list[Term]:
        """The distinct entries that are read."""
        return [part for part in self.parts if part.operation == "load"]

    @property
    def work(self) -> float:
        """How many cheap operations it takes: infinitely many, if any is not cheap."""
        return sum(1 if part.operation in CHEAP else math.inf for part in self.parts if part.operation not in FREE)

    def follows(self, row: Index) -> bool:
        """Whether this load reads the row in hand, rather than a table or another row."""
        return self.arguments[-1:] == (position(row),)

    def rewritten(self, change: Callable[[Term], Term]) -> Term:
        """With `change` applied to every part, from the leaves up."""
        done: dict[Term, Term] = {}
        for part in self.parts:
            done[part] = change(Term(part.operation, tuple(done[a] for a in part.arguments), part.subject))
        return done[self]

    def replaced(self, terms: Mapping[Term, Term]) -> Term:
        """With other terms for some of its positions."""
        return self.rewritten(lambda part: terms.get(part, part))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.operation, self.arguments, self.subject))


def number(value: float) -> Term:
    """A constant."""
    return Term("number", subject=float(value))


def position(index: Index) -> Term:
    """The value of an index."""
    return Term("position", subject=index)


def apply(operation: str, *arguments: Term) -> Term:
    """An operation on other terms."""
    return Term(operation, arguments)


ZERO, ONE = number(0), number(1)


def term_of(expr: Expr) -> Term:
    """Translate a formula, or raise `NoNativeForm`."""
    if isinstance(expr, Ref):
        return Term("load", tuple(map(term_of, expr.positions)), expr.var)
    if isinstance(expr, Index):
        return position(expr)
    if expr == IMPOSSIBLE:
        return number(LOG_ZERO)
    if expr.is_Number or expr.is_NumberSymbol:
        return number(expr)
    if isinstance(expr, functions.log) and (constant := expr.args[0]).is_number and constant.is_positive:
        return number(math.log(constant))
    if expr.is_Mul or expr.is_Pow:
        return _product(sympy.Mul.make_args(expr))
    if isinstance(expr, functions.LogRising) and expr.args[0] == 0:
        return term_of(_log_rising(*expr.args[1:]))
    arguments = [term_of(argument) for argument in expr.args]
    if isinstance(expr, functions.LogGrowth):
        return _log_growth(*arguments)
    if isinstance(expr, functions.Expm1):
        return _expm1(*arguments)
    if expr.is_Add:
        return _sum(arguments)
    if isinstance(expr, nodes.Not):
        return apply("select", arguments[0], ZERO, ONE)
    if isinstance(expr, nodes.Both):
        return _guarded(arguments, ONE)
    if isinstance(expr, nodes.Choose):
        return _chosen(*arguments)
    if isinstance(expr, functions.LogGamma):
        value, pole = apply("lgamma", *arguments), number(-LOG_ZERO)
        return apply("select", apply("less", pole, value), pole, value)
    if expr.func not in _OPERATIONS:
        raise NoNativeForm
    return apply(_OPERATIONS[expr.func], *arguments)


def _log_rising(a: Expr, d: Expr) -> Expr:
    series = (a + d - sympy.S.Half) * functions.LogGrowth(a, d) + d * (functions.log(a) - 1) - d / (12 * a * (a + d))
    large = nodes.Both(nodes.Less(STIRLING_FROM, a), nodes.Less(STIRLING_FROM, a + d))
    return nodes.Select(large, series, functions.LogGamma(a + d) - functions.LogGamma(a))


def _log_growth(a: Term, d: Term) -> Term:
    """log(1 + u) × u / ((1 + u) - 1), where u = d / a: the ratio undoes the rounding of 1 + u."""
    u = apply("div", d, a)
    whole = apply("add", ONE, u)
    near = apply("mul", apply("log", whole), apply("div", u, apply("add", whole, number(-1))))
    near = apply("select", apply("same", whole, ONE), u, near)
    at_zero = apply("add", apply("log", d), number(-LOG_ZERO))
    return apply("select", apply("same", a, ZERO), at_zero, near)


def _expm1(x: Term) -> Term:
    """(e - 1) × x / log e near 0, where e = exp(x): the ratio undoes the rounding of e."""
    e = apply("exp", x)
    plain = apply("add", e, number(-1))
    near = apply("select", apply("same", e, ONE), x, apply("mul", plain, apply("div", x, apply("log", e))))
    return apply("select", apply("less", apply("abs", x), ONE), near, plain)


def _sum(addends: list[Term]) -> Term:
    """Products are fused here, inside one formula, and never after inlining.

    An array must be rounded alike wherever it is recomputed, or `a - max(a)` would not be 0 at the maximum.
    """
    total, *rest = sorted(addends, key=lambda addend: addend.operation == "mul")
    for addend in rest:
        total = apply("fma", *addend.arguments, total) if addend.operation == "mul" else apply("add", total, addend)
    return total


def _product(factors: tuple[Expr, ...]) -> Term:
    conditions: list[Term] = []
    above: list[Term] = []
    below: list[Term] = []
    for factor in factors:
        if isinstance(factor, nodes.Indicator):
            conditions.append(term_of(factor))
        elif factor.is_Pow and factor.exp.is_Number:
            (below if factor.exp < 0 else above).append(_power(term_of(factor.base), abs(float(factor.exp))))
        elif factor.is_Pow:
            above.append(apply("pow", term_of(factor.base), term_of(factor.exp)))
        elif factor != -1:
            above.append(term_of(factor))
    first, *rest = above or [ONE]
    value = _multiplied([apply("neg", first) if -1 in factors else first, *rest])
    return _guarded(conditions, apply("div", value, _multiplied(below)) if below else value)


def _multiplied(factors: list[Term]) -> Term:
    return reduce(lambda a, b: apply("mul", a, b), factors)


def _power(base: Term, exponent: float) -> Term:
    whole, fraction = divmod(exponent, 1)
    if fraction not in (0, 0.5) or not 0 < exponent <= _LARGEST_MULTIPLIED_POWER:
        return apply("pow", base, number(exponent))
    return _multiplied([base] * int(whole) + ([apply("sqrt", base)] if fraction else []))


def _guarded(conditions: list[Term], value: Term) -> Term:
    """0 unless every condition holds, even where the value is NaN."""
    for condition in conditions:
        value = apply("select", condition, value, ZERO)
    return value


def _chosen(choice: Term, value: Term, *others: Term) -> Term:
    for place, option in enumerate(others, 1):
        value = apply("select", apply("same", choice, number(place)), option, value)
    return value
