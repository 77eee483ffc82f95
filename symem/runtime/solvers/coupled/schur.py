"""What a block-diagonal family gives to the dense matrix, and takes from its inverse, at a cost of Σ (neighbours)²."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...schema import Array
from .pattern import Pattern

_NUMBERS_AT_ONCE = 1 << 17
_GATHER_COST = 40  # of one scattered entry, in the multiplications of a matrix product


def times(left: Array, right: Array) -> Array:
    """The products of two stacks of matrices."""
    return left * right if left.shape[-1] == 1 else left @ right


class Columns:
    """The scalar columns of the dense matrix that each member of `pattern.largest` is joined to.

    Members with equally many are taken together, so their blocks form one array [member, column, the family's size].
    """

    def __init__(self, pattern: Pattern) -> None:
        family = pattern.largest
        assert family is not None
        self._size, self._width, owners, columns = pattern.dense_size, pattern.families[family].size, [], []
        self._others = {other: pattern.families[other].size for other in pattern.neighbours[family]}
        for other, size in self._others.items():
            members, neighbours = pattern.pairs[family, other]
            owners.append(np.repeat(members, size))
            columns.append((pattern.offsets[other] + neighbours[:, None] * size + np.arange(size)).ravel())
        self._ends = np.cumsum([len(part) for part in owners])[:-1]
        owner = np.concatenate(owners)
        degree = np.bincount(owner)[owner]
        self._order = np.argsort(degree * pattern.families[family].count + owner, kind="stable")
        self._owner, self._column = owner[self._order], np.concatenate(columns)[self._order]
        self._degrees = np.unique(degree[self._order], return_index=True, return_counts=True)

    def subtract(self, matrix: Array, blocks: dict[int, Array], gains: dict[int, Array], copies: Array | None) -> None:
        """matrix −= Σ copies × Bᵀ A⁻¹ B, from each neighbour's blocks B and gains A⁻¹ B, [edge, own, other]."""
        left, right = self._packed(blocks), -self._packed(gains)
        right = right if copies is None else right * copies[self._owner, None]
        for span, columns in self._batches():
            one, other = (values[span].reshape(*columns.shape, -1) for values in (left, right))
            if self._is_dense(columns.shape[1]):
                matrix += self._spread(one, columns).T @ self._spread(other, columns)
            else:
                np.add.at(matrix.reshape(-1), self._cells(columns).ravel(), times(one, other.mT).ravel())

    def covariances(self, inverse: Array, gains: dict[int, Array]) -> dict[int, Array]:
        """−A⁻¹ B × the dense inverse, on the edges to each neighbour: [edge, own, other]."""
        packed = -self._packed(gains)
        for span, columns in self._batches():
            values = packed[span].reshape(*columns.shape, -1)
            if self._is_dense(columns.shape[1]):
                whole = (self._spread(values, columns) @ inverse).reshape(len(columns), self._width, -1)
                values[...] = np.take_along_axis(whole, columns[:, None], axis=-1).mT
            else:
                values[...] = inverse.take(self._cells(columns)) @ values
        unsorted = np.empty_like(packed)
        unsorted[self._order] = packed
        parts = zip(self._others.items(), np.split(unsorted, self._ends), strict=True)
        return {other: part.reshape(-1, size, self._width).mT for (other, size), part in parts}

    def _packed(self, blocks: dict[int, Array]) -> Array:
        return np.concatenate([blocks[other].mT.reshape(-1, self._width) for other in self._others])[self._order]

    def _is_dense(self, degree: int) -> bool:
        return _GATHER_COST * degree**2 > self._width * self._size**2

    def _batches(self) -> Iterator[tuple[slice, Array]]:
        """Spans of the packed arrays, each with its columns [member, degree]."""
        for degree, start, count in zip(*(part.tolist() for part in self._degrees), strict=True):
            members = 16 * _NUMBERS_AT_ONCE // (self._size * self._width) if self._is_dense(degree) else 0
            step = degree * max(members or _NUMBERS_AT_ONCE // degree**2, 1)
            for at in range(start, start + count, step):
                span = slice(at, min(at + step, start + count))
                yield span, self._column[span].reshape(-1, degree)

    def _cells(self, columns: Array) -> Array:
        return (columns * self._size)[:, :, None] + columns[:, None]

    def _spread(self, values: Array, columns: Array) -> Array:
        """[member × the family's size, every dense column]."""
        whole = np.zeros((len(columns), self._width, self._size))
        np.put_along_axis(whole, columns[:, None], values.mT, axis=-1)
        return whole.reshape(-1, self._size)
