"""Which blocks of a precision are not 0, and the order in which to eliminate them. It depends on the data alone.

The unknowns come in families. A family has `count` members, each a vector of `size` numbers, and its block of the
precision is block diagonal but for the links. A link joins pairs of members, as each row joins a rater and an item.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ...errors import DataError
from ...schema import Array

MOST_DENSE = 8_000  # unknowns that are left for the dense factorisation, whose time grows with their cube

Pair = tuple[int, int]  # of families


@dataclass(frozen=True)
class Family:
    """With `copies` [count], each member stands for so many independent ones, and its blocks are those of one."""

    name: str
    count: int
    size: int
    copies: Array | None = None


@dataclass(frozen=True)
class Link:
    """Member `rows[e]` of family `a` is joined to member `columns[e]` of family `b`. Pairs may recur; a may be b."""

    a: int
    b: int
    rows: Array
    columns: Array


@dataclass(frozen=True)
class Fill:
    """Eliminating a family joins its neighbours `a` and `b`, through its edges `to_a` and `to_b` of the same members.

    `targets` are the edges that this adds to, or the members if a is b. `adding` sums into them, with the copies.
    """

    a: int
    b: int
    to_a: Array
    to_b: Array
    targets: Array
    adding: Any


def summing_matrix(targets: Array, count: int, weights: Array | None = None) -> Any:
    """The sparse matrix that adds row e of an array, times its weight, into row `targets[e]` of `count`."""
    from scipy.sparse import csc_array

    weights = np.ones(len(targets)) if weights is None else weights
    return csc_array((weights, targets, np.arange(len(targets) + 1)), shape=(count, len(targets)))


class Pattern:
    """The plan of a block Cholesky factorisation.

    First go the `nested` families, each of whose members has at most one neighbour in any other family, at a cost
    linear in their members. Then goes the `largest` that is block diagonal. The rest are `dense`.

    An edge is a pair of members with a block that is not 0. The edges of a pair of families are sorted by the member of
    the family that is eliminated first, and `pair` gives the families in that order.
    """

    def __init__(self, families: Sequence[Family], links: Sequence[Link]) -> None:
        self.families, self.links = tuple(families), tuple(links)
        self._keys: dict[Pair, Array] = {}
        for link in links:
            self._join(link.a, link.b, link.rows, link.columns)
        left, self.nested = list(range(len(families))), list[int]()
        while (found := next((f for f in self._removable(left) if self._is_nested(f, left)), None)) is not None:
            left.remove(found)
            self.nested.append(found)
            for a, b, to_a, to_b in self._neighbour_pairs(found, left):
                if a != b:
                    self._join(a, b, self.edges(found, a)[1][to_a], self.edges(found, b)[1][to_b])
        self.largest = max(self._removable(left), key=self._entries, default=None)
        self.dense = [f for f in left if f != self.largest]
        self._require_small()
        self.order = [*self.nested, *[f for f in left if f == self.largest], *self.dense]
        self.offsets = dict(zip(self.dense, np.cumsum([0, *map(self._entries, self.dense)]).tolist(), strict=False))
        self.neighbours = {
            f: [g for g in self.order[n + 1 :] if (f, g) in self._keys] for n, f in enumerate(self.order)
        }
        self.pairs = {pair: self.edges(*pair) for pair in self._keys if pair == self.pair(*pair)}
        self.gathering = {pair: summing_matrix(rows, families[pair[0]].count) for pair, (rows, _) in self.pairs.items()}
        self.fills = {f: list(self._fills(f)) for f in self.nested}
        self.places = [self._places(link.a, link.b, link.rows, link.columns) for link in links]
        self.merging = [
            summing_matrix(places, len(self._keys[link.a, link.b]))
            for link, places in zip(links, self.places, strict=True)
        ]

    @property
    def dense_size(self) -> int:
        return sum(map(self._entries, self.dense))

    def pair(self, a: int, b: int) -> Pair:
        return (a, b) if self.order.index(a) <= self.order.index(b) else (b, a)

    def edges(self, a: int, b: int) -> tuple[Array, Array]:
        """The members of a, ascending, and of b."""
        return np.divmod(self._keys[a, b], self.families[b].count)

    def copies_within(self, inner: int, *outer: int) -> Array | None:
        """How often each member of a family recurs beside one copy of some others; None for once."""
        return self.families[inner].copies if all(self.families[f].copies is None for f in outer) else None

    def _entries(self, family: int) -> int:
        return self.families[family].count * self.families[family].size

    def _join(self, a: int, b: int, rows: Array, columns: Array) -> None:
        for pair, (first, second) in {(b, a): (columns, rows), (a, b): (rows, columns)}.items():
            keys = np.sort(np.append(self._keys.get(pair, rows[:0]), first * self.families[pair[1]].count + second))
            self._keys[pair] = keys[np.diff(keys, prepend=-1) > 0]

    def _places(self, a: int, b: int, rows: Array, columns: Array) -> Array:
        """Where some pairs of members stand among the edges."""
        if self.pair(a, b) != (a, b):
            a, b, rows, columns = b, a, columns, rows
        return np.searchsorted(self._keys[a, b], rows * self.families[b].count + columns)

    def _removable(self, left: list[int]) -> list[int]:
        """Those that can go member by member. Copies go first, as they are independent only given the rest."""
        with_copies = [f for f in left if self.families[f].copies is not None]
        return with_copies[:1] or [f for f in left if (f, f) not in self._keys and self.families[f].count > 1]

    def _is_nested(self, family: int, left: list[int]) -> bool:
        return all(np.diff(self.edges(family, other)[0]).all() for other in left if (family, other) in self._keys)

    def _neighbour_pairs(self, family: int, others: list[int]) -> list[tuple[int, int, Array, Array]]:
        """Each pair of a nested family's neighbours, and the edges by which one member reaches both."""
        members = {other: self.edges(family, other)[0] for other in others if (family, other) in self._keys}
        return [
            (a, b, *np.intersect1d(members[a], members[b], assume_unique=True, return_indices=True)[1:])
            for a, b in combinations_with_replacement(members, 2)
        ]

    def _fills(self, family: int) -> list[Fill]:
        fills = []
        for a, b, to_a, to_b in self._neighbour_pairs(family, self.neighbours[family]):
            (members, rows), columns = self.pairs[family, a], self.pairs[family, b][1]
            targets = rows if a == b else self._places(a, b, rows[to_a], columns[to_b])
            count, copies = (
                self.families[a].count if a == b else len(self._keys[a, b]),
                self.copies_within(family, a, b),
            )
            adding = summing_matrix(targets, count, None if copies is None else copies[members[to_a]])
            fills.append(Fill(a, b, to_a, to_b, targets, adding))
        return fills

    def _require_small(self) -> None:
        if self.dense_size > MOST_DENSE:
            parts = ", ".join(f"{self._entries(f):,} of {self.families[f].name}" for f in self.dense)
            raise DataError(
                f"the exact E-step would invert a dense matrix over {self.dense_size:,} latent entries ({parts}), but "
                f"the limit is {MOST_DENSE:,}. Nested groups and the largest crossed factor do not count towards it"
            )
