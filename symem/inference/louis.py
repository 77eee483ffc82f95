"""The observed information by Louis's identity (1982), in two passes.

It is minus the second derivatives of Q, less each unit's posterior covariance of the complete-data score.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from ..runtime.engine import Engine
from ..runtime.mstep.blocks import as_params
from ..runtime.schema import Array, Arrays
from ..runtime.solvers.quadrature import Rule
from ..scale.engine import PartitionedEngine

_LEAST_WORK = 3e8  # numbers in the passes that differences would take. With fewer, deriving takes longer
_PRODUCTS_FOR_A_NUMBER = 30  # that BLAS multiplies and adds, while a pass makes one number
_MOST_IN_DOUBLE = 128  # scores of a unit. Single precision is twice as fast, and its rounding averages out
_NEGLIGIBLE = 1e-14  # a posterior probability. Products of smaller ones would be subnormal, which is slow
_TILE_NUMBERS, _FEWEST_ROWS, _PRODUCT_UNITS = 1 << 20, 256, 2048


def repays_deriving(engine: Engine, count: int, rows: int) -> bool:
    """Whether the identity applies, and is quicker than `count` passes over so many rows."""
    data = engine.data
    width = max(
        engine.runner.width, sum(np.size(array) for array in data.arrays.values()) // data.sizes[data.schema.rows]
    )
    is_quicker = rows * width * count > _LEAST_WORK and count < _PRODUCTS_FOR_A_NUMBER * width
    return is_quicker and "curvature" in list(engine.program.passes) and not engine.outline.quadratic


def information_times(engine: Engine, flat: Array, directions: Array) -> Array:
    """[size, n]: the information times some directions [size, n]. It is NaN in an entry where it is not defined."""
    from scipy.sparse import csr_array

    arrays = as_params(engine.stacked(engine.layout.unflatten(flat[None])))
    places = _places(engine, np.arange(len(flat)))
    matrix = _complete_information(engine, arrays, places)
    if "state_scores" in list(engine.program.passes):
        matrix -= _missing_information(engine, arrays, np.abs(np.diag(matrix)), np.asarray(directions.any(axis=1)))
    return np.asarray(csr_array(directions.T) @ matrix).T


def _places(engine: Engine, flat: Array) -> Arrays:
    """Some values [size], as the arrays that are estimated."""
    arrays = engine.stacked(engine.layout.unflatten(flat[None]))
    return {name: arrays[name][0] for name in engine.outline.estimated}


def _complete_information(engine: Engine, arrays: Arrays, places: Arrays) -> Array:
    matrix = np.zeros((engine.layout.size,) * 2)
    results = engine.runner.run(engine.named("curvature", fused=True), arrays, 1)[1]
    for (rows, columns), (block,) in zip(combinations_with_replacement(places.values(), 2), results, strict=True):
        if block.any():
            block = -block.reshape(rows.size, columns.size)
            matrix[np.ix_(columns.ravel(), rows.ravel())] = block.T
            matrix[np.ix_(rows.ravel(), columns.ravel())] = block
    return matrix


@dataclass(frozen=True)
class _Scores:
    """The entries of one parameter's scores that are wanted."""

    key: str
    picked: Array | slice  # of those of one state
    scales: Array  # [state or 1, entry, 1], which bring them near 1
    entries: Array  # [state or 1, entry], in the flat parameters


def _missing_information(engine: Engine, arrays: Arrays, curvatures: Array, moving: Array) -> Array:
    """[size, size]. The `curvatures` [size] of Q give each score its scale. Only the `moving` entries are right."""
    layout, name = engine.layout, engine.named("state_scores", fused=True)
    mirrors = layout.by_domain(lambda d, at: np.maximum(at, at.mT) if d.is_symmetric else at, np.arange(layout.size))
    worth = float(engine.data.weights[engine.data.schema.plates[-1]].sum())
    scales = np.where(moving & (curvatures > 0), np.sqrt(worth / curvatures), 1.0 * moving)
    own: list[_Scores] = []
    shared: list[_Scores] = []
    for item in engine.program.passes[name].collected[2:]:
        axis, parameter = item.name.split(":", 1)
        places = _places(engine, np.arange(layout.size))[parameter]
        places = places[None] if axis == "shared" else np.moveaxis(places, int(axis), 0)
        places = places.reshape(len(places), -1)
        picked = np.flatnonzero((moving[places] & (mirrors[places] == places)).any(axis=0))
        entries = places[:, picked]
        scores = _Scores(
            item.name, slice(None) if entries.size == places.size else picked, scales[entries, None], entries
        )
        (shared if axis == "shared" else own).append(scores)

    of_part = partial(_covariance_of_part, name, arrays, own, shared, engine.rule)
    total = sum(engine.parts(of_part)) if isinstance(engine, PartitionedEngine) else of_part(engine)
    groups = (np.hstack([scores.entries for scores in group]).ravel() for group in (own, shared) if group)
    entries = np.concatenate([np.empty(0, np.intp), *groups])
    at = np.full(layout.size, len(entries))
    at[entries] = np.arange(len(entries))
    unscaled = np.pad(total / np.outer(scales[entries], scales[entries]), (0, 1))
    return unscaled.take(at[mirrors], axis=0).take(at[mirrors], axis=1)


