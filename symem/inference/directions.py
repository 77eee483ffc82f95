"""The ways in which parameters can move."""

from __future__ import annotations

import numpy as np

from ..runtime.parameters.domains import is_positive_definite
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays
from .coordinates import free_directions

_ON_BOUNDARY = 1e-8


def count_free(layout: Layout) -> int:
    """The entries that are not fixed, less one for each simplex, and with a covariance's twins counted once."""
    count = 0
    for name, fixed in layout.fixed.items():
        free = ~fixed
        if layout.domains[name] == "simplex":
            has_mass = layout.fixed_values[name].sum(axis=-1) < 1 - 1e-12
            count += int((np.maximum(free.sum(axis=-1) - 1, 0) * has_mass).sum())
        else:
            count += int((np.tril(free) if layout.domains[name] == "covariance" else free).sum())
    return count


def interior_directions(layout: Layout, theta: Arrays) -> Array:
    """[direction, size]: a basis of the moves that keep fixes, sums, symmetry and the entries on a boundary."""
    value = layout.flatten(theta)[0]
    edge = layout.mask_of("simplex", "probability") & (value <= _ON_BOUNDARY)
    edge |= layout.mask_of("probability") & (1 - value <= _ON_BOUNDARY)
    return free_directions(layout, value, edge | layout.mask_of("positive") & (value <= 0))[0].T


def stirred(layout: Layout, theta: Arrays, rng: np.random.Generator, strength: float) -> Arrays:
    """Theta with its bounded parameters moved at random, away from any boundary. `strength` is at most 1."""
    moved = {}
    for name, value in theta.items():
        domain = layout.domains[name]
        if domain in ("probability", "simplex"):
            other = rng.uniform(0.1, 0.9, value.shape)
            other = other / other.sum(axis=-1, keepdims=True) if domain == "simplex" else other
            value = value + strength / 2 * (other - value)
        elif domain == "positive":
            value = np.where(value > 0, value, strength) * np.exp(strength * rng.uniform(-0.3, 0.3, value.shape))
        elif domain == "covariance":
            value = _stirred_covariance(value, layout.fixed[name], rng, strength)
        moved[name] = value
    return layout.hold(moved)


def _stirred_covariance(value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
    size = value.shape[-1]
    root = np.sqrt(np.diagonal(value, axis1=-2, axis2=-1))[..., None] * rng.normal(size=(*value.shape[:-1], 2 * size))
    change = np.where(fixed, 0.0, root @ root.mT / (2 * size) - value)
    trials = (value + strength / 2**n * change for n in range(2, 20))
    return next((trial for trial in trials if is_positive_definite(trial)), value)
