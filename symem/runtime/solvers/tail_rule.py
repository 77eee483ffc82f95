"""A quadrature rule for the mass of a density between a finite start and an end, for many densities at once.

The interval is mapped to the whole line by s, the log odds of the distance covered, or the log distance if there is no
end. Power laws at either end become straight lines in s, and are integrated exactly where the floats run out. The rest
is Gauss-Lobatto panels in v, with s = peak + width · sinh v, which are halved until each is smooth.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ..arrays.special import quick_exp
from ..schema import Array, is_sound

_PANEL_POINTS = 20
_PANEL_LENGTH = 2.0  # in v
_PANEL_TOLERANCE = 1e-9  # of its last Legendre coefficients, over the mass. The error is far smaller
_MOST_PANELS = 16  # that one element may halve at once, beyond which what looks like detail is rounding noise
_NEGLIGIBLE = 45.0  # a log ratio to the peak
_END_RATIO = 16.0  # between the distances of the two points that measure a power law
_PEAK_GRID = np.array([-120.0, -60, -30, -16, -8, -4, -2, 0, 2, 4, 8, 16, 30, 60, 120])


@dataclass(frozen=True)
class TailProblem:
    """Integrals, one for each element. Each argument is a scalar or an array [element]."""

    log_density: Callable[..., Array]
    arguments: Sequence[Array]
    start: Array
    end: Array
    direction: float  # the sign of end - start
    at_edge: Array  # whether the start is an edge of the support, as the end always is

    @cached_property
    def unit(self) -> Array:
        """The odds, as a distance, at s = 0."""
        return np.where(self.start == 0, 1, np.abs(self.start))

    @cached_property
    def needs_rounding_terms(self) -> bool:
        """Whether some interval has an edge of the support, other than 0, at one of its ends."""
        edges = np.append(self.start[self.at_edge], self.end)
        return bool((np.isfinite(edges) & (edges != 0)).any())

    def part(self, chosen: Array) -> "TailProblem":
        """Some of the elements."""
        arguments = [value[chosen] if value.ndim else value for value in self.arguments]
        ends = (self.start[chosen], self.end[chosen])
        return TailProblem(self.log_density, arguments, *ends, self.direction, self.at_edge[chosen])

    def height(self, x: Array, owner: Array | slice = slice(None)) -> Array:
        """The log density at x [..., point], with -inf where it is not sound. `owner` gives each point's element."""
        values = self.log_density(x, *(value[owner] if value.ndim else value for value in self.arguments))
        return np.broadcast_to(np.where(is_sound(values), values, -np.inf), x.shape)

    def locate(self, s: Array, owner: Array) -> tuple[Array, Array, Array | None]:
        """x, log dx/ds, and a rounding term [2, ...]: log(intended / rounded distance) from each end.

        The rounding term matters only at an edge of the support other than 0, and is None if there is no such edge.
        """
        start, end, unit = self.start[owner], self.end[owner], self.unit[owner]
        length, covered, log_jacobian = np.abs(end - start), unit * np.exp(s), s + np.log(unit)
        left, near = length, np.True_
        if bounded := np.isfinite(length).any():
            squeeze = 1 + covered / length
            covered, left = covered / squeeze, length / squeeze
            near, log_jacobian = covered <= left, log_jacobian - 2 * np.log(squeeze)
        x = start + self.direction * covered
        if bounded:
            x = np.where(near, x, end - self.direction * left)
        if (crossing := np.isinf(end) & (self.direction * start < 0)).any():
            # This keeps all the digits of an x near 0, however far away the start is.
            x = np.where(crossing & (s > -1), -start * np.expm1(s), x)
        if not self.needs_rounding_terms:
            return x, log_jacobian, None
        rounding = np.log(np.where(near, covered / np.abs(x - start), left / np.abs(x - end)))
        return x, log_jacobian, np.stack([rounding * near, rounding * ~near])

    def height_in_s(self, s: Array, owner: Array) -> Array:
        """The log integrand in s."""
        x, log_jacobian, _ = self.locate(s, owner)
        return self.height(x, owner) + log_jacobian


class _TailPeak(NamedTuple):
    """Where the integrand in s is highest, that height, and a width over which it changes little."""

    s: Array
    height: Array
    width: Array


class TailPanels(NamedTuple):
    """Nodes, in columns that each belong to one element."""

    owner: Array  # [panel]
    x: Array  # [point, panel]
    log_weights: Array  # [point, panel]
    rounding: Array | None  # [2, point, panel], from `locate`

    def log_terms(self, problem: TailProblem, power: Array) -> Array:
        """The log of each node's share of the integral, with its rounding term made good by the end's power law."""
        terms = problem.height(self.x, self.owner) + self.log_weights
        return terms if self.rounding is None else terms + (power[:, None, self.owner] * self.rounding).sum(axis=0)


