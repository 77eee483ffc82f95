import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import betaln, gammaln

from symem.runtime.schema import LOG_ZERO
from symem.runtime.solvers.tails import log_tail

pytestmark = pytest.mark.filterwarnings("error")

INF = np.inf
SCALES = 2.0 ** np.array([-40, 0, 30])[:, None, None]
CHANCES = np.array([1e-30, 1e-6, 0.03, 0.4])


def gamma(x, shape, rate):
    return shape * np.log(rate) + (shape - 1) * np.log(x) - rate * x - gammaln(shape)


def inverse_gamma(x, shape, scale):
    return shape * np.log(scale) - (shape + 1) * np.log(x) - scale / x - gammaln(shape)


def beta(x, a, b):
    return (a - 1) * np.log(x) + (b - 1) * np.log(1 - x) - betaln(a, b)


def student(x, df, centre, scale):
    return -(df + 1) / 2 * np.log1p(((x - centre) / scale) ** 2 / df) - betaln(df / 2, 0.5) - np.log(scale * df**0.5)


def normal(x, centre, scale):
    return -(((x - centre) / scale) ** 2) / 2 - np.log(scale * np.sqrt(2 * np.pi))


def weibull(x, shape, scale):
    return np.log(shape / scale) + (shape - 1) * np.log(x / scale) - (x / scale) ** shape


def pareto(x, power, least):
    return np.log(power) + power * np.log(least) - (power + 1) * np.log(x)


def laplace(x, centre, scale):
    return -np.abs(x - centre) / scale - np.log(2 * scale)


def column(*values):
    return np.array(values, float)[:, None]


@pytest.mark.parametrize(
    ("density", "arguments", "peer"),
    [
        (gamma, (column(0.3, 1, 7, 5e3), SCALES), lambda shape, rate: stats.gamma(shape, scale=1 / rate)),
        (inverse_gamma, (column(0.5, 3, 200), SCALES), lambda shape, scale: stats.invgamma(shape, scale=scale)),
        (beta, (column(0.5, 2, 3e3, 5), column(9, 8, 2e3, 400)), stats.beta),
        (student, (column(0.7, 1, 4, 300), 50 * SCALES, SCALES), stats.t),
        (normal, (column(0, -1e4) * SCALES, SCALES), stats.norm),
        (weibull, (column(0.4, 2, 60), SCALES), lambda shape, scale: stats.weibull_min(shape, scale=scale)),
        (pareto, (column(0.5, 2, 40), SCALES), lambda power, least: stats.pareto(power, scale=least)),
        (laplace, (3 * SCALES, SCALES), stats.laplace),
    ],
)
def test_matches_scipy_at_any_scale_in_both_tails(density, arguments, peer):
    truth = peer(*arguments)
    bounds = np.concatenate([truth.ppf(CHANCES), truth.isf(CHANCES)], axis=-1)
    with np.errstate(all="ignore"):
        sides = {True: truth.logsf(bounds), False: truth.logcdf(bounds)}
    for upper, expected in sides.items():
        result = log_tail(density, *truth.support(), upper, bounds, *arguments)
        assert_allclose(result, np.maximum(expected, LOG_ZERO), rtol=0, atol=2e-9 if density is laplace else 2e-10)


def test_mass_that_lies_beyond_the_last_float():
    assert_allclose(
        log_tail(beta, 0, 1, True, [0, 0.4], 0.01, 0.05), stats.beta.logsf([0, 0.4], 0.01, 0.05), atol=1e-10
    )
    assert_allclose(log_tail(gamma, 0, INF, False, 2, 0.002, 1), stats.gamma.logcdf(2, 0.002), atol=1e-10)
    assert_allclose(log_tail(pareto, 1, INF, True, 5, 0.003, 1), -0.003 * np.log(5), atol=1e-10)


def test_where_the_probability_underflows():
    bounds = np.array([50, 1e3, 1e6, 1e9])
    assert_allclose(log_tail(normal, -INF, INF, True, bounds, 0, 1), stats.norm.logsf(bounds), rtol=1e-12)
    assert_allclose(log_tail(gamma, 0, INF, True, bounds, 2, 1), np.log1p(bounds) - bounds, rtol=1e-12)


def test_empty_whole_and_undefined():
    assert_allclose(log_tail(beta, 0, 1, True, [-1, 0, 1, 2], 2, 3), [0, 0, LOG_ZERO, LOG_ZERO], atol=1e-12)
    assert log_tail(beta, 0, 1, True, 1, 2, 3, orders=(0,)) == 0
    for orders in [(), (1,)]:
        result = log_tail(gamma, 0, INF, True, [1, 1, np.nan, 1], 2, [np.nan, -1, 1, 1], orders=orders)
        assert_array_equal(np.isnan(result), [True, True, True, False])
        assert np.isnan(log_tail(gamma, 0, INF, True, 1, 2, -1, orders=orders))


def test_no_number_where_there_is_no_answer():
    assert np.isnan(log_tail(lambda x: -np.log(x), 0, INF, True, 1))
    assert np.isnan(log_tail(normal, -INF, INF, True, [-3, 1], 3, 1e-17)).all()


def gamma_tail(x, shape, rate):
    return mp.gammainc(shape, rate * x, mp.inf, regularized=True)


def student_tail(x, df, centre, scale):
    return mp.betainc(df / 2, 0.5, 0, df / (df + ((x - centre) / scale) ** 2), regularized=True) / 2


@pytest.mark.parametrize("orders", [(0,), (1,), (0, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize(
    ("density", "support", "tail", "bound", "arguments"),
    [
        (gamma, (0, INF), gamma_tail, 3e7, (0.2, 1e-7)),
        (gamma, (0, INF), gamma_tail, 0.5, (500, 1e3)),
        (gamma, (0, INF), gamma_tail, 2e3, (3, 1)),
        (student, (-INF, INF), student_tail, 3e-6, (4, 0, 1e-6)),
        (student, (-INF, INF), student_tail, 1e4 + 1, (40, 1e4, 0.5)),
        (normal, (-INF, INF), lambda x, centre, scale: mp.ncdf((centre - x) / scale), 1e8, (1e-9, 1e6)),
        (beta, (0, 1), lambda x, a, b: mp.betainc(a, b, x, 1, regularized=True), 0.6, (2, 0.1)),
    ],
)
def test_derivatives(density, support, tail, bound, arguments, orders):
    with mp.workdps(30):
        counts = [orders.count(position) for position in range(len(arguments))]
        expected = float(mp.diff(lambda *values: mp.log(tail(bound, *values)), arguments, counts))
    result = log_tail(density, *support, True, bound, *arguments, orders=orders)
    assert_allclose(result, expected, rtol=1e-7 if len(orders) == 1 else 1e-5)
