"""Weighted values of a model's variables that stand for a distribution: by its first two moments, or as a sample."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..runtime.schema import Array, Arrays


@dataclass
class Paths:
    """The values of each variable are [path, row, *axes] over the last few rows; a group's latent has one row."""

    sequence: Array
    weight: Array
    values: Arrays

    def taken(self, paths: Array, shares: Array | float = 1.0) -> Paths:
        values = {name: value[paths] for name, value in self.values.items()}
        return Paths(self.sequence[paths], self.weight[paths] * shares, values)

    def mean(self, value: Array) -> Array:
        """[sequence, ...]. The paths of a sequence are adjacent."""
        starts = np.flatnonzero(np.diff(self.sequence, prepend=-1))
        return np.asarray(np.add.reduceat(self.weight * value.T, starts, axis=-1).T)


@dataclass(frozen=True)
class Mixture:
    """Paths in which the newest values of the variables in `spread` are normal: the value plus root @ noise."""

    paths: Paths
    spread: dict[str, slice]  # each variable's place in the noise's effect
    root: Array  # [path, n, n]

    def _moved(self, at: Array, shares: Array | float, noise: Array) -> Paths:
        paths, change = self.paths.taken(at, shares), (self.root[at] @ noise[..., None])[..., 0]
        for name, place in self.spread.items():
            value = paths.values[name]
            rows = (place.stop - place.start) // math.prod(value.shape[2:])
            value[:, -rows:] += change[:, place].reshape(value[:, -rows:].shape)
        return paths

    def sigma_points(self, at: Array) -> Paths:
        """2n paths for each of some components, with its mean and covariance."""
        n = self.root.shape[-1]
        noise = np.sqrt(n) * np.vstack([np.eye(n), -np.eye(n)]) if n else np.zeros((1, 0))
        return self._moved(np.repeat(at, len(noise)), 1 / len(noise), np.tile(noise, (len(at), 1)))

    def sample(self, edges: Array, count: int, rng: np.random.Generator) -> Paths:
        """`count` paths for each of the sequences whose components lie between two edges."""
        shares = [self.paths.weight[a:b] for a, b in zip(edges, edges[1:], strict=False)]
        at = np.concatenate([a + rng.choice(len(p), count, p=p / p.sum()) for a, p in zip(edges, shares, strict=False)])
        paths = self._moved(at, 1.0, rng.standard_normal((len(at), self.root.shape[-1])))
        return replace(paths, weight=np.full(len(at), 1 / count))


def covariance_root(covariance: Array) -> Array:
    """R with R Rᵀ equal to a covariance that may be singular, whatever the units of its entries."""
    scale = np.sqrt(np.maximum(np.diagonal(covariance, axis1=-2, axis2=-1), 0))[..., None]
    unit = np.where(scale > 0, scale, 1.0)
    roots, vectors = np.linalg.eigh(covariance / unit / unit.mT)
    return np.asarray(scale * vectors * np.sqrt(np.maximum(roots, 0))[..., None, :])
