"""The best normal q, as the shift b and the weight w of each term that is not quadratic in its predictor.

Moving b and w towards the values that the present q asks for is a natural gradient step on the bound, and a Newton
step in q's mean. Such steps are mixed by Anderson's method while that closes in on the fixed point, and are otherwise
shortened until the bound rises. For log-concave terms there is one maximum, so where the iteration begins changes
only the time that it takes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..schema import Array, is_sound
from .primitives import Closure

_MOST_STEPS = 100  # any q gives a bound, and the next call goes on from this one
_MOST_IDLE = 12  # steps that do not halve the residual, as where q is so wide that its nodes miss the term's bend
_CLEAR_GAIN = 0.1  # in the bound, of a step that is not idle whatever the residual does
_SETTLED = 1e-14  # of `Point.residual`
_ROUNDING = 1e-12  # of the bound, relative to its size
_KNOWN = 1e-12  # a predictor's variance times its weight
_SHORTEST = 1e-12
_MIXED = 5  # earlier steps
_PATIENCE, _SETBACK = 4, 10.0  # how many such steps may pass without progress, and how far they may stray
_COLD_WEIGHTS = (1.0, 1e3, 1e6, 1e9)


class Memory:
    """A tile's sites, and where the last iteration on that tile ended: [S, (b, w), site]."""

    def __init__(self, steepness: Sequence[Array]) -> None:
        """For each site, the c² of a link such as exp(c η); or 0, where η is in the units of the data."""
        self.shapes, self.ends = [np.shape(one) for one in steepness], np.cumsum([np.size(one) for one in steepness])
        self.steepness = np.concatenate([np.ravel(one) for one in steepness])
        self.last: Array | None = None


@dataclass(frozen=True)
class Point:
    """Sites [S, (b, w), site], and what follows from them for each predictor [S, site]."""

    sites: Array
    mean: Array
    variance: Array
    slope: Array  # E f′, less the slope of the site at the mean
    excess: Array  # −E f″, less the site's weight
    residual: Array  # [S]: about twice what is left to gain, or infinite where the sites are of no use

    def unless(self, chosen: Array, other: Point) -> Point:
        """For each of the S starts, `other` where `chosen` [S] holds, and else this point."""
        if chosen.all() or not chosen.any():
            return other if chosen.all() else self
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Point(*(np.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), b, a) for a, b in pairs))

    def step(self, steepness: Array) -> Array:
        """Towards the fixed point. Under a steep link, a larger w lowers the variance, and so asks for less."""
        # With the weight that is asked for, the variance would be no more than its reciprocal.
        feedback = self.variance * np.minimum(self.variance * np.abs(self.sites[:, 1] + self.excess), 1) / 2
        change = self.excess / (1 + steepness * feedback)
        return np.stack([self.slope + change * self.mean, change], axis=1)

    def errors(self) -> Array:
        """[S, 2 × site]: the residual is the sum of their squares."""
        return np.concatenate([np.sqrt(self.variance) * self.slope, self.variance * self.excess / np.sqrt(2)], axis=1)


@dataclass(frozen=True)
class Equations:
    """The generated functions of the sites. The `bound` comes in parts, along `rank` axes."""

    memory: Memory
    moments: Closure
    bound: Closure
    rank: int

    def parted(self, sites: Array) -> list[Array]:
        """Each site's b and then its w, as [S, *shape]."""
        parts = zip(np.split(sites, self.memory.ends[:-1], axis=-1), self.memory.shapes, strict=True)
        return [part[:, n].reshape(len(part), *shape) for part, shape in parts for n in (0, 1)]

    def at(self, sites: Array) -> Point:
        found = self.moments.every(*self.parted(sites))
        count = max(len(found[0]), len(sites))
        mean, variance, slope, curvature = (self._joined(found[n::4], count) for n in range(4))
        sites = np.broadcast_to(sites, (count, *sites.shape[1:]))
        slope, excess = slope - sites[:, 0] + sites[:, 1] * mean, curvature - sites[:, 1]
        # A predictor that is as good as known has no use for a weight, and its curvature is 0 / 0.
        excess[(variance == 0) | (variance * (np.abs(curvature) + np.abs(sites[:, 1])) < _KNOWN)] = 0.0
        residual = (variance * (slope**2 + variance * excess**2 / 2)).sum(axis=1)
        return Point(sites, mean, variance, slope, excess, np.where(residual >= 0, residual, np.inf))

    def height(self, point: Point) -> Array:
        """The bound [S], or −∞."""
        parts = self.bound(*self.parted(point.sites))
        bound = np.reshape(parts, (*np.shape(parts)[: np.ndim(parts) - self.rank], -1)).sum(axis=-1)
        return np.where(is_sound(bound) & np.isfinite(point.residual), bound, -np.inf)

    def _joined(self, arrays: Sequence[Array], count: int) -> Array:
        pairs = zip(arrays, self.memory.shapes, strict=True)
        return np.concatenate([np.broadcast_to(one, (count, *shape)).reshape(count, -1) for one, shape in pairs], 1)


