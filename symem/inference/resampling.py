"""The units of a dataset, and their weights."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.errors import OptionError
from ..runtime.schema import Array

EngineMaker = Callable[..., Engine]  # one model, with its fixes and back end, on any dataset. It takes `threads`


def member_units(data: Dataset) -> dict[str, Array]:
    """For each plate, the unit that each member lies in."""
    schema = data.schema
    if len(schema.plates) > 1:
        return {plate: data.lying_in(plate, schema.plates[-1]) for plate in schema.plates}
    units = np.arange(data.n_units)
    return {schema.rows: units if data.unit_starts is None else np.repeat(units, np.diff(data.unit_starts))}


def unit_weights(data: Dataset) -> Array:
    weights = data.weights[data.schema.plates[-1]]
    return weights if len(data.schema.plates) > 1 or data.unit_starts is None else weights[data.unit_starts[:-1]]


def reweighted(data: Dataset, weights: Array) -> Dataset:
    """With these weights for its units."""
    units, old, rows = member_units(data), data.weights, data.schema.rows
    if data.schema.repeats_rows:  # a group cannot be repeated, so its weight is 0 or 1
        return replace(data, weights=old | {rows: old[rows] * weights[units[rows]]})
    return replace(data, weights={plate: np.where(old[plate] > 0, weights[units[plate]], 0.0) for plate in old})


def written_out(data: Dataset) -> Dataset:
    """With each unit repeated as often as its weight says, so that a simulation draws each copy afresh."""
    from ..simulation.units import unweighted

    data = unweighted(data)
    if not np.isin(data.weights[data.schema.rows], (0, 1)).all():
        raise OptionError(
            "a bootstrap that simulates needs weights that are whole numbers, and that repeat no group with parameters "
            "of its own"
        )
    return data
