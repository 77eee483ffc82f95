"""The mode and curvature of many functions of one or two variables at once, without derivatives.

Vectors are [d, ..., n] and matrices [d, d, ..., n]. A frame is a matrix whose columns are one width long. Every choice
is made unit by unit, and a unit that has settled is left alone, so that none depends on its neighbours.
"""

import itertools
from collections.abc import Callable

import numpy as np

from ..schema import Array, is_sound

# From points [..., d, m, n or 1] to values [..., m, n].
Potential = Callable[[Array], Array]

_STENCIL_STEP = 1 / 16  # in widths
_STENCILS = {
    1: _STENCIL_STEP * np.array([[0, 1, -1]]),
    2: _STENCIL_STEP * np.array([[0, 1, -1, 0, 0, 1, -1], [0, 0, 0, 1, -1, 1, -1]]),
}
_MODE_TOLERANCE = 1e-6  # of the last step, in widths
_MODE_ROUNDS = 120
_UNDAMPED_ROUNDS = 16
_OPENING_GRID = np.array([-1 / 256, 0, 1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1, 2, 6, 32])  # in steps
_CLOSING_GRID = np.linspace(-1, 1, len(_OPENING_GRID))
_ROUNDING = 4 * np.finfo(float).eps


def placed_points(centre: Array, frame: Array, offsets: Array) -> Array:
    """centre + frame @ offsets [d, m], laid out for the potential."""
    points = np.empty((*centre.shape[1:-1], *offsets.shape, centre.shape[-1]))
    for axis, row in enumerate(frame):
        shifts = (column[..., None, :] * offset[:, None] for column, offset in zip(row, offsets, strict=True))
        points[..., axis, :, :] = sum(shifts, centre[axis, ..., None, :])
    return points


