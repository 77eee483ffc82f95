"""Matrices in which the unknowns of one level meet those of no other, but only a few that all levels share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..schema import Array


@dataclass(frozen=True)
class Arrowhead:
    """A stack of symmetric matrices [S, batch, P, P], without the blocks between two levels, which are 0.

    `blocks` are the corner [S, batch, R, R], each level's own block [S, batch, G, L, L] and its border
    [S, batch, G, L, R]. `own` [G, L] and `shared` [R] are positions among the P. A dense matrix has only the corner.
    """

    blocks: tuple[Array, ...]
    own: Array | None = None
    shared: Array | None = None

    def _sides(self, vector: Array) -> Iterator[tuple[Array, Array]]:
        """For each block, the entries of a vector [..., P] along its rows and along its columns."""
        shared = vector if self.own is None else vector[..., self.shared]
        yield shared[..., None], shared[..., None, :]
        if self.own is not None:
            own = vector[..., self.own]
            yield own[..., None], own[..., None, :]
            yield own[..., None], shared[..., None, None, :]

    def map(self, change: Callable[..., Array], *others: Any) -> Arrowhead:
        """With each block changed, given the like item of each of the `others`."""
        return Arrowhead(tuple(map(change, self.blocks, *others)), self.own, self.shared)

    def among(self, kept: Array) -> Arrowhead:
        """With 0 in the rows and columns that are not kept."""
        return self.map(lambda block, sides: np.where(sides[0] & sides[1], block, 0), self._sides(kept))

    def plus_diagonal(self, vector: Array) -> Arrowhead:
        squares = zip(self.blocks[:2], self._sides(vector), strict=False)
        changed = (block + rows * np.eye(block.shape[-1]) for block, (rows, _) in squares)
        return Arrowhead((*changed, *self.blocks[2:]), self.own, self.shared)

    def diagonal(self) -> Array:
        """[S, batch, P]."""
        return self.joined(*(np.diagonal(block, axis1=-2, axis2=-1)[..., None] for block in self.blocks[:2]))[..., 0]

    def total(self) -> Array:
        """[S, batch]: the sum of what is stored, which is finite only if all of it is."""
        return np.asarray(sum(block.reshape(*block.shape[:2], -1).sum(axis=-1) for block in self.blocks))

    def joined(self, shared: Array, own: Array | None = None) -> Array:
        """Columns [S, batch, P, M], from their parts [S, batch, R, M] and [S, batch, G, L, M]."""
        if own is None:
            return shared
        whole = np.empty((*shared.shape[:2], shared.shape[2] + own.shape[2] * own.shape[3], shared.shape[3]), own.dtype)
        whole[:, :, self.shared], whole[:, :, self.own] = shared, own
        return whole

    def times(self, columns: Array) -> Array:
        """The product with columns [S, batch, P, M]."""
        if self.own is None:
            return self.blocks[0] @ columns
        (corner, local, border), shared, own = self.blocks, columns[:, :, self.shared], columns[:, :, self.own]
        return self.joined(corner @ shared + over_levels(border, own), local @ own + border @ shared[:, :, None])

    def transposed(self) -> Arrowhead:
        """Of a matrix with no border, which need not be symmetric."""
        return Arrowhead((*(block.mT for block in self.blocks[:2]), *self.blocks[2:]), self.own, self.shared)

    def in_basis(self, basis: Arrowhead) -> Arrowhead:
        """JᵀAJ, for a J with no border."""
        shared, own = basis.blocks[0], basis.blocks[:2][-1]
        sides = (shared, shared), (own, own), (own, shared[:, :, None])
        return self.map(lambda block, side: side[0].mT @ block @ side[1], sides)


def over_levels(left: Array, right: Array) -> Array:
    """Σ leftᵀ right over the levels of two arrays [S, batch, G, L, columns]."""
    left, right = (array.reshape(*array.shape[:2], -1, array.shape[-1]) for array in (left, right))
    return left.mT @ right
