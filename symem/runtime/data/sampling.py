"""A sample of a long table, on which starts can be made with no array as long as the table."""

from dataclasses import replace

import numpy as np

from ..schema import Array
from .dataset import Dataset

_WHOLE_ROWS = 1 << 17  # a table this short is used whole
_SAMPLED = 1 << 15
_WINDOW = 256  # adjacent rows, where they form sequences
_FEWEST_OF_A_LEVEL = 30


def sample_of(data: Dataset) -> Dataset | None:
    """Some rows, the same each time. None if the table is short, rows share latents, or a level is too rare.

    The levels in lists are taken to be.
    """
    schema, plate = data.schema, data.schema.rows
    count = data.sizes[plate]
    if count <= _WHOLE_ROWS or len(schema.plates) > 1 or schema.lists:
        return None
    rows = _chosen_rows(data)
    on_rows = {name for name in data.arrays if schema.variables[name].dims[:1] == (plate,)}
    arrays = {name: array[..., rows] if name in on_rows else array for name, array in data.arrays.items()}
    for factor in (variable for variable in schema.having("input") if variable.of and variable.name in on_rows):
        if np.bincount(arrays[factor.name].ravel(), minlength=data.sizes[str(factor.of)]).min() < _FEWEST_OF_A_LEVEL:
            return None
    first = None if data.first is None else np.maximum(data.first[rows], np.diff(rows, prepend=-2) > 1)
    return replace(
        data,
        sizes=data.sizes | {plate: len(rows)},
        arrays=arrays,
        seen={name: seen[..., rows] for name, seen in data.seen.items()},
        weights={plate: data.weights[plate][rows]},
        first=first,
        unit_starts=None if first is None else np.append(np.flatnonzero(first), len(rows)),
        members={plate: data.members[plate][rows]},
    )


def _chosen_rows(data: Dataset) -> Array:
    count, window = data.sizes[data.schema.rows], _WINDOW if data.schema.sequential else 1
    starts = np.random.default_rng(0).integers(0, count - window + 1, _SAMPLED // window)
    chosen = [(starts[:, None] + np.arange(window)).ravel()]
    # Labels may be few, and they alone say which component is which.
    for latent in data.schema.having("latent"):
        if latent.name in data.seen:
            labelled = np.flatnonzero(data.seen[latent.name].reshape(-1, count).any(axis=0))
            chosen.append(labelled[:: 1 + len(labelled) // _SAMPLED])
    return np.unique(np.concatenate(chosen))
