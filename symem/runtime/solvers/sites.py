"""The best normal q, as the shift b and the weight w of each term that is not quadratic in its predictor.

Moving b and w towards the values that the present q asks for is a natural gradient step on the bound, and a Newton
step in q's mean. A step is shortened until the bound rises. For log-concave terms there is one maximum, so where the
iteration begins changes only the time that it takes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..schema import Array, is_sound
from .primitives import Closure

_MOST_STEPS = 1000
_SETTLED = 1e-15  # of `Point.residual`
_ROUNDING = 1e-12  # of the bound, relative to its size
_SHORTEST = 1e-12


class Memory:
    """The shapes of a tile's sites, and where the last iteration on that tile ended: [S, (b, w), site]."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self.shapes, self.last = shapes, None if shapes else np.zeros(0)
        self._ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def cold(self, weight: float) -> Array:
        """Sites that hold every predictor near 0."""
        return np.broadcast_to([[0.0], [weight]], (1, 2, self._ends[-1]))

    def parted(self, sites: Array) -> list[Array]:
        """Each site's b and then its w, as [S, *shape]."""
        parts = zip(np.split(sites, self._ends[:-1], axis=-1), self.shapes, strict=True)
        return [part[:, n].reshape(-1, *shape) for part, shape in parts for n in (0, 1)]

    def joined(self, arrays: Sequence[Array], count: int) -> Array:
        """From an array for each site to [S, site]."""
        pairs = zip(arrays, self.shapes, strict=True)
        return np.concatenate([np.broadcast_to(one, (count, *shape)).reshape(count, -1) for one, shape in pairs], 1)


@dataclass(frozen=True)
class Point:
    """Sites [S, 2, site] and what follows from them: the bound [S], and each predictor's moments [S, site]."""

    sites: Array
    bound: Array
    mean: Array
    variance: Array
    slope: Array  # E f′, less the slope of the site at the mean
    excess: Array  # −E f″, less the site's weight
    residual: Array  # [S]: about twice what is left to gain

    def unless(self, chosen: Array, other: Point) -> Point:
        """This point, but the other for the chosen ones of the S."""
        if chosen.all():
            return other
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Point(*(np.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), b, a) for a, b in pairs))

    def step(self, damped: Array) -> Array:
        """Towards the fixed point. The `damped` allow for a larger w lowering the variance, and so asking for less."""
        weight, change = self.sites[:, 1], self.excess
        feedback = self.variance**2 * np.abs(weight + change) / 2
        change = change / (1 + damped[:, None] * feedback)
        return np.stack([self.slope + change * self.mean, change], axis=1)


def site_memory(arrays: Sequence[Array]) -> tuple[Memory]:
    """From an array of each site's shape."""
    return (Memory([np.shape(array) for array in arrays]),)


@np.errstate(all="ignore")
def settle_sites(arrays: Sequence[Memory], equations: Closure, rank: int) -> tuple[Array, ...]:
    """Each site's b and w. From those, `equations` give the bound, in parts along `rank` axes, and then for each site
    the predictor's mean and variance, E f′ and −E f″."""
    (memory,) = arrays

    def visit(sites: Array) -> Point:
        parts, *found = equations.every(*memory.parted(sites))
        bound = np.reshape(parts, (*np.shape(parts)[: np.ndim(parts) - rank], -1)).sum(axis=-1).reshape(-1)
        mean, variance, slope, curvature = (memory.joined(found[n::4], len(bound)) for n in range(4))
        sites = np.broadcast_to(sites, (len(bound), *sites.shape[1:]))
        slope, excess = slope - sites[:, 0] + sites[:, 1] * mean, curvature - sites[:, 1]
        residual = (variance * (slope**2 + variance * excess**2 / 2)).sum(axis=1)
        bound = np.where(is_sound(bound) & np.isfinite(residual), bound, -np.inf)
        return Point(sites, bound, mean, variance, slope, excess, residual)

    point = _climbed(visit, _start(visit, memory, equations))
    if (sound := np.isfinite(point.bound)).any():
        memory.last = point.sites[np.where(sound, np.arange(len(sound)), sound.argmax())]
    return tuple(memory.parted(point.sites))


def _start(visit: Callable[[Array], Point], memory: Memory, equations: Closure) -> Point:
    """Where the last iteration ended, unless that is far off. Otherwise a narrow q, so that nothing overflows."""
    last = memory.last
    point = visit(memory.cold(1.0) if last is None else last[:1])
    for weight in (1e3, 1e6, 1e9) if last is None else (1.0, 1e3, 1e6, 1e9):
        if (point.residual < (point.sites.shape[-1] if weight == 1 else np.inf)).all() and np.isfinite(
            point.bound
        ).all():
            break
        cold = visit(memory.cold(weight))
        point = point.unless(cold.bound > point.bound, cold)
    return point


def _climbed(visit: Callable[[Array], Point], point: Point) -> Point:
    length = np.ones(len(point.bound))
    for _ in range(_MOST_STEPS):
        going = np.isfinite(point.bound) & (point.residual > _SETTLED) & (length > _SHORTEST)
        if not going.any():
            break
        # Only the undamped direction is sure to lead uphill.
        step = point.step(damped=length > 0.1) * length[:, None, None]
        trial = visit(point.sites + np.where(going[:, None, None], step, 0.0))
        gain, noise = trial.bound - point.bound, _ROUNDING * (1 + np.abs(point.bound))
        rose = going & ((gain > noise) | ((gain > -noise) & (trial.residual < point.residual)))
        at_rounding = (np.abs(gain) <= noise) & (length < 0.1)
        point, length = point.unless(rose, trial), np.where(rose, np.minimum(2 * length, 1), length / 4 * ~at_rounding)
    return point
