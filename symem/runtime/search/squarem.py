"""SQUAREM (Varadhan and Roland, 2008): from two EM steps, a guess at where many more would lead."""

import numpy as np

from ..parameters.layout import Layout
from ..schema import Array

# How far a jump may move a log or a logit. An entry thrown against its boundary would take very long to come back.
_LONGEST_LOG_JUMP = 3.0


class Extrapolator:
    """Holds, for each start, how long a jump may be."""

    def __init__(self, layout: Layout, count: int) -> None:
        self.layout = layout
        self.reach = np.ones(count)
        self._travel = np.zeros((count, layout.size))
        self._real = layout.mask_of(lambda d: d.is_unconstrained)
        self._sized = layout.mask_of(lambda d: not d.is_share)
        self._longest = np.where(layout.mask_of(lambda d: d.in_logs), _LONGEST_LOG_JUMP, np.inf)

    def propose(self, ids: Array, path: Array) -> tuple[Array, Array]:
        """The extrapolated points [start, entry], and their step lengths s [start].

        `path` [3, start, entry] has three successive EM iterates. With r = θ₁ − θ₀ and v = θ₂ − 2θ₁ + θ₀ in
        unconstrained coordinates, the point is θ₀ + 2s r + s² v.
        """
        length = np.minimum(self._length(ids, path), self.reach[ids])
        before, here, after = self._free(path)
        stretch = length[:, None]
        beyond = 2 * (stretch - 1) * (here - before) + (stretch**2 - 1) * (after - 2 * here + before)
        return self._displaced(path[2], after, beyond), length

    def prolong(self, earlier: Array, now: Array, stretch: float) -> Array:
        """now + stretch × (now − earlier), in unconstrained coordinates: [start, entry]."""
        before, after = self._free(np.stack([earlier, now]))
        return self._displaced(now, after, stretch * (after - before))

    def towards(self, flat: Array, goal: Array) -> Array:
        """The `goal`, but that an entry stays as in `flat` if it would leave its domain."""
        here, there = self._free(np.stack([flat, goal]))
        return self._displaced(flat, here, there - here)

    def scale(self, flat: Array, travel: Array) -> Array:
        """The unit of each entry: the distance that it has travelled, with a floor for those that only round."""
        size = np.abs(flat)
        largest = np.max(size * self._sized, axis=1, keepdims=True, initial=0.0)
        return travel + 1e-9 * np.where(self._real, largest, size) + 1e-300

    def learn(self, ids: Array, length: Array, rose: Array) -> None:
        """Allow longer jumps after a success at the limit, and shorter ones after a failure."""
        reach = self.reach[ids]
        self.reach[ids] = np.where(rose, np.where(length >= reach, 4 * reach, reach), np.maximum(length / 4, 1.0))

    def _free(self, path: Array) -> Array:
        return self.layout.to_free(self.layout.unflatten(np.concatenate(path))).reshape(path.shape)

    def _displaced(self, flat: Array, free: Array, move: Array) -> Array:
        move = np.clip(np.where(np.isfinite(move), move, 0.0), -self._longest, self._longest)
        jump = self.layout.flatten(self.layout.from_free(free + move))
        # Rounding must not put an entry on a boundary, which EM can never leave.
        return np.where(((jump == 0) | (jump == 1)) & (self._longest < np.inf), flat, jump)

    def _length(self, ids: Array, path: Array) -> Array:
        """[start]: the step length s = max(‖r‖ / ‖v‖, 1), for the first and second differences r and v of `path`.

        Each entry is divided by the total distance that it has moved, so that units do not matter. A floor on that
        keeps out entries that move only by rounding.
        """
        step, bend = path[1] - path[0], path[2] - 2 * path[1] + path[0]
        self._travel[ids] = travel = self._travel[ids] + np.abs(step)
        scale = self.scale(path[1], travel)
        ratio = ((step / scale) ** 2).sum(axis=1) / ((bend / scale) ** 2).sum(axis=1)
        return np.fmax(np.sqrt(ratio), 1.0)
