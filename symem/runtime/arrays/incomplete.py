"""The logs of the masses of gamma and beta densities between two points, accurate far into both tails.

scipy gives the regularised incomplete functions, and continued fractions take over where those underflow (DLMF 8.9 and
8.17.22). Derivatives by the shapes are central differences at two step sizes, whose leading errors cancel.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..schema import LOG_ZERO, Array

_SMALLEST = 1e-280  # of a tail that scipy gives in full
_DEPTH = 60  # of a continued fraction, which converges quickly so far out
_STEP = 0.004  # of a difference, relative to the scale on which a shape matters
_STENCILS = {0: {0.0: 1.0}, 1: {-0.5: -1.0, 0.5: 1.0}, 2: {-1.0: 1.0, 0.0: -2.0, 1.0: 1.0}}

Tails = tuple[Array, Array]  # the logs of the masses below and above a point


@np.errstate(all="ignore")
def log_gamma_mass(order: int, a: ArrayLike, low: ArrayLike, high: ArrayLike) -> Array:
    """log P(low < X < high) for X ~ Gamma(a, 1), differentiated `order` times by a."""
    return _differentiated(lambda a, low, high: _between(_gamma_tails, [a], low, high), [order], [a], low, high)


@np.errstate(all="ignore")
def log_beta_mass(by_a: int, by_b: int, a: ArrayLike, b: ArrayLike, low: ArrayLike, high: ArrayLike) -> Array:
    """log P(low < X / (1 - X) < high) for X ~ Beta(a, b), differentiated by a and b. Odds keep the digits of 1 - X."""
    return _differentiated(
        lambda a, b, low, high: _between(_beta_tails, [a, b], low, high), [by_a, by_b], [a, b], low, high
    )


def _differentiated(
    function: Callable[..., Array], orders: list[int], shapes: list[ArrayLike], *ends: ArrayLike
) -> Array:
    arrays = np.broadcast_arrays(*(np.asarray(value, float) for value in (*shapes, *ends)))
    wanted, result = ~np.isnan(arrays[-2]) & ~np.isnan(arrays[-1]), np.full(arrays[0].shape, np.nan)
    *values, low, high = (array[wanted] for array in arrays)
    if not any(orders):
        result[wanted] = function(*values, low, high)
        return result
    stencils = [_STENCILS[int(order)] for order in orders]
    moves = np.array(list(product(*stencils)))
    weights = np.prod(list(product(*(stencil.values() for stencil in stencils))), axis=1)
    steps = [_STEP * value * np.sqrt(np.minimum(1, sum(1 / each for each in values))) for value in values]
    moves, weights = np.vstack([moves, 2 * moves]), np.append(4 * weights, -weights / 2 ** sum(orders)) / 3
    moved = [value + move[:, None] * step for value, move, step in zip(values, moves.T, steps, strict=True)]
    heights = function(*np.broadcast_arrays(*moved, low, high))
    scale = np.prod([step**order for step, order in zip(steps, orders, strict=True)], axis=0)
    result[wanted] = weights @ (heights - heights[0]) / scale
    return result


def _between(tails: Callable[..., Tails], shapes: list[Array], low: Array, high: Array) -> Array:
    """The difference of the lower tails or of the upper, whichever are the smaller."""
    if not low.any():
        return np.maximum(tails(*shapes, high)[0], LOG_ZERO)
    if np.isinf(high).all():
        return np.maximum(tails(*shapes, low)[1], LOG_ZERO)
    (below_low, above_low), (below_high, above_high) = tails(*shapes, low), tails(*shapes, high)
    lower = below_high < above_low
    whole, part = np.where(lower, below_high, above_low), np.where(lower, below_low, above_high)
    return np.maximum(np.where(np.isinf(whole), whole, whole + np.log(-np.expm1(part - whole))), LOG_ZERO)


def _both(is_lower: Array, small: Array, far_out: Callable[[Array], Array]) -> Tails:
    """From the smaller tail, and a way to its log where it underflows."""
    near, rest = np.log(small), np.log1p(-small)
    if (lost := small < _SMALLEST).any():
        near[lost] = far_out(lost)
    return np.where(is_lower, near, rest), np.where(is_lower, rest, near)


def _gamma_tails(a: Array, x: Array) -> Tails:
    is_lower, small = x < a, np.empty(x.shape)
    small[is_lower] = scipy.special.gammainc(a[is_lower], x[is_lower])
    small[~is_lower] = scipy.special.gammaincc(a[~is_lower], x[~is_lower])
    return _both(is_lower, small, lambda lost: _far_gamma_tail(a[lost], x[lost]))


def _far_gamma_tail(a: Array, x: Array) -> Array:
    lower, upper = np.zeros(1), np.zeros(1)
    for n in range(_DEPTH, 0, -1):
        lower = (a + n - 1) * x / (a + n + x - lower)
        upper = n * (n - a) / (x + 2 * n + 1 - a - upper)
    fraction = np.where(x < a, a - lower, x + 1 - a - upper)
    return np.where(np.isinf(x), -np.inf, a * np.log(x) - x - scipy.special.gammaln(a) - np.log(fraction))


def _beta_tails(a: Array, b: Array, odds: Array) -> Tails:
    is_lower = odds < a / b
    a, b, odds = np.where(is_lower, a, b), np.where(is_lower, b, a), np.where(is_lower, odds, 1 / odds)
    small, near_one = np.empty(odds.shape), odds > 1
    small[~near_one] = scipy.special.betainc(a[~near_one], b[~near_one], (odds / (1 + odds))[~near_one])
    small[near_one] = scipy.special.betaincc(b[near_one], a[near_one], 1 / (1 + odds[near_one]))
    return _both(is_lower, small, lambda lost: _far_beta_tail(a[lost], b[lost], odds[lost]))


def _far_beta_tail(a: Array, b: Array, odds: Array) -> Array:
    x, fraction = odds / (1 + odds), np.ones(1)
    for m in range(_DEPTH, -1, -1):
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
        fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction if m else fraction
    front = -a * np.log1p(1 / odds) - b * np.log1p(odds) - np.log(a) - scipy.special.betaln(a, b)
    return front - np.log(fraction)
