"""Binding a chunk as the part of a table that it is: with the whole table's levels and row numbers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ..runtime.data.binding import Binder
from ..runtime.data.cautions import Caution, cautions_of
from ..runtime.data.cell_checks import check_weight_cells
from ..runtime.data.cells import Origin, cell_numbers
from ..runtime.data.dataset import Dataset
from ..runtime.data.dimensions import DimBook, const_arrays
from ..runtime.data.sources import data_variables, source_cells
from ..runtime.schema import Array, Arrays, Schema
from .chunks import Chunk, Job


@dataclass(frozen=True)
class Common:
    """What is the same in every partition: the dims that are not plates, and the arrays along no plate."""

    sizes: dict[str, int] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    @staticmethod
    def of(sample: Dataset) -> Common:
        schema = sample.schema
        return Common(
            {dim: size for dim, size in sample.sizes.items() if dim not in (*schema.plates, *schema.lists)},
            {dim: levels for dim, levels in sample.levels.items() if dim not in schema.plates},
            {name: array for name, array in sample.arrays.items() if not _is_along_plate(schema, name)},
        )

    def completed(self, part: Dataset, gaps: frozenset[str]) -> Dataset:
        """A partition with all this put back. It has a mask wherever any has one, so that one program suits all."""
        arrays = part.arrays | self.arrays
        seen = {name: np.ones(arrays[name].shape) for name in gaps - part.seen.keys()} | part.seen
        return replace(part, levels=self.levels | part.levels, arrays=arrays, seen=seen)


def _is_along_plate(schema: Schema, name: str) -> bool:
    return any(dim in schema.plates for dim in schema.variables[name].dims[:1])


@dataclass(frozen=True)
class _PlacedOrigin(Origin):
    places: Array = field(kw_only=True)

    def row(self, position: int) -> int:
        return int(self.places[super().row(position) - 1]) + 1


class _ChunkBook(DimBook):
    def _fresh_dims(self) -> set[str]:
        return super()._fresh_dims() & set(self.schema.plates)


class ChunkBinder(Binder):
    """The steps of binding, for one chunk. With no `common`, the chunk settles the dims itself."""

    def __init__(self, job: Job, chunk: Chunk, common: Common | None = None) -> None:
        schema, known = job.schema, common or Common()
        arrays, weights, self.dates = job.reading.arrays(list(chunk.cells))
        variables = data_variables(schema, job.reading.labelled)
        cells = {name: source_cells(schema, variable, arrays) for name, variable in variables.items()}
        counted = [plate for plate in schema.plates if not is_declared(schema, plate)]
        settings = {name: value for name, value in job.settings.items() if name not in counted}
        book = _ChunkBook(schema, settings, known.levels, known.sizes)
        super().__init__(schema, book, variables, cells, job.reading.columns, len(chunk), fitting=common is None)
        self._job, self._places = job, chunk.places
        if weights is not None:
            self._take_weights(weights)
        self.dropped = 0
        if job.reading.drop_incomplete:
            incomplete = self.incomplete_rows()
            self.dropped = int(np.count_nonzero(self.weights[incomplete]))
            self.weights = np.where(incomplete, 0.0, self.weights)

    def origin(self, name: str) -> Origin:
        return _PlacedOrigin(name, self.columns.get(name, ()), self.rows, places=self._places)

    def _take_weights(self, cells: Array) -> None:
        """Read the weights. Those of a chunk, unlike a whole table's, may all be 0."""
        origin = _PlacedOrigin(str(self._job.reading.weights), places=self._places)
        self.weights = weights = cell_numbers(cells, origin)
        if weights.any():
            check_weight_cells(weights, origin)
        self.check_unit_weights(origin)

    def drop_unweighted(self) -> bool:
        """Leave out the rows of weight 0, and say whether any are left."""
        if not self.weights.all():
            self.keep(np.flatnonzero(self.weights))
        return len(self.weights) > 0

    def cautions(self, data: Dataset) -> tuple[Caution, ...]:
        """Of `data`, which `bound` gave."""
        along, rows = self.schema.along, slice(None) if self.rows is None else self.rows
        dates = {along: self.cells[along]} if along else self.dates
        return tuple(cautions_of(data, {name: column[rows] for name, column in dates.items()}))

    def bound(self) -> Dataset:
        self.settle_dims(const_arrays(self.schema, self._job.settings))
        self.order_rows()
        data, rows = self.dataset(), self.schema.rows
        return replace(data, members=data.members | {rows: self._places[data.members[rows]]})


def is_declared(schema: Schema, dim: str) -> bool:
    """Whether the model gives a dim its levels, so that the data does not."""
    return schema.dims[dim].size is not None or schema.dims[dim].levels is not None


def bind_chunk(job: Job, common: Common, chunk: Chunk) -> Dataset | None:
    """A partition, less what is `common`. None if all its rows have weight 0."""
    binder = ChunkBinder(job, chunk, common)
    if not binder.drop_unweighted():
        return None
    data = binder.bound()
    return replace(
        data,
        levels={dim: levels for dim, levels in data.levels.items() if dim in job.schema.plates},
        arrays={name: array for name, array in data.arrays.items() if name not in common.arrays},
    )
