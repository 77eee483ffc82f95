"""The posterior of each unit as weighted points: all its discrete states, each with a grid over the continuous rest."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from ...runtime.schema import Array, Arrays
from ...simulation.evaluator import log_sum_exp
from .joint import Joint

MOST_POINTS = 6000  # for each unit
_MOST_SAMPLED_STATES, _SAMPLED = 100, 100_000  # the second is of points, over all states and units
_FINEST = (96, 40)  # nodes, along one dimension and along each of several
_STEP = 0.05  # of a finite difference, in standard deviations
_NEGLIGIBLE = 1e-18


@dataclass(frozen=True)
class Points:
    """A rule for sums and integrals over the unknowns, made at one theta."""

    joint: Joint
    theta: Arrays
    states: Array  # [point, slot]
    free: Array  # [point, unit, dimension]
    log_joint: Array  # [point, unit]
    logliks: Array  # [unit]
    weights: Array  # [point, unit]: the posterior's share of each point

    def expected(self, values: Array) -> float:
        """The posterior expectation of values [point, unit], summed over the units with their weights."""
        return float(np.where(self.weights > _NEGLIGIBLE, self.weights * values, 0.0).sum(axis=0) @ self.unit_weights)

    @property
    def unit_weights(self) -> Array:
        data = self.joint.data
        return data.weights[data.schema.rows].reshape(self.joint.units, -1)[:, 0]

    @property
    def loglik(self) -> float:
        return float(self.logliks @ self.unit_weights)

    def q(self, theta: Arrays) -> float:
        """Q(theta, the theta of these points), without the prior, and with any censored values' entropy."""
        return self.expected(self.joint(theta, self.states, self.free, self.theta))


def is_within_reach(joint: Joint, normal: bool = False) -> bool:
    """Whether two grids of different fineness can be afforded, or for a `normal` posterior the search for its peak."""
    size = joint.dimensions
    return joint.n_states * (min(3**size, 1 + size * (size + 1)) if normal else 3**size) <= MOST_POINTS


def _normal_points(joint: Joint, theta: Arrays, start: Array) -> tuple[Points, Points]:
    """Two rules of 2 points a dimension, ±√d along orthogonal axes. They are exact if the posterior is normal.

    The second has other axes, so the two differ if it is not.
    """
    states, size = joint.states(), joint.dimensions
    centre, scale = _peaks(joint, theta, states, start)
    log_weights = np.full(2 * size, size * (1 + np.log(2 * np.pi)) / 2 - np.log(2 * size))
    turned = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    first, second = (
        _weighted(joint, theta, states, centre, scale, np.sqrt(size) * np.vstack([axes, -axes]), log_weights)
        for axes in (np.eye(size), turned)
    )
    return first, second


def can_be_sampled(joint: Joint) -> bool:
    """Whether `sampled_points` can be afforded."""
    return joint.n_states <= (_MOST_SAMPLED_STATES if joint.dimensions else MOST_POINTS) and joint.dimensions <= 12


def sampled_points(joint: Joint, theta: Arrays, start: Array) -> list[Points]:
    """Several rules for more dimensions than a grid can have: Sobol points, from a t about each state's peak."""
    from scipy.stats import qmc, t

    states = joint.states()
    centre, scale = _peaks(joint, theta, states, start)
    if not joint.dimensions:
        return [_points(joint, theta, states, centre, scale, 2)] * 2
    power = int(np.clip(np.log2(_SAMPLED / (len(states) * joint.units)), 8, 13))
    rules, wide = [], t(4, scale=1.2)
    for seed in range(4):
        offsets = wide.ppf(qmc.Sobol(joint.dimensions, seed=seed).random_base2(power).clip(1e-9, 1 - 1e-9))
        log_widths = -wide.logpdf(offsets).sum(axis=1) - np.log(len(offsets))
        rules.append(_weighted(joint, theta, states, centre, scale, offsets, log_widths))
    return rules


