"""Adaptive Gauss-Hermite quadrature in one or two dimensions, from values of the log integrand alone."""

from functools import cache, partial

import numpy as np

from ..schema import Array
from .mode_search import ModeSearch, Potential, placed_points

_CHECK_DISTANCE = 3.0  # in widths
_SURVEY_DISTANCES = np.geomspace(2, 1000, 28)


@np.errstate(all="ignore")
def adaptive_nodes(potential: Potential, dimension: int, count: int, survey: bool = False) -> tuple[Array, Array]:
    """Nodes [..., dimension, M, n] and log weights [..., M, n] with ∫ exp f ≈ Σ exp(f(nodes) + log weights).

    `potential` takes points [..., dimension, m, n or 1] to f [..., m, n]. M is `count` ** dimension. A unit whose f has
    no mode that can be found has NaN weights. With `survey`, the weights are raised by the rough mass of other modes.
    """
    search = ModeSearch(potential, dimension)
    search.run()
    frame = _checked_frame(search)
    points, log_weights = _hermite_rule(dimension, count)
    log_volume = np.where(search.found, sum(np.log(frame[axis, axis]) for axis in range(dimension)), np.nan)
    if survey:
        log_volume = log_volume + np.log1p(_mass_elsewhere(search, frame))
    return placed_points(search.centre, frame, points), log_weights[:, None] + log_volume[..., None, :]


def _mass_elsewhere(search: ModeSearch, frame: Array) -> Array:
    """Look out along each axis for where f rises again, and climb from there. Masses are Laplace's, and relative."""
    dimension, mass = len(frame), np.zeros(search.found.shape)
    for direction in np.vstack([np.eye(dimension), -np.eye(dimension)]):
        points = placed_points(search.centre, frame, np.outer(direction, _SURVEY_DISTANCES))
        values = search.heights(points)
        rising = np.where(values[1:] > values[:-1] + 0.01, values[1:], -np.inf)
        if not (seen := search.found & np.isfinite(rising).any(axis=0)).any():
            continue
        start = np.take_along_axis(points, (seen * (1 + rising.argmax(axis=0)))[..., None, None, :], axis=-2)
        other = ModeSearch(partial(_shifted, search.potential, start), dimension)
        other.run()
        gap = np.abs(np.moveaxis(start[..., 0, :], -2, 0) + other.centre - search.centre)
        apart = (gap > _CHECK_DISTANCE * np.abs(frame).sum(axis=1)).any(axis=0)
        widths = np.prod([other.frame[axis, axis] / search.frame[axis, axis] for axis in range(dimension)], axis=0)
        mass += np.where(seen & other.found & apart, widths * np.exp(np.minimum(other.height - search.height, 500)), 0)
    return mass


def _shifted(potential: Potential, origin: Array, points: Array) -> Array:
    return potential(origin + points)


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
