"""Data bound to a model: checked, coded and ordered so that a pass needs to check nothing."""

from __future__ import annotations

from dataclasses import dataclass

from .schema import Array, Arrays, Schema


@dataclass(frozen=True)
class Dataset:
    """The arrays of one table, or of one tile of it.

    A unit is the largest group of `schema.nesting`; with none, a sequence; with none, a row. The rows of a unit are
    adjacent, and so are those of a sequence, in file order. For a fit, units of weight 0 are left out.
    """

    schema: Schema
    sizes: dict[str, int]  # of every dim; of a plate, what this dataset holds
    levels: dict[str, list[str]]  # of each dim that has named levels, or whose levels the data gave
    # Each const, input, observed variable and labelled latent. Axes are as declared, but that a first axis of an input,
    # observation or latent that is in `schema.plates` is moved last. Levels are intp positions; the rest is float64.
    # A missing cell holds some valid value: its column's mean where the domain is continuous.
    arrays: Arrays
    seen: Arrays  # float64, 1 where the cell is filled: for each labelled latent, and each observed variable with a gap
    weights: Arrays  # for each plate, the weight of the unit that each member lies in
    first: Array | None  # float64, 1 on the first row of each sequence; None unless the schema is sequential
    unit_starts: Array | None  # the first row of each unit, and the row count last; None where each row is a unit
    # For each plate, where its members came from: a row's place in the input, from 0, and a group's place in `levels`.
    members: Arrays
    columns: dict[str, list[str]]  # the columns that each variable was read from

    @property
    def n_units(self) -> int:
        raise NotImplementedError

    def take(self, start: int, stop: int) -> Dataset:
        """The units from `start` up to `stop`, with groups numbered afresh. Row arrays are views."""
        raise NotImplementedError

    def describe_cell(self, variable: str, position: tuple[int, ...]) -> str:
        """Words for a message, such as "column 'dead', row 12: 14". `position` indexes `arrays[variable]`."""
        raise NotImplementedError
