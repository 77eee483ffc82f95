"""Runs of a table's rows, before they are bound, and where to cut them so that no unit is split."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ..data.loading import Reading
from ..runtime.data.cells import code_cells, short_quote
from ..runtime.errors import DataError
from ..runtime.schema import Array, Schema

MOST_UNIT_ROWS = 2_000_000
MOST_UNIT_CELLS = 16_000_000

Handle = TypeVar("Handle")


@dataclass(frozen=True)
class Job:
    """What is to be read, and for which model."""

    schema: Schema
    settings: Mapping[str, float]
    reading: Reading

    @property
    def factors(self) -> list[str]:
        """Those whose groups or sequences must stay whole, from the smallest up to the unit's."""
        return list(dict.fromkeys([*([self.schema.by] if self.schema.by else []), *self.schema.nesting]))


@dataclass(frozen=True)
class Chunk:
    """Some rows, as read: the cells of each of the job's requests."""

    cells: list[Array]
    places: Array  # of the rows in the whole table, from 0, ascending

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Array) -> Chunk:
        return Chunk([column[rows] for column in self.cells], self.places[rows])


def cut(cells: list[Array], start: int, stop: int, place: int) -> Chunk:
    """The rows of a block from `start` up to `stop`, the first of which has this place in the table."""
    return Chunk([column[start:stop] for column in cells], np.arange(place, place + stop - start))


def joined(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    columns = zip(*(chunk.cells for chunk in chunks), strict=True)
    return Chunk([_concatenated(parts) for parts in columns], np.concatenate([chunk.places for chunk in chunks]))


def _concatenated(parts: Sequence[Array]) -> Array:
    # As floats, long whole-number labels would run together.
    return np.concatenate(parts, dtype=object if len({part.dtype for part in parts}) > 1 else None)


@dataclass(frozen=True)
class Ends:
    """The units at the two ends of a block, and how many adjacent rows of each it has."""

    rows: int
    first: str | None = None  # None where no unit can go on beyond the block
    last: str | None = None
    leading: int = 0
    trailing: int = 0


def ends_of(job: Job, cells: list[Array]) -> Ends:
    rows = len(cells[0])
    if not (job.factors and rows):
        return Ends(rows, "", "", rows, rows) if job.schema.sequential and rows else Ends(rows)
    position = job.reading.position(job.factors[-1])
    coded = code_cells(cells[position], job.reading.requests[position].levels)
    filled = np.flatnonzero(coded.codes >= 0)
    if not len(filled):
        return Ends(rows)
    # A row with no unit, which is to be dropped or refused, goes with the unit above it.
    edges = [0, *filled[np.flatnonzero(np.diff(coded.codes[filled])) + 1].tolist(), rows]
    first, last = (coded.labels[code] for code in coded.codes[filled[[0, -1]]])
    return Ends(rows, first, last, edges[1], rows - edges[-2])


@dataclass(frozen=True)
class Slice(Generic[Handle]):
    """A block, or what stands for it, and the other arguments of `cut`."""

    block: Handle
    start: int
    stop: int
    place: int


def regrouped(job: Job, blocks: Iterable[tuple[Handle, Ends]]) -> Iterator[list[Slice[Handle]]]:
    """The slices that make each chunk. A unit that runs on from one block into the next goes with the first."""
    slices: list[Slice[Handle]] = []
    place, unit, length = 0, None, 0
    for block, ends in blocks:
        carried = ends.leading if unit is not None and ends.first == unit else 0
        if carried:
            slices.append(Slice(block, 0, carried, place))
            length += carried
            _require_small(job, str(unit), length)
        if carried < ends.rows:
            if slices:
                yield slices
            slices, unit, length = [Slice(block, carried, ends.rows, place + carried)], ends.last, ends.trailing
        place += ends.rows
    if not slices:
        raise DataError("the data has no rows")
    yield slices


def _require_small(job: Job, unit: str, rows: int) -> None:
    most = min(MOST_UNIT_ROWS, MOST_UNIT_CELLS // len(job.reading.requests))
    if rows <= most:
        return
    subject = f"{job.factors[-1]} {short_quote(unit)}" if job.factors else "the one sequence that all the rows form"
    remedy = "" if job.factors else f", or split it with `dim {job.schema.rows} by COLUMN`"
    raise DataError(
        f"{subject} has more than {most:,} rows, which is too large for the memory of one chunk, and a group or "
        f"sequence cannot be split between chunks. Fit it without --stream or --scheduler{remedy}."
    )