def site_memory(arrays: Sequence[Array]) -> tuple[Memory]:
    """As `Memory` takes them."""
    return (Memory(arrays),)


@np.errstate(all="ignore")
def settle_sites(arrays: Sequence[Memory], moments: Closure, bound: Closure, rank: int) -> tuple[Array, ...]:
    """Each site's b and w. From those, `moments` gives each site's predictor's mean and variance, E f′ and −E f″."""
    (memory,) = arrays
    equations = Equations(memory, moments, bound, rank)
    point = _start(equations)
    length, idle, least = np.ones(len(point.residual)), np.zeros(len(point.residual)), point.residual
    for _ in range(_MOST_STEPS):
        point = _mixed(equations, point, idle <= _MOST_IDLE)
        halved = point.residual < least / 2
        least, idle = np.where(halved, point.residual, least), (idle + 1) * ~halved
        length = length * (idle <= _MOST_IDLE)
        if not (going := (point.residual > _SETTLED) & np.isfinite(point.residual) & (length > 0)).any():
            break
        point, length, gain = _searched(equations, point, length * going)
        idle *= ~(gain > _CLEAR_GAIN)
    if (sound := np.isfinite(point.residual)).any():
        memory.last = point.sites[np.where(sound, np.arange(len(sound)), sound.argmax())]
    return tuple(equations.parted(point.sites))


def _start(equations: Equations) -> Point:
    """Where the last iteration ended, unless that is far off. Otherwise a narrow q, so that nothing overflows."""
    memory = equations.memory
    cold = np.zeros((1, 2, memory.ends[-1]))
    last = cold + [[0], [1]] if memory.last is None else memory.last
    point = equations.at(last[:1])
    if len(last) == len(point.residual) > 1:
        own = equations.at(last)
        point = point.unless(own.residual < point.residual, own)
    if (point.residual < cold.size).all():
        return point
    # A site's centre is 0, which suits a logistic term, or the predictor's prior mean, which suits one far from 0.
    centres = (cold[:, 0], np.nan_to_num(equations.at(cold).mean))
    for weight in _COLD_WEIGHTS:
        for centre in centres:
            other = equations.at(weight * np.stack([centre, np.ones_like(centre)], axis=1))
            point = point.unless(equations.height(other) > equations.height(point), other)
        if np.isfinite(point.residual).all():
            break
    return point


def _mixed(equations: Equations, point: Point, chosen: Array) -> Point:
    """Anderson's steps, for as long as they keep halving the least residual. They need no value of the bound."""
    going, targets, errors = chosen & np.isfinite(point.residual), list[Array](), list[Array]()
    best, idle = point, np.zeros(len(going))
    while (going := going & (point.residual > _SETTLED)).any():
        targets, errors = (
            [*targets[-_MIXED:], point.sites + point.step(equations.memory.steepness)],
            [*errors[-_MIXED:], point.errors()],
        )
        target = targets[-1]
        if len(errors) > 1:
            changes = np.nan_to_num(np.stack([errors[-1] - earlier for earlier in errors[:-1]], axis=1))
            lengths = np.linalg.norm(changes, axis=2, keepdims=True) + 1e-300
            changes /= lengths
            gram = np.nan_to_num(changes @ changes.mT) + 1e-10 * np.eye(len(errors) - 1)
            shares = np.linalg.solve(gram, changes @ errors[-1][..., None]) / lengths
            target = target - sum(shares[:, n, None] * (target - earlier) for n, earlier in enumerate(targets[:-1]))
        trial = equations.at(np.where(going[:, None, None], target, point.sites))
        halved = going & (trial.residual < best.residual / 2)
        best, idle = best.unless(halved, trial), (idle + 1) * ~halved
        going = going & (idle <= _PATIENCE) & (trial.residual < _SETBACK * best.residual)
        point = best.unless(going, trial)
    return best


def _searched(equations: Equations, point: Point, length: Array) -> tuple[Point, Array, Array]:
    """One step that raises the bound; the length to try next, or 0 where only rounding is left; and the gain."""
    height, trying, best = equations.height(point), length > 0, point
    noise, gained = _ROUNDING * (1 + np.abs(height)), np.zeros(len(height))
    while trying.any():
        # Only the undamped direction is sure to lead uphill.
        step = point.step(equations.memory.steepness * (length > 0.1)[:, None]) * length[:, None, None]
        trial = equations.at(point.sites + np.where(trying[:, None, None], step, 0.0))
        gain = equations.height(trial) - height
        rose = trying & ((gain > noise) | ((gain > -noise) & (trial.residual < 0.99 * point.residual)))
        spent = (length < _SHORTEST) | ((np.abs(gain) <= noise) & (length < 0.1))
        best, trying, gained = best.unless(rose, trial), trying & ~rose, np.where(rose, gain, gained)
        length = np.where(trying, length / 4 * ~spent, length)
        trying &= length > 0
    return best, np.minimum(4 * length, 1), gained
