"""Numbers above 0."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..schema import Array, first_position
from .domain import Approach, Domain, EntryNamer


class Positive(Domain):
    """Searched, stepped and given intervals in logs."""

    name = "positive"
    words = ("is positive", "are positive")
    low = 0.0
    range_words = "positive"
    is_scale = in_logs = True

    def unconstrain(self, value: Array) -> Array:
        return np.log(value)

    def constrain(self, free: Array) -> Array:
        return np.exp(free)

    def pull_back(self, free: Array, score: Array, fixed: Array) -> Array:
        return score * np.exp(free)

    def room(self, value: Array) -> Array:
        return value

    def out_of_range(self, value: Array, zero_ok: bool) -> Array:
        return value < 0 if zero_ok else value <= 0

    def jittered(self, value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
        return np.where(value > 0, value, strength) * np.exp(strength * rng.uniform(-0.3, 0.3, value.shape))

    def jacobian(self, value: Array, free: Array) -> Array:
        return (free * value)[..., None, None]

    def stepped(self, value: Array, step: Array, free: Array) -> Array:
        return value * np.exp(step)

    def confidence_limit(self, value: Array, change: Array, free: Array) -> Array:
        return value * np.exp(change / value)

    def approaches(self, block: Array, free: Array, name_of: EntryNamer) -> Iterator[Approach]:
        if block > 0:
            yield Approach(name_of(()), float(block), partial(np.multiply, block))

    def collapse(self, value: Array, name_of: EntryNamer, label_of: Callable[[int], str]) -> str | None:
        return f"{name_of(first_position(value == 0))} has collapsed to 0" if (value == 0).any() else None