def _covariance_of_part(
    name: str, arrays: Arrays, own: list[_Scores], shared: list[_Scores], rule: Rule, engine: Engine
) -> Array:
    count = sum(scores.entries.size for scores in own + shared)
    kind = np.float64 if count <= _MOST_IN_DOUBLE else np.float32
    runner = engine.with_rule(rule).runner
    rows_of_a_unit = max(engine.data.sizes[engine.data.schema.rows] // engine.data.n_units, 1)
    rows = min(max(_TILE_NUMBERS // max(count, runner.width), _FEWEST_ROWS), _PRODUCT_UNITS * rows_of_a_unit)
    return runner.summed(name, arrays, rows, partial(_covariance, own, shared, kind), count**2)


def _covariance(own: list[_Scores], shared: list[_Scores], kind: type, tiles: Iterable[Arrays]) -> Array:
    """Σ w Cov(s) over some tiles, for the scores s: each state's own in turn, and then the shared ones.

    With the shared scores centred, it is Σ w Σₖ rₖ sₖ sₖᵀ less Σ w (r s)(r s)ᵀ, which has only the own ones.
    """
    each, common = (sum(scores.entries.shape[1] for scores in group) for group in (own, shared))
    states = len(own[0].entries) if own else 0
    total = np.zeros((states * each + common,) * 2)
    for scores, roots in _in_batches(own, shared, kind, tiles):
        within = (scores @ scores.mT).astype(float)
        total[states * each :, states * each :] += within[:, each:, each:].sum(axis=0)
        for state in range(states):
            span = slice(state * each, (state + 1) * each)
            total[span, span] += within[state, :each, :each]
            total[span, states * each :] += within[state, :each, each:]
            total[states * each :, span] += within[state, each:, :each]
        means = (scores[:states, :each] * roots[:states, None]).reshape(states * each, scores.shape[-1])
        total[: states * each, : states * each] -= means @ means.T
    return total


def _in_batches(
    own: list[_Scores], shared: list[_Scores], kind: type, tiles: Iterable[Arrays]
) -> Iterator[tuple[Array, Array]]:
    """√(w r) × the scaled scores [state, entry, unit], and √r [state, unit], for enough units to keep BLAS busy."""
    waiting: list[tuple[Array, Array]] = []
    for tile in tiles:
        waiting.append(_weighted(own, shared, kind, tile))
        if sum(roots.shape[-1] for _, roots in waiting) >= _PRODUCT_UNITS:
            yield _joined(waiting)
    if waiting:
        yield _joined(waiting)


def _joined(waiting: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """It empties the list."""
    scores, roots = (
        waiting[0] if len(waiting) == 1 else map(partial(np.concatenate, axis=-1), zip(*waiting, strict=True))
    )
    waiting.clear()
    return scores, roots


def _weighted(own: list[_Scores], shared: list[_Scores], kind: type, tile: Arrays) -> tuple[Array, Array]:
    weights = tile["of:weight"][0]
    posterior = tile["of:posterior"].reshape(-1, len(weights))
    posterior = np.where(posterior < _NEGLIGIBLE, 0.0, posterior)
    result: Array = np.empty((len(posterior), sum(s.entries.shape[1] for s in own + shared), len(weights)), kind)
    start = 0
    for n, scores in enumerate(own + shared):
        values = tile[scores.key].reshape(len(posterior), -1, len(weights))[:, scores.picked]
        if n >= len(own):
            values = values - np.einsum("kn,kpn->pn", posterior, values)
        np.multiply(values, scores.scales, out=result[:, start : (start := start + values.shape[1])], casting="unsafe")
    result *= np.sqrt(posterior * weights).astype(kind)[:, None]
    return result, np.sqrt(posterior).astype(kind)