@dataclass(frozen=True)
class TailRule:
    """Fixed nodes, which suit any arguments near those that they were chosen for."""

    panels: TailPanels
    ends: Array  # [2, 2, element]: at the start and at the end, the outermost point and one further in
    distances: Array  # of those from the start or the end; for an infinite end, from the start
    resolved: Array  # false where the peak is too narrow for the floats around it

    @property
    def sample(self) -> TailPanels:
        """A few of the nodes, which show where the mass lies."""
        return self.panels._replace(x=self.panels.x[2::7], log_weights=self.panels.log_weights[2::7])

    def log_mass(self, problem: TailProblem) -> Array:
        """The log of each element's integral."""
        beyond, power = _end_laws(problem, self.ends, self.distances)
        terms, owner = self.panels.log_terms(problem, power), self.panels.owner
        top = np.where(self.resolved, beyond.max(axis=0), np.nan)
        np.maximum.at(top, owner, terms.max(axis=0))
        inside = np.bincount(owner, quick_exp(terms - top[owner]).sum(axis=0), len(top))
        return np.where(np.isinf(top), top, top + np.log(inside + quick_exp(beyond - top).sum(axis=0)))


def build_tail_rule(problem: TailProblem) -> TailRule:
    """The rule for these integrals."""
    ends, distances, limits = _end_points(problem)
    peak = _find_peak(problem, limits)
    x = problem.locate(peak.s, np.arange(len(peak.s)))[0]
    grain = np.finfo(float).eps * np.abs(x) / (peak.width * np.abs(x - problem.start))
    tolerance = _PANEL_TOLERANCE + 10 * (grain + np.finfo(float).eps * np.abs(peak.height))
    panels = _smooth_panels(problem, peak, limits, _end_laws(problem, ends, distances)[1], tolerance)
    return TailRule(panels, ends, distances, (grain < 0.01) | (peak.width > 0.01) | (peak.s < limits[0] + 1))


def _smooth_panels(problem: TailProblem, peak: _TailPeak, limits: Array, power: Array, tolerance: Array) -> TailPanels:
    points, weights, last_coefficients = _lobatto_rule()
    owner, lower, upper = _first_panels(problem, peak, limits)
    kept, mass = [], np.zeros(len(peak.s))
    for depth in range(40, -1, -1):
        half, width = (upper - lower) / 2, peak.width[owner]
        growth = np.exp(lower + half * (1 + points))
        x, log_jacobian, rounding = problem.locate(peak.s[owner] + width / 2 * (growth - 1 / growth), owner)
        panels = TailPanels(
            owner, x, log_jacobian + np.log(weights * (width * half / 2) * (growth + 1 / growth)), rounding
        )
        terms = quick_exp(panels.log_terms(problem, power) - peak.height[owner])
        allowed = tolerance * (mass + np.bincount(owner, terms.sum(axis=0), len(mass)))
        rough = np.abs(last_coefficients @ terms).sum(axis=0) > allowed[owner]
        rough &= (np.bincount(owner, rough)[owner] <= _MOST_PANELS) & (depth > 0)
        mass += np.bincount(owner, terms.sum(axis=0) * ~rough, len(mass))
        kept.append([part.compress(~rough, axis=-1) for part in panels if part is not None])
        if not rough.any():
            break
        middle = (lower + half)[rough]
        owner, lower, upper = np.tile(owner[rough], 2), np.append(lower[rough], middle), np.append(middle, upper[rough])
    owner, x, log_weights, *roundings = (np.concatenate(parts, axis=-1) for parts in zip(*kept, strict=True))
    return TailPanels(owner, x, log_weights, roundings[0] if roundings else None)


@cache
def _lobatto_rule() -> tuple[Array, Array, Array]:
    """Points and weights [point, 1] on [-1, 1], and the matrix from weighted values to the last Legendre coefficients.

    The edges are among the points, so that no kink can hide beside one.
    """
    legendre, degree = np.polynomial.legendre, _PANEL_POINTS - 1
    points = np.concatenate([[-1], legendre.Legendre.basis(degree).deriv().roots(), [1]])
    basis = legendre.legvander(points, degree)
    weights = 2 / (_PANEL_POINTS * degree * basis[:, -1:] ** 2)
    return points[:, None], weights, np.linalg.inv(basis * weights)[-2:]


