"""Numbers from 0 to 1."""

from collections.abc import Iterator

import numpy as np
import scipy

from ..schema import Array
from .domain import Approach, Domain, EntryNamer


class Probability(Domain):
    """Searched, stepped and given intervals in logits."""

    name = "probability"
    words = ("is a probability", "are probabilities")
    low, high = 0.0, 1.0
    range_words = "between 0 and 1"
    in_logs = True

    def unconstrain(self, value: Array) -> Array:
        return np.log(value) - np.log1p(-value)

    def constrain(self, free: Array) -> Array:
        return 1 / (1 + np.exp(-free))

    def pull_back(self, free: Array, score: Array, fixed: Array) -> Array:
        return score * self.constrain(free) * self.constrain(-free)

    def room(self, value: Array) -> Array:
        return np.minimum(value, 1 - value)

    def jittered(self, value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
        return value + strength / 2 * (rng.uniform(0.1, 0.9, value.shape) - value)

    def jacobian(self, value: Array, free: Array) -> Array:
        return (free * (value * (1 - value)))[..., None, None]

    def stepped(self, value: Array, step: Array, free: Array) -> Array:
        grown = value * np.exp(step)
        return grown / (grown + (1 - value))

    def confidence_limit(self, value: Array, change: Array, free: Array) -> Array:
        return scipy.special.expit(scipy.special.logit(value) + change / (value * (1 - value)))

    def approaches(self, block: Array, free: Array, name_of: EntryNamer) -> Iterator[Approach]:
        nearest = np.round(block)
        yield Approach(name_of(()), float(self.room(block)), lambda factor: factor * block + (1 - factor) * nearest)
