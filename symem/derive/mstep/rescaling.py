"""A simplex whose scale does not matter to Q is solved for as positive numbers, with no constraint, and rescaled."""

from dataclasses import replace

from sympy import Add, Expr, Mul, S

from ...algebra.calculus import tangent
from ...algebra.functions import log
from ...algebra.nodes import Ref, Total, Var, addends, free_indices, fresh, map_arguments, total, variables
from ...algebra.products import Product, monomials, summed
from ..derivation import Update
from .roots import Tidy, root_update


def is_scale_free(q: Expr, var: Var, tidy: Tidy) -> bool:
    """Whether Q stays the same when each simplex of a parameter is multiplied by a number of its own."""
    scales = Var("#scale", "param", var.dims[:-1])
    held = Var("#held", "param", var.dims)

    def simplified(logarithm: Expr) -> Expr:
        """One with the same slope under scaling, and no sum that would have to cancel."""
        inner = _monomial(logarithm.args[0], var)
        return logarithm if inner is None else log(inner) + logarithm.xreplace({var: held})

    q = q.replace(lambda part: isinstance(part, log), simplified)
    slope = tangent(q, [var], lambda entry: entry * scales.at(*entry.positions[:-1]))
    return bool(tidy(summed(monomials(_cancelled(slope)))) == 0)


def _monomial(expr: Expr, var: Var) -> Expr | None:
    """Powers of first entries that scale as the expression does, or None if its terms do not all scale alike."""
    if var not in variables(expr):
        return S.One
    if isinstance(expr, Ref):
        return var.at(*expr.positions[:-1], 0)
    if isinstance(expr, Total):
        body, over = expr.opened()
        inner = _monomial(body, var)
        return inner if inner is not None and free_indices(inner).isdisjoint(over) else None
    parts = [_monomial(arg, var) for arg in expr.args]
    if None in parts:
        return None
    if expr.is_Pow and expr.exp.is_Number:
        return parts[0] ** expr.exp
    return Mul(*parts) if expr.is_Mul else parts[0] if expr.is_Add and len(set(parts)) == 1 else None


def _cancelled(expr: Expr) -> Expr:
    """With each factor outside every sum that it does not vary in, so that a sum over itself comes to 1."""
    if not isinstance(expr, Total):
        return map_arguments(expr, _cancelled)
    body, indices = expr.opened()
    for index in indices[::-1]:
        body = Add(*(Product.of(term, (index,)).expr for term in addends(_cancelled(body))))
    return body


def rescaled_update(q: Expr, entry: Ref, tidy: Tidy) -> Update | None:
    """The root of ∂q/∂θ = 0, divided by its sum. `q` is a bound on an objective that `is_scale_free`."""
    update = root_update(q, entry, tidy)
    if update is None or update.value is None or entry.positions[-1] not in free_indices(update.value):
        return None
    level, other = entry.positions[-1], fresh(entry.positions[-1].dim)
    value = Mul(*(factor for factor in Mul.make_args(update.value) if level in free_indices(factor)))
    whole = total(value.xreplace({level: other}), other)
    return replace(update, rule="simplex", value=value / whole, counts=value, normaliser=whole, rescaled=True)
