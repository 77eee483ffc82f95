"""Numbers that increase strictly along the last axis."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..schema import Array
from .domain import Approach, Domain, EntryNamer


def _increases(value: Array) -> Array:
    return np.asarray((np.diff(value) > 0).all(axis=-1, keepdims=True))


def _from_gaps(first: Array, gaps: Array) -> Array:
    """A gap stays wide enough for floats to tell its ends apart."""
    least = 4 * np.spacing(np.abs(first) + gaps.sum(axis=-1, keepdims=True))
    return np.concatenate([first, np.maximum(gaps, least)], axis=-1).cumsum(axis=-1)


def _spread(value: Array, fixed: Array, change: Array) -> Array:
    """The `change` of the fixed entries, interpolated between them along `value`, and carried on beyond them."""
    value, fixed, change = np.broadcast_arrays(value, fixed, change)
    count, places = value.shape[-1], np.arange(value.shape[-1])
    below = np.maximum.accumulate(np.where(fixed, places, -1), axis=-1)
    above = np.minimum.accumulate(np.where(fixed, places, count)[..., ::-1], axis=-1)[..., ::-1]
    ends = np.where(below < 0, above, below) % count, np.where(above == count, below, above) % count
    (low, high), (first, second) = ([np.take_along_axis(each, at, -1) for at in ends] for each in (value, change))
    share = np.divide(value - low, high - low, out=np.zeros(value.shape), where=high > low)
    return np.where(fixed.any(axis=-1, keepdims=True), first + share * (second - first), 0.0)


def _anchored(value: Array, fixed: Array, values: Array) -> Array:
    """An increasing value, shifted and stretched so that it has the fixed entries."""
    return np.where(fixed, values, value + _spread(value, fixed, values - value))


class Ordered(Domain):
    """Searched and stepped as the first entry, and the logs of the gaps."""

    name = "ordered"
    words = ("increases with {}", "increase with {}")
    rank = 1
    in_logs = True

    def unconstrain(self, value: Array) -> Array:
        return np.concatenate([value[..., :1], np.log(np.diff(value))], axis=-1)

    def constrain(self, free: Array) -> Array:
        return _from_gaps(free[..., :1], np.exp(free[..., 1:]))

    def log_entries(self, shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(np.arange(shape[-1]) > 0, shape)

    def pull_back(self, free: Array, score: Array, fixed: Array) -> Array:
        onwards = np.where(fixed, 0.0, score)[..., ::-1].cumsum(axis=-1)[..., ::-1]
        return onwards * np.exp(free * self.log_entries(free.shape))

    def room(self, value: Array) -> Array:
        return np.minimum(np.diff(value, prepend=-np.inf), np.diff(value, append=np.inf))

    def block_fault(self, block: Array, given: Array) -> str | None:
        if _increases(block[given]).all():
            return None
        return f"is ordered, so must increase strictly, but has {', '.join(f'{x:g}' for x in block[given][:10])}"

    def hold(self, value: Array, fixed: Array, values: Array) -> Array:
        written = np.where(fixed, values, value)
        return np.where(_increases(written), written, _anchored(self.project(value), fixed, values))

    def neutral(self, fixed: Array, values: Array) -> Array:
        """The cuts of a logistic variable into equally likely categories."""
        below = np.arange(1.0, fixed.shape[-1] + 1)
        return _anchored(np.broadcast_to(np.log(below / below[::-1]), fixed.shape), fixed, values)

    def moved_between(self, value: Array, low: Array, high: Array) -> Array:
        count = value.shape[-1]
        low = np.where(np.isinf(low), np.minimum(high - count, value.min()), low)
        high = np.where(np.isinf(high), np.maximum(low + count, value.max()), high)
        inside = ((value > low) & (value < high)).all(axis=-1, keepdims=True)
        return np.where(inside, value, self.project(low + (high - low) * np.arange(1, count + 1) / (count + 1)))

    def jittered(self, value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
        gaps = np.diff(value)
        usual = gaps.sum(axis=-1, keepdims=True) / max(gaps.shape[-1], 1)
        gaps = gaps + strength / 2 * (rng.uniform(0.5, 1.5, gaps.shape) * usual - gaps)
        return _from_gaps(value[..., :1] + strength * usual * rng.uniform(-0.3, 0.3, usual.shape), gaps)

    def project(self, value: Array) -> Array:
        value = np.sort(value, axis=-1)
        return np.where(_increases(value), value, _from_gaps(value[..., :1], np.diff(value)))

    def jacobian(self, value: Array, free: Array) -> Array:
        """The gaps between two fixed entries share a fixed width, so the last of them leads nothing."""
        value, fixed = np.broadcast_arrays(value, ~free)
        leads = ~(fixed & (fixed.cumsum(axis=-1) > 1))
        leads[..., 0] = ~fixed.any(axis=-1)
        rates = np.concatenate([np.ones_like(value[..., :1]), np.diff(value)], axis=-1) * leads
        moves = rates[..., None] * np.tri(value.shape[-1]).T  # [..., coordinate, entry]
        moves = moves - _spread(value[..., None, :], fixed[..., None, :], moves)
        return np.where(fixed[..., None], 0.0, moves.mT)

    def stepped(self, value: Array, step: Array, free: Array) -> Array:
        return _anchored(
            _from_gaps(value[..., :1] + step[..., :1], np.diff(value) * np.exp(step[..., 1:])), ~free, value
        )

    def approaches(self, block: Array, free: Array, name_of: EntryNamer) -> Iterator[Approach]:
        def scaled(ends: Array, factor: float) -> Array:
            row = block.copy()
            meeting = block[ends].mean() if free[ends].all() else block[ends][~free[ends]]
            row[ends] = meeting + factor * (block[ends] - meeting)
            return row

        for below, gap in enumerate(np.diff(block).tolist()):
            if free[ends := np.array([below, below + 1])].any():
                label = f"the gap from {name_of((below,))} to {name_of((below + 1,))}"
                yield Approach(label, gap, partial(scaled, ends), ends[free[ends]])
