"""A posterior with a square matrix for each row, of which the M-step reads only weighted sums."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ..schema import Array


class Factored(ABC):
    """It stands for an array [..., K, K, row], and is much smaller."""

    @abstractmethod
    def whole(self) -> Array:
        """The array itself."""

    @abstractmethod
    def totals(self, weight: Array) -> Array:
        """Σ_row weight[..., row] × the array: [..., K, K]."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The memory that it holds."""

    def diagonal(self) -> Array:
        """[..., K, row]."""
        return np.einsum("...kkt->...kt", self.whole())

    def for_starts(self, count: int) -> Factored:
        """With a leading axis of this many starts, if it has none."""
        return self


@dataclass(frozen=True)
class OuterProducts(Factored):
    """left[..., j, row] × right[..., k, row]."""

    left: Array
    right: Array

    def whole(self) -> Array:
        return self.left[..., None, :] * self.right[..., None, :, :]

    def totals(self, weight: Array) -> Array:
        return (self.left * weight[..., None, :]) @ self.right.mT

    @property
    def nbytes(self) -> int:
        return self.left.nbytes + self.right.nbytes
