"""Cholesky factors that report failure as NaN."""

import numpy as np

from ..schema import Array


def cholesky_or_nan(matrices: Array) -> Array:
    """The lower factor of each matrix of a stack [..., D, D], or NaN for one that has none."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([cholesky_or_nan(matrix) for matrix in matrices])


def is_positive_definite(matrices: Array) -> bool:
    """Whether every matrix of a stack has a Cholesky factor."""
    return bool(np.isfinite(cholesky_or_nan(matrices)).all())
