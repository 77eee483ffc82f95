"""Elementwise special functions, accurate far into the tails. Outside its domain each gives NaN."""

import math
import re

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..schema import LOG_ZERO, Array

# exp is slow below this, where its result is about to underflow.
EXP_CUTOFF = -700.0
# Above this, one correction to Stirling's formula gives log Γ and its derivatives in full.
STIRLING_FROM = 10_000

# Debye's polynomials for the Bessel function (DLMF 10.41.10), in p², highest power first, with their divisors.
_DEBYE_TERMS = (
    ((-5, 3), 24),
    ((385, -462, 81), 1152),
    ((-425425, 765765, -369603, 30375), 414720),
    ((185910725, -446185740, 349922430, -94121676, 4465125), 39813120),
)
# Every softmax has an exp(0), for which the C library takes a branch that is mispredicted. This is too small to show.
_NOT_QUITE_ZERO = 2.0**-54 * 1.5
_LEGENDRE = np.polynomial.legendre.leggauss(5)
_OWN_EXP = re.search("'current': '(AVX512|X86_V4)", str(np.lib.introspect.opt_func_info("^exp$", "float64")))


def safe_log(x: ArrayLike) -> Array:
    """log x, with `LOG_ZERO` at 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        result = np.log(x)
    return result if result.min(initial=0) > LOG_ZERO else np.maximum(result, LOG_ZERO)


def quick_exp(x: ArrayLike, reuse: bool = False) -> Array:
    """exp x, with exactly 0 below `EXP_CUTOFF`. With `reuse`, it is written over x."""
    result = np.asarray(x) if reuse else np.array(x, float)
    if not _OWN_EXP:  # with AVX-512, numpy does not call the C library
        result += _NOT_QUITE_ZERO
    if result.min(initial=0) >= EXP_CUTOFF:
        return np.exp(result, out=result)
    kept = result >= EXP_CUTOFF
    np.exp(np.maximum(result, EXP_CUTOFF, out=result), out=result)
    result *= kept
    return result


def log_gamma(x: ArrayLike) -> Array:
    """log |Γ(x)|. At a pole 1 / Γ is 0, so this is `-LOG_ZERO`."""
    return np.minimum(scipy.special.gammaln(x), -LOG_ZERO)


def polygamma(order: int, x: ArrayLike) -> Array:
    """Derivative number `order + 1` of log Γ."""
    if order == 0:
        return scipy.special.digamma(x)
    return (-1) ** (order + 1) * math.gamma(order + 1) * scipy.special.zeta(order + 1, x)


@np.errstate(all="ignore")
def log_rising(order: int, a: ArrayLike, d: ArrayLike) -> Array:
    """Derivative number `order` of log Γ(a + d) - log Γ(a). At a pole, a derivative of log Γ counts as 0."""
    a, b = np.asarray(a, float), np.add(a, d)
    high, low = (np.where(x == 0, 0, polygamma(order - 1, x)) if order else log_gamma(x) for x in (b, a))
    if not (a > STIRLING_FROM).any():
        return high - low
    growth = log_growth(a, d)

    def change(power: int) -> Array:
        return np.expm1(-power * growth) / a**power  # b^-power - a^-power

    if order == 0:
        series = (b - 0.5) * growth + d * (np.log(a) - 1) + change(1) / 12
    elif order == 1:
        series = growth - change(1) / 2 - change(2) / 12
    else:
        series = change(order - 1) / (order - 1) + change(order) / 2 + order * change(order + 1) / 12
        series = series * (-1) ** order * math.gamma(order)
    return np.where(np.minimum(a, b) > STIRLING_FROM, series, high - low)


@np.errstate(all="ignore")
def log_growth(a: ArrayLike, d: ArrayLike) -> Array:
    """log(a + d) - log(a)."""
    result = np.log1p(np.divide(d, a))
    finite = np.isfinite(result)
    return result if finite.all() else np.where(finite, result, safe_log(np.add(a, d)) - safe_log(a))


def expm1(x: ArrayLike) -> Array:
    """exp(x) - 1."""
    return np.expm1(x)


def logistic(x: ArrayLike) -> Array:
    """1 / (1 + exp(-x))."""
    if np.size(x) < 1000:
        return scipy.special.expit(x)
    result = np.negative(x, dtype=float)  # numpy's exp is vectorised, and scipy's is not
    with np.errstate(over="ignore"):
        np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


def softplus(x: ArrayLike) -> Array:
    """log(1 + exp(x))."""
    return np.maximum(x, 0.0) + np.log1p(quick_exp(-np.abs(x)))


def log_normal_cdf(x: ArrayLike) -> Array:
    """log Φ(x)."""
    return np.maximum(scipy.special.log_ndtr(x), LOG_ZERO)


@np.errstate(all="ignore")
def log_normal_between(a: ArrayLike, b: ArrayLike) -> Array:
    """log(Φ(b) - Φ(a)). An interval above 0 is mirrored, as only the lower tail keeps its digits."""
    mirror = np.add(a, b) > 0
    near, far = log_normal_cdf(np.where(mirror, np.negative(a), b)), log_normal_cdf(np.where(mirror, np.negative(b), a))
    return near + safe_log(-np.expm1(far - near))


def sign(x: ArrayLike) -> Array:
    """-1, 0 or 1."""
    return np.sign(x)


def floor(x: ArrayLike) -> Array:
    """The largest whole number that is at most x."""
    return np.floor(x)


def larger(a: ArrayLike, b: ArrayLike) -> Array:
    """The larger of two."""
    return np.maximum(a, b)


def smaller(a: ArrayLike, b: ArrayLike) -> Array:
    """The smaller of two."""
    return np.minimum(a, b)


def ranked(n: ArrayLike, *values: ArrayLike) -> Array:
    """The value at position n, once they are sorted."""
    places, *arrays = np.broadcast_arrays(np.clip(n, 0, len(values) - 1), *values)
    return np.take_along_axis(np.sort(arrays, axis=0), places[None].astype(int), axis=0)[0]


@np.errstate(all="ignore")
def log_bessel_i(order: ArrayLike, x: ArrayLike) -> Array:
    """The log of the modified Bessel function of the first kind."""
    order, x = np.asarray(order, float), np.asarray(x, float)
    if order.ndim == 0 and order == 0:
        return np.log(scipy.special.i0e(x)) + np.abs(x)
    scaled = scipy.special.ive(order, x)
    result = np.asarray(safe_log(scaled) + np.abs(x))
    # Even the scaled function underflows at a large order, and scipy gives NaN at a large x.
    lost = ~(scaled > 1e-280) & (x > 0) & (order >= 0)
    if lost.any():
        order, x = (np.broadcast_to(value, lost.shape)[lost] for value in (order, x))
        series = order * np.log(x / 2) - log_gamma(order + 1) + np.log(scipy.special.hyp0f1(order + 1, x * x / 4))
        result[lost] = np.where(np.hypot(order, x) > 200, _debye_log_bessel(order, x), series)
    return result


def _debye_log_bessel(order: Array, x: Array) -> Array:
    radius = np.hypot(order, x)
    correction = sum(
        np.polyval(coefficients, (order / radius) ** 2) / (divisor * radius**power)
        for power, (coefficients, divisor) in enumerate(_DEBYE_TERMS, start=1)
    )
    return radius - order * np.arcsinh(order / x) - np.log(2 * np.pi * radius) / 2 + np.log1p(correction)


@np.errstate(all="ignore")
def falling_root(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """The root at which aθ² + bθ + c goes from + to -."""
    # Dividing by a power of two is exact, and keeps the squares in range.
    _, exponent = np.frexp(np.maximum(np.abs(b), np.sqrt(np.abs(a)) * np.sqrt(np.abs(c))))
    a, b, c = (np.ldexp(np.asarray(value, float), -exponent) for value in (a, b, c))
    root = np.sqrt(b * b - 4 * a * c)
    return np.where(b < 0, 2 * c / (root - b), -(b + root) / (2 * a))


def normal_excess(a: ArrayLike) -> Array:
    """E[z - a | z > a] for a standard normal z."""
    return _normal_tail_moments(a)[0]


def normal_tail_variance(a: ArrayLike) -> Array:
    """Var[z | z > a] for a standard normal z."""
    return _normal_tail_moments(a)[1]


@np.errstate(all="ignore")
def _normal_tail_moments(a: ArrayLike) -> tuple[Array, Array]:
    a = np.asarray(a, float)
    hazard = math.sqrt(2 / math.pi) / scipy.special.erfcx(a / math.sqrt(2))
    excess = np.asarray(hazard - a)
    variance = np.asarray(1 - hazard * excess)
    far = a > 5
    if far.any():
        # Both differences cancel out here. Laplace's continued fraction, 1 / (a + 2 / (a + 3 / …)), has none.
        bound, rest = a[far], np.zeros(1)
        for depth in range(32, 1, -1):
            rest = depth / (bound + rest)
        excess[far] = 1 / (bound + rest)
        variance[far] = excess[far] * (rest - excess[far])
    return excess, variance


def normal_mean_between(a: ArrayLike, b: ArrayLike) -> Array:
    """E[z | a < z < b] for a standard normal z."""
    return _normal_moments_between(a, b)[0]


def normal_variance_between(a: ArrayLike, b: ArrayLike) -> Array:
    """Var[z | a < z < b] for a standard normal z."""
    return _normal_moments_between(a, b)[1]


@np.errstate(all="ignore")
def _normal_moments_between(a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
    """The tail beyond the nearer end, less the tail beyond the further. Where those nearly cancel, by quadrature."""
    a, b = np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float))
    side = np.where(a + b < 0, -1.0, 1.0)
    near, far = np.minimum(side * a, side * b), np.maximum(side * a, side * b)
    (excess, spread), (far_excess, far_spread) = _normal_tail_moments(near), _normal_tail_moments(far)
    hazard = np.where(near > 0, near + excess, math.sqrt(2 / math.pi) / scipy.special.erfcx(near / math.sqrt(2)))
    log_share = scipy.special.log_ndtr(-far) - scipy.special.log_ndtr(-near)
    odds, gap = 1 / np.expm1(-log_share), np.where(near > 0, far - near - excess, far - hazard) + far_excess
    mean = np.array(hazard - odds * gap)
    variance = np.array(spread + odds * (spread - far_spread) - odds * (1 + odds) * gap**2)
    if (narrow := log_share > -0.05).any():
        middle, half = (far + near)[narrow] / 2, (far - near)[narrow] / 2
        steps = _LEGENDRE[0][:, None] * half
        weights = _LEGENDRE[1][:, None] * np.exp(-steps * (middle + steps / 2))
        shift = np.average(steps, 0, weights)
        mean[narrow], variance[narrow] = middle + shift, np.average((steps - shift) ** 2, 0, weights)
    return side * mean, variance


@np.errstate(all="ignore")
def exponential_head_mean(rate: ArrayLike) -> Array:
    """E[x | x < 1] for an exponential x with this rate."""
    rate = np.asarray(rate, float)
    series = 0.5 - rate * np.polyval((1 / 47900160, -1 / 1209600, 1 / 30240, -1 / 720, 1 / 12), rate * rate)
    return np.where(np.abs(rate) < 0.2, series, 1 / rate - 1 / np.expm1(rate))
