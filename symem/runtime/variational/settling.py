"""Converging q at given parameters, by sweeps and SQUAREM's jumps."""

from collections.abc import Callable

import numpy as np

from ..schema import Array, is_sound

# The bound [n, 2], with the log prior and without, and q [n, entry] after one sweep from q, for the starts numbered n.
Sweep = Callable[[Array, Array], tuple[Array, Array]]

_STILL = 1e-10  # a relative change that is too small to tell on a differenced score
_SLIGHT_GAIN = 1e-9  # relative to the bound
_AMPLE_SWEEPS = 450
_MOST_CYCLES = 2000
_LONGEST_LOG_JUMP = 3.0


def settle(sweep: Sweep, q: Array, logs: Array, edges: Array, affordable: int, slack: float) -> tuple[Array, Array]:
    """The bound and q once the sweeps have stopped moving it, or after `affordable` sweeps have nearly stopped gaining.

    `logs` marks the entries that are extrapolated as logarithms, and `edges` has the first entry of each array.
    With any `slack`, it is enough that a sweep gains less than that.
    """
    ids, reach = np.arange(len(q)), np.full(len(q), 4.0)
    bounds, after = sweep(ids, q)
    before, q = q.copy(), after
    for cycle in range(_MOST_CYCLES):
        moving = _has_moved(before[ids], q[ids], edges) & (is_sound(bounds[ids, 0]) | (cycle < 3))
        if not len(ids := ids[moving]):
            break
        last = bounds[ids, 0]
        value, after = sweep(ids, q[ids])
        if slack and (value[:, 0] - last < slack).all():
            bounds[ids], q[ids] = value, after
            break
        jump, length = _jump(np.stack([before[ids], q[ids], after]), logs, reach[ids])
        height, landing = sweep(ids, jump)
        rose = is_sound(height[:, 0]) & (height[:, 0] >= value[:, 0] - 1e-14 * np.abs(value[:, 0]))
        reach[ids] = np.where(rose, np.where(length >= reach[ids], 4, 1) * reach[ids], np.maximum(length / 4, 1.0))
        before[ids] = np.where(rose[:, None], landing, after)
        bounds[ids], q[ids] = sweep(ids, before[ids])
        if 3 * cycle >= min(affordable, _AMPLE_SWEEPS):
            ids = ids[~(bounds[ids, 0] - last <= _SLIGHT_GAIN * np.abs(last))]
    return bounds, q


def _has_moved(before: Array, after: Array, edges: Array) -> Array:
    """Each entry is measured against its own size, and the mean size in its array."""
    size, widths = np.abs(after), np.diff(edges, append=after.shape[1])
    usual = np.repeat(np.add.reduceat(size, edges, axis=1) / widths, widths, axis=1)
    return np.asarray((np.abs(after - before) > _STILL * (size + usual)).any(axis=1))


def _jump(path: Array, logs: Array, reach: Array) -> tuple[Array, Array]:
    """From three successive values [3, start, entry], where many more sweeps would lead, and how many."""
    step, bend = path[1] - path[0], path[2] - 2 * path[1] + path[0]
    length = np.fmin(np.fmax(np.sqrt((step**2).sum(axis=1) / (bend**2).sum(axis=1)), 1.0), reach)
    first, second, third = np.where(logs, np.log(path), path) if logs.any() else path
    stretch = length[:, None]
    beyond = np.nan_to_num(2 * (stretch - 1) * (second - first) + (stretch**2 - 1) * (third - 2 * second + first))
    scaled = path[2] * np.exp(np.clip(beyond, -_LONGEST_LOG_JUMP, _LONGEST_LOG_JUMP)) if logs.any() else 0.0
    return np.where(logs, scaled, path[2] + beyond), length
