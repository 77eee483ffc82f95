"""The score about one point, and its differences along given directions."""

import numpy as np

from ..runtime.engine import Engine
from ..runtime.schema import Array

SHORTER = 0.5  # the second step, which shows the error of the first
WEAK = 1e-2  # a curvature that is measured again
_AGREEMENT = 0.1  # of the two steps' curvatures
_BATCH = 128


class Differences:
    """The objective about one point, in units of one observation's weight."""

    def __init__(self, engine: Engine, point: Array, moving: Array, worth: float, is_large: bool, step: float) -> None:
        """The `step` is in standard errors. A job that `is_large` takes its scores from a kernel."""
        self.engine, self.point, self.moving, self.worth = engine, point, moving, worth
        self.is_large, self.step = is_large, step
        self._scored: tuple[Array | None, Array] = None, point

    def scores(self, points: Array) -> Array:
        layout = self.engine.layout
        scores = self.engine.score(layout.unflatten(points), fused=self.is_large)
        return np.where(self.moving, layout.flatten(scores), 0.0) / self.worth

    def rounded(self, basis: Array) -> Array:
        """The basis [size, P], rounded so that point + step × direction is exact at both step sizes."""
        return ((self.point[:, None] + basis * (self.step * SHORTER)) - self.point[:, None]) / (self.step * SHORTER)

    def responses(self, steps: Array) -> tuple[Array, Array]:
        """The steps d [size, n], rounded to be exact; and each H d ≈ (g(θ − d) − g(θ + d)) / 2, with g the score."""
        steps = (self.point[:, None] + steps) - self.point[:, None]
        parts = []
        for start in range(0, steps.shape[1], _BATCH):
            batch = steps[:, start : start + _BATCH].T
            behind, ahead = np.split(self.scores(np.concatenate([self.point - batch, self.point + batch])), 2)
            parts.append((behind - ahead).T / 2)
        return steps, np.hstack([steps[:, :0], *parts])

    def one_sided(self, steps: Array) -> Array:
        """The information times each step [size, n], to first order, from one pass for each."""
        (here,), parts = self.here(), []
        for start in range(0, steps.shape[1], 2 * _BATCH):
            parts.append((here - self.scores(self.point + steps[:, start : start + 2 * _BATCH].T)).T)
        return np.hstack([steps[:, :0], *parts])

    def here(self) -> Array:
        """The score at the point."""
        if self._scored[0] is not self.point:
            self._scored = self.point, self.scores(self.point[None])
        return self._scored[1]

    def products(self, basis: Array) -> tuple[Array, Array]:
        """The information times each direction, from four passes; and along which of them it could be measured."""
        long, short = (self.responses(basis * step)[1] / step for step in (self.step, self.step * SHORTER))
        gap, curvature = ((basis * part).sum(axis=0) for part in (long - short, short))
        agreed = np.abs(gap) <= _AGREEMENT * np.maximum(np.abs(curvature), WEAK)
        return (short - SHORTER**2 * long) / (1 - SHORTER**2), agreed

    def resolution(self, basis: Array) -> float:
        """The coarsest rounding of an entry, in standard errors. What is computed from it is rounded as coarsely."""
        reach = np.abs(basis).max(axis=1, initial=0.0)
        return float((np.spacing(np.abs(self.point))[reach > 0] / reach[reach > 0]).max(initial=0.0))

    def noise(self, basis: Array) -> float:
        """The rounding in the score, along directions one standard error long, by third differences on a line."""
        way = self.rounded(basis @ np.random.default_rng(0).choice([-1.0, 1.0], (basis.shape[1], 1)))
        scores = self.scores(self.point + np.arange(1, 9)[:, None] * way.T * (self.step * SHORTER)) @ basis
        return float(np.median(np.abs(np.diff(scores, 3, axis=0)), axis=0).max(initial=0.0)) / 3
