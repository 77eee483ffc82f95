"""Adaptive Gauss-Hermite quadrature in one or two dimensions, from values of the log integrand alone."""

from functools import cache

import numpy as np

from .mode_search import ModeSearch, Potential, placed_points
from .schema import Array

_CHECK_DISTANCE = 3.0  # in widths


@np.errstate(all="ignore")
def adaptive_nodes(potential: Potential, dimension: int, count: int) -> tuple[Array, Array]:
    """Nodes [..., dimension, M, n] and log weights [..., M, n] with ∫ exp f ≈ Σ exp(f(nodes) + log weights).

    `potential` takes points [..., dimension, m, n or 1] to f [..., m, n]. M is `count` ** dimension. A unit whose f has
    no mode that can be found has NaN weights.
    """
    search = ModeSearch(potential, dimension)
    search.run()
    frame = _checked_frame(search)
    points, log_weights = _hermite_rule(dimension, count)
    log_volume = np.where(search.found, sum(np.log(frame[axis, axis]) for axis in range(dimension)), np.nan)
    return placed_points(search.centre, frame, points), log_weights[:, None] + log_volume[..., None, :]


@cache
def _hermite_rule(dimension: int, count: int) -> tuple[Array, Array]:
    """Points [d, M] and log weights [M] for an integrand like a standard normal density."""
    line, weights = np.polynomial.hermite_e.hermegauss(count)
    grid = np.indices((count,) * dimension).reshape(dimension, -1)
    return line[grid], (np.log(weights) + line**2 / 2)[grid].sum(axis=0)


def _checked_frame(search: ModeSearch) -> Array:
    """The frame, corrected where the curvature at the mode says little about the width: a kink, or a flat top.

    Each correction is continuous in f, and is none at all for an integrand that is roughly Gaussian.
    """
    axes = np.eye(len(search.centre))
    frame = np.where(search.found, search.frame, np.multiply.outer(axes, np.ones(search.found.shape)))
    values = search.heights(placed_points(search.centre, frame, _CHECK_DISTANCE * np.hstack([axes, -axes])))
    ahead, behind = np.split((search.height - values) / (_CHECK_DISTANCE**2 / 2), 2)  # both 1 for a Gaussian
    # Too slow a fall is taken to be linear, and too fast a fall quartic.
    stretch = np.fmax(1, 1 / np.maximum(ahead + behind, 0.02))
    squeeze = np.fmin(1, 3 / np.clip(np.minimum(ahead, behind), 1, 1e4)) ** 0.25
    return frame * stretch * squeeze
