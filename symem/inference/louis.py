"""The observed information by Louis's identity (1982), in two passes.

It is minus the second derivatives of Q, less each unit's posterior covariance of the complete-data score.
"""

from __future__ import annotations

import math
from itertools import combinations_with_replacement

import numpy as np

from ..runtime.engine import Engine
from ..runtime.mstep.blocks import as_params
from ..runtime.schema import Array, Arrays
from ..scale.engine import PartitionedEngine
from .score_covariance import ScoreCovariance, Scores

_LEAST_WORK = 3e8  # numbers in the passes that differences would take. With fewer, deriving takes longer
_PRODUCTS_FOR_A_NUMBER = 30  # that BLAS multiplies and adds, while a pass makes one number


def repays_deriving(engine: Engine, count: int, rows: int) -> bool:
    """Whether the identity applies, and is quicker than `count` passes over so many rows."""
    cells = sum(math.prod(array.shape) for array in engine.data.arrays.values())
    width = max(engine.runner.width, cells // engine.data.sizes[engine.data.schema.rows])
    is_quicker = rows * width * count > _LEAST_WORK and count < _PRODUCTS_FOR_A_NUMBER * width
    return is_quicker and "curvature" in list(engine.program.passes) and not engine.outline.quadratic


def information_times(engine: Engine, flat: Array, directions: Array) -> Array:
    """[size, n]: the information times some directions [size, n]. It is NaN in an entry where it is not defined."""
    from scipy.sparse import csr_array

    arrays, places = (engine.stacked(engine.layout.unflatten(row[None])) for row in (flat, np.arange(len(flat))))
    arrays, places = as_params(arrays), {name: places[name][0] for name in engine.outline.estimated}
    matrix, moving = _complete_information(engine, arrays, places), np.asarray(directions.any(axis=1))
    if "state_scores" in list(engine.program.passes):
        matrix -= _missing_information(engine, arrays, places, np.abs(np.diag(matrix)), moving)
    return np.asarray(csr_array(directions.T) @ matrix).T


def _complete_information(engine: Engine, arrays: Arrays, places: Arrays) -> Array:
    """[size, size]. `places` has the flat position of each entry of the arrays that are estimated."""
    matrix = np.zeros((engine.layout.size,) * 2)
    results = engine.runner.run(engine.named("curvature", fused=True), arrays, 1)[1]
    for (rows, columns), (block,) in zip(combinations_with_replacement(places.values(), 2), results, strict=True):
        if block.any():
            block = -block.reshape(rows.size, columns.size)
            matrix[np.ix_(columns.ravel(), rows.ravel())] = block.T
            matrix[np.ix_(rows.ravel(), columns.ravel())] = block
    return matrix


def _missing_information(engine: Engine, arrays: Arrays, places: Arrays, curvatures: Array, moving: Array) -> Array:
    """[size, size]. The `curvatures` [size] of Q give each score its scale. Only the `moving` entries are right."""
    layout, name = engine.layout, engine.named("state_scores", fused=True)
    mirrors = layout.by_domain(lambda d, at: np.maximum(at, at.mT) if d.is_symmetric else at, np.arange(layout.size))
    worth = float(engine.data.weights[engine.data.schema.plates[-1]].sum())
    scales = np.where(moving & (curvatures > 0), np.sqrt(worth / curvatures), 1.0 * moving)
    own: list[Scores] = []
    shared: list[Scores] = []
    for item in (item for item in engine.program.passes[name].collected if not item.name.startswith("of:")):
        axis, parameter = item.name.split(":", 1)
        at = places[parameter][None] if axis == "shared" else np.moveaxis(places[parameter], int(axis), 0)
        at = at.reshape(len(at), -1)
        is_wanted = (moving[at] & (mirrors[at] == at)).any(axis=0)
        picked = slice(None) if is_wanted.all() else np.flatnonzero(is_wanted)
        if is_wanted.any():
            scores = Scores(item.name, picked, at[:, picked], scales[at[:, picked], None])
            (shared if axis == "shared" else own).append(scores)

    covariance = ScoreCovariance(name, arrays, engine.rule, own, shared)
    total = sum(engine.parts(covariance)) if isinstance(engine, PartitionedEngine) else covariance(engine)
    entries = covariance.entries
    rows = np.full(layout.size, len(entries))  # an entry with no score reads the padding
    rows[entries] = np.arange(len(entries))
    padded = np.pad(total / np.outer(scales[entries], scales[entries]), (0, 1))
    return padded.take(rows[mirrors], axis=0).take(rows[mirrors], axis=1)