def posterior_points(joint: Joint, theta: Arrays, start: Array) -> tuple[Points, Points]:
    """A rule that has settled, or else the finest affordable; and another, by which to judge its error."""
    if not is_within_reach(joint):
        return _normal_points(joint, theta, start)
    states = joint.states()
    centre, scale = _peaks(joint, theta, states, start)
    coarse = _points(joint, theta, states, centre, scale, 2)
    if not joint.dimensions:
        return coarse, coarse
    finest = min(_FINEST[joint.dimensions > 1], int((MOST_POINTS / len(states)) ** (1 / joint.dimensions) + 1e-9))
    fine = _points(joint, theta, states, centre, scale, 3)
    if np.abs(fine.logliks - coarse.logliks).max() < 1e-10:  # it is Gaussian, so two nodes are exact
        return coarse, fine
    for order in sorted({max(3, finest * eighths // 8) for eighths in (2, 4, 6, 8)} - {3}):
        coarse, fine = fine, _points(joint, theta, states, centre, scale, order)
        if np.abs(fine.logliks - coarse.logliks).max() < 1e-8:
            break
    return fine, coarse


def _at_offsets(joint: Joint, states: Array, centre: Array, scale: Array, offsets: Array) -> tuple[Array, Array]:
    """The states and free values at each offset from each state's centre."""
    free = centre + np.einsum("sude,oe->osud", scale, offsets)
    return np.tile(states, (len(offsets), 1)), free.reshape(len(offsets) * len(states), *centre.shape[1:])


def _rule(order: int) -> tuple[Array, Array]:
    """Nodes and log weights for an integral over the line. Where there are enough, they reach further than Gauss's."""
    if order < 28:
        nodes, weights = np.polynomial.hermite_e.hermegauss(order)
        return nodes, np.log(weights) + nodes**2 / 2
    t, step = np.linspace(-1, 1, order, retstep=True)
    reach = min(order / 12, 3.5)
    return 3 * np.sinh(reach * t), np.log(3 * reach * step * np.cosh(reach * t))


def _points(joint: Joint, theta: Arrays, states: Array, centre: Array, scale: Array, order: int) -> Points:
    nodes, log_widths = _rule(order)
    grid = np.array(list(itertools.product(range(order), repeat=joint.dimensions)), np.intp)
    return _weighted(joint, theta, states, centre, scale, nodes[grid], log_widths[grid].sum(axis=1))


def _weighted(
    joint: Joint, theta: Arrays, states: Array, centre: Array, scale: Array, offsets: Array, log_widths: Array
) -> Points:
    """The rule with these offsets [point, dimension] from each peak, in standard deviations."""
    log_weights = log_widths[:, None, None] + np.linalg.slogdet(scale)[1]
    states, free = _at_offsets(joint, states, centre, scale, offsets)
    log_joint = joint(theta, states, free)
    terms = log_joint + log_weights.reshape(log_joint.shape)
    logliks = log_sum_exp(terms, 0)
    shares = np.exp(terms - logliks)
    kept = (shares > _NEGLIGIBLE).any(axis=1) | np.isnan(shares).any(axis=1)
    return Points(joint, theta, states[kept], free[kept], log_joint[kept], logliks, shares[kept])


def _peaks(joint: Joint, theta: Arrays, states: Array, start: Array) -> tuple[Array, Array]:
    """For each state and unit, the mode of the continuous unknowns and a root of their covariance."""
    size, eye = joint.dimensions, np.eye(joint.dimensions)
    centre = np.tile(start, (len(states), 1, 1))
    scale = np.tile(0.5 * eye, (*centre.shape[:2], 1, 1))
    rows, columns = np.tril_indices(size)
    offsets = _STEP * np.concatenate([np.zeros((1, size)), eye[rows] + eye[columns], -eye[rows] - eye[columns]])
    for _ in range(40 if size else 0):
        heights = joint(theta, *_at_offsets(joint, states, centre, scale, offsets)).reshape(-1, *centre.shape[:2])
        ahead, behind = np.split(np.moveaxis(heights[1:] - heights[0], 0, -1), 2, axis=-1)
        usable = np.isfinite(heights[..., None]).all(axis=0)
        slope = np.where(usable, (ahead - behind)[..., rows == columns] / (4 * _STEP), 0.0)
        along = np.zeros_like(scale)
        along[..., rows, columns] = along[..., columns, rows] = -(ahead + behind) / _STEP**2
        own = np.diagonal(along, axis1=-2, axis2=-1) / 4
        bend = np.where(np.expand_dims(usable, -1), (along - own[..., None] - own[..., None, :]) / 2, eye)
        values, vectors = np.linalg.eigh(bend)
        change = vectors / np.sqrt(np.maximum(np.abs(values), 0.05))[..., None, :]
        scale, step = scale @ change, np.einsum("sude,sud->sue", change, slope)
        trials = centre + np.multiply.outer([1, 0.3, 0.03, 0], np.einsum("sude,sue->sud", scale, step))
        found = joint(theta, np.tile(states, (4, 1)), trials.reshape(-1, *centre.shape[1:])).reshape(trials.shape[:-1])
        found[0] += 1e-6  # so that rounding does not refuse the last step
        centre = np.take_along_axis(trials, found.argmax(axis=0)[None, ..., None], axis=0)[0]
        if np.abs(step).max() < 0.02 and np.abs(values - 1).max() < 0.1:
            break
    return centre, scale
