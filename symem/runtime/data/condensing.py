"""A few weighted rows that stand exactly for a whole table, where every sum is at most quadratic in the data.

Such sums depend only on the data's total weight, mean and scatter, and the rows made here have the same three.
"""

from dataclasses import replace

import numpy as np

from ..schema import Array
from .dataset import Dataset

_ROWS_FOR_EACH_COLUMN = 50  # with fewer, there is little to gain
# In standard deviations. The new rows are rounded to the mean's precision, and are too few to average that out.
_FARTHEST_MEAN = 1e3
_BLOCK_NUMBERS = 1 << 17


def condensed(data: Dataset) -> Dataset | None:
    """Two rows for each column, if that is far fewer and loses no accuracy."""
    plate = data.schema.rows
    weights, rows = data.weights[plate], data.sizes[plate]
    names = [variable.name for variable in data.schema.having("observed", "input")]
    columns = [data.arrays[name].reshape(-1, rows) for name in names]
    width, mass = sum(map(len, columns)), weights.sum()
    if rows < _ROWS_FOR_EACH_COLUMN * width or not mass:
        return None
    mean = np.concatenate([block @ weights for block in columns]) / mass
    root = _scatter_root(columns, mean, weights)
    if (np.abs(mean) > _FARTHEST_MEAN * np.linalg.norm(root, axis=0) / np.sqrt(mass)).any():
        return None
    points = mean[:, None] + np.sqrt(width / mass) * np.hstack([root.T, -root.T])
    parts = np.split(points, np.cumsum([len(block) for block in columns])[:-1])
    arrays = {name: part.reshape(*data.arrays[name].shape[:-1], -1) for name, part in zip(names, parts, strict=True)}
    return replace(
        data,
        sizes=data.sizes | {plate: 2 * width},
        arrays=data.arrays | arrays,
        weights={plate: np.full(2 * width, mass / (2 * width))},
        members={plate: np.arange(2 * width)},
    )


def _scatter_root(columns: list[Array], mean: Array, weights: Array) -> Array:
    """R with RᵀR the scatter about the mean. QR keeps collinear columns collinear, as forming the scatter would not."""
    root, step = np.zeros((len(mean), len(mean))), max(_BLOCK_NUMBERS // len(mean), len(mean))
    for start in range(0, len(weights), step):
        at = slice(start, start + step)
        centred = (np.concatenate([block[:, at] for block in columns]) - mean[:, None]) * np.sqrt(weights[at])
        root = np.asarray(np.linalg.qr(np.vstack([root, centred.T]), mode="r"))
    return root
