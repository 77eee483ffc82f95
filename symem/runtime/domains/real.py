"""Any number."""

import numpy as np

from ..schema import Array
from .domain import Domain


class Real(Domain):
    """Every map and step is the identity."""

    name = "real"
    words = ("is real", "are real")
    is_unconstrained = True

    def unconstrain(self, value: Array) -> Array:
        return value

    def constrain(self, free: Array) -> Array:
        return free

    def pull_back(self, free: Array, score: Array, fixed: Array) -> Array:
        return score

    def room(self, value: Array) -> Array:
        return np.full(value.shape, np.inf)

    def jittered(self, value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
        return value  # it has no boundary to leave, and no scale to go by

    def project(self, value: Array) -> Array:
        return value
