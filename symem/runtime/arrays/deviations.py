"""Sums of (x[d, n] - mean[k, d])ᵖ by matrix products, without the array that has all three axes.

The square is multiplied out about a centre near the data. Each sum checks how many digits that cancelled, and is taken
the long way if it was too many.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..schema import Array
from .tensors import aligned, contract

_MOST_CANCELLATION = 1e4
_FEWEST_COLUMNS, _FEWEST_DEVIATIONS = 4, 1 << 14  # below either, the long way is as quick
_CENTRING_ROWS = 32


class Deviations:
    """x[d, n] - means[..., k, d], and 0 where a cell is not `seen`."""

    def __init__(self, x: Array, means: Array, seen: Array | None = None) -> None:
        self._x, self._means, self._seen = x, means, seen
        self._repays = len(x) >= _FEWEST_COLUMNS and means.size * x.shape[1] >= _FEWEST_DEVIATIONS
        self._moments: dict[int, tuple[Array, tuple[Array, Array] | None]] = {}

    def squares_over_columns(self, factor: Array) -> Array:
        """Σ_d factor[k, d] × the square: [..., k, n]."""
        if factor.shape != self._means.shape:
            factor = factor * np.ones(self._means.shape)
        if self._repays and (factor >= 0).all():
            powers, offset = self._centred
            slope = factor * offset
            constant = slope * offset
            size = constant.sum(axis=-1, keepdims=True)
            total = np.concatenate([factor, -2 * slope, size if self._seen is None else constant], axis=-1) @ powers
            if (size <= _MOST_CANCELLATION * total.min(axis=-1, keepdims=True)).all():
                return total
        return contract("kd,kdn->kn", factor, self._whole**2)

    def over_rows(self, weight: Array, power: int) -> Array:
        """Σ_n weight[k, n] × the first or second power: [..., k, d]."""
        if id(weight) not in self._moments:  # the weight is kept, so that nothing else can take its id
            self._moments[id(weight)] = weight, self._expanded_moments(weight) if self._repays else None
        moments = self._moments[id(weight)][1]
        return moments[power - 1] if moments else contract("kn,kdn->kd", weight, self._whole**power)

    def _expanded_moments(self, weight: Array) -> tuple[Array, Array] | None:
        if weight.min() < 0:
            return None
        (powers, offset), columns = self._centred, len(self._x)
        sums = contract("kn,dn->kd", weight, powers)
        squares, plain, pull = sums[..., :columns], sums[..., columns : 2 * columns], sums[..., 2 * columns :] * offset
        first = plain - pull
        second = squares - offset * (plain + first)
        return (first, second) if (pull * offset <= _MOST_CANCELLATION * second).all() else None

    @cached_property
    def _centred(self) -> tuple[Array, Array]:
        """The rows u², u and u⁰, one block above another, where u is x less the centre; and the means less it."""
        columns, rows = self._x.shape
        centre = self._x[:, :_CENTRING_ROWS].sum(axis=1) / min(rows, _CENTRING_ROWS)
        powers = np.empty((2 * columns + (1 if self._seen is None else columns), rows))
        plain = np.subtract(self._x, centre[:, None], out=powers[columns : 2 * columns])
        if self._seen is not None:
            plain *= self._seen
        np.square(plain, out=powers[:columns])
        powers[2 * columns :] = 1 if self._seen is None else self._seen
        return powers, self._means - centre

    @cached_property
    def _whole(self) -> Array:
        whole = self._x - self._means[..., None]
        return whole if self._seen is None else whole * self._seen


def deviations(arrays: Sequence[Array]) -> tuple[Deviations]:
    """Of x from the means. A third array says which cells are seen."""
    return (Deviations(*arrays),)


def squares_over_columns(arrays: Sequence[Any], axes: str) -> tuple[Array]:
    """`arrays` are the deviations and, if there is one, a factor that has some of the axes "kd"."""
    held, factor = arrays[0], arrays[1] if len(arrays) > 1 else np.ones(())
    return (held.squares_over_columns(aligned(factor, axes, "kd")),)


def deviations_over_rows(arrays: Sequence[Any], power: int, axes: str) -> tuple[Array]:
    """`arrays` are the deviations and a weight. The result keeps some of the axes "kd"."""
    held, weight = arrays
    sums = held.over_rows(weight, power)
    return (sums if axes == "kd" else np.einsum(f"...kd->...{axes}", sums),)
