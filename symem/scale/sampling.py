"""A sample of a table: some units at random, and rows that cover every level and pattern of missing cells.

Choosing again from two such samples gives a sample of both, so chunks can be sampled apart.
"""

from collections.abc import Iterator

import numpy as np

from ..runtime.data.grouping import run_beginnings, unit_order
from ..runtime.schema import Array
from .binding import ChunkBinder
from .chunks import Job

SAMPLE_ROWS = 1 << 17
_SAMPLE_CELLS = 1 << 21
_FEWEST_UNITS = 32  # longer units are cut short, so that this many fit
_ROWS_PER_LEVEL = 8  # rows for each level, so that its parameters have something to start from


def sample_rows(job: Job) -> int:
    return min(SAMPLE_ROWS, max(2000, _SAMPLE_CELLS // len(job.reading.requests)))


def sampling_keys(job: Job, binder: ChunkBinder, places: Array) -> Array:
    """A number for each kept row, the same throughout a unit and however the table is cut. The lowest are sampled."""
    if not job.factors:
        return places.astype(float) if job.schema.sequential else _scrambled(places)
    units = binder.coded[job.factors[-1]].codes
    _, firsts, inverse = np.unique(units, return_index=True, return_inverse=True)
    return _scrambled(places[firsts])[inverse] + _ranks(units) // max(1, sample_rows(job) // _FEWEST_UNITS)


def _scrambled(places: Array) -> Array:
    """A hash into [0, 1): the finaliser of SplitMix64."""
    bits = (places + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2.0**53


def chosen_rows(job: Job, binder: ChunkBinder, keys: Array) -> Array:
    """The positions, among the binder's kept rows, of the sample's. Every number is checked on the way."""
    count = min(sample_rows(job), len(keys))
    bar = np.partition(keys, count - 1)[count - 1]
    chosen = keys < bar
    chosen[np.flatnonzero(keys == bar)[: count - np.count_nonzero(chosen)]] = True
    for name in binder.variables:
        for rows in _covering_rows(job, binder, name):
            chosen[rows] = True
    for name, lists in binder.lists.columns.items():
        chosen[[lists.lengths.argmin(), lists.lengths.argmax()]] = True
        if job.schema.variables[name].of is not None:
            chosen[np.repeat(np.arange(len(keys)), lists.lengths)[_ranks(lists.flat()) < _ROWS_PER_LEVEL]] = True
    if job.schema.sequential:  # a row makes sense only after those before it
        sequences = binder.coded[job.schema.by].codes + 1 if job.schema.by else np.zeros(len(keys), np.intp)
        lasts = np.full(sequences.max() + 1, -1)
        np.maximum.at(lasts, sequences[chosen], np.flatnonzero(chosen))
        chosen = np.arange(len(keys)) <= lasts[sequences]
    return np.flatnonzero(chosen)


def _covering_rows(job: Job, binder: ChunkBinder, name: str) -> Iterator[Array]:
    """Rows with each level, with a gap and with none, and with the least and the greatest value."""
    variable, plates = binder.variables[name], job.schema.plates
    values = binder.coded[name].codes if name in binder.coded else binder.numbers(name)
    for column in values.reshape(-1, values.shape[-1]):
        gaps = column < 0 if name in binder.coded else np.isnan(column)
        yield np.array([gaps.argmax(), gaps.argmin()])
        if name in binder.coded:
            if variable.of is not None and variable.of not in plates:
                yield np.flatnonzero(_ranks(column) < _ROWS_PER_LEVEL)
        elif not gaps.all():
            yield np.array([np.nanargmin(column), np.nanargmax(column)])
        if variable.dims[0] not in plates:
            yield _disagreeing(column, binder.coded[binder.leading[variable.dims[0]]].codes)


def _disagreeing(values: Array, groups: Array) -> Array:
    """The first row, if any, whose value is not that of the first row of its group."""
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return np.flatnonzero(values != values[firsts][inverse])[:1]


def _ranks(codes: Array) -> Array:
    """For each row, how many above it have the same code."""
    order, positions = unit_order([codes + 1]), np.arange(len(codes))
    order = positions if order is None else order
    ranks = np.empty_like(positions)
    ranks[order] = positions - np.maximum.accumulate(positions * run_beginnings(codes[order]))
    return ranks
