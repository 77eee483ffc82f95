"""Whether two likelihoods integrate out the same flat latents. Restricted likelihoods can be compared only if so.

With y = X β + …, integrating β out under a density of 1 leaves a value that depends on X Xᵀ. So the order and the signs
of the columns do not matter, but their span and their scale do.
"""

from __future__ import annotations

import numpy as np

from ..runtime.errors import SymemError
from ..runtime.schema import Array
from ..simulation.ancestral import draw_variables
from .comparison import Candidate


def have_one_flat_part(fits: list[Candidate]) -> bool:
    """True also if none has a flat latent."""
    has_flat = {any(latent.family == "Flat" for latent in fit.data.schema.having("latent")) for fit in fits}
    if has_flat != {True} or len(fits) == 1:
        return len(has_flat) == 1
    try:
        first, *others = map(_signature, fits)
    except SymemError:
        return False
    return all(
        other.shape == first.shape and np.abs(other - first).max() <= 1e-6 * np.abs(first).max() for other in others
    )


def _signature(fit: Candidate) -> Array:
    """X Xᵀ r for a fixed r, over the observed cells in file order. A column of X is what one entry adds to a draw."""
    data, schema = fit.data, fit.data.schema
    theta, order = {name: value[None] for name, value in fit.params.items()}, np.argsort(data.members[schema.rows])
    flat = (latent for latent in schema.having("latent") if latent.family == "Flat")
    zeros = {latent.name: np.zeros((1, *(data.sizes[dim] for dim in latent.dims))) for latent in flat}

    def drawn(changes: dict[str, Array]) -> Array:
        values = draw_variables(fit.model, data, theta | zeros | changes, np.random.default_rng(0))
        return np.concatenate([values[variable.name][order].ravel() for variable in schema.having("observed")])

    base = drawn({})
    probe, total = np.random.default_rng(1).standard_normal(len(base)), np.zeros(len(base))
    length = np.abs(base).max() or 1.0  # so that the change is not lost beside the draw
    for name, zero in zeros.items():
        for entry in range(zero.size):
            column = (drawn({name: length * (np.arange(zero.size) == entry).reshape(zero.shape)}) - base) / length
            total += column * (column @ probe)
    return total
