"""Handing what was drawn from one model to another model's dataset of the same table."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..algebra.nodes import variables
from ..model.checked import CheckedModel
from ..runtime.data.cells import label_positions
from ..runtime.data.dataset import Dataset
from ..runtime.errors import DataError
from ..runtime.schema import Array


@dataclass(frozen=True)
class _Column:
    """What was drawn for one column, as arrays [..., row]."""

    values: Array
    seen: Array
    levels: list[str]  # whose places the values are, if they have any

    def coded(self, levels: list[str], at: tuple[slice, Array]) -> Array:
        """Some of the values, as places among other levels."""
        if levels == self.levels:
            return self.values[at]
        codes = label_positions(self.levels, levels)[self.values[at]]
        if len(lost := self.values[at][(codes < 0) & self.seen[at]]):
            raise DataError(f"one model drew the level {self.levels[lost[0]]!r}, which the other does not have")
        return np.maximum(codes, 0)


@dataclass(frozen=True)
class Draws:
    """Some rows of a simulated table, in its order. A group's value stands in each of its rows."""

    places: Array  # in the table. The copies of a weighted row are adjacent
    columns: dict[str, _Column]

    @staticmethod
    def of(model: CheckedModel, data: Dataset) -> Draws:
        places = data.members[data.schema.rows]
        order, columns = np.argsort(places, kind="stable"), {}
        for name in _drawn(model, data):
            members, values = _members(data, name)[order], np.asarray(data.arrays[name])
            seen = np.broadcast_to(np.asarray(data.seen.get(name, 1)) > 0, values.shape)
            parts = (_by_column(data, name, array[..., members]) for array in (values, seen))
            for column, *cells in zip(data.columns[name], *parts, strict=True):
                columns[column] = _Column(cells[0], cells[1], _levels(data, name))
        return Draws(places[order], columns)


def with_draws(model: CheckedModel, like: Dataset, pieces: Iterable[Draws]) -> Dataset:
    """`like`, whose rows, columns and levels may be in another order, with the draws for those rows."""
    places = like.members[like.schema.rows]
    order = np.argsort(places, kind="stable")
    copy = np.empty_like(order)
    copy[order] = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    arrays = {name: np.array(like.arrays[name], order="C") for name in _drawn(model, like)}
    seen = {name: np.ones(values.shape) * np.asarray(like.seen.get(name, 1)) for name, values in arrays.items()}
    for piece in pieces:
        there = np.minimum(np.searchsorted(piece.places, places) + copy, len(piece.places) - 1)
        rows = np.flatnonzero(piece.places[there] == places)
        for name in arrays:
            members, own = _members(like, name)[rows], (_by_column(like, name, each[name]) for each in (arrays, seen))
            for column, values, mask in zip(like.columns[name], *own, strict=True):
                drawn = piece.columns[column]
                cells = slice(min(len(values), len(drawn.values)))  # lists differ in their padding
                values[cells, members] = drawn.coded(_levels(like, name), (cells, there[rows]))
                mask[cells, members] = drawn.seen[cells, there[rows]]
    seen = {name: mask for name, mask in seen.items() if name in like.seen or not mask.all()}
    return replace(like, arrays=like.arrays | arrays, seen=like.seen | seen)


def can_share_draws(*tables: tuple[CheckedModel, Dataset]) -> bool:
    """Whether what is drawn from one of two models can stand in the other's data."""

    def forms(model: CheckedModel, data: Dataset) -> dict[str, tuple[Any, ...]]:
        drawn = (data.schema.variables[name] for name in _drawn(model, data))
        return {
            column: (one.dims[0] == data.schema.rows, one.role, one.domain)
            for one in drawn
            for column in data.columns[one.name]
        }

    return forms(*tables[0]) == forms(*tables[1])


def responses(data: Dataset) -> list[str]:
    """The observed variables, and the latents that have labels."""
    return [variable.name for variable in data.schema.having("observed", "latent") if variable.name in data.arrays]


def _drawn(model: CheckedModel, data: Dataset) -> list[str]:
    """The responses, and the inputs that record how they were censored."""
    marks = (
        var.name
        for draw in model.draws
        if draw.censored is not None
        for var in variables(draw.censored)
        if var.role == "input" and var.dims == draw.var.dims
    )
    bounds = (variable.name for variable in data.schema.having("input") if variable.bound)
    return [name for name in dict.fromkeys((*responses(data), *marks, *bounds)) if data.columns.get(name)]


def _by_column(data: Dataset, name: str, array: Array) -> Array:
    """A view [column, place in a list or 1, member]."""
    return array.reshape(len(data.columns[name]), -1, array.shape[-1])


def _levels(data: Dataset, name: str) -> list[str]:
    dim = data.schema.variables[name].of
    return data.levels.get(dim, list(map(str, range(data.sizes[dim])))) if dim else []


def _members(data: Dataset, name: str) -> Array:
    """For each row, the member of a variable's plate that it lies in."""
    return data.lying_in(data.schema.rows, data.schema.variables[name].dims[0])
