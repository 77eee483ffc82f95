"""Anderson's method (1965), for a start that is already near its maximum.

There EM's map is all but linear. So the last few steps show which mixture of their ends would take no step at all. That
is a quasi-Newton step, which costs one pass and no score.
"""

from collections.abc import Callable

import numpy as np

from ..schema import Array, is_sound
from .em_runs import EmRuns, Status
from .squarem import Extrapolator

_MEMORY = 12  # steps
_MOST_PASSES = 60
_MOST_FAILURES = 3  # in a row, before the past steps are forgotten
_MOST_UNSEEN = 8  # steps in a row whose gain is lost in rounding


def converge(runs: EmRuns, start: int, depth: float, tick: Callable[[], None]) -> None:
    """Iterate until the gain that is left is about `depth` times the tolerance. A start that is slow stays running."""
    ids, jumps = np.array([start]), Extrapolator(runs.layout, 1)
    ends: list[Array] = []
    steps: list[Array] = []
    travel, unseen, failures = np.zeros(runs.layout.size), 0, 0
    measured: tuple[Array, float] | None = None  # the last EM step from a point whose gain could be seen, and that gain
    for _ in range(_MOST_PASSES):
        if runs.status[start] != Status.RUNNING:
            return
        end, value = runs.mapped[start].copy(), float(runs.value[start])
        step = end - runs.theta[start]
        ends, steps, travel = [*ends[-_MEMORY:], end], [*steps[-_MEMORY:], step], travel + np.abs(step)
        scale = jumps.scale(end[None], travel[None])[0]
        left = measured[1] * np.sum((step / scale) ** 2) / np.sum((measured[0] / scale) ** 2) if measured else np.inf
        if left < depth * runs.tolerance(ids)[0] or unseen == _MOST_UNSEEN:
            runs.status[start] = Status.CONVERGED
            return
        is_plain = len(steps) == 1 or not np.isfinite(step).all()
        trial = end[None] if is_plain else jumps.towards(end[None], _fixed_point(ends, steps, scale)[None])
        height, mapped = runs.step(trial)
        gain, rounding = float(height[0]) - value, float(runs.rounding(ids)[0])
        if is_plain or (is_sound(height[0]) and gain >= -rounding):
            measured, unseen = ((step, gain), 0) if gain > rounding else (measured, unseen + 1)
            failures = 0
            runs.move(ids, trial, np.maximum(height, value) if abs(gain) <= rounding else height, mapped)
        elif (failures := failures + 1) < _MOST_FAILURES and is_sound(height[0]):
            ends[-1], steps[-1] = mapped[0], mapped[0] - trial[0]  # a step that fell shows the map too
        else:
            ends, steps = [], []
        tick()


def _fixed_point(ends: list[Array], steps: list[Array], scale: Array) -> Array:
    """The mixture of the `ends` whose `steps` cancel best."""
    changes = np.diff(steps, axis=0) / scale
    lengths = np.linalg.norm(changes, axis=1) + 1e-300
    shares = np.linalg.lstsq(changes.T / lengths, steps[-1] / scale, rcond=1e-8)[0] / lengths
    return np.asarray(ends[-1] - shares @ np.diff(ends, axis=0))
