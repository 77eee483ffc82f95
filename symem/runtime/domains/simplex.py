"""Probabilities that sum to 1 along the last axis."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy

from ..schema import Array
from .domain import Approach, Domain, EntryNamer


def typing_slack(row: Array) -> float:
    """How far from 1 a simplex may sum only because its entries were rounded, to two digits or more."""
    digits = next((d for d in range(2, 6) if np.array_equal(np.round(row, d), row)), 6)
    return min(0.5 * 10.0**-digits * row.size, 0.02) + 1e-12


def _row_sums(value: Array) -> Array:
    return value.sum(axis=-1, keepdims=True)


class Simplex(Domain):
    """Searched and stepped through a softmax. The free entries share what the fixed ones leave."""

    name = "simplex"
    words = ("is a probability, and these sum to 1 over {}", "are probabilities that sum to 1 over {}")
    rank = 1
    low, high = 0.0, 1.0
    range_words = "between 0 and 1"
    has_fixed_sum = in_logs = True

    def unconstrain(self, value: Array) -> Array:
        return np.log(value)

    def constrain(self, free: Array) -> Array:
        return self.project(np.exp(free - free.max(axis=-1, keepdims=True)))

    def pull_back(self, free: Array, score: Array, fixed: Array) -> Array:
        value = self.constrain(free)
        shares = self.project(value * ~fixed)
        score = np.where(shares > 0, score, 0.0)
        return shares * _row_sums(value * ~fixed) * (score - _row_sums(shares * score))

    def room(self, value: Array) -> Array:
        return value

    def block_fault(self, block: Array, given: Array) -> str | None:
        total = block[given].sum()
        if not given.all() and total <= 1 + 1e-12:
            return None
        if abs(total - 1) > 1e-12 and abs(total - 1) > typing_slack(block[given]):
            entries = "its entries" if given.all() else "its fixed entries alone"
            return f"is a simplex, so must sum to 1, but {entries} sum to {total:.10g}"
        if abs(total - 1) > 1e-14:
            block /= total
        return None

    def hold(self, value: Array, fixed: Array, values: Array) -> Array:
        free = np.where(fixed, 0.0, value)
        free = np.where(_row_sums(free) == 0, ~fixed, free)
        total, left = _row_sums(free), np.maximum(1 - _row_sums(values), 0.0)
        return np.where(fixed, values, free / np.where(total == 0, 1.0, total) * left)

    @np.errstate(all="ignore")
    def moved_between(self, value: Array, low: Array, high: Array) -> Array:
        low, high = np.maximum(low, 0), np.minimum(high, 1)
        outside = (value <= low) | (value >= high)
        value = np.where(outside, (low + high) / 2, value)
        moved, others = _row_sums(value * outside), _row_sums(value * ~outside)
        return self.project(np.where(outside | (moved >= 1), value, value * (1 - moved) / others))

    def jittered(self, value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
        return value + strength / 2 * (self.project(rng.uniform(0.1, 0.9, value.shape)) - value)

    def project(self, value: Array) -> Array:
        value = value if value.min(initial=0) >= 0 else np.maximum(value, 0)  # a large table is slow to copy
        return value / _row_sums(value)

    def directions(self, value: Array, moving: Array) -> tuple[Array, Array]:
        """Each entry trades with the largest."""
        largest = np.where(moving, value, -1).argmax(axis=-1)[..., None]
        return moving & (np.arange(value.shape[-1]) != largest), largest

    def jacobian(self, value: Array, free: Array) -> Array:
        mass, (leads, _) = free * value, self.directions(value, free)
        shares = np.nan_to_num(mass / _row_sums(mass))
        return (np.eye(value.shape[-1]) - shares[..., None]) * (mass * leads)[..., None, :]

    def stepped(self, value: Array, step: Array, free: Array) -> Array:
        grown = value * np.exp(step) * free
        return np.nan_to_num(grown * _row_sums(value * free) / _row_sums(grown))

    def small_change(self, value: Array, shares: Array, fixed: Array) -> Array:
        mass = np.where(fixed, 0.0, value)
        return mass * (shares - _row_sums(mass * shares) / np.maximum(_row_sums(mass), 1e-300))

    def confidence_limit(self, value: Array, change: Array, free: Array) -> Array:
        """In logits of the entry's share of what is free."""
        whole = _row_sums(value * free)
        return whole * scipy.special.expit(scipy.special.logit(value / whole) + change / (value * (1 - value / whole)))

    def approaches(self, block: Array, free: Array, name_of: EntryNamer) -> Iterator[Approach]:
        leads, largest = self.directions(block, free)

        def scaled(at: int, factor: float) -> Array:
            row = block.copy()
            row[largest] += (1 - factor) * row[at]
            row[at] *= factor
            return row

        return (Approach(name_of((at,)), block[at], partial(scaled, at), at) for at in np.flatnonzero(leads).tolist())
