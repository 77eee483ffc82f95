import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from symem.algebra.functions import Special
from symem.runtime.arrays import incomplete, special
from symem.runtime.schema import LOG_ZERO

pytestmark = pytest.mark.filterwarnings("error")

WIDE = [-1e3, -40, -3, -0.19, -1e-9, 1e-9, 0.19, 0.21, 1, 4.99, 5.01, 8, 40, 1e3, 1e8]
POSITIVE = [1e-9, 0.3, 1.5, 7, 1e3, 1e12]


def hazard(a):
    return mp.npdf(a) / mp.ncdf(-a)


def exactly(function, points):
    with mp.workdps(80):
        return [float(function(mp.mpf(point))) for point in points]


def test_every_symbolic_function_can_be_evaluated():
    functions = [leaf for function in Special.__subclasses__() for leaf in function.__subclasses__() or [function]]
    assert {function.runtime for function in functions} <= vars(special).keys() | vars(incomplete).keys()


@pytest.mark.parametrize(
    ("function", "truth", "points"),
    [
        (special.log_gamma, mp.loggamma, POSITIVE),
        (special.logistic, lambda x: 1 / (1 + mp.exp(-x)), WIDE),
        (special.softplus, lambda x: mp.log1p(mp.exp(x)), WIDE),
        (special.log_normal_cdf, lambda x: mp.log(mp.ncdf(x)), WIDE),
        (special.sign, mp.sign, WIDE),
        (special.normal_excess, lambda a: hazard(a) - a, WIDE),
        (special.normal_tail_variance, lambda a: 1 - hazard(a) * (hazard(a) - a), WIDE),
        (special.exponential_head_mean, lambda rate: 1 / rate - 1 / mp.expm1(rate), WIDE),
    ],
)
def test_matches_high_precision(function, truth, points):
    expected = exactly(truth, points)
    assert_allclose(function(np.array(points)), expected, rtol=1e-12)
    assert_allclose([function(point) for point in points], expected, rtol=1e-12)
    assert np.isnan(function(np.nan))


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_polygamma(order):
    assert_allclose(special.polygamma(order, POSITIVE), exactly(lambda x: mp.psi(order, x), POSITIVE), rtol=1e-13)


@pytest.mark.parametrize("order", [0, 1, 2.5, 150, 250, 2000])
def test_log_bessel_where_the_function_overflows_or_underflows(order):
    points = [1e-200, 1e-3, 1, 10, 800, 1e12]
    expected = exactly(lambda x: mp.log(mp.besseli(order, x)), points)
    assert_allclose(special.log_bessel_i(order, points), expected, rtol=1e-13, atol=1e-15)
    assert special.log_bessel_i(order, 0) == (LOG_ZERO if order else 0)


@pytest.mark.parametrize(
    ("a", "b", "c", "root"),
    [(-1, 0, 4, 2), (1, -3, 2, 1), (0, -2, 3, 1.5), (-1, -1e9, 1, 1e-9), (-1, 1e9, 1, 1e9), (-1, -1, 0, 0)],
)
@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_falling_root(a, b, c, root, scale):
    assert_allclose(special.falling_root(a * scale, b * scale, c * scale), root, rtol=1e-14)


def test_logs_of_zero_are_finite():
    assert_array_equal(special.safe_log([0, 1, -1, np.nan]), [LOG_ZERO, 0, np.nan, np.nan])
    assert -special.log_gamma(0) == LOG_ZERO


def test_quick_exp():
    points = np.array([LOG_ZERO, -np.inf, -701, -699, 1, np.nan])
    assert_array_equal(special.quick_exp(points), [0, 0, 0, *np.exp(points[3:])])
    assert special.quick_exp(-800) == 0
