"""Derivatives with respect to the entries of indexed arrays, and polynomial degrees."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache

from sympy import Abs, Add, Expr, Function, Mul, Pow, S, exp

from .functions import Polygamma, Sign, log
from .logs import log_of
from .markov import OfMatrix
from .nodes import (
    Choose,
    Index,
    Indicator,
    Inverse,
    Less,
    LogDet,
    LogSumExp,
    Ref,
    Same,
    Select,
    Total,
    Var,
    Within,
    addends,
    free_indices,
    map_arguments,
    total,
    variables,
)
from .products import Kronecker, Product, contracted, monomials, products, summed


def tangent(expr: Expr, moving: Collection[Var], rate: Callable[[Ref], Expr]) -> Expr:
    """The rate of change of an expression, where each entry of the moving arrays changes at its `rate`."""

    def d(part: Expr) -> Expr:
        if variables(part).isdisjoint(moving) or isinstance(part, Indicator):
            return S.Zero
        if isinstance(part, Ref):
            return rate(part) if part.var in moving else S.Zero
        if isinstance(part, Add):
            return Add(*map(d, part.args))
        if isinstance(part, Mul):
            changes = [(n, d(factor)) for n, factor in enumerate(part.args)]
            return Add(*(Mul(*part.args[:n], change, *part.args[n + 1 :]) for n, change in changes if change != 0))
        if isinstance(part, Pow):
            if part.exp.is_Number:
                return Mul(part.exp, part.base ** (part.exp - 1), d(part.base))
            return part * (part.exp * d(log_of(part.base)) + log_of(part.base) * d(part.exp))
        if isinstance(part, Select | Choose):
            return part.func(part.args[0], *map(d, part.args[1:]))
        if isinstance(part, Total | LogSumExp):
            body, indices = part.opened()
            return total(d(body) * (exp(body - part) if isinstance(part, LogSumExp) else 1), *indices)
        if isinstance(part, Inverse | LogDet):
            return _matrix_tangent(part, d)
        if isinstance(part, OfMatrix):
            return part.tangent(d)
        if isinstance(part, Abs):
            return Sign(part.args[0]) * d(part.args[0])
        if isinstance(part, Sign):
            return _kink_curvature(part.args[0]) * d(part.args[0])
        if isinstance(part, log):
            return d(part.args[0]) / part.args[0]
        assert isinstance(part, Function), part
        changes = [(n, d(argument)) for n, argument in enumerate(part.args, 1)]
        return Add(*(part.fdiff(n) * change for n, change in changes if change != 0))

    return d(expr)


def _kink_curvature(x: Expr) -> Expr:
    """1 / |x|, the curvature of the parabola that touches |x| at x, as a stand-in for its second derivative.

    Newton's method then becomes iteratively reweighted least squares. It is capped so that a step can leave x = 0.
    """
    size = Add(*(Abs(term, evaluate=False) for term in Add.make_args(x)))
    return Select(Less(0, size), 1 / (Abs(x, evaluate=False) + size / 10**10), 0)


def without_poles(slope: Expr, may_vanish: Callable[[Expr], bool]) -> Expr:
    """A derivative in which 1 / u and the polygammas of u are 0 at u = 0, for each u that `may_vanish`.

    As log 0 and log Γ(0) are constants, that is their slope. It keeps a term of weight 0 from spoiling a sum.
    """
    if not _has_pole(slope):
        return slope
    tamed = map_arguments(slope, lambda part: without_poles(part, may_vanish))
    if _is_pole(slope):
        argument = slope.base if isinstance(slope, Pow) else slope.args[1]
        return Select(Same(argument, 0), 0, tamed) if may_vanish(argument) else tamed
    return tamed


def _is_pole(expr: Expr) -> bool:
    return isinstance(expr, Polygamma) or (isinstance(expr, Pow) and bool(expr.exp.is_negative))


@lru_cache(maxsize=1 << 16)
def _has_pole(expr: Expr) -> bool:
    return _is_pole(expr) or any(map(_has_pole, expr.args))


def _matrix_tangent(node: Expr, d: Callable[[Expr], Expr]) -> Expr:
    matrix = node.args[0]
    body, (a, b) = matrix.opened()
    if isinstance(node, LogDet):
        return total(Inverse(matrix, a, b) * d(body), a, b)
    return -total(Inverse(matrix, node.args[1], a) * d(body) * Inverse(matrix, b, node.args[2]), a, b)


def gradient_terms(expr: Expr, entry: Ref) -> list[Product]:
    """∂expr/∂entry, with its Kronecker deltas summed away wherever they can be."""

    def rate(ref: Ref) -> Expr:
        return Mul(*(Kronecker(a, b) for a, b in zip(entry.positions, ref.positions, strict=True)))

    def has_delta(part: Expr) -> bool:
        if free_indices(part).isdisjoint(entry.positions):
            return False
        return isinstance(part, Kronecker) or any(map(has_delta, part.args))

    terms = []
    for outer in (one for term in addends(expr) if entry.var in variables(term) for one in monomials(term)):
        change = tangent(Mul(*outer.factors), [entry.var], rate)
        for term in monomials(change):
            for product in products(Mul(*term.factors), has_delta):
                whole = Product(outer.coefficient * term.coefficient, (), outer.over + term.over) * product
                terms.append(_lifted(contracted(whole), entry))
    return [term for term in terms if term.coefficient != 0]


def gradient(expr: Expr, entry: Ref) -> Expr:
    """∂expr/∂entry."""
    return summed(gradient_terms(expr, entry))


def _lifted(product: Product, entry: Ref) -> Product:
    """Under a delta that equates one of the entry's indices with a position, index parameters by that index."""
    for delta in [factor for factor in product.factors if isinstance(factor, Kronecker)]:
        if delta not in product.factors:
            continue
        for index, position in (delta.args, delta.args[::-1]):
            if isinstance(index, Index) and index in entry.positions:
                if (not position.args or position.has(Within)) and _reads_other_entries(
                    product, entry, index, position
                ):
                    break  # 1 / (c[j] - c[0]) is no number at j = 0, though a delta discards it
                if position.is_Integer and _is_exponentiated_stack(product, entry):
                    break  # and exp(u × β[j]) may overflow at a coefficient that is not u's
                renamed = (
                    factor if factor == delta else _reindexed(factor, position, index, entry)
                    for factor in product.factors
                )
                product = product.having(renamed)
                break
    return product


