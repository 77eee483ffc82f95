"""Data bound to a model: checked, coded and ordered so that a pass needs to check nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..schema import TABLE, Array, Arrays, Schema
from .cells import cell_words, number_words
from .merging import distinct_rows


@dataclass(frozen=True)
class Dataset:
    """The arrays of one table, or of one tile of it.

    A unit is the whole table if `schema.is_one_unit`; or else the largest group; with none, a sequence; with none, a
    row. The rows of a unit are adjacent, and so are those of a sequence. For a fit, rows of weight 0 are left out. A
    declared level with no rows is still a group: it is empty, and has weight 0 unless weights repeat the rows.
    """

    schema: Schema
    sizes: dict[str, int]  # of every dim; of a plate, what this dataset holds
    levels: dict[str, list[str]]  # of each dim that has named levels, or whose levels the data gave
    # Each const, input, observed variable and labelled latent. Axes are as declared, but that a first axis of an input,
    # observation or latent that is in `schema.plates` is moved last. Levels are intp positions; the rest is float64.
    # A missing cell holds some valid value: its column's mean where the domain is continuous.
    arrays: Arrays
    seen: Arrays  # float64, 1 where the cell is filled: for each labelled latent, and each observed variable with a gap
    weights: Arrays  # for each plate, how many copies each member stands for: 1 above `schema.repeated`
    first: Array | None  # float64, 1 on the first row of each sequence; None unless the schema is sequential
    unit_starts: Array | None  # the first row of each unit, and the row count last; None where each row is a unit
    # For each plate, where its members came from: a row's place in the input, from 0, and a group's place in `levels`.
    members: Arrays
    columns: dict[str, list[str]]  # the columns that each variable was read from
    cautions: tuple[tuple[str, str], ...] = ()  # a code and a message for each thing in the table to warn of
    absent: tuple[str, ...] = ()  # the observed variables that have no column in new data, so are wholly missing

    @property
    def n_units(self) -> int:
        return self.sizes[self.schema.rows] if self.unit_starts is None else len(self.unit_starts) - 1

    @cached_property
    def merged(self) -> Dataset | None:
        """One row for each set of equal ones, with their total weight. None unless rows are units, and many repeat."""
        schema, plate = self.schema, self.schema.rows
        if self.unit_starts is not None or len(schema.plates) > 1 or schema.lists or not can_be_renumbered(schema):
            return None
        arrays = [array for name, array in [*self.arrays.items(), *self.seen.items()] if self._first_dim(name) == plate]
        found = distinct_rows(arrays, self.weights[plate])
        return found and replace(self.part({plate: found[0]}), weights={plate: found[1]})

    def lying_in(self, inner: str, outer: str) -> Array:
        """For each member of a plate, the member of a larger one that it lies in, by `Schema.route`."""
        route = self.schema.route(inner, outer)
        assert route is not None, (inner, outer)
        members = np.zeros(self.sizes[inner], np.intp) if outer == TABLE else np.arange(self.sizes[inner])
        for factor in route:
            members = self.arrays[factor][members]
        return members

    def take(self, start: int, stop: int) -> Dataset:
        """The units from `start` up to `stop`, with groups numbered afresh. Row arrays are views."""
        start, stop, _ = slice(start, max(start, stop)).indices(self.n_units)
        part, starts = self.part(self.held_by(start, stop)), self.unit_starts
        return replace(part, unit_starts=None if starts is None else starts[start : stop + 1] - starts[start])

    def part(self, held: dict[str, slice | Array]) -> Dataset:
        """These members of each plate, with groups numbered afresh. It has no `unit_starts` yet."""
        members = {plate: self.members[plate][part] for plate, part in held.items()}
        return replace(
            self,
            sizes=self.sizes | {plate: len(places) for plate, places in members.items()},
            arrays={name: self._part_of(name, held) for name in self.arrays},
            seen={name: _along_rows(a, held.get(self._first_dim(name), slice(None))) for name, a in self.seen.items()},
            weights={plate: self.weights[plate][part] for plate, part in held.items()},
            first=None if self.first is None else self.first[held[self.schema.rows]],
            unit_starts=None,
            members=members,
        )

    def describe_cell(self, variable: str, position: tuple[int, ...]) -> str:
        """Words for a message, such as "column 'dead', row 12: 14". `position` indexes `arrays[variable]`."""
        declared = self.schema.variables[variable]
        value = self.arrays[variable][position]
        if variable in self.seen and not self.seen[variable][position]:
            shown = "missing"
        elif declared.domain == "level":
            shown = self._level_words(str(declared.of), int(value))
        else:
            shown = number_words(value)
        plate, columns = self._first_dim(variable), self.columns.get(variable, [])
        if plate == self.schema.rows:
            return (
                f"{cell_words(variable, columns, position[:-1])}, row {self.members[plate][position[-1]] + 1}: {shown}"
            )
        if plate in self.schema.plates:
            group = self._level_words(plate, position[-1])
            return f"{cell_words(variable, columns, position[:-1])}, {plate} {group}: {shown}"
        at = ", ".join(self._level_words(dim, place) for dim, place in zip(declared.dims, position, strict=True))
        return f"{variable}[{at}]: {shown}" if at else f"{variable}: {shown}"

    def _first_dim(self, name: str) -> str:
        """The dim of a variable's first declared axis; "" for a const, whose axes never move."""
        variable = self.schema.variables[name]
        return variable.dims[0] if variable.dims and variable.role != "const" else ""

    def _level_words(self, dim: str, position: int) -> str:
        place = self.members[dim][position] if dim in self.members else position
        return repr(self.levels[dim][place]) if dim in self.levels else str(place)

    def held_by(self, start: int, stop: int) -> dict[str, slice | Array]:
        """For each plate, the members that lie in these units, ascending."""
        if self.schema.is_one_unit:
            return dict.fromkeys(self.schema.plates, slice(0, None if stop > start else 0))
        starts = self.unit_starts
        rows = slice(start, stop) if starts is None else slice(int(starts[start]), int(starts[stop]))
        held = self.holding(rows, self.schema.nesting[:-1])
        return held | {self.schema.plates[-1]: slice(start, stop)} if self.schema.nesting else held

    def holding(self, rows: slice | Array, factors: tuple[str, ...]) -> dict[str, slice | Array]:
        """Some rows, and the groups that these nested factors lead to from them."""
        held: dict[str, slice | Array] = {self.schema.rows: rows}
        for factor, plate in zip(factors, self.schema.plates[1:], strict=False):
            held[plate] = np.unique(self.arrays[factor][held[self._first_dim(factor)]])
        return held

    def _part_of(self, name: str, held: dict[str, slice | Array]) -> Array:
        plate = self._first_dim(name)
        if plate not in held:
            return self.arrays[name]
        part = _along_rows(self.arrays[name], held[plate])
        groups = held.get(self.schema.variables[name].of or "")
        if groups is None:
            return part
        return part - groups.start if isinstance(groups, slice) else np.searchsorted(groups, part)


def _along_rows(array: Array, rows: slice | Array) -> Array:
    """`array[..., rows]`, which for an array of rows would lay them out first in memory."""
    if isinstance(rows, slice) or not (isinstance(array, np.ndarray) and array.flags.c_contiguous):
        return array[..., rows]
    return array.take(rows, axis=-1)


def can_be_renumbered(schema: Schema) -> bool:
    """A tile numbers its groups afresh, so nothing but the latents' own factors may refer to a group by its number."""
    plates = set(schema.plates)
    for variable in schema.variables.values():
        shared = variable.dims if variable.role in ("param", "const") else variable.dims[1:]
        if plates & set(shared) or (variable.of in plates and variable.name not in schema.factors):
            return False
    return not any(dim in plates for dim, _ in schema.quoted)
