"""The block Cholesky factorisation of one precision Λ: its log-determinant, solves, and its inverse on the pattern.

Eliminating a family with blocks A, and links B to the rest, leaves the Schur complement Λ_rest − Bᵀ A⁻¹ B. With the
gain G = A⁻¹ B, the way back is x = A⁻¹ h − G x_rest, Cov(x, x_rest) = −G Σ_rest and Var x = A⁻¹ − Cov(x, x_rest) Gᵀ.
A precision that is not positive definite gives NaN, and nothing raises.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ...schema import Array
from ..gaussian import HALF_LOG_TWO_PI, invert_covariance
from .pattern import Pair, Pattern
from .schur import Columns, times

_LOST = 2e-14  # a pivot that is this small a part of its diagonal entry is rounding


def added(adding: Any, blocks: Array) -> Array:
    """A summing matrix, applied to a stack of blocks."""
    return np.asarray(adding @ blocks.reshape(len(blocks), np.prod(blocks.shape[1:]))).reshape(-1, *blocks.shape[1:])


class Factor:
    """`diagonals` has each family's blocks [member, size, size]. `links` has each link's [pair, a's size, b's size],
    which are added to Λ together with their transposes. `columns` is `Columns(pattern)`, where it has a largest.

    `log_volumes` has, for each family, [member]. With the copies they add up to ½ (unknowns × log 2π − log det Λ).
    """

    def __init__(
        self, pattern: Pattern, columns: Columns | None, diagonals: Sequence[Array], links: Sequence[Array]
    ) -> None:
        self.pattern, self._columns, self._originals = pattern, columns, diagonals
        self._diagonals, self._blocks = [np.array(block) for block in diagonals], dict[Pair, Array]()
        for link, merging, blocks in zip(pattern.links, pattern.merging, links, strict=True):
            pair, merged = pattern.pair(link.a, link.b), added(merging, blocks)
            self._blocks[pair] = self._blocks.get(pair, 0) + (merged if pair == (link.a, link.b) else merged.mT)
        self.log_volumes = [np.zeros(0)] * len(diagonals)
        self._inverses: dict[int, Array] = {}
        self._gains: dict[int, dict[int, Array]] = {}
        for family in pattern.nested:
            self._eliminate(family)
            self._fill(family)
        self._root = self._dense_root() if pattern.dense else np.zeros((0, 0))

    def solve(self, shifts: Sequence[Array]) -> list[Array]:
        """Λ⁻¹ h, for several h at once. Each family's part is [member, size, column]."""
        from scipy.linalg import cho_solve

        pattern, parts, width = self.pattern, list(shifts), shifts[0].shape[-1]
        for (family, other), gain in self._sparse_gains.items():
            copies = pattern.copies_within(family, other)
            pull = parts[family] if copies is None else parts[family] * copies[:, None, None]
            parts[other] = parts[other] - (gain.T @ pull.reshape(-1, width)).reshape(parts[other].shape)
        if pattern.dense:
            joined = np.concatenate([parts[family].reshape(-1, width) for family in pattern.dense])
            joined = cho_solve((self._root, True), joined, check_finite=False)
            for family in pattern.dense:
                parts[family] = joined[self._span(family)].reshape(parts[family].shape)
        for family in reversed(self._inverses):
            parts[family] = times(self._inverses[family], parts[family])
            for other in self._gains[family]:
                push = self._sparse_gains[family, other] @ parts[other].reshape(-1, width)
                parts[family] -= push.reshape(parts[family].shape)
        return parts

    def covariances(self) -> tuple[list[Array], list[Array]]:
        """The blocks of Λ⁻¹ that stand where the `diagonals` and the `links` do."""
        pattern = self.pattern
        own, across = self._dense_covariances() if pattern.dense else ({}, {})
        for family in reversed(pattern.nested):
            gains = self._gains[family]
            found = {other: np.zeros(gain.shape) for other, gain in gains.items()}
            for fill in pattern.fills[family]:
                between = (own[fill.a] if fill.a == fill.b else across[fill.a, fill.b])[fill.targets]
                found[fill.b][fill.to_b] -= times(gains[fill.a][fill.to_a], between)
                if fill.a != fill.b:
                    found[fill.a][fill.to_a] -= times(gains[fill.b][fill.to_b], between.mT)
            self._record(family, found, own, across)
        links = []
        for link, places in zip(pattern.links, pattern.places, strict=True):
            pair = pattern.pair(link.a, link.b)
            links.append(across[pair][places] if pair == (link.a, link.b) else across[pair][places].mT)
        return [own[family] for family in range(len(own))], links

    def marginal_precision(self, wanted: Collection[int]) -> tuple[Any, list[int]]:
        """A sparse precision over one copy of these families, and of any others that would make it dense; and which.

        An eliminated family that is kept gives back the Bᵀ A⁻¹ B that it took from the rest.
        """
        from scipy import sparse

        pattern, kept = self.pattern, {*wanted, *self.pattern.dense}
        for family in pattern.order:
            if family in kept or family == pattern.largest:
                kept |= {family, *pattern.neighbours[family]}
        families = sorted(kept)

        def matrix(a: int, b: int) -> Any:
            return self._sparse(a, b, self._blocks[a, b], pattern.pairs[a, b])

        parts = {
            (family, family): self._sparse(family, family, blocks, (np.arange(len(blocks)),) * 2)
            for family, blocks in enumerate(self._diagonals)
            if family in kept
        }
        for a, b in (pair for pair in self._blocks if pair[0] in kept):
            parts[a, b] = parts.get((a, b), 0) + matrix(a, b)
            parts[b, a] = parts.get((b, a), 0) + matrix(a, b).T
        for family in (family for family in self._gains if family in kept):
            times_taken, size = np.ones(len(self._diagonals[family])), pattern.families[family].size
            if family == pattern.largest:  # it was taken only from the dense matrix, so its other copies remain to go
                if (copies := pattern.families[family].copies) is None:
                    continue
                times_taken -= copies
            for a, b in product(pattern.neighbours[family], repeat=2):
                gain = sparse.diags_array(np.repeat(times_taken, size)) @ self._sparse_gains[family, b]
                parts[a, b] = parts.get((a, b), 0) + matrix(family, a).T @ gain
        return sparse.block_array([[parts.get((a, b)) for b in families] for a in families], format="csr"), families

    def _eliminate(self, family: int) -> None:
        pattern, blocks = self.pattern, self._diagonals[family]
        inverse, log_det = invert_covariance(blocks)
        lost = np.einsum("naa,naa->na", inverse, self._originals[family]).max(axis=1) * _LOST > 1
        self._inverses[family] = inverse
        self.log_volumes[family] = np.where(lost, np.nan, blocks.shape[-1] * HALF_LOG_TWO_PI - log_det / 2)
        self._gains[family] = {
            other: times(inverse[pattern.pairs[family, other][0]], self._blocks[family, other])
            for other in pattern.neighbours[family]
        }

    def _fill(self, family: int) -> None:
        for fill in self.pattern.fills[family]:
            products = times(self._blocks[family, fill.a][fill.to_a].mT, self._gains[family][fill.b][fill.to_b])
            if fill.a == fill.b:
                self._diagonals[fill.a] -= added(fill.adding, products)
            else:
                self._blocks[fill.a, fill.b] = self._blocks.get((fill.a, fill.b), 0) - added(fill.adding, products)

    def _span(self, family: int) -> slice:
        start, found = self.pattern.offsets[family], self.pattern.families[family]
        return slice(start, start + found.count * found.size)

    def _cells(self, a: int, b: int, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Where the blocks of some pairs of members lie in the dense matrix."""
        first, second = (
            self.pattern.offsets[family] + members[:, None] * size + np.arange(size)
            for family, members in ((a, rows), (b, columns))
            for size in [self.pattern.families[family].size]
        )
        return first[:, :, None], second[:, None]

    def _own_cells(self, family: int) -> tuple[Array, Array]:
        members = np.arange(self.pattern.families[family].count)
        return self._cells(family, family, members, members)

    def _dense_pairs(self) -> dict[Pair, tuple[Array, Array]]:
        pairs = self.pattern.pairs.items()
        return {pair: self._cells(*pair, *edges) for pair, edges in pairs if pair[0] in self.pattern.dense}

    def _dense_root(self) -> Array:
        from scipy.linalg.lapack import dpotrf

        pattern = self.pattern
        matrix = np.zeros((pattern.dense_size,) * 2)
        for family in pattern.dense:
            matrix[self._own_cells(family)] = self._diagonals[family]
        for pair, (rows, columns) in self._dense_pairs().items():
            matrix[rows, columns] += self._blocks[pair]
            matrix[columns, rows] += self._blocks[pair]
        if (largest := pattern.largest) is not None and self._columns is not None:
            self._eliminate(largest)
            blocks = {other: self._blocks[largest, other] for other in pattern.neighbours[largest]}
            self._columns.subtract(matrix, blocks, self._gains[largest], pattern.families[largest].copies)
        root, failed = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        for family in pattern.dense:
            before = np.einsum("naa->na", self._originals[family])
            pivots = np.diagonal(root)[self._span(family)].reshape(before.shape)
            failed = failed or not (pivots**2 > _LOST * before).all()
            self.log_volumes[family] = (HALF_LOG_TWO_PI - np.log(pivots)).sum(axis=1)
        if failed:
            root[...] = self.log_volumes[pattern.dense[0]][...] = np.nan
        return np.asarray(root)

    def _dense_covariances(self) -> tuple[dict[int, Array], dict[Pair, Array]]:
        from scipy.linalg.lapack import dpotri

        inverse = _mirrored(dpotri(self._root, lower=True)[0].T)
        own = {family: inverse[self._own_cells(family)] for family in self.pattern.dense}
        across = {pair: inverse[cells] for pair, cells in self._dense_pairs().items()}
        if (largest := self.pattern.largest) is not None and self._columns is not None:
            self._record(largest, self._columns.covariances(inverse, self._gains[largest]), own, across)
        return own, across

    def _record(self, family: int, found: dict[int, Array], own: dict[int, Array], across: dict[Pair, Array]) -> None:
        """Keep an eliminated family's covariances with its neighbours, and the variances that follow from them."""
        variance = self._inverses[family].copy()
        for other, covariance in found.items():
            across[family, other] = covariance
            variance -= added(self.pattern.gathering[family, other], times(covariance, self._gains[family][other].mT))
        own[family] = (variance + variance.mT) / 2

    @cached_property
    def _sparse_gains(self) -> dict[Pair, Any]:
        gains = {(family, other): gain for family, each in self._gains.items() for other, gain in each.items()}
        return {pair: self._sparse(*pair, gain, self.pattern.pairs[pair]) for pair, gain in gains.items()}

    def _sparse(self, a: int, b: int, blocks: Array, edges: tuple[Array, ...]) -> Any:
        """The matrix between two families, from its blocks at edges whose first members ascend."""
        from scipy.sparse import bsr_array

        first, second = self.pattern.families[a], self.pattern.families[b]
        starts = np.searchsorted(edges[0], np.arange(first.count + 1))
        shape = first.count * first.size, second.count * second.size
        return bsr_array((np.ascontiguousarray(blocks), edges[1], starts), shape=shape).tocsr()


def _mirrored(upper: Array, step: int = 128) -> Array:
    """A symmetric matrix from its upper triangle, in place, by strips that stay in the cache."""
    for start in range(0, len(upper), step):
        strip = slice(start, start + step)
        corner = np.triu(upper[strip, strip])
        upper[strip, strip] = corner + np.triu(corner, 1).T
        upper[strip, :start] = upper[:start, strip].T
    return upper
