"""New datasets that are made of copies of another's rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..runtime.data.dataset import Dataset
from ..runtime.data.grouping import run_beginnings
from ..runtime.data.lists import Lists
from ..runtime.data.tiles import can_be_renumbered
from ..runtime.errors import DataError
from ..runtime.schema import Array, Arrays

MOST_ROWS = 100_000_000


def unit_edges(data: Dataset) -> Array:
    """The first row of each unit, and the row count last."""
    return np.arange(data.n_units + 1) if data.unit_starts is None else data.unit_starts


def rows_of(data: Dataset, units: Array, longest: int | None = None) -> tuple[Array, Array]:
    """The first `longest` rows of each of these units, and for each row its unit's place in the list."""
    if data.unit_starts is None:
        return units, np.arange(len(units))
    starts = data.unit_starts[units]
    lengths = np.minimum(data.unit_starts[units + 1] - starts, longest or MOST_ROWS)
    owner = np.repeat(np.arange(len(units)), lengths)
    return starts[owner] + np.arange(len(owner)) - (np.cumsum(lengths) - lengths)[owner], owner


def copied(data: Dataset, rows: Array, owner: Array, own_groups: bool = True) -> Dataset:
    """These rows, in which each run of one `owner` is a copy of weight 1. Without `own_groups` the units must
    keep their order, and the rows stay in the groups that they were in."""
    schema, begins = data.schema, run_beginnings(owner)
    sources: Arrays = {schema.rows: rows}
    factors: Arrays = {}
    inner, opens = schema.rows, begins
    chain = schema.factors if own_groups else ()
    for factor, plate in zip(chain, schema.groups, strict=False):
        groups = data.arrays[factor][sources[inner]]
        new = opens | run_beginnings(groups)
        factors[factor], sources[plate] = np.cumsum(new) - 1, groups[new]
        inner, opens = plate, opens[new]

    def taken(arrays: Arrays) -> Arrays:
        plates = {name: variable.dims[0] for name, variable in schema.variables.items() if variable.dims}
        moves = {name for name in arrays if plates.get(name) in sources and schema.variables[name].role != "const"}
        return arrays | {name: _taken(arrays[name], sources[plates[name]]) for name in moves}

    first = None
    if data.first is not None:
        skips = np.flatnonzero(np.diff(rows) != 1) + 1
        first = np.maximum(data.first[rows], begins)
        if chain and len(skips):  # a jump may land inside another of the unit's sequences
            sequence = np.cumsum(data.first)
            first[skips] = np.maximum(first[skips], sequence[rows[skips]] != sequence[rows[skips - 1]])
    starts = np.flatnonzero(begins)
    if schema.is_one_unit:
        starts = starts[:1]
    elif schema.factors and not own_groups:
        starts = np.searchsorted(rows, unit_edges(data)[:-1])
    return replace(
        data,
        sizes=data.sizes | {plate: len(members) for plate, members in sources.items()},
        arrays=taken(data.arrays) | factors,
        seen=taken(data.seen),
        weights=data.weights | {plate: np.ones(len(members)) for plate, members in sources.items()},
        first=first,
        unit_starts=None if data.unit_starts is None else np.append(starts, len(rows)),
        members=data.members | {plate: data.members[plate][members] for plate, members in sources.items()},
    )


def _taken(array: Array, members: Array) -> Array:
    return array[..., members] if isinstance(array, Lists) else np.take(array, members, axis=-1)


def unweighted(data: Dataset) -> Dataset:
    """With as many copies as each weight says, as those are drawn independently; unchanged if that cannot be."""
    schema, weights = data.schema, data.weights[data.schema.rows]
    can_copy = schema.repeats_rows or can_be_renumbered(schema)
    if (weights == 1).all() or (weights != np.round(weights)).any() or not can_copy:
        return data
    if weights.sum() > MOST_ROWS:
        raise DataError(f"the weights stand for {weights.sum():,.0f} rows, but at most {MOST_ROWS:,} can be drawn")
    by_sequence = data.first is not None and schema.repeated == schema.rows
    begins = data.first if by_sequence else run_beginnings(data.lying_in(schema.rows, schema.repeated))
    starts = np.flatnonzero(np.asarray(begins))
    repeated = replace(data, unit_starts=np.append(starts, len(weights)))
    copies = np.repeat(np.arange(len(starts)), weights[starts].astype(np.intp))
    return copied(data, *rows_of(repeated, copies), own_groups=not schema.repeats_rows)
