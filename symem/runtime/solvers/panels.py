"""Adaptive Gauss-Lobatto quadrature of many functions of one variable at once, by halving the worst panel of each."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..arrays.special import quick_exp
from ..schema import Array

# From points [m, ...] to the log integrand [m, ...], which is -inf where it is not sound.
LogIntegrand = Callable[[Array], Array]


class Panels(NamedTuple):
    """Nodes and their log weights [point, ...], and the log of each node's term in the sum."""

    nodes: Array
    log_weights: Array
    log_terms: Array

    @property
    def log_integral(self) -> Array:
        return log_sum(self.log_terms)


def adaptive_panels(
    integrand: LogIntegrand, edges: Array, points: int, most: int, tolerance: Array | float, floor: Array | None = None
) -> Panels:
    """A rule of at most `most` panels of `points` nodes for each integral, from the panels between `edges` [e, ...].

    The panel with the largest error is halved until that error is below `tolerance` times the integral (or times
    exp(`floor`), if that is larger), or below the mass of the panel that would have to make way. No integral's rule
    depends on another's.
    """
    count, rounds = len(edges) - 1, 2 * most + 30
    # For each panel: its two edges, its log mass and its log error. The terms are kept apart.
    table, terms = _measured(integrand, edges[:-1], edges[1:], points)
    for _ in range(rounds):
        lower, upper, mass, error = table[:, :count]
        worst, whole = error.argmax(axis=0)[None], log_sum(mass)
        allowed = np.log(tolerance) + (whole if floor is None else np.fmax(whole, floor))
        if count >= most:
            allowed = np.maximum(allowed, np.partition(mass, count - most, axis=0)[count - most])
        rough = error.max(axis=0) > allowed
        if not rough.any():
            break
        if count == table.shape[1]:
            table, terms = (np.concatenate([part, part], axis=1) for part in (table, terms))
        left, right = (np.take_along_axis(edge, worst, axis=0) for edge in (lower, upper))
        middle = (left + right) / 2
        halves = _measured(integrand, np.concatenate([left, middle]), np.concatenate([middle, right]), points)
        for store, new in zip((table, terms), halves, strict=True):
            old = np.take_along_axis(store, worst[None], axis=1)
            np.put_along_axis(store, worst[None], np.where(rough, new[:, :1], old), axis=1)
            store[:, count] = np.where(rough, new[:, 1], -np.inf)
        count += 1
    kept = np.argsort(-table[2, :count], axis=0, kind="stable")[None, :most]
    lower, upper = np.nan_to_num(np.take_along_axis(table[:2], kept, axis=1), neginf=0)
    nodes, log_weights = _placed(lower, upper, points)
    parts = nodes[1:-1], log_weights, np.take_along_axis(terms, kept, axis=1)
    return Panels(*(part.reshape(-1, *edges.shape[1:]) for part in parts))


def log_sum(terms: Array) -> Array:
    """log Σ exp over the first axis."""
    top = np.maximum(terms.max(axis=0), -np.finfo(float).max)
    return top + np.log(quick_exp(terms - top).sum(axis=0))


@cache
def lobatto_rule(count: int) -> tuple[Array, Array, Array]:
    """Points and weights on [-1, 1], and the matrix from weighted values to the last two Legendre coefficients.

    The edges are among the points, so that no kink can hide beside one.
    """
    legendre, degree = np.polynomial.legendre, count - 1
    points = np.concatenate([[-1], legendre.Legendre.basis(degree).deriv().roots(), [1]])
    basis = legendre.legvander(points, degree)
    weights = 2 / (count * degree * basis[:, -1] ** 2)
    return points, weights, np.linalg.inv(basis * weights[:, None])[-2:]


def _with_outer_points(count: int) -> Array:
    """The rule's points, and one beyond each edge, which shows whether the edge is a local maximum."""
    points = lobatto_rule(count)[0]
    return np.concatenate([[-2 - points[1]], points, [2 - points[-2]]])


def _placed(lower: Array, upper: Array, count: int) -> tuple[Array, Array]:
    """Nodes [count + 2, panel, ...], and log weights for all but the first and last."""
    half = (upper - lower) / 2
    nodes = lower + np.multiply.outer(1 + _with_outer_points(count), half)
    return nodes, np.add.outer(np.log(lobatto_rule(count)[1]), np.log(half))


def _measured(integrand: LogIntegrand, lower: Array, upper: Array, count: int) -> tuple[Array, Array]:
    """The edges, log mass and log error [4, panel, ...] of some panels, and their log terms [point, panel, ...]."""
    nodes, log_weights = _placed(lower, upper, count)
    heights = integrand(nodes.reshape(-1, *lower.shape[1:])).reshape(nodes.shape)
    terms = heights[1:-1] + log_weights
    top = np.maximum(terms.max(axis=0), -np.finfo(float).max)
    shares = quick_exp(terms - top)
    roughness = np.abs(np.einsum("cp,p...->c...", lobatto_rule(count)[2], shares)).sum(axis=0)
    # A narrow peak between two nodes shows only as a local maximum of the logarithm. If that is concave, the peak
    # lies below the lines through the maximum and its neighbours.
    gaps = np.diff(_with_outer_points(count)).reshape(-1, *[1] * lower.ndim)
    slopes = np.nan_to_num(np.diff(heights, axis=0), posinf=0, neginf=0) / gaps
    rise = np.maximum(slopes[:-1] * gaps[1:], -slopes[1:] * gaps[:-1])
    hidden = np.where((slopes[:-1] > 0) & (slopes[1:] < 0) & (rise > 4), terms + rise, -np.inf).max(axis=0)
    error = np.where(upper - lower > 1e-13 * np.abs(upper), np.maximum(top + np.log(roughness), hidden), -np.inf)
    return np.stack([lower, upper, top + np.log(shares.sum(axis=0)), error]), terms
