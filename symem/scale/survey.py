"""What one look at every chunk tells of the whole table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..runtime.data.cautions import dropped_caution
from ..runtime.data.cells import label_positions, short_quote, sorted_labels
from ..runtime.data.dataset import Dataset
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .binding import ChunkBinder, is_declared
from .chunks import Chunk, Job, joined
from .sampling import chosen_rows, sampling_keys


@dataclass(frozen=True)
class Groups:
    """The groups or sequences of one factor in one chunk."""

    labels: Array
    places: Array  # of their first rows
    weighted: Array  # whether their weight is above 0


@dataclass(frozen=True)
class Survey:
    """Of some adjacent chunks. Rows of weight 0 are neither counted nor sampled."""

    rows: int
    weight: float
    sample: Chunk
    keys: Array  # of the sample's rows
    groups: dict[str, list[Groups]]
    dropped: int  # rows, for gaps in inputs


@dataclass(frozen=True)
class Whole:
    """The table's dims, as binding all of it would have settled them."""

    sizes: dict[str, int]
    levels: dict[str, list[str]]


def survey_chunk(job: Job, chunk: Chunk) -> Survey:
    binder = ChunkBinder(job, chunk)
    groups = {factor: [_groups(binder, factor, chunk.places)] for factor in job.factors}
    if not binder.drop_unweighted():
        return Survey(0, 0.0, chunk.take(np.arange(0)), np.empty(0), groups, binder.dropped)
    kept = np.arange(len(chunk)) if binder.rows is None else binder.rows
    keys = sampling_keys(job, binder, chunk.places[kept])
    chosen = chosen_rows(job, binder, keys)
    return Survey(
        len(kept), float(binder.weights.sum()), chunk.take(kept[chosen]), keys[chosen], groups, binder.dropped
    )


def _groups(binder: ChunkBinder, factor: str, places: Array) -> Groups:
    coded, dim = binder.coded[factor], binder.variables[factor].of
    labels = coded.labels
    if dim is not None and is_declared(binder.schema, dim):  # then two spellings of a number are one level
        levels = binder.book.names(dim)
        found = zip(labels, label_positions(labels, levels), strict=True)
        labels = [label if position < 0 else levels[position] for label, position in found]
    rows = np.flatnonzero(coded.codes >= 0)
    weights = np.bincount(coded.codes[rows], binder.weights[rows])
    codes, firsts = np.unique(coded.codes[rows], return_index=True)
    names, distinct = np.unique(np.array(labels, dtype=np.dtypes.StringDType())[codes], return_index=True)
    rows = rows[firsts[distinct]]
    return Groups(names, places[rows], weights[coded.codes[rows]] > 0)


def merged(job: Job, *surveys: Survey) -> Survey:
    sample, keys = joined([part.sample for part in surveys]), np.concatenate([part.keys for part in surveys])
    chosen = chosen_rows(job, ChunkBinder(job, sample), keys) if len(keys) else np.arange(0)
    groups = {factor: [found for part in surveys for found in part.groups[factor]] for factor in job.factors}
    rows, weight = sum(part.rows for part in surveys), sum(part.weight for part in surveys)
    return Survey(rows, weight, sample.take(chosen), keys[chosen], groups, sum(part.dropped for part in surveys))


def require_gathered(job: Job, survey: Survey) -> None:
    """Refuse a group or sequence that has rows in two chunks."""
    for factor in reversed(job.factors):
        twice = _found_twice(survey.groups[factor])
        if twice is None:
            continue
        label, first, second = twice
        where = f"{factor} {short_quote(label)} is in row {first + 1} and again in row {second + 1}"
        if factor != job.factors[-1]:
            raise DataError(f"{where}, under another {job.factors[-1]}, but it must lie inside one")
        raise DataError(
            f"{where}, so its rows are scattered through the data. To be read in chunks, the rows of each group or "
            f"sequence must be adjacent. Sort the data by {factor}, keeping the order within each, or fit it without "
            "--stream or --scheduler."
        )


def _found_twice(found: Sequence[Groups]) -> tuple[str, int, int] | None:
    labels, places = np.concatenate([part.labels for part in found]), np.concatenate([part.places for part in found])
    order = np.argsort(labels, kind="stable")
    labels, places = labels[order], places[order]
    repeats = np.flatnonzero(labels[1:] == labels[:-1])
    if not len(repeats):
        return None
    at = repeats[np.argmin(places[repeats + 1])]
    return str(labels[at]), int(places[at]), int(places[at + 1])


def conclude(job: Job, survey: Survey) -> tuple[Dataset, Whole]:
    """The bound sample, weighted up to the table so that a prior counts the same in both, and the table's dims."""
    require_gathered(job, survey)
    dropped = dropped_caution(job.schema, survey.dropped, survey.dropped + survey.rows)
    if not survey.rows:
        raise DataError(f"every weight in column {job.reading.weights!r} is zero, so there is nothing to fit")
    schema, binder = job.schema, ChunkBinder(job, survey.sample)
    sample = binder.bound()
    sample = replace(sample, cautions=(*job.reading.cautions, *dropped, *binder.cautions(sample)))
    sizes, levels = sample.sizes | {schema.rows: survey.rows}, dict(sample.levels)
    for factor, plate in zip(schema.nesting, schema.plates[1:], strict=True):
        if is_declared(schema, plate):
            continue
        levels[plate] = sorted_labels(label for part in survey.groups[factor] for label in part.labels[part.weighted])
        sizes[plate] = len(levels[plate])
        if job.settings.get(plate, sizes[plate]) != sizes[plate]:
            raise DataError(f"--set {plate}={job.settings[plate]}, but {factor} has {sizes[plate]} distinct values")
    if len(survey.sample) < survey.rows:
        factor_up = survey.weight / sample.weights[schema.rows].sum()
        sample = replace(sample, weights={plate: weights * factor_up for plate, weights in sample.weights.items()})
    return sample, Whole(sizes, levels)
