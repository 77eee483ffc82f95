"""Σ w Cov(s) over the units, for the complete-data score s under each unit's posterior, by matrix products.

A state's own scores are 0 in every other state. With the shared ones centred, the sum is Σ w Σₖ rₖ sₖ sₖᵀ, less
Σ w (r s)(r s)ᵀ among the own ones.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..runtime.engine import Engine
from ..runtime.schema import Array, Arrays
from ..runtime.solvers.quadrature import Rule

_MOST_IN_DOUBLE = 128  # scores of a unit. Single precision is twice as fast, and its rounding averages out
_NEGLIGIBLE = 1e-14  # a posterior probability. Products of smaller ones would be subnormal, which is slow
_TILE_NUMBERS, _PRODUCT_NUMBERS, _PRODUCT_UNITS = 1 << 20, 1 << 22, 2048


@dataclass(frozen=True)
class Scores:
    """The entries of one parameter's scores that are wanted."""

    key: str
    picked: Array | slice  # of those of one state
    entries: Array  # [state or 1, entry], in the flat parameters
    scales: Array  # [state or 1, entry, 1], which bring them near 1


@dataclass(frozen=True)
class ScoreCovariance:
    """Called with the engine of a table or a part of one, it gives the scaled sum over its `entries`."""

    name: str  # of the pass
    arrays: Arrays
    rule: Rule
    own: list[Scores]
    shared: list[Scores]

    @property
    def entries(self) -> Array:
        """Each state's own in turn, and then the shared ones."""
        groups = (np.hstack([one.entries for one in group]).ravel() for group in (self.own, self.shared) if group)
        return np.concatenate([np.empty(0, np.intp), *groups])

    def __call__(self, engine: Engine) -> Array:
        runner, data = engine.with_rule(self.rule).runner, engine.data
        states = math.prod(runner.sizes[dim] for dims in engine.outline.states for dim in dims)
        widest = max(states * _width(self.own + self.shared), runner.width)
        rows = min(_TILE_NUMBERS // widest + 1, _PRODUCT_UNITS * max(data.sizes[data.schema.rows] // data.n_units, 1))
        return runner.summed(self.name, self.arrays, rows, self._of_tiles, len(self.entries) ** 2)

    def _of_tiles(self, tiles: Iterable[Arrays]) -> Array:
        each, total = _width(self.own), np.zeros((len(self.entries),) * 2)
        first = len(total) - _width(self.shared)  # of the shared ones
        for scores, roots in _batches(map(self._weighted, tiles)):
            own, shared = scores[:, :each], scores[:, each:]
            if self.shared:
                flat = shared.swapaxes(0, 1).reshape(len(total) - first, -1)
                total[first:, first:] += flat @ flat.T
                total[:first, first:] += (own @ shared.mT).reshape(first, -1) if first else 0.0
            if self.own:
                for state, block in enumerate(own @ own.mT):
                    total[state * each : (state + 1) * each, state * each : (state + 1) * each] += block
                means = (own * roots[:, None]).reshape(first, -1)
                total[:first, :first] -= means @ means.T
        total[first:, :first] = total[:first, first:].T
        return total

    def _weighted(self, tile: Arrays) -> tuple[Array, Array]:
        """√(w r) × the scaled scores [state, entry, unit], and √r [state, unit]."""
        weights, every = tile["of:weight"][0], self.own + self.shared
        posterior = tile["of:posterior"].reshape(-1, len(weights))
        posterior = np.where(posterior < _NEGLIGIBLE, 0.0, posterior)
        kind = np.float64 if len(self.entries) <= _MOST_IN_DOUBLE else np.float32
        result: Array = np.empty((len(posterior), _width(every), len(weights)), kind)
        for n, scores in enumerate(every):
            values = tile[scores.key].reshape(len(posterior), -1, len(weights))[:, scores.picked]
            if n >= len(self.own):
                values = values - np.einsum("kn,kpn->pn", posterior, values)
            span = slice(_width(every[:n]), _width(every[: n + 1]))
            np.multiply(values, scores.scales, out=result[:, span], casting="unsafe")
        result *= np.sqrt(posterior * weights).astype(kind)[:, None]
        return result, np.sqrt(posterior).astype(kind)


def _width(group: list[Scores]) -> int:
    """How many scores there are in one state."""
    return sum(scores.entries.shape[1] for scores in group)


def _batches(tiles: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, ...]]:
    """The tiles' arrays, joined until they have enough units to keep BLAS busy."""
    waiting: list[tuple[Array, Array]] = []

    def joined() -> tuple[Array, ...]:
        arrays = (parts[0] if len(parts) == 1 else np.concatenate(parts, -1) for parts in zip(*waiting, strict=True))
        return tuple(arrays)

    for tile in tiles:
        waiting.append(tile)
        units = sum(roots.shape[-1] for _, roots in waiting)
        if units >= _PRODUCT_UNITS or units * tile[0][..., 0].size >= _PRODUCT_NUMBERS:
            yield joined()
            waiting.clear()
    if waiting:
        yield joined()
