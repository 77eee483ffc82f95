"""Tiles for a table with lists. A tile is as wide as its longest list, so rows of like lengths are put together."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..schema import Array
from .dataset import Dataset

_TILE_COST = 20_000  # in items: what one more tile costs, beside a sum over each parameter entry
_ENTRIES_PER_ITEM = 8  # how many such entries are added in the time that an item takes


def tile_widths(lengths: Array) -> Array:
    """Lengths rounded up to 1, 2, ..., 8, 10, 12, 14, 16, 20, ...: by a quarter at most, and to few values."""
    step = 2.0 ** np.maximum(np.ceil(np.log2(np.maximum(lengths, 1))) - 3, 0)
    return np.asarray(np.ceil(np.maximum(lengths, 1) / step) * step, dtype=np.intp)


def usual_lengths(data: Dataset) -> dict[str, int]:
    """For each dim of lists, its usual size in a tile: the mean, unless units keep unlike rows together."""
    if data.unit_starts is not None:
        return {dim: data.sizes[dim] for dim in data.schema.lists}
    return {dim: math.ceil(data.arrays[dim].sum() / max(1, len(data.arrays[dim]))) or 1 for dim in data.schema.lists}


def rows_by_length(data: Dataset, rows: int) -> Iterator[Array]:
    """Sets of rows with lists of like lengths. Each has about as many items as this many rows of the usual length."""
    schema = data.schema
    widths = np.array([tile_widths(data.arrays[dim]) for dim in schema.lists])
    order = np.lexsort((*widths, widths.prod(axis=0)))
    classes = np.split(order, np.flatnonzero(np.diff(widths[:, order]).any(axis=0)) + 1)
    entries = sum(np.prod([data.sizes[dim] for dim in param.dims]) for param in schema.having("param"))
    merged: list[tuple[list[Array], Array]] = []
    for members in reversed(classes):
        own = widths[:, members[0]]
        fits = merged and (own <= merged[-1][1]).all()
        if fits and len(members) * (merged[-1][1].prod() - own.prod()) < _TILE_COST + entries / _ENTRIES_PER_ITEM:
            merged[-1][0].append(members)
        else:
            merged.append(([members], own))
    items = rows * np.prod(list(usual_lengths(data).values()))
    # Rows of one level read the same entries of a large table, so together they find them in the cache.
    factors = [v for v in schema.having("input", "observed") if v.dims == (schema.rows,) and v.name in data.arrays]
    keys = [data.arrays[v.name] for v in factors if v.of and v.of not in schema.lists]
    for parts, width in merged:
        members = np.concatenate(parts)
        members = members[np.lexsort([members, *(levels[members] for levels in keys)])]
        yield from np.array_split(members, min(len(members), -(-len(members) * width.prod() // items)))


def with_rows(data: Dataset, rows: Array) -> Dataset:
    """Some rows of a table in which each is a unit."""
    plate, variables = data.schema.rows, data.schema.variables
    return replace(
        data,
        sizes=data.sizes | {plate: len(rows)},
        arrays={name: a[..., rows] if variables[name].dims[:1] == (plate,) else a for name, a in data.arrays.items()},
        seen={name: seen[..., rows] for name, seen in data.seen.items()},
        weights={plate: data.weights[plate][rows]},
        members={plate: data.members[plate][rows]},
    )
