"""Keeping formulas accurate, and the derivatives of Q finite, in floating point."""

from sympy import Expr, exp

from ..algebra.calculus import without_poles
from ..algebra.functions import Expm1, LogGrowth, log
from ..algebra.logs import is_nonnegative, is_positive
from ..algebra.nodes import free_indices, has_role, is_number_in
from .lookups import TILED


def accurate(expr: Expr) -> Expr:
    """1 - exp(u) and log(1 + u) in forms that keep their digits at a small u. Anything else is left as it is."""
    if expr.is_Add and len(expr.args) == 2:
        constant, rest = expr.as_coeff_Add()
        scale, power = rest.as_coeff_Mul()
        if isinstance(power, exp) and scale == -constant:
            return scale * Expm1(power.args[0])
    if isinstance(expr, log):
        constant, rest = expr.args[0].as_coeff_Add()
        if constant == 1 and is_nonnegative(rest):
            return LogGrowth(1, rest)
    return expr


def finite_slope(slope: Expr) -> Expr:
    """A derivative of Q that is a number even where a row or a state makes a probability exactly 0."""

    def may_vanish(value: Expr) -> bool:
        counts = any(is_number_in(index, value) for index in free_indices(value))
        return has_role(value, "param") and (counts or has_role(value, *TILED)) and not is_positive(value)

    return without_poles(slope, may_vanish)