class ModeSearch:
    """Newton's method. A step is taken on trust, and its line is searched only if f did not rise as predicted.

    Each round calls the potential once, on a stencil for some units and on a line for the rest.
    """

    def __init__(self, potential: Potential, dimension: int) -> None:
        self.potential = potential
        self.stencil = _STENCILS[dimension]
        self.values = self.heights(self.stencil[..., None])  # of the last round: [m, ..., n]
        shape = self.values.shape[1:]
        self.centre = np.zeros((dimension, *shape))
        self.frame = np.multiply.outer(np.eye(dimension), np.ones(shape))  # of exp f, as last measured
        self.probe = self.frame  # of the stencil, which is wider where rounding would hide the curvature
        self.origin, self.height = self.centre, self.values[0]  # where the last step began, and f there
        self.step, self.promise = self.centre, np.zeros(shape)  # that step, and the gain predicted for it
        self.stride = np.full(shape, np.inf)  # its length in widths, if f was concave
        self.grid = np.multiply.outer(_OPENING_GRID, np.ones(shape))  # the multiples of it to try
        self.active, self.found = np.ones(shape, bool), np.zeros(shape, bool)
        self.on_line, self.wary = np.zeros(shape, bool), np.zeros(shape, bool)  # now, and ever

    def run(self) -> None:
        """Leave the `centre`, `frame` and `height` of each unit whose mode is `found`."""
        if (not_finite := np.isinf(self.values.min(axis=0))).any():
            self._find_finite_start(not_finite)
            self._evaluate()
        for number in range(_MODE_ROUNDS):
            on_line, on_stencil = self.on_line, self.active & ~self.on_line
            gain, slack = self.values[0] - self.height, 0.01 + 100 * _ROUNDING * np.abs(self.height)
            as_predicted = (gain > self.promise / 4 - slack) & (gain < 1.2 * self.promise + slack)
            if on_line.any():
                self._close_in(on_line, tolerance=4 if number < _UNDAMPED_ROUNDS else 1e-3)
            if (surprised := on_stencil & ~as_predicted).any():
                self._open_line(surprised)
            self._newton(on_stencil & as_predicted, damped=number >= _UNDAMPED_ROUNDS)
            if not self.active.any():
                return
            self._evaluate()

    def heights(self, points: Array) -> Array:
        """f [m, ..., n], with -inf where it is not sound."""
        values = self.potential(points)
        return np.moveaxis(np.where(is_sound(values), values, -np.inf), -2, 0)

    def _evaluate(self) -> None:
        if not self.on_line.any():
            self.values = self.heights(placed_points(self.centre, self.probe, self.stencil))
            return
        padded = np.zeros((len(self.stencil), len(self.grid)))
        padded[:, : self.stencil.shape[1]] = self.stencil
        line = np.moveaxis(self.origin[:, None] + self.step[:, None] * self.grid, (0, 1), (-3, -2))
        stencil = placed_points(self.centre, self.probe, padded)
        self.values = self.heights(np.where(self.on_line[..., None, None, :], line, stencil))

    def _find_finite_start(self, units: Array) -> None:
        """Where f is not finite at the start, move to the best point on a grid of directions and radii, if any."""
        radii = np.logspace(-7, 10, 35)
        for direction in filter(any, itertools.product((1, -1, 0), repeat=len(self.centre))):
            points = np.outer(direction, radii)
            values = self.heights(points[..., None])
            best, height = values.argmax(axis=0), values.max(axis=0)
            better = units & (height > self.height)
            self.centre = np.where(better, points[:, best], self.centre)
            self.probe = np.where(better, np.multiply.outer(np.eye(len(points)), radii[best]), self.probe)
            self.height = np.where(better, height, self.height)
        self.active &= np.isfinite(self.height)

    def _newton(self, units: Array, damped: bool) -> None:
        values = self.values[: self.stencil.shape[1]]
        blocked = units & np.isinf(values).any(axis=0)
        noise = _ROUNDING * np.abs(values[0]) / _STENCIL_STEP**2
        # Where f has proved far from quadratic, a stencil that is too wide shows only how much to shrink it.
        coarse = self.wary & (_stencil_bends(values)[: len(self.probe)].max(axis=0) > 100 + 1e5 * noise)
        axes, slope, curvature = _principal_axes(values, self.probe, coarse)
        bend, concave = np.maximum(np.abs(curvature), np.maximum(noise, 1e-12)), curvature > noise
        # Along an axis that is flat or convex, go uphill by at least one width, even from a saddle.
        uphill = np.copysign(np.minimum(np.maximum(np.abs(slope) / bend, 1 / np.sqrt(bend)), 256), slope)
        move = np.where(coarse, 0, np.where(concave, slope / bend, uphill))
        promise = (move * (slope - move * bend / 2)).sum(axis=0)
        stride = np.where(concave.all(axis=0) & ~coarse, np.sqrt(2 * promise), np.inf)
        frame = _triangular(axes / np.sqrt(bend))
        grain = _ROUNDING * (np.abs(self.centre) / np.abs(frame).sum(axis=1)).max(axis=0)  # of x, in widths
        rescale = np.sqrt(np.maximum(1, np.maximum(1e3 * noise, (1e3 * grain) ** 2)) / bend)

        moving = units & ~blocked
        arrived = stride < _MODE_TOLERANCE + grain + np.minimum(noise, np.sqrt(noise))
        stalled = (stride < (0.1 if damped else 1e-3)) & (stride > self.stride / 2)  # by noise in f, or at a kink
        settled = moving & (arrived | stalled) & (np.abs(rescale - 1) < 0.01 + 100 * grain).all(axis=0)
        self.found |= settled
        self.active &= ~settled

        growth = np.where(coarse, 1, np.where(self.wary, 16, 1e3))
        probe = _triangular(axes * np.clip(np.sqrt(rescale) if damped else rescale, 1e-3, growth))
        self.probe = np.where(moving, probe, np.where(blocked, self.probe / 16, self.probe))
        self.frame = np.where(moving, frame, self.frame)
        self.step = np.where(moving, (axes * move).sum(axis=1), self.step)
        self.origin, self.height = np.where(units, self.centre, self.origin), np.where(units, values[0], self.height)
        self.centre = np.where(moving, self.centre + self.step, self.centre)
        self.promise, self.stride = np.where(moving, np.maximum(promise, 0), 0), np.where(moving, stride, np.inf)

    def _open_line(self, units: Array) -> None:
        self.on_line, self.wary = self.on_line | units, self.wary | units
        self.grid = np.where(units, np.multiply.outer(_OPENING_GRID, np.ones(units.shape)), self.grid)

    def _close_in(self, units: Array, tolerance: float) -> None:
        """One round of a line search: move to the best grid point, and refine the grid unless f is nearly level."""
        best = self.values.argmax(axis=0)
        middle = np.clip(best, 1, len(self.grid) - 2)
        trio = np.stack([middle - 1, best, middle + 1])
        (before, at, after), (left, top, right) = (np.take_along_axis(row, trio, 0) for row in (self.grid, self.values))
        self.origin = np.where(units, self.origin + at * self.step, self.origin)
        self.centre, self.height = np.where(units, self.origin, self.centre), np.where(units, top, self.height)

        drop, outside = 2 * top - left - right, best != middle
        unresolved = (np.abs(self.step) * (after - before) <= _ROUNDING * np.abs(self.origin)).all(axis=0)
        done = units & ((drop < tolerance + 100 * _ROUNDING * np.abs(top)) & (~outside | (drop == 0)) | unresolved)
        width = (after - before) / 2 / np.sqrt(np.clip(drop, 1e-2, 4))
        self.probe = np.where(done, self.probe * np.minimum(width * _length_in(self.probe, self.step), 1e3), self.probe)
        self.on_line = self.on_line & ~done

        reach = np.where(_CLOSING_GRID.reshape(-1, *[1] * at.ndim) < 0, at - before, after - at)
        overshot = (at == 0) & (self.grid[1] == 0)
        self.grid = np.where(units, (reach.T * _CLOSING_GRID).T, self.grid)
        self.step = np.where(units & outside, 64 * at, np.where(units & overshot, 1 / 1024, 1)) * self.step
        self._open_line(units & ~done & (outside | overshot))


