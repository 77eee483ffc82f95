"""Entries of the functions of a Markov chain's matrix, each with its derivative."""

from collections.abc import Callable

from sympy import Expr, Mul, S

from .nodes import Index, Node, Ref, free_indices, total


class OfMatrix(Node):
    """`OfMatrix(matrix, *positions)`, for a `Matrix`. `runtime` names its function in `runtime.arrays.markov`."""

    runtime: str

    def tangent(self, d: Callable[[Expr], Expr]) -> Expr:
        """Its rate of change, where `d` gives that of any part."""
        body, axes = self.args[0].opened()
        return total(self.slope(*axes) * d(body), *axes)

    def slope(self, row: Index, column: Index) -> Expr:
        """Its derivative by one entry of the matrix."""
        raise NotImplementedError


class Exponential(OfMatrix):
    """`Exponential(M, a, b)`: exp(M)[a, b]."""

    runtime = "exponential"

    def slope(self, row: Index, column: Index) -> Expr:
        return ExponentialSlope(*self.args, row, column)


class ExponentialSlope(OfMatrix):
    """`ExponentialSlope(M, a, b, c, d)`: ∂ exp(M)[a, b] / ∂ M[c, d].

    Its own derivative, of K⁶ entries, is left out. Newton's method then becomes the method of scoring, whose steps
    have the same fixed points.
    """

    runtime = "exponential_slopes"

    def slope(self, row: Index, column: Index) -> Expr:
        return S.Zero


class Stationary(OfMatrix):
    """`Stationary(A, k)`: δ[k], where δA = δ; or δA = 0 for a generator. Slopes hold for changes that keep row sums."""

    runtime = "stationary"

    def slope(self, row: Index, column: Index) -> Expr:
        matrix, state = self.args
        return Stationary(matrix, row) * Deviation(matrix, column, state)


class Deviation(OfMatrix):
    """`Deviation(A, a, b)`: the group inverse of I − A. Its slope omits a term, equal for all a, that δED cancels."""

    runtime = "deviation"

    def slope(self, row: Index, column: Index) -> Expr:
        matrix, a, b = self.args
        return Deviation(matrix, a, row) * Deviation(matrix, column, b)


def time_of(matrix: Expr) -> Expr | None:
    """t, if a `Matrix` is t times a parameter that is a generator."""
    body, axes = matrix.opened()
    rates = [factor for factor in Mul.make_args(body) if not free_indices(factor).isdisjoint(axes)]
    is_generator = len(rates) == 1 and isinstance(rates[0], Ref) and rates[0].var.domain == "generator"
    if not is_generator or rates[0].positions[-2:] != axes or any(at in axes for at in rates[0].positions[:-2]):
        return None
    return Mul(*(factor for factor in Mul.make_args(body) if factor != rates[0]))


def is_chance(expr: Expr) -> bool:
    """Whether it is an entry of a distribution over the last position: a stationary one, or one after some time."""
    return isinstance(expr, Stationary) or (isinstance(expr, Exponential) and time_of(expr.args[0]) is not None)
