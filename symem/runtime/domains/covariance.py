"""Symmetric positive definite matrices, on the last two axes."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..arrays.cholesky import cholesky_or_nan, is_positive_definite
from ..schema import Array, first_position
from .domain import Approach, Domain, EntryNamer


def _standard_deviations(matrices: Array) -> Array:
    return np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))


def _factor(free: Array) -> Array:
    factor, index = np.tril(free), np.arange(free.shape[-1])
    factor[..., index, index] = np.exp(factor[..., index, index])
    return factor


def _completed_covariance(values: Array, held: Array) -> Array:
    """A matrix near the identity that has the held entries, and is positive definite if one can be found."""
    diagonal = np.eye(len(values), dtype=bool)
    smallest = np.min(values[held & diagonal], initial=1.0)
    reach = np.abs(np.where(held & ~diagonal, values, 0.0)).sum(axis=1)
    matrix = np.where(held, values, np.diag(1 + 2 * reach + 2 * len(values) * reach**2 / smallest))
    for _ in range(500):  # alternating projections, which held entries that pull against each other may need
        if held.all() or is_positive_definite(matrix):
            break
        roots, vectors = np.linalg.eigh(matrix)
        nearest = (vectors * np.maximum(roots, 0.01 * smallest)) @ vectors.T
        matrix = np.where(held, values, (nearest + nearest.T) / 2)
    return matrix


def _with_variance_scaled(matrix: Array, axis: int, factor: float) -> Array:
    stretch = np.where(np.arange(len(matrix)) == axis, np.sqrt(factor), 1.0)
    return matrix * np.outer(stretch, stretch)


class CovarianceMatrix(Domain):
    """Searched as a Cholesky factor with its diagonal in logs, and stepped entry by entry."""

    name = "covariance"
    words = ("is a covariance matrix", "are covariance matrices")
    rank = 2
    range_words = "positive, as it is a variance"
    is_scale = is_symmetric = True

    def unconstrain(self, value: Array) -> Array:
        factor, index = cholesky_or_nan(value), np.arange(value.shape[-1])
        factor[..., index, index] = np.log(factor[..., index, index])
        return factor

    def constrain(self, free: Array) -> Array:
        factor = _factor(free)
        return factor @ factor.mT

    def log_entries(self, shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(np.eye(shape[-1], dtype=bool), shape)

    def pull_back(self, free: Array, score: Array, fixed: Array) -> Array:
        factor, score = _factor(free), np.where(fixed, 0.0, score)
        return np.tril((score + score.mT) @ factor) * np.where(self.log_entries(free.shape), factor, 1.0)

    def room(self, value: Array) -> Array:
        """1 / (2 √(P[d, d] P[e, e])), where P is the inverse."""
        roots = np.linalg.norm(np.linalg.inv(cholesky_or_nan(value)), axis=-2)
        return 0.5 / (roots[..., None] * roots[..., None, :])

    def out_of_range(self, value: Array, zero_ok: bool) -> Array:
        return np.eye(value.shape[-1], dtype=bool) & (value <= 0)

    def block_fault(self, block: Array, given: Array) -> str | None:
        if (np.abs(block - block.T) > 1e-8 * np.sqrt(np.outer(np.diag(block), np.diag(block)))).any():
            return "is a covariance, but is not symmetric"
        block[...] = (block + block.T) / 2
        if not is_positive_definite(_completed_covariance(block, given)):
            state = "is not" if given.all() else "with these entries cannot be"
            return f"is a covariance, but {state} positive definite"
        return None

    def implied_fixes(self, fixed: Array, values: Array) -> tuple[Array, Array]:
        return fixed | fixed.mT, np.where(fixed, values, values.mT)

    def neutral(self, fixed: Array, values: Array) -> Array:
        matrices = np.zeros(fixed.shape)
        for at in np.ndindex(fixed.shape[:-2]):
            matrices[at] = _completed_covariance(values[at], fixed[at])
        return matrices

    def moved_between(self, value: Array, low: Array, high: Array) -> Array:
        moved = super().moved_between(value, low, high)
        return np.where((moved != value).mT, moved.mT, moved)

    def jittered(self, value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
        size = value.shape[-1]
        root = _standard_deviations(value)[..., None] * rng.normal(size=(*value.shape[:-1], 2 * size))
        change = np.where(fixed, 0.0, root @ root.mT / (2 * size) - value)
        trials = (value + strength / 2**n * change for n in range(2, 20))
        return next((trial for trial in trials if is_positive_definite(trial)), value)

    def project(self, value: Array) -> Array:
        return (value + value.mT) / 2

    def directions(self, value: Array, moving: Array) -> tuple[Array, Array]:
        """An entry of the lower triangle moves with its mirror image."""
        return np.tril(moving), super().directions(value, moving)[1].T

    def small_change(self, value: Array, shares: Array, fixed: Array) -> Array:
        sd = _standard_deviations(value)
        move = self.project(shares) * sd[..., None] * sd[..., None, :]
        trials = (move / 2**n for n in range(40))
        return next((m for m in trials if is_positive_definite(np.stack([value + 2 * m, value - 2 * m]))), 0 * move)

    def confidence_limit(self, value: Array, change: Array, free: Array) -> Array:
        """Variances in logs."""
        return np.where(np.eye(value.shape[-1], dtype=bool), value * np.exp(change / value), value + change)

    def approaches(self, block: Array, free: Array, name_of: EntryNamer) -> Iterator[Approach]:
        sd = _standard_deviations(block)
        for axis in np.flatnonzero(np.diag(free)).tolist():
            yield Approach(name_of((axis, axis)), sd[axis] ** 2, partial(_with_variance_scaled, block, axis))
        if len(block) > 1 and (sd > 0).all():
            roots, vectors = np.linalg.eigh(block / np.outer(sd, sd))  # of the correlations, so units do not matter
            least = roots[0] * np.outer(sd * vectors[:, 0], sd * vectors[:, 0])
            label = f"the smallest eigenvalue of {name_of(())}"
            yield Approach(label, roots[0], lambda factor: block + (factor - 1) * least)

    def collapse(self, value: Array, name_of: EntryNamer, label_of: Callable[[int], str]) -> str | None:
        singular = np.asarray(self.is_outside(value).any(axis=(-2, -1)))
        if not singular.any():
            return None
        at = first_position(singular)
        constant = [label_of(d) for d in np.flatnonzero(np.diag(value[at]) <= 0).tolist()]
        cause = f", with no variance in {', '.join(constant)}" if constant else ""
        return f"the covariance {name_of(at)} has collapsed: it is singular{cause}"
