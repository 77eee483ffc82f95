"""Cutting a dataset into tiles that never split a unit."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

import numpy as np

from ..schema import Array, Arrays, Schema
from .dataset import Dataset, can_be_renumbered
from .list_tiles import rows_by_length, tile_widths, with_rows
from .lists import as_padded


@dataclass(frozen=True)
class Tile:
    """Some units. `arrays` holds their data by the names that generated code uses, and what is kept of it."""

    sizes: dict[str, int]
    places: dict[str, slice | Array]  # where its members of each plate lie in the whole dataset
    arrays: Arrays = field(repr=False)


def cut_tiles(data: Dataset, sizes: dict[str, int], rows: int) -> list[Tile]:
    """Tiles of about this many rows."""
    schema = data.schema
    total = data.sizes[schema.rows]
    if schema.lists and data.unit_starts is None and total:
        return [_tile(with_rows(data, part), sizes, {schema.rows: part}) for part in rows_by_length(data, rows)]
    if total <= rows or not can_be_cut(schema):
        return [_tile(data, sizes, dict.fromkeys(schema.plates, slice(None)))]
    starts = data.unit_starts
    marks = np.arange(0, total, rows)
    edges = np.append(marks, total) if starts is None else np.append(np.searchsorted(starts, marks), data.n_units)
    if starts is not None:
        edges = np.append(edges[:-1][starts[edges[:-1]] < total], data.n_units)
    return [_tile(data.take(*units), sizes, data.held_by(*units)) for units in pairwise(np.unique(edges).tolist())]


def can_be_cut(schema: Schema) -> bool:
    """Whether the table has units that tiles can hold apart."""
    return not schema.is_one_unit and can_be_renumbered(schema)


def rows_elapsed(first: Array) -> Array:
    """How many rows of its sequence come before each one."""
    rows = np.arange(len(first))
    return rows - np.maximum.accumulate(np.where(first, rows, 0))


def _contiguous(weights: Array) -> Array:
    """Weights that are all 1 come as a view of one number, which is slow to read. Tiles share one array of ones."""
    if len(weights) and weights.strides == (0,) and weights[0] == 1:
        return _ones(1 << len(weights).bit_length())[: len(weights)]
    return weights


_ones = lru_cache(maxsize=2)(np.ones)


def _tile(data: Dataset, sizes: dict[str, int], places: dict[str, slice | Array]) -> Tile:
    schema, arrays = data.schema, {}
    sizes = sizes | {dim: int(tile_widths(data.arrays[dim].max(initial=1))) for dim in schema.lists}
    for name, array in data.arrays.items():
        array = as_padded(array, sizes)
        role = schema.variables[name].role
        arrays[f"label:{name}" if role == "latent" else f"{role}:{name}"] = (
            array.astype(float) if role == "latent" else array
        )
    arrays |= {f"seen:{name}": seen for name, seen in data.seen.items()}
    arrays |= {f"label:{name}": data.arrays[name].astype(float) for name in data.seen if schema.variables[name].states}
    for plate in schema.plates:
        arrays |= {f"weight:{plate}": _contiguous(data.weights[plate]), f"place {plate}": data.members[plate]}
    if data.first is not None:
        arrays |= {"first:first": data.first, "previous": np.maximum(np.arange(len(data.first)) - 1, 0)}
        arrays["elapsed"] = rows_elapsed(data.first).astype(float)
    return Tile(sizes | {plate: data.sizes[plate] for plate in schema.plates}, places, arrays)
