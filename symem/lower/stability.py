"""Keeping the derivatives of Q finite in floating point."""

from sympy import Expr

from ..algebra.calculus import without_poles
from ..algebra.logs import is_positive
from ..algebra.nodes import free_indices, has_role, is_number_in
from .lookups import TILED


def finite_slope(slope: Expr) -> Expr:
    """A derivative of Q that is a number even where a row or a state makes a probability exactly 0."""

    def may_vanish(value: Expr) -> bool:
        counts = any(is_number_in(index, value) for index in free_indices(value))
        return has_role(value, "param") and (counts or has_role(value, *TILED)) and not is_positive(value)

    return without_poles(slope, may_vanish)