def _is_exponentiated_stack(product: Product, entry: Ref) -> bool:
    powers = (power for factor in product.factors for power in factor.atoms(exp))
    return entry.var.name.startswith("#stack") and any(entry.var in variables(power) for power in powers)


def _reads_other_entries(product: Product, entry: Ref, index: Index, position: Expr) -> bool:
    axis = entry.positions.index(index)
    refs = (ref for factor in product.factors for ref in factor.atoms(Ref) if ref.var == entry.var)
    return any(ref.positions[axis] not in (index, position) for ref in refs)


def _reindexed(expr: Expr, position: Expr, index: Index, entry: Ref) -> Expr:
    if not expr.has(position):
        return expr
    if isinstance(expr, Ref) and expr.var.role == "param":
        # A number names a position of this axis only where it stands on this axis.
        applies = [
            (expr.var == entry.var and entry.positions[axis] == index) or (bool(position.args) and dim == index.dim)
            for axis, dim in enumerate(expr.var.dims)
        ]
        return expr.var.at(
            *(index if ok and p == position else p for ok, p in zip(applies, expr.positions, strict=True))
        )
    if isinstance(expr, Kronecker) and position.args and position in expr.args:
        return Kronecker(*(index if arg == position else arg for arg in expr.args))
    return map_arguments(expr, lambda part: _reindexed(part, position, index, entry))


def degree(expr: Expr, of: Collection[Var]) -> float:
    """The degree as a polynomial in the entries of these arrays; infinite if it is no polynomial."""
    if variables(expr).isdisjoint(of):
        return 0
    if isinstance(expr, Ref):
        return 1 if expr.var in of and not any(degree(position, of) for position in expr.positions) else math.inf
    if isinstance(expr, Add):
        return max(degree(term, of) for term in expr.args)
    if isinstance(expr, Mul):
        return sum(degree(factor, of) for factor in expr.args)
    if isinstance(expr, Pow) and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, of)
    if isinstance(expr, Total):
        return degree(expr.args[0], of)
    if isinstance(expr, Select | Choose) and variables(expr.args[0]).isdisjoint(of):
        return max(degree(option, of) for option in expr.args[1:])
    return math.inf
