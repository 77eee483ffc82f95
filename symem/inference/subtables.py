"""Parts of a table that is one unit, which are much quicker to work on than the whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_renumbered
from ..runtime.schema import TABLE, Array, Arrays

_FIRST_GROUPS, _FIRST_ROWS, _GROWTH = 24, 1000, 8


def growing_subtables(data: Dataset) -> Iterator[Dataset]:
    """The rows of ever more groups of the plate that has most, or with no groups ever more rows; and last the whole."""
    schema = data.schema
    plate = max(schema.groups, key=data.sizes.__getitem__, default=schema.rows)
    count = _FIRST_GROUPS if schema.groups else _FIRST_ROWS
    ranks = np.random.default_rng(0).permutation(data.sizes[plate])[data.lying_in(schema.rows, plate)]
    while 2 * count < data.sizes[plate] and can_be_renumbered(schema) and not schema.sequential:
        if len(rows := np.flatnonzero(ranks < count)):
            yield _with_rows(data, rows)
        count *= _GROWTH
    yield data


def _with_rows(data: Dataset, rows: Array) -> Dataset:
    """With only these rows, and the groups that they reach."""
    schema, kept = data.schema, {data.schema.rows: rows, TABLE: np.zeros(1, np.intp)}
    factors = [schema.variables[name] for name in schema.factors]
    for plate in schema.groups:
        kept[plate] = np.unique(
            np.concatenate([data.arrays[f.name][kept[f.dims[0]]] for f in factors if f.of == plate])
        )

    def taken(arrays: Arrays) -> Arrays:
        on_plates = [v for v in map(schema.variables.__getitem__, arrays) if v.dims[:1] and v.dims[0] in kept]
        return arrays | {v.name: arrays[v.name][..., kept[v.dims[0]]] for v in on_plates}

    arrays = taken(data.arrays)
    return replace(
        data,
        sizes=data.sizes | {plate: len(members) for plate, members in kept.items()},
        arrays=arrays | {f.name: np.searchsorted(kept[str(f.of)], arrays[f.name]) for f in factors},
        seen=taken(data.seen),
        weights={plate: data.weights[plate][members] for plate, members in kept.items()},
        unit_starts=np.array([0, len(rows)]),
        members={plate: data.members[plate][members] for plate, members in kept.items()},
    )
