"""Quadrature under default settings, against fine grids and closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import symem


def parse(text):
    return symem.parse(text.replace("; ", "\n"))


INTERCEPTS = """dim N, G; input g[N] : G; param a : real; param t : positive
latent u[j in G] ~ {}; observed y[i in N] ~ Bernoulli(logistic(a + u[g[i]]))"""
RNG = np.random.default_rng(0)
GROUP = np.repeat(np.arange(40), 4)
BITS = 1 * (RNG.logistic(size=160) < 7 * RNG.normal(size=40)[GROUP])
V, STEP = np.linspace(-22, 22, 20_001, retstep=True)
U, LOG_STEP = np.sinh(V), np.log(np.cosh(V) * STEP)


def intercepts_loglik(a, log_prior):
    ones = np.bincount(GROUP, BITS)[:, None]
    terms = ones * special.log_expit(a + U) + (4 - ones) * special.log_expit(-a - U) + log_prior + LOG_STEP
    return special.logsumexp(terms, axis=1).sum()


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_wide_intercepts_reach_the_true_maximum(backend):
    fit = parse(INTERCEPTS.format("Normal(0, t)")).fit({"g": GROUP, "y": BITS}, backend=backend)
    a, t = fit.params["a"], fit.params["t"]
    at = [
        intercepts_loglik(a + da, stats.norm.logpdf(U, 0, t + dt)) for da, dt in [(0, 0), (0.1, 0), (0, 0.2), (0, -0.2)]
    ]
    assert fit.loglik == pytest.approx(at[0], abs=1e-3) and at[0] == max(at)
    assert fit.converged and not fit.warnings and np.diff(fit.trace).min() > -1e-6
    new = fit.predict({"g": [99], "y": [np.nan]}, by_row=True)
    expected = np.exp(stats.norm.logpdf(U, 0, t) + LOG_STEP) @ special.expit(a + U)
    assert np.ravel(new["y_imputed"])[0] == pytest.approx(expected, abs=1e-4)


def test_a_heavy_tail_is_right_at_given_values_and_set_nodes_warn():
    model, options = parse(INTERCEPTS.format("StudentT(1, 0, t)")), {"init": {"a": 0.3, "t": 4}, "max_iter": 0}
    fit = model.fit({"g": GROUP, "y": BITS}, identify=False, **options)
    assert fit.loglik == pytest.approx(intercepts_loglik(0.3, stats.cauchy.logpdf(U, 0, 4)), abs=1e-3)
    coarse = model.fit({"g": GROUP, "y": BITS}, identify=False, nodes=21, **options)
    assert ["quadrature" in [w["code"] for w in one.warnings] for one in (fit, coarse)] == [False, True]


def test_both_modes_count_in_a_streamed_fit(tmp_path):
    y = stats.skewnorm.rvs(4, size=50, random_state=1)
    np.savetxt(tmp_path / "y.csv", y, header="y", comments="")
    model = parse(
        "dim N; param b : real; latent u[i in N] ~ Normal(0, 1); observed y[i in N] ~ Normal(b * abs(u[i]), 0.25)"
    )
    fit = model.fit(tmp_path / "y.csv", stream=True, init={"b": 1}, identify=False)
    b = fit.params["b"]
    assert fit.loglik == pytest.approx(stats.skewnorm.logpdf(y, 4 * b, 0, np.hypot(b, 0.25)).sum(), abs=1e-3)


def test_two_dimensions_with_mirror_modes():
    y = np.array([0.4, 1.5, 3.0, -2.0])
    model = parse(
        "dim N; dim D = 2; param s : positive; latent u[i in N, d in D] ~ Normal(0, 1)\n"
        "observed y[i in N] ~ Normal(u[i, 0] * u[i, 1], s)"
    )
    fit = model.fit({"y": y}, init={"s": 0.3}, max_iter=0, identify=False)
    terms = stats.norm.logpdf(y[:, None], 0, np.hypot(U, 0.3)) + stats.norm.logpdf(U) + LOG_STEP
    assert fit.loglik == pytest.approx(special.logsumexp(terms, axis=1).sum(), abs=1e-3)


@pytest.mark.parametrize(("law", "more"), [("Normal(0, t)", {}), ("Normal(m, t); param m : real", {"m": 0.1})])
def test_the_error_of_quadrature_is_no_ridge_and_hides_none(law, more):
    model = parse(INTERCEPTS.format(law))
    init = {"a": 0.3, "t": 12} | more
    fit = model.fit({"g": GROUP, "y": BITS}, init=init, max_iter=0, nodes=5)
    codes = {warning["code"] for warning in fit.warnings}
    assert fit.n_params == 2 and ("not_identifiable" in codes) == bool(more)
