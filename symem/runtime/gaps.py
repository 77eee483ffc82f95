"""What data can change in a derivation: their gaps and labels, and the few sizes that choose the E-step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .data.dataset import Dataset
from .schema import Schema

MOST_QUADRATURE_DIMENSIONS = 2
_MANY = MOST_QUADRATURE_DIMENSIONS + 1


@dataclass(frozen=True)
class Gaps:
    """What the data lack or add, where that changes the derivation."""

    missing: frozenset[str] = frozenset()  # observed variables with an empty cell
    labelled: frozenset[str] = frozenset()  # discrete latents that are known in some rows, and parents with gaps
    sizes: tuple[tuple[str, int], ...] = ()  # of some dims, where `deciding_sizes` says that they matter


def gaps_of(data: Dataset) -> Gaps:
    """Which variables have missing cells, which latents have labels, and the sizes that choose the E-step."""
    variables = data.schema.variables
    labelled = {name for name in data.seen if variables[name].role == "latent" or variables[name].states}
    return Gaps(frozenset(data.seen.keys() - labelled), frozenset(labelled), deciding_sizes(data.schema, data.sizes))


def deciding_sizes(schema: Schema, sizes: Mapping[str, float]) -> tuple[tuple[str, int], ...]:
    """For `Gaps.sizes`: those of the axes of continuous latents, as far as they differ from what the model declares."""
    dims = {dim for latent in schema.having("latent") if latent.of is None for dim in latent.dims} - {*schema.plates}
    found = {dim: min(int(sizes[dim]), _MANY) for dim in sorted(dims & sizes.keys())}
    return tuple((dim, size) for dim, size in found.items() if size != declared_size(schema, dim))


def declared_size(schema: Schema, name: str) -> int:
    """A dim whose size is left to the data is taken to be large."""
    dim = schema.dims[name]
    return min(dim.size or len(dim.levels or ()) or _MANY, _MANY)
