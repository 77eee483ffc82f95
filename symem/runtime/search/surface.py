"""The objective as a function of unconstrained coordinates, in which second-order steps cannot leave the domains."""

from dataclasses import dataclass

import numpy as np

from ..engine import Engine
from ..schema import Array, is_sound

_FAR_OUT = 30.0  # along a logarithm, where the score may overflow harmlessly
_ON_A_BOUND = 1e-7  # the M-step's barrier leaves an estimate nearer than this to a prior's bound
_SURE_FALL = 50.0  # in a sample's objective, per unit of weight
_BATCH_ENTRIES = 1_000_000
LOG_UNIT = 0.2


def mean_weight(engine: Engine) -> float:
    """The mean frequency weight of a row, which is the objective's unit."""
    weights = engine.data.weights[engine.data.schema.rows]
    weights = weights[:1] if weights.strides == (0,) else weights  # they are all one number
    return float(weights.mean(where=weights > 0)) / engine.copies if weights.any() else 1.0


@dataclass(frozen=True)
class Sites:
    """Points about which the objective is expanded. Each array is [point, entry]."""

    flat: Array
    free: Array  # the unconstrained coordinates
    moving: Array  # those that can change: not fixed, or exactly on a boundary
    own: Array  # the same, less those that others make redundant, such as a simplex's largest
    gradient: Array  # in the coordinates, per unit of weight
    undefined: Array  # those inside their domains whose score is no number


@dataclass(frozen=True)
class Quadratic:
    """A quadratic model of the objective about each site, along directions that are conjugate in its Hessian.

    A direction is about one standard error long, but changes no logarithm by more than `LOG_UNIT`.
    """

    directions: Array  # [point, direction, entry]
    slopes: Array  # [point, direction]
    curvatures: Array  # [point, direction]: the size of the second derivative, never 0
    upturned: Array  # [point, direction]: the second derivative is clearly positive, as at a saddle
    growth: Array  # [point, entry]: k, where the objective rises as exp(k × a logarithm); otherwise 0

    @property
    def gains(self) -> Array:
        """[point, direction]: what a Newton step along each would gain."""
        return self.slopes**2 / (2 * self.curvatures)

    def of(self, points: Array) -> "Quadratic":
        """The same about some of the points."""
        return Quadratic(**{name: array[points] for name, array in vars(self).items()})


class Surface:
    """Values and gradients at `moves` [n, entry] from the sites numbered `at` [n], all in one batch.

    `sample` is the engine on a part of the data that is known to have its maximum near the whole's.
    """

    def __init__(self, engine: Engine, sample: Engine | None = None) -> None:
        self.engine, self.layout, self._sample = engine, engine.layout, sample and Surface(sample)
        self.weight = mean_weight(engine)
        self._estimated = self.layout.mask_of()
        self.logs = self.layout.by_domain(lambda domain, part: domain.log_entries(part.shape), self._estimated) > 0
        bounded = self.layout.size if engine.prior_bounds else 1  # one entry stands for all
        self._low, self._high = np.full((2, bounded), [[-np.inf], [np.inf]])
        for name, low, high in engine.prior_bounds:
            span = self.layout.slices[name]
            self._low[span] = np.maximum(self._low[span], low.ravel())
            self._high[span] = np.minimum(self._high[span], high.ravel())

    def sites(self, flat: Array) -> Sites:
        theta = self.layout.unflatten(flat)
        free = self.layout.to_free(theta)
        gradient = self._gradient(flat, free)
        inside = np.minimum(flat - self._low, self._high - flat) > _ON_A_BOUND * np.abs(flat)
        inside &= self._estimated & np.isfinite(free)
        moving = inside & np.isfinite(gradient)
        undefined = inside & ~moving & ~(self.logs & (np.abs(free) > _FAR_OUT))
        return Sites(flat, free, moving, self._own(flat, moving), np.where(moving, gradient, 0.0), undefined)

    @property
    def width(self) -> int:
        """The number of coordinates that are not fixed or redundant."""
        return int(self._own(np.broadcast_to(1.0, (1, self.layout.size)), self._estimated[None]).sum())

    def points(self, sites: Sites, at: Array, moves: Array) -> Array:
        """The flat parameters. A block with no coordinates, such as a singular covariance, stays as it is."""
        flat = self.layout.flatten(self.layout.from_free(sites.free[at] + moves))
        return np.where(np.isnan(flat), sites.flat[at], flat)

    def objectives(self, flat: Array) -> Array:
        """[n]: the objective at the parameters `flat` [n, entry], or −∞ where it is NaN or holds log 0."""
        step = max(1, _BATCH_ENTRIES // max(1, self.layout.size))
        batches = (self.layout.unflatten(flat[start : start + step]) for start in range(0, len(flat), step))
        values = np.concatenate([np.empty(0), *(self.engine.evaluate(theta)[0] for theta in batches)])
        return np.where(is_sound(values), values, -np.inf)

    def gains(self, flat: Array, value: float, trials: Array) -> Array:
        """Of the trials, over the objective's `value` at `flat`. A fall that a sample makes sure is only estimated."""
        gains, open_ = np.full(len(trials), -np.inf), np.ones(len(trials), dtype=bool)
        if self._sample and len(trials):
            objectives = self._sample.objectives(np.vstack([flat, trials]))
            gains = objectives[1:] - objectives[0]
            open_ = ~(gains < -_SURE_FALL * self._sample.weight)
        gains[open_] = self.objectives(trials[open_]) - value
        return gains

    def responses(self, sites: Sites, at: Array, moves: Array) -> Array:
        """[n, entry]: g(θ) − g(θ + move), which to first order is minus the Hessian times each move."""
        gradient = self._gradient(self.points(sites, at, moves), sites.free[at] + moves)
        return np.where(sites.moving[at], sites.gradient[at] - gradient, 0.0)

    def widest(self, sites: Sites) -> Array:
        """[point, entry]: a large move in each coordinate, whatever its curvature: 1 for a log, else max(|θ|, 1)."""
        return np.where(self.logs | ~sites.moving, 1.0, np.maximum(np.abs(sites.free), 1.0))

    def _gradient(self, flat: Array, free: Array) -> Array:
        layout = self.layout
        score, at = self.engine.score(layout.unflatten(flat)), layout.unflatten(free)
        pulled = {name: d.pull_back(at[name], score[name], layout.fixed[name]) for name, d in layout.domains.items()}
        return layout.flatten(pulled) / self.weight

    def _own(self, flat: Array, moving: Array) -> Array:
        theta, masks, domains = self.layout.unflatten(flat), self.layout.unflatten(moving), self.layout.domains
        return self.layout.flatten({name: d.directions(theta[name], masks[name])[0] for name, d in domains.items()}) > 0


def representable(sites: Sites, at: Array, moves: Array) -> Array:
    """The nearest moves that floats can make exactly."""
    return np.where(sites.moving[at], (sites.free[at] + moves) - sites.free[at], 0.0)
