"""The normal posterior of the missing cells of vectors, with work only on each row's missing block.

Among a row's missing cells, the precision is that block of one matrix. A filled cell is an independent standard normal.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..schema import Array
from .factored import Factored
from .gaussian import HALF_LOG_TWO_PI, gaussian_posterior

_OWN_GROUP = 4096  # entries in the blocks of all the rows with one pattern, from which they share a factorisation


@dataclass(frozen=True)
class GapGroup:
    """Rows that each lack m cells, and those `cells` [m, row]; or [m, 1], if all lack the same."""

    rows: Array
    cells: Array

    def entries(self, size: int) -> Array:
        """[m, m, row or 1]: the places of the missing blocks in a flat matrix of this many rows."""
        return self.cells[:, None] * size + self.cells


def grouped_by_gaps(seen: Array) -> list[GapGroup]:
    """From seen [D, row]. A common pattern has a group of its own, and the rest go by their number of gaps."""
    missing = np.ascontiguousarray(seen.T == 0)
    packed, counts = np.packbits(missing, axis=1), missing.sum(axis=1)
    _, pattern, rows_with = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True, return_counts=True)
    is_common = (rows_with[pattern] > 1) & (rows_with[pattern] * counts**2 >= _OWN_GROUP)
    keys = np.where(is_common, -1 - pattern, counts)
    order = np.argsort(keys, kind="stable")
    groups = []
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        if len(rows) and counts[rows[0]]:
            distinct = rows[:1] if is_common[rows[0]] else rows
            groups.append(GapGroup(rows, np.nonzero(missing[distinct])[1].reshape(len(distinct), -1).T.copy()))
    return groups


@dataclass(frozen=True)
class GapCovariances(Factored):
    """The covariances of vectors of this `shape` [..., D, row], as a block [slice, m, m, row or 1] for each group.

    `totals` leaves out the variance of the filled cells. A first size of 0 stands for any number of starts.
    """

    shape: tuple[int, ...]
    groups: Sequence[GapGroup] = ()
    blocks: Sequence[Array] = ()
    filled_variance: float = 1.0

    def whole(self) -> Array:
        *lead, size, rows = self.shape
        whole = np.zeros((math.prod(lead), size * size, rows))
        whole[:, :: size + 1] = self.filled_variance
        for group, block in zip(self.groups, self.blocks, strict=True):
            whole[:, group.entries(size), group.rows] = block
        return whole.reshape(*lead, size, size, rows)

    def diagonal(self) -> Array:
        variances = np.full((math.prod(self.shape[:-2]), *self.shape[-2:]), self.filled_variance)
        for group, block in zip(self.groups, self.blocks, strict=True):
            variances[:, group.cells, group.rows] = np.einsum("saat->sat", block)
        return variances.reshape(self.shape)

    def totals(self, weight: Array) -> Array:
        *lead, size, rows = self.shape
        weight = np.broadcast_to(weight, (*lead, rows)).reshape(math.prod(lead), rows)
        totals = np.zeros((len(weight), size * size))
        for group, block in zip(self.groups, self.blocks, strict=True):
            self.add(totals, group, block, weight)
        return totals.reshape(*lead, size, size)

    def add(self, totals: Array, group: GapGroup, block: Array, weight: Array) -> None:
        """Add one group's part to totals [slice, D × D]."""
        own = weight.take(group.rows, axis=1)
        own = own.sum(axis=1, keepdims=True) if block.shape[-1] == 1 else own
        places = group.entries(self.shape[-2]).ravel()
        for total, weighted in zip(totals, block * own[:, None, None], strict=True):
            total += np.bincount(places, weighted.ravel(), len(total))

    def solved(self, group: GapGroup, precision: Array, shift: Array, mean: Array, volume: Array) -> Array:
        """One group's block. It also sets the rows' `mean`, and takes ½ log det of their precision from `volume`."""
        *_, size, rows = self.shape
        at = group.cells * rows + group.rows
        means, block, volumes = gaussian_posterior(precision.take(group.entries(size), axis=1), shift.take(at, axis=1))
        mean[:, at], volume[:, group.rows] = means, volumes + (size - len(at)) * HALF_LOG_TWO_PI
        return block

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def for_starts(self, count: int) -> GapCovariances:
        return self if self.shape[0] else replace(self, shape=(count, *self.shape[1:]))


def gap_posterior(
    precision: Array, shift: Array, groups: Sequence[GapGroup], kind: type[GapCovariances] = GapCovariances
) -> tuple[Array, GapCovariances, Array]:
    """As `gaussian_posterior`, from a precision [..., D, D] and a shift [..., D, row] that is 0 at filled cells."""
    *lead, size, rows = shape = np.broadcast_shapes(shift.shape, (*precision.shape[:-1], 1))
    count, covariances = math.prod(lead), kind(shape, groups)
    precision = np.broadcast_to(precision, (*lead, size, size)).reshape(count, -1)
    shift = np.broadcast_to(shift, shape).reshape(count, -1)
    mean, volume = np.zeros(shift.shape), np.full((count, rows), size * HALF_LOG_TWO_PI)
    blocks = [covariances.solved(group, precision, shift, mean, volume) for group in groups]
    return mean.reshape(shape), replace(covariances, blocks=blocks), volume.reshape(*lead, rows)
