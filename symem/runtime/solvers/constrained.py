"""A Gaussian chain under linear constraints, as one saddle-point system in its states and their Lagrange multipliers.

Its matrix K is block tridiagonal and symmetric, but not positive definite, so blocks are inverted with pivoting. Inside
this module the rows come first: matrices are [T, ..., Q, Q] and vectors [T, ..., Q, 1].
"""

from contextlib import suppress

import numpy as np

from ..schema import Array
from .gaussian import HALF_LOG_TWO_PI, Moments, align_chain_blocks


@np.errstate(all="ignore")
def constrained_chain(precision: Array, coupling: Array, shift: Array, states: int, in_order: bool) -> Moments:
    """As `gaussian_chain`, with log |det K| in the log-volume. A row's first `states` entries are not multipliers.

    Where a constraint holds an observation, one row may determine the next, so the rows must be taken `in_order`.
    """
    precision, coupling, shift = align_chain_blocks(precision, coupling, shift)
    blocks = (np.ascontiguousarray(np.moveaxis(one, -1, 0)) for one in (precision, coupling, shift[..., None, :]))
    mean, covariance, cross, log_det = (_filtered if in_order else _halved)(*blocks)
    covariance, own = (covariance + covariance.mT) / 2, np.arange(states)
    # The variance of a state that the data determine is 0, give or take rounding.
    covariance[..., own, own] = np.maximum(covariance[..., own, own], 0)
    volume = shift.shape[-2] * HALF_LOG_TWO_PI - np.where(np.isfinite(log_det), log_det, np.nan) / 2
    mean, covariance, cross, volume = (np.moveaxis(one, 0, -1) for one in (mean[..., 0], covariance, cross, volume))
    return mean, covariance, cross, volume


def _inverse(blocks: Array) -> Array:
    """NaN in the place of a singular block."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.inv(blocks)
    singular = (np.linalg.slogdet(blocks)[0] == 0)[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(blocks.shape[-1]), blocks)))


def _filtered(precision: Array, coupling: Array, shift: Array) -> Moments:
    """The filter and the smoother, row by row. Given row t + 1, row t has the mean mean[t] - gain[t + 1] · that row."""
    pivots, pulls = precision.copy(), shift.copy()
    covariance, gains, cross = (np.zeros(precision.shape) for _ in range(3))
    for t in range(len(shift)):
        if t:
            gains[t] = covariance[t - 1] @ coupling[t]
            pivots[t] -= coupling[t].mT @ gains[t]
            pulls[t] -= gains[t].mT @ pulls[t - 1]
        covariance[t] = _inverse(pivots[t])
    mean = covariance @ pulls
    for t in range(len(shift) - 1, 0, -1):
        mean[t - 1] -= gains[t] @ mean[t]
        cross[t] = -gains[t] @ covariance[t]
        covariance[t - 1] -= cross[t] @ gains[t].mT
    return mean, covariance, cross, np.linalg.slogdet(pivots)[1]


def _halved(precision: Array, coupling: Array, shift: Array) -> Moments:
    """Cyclic reduction: eliminate all odd rows at once, solve for the even ones, and fill the odd ones in."""
    if len(shift) <= 1:
        return _filtered(precision, coupling, shift)
    odd, inner = len(shift) // 2, (len(shift) - 1) // 2  # an inner odd row has a neighbour on its right too
    inverse, before, after = _inverse(precision[1::2]), coupling[1::2], coupling[2::2]
    left, right, own = -inverse @ before.mT, -inverse[:inner] @ after, inverse @ shift[1::2]

    pivots, links, pulls = precision[::2].copy(), np.zeros(precision[::2].shape), shift[::2].copy()
    pivots[:odd] += before @ left
    pivots[1:] += after.mT @ right
    links[1:] = before[:inner] @ right
    pulls[:odd] -= before @ own
    pulls[1:] -= after.mT @ own[:inner]

    mean, log_det = np.empty(shift.shape), np.empty(shift.shape[:-2])
    covariance, cross = np.empty(precision.shape), np.zeros(precision.shape)
    mean[::2], covariance[::2], across, log_det[::2] = _halved(pivots, links, pulls)
    mean[1::2], log_det[1::2] = own + left @ mean[::2][:odd], np.linalg.slogdet(precision[1::2])[1]
    mean[1::2][:inner] += right @ mean[2::2]
    with_left = left @ covariance[::2][:odd]
    with_left[:inner] += right @ across[1:].mT
    cross[1::2], cross[2::2] = with_left.mT, left[:inner] @ across[1:] + right @ covariance[2::2]
    covariance[1::2] = inverse + with_left @ left.mT
    covariance[1::2][:inner] += cross[2::2] @ right.mT
    return mean, covariance, cross, log_det
