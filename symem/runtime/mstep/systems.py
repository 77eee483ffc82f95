"""The unknowns of one block as a stack of vectors, and local coordinates in which a step cannot leave their domains."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..domains.registry import DOMAINS
from ..errors import ModelError
from ..program import Unknown
from ..schema import Array, Arrays

MOST_UNKNOWNS = 10_000
_LONGEST_LOG_STEP = 10.0
_TELLING_SLOPE = 1e-6  # of Q in a logarithm


class System:
    """Packs parameters [S, *shape] into vectors [S, batch, P]: one for each system that the block falls into."""

    def __init__(self, unknowns: Sequence[Unknown], fixed: Arrays) -> None:
        self.unknowns = unknowns
        self._orders = [(*u.batch, *(n for n in range(fixed[u.name].ndim) if n not in u.batch)) for u in unknowns]
        self._shapes = [
            tuple(fixed[u.name].shape[n] for n in order) for u, order in zip(unknowns, self._orders, strict=True)
        ]
        self._batch = self._shapes[0][: len(unknowns[0].batch)]
        self._own = [shape[len(self._batch) :] for shape in self._shapes]
        ends = np.cumsum([math.prod(own) for own in self._own]).tolist()
        self.parts = [slice(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]
        self.size = ends[-1]
        if self.size > MOST_UNKNOWNS:
            raise ModelError(
                f"one update would solve for {self.size:,} coupled unknowns, but the limit is {MOST_UNKNOWNS:,}"
            )
        self.free = ~self.packed({name: mask[None] for name, mask in fixed.items()})[0]
        self._domains = [DOMAINS[unknown.domain] for unknown in unknowns]
        self.has_rates = any(domain.is_rate for domain in self._domains)
        self.is_real = all(domain.is_unconstrained for domain in self._domains)
        # For each unknown, its domain and its positions in the vector, as [blocks, *block].
        self._blocks = [
            (domain, np.arange(part.start, part.stop).reshape(-1, *own[len(own) - domain.rank :]))
            for domain, part, own in zip(self._domains, self.parts, self._own, strict=True)
        ]
        self._in_logs = np.concatenate([(d.in_logs & d.log_entries(at.shape)).ravel() for d, at in self._blocks])
        self._in_logits = self._spread([d.in_logs and d.high < np.inf and not d.has_fixed_sum for d in self._domains])

    def _spread(self, values: Sequence[float]) -> Array:
        """[P], from one value for each unknown."""
        return np.repeat(values, [part.stop - part.start for part in self.parts])

    def packed(self, theta: Arrays) -> Array:
        arrays = [
            theta[u.name].transpose(0, *(n + 1 for n in order))
            for u, order in zip(self.unknowns, self._orders, strict=True)
        ]
        return self.vector(arrays, len(arrays[0]))

    def unpacked(self, vector: Array) -> Arrays:
        """The inverse of `packed`. Further last axes are kept."""
        extra = vector.shape[3:]
        return {
            unknown.name: vector[:, :, part]
            .reshape(len(vector), *shape, *extra)
            .transpose(0, *(np.argsort(order) + 1), *range(len(shape) + 1, len(shape) + 1 + len(extra)))
            for unknown, part, shape, order in zip(self.unknowns, self.parts, self._shapes, self._orders, strict=True)
        }

    def vector(self, arrays: Sequence[Array], count: int, *extra: int) -> Array:
        """From one array [S, *batch, *own, *extra] for each unknown."""
        blocks = [
            np.broadcast_to(array, (count, *shape, *extra)).reshape(count, math.prod(self._batch), -1, *extra)
            for array, shape in zip(arrays, self._shapes, strict=False)
        ]
        return np.concatenate(blocks, axis=2)

    def matrix(self, arrays: Sequence[Array], count: int) -> Array:
        """From one array [S, *batch, *own, *other's own] for each pair of unknowns."""
        n = len(self.unknowns)
        columns = [self.vector(arrays[b : n * n : n], count, *own) for b, own in enumerate(self._own)]
        return np.concatenate([column.reshape(*column.shape[:3], -1) for column in columns], axis=3)

    def bounds(self) -> tuple[Array, Array]:
        """The lowest and highest value of each unknown."""
        return self._spread([d.low for d in self._domains]), self._spread([d.high for d in self._domains])

    def jacobian(self, vector: Array) -> Array:
        """d value / d coordinate, [S, batch, P, P]. A column is 0 where the entry is fixed, or follows from others."""
        jacobian = np.zeros((*vector.shape, self.size))
        for domain, at in self._blocks:
            rows = at.reshape(len(at), -1, 1)
            jacobian[..., rows, rows.mT] = domain.jacobian(vector[..., at], self.free[:, at])
        return jacobian

    def bend(self, slope: Array) -> Array:
        """The curvature that a coordinate adds. It bounds a step towards a boundary, and more loosely one away."""
        towards = np.where(slope < 0, self._in_logs, self._in_logits)
        away = self._in_logs & (np.abs(slope) > _TELLING_SLOPE)
        return np.where(towards, 1.0, away * np.exp(-_LONGEST_LOG_STEP)) * np.abs(slope)

    def moved(self, vector: Array, step: Array) -> Array:
        """The values after a step in the coordinates.

        An entry leaves a boundary as the quadratic model has it, by the factor 1 + step, and nears one by exp(-step).
        So an entry that is all but 0 can come back at once, and none holds up the others.
        """
        inwards = np.where(self._in_logits & (vector > 0.5), -1.0, 1.0)
        logs = np.where(step * inwards > 0, np.log1p(np.abs(step)), np.minimum(np.abs(step), _LONGEST_LOG_STEP))
        moved, step = vector + step, np.where(self._in_logs, np.copysign(logs, step), step)
        for domain, at in self._blocks:
            if not domain.is_unconstrained:
                moved[..., at] = domain.stepped(vector[..., at], step[..., at], self.free[:, at])
        return np.where(self.free, moved, vector)
