"""The saturated model of a table whose units may have gaps: any distribution over the whole patterns of a stratum."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ...runtime.schema import Array

_GAIN = 1e-8  # in the log-likelihood, at which EM stops
_MOST_STEPS = 20_000


def saturated_chances(values: Sequence[Array], counts: Sequence[Array], stratum: Array, sizes: Array) -> Array:
    """The probability of each distinct pattern at the maximum, with its gaps taken as missing at random.

    A pattern has `values` [response], which are -1 in a gap and else below `counts`, and `sizes` units. EM shares those
    among the cells that agree with it.
    """
    cells = [_agreeing(*pair) for pair in zip(values, counts, strict=True)]
    pattern = np.repeat(np.arange(len(cells)), list(map(len, cells)))
    cell = np.unique(stratum[pattern] + 1j * np.concatenate(cells), return_inverse=True)[1]
    # Cells that agree with the same patterns can be one. They have the same sum of a random number for each pattern.
    marks = np.bincount(cell, np.random.default_rng(0).random(len(cells))[pattern])
    agrees = sparse.csc_array((np.ones(len(cell)), (pattern, cell)))[:, np.unique(marks, return_index=True)[1]]
    shares, loglik = sizes / np.bincount(stratum, sizes)[stratum], -np.inf
    chances = (shares / agrees.sum(axis=1)) @ agrees
    for _ in range(_MOST_STEPS):
        found = agrees @ chances
        before, loglik = loglik, sizes @ np.log(found)
        if loglik - before < _GAIN:
            break
        chances *= agrees.T @ (shares / found)
    return np.asarray(found)


def _agreeing(values: Array, counts: Array) -> Array:
    """The numbers of the cells that a pattern may be, with its responses as their digits."""
    strides = np.cumprod(counts) // counts
    cells = np.array([np.maximum(values, 0) @ strides])
    for gap in np.flatnonzero(values < 0):
        cells = np.add.outer(strides[gap] * np.arange(counts[gap]), cells).ravel()
    return cells
