"""The unknowns of one block as a stack of vectors, and local coordinates in which a step cannot leave their domains."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..errors import ModelError
from ..program import Unknown
from ..schema import Array, Arrays

MOST_UNKNOWNS = 10_000
_LONGEST_LOG_STEP = 10.0
_BOUNDS = {"positive": (0.0, np.inf), "probability": (0.0, 1.0)}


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
        self.is_real = all(unknown.domain == "real" for unknown in unknowns)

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
        ends = [_BOUNDS.get(unknown.domain, (-np.inf, np.inf)) for unknown in self.unknowns]
        low, high = np.repeat(ends, [part.stop - part.start for part in self.parts], axis=0).T
        return low, high

    def jacobian(self, vector: Array) -> Array:
        """d value / d coordinate, [S, batch, P, P]. A column is 0 where the entry is fixed, or follows from others."""
        jacobian = np.zeros((*vector.shape, self.size))
        for unknown, part, own in zip(self.unknowns, self.parts, self._own, strict=True):
            jacobian[..., part, part] = _chart(unknown.domain, vector[..., part], self.free[:, part], own)
        return jacobian

    def bend(self, slope: Array, vector: Array) -> Array:
        """The curvature that a coordinate adds where the gradient points to a boundary, which bounds the step."""
        low, high = self.bounds()
        for unknown, part in zip(self.unknowns, self.parts, strict=True):
            low[part] = 0.0 if unknown.domain == "simplex" else low[part]
        return np.where(slope < 0, np.isfinite(low), np.isfinite(high)) * np.abs(slope)

    def moved(self, vector: Array, step: Array) -> Array:
        """The values after a step in the coordinates."""
        moved = vector + step
        for unknown, part, own in zip(self.unknowns, self.parts, self._own, strict=True):
            if unknown.domain != "real":
                moved[..., part] = _retracted(
                    unknown.domain, vector[..., part], step[..., part], self.free[:, part], own
                )
        return np.where(self.free, moved, vector)

    def longest(self, step: Array) -> Array:
        """For each of the S, the share of a step that is worth trying first."""
        logs = [
            np.abs(step[..., part]).max(axis=(1, 2))
            for u, part in zip(self.unknowns, self.parts, strict=True)
            if u.domain not in ("real", "covariance")
        ]
        return _LONGEST_LOG_STEP / np.max([np.full(len(step), _LONGEST_LOG_STEP), *logs], axis=0)


def _chart(domain: str, value: Array, free: Array, own: tuple[int, ...]) -> Array:
    identity = np.eye(value.shape[-1])
    if domain == "covariance":
        entries = np.arange(value.shape[-1])
        mirror = entries.reshape(own).swapaxes(-1, -2).ravel()
        return np.maximum(identity, identity[mirror]) * (free & (entries >= mirror))[:, None, :]
    slope = free * {"positive": value, "simplex": value, "probability": value * (1 - value)}.get(
        domain, np.ones_like(value)
    )
    if domain != "simplex":
        return identity * slope[..., None, :]
    rows = slope.reshape(*slope.shape[:-1], -1, own[-1])
    share = np.nan_to_num(rows / rows.sum(axis=-1, keepdims=True)).reshape(slope.shape)
    reference = (np.arange(own[-1]) == rows.argmax(axis=-1)[..., None]).reshape(slope.shape)
    same_row = np.kron(np.eye(rows.shape[-2]), np.ones((own[-1], own[-1])))
    return (identity - same_row * share[..., None]) * (slope * ~reference)[..., None, :]


def _retracted(domain: str, value: Array, step: Array, free: Array, own: tuple[int, ...]) -> Array:
    if domain == "covariance":
        lower = step.reshape(*step.shape[:-1], *own)
        return value + (lower + np.tril(lower, -1).mT).reshape(step.shape)
    grown = value * np.exp(step)
    if domain == "simplex":
        old, new = ((array * free).reshape(*array.shape[:-1], -1, own[-1]) for array in (value, grown))
        return np.nan_to_num(new * old.sum(axis=-1, keepdims=True) / new.sum(axis=-1, keepdims=True)).reshape(
            value.shape
        )
    return grown / (grown + (1 - value)) if domain == "probability" else grown
