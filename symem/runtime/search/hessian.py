"""The whole Hessian of the objective, from differences of the score that run side by side."""

import numpy as np

from ..schema import Array
from .surface import LOG_UNIT, Quadratic, Sites, Surface, representable

_DIFFERENCE = 1e-4  # a step, in standard errors with all else held
_LOG_DIFFERENCE = 1e-5
_WEAK = 1e-3  # an eigenvalue of the scaled Hessian that forward differences cannot resolve


def first_differences(surface: Surface, sites: Sites, origin: Array) -> Array:
    """[point, entry]: first guesses at the finite-difference steps.

    They are scaled by the distance from the start, `origin`, as the size of a value may say nothing of its scale.
    """
    size = np.where(sites.moving, np.abs(sites.free), 0.0)
    travel = np.nan_to_num(np.abs(sites.free - surface.layout.to_free(surface.layout.unflatten(origin))))
    steps = np.clip(_DIFFERENCE * travel, 1e-11 * size, 1e-6 * size)
    return np.where(surface.logs, _LOG_DIFFERENCE, np.where(steps > 0, steps, 1e-20))


def dense_quadratic(surface: Surface, sites: Sites, steps: Array, tol: float) -> Quadratic:
    """The eigenvectors of the scaled Hessian. `steps` [point, entry] are the differences, and are improved in place.

    An eigenvalue that is lost in the error of forward differences is measured again along its own eigenvector, by a
    longer central difference, if it could hide a gain of `tol`.
    """
    count, width = len(steps), max(1, int(sites.own.sum(axis=1).max()))
    axes = np.argsort(~sites.own, axis=1, kind="stable")[:, :width]
    taken, matrix = _coordinate_differences(surface, sites, axes, steps)
    slopes, own = np.take_along_axis(sites.gradient, axes, axis=1), np.diagonal(matrix, axis1=1, axis2=2)
    # Of the two ways to a mixed derivative, the one that steps further, in standard errors, has less rounding.
    reach = np.abs(own) * taken**2 + 1e-300
    matrix = matrix * reach[..., None] / (reach[..., None] + reach[:, None])
    unit = np.maximum(np.abs(own), 1e-10 * np.abs(slopes / taken)) ** -0.5
    unit = np.where(surface.logs[axes], np.minimum(unit, LOG_UNIT), unit)
    unit = np.where(np.isfinite(unit) & (taken != 0), unit, 0.0)
    matrix = _bounded((matrix + matrix.mT) * unit[..., None] * unit[:, None]) + np.eye(width) * (unit == 0)[:, None]
    basis = np.zeros((count, width, surface.layout.size))
    np.put_along_axis(basis, axes[..., None], unit[..., None], axis=2)

    diagonal = np.abs(np.diagonal(matrix, axis1=1, axis2=2))
    roots, vectors = np.linalg.eigh(matrix)
    directions, usual = vectors.mT @ basis, np.einsum("sij,si->sj", vectors**2, diagonal)
    weak = (np.abs(roots) < _WEAK * usual) & (_along(directions, sites.gradient) ** 2 > 1e-12 * usual * tol)
    if weak.any():
        roots, turn = np.linalg.eigh(_bounded(_remeasured(surface, sites, directions, roots, weak)))
        directions, usual = turn.mT @ directions, np.einsum("sij,si->sj", (vectors @ turn) ** 2, diagonal)
    growth = np.zeros_like(steps)
    rate = np.nan_to_num(-own / np.abs(slopes))
    np.put_along_axis(growth, axes, np.where(surface.logs[axes] & (rate > 0.5) & (rate < 3), np.round(rate), 0), axis=1)
    curvatures = np.maximum(np.abs(roots), 1e-12 * usual + 1e-15)
    return Quadratic(directions, _along(directions, sites.gradient), curvatures, roots < -1e-4 * usual - 1e-12, growth)


def _bounded(matrix: Array) -> Array:
    """A scaled Hessian that can be factorised, even where an entry is so far out that its score is only rounding."""
    return np.clip(np.nan_to_num(matrix), -1e50, 1e50)


def _along(directions: Array, vectors: Array) -> Array:
    return np.asarray((directions @ vectors[..., None])[..., 0])


def _coordinate_differences(surface: Surface, sites: Sites, axes: Array, steps: Array) -> tuple[Array, Array]:
    """The step taken along each axis, and minus the Hessian [point, axis stepped, axis]; both 0 where that failed.

    A step goes uphill, so that it crosses any kink that stops EM. One of the wrong length is taken again.
    """
    taken, matrix = np.zeros(axes.shape), np.zeros((*axes.shape, axes.shape[1]))
    longest = np.where(surface.logs, _DIFFERENCE, 1e-3 * surface.widest(sites))
    at, axis = np.nonzero(np.take_along_axis(sites.own, axes, axis=1))
    for _ in range(8):
        if not len(at):
            break
        rows, entry = np.arange(len(at)), axes[at, axis]
        moves, tried = np.zeros((len(at), steps.shape[1])), steps[at, entry]
        moves[rows, entry] = np.copysign(tried, sites.gradient[at, entry])
        moves = representable(sites, at, moves)
        step, responses = moves[rows, entry], surface.responses(sites, at, moves)
        length = np.sqrt(np.abs(step * responses[rows, entry]))  # in standard errors
        sound = np.isfinite(responses).all(axis=1) & (step != 0)
        taken[at[sound], axis[sound]] = step[sound]
        matrix[at[sound], axis[sound]] = (np.take_along_axis(responses, axes[at], axis=1) / step[:, None])[sound]
        wanted = tried * np.where(sound, np.clip(_DIFFERENCE / length, 1e-4, 1e6), 1e-2)
        wanted = np.clip(wanted, 8 * np.spacing(np.abs(sites.free[at, entry])), longest[at, entry])
        short = (length < _DIFFERENCE / 100) & (wanted > 20 * tried)
        again = short | (~(length < 20 * _DIFFERENCE) & (wanted < tried / 2))
        steps[at, entry], at, axis = wanted, at[again], axis[again]
    return taken, matrix


def _remeasured(surface: Surface, sites: Sites, directions: Array, roots: Array, weak: Array) -> Array:
    """Minus the Hessian in the basis of `directions`, with the rows of the weak ones measured afresh."""
    at, which = np.nonzero(weak)
    spread = np.abs(directions[at, which] / surface.widest(sites)[at]).max(axis=1, keepdims=True)
    length = 100 * _DIFFERENCE / np.maximum(10 * spread, 1)
    moves = representable(sites, at, directions[at, which] * length)
    ahead, behind = np.split(surface.responses(sites, np.tile(at, 2), np.concatenate([moves, -moves])), 2)
    responses, rows = np.zeros_like(directions), np.zeros(roots.shape, dtype=bool)
    rows[at, which] = sound = np.isfinite(ahead - behind).all(axis=1)
    responses[at[sound], which[sound]] = ((ahead - behind) / (2 * length))[sound]
    measured, times = responses @ directions.mT, 1.0 * rows[..., None] + rows[:, None]
    known = roots[..., None] * np.eye(roots.shape[1])
    return np.where(times > 0, (measured + measured.mT) / np.maximum(times, 1), known)
