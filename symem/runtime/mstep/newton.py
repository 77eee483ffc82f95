"""Safeguarded Newton steps on Q, for several values of the parameters side by side."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from ..schema import Array, Arrays, is_sound
from .arrowhead import Arrowhead
from .ascent import Ascent
from .systems import System

_LONGEST_STEP = 1e13  # relative to the value: the backtracks could not bring a longer one home
_RESOLUTION = 1e-14  # of Q, relative to its size
_STALLED_GAIN = 1e-6
_SCORING_STEPS = 3
_SCORING_SHARE = 1e-2  # of the first step's gain, below which an update of a generator stops
_BARRIER_WEIGHTS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)


class Effort(Enum):
    """How far a numeric update goes. Any rise of Q will do for generalised EM.

    Each gives the most steps, the most backtracks in one, and the share of the first step's gain at which they stop.
    """

    FULL = 100, 25, 0.0
    PARTIAL = 4, 25, 1e-3  # the next E-step will move the maximum anyway
    TRIAL = 3, 3, 1e-3  # an extrapolated point may lie far out, where steps are poor, and will then be discarded


@dataclass(frozen=True)
class Point:
    """Parameters, with the objective there, its gradient [S, batch, P] and minus its Hessian."""

    theta: Arrays
    height: Array
    gradient: Array
    matrix: Arrowhead

    def unless(self, chosen: Array, other: Point) -> Point:
        """For each of the S starts, `other` where `chosen` [S] holds, and else this point."""

        def where(old: Array, new: Array) -> Array:
            return new if new is old else np.where(chosen.reshape(-1, *[1] * (new.ndim - 1)), new, old)

        theta = {name: where(value, other.theta[name]) for name, value in self.theta.items()}
        return Point(
            theta,
            where(self.height, other.height),
            where(self.gradient, other.gradient),
            self.matrix.map(where, other.matrix.blocks),
        )


@dataclass(frozen=True)
class Newton:
    """`visit(theta, weight)` makes the closed-form updates and evaluates Q plus that weight of the barrier.

    `along(theta, directions)` is minus Q's Hessian times some directions.
    """

    system: System
    ascent: Ascent
    visit: Callable[[Arrays, float], Point]
    along: Callable[[Arrays, Array], Array]
    has_barrier: bool
    effort: Effort

    def maximise(self, theta: Arrays) -> tuple[Arrays, Array]:
        """Parameters at which Q is no lower, and which of the S stopped short of a maximum."""
        start = self.visit(theta, 0.0)
        point, stalled = self._iterate(start, is_sound(start.height), 0.0)
        if self.has_barrier and stalled.any() and self.effort != Effort.TRIAL:
            # The steps ran into the edge of what is valid. A fading barrier lets them slide along it.
            inner, blocked = start, stalled
            for weight in _BARRIER_WEIGHTS:
                inner, stalled = self._iterate(self.visit(inner.theta, weight), blocked, weight)
            inner = self.visit(inner.theta, 0.0)
            point = point.unless(blocked & (inner.height > point.height), inner)
        return point.theta, stalled

    def _iterate(self, point: Point, active: Array, weight: float) -> tuple[Point, Array]:
        """Newton steps with backtracking, for each `active` start [S]. Returns the last point, and which stalled."""
        system, stalled = self.system, np.zeros_like(active)
        (steps, backtracks, share), enough = self.effort.value, None
        if system.has_rates:  # scoring gains only a digit with each costly step
            steps, share = _SCORING_STEPS, _SCORING_SHARE
        for _ in range(steps):
            vector, height = system.packed(point.theta), point.height
            step, gain = self._step(point, vector, exact=not weight)
            noise = _RESOLUTION * (1 + np.abs(height))
            enough = share * gain if enough is None else enough
            stalled = np.where(active, ~(gain < _STALLED_GAIN + 1e4 * noise + enough), stalled)
            trying = active = active & (gain > noise + enough)
            length = np.ones(len(step))
            for _ in range(backtracks):
                if not trying.any():
                    break
                moved = system.unpacked(system.moved(vector, step * (length * trying)[:, None, None]))
                trial = self.visit(point.theta | moved, weight)
                rose = trying & is_sound(trial.height) & (trial.height >= height - noise)
                point, length = point.unless(rose, trial), length / 4
                trying = trying & ~rose & (gain * length > noise)
            active = active & (point.height > height + noise)
            if not active.any():
                break
        return point, stalled

    def _step(self, point: Point, vector: Array, exact: bool) -> tuple[Array, Array]:
        """The step in the system's coordinates, and the gain that it promises: NaN if a derivative is no number."""
        system, gradient = self.system, point.gradient
        if system.is_real:
            gradient = np.where(system.free, gradient, 0)
            matrix = point.matrix.among(system.free)

            def along(basis: Array) -> Array:
                return self.along(point.theta, basis)
        else:
            jacobian = system.jacobian(vector)
            # On a boundary a derivative can be 0 / 0, but there the entry cannot move.
            moves = jacobian.map(np.abs).times(np.ones((*vector.shape, 1)))[..., 0] != 0
            backwards = jacobian.transposed()
            gradient = backwards.times(np.where(moves, gradient, 0)[..., None])[..., 0]
            bend = system.bend(gradient)
            matrix = point.matrix.among(moves).in_basis(jacobian).plus_diagonal(bend)

            def along(basis: Array) -> Array:
                product = np.where(moves[..., None], self.along(point.theta, jacobian.times(basis)), 0)
                return backwards.times(product) + bend[..., None] * basis

        # On a straight stretch of Q, try a step about as long as the value is large.
        modest = np.abs(gradient) / (1 + np.abs(vector))
        straight = np.abs(matrix.diagonal()) * _LONGEST_STEP < modest
        if (straight := straight & (np.abs(gradient) > _STALLED_GAIN)).any():
            matrix = matrix.plus_diagonal(np.where(straight, modest, 0))
        step = self.ascent.step(matrix, gradient, along if exact else None)
        return step, (step * gradient).sum(axis=(1, 2)) + 0 * matrix.total().sum(axis=1)
