"""Handing what was drawn from one model to another model's dataset of the same table."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..algebra.nodes import variables
from ..model.checked import CheckedModel
from ..runtime.data.dataset import Dataset
from ..runtime.schema import Array

Columns = tuple[str, ...]


@dataclass(frozen=True)
class Draws:
    """Some rows of a simulated table, in its order. A group's value stands in each of its rows."""

    places: Array  # in the table. The copies of a weighted row are adjacent
    cells: dict[Columns, tuple[Array, Array]]  # the values [..., row], and which are filled

    @staticmethod
    def of(model: CheckedModel, data: Dataset) -> Draws:
        places = data.members[data.schema.rows]
        order, cells = np.argsort(places, kind="stable"), {}
        for columns, name in _drawn(model, data).items():
            members, values = _members(data, name)[order], np.asarray(data.arrays[name])
            seen = np.broadcast_to(np.asarray(data.seen.get(name, 1)) > 0, values.shape)
            cells[columns] = values[..., members], seen[..., members]
        return Draws(places[order], cells)


def with_draws(model: CheckedModel, like: Dataset, pieces: Iterable[Draws]) -> Dataset:
    """`like`, whose rows may be in another order, with the draws for those rows."""
    names, places = _drawn(model, like), like.members[like.schema.rows]
    order = np.argsort(places, kind="stable")
    copy = np.empty_like(order)
    copy[order] = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    arrays = {name: np.array(like.arrays[name]) for name in names.values()}
    seen = {name: np.ones(values.shape) * np.asarray(like.seen.get(name, 1)) for name, values in arrays.items()}
    for piece in pieces:
        there = np.minimum(np.searchsorted(piece.places, places) + copy, len(piece.places) - 1)
        rows = np.flatnonzero(piece.places[there] == places)
        for columns, name in names.items():
            for target, source in zip((arrays[name], seen[name]), piece.cells[columns], strict=True):
                # Lists differ in their padding.
                cells: Any = [slice(size) for size in np.minimum(target.shape[:-1], source.shape[:-1])]
                target[*cells, _members(like, name)[rows]] = source[*cells, there[rows]]
    seen = {name: mask for name, mask in seen.items() if name in like.seen or not mask.all()}
    return replace(like, arrays=like.arrays | arrays, seen=like.seen | seen)


def can_share_draws(*tables: tuple[CheckedModel, Dataset]) -> bool:
    """Whether what is drawn from one of two models can stand in the other's data."""

    def form(data: Dataset, name: str) -> tuple[Any, ...]:
        variable = data.schema.variables[name]
        shape = [None if dim in data.schema.lists else data.sizes[dim] for dim in variable.dims[1:]]
        levels = data.levels.get(variable.of, [])[: np.max(data.arrays[name]) + 1] if variable.of else None
        return shape, variable.dims[0] == data.schema.rows, variable.role, variable.domain, levels

    first, second = ({key: form(data, name) for key, name in _drawn(model, data).items()} for model, data in tables)
    return first == second


def responses(data: Dataset) -> list[str]:
    """The observed variables, and the latents that have labels."""
    return [variable.name for variable in data.schema.having("observed", "latent") if variable.name in data.arrays]


def _drawn(model: CheckedModel, data: Dataset) -> dict[Columns, str]:
    """By their columns, the responses and the inputs that record how they were censored."""
    marks = (
        var.name
        for draw in model.draws
        if draw.censored is not None
        for var in variables(draw.censored)
        if var.role == "input" and var.dims == draw.var.dims
    )
    bounds = (variable.name for variable in data.schema.having("input") if variable.bound)
    names = (*responses(data), *marks, *bounds)
    return {tuple(data.columns[name]): name for name in names if data.columns.get(name)}


def _members(data: Dataset, name: str) -> Array:
    """For each row, the member of a variable's plate that it lies in."""
    return data.lying_in(data.schema.rows, data.schema.variables[name].dims[0])
