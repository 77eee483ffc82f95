"""Functions of a Markov chain's matrix [..., K, K]: its exponential, its stationary distribution, and their slopes.

For a chain, both are found without subtraction. So a small probability keeps its digits, and an impossible one is 0.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from ..schema import Array

_TERMS = 19  # of the series, at a norm of 1 at most
_MOST_JUMPS = 100  # expected in one gap; squaring is cheaper beyond


def exponential(matrices: Array) -> Array:
    """exp(M), by scaling and squaring."""
    return _by_squaring(matrices, slopes=False)


def exponential_slopes(matrices: Array) -> Array:
    """[..., a, b, c, d]: ∂ exp(M)[a, b] / ∂ M[c, d]."""
    return _by_squaring(matrices, slopes=True)


def _by_squaring(matrices: Array, slopes: bool) -> Array:
    """exp(M) = (e^-c exp(M / 2^s + cI))^(2^s), where c makes the diagonal nonnegative."""
    size, lead = matrices.shape[-1], matrices.shape[:-2]
    flat = np.ascontiguousarray(matrices, dtype=float).reshape(-1, size * size)
    # Equal gaps in time give equal matrices.
    _, firsts, places = np.unique(flat.view(f"V{8 * size * size}").ravel(), return_index=True, return_inverse=True)
    each, identity = flat[firsts].reshape(-1, size, size), np.eye(size)
    norms = np.abs(each).sum(axis=-1).max(axis=-1)
    each = np.where(np.isfinite(norms)[:, None, None], each, np.nan)
    halvings = np.maximum(np.frexp(norms)[1] + 1, 0)
    is_chain = ((each >= 0) | (identity > 0)).all(axis=(1, 2)) & (
        np.abs(each.sum(axis=-1)).max(axis=-1) <= 1e-13 * norms
    )
    small = np.ldexp(each, -halvings[:, None, None])
    shift = -np.diagonal(small, axis1=1, axis2=2).min(axis=-1)[:, None, None]
    powers = [np.broadcast_to(identity, small.shape), small + shift * identity]
    while len(powers) < max(_TERMS, size + 4):  # a state may be K - 1 jumps away
        powers.append(powers[-1] @ powers[1])
    orders, stacked = np.arange(len(powers)), np.stack(powers, axis=1).reshape(len(each), len(powers), size * size)
    value = ((1 / scipy.special.factorial(orders)) @ stacked).reshape(small.shape) * np.exp(-shift)
    slope = value
    if slopes:  # Σ A^i[a, c] A^j[d, b] / (i + j + 1)!, with the axes [a, c, d, b]
        slope = stacked.mT @ (1 / scipy.special.factorial(orders + orders[:, None] + 1)) @ stacked * np.exp(-shift)
    for step in range(halvings.max(initial=0)):
        at = np.flatnonzero(halvings > step)
        half = value[at]
        if slopes:
            old, shape = slope[at], (len(at), size * size, size * size)
            left, right = half @ old.reshape(len(at), size, -1), old.reshape(len(at), -1, size) @ half
            slope[at] = (left.reshape(shape) + right.reshape(shape)) / 2
        whole = half @ half
        # Each squaring would double the rounding in a row's sum.
        value[at] = whole / np.where(is_chain[at, None, None], whole.sum(axis=-1, keepdims=True), 1.0)
    if not slopes:
        return value[places].reshape(matrices.shape)
    return np.moveaxis(slope.reshape(-1, *[size] * 4), -1, 2)[places].reshape(*lead, *[size] * 4)


def after_times(arrays: Sequence[Array], name: str) -> tuple[Array]:
    """exp(tQ) or its slopes, with a last axis of rows, from a generator [..., K, K] and times [..., row].

    With P = I + Q / q, it is Σ Poisson(n | qt) Pⁿ, so all rows share the powers. A time below 0 has no value.
    """
    (rates, times), slopes = arrays, name == "exponential_slopes"
    size, spans = rates.shape[-1], np.maximum(times, 0)
    pace = np.maximum(np.abs(rates).max(axis=(-2, -1)), 1e-300)[..., None]
    jumps = pace * spans
    most = float(jumps.max(where=np.isfinite(jumps), initial=0.0))
    if most > _MOST_JUMPS:
        (value,) = of_matrix([rates[..., None] * spans[..., None, None, :]], name, 1)
    else:
        count, identity = int(most + 8 * math.sqrt(most)) + 12 + size, np.eye(size)
        step, power = identity + rates / pace[..., None], np.broadcast_to(identity, rates.shape)
        terms: list[Array] = []
        weights = np.empty((*jumps.shape[:-1], count, jumps.shape[-1]))
        weight = np.exp(-jumps)
        for n in range(count):
            term = power
            if slopes:  # Σ P^i[a, c] P^j[d, b] over i + j = n, with the axes [a, (b, c, d)]
                term = (identity[:, None, :, None] * power.mT[..., None, :, None, :]).reshape(*power.shape[:-1], -1)
                term = term + step @ terms[-1] if terms else term
            terms.append(term)
            weights[..., n, :] = weight / (n + 1) if slopes else weight
            power, weight = power @ step, weight * (jumps / (n + 1))
        series = np.stack(terms, axis=-1).reshape(*rates.shape[:-2], -1, count)
        possible = series.reshape(-1, *series.shape[-2:]).any(axis=(0, 2))  # few are, if the chain only advances
        value = np.zeros((*weights.shape[:-2], series.shape[-2], weights.shape[-1]))
        value[..., possible, :] = series[..., possible, :] @ weights
        value = value.reshape(*value.shape[:-2], *[size] * (4 if slopes else 2), -1)
    return (value if slopes else np.where(times[..., None, None, :] < 0, np.nan, value),)


def has_one_closed_class(matrices: Array) -> Array:
    """[...]: whether some state can be reached from every state, so that there is just one stationary distribution."""
    reach = (matrices > 0) | np.eye(matrices.shape[-1], dtype=bool)
    for _ in range(0 if reach.all() else math.ceil(math.log2(matrices.shape[-1]))):
        reach = reach.astype(np.float32) @ reach > 0
    return np.asarray(reach.all(axis=-2).any(axis=-1))


def stationary(matrices: Array) -> Array:
    """[..., K]: δ with δA = δ, or δQ = 0; NaN if there are several.

    This is Grassmann, Taksar and Heyman's elimination, which does not read the diagonal.
    """
    flows, size = np.array(matrices, dtype=float), matrices.shape[-1]
    outflows = np.zeros(flows.shape[:-1])
    for last in range(size - 1, 0, -1):
        outflow = outflows[..., last] = flows[..., last, :last].sum(axis=-1)
        onward = flows[..., last, :last] / np.where(outflow > 0, outflow, 1.0)[..., None]
        flows[..., :last, :last] += flows[..., :last, last, None] * onward[..., None, :]
    shares = np.zeros_like(outflows)
    shares[..., 0] = 1
    for last in range(1, size):
        inflow = (shares[..., :last] * flows[..., :last, last]).sum(axis=-1)
        shares *= outflows[..., last, None]
        shares[..., last] = np.where(outflows[..., last] > 0, inflow, 1.0)
        shares /= shares.sum(axis=-1, keepdims=True)
    return np.where(has_one_closed_class(matrices)[..., None], shares, np.nan)


def deviation(matrices: Array) -> Array:
    """D, the group inverse of I − A or of −Q. A change E whose rows sum to 0 changes δ by δED."""
    identity = np.eye(matrices.shape[-1])
    rates = matrices * (1 - identity)
    leaving = rates.sum(axis=-1, keepdims=True)
    pace, limit = leaving.max(axis=-2, keepdims=True), stationary(matrices)[..., None, :]
    pace = np.where(pace > 0, pace, 1.0)
    system = limit + (leaving * identity - rates) / pace
    sound = np.isfinite(system).all(axis=(-2, -1), keepdims=True)
    sound &= np.linalg.slogdet(np.where(sound, system, identity))[0][..., None, None] != 0
    return np.where(sound, np.linalg.inv(np.where(sound, system, identity)) - limit, np.nan) / pace


# Each, and the number of axes that it gives for one matrix.
OF_A_MATRIX: dict[str, tuple[Callable[[Array], Array], int]] = {
    "exponential": (exponential, 2),
    "exponential_slopes": (exponential_slopes, 4),
    "stationary": (stationary, 1),
    "deviation": (deviation, 2),
}


def of_matrix(arrays: Sequence[Array], name: str, plates: int) -> tuple[Array]:
    """One of these, as generated code calls it: the matrix has a last axis of rows if `plates` is 1."""
    (matrix,), (function, rank) = arrays, OF_A_MATRIX[name]
    return (np.moveaxis(function(np.moveaxis(matrix, -1, -3)), -1 - rank, -1) if plates else function(matrix),)