def _end_points(problem: TailProblem) -> tuple[Array, Array, Array]:
    """A rule's `ends` and `distances`, and s at the outermost points [2, element]."""
    length = np.abs(problem.end - problem.start)
    finite = np.isfinite(length)
    anchors = np.stack([problem.start, np.where(finite, problem.end, problem.start)])
    gaps = np.where(anchors == 0, np.minimum(1e-100, 1e-20 * length), 16 * np.spacing(np.abs(anchors)))
    gaps = np.minimum(gaps, length / 4 / _END_RATIO)
    gaps[1] = np.where(finite, -gaps[1], np.maximum(1e100, 1e20 * np.abs(problem.start)))
    ratios = np.stack([np.full(length.shape, _END_RATIO), np.where(finite, _END_RATIO, 1 / _END_RATIO)])
    ends = anchors[:, None] + problem.direction * np.stack([gaps, gaps * ratios], axis=1)
    distances = np.abs(ends - anchors[:, None])
    near, far = distances[:, 0]
    odds = np.stack([near / (1 - near / length), np.where(finite, length / far * (length - far), far)])
    limits = np.log(odds / problem.unit)
    return ends, distances, np.where(limits < -np.log(np.finfo(float).tiny), limits, np.nan)


def _end_laws(problem: TailProblem, ends: Array, distances: Array) -> tuple[Array, Array]:
    """At the start and at the end, the log mass beyond the outermost point, and the power of the distance there."""
    heights = problem.height(ends.reshape(4, -1)).reshape(ends.shape) + np.log(distances)
    slope = (heights[:, 1] - heights[:, 0]) / np.abs(np.log(distances[:, 1] / distances[:, 0]))
    slope[0] = np.where(problem.at_edge, slope[0], 1)
    slope = np.where(np.isfinite(slope) & (np.abs(heights[:, 0]) < 1e9), slope, 1)  # else rounding has swamped it
    converges = slope > 1e-9
    return np.where(converges, heights[:, 0] - np.log(slope), np.nan), np.clip(slope - 1, -1, 0)


def _find_peak(problem: TailProblem, limits: Array) -> _TailPeak:
    everyone = np.arange(len(problem.start))
    s = np.vstack([limits[0], np.clip(_PEAK_GRID[:, None], *limits), limits[1]])
    s, heights = _best_three(s, problem.height_in_s(s, everyone))
    for _ in range(300):
        steep = 2 * heights[1] - heights[0] - heights[2] > 0.5
        unsettled = np.flatnonzero(steep & np.isfinite(heights[1]) & (s[2] - s[0] > 1e-15 * np.abs(s[1])))
        if not len(unsettled):
            break
        five, values = np.empty((2, 5, len(unsettled)))
        five[::2], values[::2] = s[:, unsettled], heights[:, unsettled]
        five[1::2] = (five[:-1:2] + five[2::2]) / 2
        values[1::2] = problem.height_in_s(five[1::2], unsettled)
        s[:, unsettled], heights[:, unsettled] = _best_three(five, values)
    return _TailPeak(s[1], heights[1], np.minimum(s[2] - s[0], 1))


def _best_three(s: Array, heights: Array) -> tuple[Array, Array]:
    """The highest point and its distinct neighbours. Ties go to the right, where a Jacobian lost to rounding points."""
    best = len(s) - 1 - heights[::-1].argmax(axis=0)
    at = np.take_along_axis(s, best[None], axis=0)
    trio = np.clip(np.stack([(s < at).sum(axis=0) - 1, best, (s <= at).sum(axis=0)]), 0, len(s) - 1)
    return np.take_along_axis(s, trio, axis=0), np.take_along_axis(heights, trio, axis=0)


def _first_panels(problem: TailProblem, peak: _TailPeak, limits: Array) -> tuple[Array, Array, Array]:
    """The owner and the edges in v of panels that run out from the peak until the integrand is negligible."""
    reach = np.nan_to_num(np.abs(np.arcsinh((limits - peak.s) / peak.width)), posinf=0)
    number, side, owner = np.nonzero(np.arange(0, reach.max(), _PANEL_LENGTH)[:, None, None] < reach)
    inner = (2 * side - 1) * number * _PANEL_LENGTH
    outer = (2 * side - 1) * np.minimum((number + 1) * _PANEL_LENGTH, reach[side, owner])
    height = problem.height_in_s(peak.s[owner] + peak.width[owner] * np.sinh(inner), owner)
    kept = height + np.abs(inner) >= peak.height[owner] - _NEGLIGIBLE
    return owner[kept], np.minimum(inner, outer)[kept], np.maximum(inner, outer)[kept]
