"""Quadrature rules for ∫ exp f in one or two dimensions, placed for each unit from values of f alone.

Every rule is laid out in widths from a mode of f. Gauss-Hermite needs the fewest nodes where exp f is nearly normal.
The trapezoid rule, on a scale that stretches the tails, converges quickly for any smooth f. Adaptive panels also
follow kinks and steps, and find other modes.
"""

from enum import IntEnum
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..schema import Array
from .mode_search import ModeSearch, Potential, placed_points
from .panels import LogIntegrand, Panels, adaptive_panels

_CHECK_DISTANCE = 3.0  # in widths
_SURVEY_DISTANCES = np.geomspace(2, 2e4, 36)
_RANGE_DISTANCES = np.array([1.5, 3, 4.5, 6, 8, 12, 20, 40, 100, 1e3, 1e5, 1e9, 1e15])
_LINEAR_WIDTHS = 2.0  # how far from the mode the trapezoid rule's nodes are about evenly spaced
_PANEL_POINTS = 10
_PANEL_EDGES = np.array([-32, -9.6, -7.2, -4.8, -2.4, 0, 2.4, 4.8, 7.2, 9.6, 32])  # in arsinh of widths
_POINTS_AT_ONCE = 512
_NEGLIGIBLE = 60.0  # a log ratio to the whole integral


class Method(IntEnum):
    """How the nodes are placed."""

    HERMITE = 0
    TRAPEZOID = 1
    PANELS = 2


class Rule(NamedTuple):
    """A method, and its number of nodes along each dimension. For panels that is a multiple of 10."""

    method: Method
    nodes: int
    terms: int = 32  # of the sum over each count latent


