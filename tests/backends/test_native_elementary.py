"""The in-line elementary functions, against numpy and scipy."""

import numpy as np
import pytest
from scipy.special import expit

from symem.backends.native import elementary, elementwise
from symem.backends.native.jit import INT, REALS, Builder, compile_function, integer, native_available
from symem.runtime.arrays import special
from symem.runtime.schema import LOG_ZERO


def apply(function, x, lanes=4):
    builder = Builder(REALS, REALS, INT)
    source, target, count = builder.arguments
    with builder.loop(0, count, lanes or 1) as i:
        builder.write(function(builder, builder.read(source, i, lanes)), target, i)
    builder.ret(integer(0))
    padded = np.concatenate([x, np.ones(-len(x) % (lanes or 1))])
    result = np.empty_like(padded)
    compile_function(builder)(padded.ctypes.data, result.ctypes.data, len(padded))
    return result[: len(x)]


def test_machine_code_runs_here():
    assert native_available()


@pytest.mark.parametrize("lanes", [None, 2, 16])
def test_exp_and_log_are_accurate_at_any_width(lanes):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-700, 709.78, 20_000), rng.normal(size=20_000), [-700, 709.78, 1e-20]])
    np.testing.assert_allclose(apply(elementary.exp, x, lanes), np.exp(x), rtol=4e-16)
    y = np.concatenate([np.exp(x), 1 + rng.normal(size=1000) * 1e-9, [5e-324, 1e-310, 1.7e308]])
    np.testing.assert_allclose(apply(elementary.log, y, lanes), np.log(y), rtol=6e-16)


def test_exp_at_its_edges():
    x = [0, -700.001, LOG_ZERO, -np.inf, 709.8, 1e300, np.inf, np.nan]
    np.testing.assert_array_equal(apply(elementary.exp, x), [1, 0, 0, 0, np.inf, np.inf, np.inf, np.nan])


def test_log_at_its_edges():
    x = [1, 0, -0.0, -1e-320, -1, -np.inf, np.inf, np.nan]
    expected = [0, LOG_ZERO, LOG_ZERO, np.nan, np.nan, np.nan, np.inf, np.nan]
    np.testing.assert_array_equal(apply(elementary.log, x), expected)


def test_logistic_softplus_and_sign():
    x = np.concatenate([np.linspace(-699, 699, 5001), np.linspace(-40, 40, 5001), [1e9, -1e9, np.inf, -np.inf, np.nan]])
    np.testing.assert_allclose(apply(elementary.logistic, x), expit(x), rtol=1e-15)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(apply(elementary.softplus, x), np.logaddexp(0, x), rtol=1e-15)
    np.testing.assert_array_equal(apply(elementary.sign, x), np.sign(x))


@pytest.mark.parametrize("name", ["quick_exp", "safe_log", "logistic", "softplus"])
def test_whole_arrays_in_any_layout(name):
    x = np.random.default_rng(0).uniform(0, 30, (7, 13, 41))
    for view in (x, x.T, x.transpose(1, 0, 2), x[::-1, :, ::2], np.broadcast_to(x[0], x.shape), x.astype(int), x[0, 0]):
        before = view.copy()
        np.testing.assert_allclose(getattr(elementwise, name)(view), getattr(special, name)(1.0 * view), rtol=1e-14)
        np.testing.assert_array_equal(view, before)
