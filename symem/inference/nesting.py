"""Whether the smaller of two nested models lies on a boundary of the larger, where the χ² law fails."""

from __future__ import annotations

import math

import numpy as np

from ..runtime.data.dataset import Dataset
from .comparison import Candidate
from .coordinates import entry_names, outside_domains


def boundary_reason(null: Candidate, other: Candidate) -> tuple[bool | None, str]:
    """Whether it does, with None where the models' text cannot tell; and a clause that says why."""
    (states, effects), (more_states, more_effects) = _latent_counts(null.data), _latent_counts(other.data)
    if more_states > states:
        return True, "the larger model has more latent classes, and a share of 0 is on a boundary. Use --bootstrap"
    if more_effects > effects:
        return True, (
            "the larger model has more continuous latents, and a variance of 0 is on a boundary. For one variance the "
            "p-value is twice what it should be. --bootstrap allows for that"
        )
    small, large = null.engine.layout, other.engine.layout
    shared = {name for name, shape in large.shapes.items() if small.shapes.get(name) == shape}
    values = {name: (null if name in shared else other).params[name][None] for name in large.shapes}
    held = {
        name: (small.fixed[name] if name in shared else np.zeros(shape))[None] for name, shape in large.shapes.items()
    }
    edge = outside_domains(large, large.flatten(values)[0]) & (large.flatten(held)[0] > 0)
    if edge.any():
        return True, f"the smaller model fixes {entry_names(large, edge)[0]} at the edge of its domain. Use --bootstrap"
    bounded = (name for name, domain in large.domains.items() if np.isfinite(domain.low) or domain.is_scale)
    if added := [name for name in bounded if name not in small.shapes and not large.fixed[name].all()]:
        names = " or ".join(added)
        return (
            None,
            f"that is so if the smaller model has {names} at the edge of its domain. If it does, use --bootstrap",
        )
    return False, ""


def _latent_counts(data: Dataset) -> tuple[float, int]:
    """For one member of each plate: the log of the discrete latents' joint states, and the continuous entries."""
    schema, states, effects = data.schema, 0.0, 0
    for latent in (v for v in schema.having("latent") if v.family != "Flat" and v.name not in data.seen):
        entries = math.prod(data.sizes[dim] for dim in latent.dims if dim not in schema.plates)
        states += entries * math.log(data.sizes[latent.of]) if latent.of else 0.0
        effects += 0 if latent.of else entries
    return round(states, 9), effects