def _stencil_bends(values: Array) -> Array:
    """Minus the second derivative along each arm of the stencil."""
    return ((values[0] - values[1::2]) + (values[0] - values[2::2])) / _STENCIL_STEP**2


def _principal_axes(values: Array, frame: Array, unturned: Array) -> tuple[Array, Array, Array]:
    """The frame, turned so that the Hessian is diagonal, and the slope and minus the curvature along each column."""
    bends = _stencil_bends(values)
    slope = (values[1::2] - values[2::2])[: len(frame)] / (2 * _STENCIL_STEP)
    if len(frame) == 1:
        return frame, slope, bends
    mixed, half_gap = (bends[2] - bends[0] - bends[1]) / 2, (bends[0] - bends[1]) / 2
    tangent = np.where(
        unturned | (mixed == 0), 0, mixed / (half_gap + np.copysign(np.sqrt(half_gap**2 + mixed**2), half_gap))
    )
    cosine = 1 / np.sqrt(1 + tangent**2)

    def turned(one: Array, other: Array) -> tuple[Array, Array]:
        return cosine * (one + tangent * other), cosine * (other - tangent * one)

    curvature = np.stack([bends[0] + tangent * mixed, bends[1] - tangent * mixed])
    return np.stack(turned(frame[:, 0], frame[:, 1]), axis=1), np.stack(turned(slope[0], slope[1])), curvature


def _triangular(frame: Array) -> Array:
    """The lower triangular frame of the same ellipse, which unlike the principal axes varies smoothly with it."""
    if len(frame) == 1:
        return np.abs(frame)
    (a, b), (c, d) = frame
    length = np.sqrt(a * a + b * b)
    return np.array([[length, np.zeros_like(length)], [(a * c + b * d) / length, np.abs(a * d - b * c) / length]])


def _length_in(frame: Array, vector: Array) -> Array:
    """The length of a vector, in the widths of a triangular frame."""
    along = vector[0] / frame[0, 0]
    if len(frame) == 1:
        return np.abs(along)
    return np.sqrt(along**2 + ((vector[1] - frame[1, 0] * along) / frame[1, 1]) ** 2)
