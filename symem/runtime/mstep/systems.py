"""The unknowns of one block as a stack of vectors, and local coordinates in which a step cannot leave their domains."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from ..domains.registry import DOMAINS
from ..errors import ModelError
from ..program import Unknown
from ..schema import Array, Arrays
from .arrowhead import Arrowhead

MOST_UNKNOWNS = 10_000
_FEWEST_BY_LEVEL = 64  # unknowns, below which a dense solve is faster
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
        self._places = [self._by_level(n) for n in range(len(unknowns))]
        self._split()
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

    def _by_level(self, n: int) -> Array:
        """An unknown's positions in the vector, as [level, entry]."""
        axes = [self._orders[n].index(axis) - len(self._batch) for axis in self.unknowns[n].levels]
        places = np.arange(self.parts[n].start, self.parts[n].stop).reshape(self._own[n])
        return np.moveaxis(places, axes, range(len(axes))).reshape(math.prod(self._own[n][axis] for axis in axes), -1)

    def _split(self) -> None:
        """Choose the group that is solved level by level, if any, and number each unknown within its block."""
        groups: dict[int | None, list[Array]] = {}
        for unknown, places in zip(self.unknowns, self._places, strict=True):
            groups.setdefault(unknown.group, []).append(places)
        fitting = {key: np.hstack(places) for key, places in groups.items() if key is not None}
        fitting = {key: own for key, own in fitting.items() if _FEWEST_BY_LEVEL <= own.size < self.size}
        self._group = max(fitting, key=lambda key: fitting[key].size - fitting[key].shape[1], default=None)
        self._local = own = None if self._group is None else fitting[self._group]
        self._level, self._slot = np.full(self.size, -1), np.zeros(self.size, np.intp)
        if own is not None:
            self._level[own], self._slot[own] = np.indices(own.shape)
        self._shared = np.flatnonzero(self._level < 0)
        self._slot[self._shared] = np.arange(len(self._shared))
        dense = len(self._shared) + (0 if own is None else own.shape[1])
        if dense * self.size > MOST_UNKNOWNS**2:
            each = "" if own is None else f", each of which meets {dense:,} others"
            limit = f"{MOST_UNKNOWNS:,}" if own is None else f"{MOST_UNKNOWNS**2:,} such pairs"
            raise ModelError(
                f"one update would solve for {self.size:,} coupled unknowns{each}, but the limit is {limit}"
            )

    def _zeros(self, count: int) -> Arrowhead:
        lead, shared = (count, math.prod(self._batch)), len(self._shared)
        shapes = [(shared, shared)]
        if self._local is not None:
            shapes += [(*self._local.shape, self._local.shape[1]), (*self._local.shape, shared)]
        return Arrowhead(tuple(np.zeros((*lead, *shape)) for shape in shapes), self._local, self._shared)

    def _put(self, matrix: Arrowhead, rows: Array, columns: Array, values: Array) -> None:
        """Set the entries at some positions, which broadcast and lie in one block. The upper border is not kept."""
        own_rows, own_columns = self._level[rows.flat[0]] >= 0, self._level[columns.flat[0]] >= 0
        if own_rows:
            matrix.blocks[1 if own_columns else 2][..., self._level[rows], self._slot[rows], self._slot[columns]] = (
                values
            )
        elif not own_columns:
            matrix.blocks[0][..., self._slot[rows], self._slot[columns]] = values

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

    def matrix(self, arrays: Sequence[Array], count: int) -> Arrowhead:
        """From one array [S, *batch, *own, *other's own] for each unordered pair, with a group's levels once."""
        matrix, places = self._zeros(count), np.arange(self.size)
        for (a, b), array in zip(combinations_with_replacement(range(len(self.unknowns)), 2), arrays, strict=False):
            if self.unknowns[a].group is not None and self.unknowns[a].group == self.unknowns[b].group:
                rows, columns = self._places[a][..., None], self._places[b][:, None]
                shape = self._shape_within_group(a, b)
            else:
                rows, columns = places[self.parts[a], None], places[None, self.parts[b]]
                shape = (*self._own[a], *self._own[b])
            values = np.broadcast_to(array, (count, *self._batch, *shape))
            values = values.reshape(count, -1, *rows.shape[:-1], columns.shape[-1])
            self._put(matrix, rows, columns, values)
            if a != b:
                self._put(matrix, columns.mT, rows.mT, values.mT)
        return matrix

    def _shape_within_group(self, a: int, b: int) -> tuple[int, ...]:
        sizes = [dict(zip(self._orders[n], self._shapes[n], strict=True)) for n in (a, b)]
        rest = (
            size
            for of, one in zip(sizes, (self.unknowns[a], self.unknowns[b]), strict=True)
            for axis, size in of.items()
            if axis not in one.batch + one.levels
        )
        return (*(sizes[0][axis] for axis in self.unknowns[a].levels), *rest)

    def bounds(self) -> tuple[Array, Array]:
        """The lowest and highest value of each unknown."""
        return self._spread([d.low for d in self._domains]), self._spread([d.high for d in self._domains])

    def jacobian(self, vector: Array) -> Arrowhead:
        """d value / d coordinate. A column is 0 where the entry is fixed, or follows from others."""
        jacobian = self._zeros(len(vector))
        for domain, at in self._blocks:
            rows = at.reshape(len(at), -1, 1)
            self._put(jacobian, rows, rows.mT, domain.jacobian(vector[..., at], self.free[:, at]))
        return jacobian

    def bend(self, slope: Array) -> Array:
        """[S, batch, P]: a term for the diagonal of minus the Hessian, for entries that are stepped in logs or logits.

        Towards a boundary it is |slope|, which keeps the step to about 1. Away from one it is far smaller.
        """
        towards = np.where(slope < 0, self._in_logs, self._in_logits)
        away = self._in_logs & (np.abs(slope) > _TELLING_SLOPE)
        return np.where(towards, 1.0, away * np.exp(-_LONGEST_LOG_STEP)) * np.abs(slope)

    def moved(self, vector: Array, step: Array) -> Array:
        """The values [S, batch, P] after a step in the unconstrained coordinates.

        An entry's distance from its boundary grows by the factor 1 + |step|, or shrinks by exp(−|step|). So an entry
        near 0 can recover in one step, and no entry forces a shorter step on the others.
        """
        inwards = np.where(self._in_logits & (vector > 0.5), -1.0, 1.0)
        logs = np.where(step * inwards > 0, np.log1p(np.abs(step)), np.minimum(np.abs(step), _LONGEST_LOG_STEP))
        moved, step = vector + step, np.where(self._in_logs, np.copysign(logs, step), step)
        for domain, at in self._blocks:
            if not domain.is_unconstrained:
                moved[..., at] = domain.stepped(vector[..., at], step[..., at], self.free[:, at])
        return np.where(self.free, moved, vector)
