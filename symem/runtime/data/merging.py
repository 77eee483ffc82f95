"""Equal rows of a table, which one row can stand for with the sum of their weights."""

import math

import numpy as np

from ..schema import Array

_FEWEST_ROWS = 2048  # with fewer, a pass takes no time to speak of


def distinct_rows(arrays: list[Array], weights: Array) -> tuple[Array, Array] | None:
    """The first of each set of equal rows, and each set's weight; or None, unless that at least halves the rows.

    The arrays have the rows on their last axis. Rows are sorted by a hash, and then compared cell by cell.
    """
    count = len(weights)
    if count < _FEWEST_ROWS:
        return None
    columns = [column for array in arrays for column in array.reshape(-1, count)]
    # If the rows can be halved, about 64 pairs among these are equal.
    few = np.random.default_rng(0).choice(count, 8 * math.isqrt(count), replace=False)
    if _count_distinct(_hashes([column[few] for column in columns], len(few))) > len(few) - 16:
        return None
    hashes = _hashes(columns, count)
    if _count_distinct(hashes) > count // 2:
        return None
    _, firsts, sets = np.unique(hashes, return_index=True, return_inverse=True)
    if not all(np.array_equal(column[firsts][sets], column) for column in columns):
        return None
    order = np.argsort(firsts)
    return firsts[order], np.bincount(sets, weights)[order]


def _hashes(columns: list[Array], count: int) -> Array:
    hashes = np.zeros(count, np.uint64)
    for column in columns:
        hashes ^= np.asarray(column, float).view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _count_distinct(hashes: Array) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))
