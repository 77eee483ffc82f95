"""Whether quantile residuals look like independent standard normals, as they do under the right model."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from ...runtime.data.dataset import Dataset
from ...runtime.schema import Array
from ..resampling import member_units

LAGS = 10


def autocorrelations(data: Dataset, residuals: Array, lags: int = LAGS) -> tuple[Array, Array]:
    """At each lag from 1 that has pairs: the correlation, and its variance if the residuals [row] are independent.

    A pair lies in one sequence, or else in one unit. Independent rows are taken in order, unless they have weights.
    With m pairs among n residuals the variance is m / (n (n + 2)), as Ljung and Box have it for one sequence.
    """
    weights = np.where(np.isfinite(residuals), data.weights[data.schema.rows], 0.0)
    if data.unit_starts is None and not np.isin(weights, (0, 1)).all():
        return np.zeros(0), np.zeros(0)
    run = np.zeros(len(weights)) if data.unit_starts is None else member_units(data)[data.schema.rows]
    run = run if data.first is None else np.cumsum(data.first)
    values, n = np.where(weights > 0, residuals, 0.0), weights.sum()
    centred, found = values - values @ weights / n, []
    for lag in range(1, min(lags, int(n) // 4) + 1):
        pairs = np.minimum(weights[lag:], weights[:-lag]) * (run[lag:] == run[:-lag])
        if not pairs.any():
            break
        found.append((pairs @ (centred[lag:] * centred[:-lag]) / (weights @ centred**2), pairs.sum() / (n * (n + 2))))
    correlations, variances = np.reshape(found, (-1, 2)).T
    return correlations, variances


def residual_summary(data: Dataset, residuals: Array, is_continuous: bool) -> dict[str, Any] | None:
    """The moments of residuals [row], and the tests of Jarque and Bera and of Ljung and Box. None if they are all one.

    Those of counts and censored cells stand at the middle of a jump, so are not normal, and are not tested for that.
    """
    known = np.isfinite(residuals) & (data.weights[data.schema.rows] > 0)
    values, weights = residuals[known], data.weights[data.schema.rows][known]
    if not known.any() or not np.ptp(values):
        return None
    n, mean = float(weights.sum()), float(np.average(values, weights=weights))
    second, third, fourth = (float(np.average((values - mean) ** power, weights=weights)) for power in (2, 3, 4))
    skewness, kurtosis = third / second**1.5, fourth / second**2
    jarque_bera = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    correlations, variances = autocorrelations(data, residuals)
    ljung_box = float((correlations**2 / variances).sum())
    return {
        "n": n,
        "mean": mean,
        "sd": second**0.5,
        "skewness": skewness,
        "kurtosis": kurtosis,
        "jarque_bera": jarque_bera if is_continuous else None,
        "normality_p": float(chdtrc(2, jarque_bera)) if is_continuous else None,
        "autocorrelation": correlations.tolist(),
        "ljung_box": ljung_box if len(correlations) else None,
        "autocorrelation_p": float(chdtrc(len(correlations), ljung_box)) if len(correlations) else None,
    }
