"""The rates of a Markov chain in continuous time, on the last two axes: none below 0, and each row sums to 0."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..schema import Array
from .domain import Approach, Domain, EntryNamer


def _is_diagonal(value: Array) -> Array:
    return np.eye(value.shape[-1], dtype=bool)


def _completed(rates: Array) -> Array:
    """With the diagonal that the other entries imply."""
    rates = np.where(_is_diagonal(rates), 0.0, rates)
    return np.where(_is_diagonal(rates), 0.0 - rates.sum(axis=-1, keepdims=True), rates)


class Generator(Domain):
    """The rates are searched, stepped and given intervals in logs. The diagonal follows from them."""

    name = "generator"
    words = (
        "is a generator: its rates, off the diagonal, are not negative, and each row sums to 0",
        "are generators: their rates, off the diagonal, are not negative, and each row sums to 0",
    )
    rank = 2
    range_words = "0 or more, as it is a rate"
    has_fixed_sum = in_logs = is_rate = True

    def unconstrain(self, value: Array) -> Array:
        return np.log(np.where(_is_diagonal(value), 1.0, value))

    def constrain(self, free: Array) -> Array:
        return _completed(np.exp(free))

    def pull_back(self, free: Array, score: Array, fixed: Array) -> Array:
        net = score - np.diagonal(score, axis1=-2, axis2=-1)[..., None]
        return np.where(fixed | _is_diagonal(free), 0.0, net * np.exp(free))

    def room(self, value: Array) -> Array:
        return np.where(_is_diagonal(value), np.inf, value)

    def out_of_range(self, value: Array, zero_ok: bool) -> Array:
        return ~_is_diagonal(value) & (value < 0)

    def block_fault(self, block: Array, given: Array) -> str | None:
        whole, implied = given.all(axis=-1), np.diag(_completed(block))
        if (np.diag(given) & ~whole).any():
            return "is a generator, whose diagonal follows from its rates. Fix rates, or a whole row at 0"
        if (faults := whole & (np.abs(np.diag(block) - implied) > 1e-3 * np.abs(implied))).any():
            return f"is a generator, so each row must sum to 0, but one sums to {block[faults][0].sum():.10g}"
        block[whole] = _completed(block)[whole]
        return None

    def hold(self, value: Array, fixed: Array, values: Array) -> Array:
        return _completed(np.where(fixed, values, value))

    def jittered(self, value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
        usual = np.abs(value).mean(axis=(-2, -1), keepdims=True)
        others = np.where(usual > 0, usual, 1.0) * rng.uniform(0.2, 1, value.shape)
        return _completed(value + strength / 2 * (others - value))

    def project(self, value: Array) -> Array:
        return _completed(np.maximum(value, 0))

    def directions(self, value: Array, moving: Array) -> tuple[Array, Array]:
        """Each rate trades with its row's diagonal entry."""
        size = value.shape[-1]
        return moving & ~_is_diagonal(value), np.repeat(np.arange(size)[:, None] * (size + 1), size, axis=1)

    def jacobian(self, value: Array, free: Array) -> Array:
        return super().jacobian(value, free) * value.reshape(*value.shape[:-2], 1, -1)

    def stepped(self, value: Array, step: Array, free: Array) -> Array:
        return _completed(value * np.exp(step * free))

    def small_change(self, value: Array, shares: Array, fixed: Array) -> Array:
        return _completed(shares * value)

    def confidence_limit(self, value: Array, change: Array, free: Array) -> Array:
        return value * np.exp(change / value)

    def approaches(self, block: Array, free: Array, name_of: EntryNamer) -> Iterator[Approach]:
        def scaled(at: tuple[int, ...], factor: float) -> Array:
            rates = block.copy()
            rates[at] *= factor
            return _completed(rates)

        for at in map(tuple, np.argwhere(self.directions(block, free)[0] & (block > 0)).tolist()):
            yield Approach(name_of(at), block[at], partial(scaled, at), at)