@np.errstate(all="ignore")
def adaptive_nodes(potential: Potential, dimension: int, rule: Rule, survey: bool = False) -> tuple[Array, Array]:
    """Nodes [..., dimension, M, n] and log weights [..., M, n] with ∫ exp f ≈ Σ exp(f(nodes) + log weights).

    `potential` takes points [..., dimension, m, n or 1] to f [..., m, n]. M is `rule.nodes` ** dimension. Except with
    panels, a unit whose f has no mode that can be found has NaN weights. With `survey`, the trapezoid rule's weights
    are raised by the rough mass of the modes that it misses.
    """
    search = ModeSearch(potential, dimension)
    search.run()
    frame, peaked = _checked_frame(search)
    log_volume = sum(np.log(frame[axis, axis]) for axis in range(dimension))
    if rule.method == Method.PANELS:
        offsets, log_weights = _panel_rule(search, frame, rule.nodes // _PANEL_POINTS)
        return _points(search, frame, offsets), np.moveaxis(log_weights + log_volume, 0, -2)
    log_volume = np.where(peaked, log_volume, np.nan)
    if rule.method == Method.HERMITE:
        points, log_weights = _hermite_rule(dimension, rule.nodes)
        return placed_points(search.centre, frame, points), log_weights[:, None] + log_volume[..., None, :]
    ends = _range(search, frame, depth=14 + rule.nodes / 6, margin=1.2 if survey else 1)
    offsets, log_weights = _trapezoid_rule(ends, rule.nodes)
    if survey:
        log_volume = log_volume + np.log1p(_mass_elsewhere(search, frame, ends, rule.nodes))
    nodes = _points(search, frame, offsets)
    if search.wary.any() or np.abs(ends).max() > 30:
        # Where f may overflow or be undefined, only a look at every node is safe.
        offsets, log_weights = _without_negligible(offsets, log_weights, search.heights(nodes) + log_weights)
        nodes = _points(search, frame, offsets)
    return nodes, np.moveaxis(log_weights + log_volume, 0, -2)


def _points(search: ModeSearch, frame: Array, offsets: Array) -> Array:
    """The points at offsets [d, m, ..., n] from each unit's mode, laid out for the potential."""
    points = search.centre[:, None] + sum(frame[:, axis, None] * offset for axis, offset in enumerate(offsets))
    return np.ascontiguousarray(np.moveaxis(points, (0, 1), (-3, -2)))


def _without_negligible(offsets: Array, log_weights: Array, log_terms: Array) -> tuple[Array, Array]:
    """Move each node whose term is negligible onto the node with the largest, at a tiny weight, to avoid overflow."""
    best = log_terms.argmax(axis=0)[None]
    kept = log_terms >= np.take_along_axis(log_terms, best, axis=0) - _NEGLIGIBLE
    idle = np.take_along_axis(log_weights, best, axis=0) - _NEGLIGIBLE
    return np.where(kept, offsets, np.take_along_axis(offsets, best[None], axis=1)), np.where(kept, log_weights, idle)


def _range(search: ModeSearch, frame: Array, depth: float, margin: float) -> Array:
    """The lowest and highest offsets [2, d, ..., n] of a box outside which the mass is about exp(-depth) or less.

    Along each of several rays the last crossing of that depth is interpolated, so the box is continuous in f.
    """
    dimension, rays, ends = len(frame), _rays(len(frame)), []
    logs = np.log(_RANGE_DISTANCES)
    for ray in rays:
        heights = search.heights(placed_points(search.centre, frame, np.outer(ray, _RANGE_DISTANCES)))
        falls = np.log(np.clip(((search.height - heights).T - dimension * logs).T, 0.1, 1e4) / depth)
        inside = np.concatenate([np.ones((1, *falls.shape[1:]), bool), falls[1:-1] < 0])
        last = len(inside) - 1 - inside[::-1].argmax(axis=0)
        near, far = np.take_along_axis(falls, np.stack([last, last + 1]), axis=0)
        share = np.where(near < 0, np.where(far > 0, near / (near - far), 1), 0)
        ends.append(np.multiply.outer(ray, margin * np.exp(logs[last] + share * (logs[last + 1] - logs[last]))))
    return np.stack([np.min(ends, axis=0), np.max(ends, axis=0)])


def _rays(dimension: int) -> Array:
    """Unit vectors [ray, d] along the axes and, in two dimensions, between them."""
    angles = np.arange(8) * np.pi / 4
    return np.array([[1.0], [-1.0]]) if dimension == 1 else np.stack([np.cos(angles), np.sin(angles)], axis=1).round(12)


def _trapezoid_rule(ends: Array, count: int) -> tuple[Array, Array]:
    """Offsets [d, M, ..., n] and log weights [M, ..., n], evenly spaced in v, where an offset is c · sinh v."""
    low, high = np.arcsinh(ends / _LINEAR_WIDTHS)
    step = (high - low) / count
    v = low + np.multiply.outer(np.arange(count) + 0.5, step)
    lines, weights = _LINEAR_WIDTHS * np.sinh(v), np.log(_LINEAR_WIDTHS * np.cosh(v) * step)
    grid, axes = np.indices((count,) * len(low)).reshape(len(low), -1), np.arange(len(low))[:, None]
    return lines[grid, axes], weights[grid, axes].sum(axis=0)


def _panel_rule(search: ModeSearch, frame: Array, most: int) -> tuple[Array, Array]:
    """Offsets and log weights, as above. In two dimensions each node of the first has its own rule for the second."""
    shape, tolerance = search.found.shape, max(10 ** (-3.5 - most / 4), 1e-11)

    def heights(*lines: Array) -> Array:
        offsets = np.stack(np.broadcast_arrays(*lines))
        flat = offsets.reshape(len(lines), -1, *shape)
        parts = np.array_split(flat, -(-flat.shape[1] // _POINTS_AT_ONCE), axis=1)
        values = np.concatenate([search.heights(_points(search, frame, part)) for part in parts])
        return values.reshape(offsets.shape[1:])

    def along(integrand: LogIntegrand, units: tuple[int, ...], floor: Array | None = None) -> Panels:
        def stretched(v: Array) -> Array:
            return integrand(np.sinh(v)) + np.log(np.cosh(v))

        edges = np.multiply.outer(_PANEL_EDGES, np.ones(units))
        v, log_weights, log_terms = adaptive_panels(stretched, edges, _PANEL_POINTS, most, tolerance, floor)
        spare = [(0, most * _PANEL_POINTS - len(v))] + [(0, 0)] * len(units)
        parts = np.pad(np.sinh(v), spare), np.pad(log_weights + np.log(np.cosh(v)), spare)
        return Panels(*parts, np.pad(log_terms, spare, constant_values=-np.inf))

    def second(first: Array) -> Panels:
        # A slice far below the mode need not be exact, so long as such errors have a finite sum.
        return along(partial(heights, first), first.shape, floor=search.height - np.log1p(first**2))

    if len(frame) == 1:
        rule = along(heights, shape)
        return _without_negligible(rule.nodes[None], rule.log_weights, rule.log_terms)
    outer = along(lambda first: second(first).log_integral, shape)
    inner = second(outer.nodes)
    outer_weights = np.where(np.isfinite(outer.log_terms), outer.log_weights, -np.inf)
    offsets = np.stack(np.broadcast_arrays(outer.nodes, inner.nodes)).reshape(2, -1, *shape)
    sums = ((part + outer_weights).reshape(-1, *shape) for part in (inner.log_weights, inner.log_terms))
    return _without_negligible(offsets, *sums)


def _mass_elsewhere(search: ModeSearch, frame: Array, ends: Array, count: int) -> Array:
    """[..., n]: Laplace's estimate of the mass of the modes that a trapezoid rule misses, relative to the first mode's.

    f is evaluated along several rays, and a new mode search starts wherever it rises again.
    """
    dimension, mass = len(frame), np.zeros(search.found.shape)
    rays = [np.multiply.outer(ray, np.ones(mass.shape)) for ray in _rays(dimension)]
    if dimension == 2:  # a mirror image lies across an axis of the latent itself, or across its origin
        for mirrored in (search.centre, search.centre * np.array([1, 0]).reshape(2, *[1] * mass.ndim)):
            ray = _in_widths(frame, -mirrored)
            rays.append(np.nan_to_num(ray / np.hypot(*ray)))
    step = np.diff(np.arcsinh(ends / _LINEAR_WIDTHS), axis=0)[0] / count
    for ray in rays:
        points = _points(search, frame, np.moveaxis(np.multiply.outer(_SURVEY_DISTANCES, ray), 0, 1))
        values = search.heights(points)
        rising = np.where(values[1:] > values[:-1] + 0.01, values[1:], -np.inf)
        if not (seen := np.isfinite(rising).any(axis=0)).any():
            continue
        start = np.take_along_axis(points, (seen * (1 + rising.argmax(axis=0)))[..., None, None, :], axis=-2)
        other = ModeSearch(partial(_shifted, search.potential, start), dimension)
        other.run()
        offset = _in_widths(frame, np.moveaxis(start[..., 0, :], -2, 0) + other.centre - search.centre)
        widths = np.stack([other.frame[axis, axis] / frame[axis, axis] for axis in range(dimension)])
        missed = (offset < ends[0]) | (offset > ends[1]) | (widths < step * np.hypot(offset, _LINEAR_WIDTHS) / 2)
        missed = seen & missed.any(axis=0) & (np.abs(offset).max(axis=0) > _CHECK_DISTANCE)
        size = np.where(other.found, widths.prod(axis=0), 1) * np.exp(np.minimum(other.height - search.height, 500))
        mass += np.where(missed, size, 0)
    return mass


def _in_widths(frame: Array, vector: Array) -> Array:
    """A vector [d, ..., n] as an offset in a triangular frame."""
    first = vector[0] / frame[0, 0]
    return first[None] if len(frame) == 1 else np.stack([first, (vector[1] - frame[1, 0] * first) / frame[1, 1]])


def _shifted(potential: Potential, origin: Array, points: Array) -> Array:
    return potential(origin + points)


@cache
def _hermite_rule(dimension: int, count: int) -> tuple[Array, Array]:
    """Points [d, M] and log weights [M] for an integrand like a standard normal density."""
    line, weights = np.polynomial.hermite_e.hermegauss(count)
    grid = np.indices((count,) * dimension).reshape(dimension, -1)
    return line[grid], (np.log(weights) + line**2 / 2)[grid].sum(axis=0)


def _checked_frame(search: ModeSearch) -> tuple[Array, Array]:
    """The frame, corrected where the curvature at the mode says little about the width: a kink, or a flat top.

    Each correction is continuous in f, and is none at all for an integrand that is roughly Gaussian. Also gives
    whether each unit is at a peak: a search does not settle on a kink, but f falls away from it all the same.
    """
    axes = np.eye(len(search.centre))
    frame = np.where(search.found, search.frame, np.multiply.outer(axes, np.ones(search.found.shape)))
    values = search.heights(placed_points(search.centre, frame, _CHECK_DISTANCE * np.hstack([axes, -axes])))
    ahead, behind = np.split((search.height - values) / (_CHECK_DISTANCE**2 / 2), 2)  # both 1 for a Gaussian
    # Too slow a fall is taken to be linear, and too fast a fall quartic.
    stretch = np.fmax(1, 1 / np.maximum(ahead + behind, 0.02))
    squeeze = np.fmin(1, 3 / np.clip(np.minimum(ahead, behind), 1, 1e4)) ** 0.25
    return frame * stretch * squeeze, search.found | (np.minimum(ahead, behind) > 0).all(axis=0)
