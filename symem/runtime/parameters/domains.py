"""Each parameter domain's rules: which values lie in it, and its map to and from an unconstrained scale."""

from collections.abc import Callable

import numpy as np

from ..schema import Array

EntryNamer = Callable[[tuple[int, ...]], str]

_RANGE_WORDS = {"positive": "positive", "probability": "between 0 and 1", "simplex": "between 0 and 1"}


def range_fault(domain: str, value: Array, given: Array, name_of: EntryNamer, zero_ok: bool) -> str | None:
    """A clause about the first of the `given` entries that is outside the domain's range, if any is."""
    bad = ~np.isfinite(value)
    if domain == "positive":
        bad = bad | (value < 0 if zero_ok else value <= 0)
    elif domain in ("probability", "simplex"):
        bad = bad | (value < 0) | (value > 1)
    elif domain == "covariance":
        bad = bad | (np.eye(value.shape[-1], dtype=bool) & (value <= 0))
    if not (bad & given).any():
        return None
    at = first_position(bad & given)
    wanted = _RANGE_WORDS.get(domain, "positive, as it is a variance") if np.isfinite(value[at]) else "a finite number"
    return f"{name_of(at)} is {value[at]:g}, but must be {wanted}"


def first_position(mask: Array) -> tuple[int, ...]:
    """Where a mask is first true."""
    return tuple(int(i) for i in np.argwhere(mask)[0])


def typing_slack(row: Array) -> float:
    """How far from 1 a simplex may sum only because its entries were rounded, to two digits or more."""
    digits = next((d for d in range(2, 6) if np.array_equal(np.round(row, d), row)), 6)
    return min(0.5 * 10.0**-digits * row.size, 0.02) + 1e-12


def is_positive_definite(matrix: Array) -> bool:
    """Whether a matrix has a Cholesky factor."""
    return bool(np.isfinite(cholesky_or_nan(matrix)).all())


def cholesky_or_nan(matrices: Array) -> Array:
    """The lower factor of each matrix of a stack, or NaN for one that has none."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([cholesky_or_nan(matrix) for matrix in matrices])


def complete_covariance(values: Array, held: Array) -> Array:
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


def unconstrain(domain: str, value: Array) -> Array:
    """Logs, logits, or a Cholesky factor with its diagonal in logs. An entry on a boundary becomes infinite."""
    if domain == "real":
        return value
    if domain == "probability":
        return np.log(value) - np.log1p(-value)
    if domain == "covariance":
        factor, index = cholesky_or_nan(value), np.arange(value.shape[-1])
        factor[..., index, index] = np.log(factor[..., index, index])
        return factor
    return np.log(value)


def constrain(domain: str, free: Array) -> Array:
    """The inverse of `unconstrain`."""
    if domain == "real":
        return free
    if domain == "probability":
        return 1 / (1 + np.exp(-free))
    if domain == "simplex":
        odds = np.exp(free - free.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)
    if domain == "covariance":
        factor, index = np.tril(free), np.arange(free.shape[-1])
        factor[..., index, index] = np.exp(factor[..., index, index])
        return factor @ factor.swapaxes(-1, -2)
    return np.exp(free)


@np.errstate(all="ignore")
def moved_between(domain: str, value: Array, low: Array, high: Array) -> Array:
    """A value of the domain, with each entry that was outside its bounds put well inside them."""
    low = low if domain in ("real", "covariance") else np.maximum(low, 0)
    high = np.minimum(high, 1) if domain in ("probability", "simplex") else high
    outside = (value <= low) | (value >= high)
    inside = np.where(np.isinf(high), low + 1, np.where(np.isinf(low), high - 1, (low + high) / 2))
    value = np.where(outside, inside, value)
    if domain == "covariance":
        return np.where(outside.mT, value.mT, value)
    if domain == "simplex":
        moved, others = ((value * mask).sum(axis=-1, keepdims=True) for mask in (outside, ~outside))
        value = np.where(outside | (moved >= 1), value, value * (1 - moved) / others)
        return value / value.sum(axis=-1, keepdims=True)
    return value
