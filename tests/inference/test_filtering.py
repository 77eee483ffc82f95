"""Residuals, filtered states and forecasts, against dense normal algebra, enumeration and numerical integration."""

import warnings
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import symem
from symem.inference import jointly_normal
from symem.inference.filtering import filter as filtering

RNG = np.random.default_rng(5)
A, START = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([0.6, 0.4])
CHAIN = """dim K = 2
param start[K], A[K, K] : simplex
latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])
"""


def fit_at(text, data, **params):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return symem.parse(text).fit(data, init=params, max_iter=0, identify=False, backend="numpy")


def conditioned(mean, covariance, y, target, given):
    """The mean and sd of one entry of a normal vector, given those of some others that are not missing."""
    given = [n for n in given if not np.isnan(y[n])]
    slopes = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given, target])
    variance = covariance[target, target] - slopes @ covariance[given, target]
    return mean[target] + slopes @ (y[given] - mean[given]), np.sqrt(variance)


def innovations(mean, covariance, y, width=1):
    moments = np.array([conditioned(mean, covariance, y, n, range(n - n % width)) for n in range(len(y))])
    return (y - moments[:, 0]) / moments[:, 1]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that the filter's state crosses from one block of rows to the next."""
    monkeypatch.setattr(filtering, "_BLOCK_NUMBERS", 600)


def test_a_chain_of_counts_in_several_sequences(monkeypatch):
    monkeypatch.setattr(filtering, "_BLOCK_NUMBERS", 12)
    text = "dim T by who\nparam rate[K] : positive\nobserved y[t in T] ~ Poisson(rate[z[t]])\n" + CHAIN
    data = {"who": list("babababb"), "y": np.array([0, 3, np.nan, 9, 2, 7, 11, 1])}
    rate, counts = np.array([2.0, 8.0]), np.arange(80)[:, None]
    fit = fit_at(text, data, start=START, A=A, rate=rate)
    table, future = fit.predict(data, residuals=True, filtered=True), fit.predict(data, ahead=2)
    assert list(future["who"]) == list("bbaa")
    for n, who in enumerate("ba"):
        belief = START
        for row in np.flatnonzero(np.array(data["who"]) == who):
            y = data["y"][row]
            middle = belief @ (stats.poisson.cdf(y, rate) - stats.poisson.pmf(y, rate) / 2)
            assert_allclose(table["y_residual"][row], stats.norm.ppf(middle))
            belief = belief * np.nan_to_num(stats.poisson.pmf(y, rate), nan=1)
            belief = belief / belief.sum()
            assert_allclose(table["z_filtered_prob_1"][row], belief[1])
            belief = belief @ A
        for line in (2 * n, 2 * n + 1):
            law = stats.rv_discrete(values=(counts[:, 0], stats.poisson.pmf(counts, rate) @ belief))
            found = [future[key][line] for key in ("y_mean", "y_sd", "y_lower", "y_upper", "z_prob_0")]
            assert_allclose(found, [law.mean(), law.std(), *law.interval(0.95), belief[0]])
            belief = belief @ A
    smoothed = np.c_[table["z_prob_0"], table["z_prob_1"]]
    assert_allclose(table["y_fitted"], smoothed @ rate)
    variance = smoothed[2] @ (rate + rate**2) - (smoothed[2] @ rate) ** 2
    assert_allclose(table["y_imputed_sd"], np.sqrt(variance) * np.isnan(data["y"]))


def test_a_state_space_with_a_gap():
    text = """dim T
    param q, r : positive
    latent x[t in T] ~ Normal(0, 1000) if first(t) else Normal(x[t-1], q)
    observed y[t in T] ~ Normal(x[t], r)"""
    y = np.array([0.3, 1.2, np.nan, 0.4, 2.5, np.nan, np.nan])
    state = 1e6 + 0.25 * np.minimum.outer(np.arange(7), np.arange(7))
    covariance, zeros = state + 0.49 * np.eye(7), np.zeros(14)
    fit = fit_at(text, {"y": y}, q=0.5, r=0.7)
    table, future = fit.predict({"y": y}, residuals=True, filtered=True), fit.predict({"y": y[:6]}, ahead=2)
    assert_allclose(table["y_residual"], innovations(zeros, covariance, y), atol=1e-5)
    both = np.block([[covariance, state], [state, state]])
    filtered = [conditioned(zeros, both, y, 7 + t, range(t + 1)) for t in range(7)]
    assert_allclose(np.c_[table["x_filtered_mean"], table["x_filtered_sd"]], filtered, atol=1e-5)
    mean, sd = np.transpose([conditioned(zeros, covariance, y, t, range(5)) for t in (5, 6)])
    found = [future[key] for key in ("y_mean", "y_sd", "y_upper")]
    assert_allclose(found, [mean, sd, stats.norm.ppf(0.975, mean, sd)], atol=1e-5)
    assert_allclose(table["y_imputed_sd"][5:], sd, atol=1e-5)


def test_nested_groups_with_a_slope_and_a_vector_with_gaps():
    text = """dim N, C, S, D
    dim Q = 2
    input c[N] : C
    input s[C] : S
    input x[N] : real
    param G[Q, Q], R[D, D] : covariance
    param m[D] : real
    latent v[k in S] ~ Normal(0, 2)
    latent b[k in C, Q] ~ MultivariateNormal([v[s[k]], 0], G)
    observed y[i in N, D] ~ MultivariateNormal(m + b[c[i]] @ [1, x[i]], R)"""
    c, x, y = np.array([0, 0, 0, 1, 1, 2, 2, 3]), RNG.normal(size=8), RNG.normal(size=(8, 2))
    y[1, 0] = y[4, 1] = np.nan
    G, R, data = (
        np.array([[1, 0.3], [0.3, 0.5]]),
        np.array([[0.4, 0.2], [0.2, 0.9]]),
        {"c": c, "s": c // 2, "x": x, "y": y},
    )
    Z = np.c_[np.ones(8), x]
    shared = (Z @ G @ Z.T) * np.equal.outer(c, c) + 4 * np.equal.outer(c // 2, c // 2)
    covariance = np.kron(shared, np.ones((2, 2))) + np.kron(np.eye(8), R)
    found = fit_at(text, data, G=G, R=R, m=[1, -1]).residuals(data)["y"]
    assert_allclose(found.residual.ravel(), innovations(np.tile([1, -1], 8), covariance, y.ravel(), width=2))
    assert_allclose(found.observed, y)


def test_a_flat_prior_gives_recursive_residuals():
    text = """dim N, G
    input g[N] : G
    input x[N] : real
    param s : positive
    latent a ~ Flat()
    latent b ~ Flat()
    latent u[k in G] ~ Normal(0, 1)
    observed y[i in N] ~ Normal(a + b * x[i] + u[g[i]], s)"""
    g, x, y = np.arange(6) // 2, RNG.normal(size=6), RNG.normal(size=6)
    data, covariance = {"g": g, "x": 2000 + x, "y": y}, 1e8 * (1 + np.outer(x, x)) + np.equal.outer(g, g) + np.eye(6)
    found = fit_at(text, data, s=1).residuals(data)["y"].residual
    assert_allclose(found, [np.nan, np.nan, *innovations(np.zeros(6), covariance, y)[2:]], atol=1e-5)


@pytest.mark.parametrize("top", ["Normal(0, 2)", "Flat()"])
def test_a_forecast_is_given_the_later_sequences_of_its_unit(top):
    text = f"""dim T by g
    dim G
    input g[T] : G
    param s : positive
    latent a ~ {top}
    latent u[k in G] ~ Normal(a, 1)
    observed y[t in T] ~ Normal(u[g[t]], s)"""
    g, y = np.array([0, 1, 1, 1, 2, 2, 0, 2]), np.array([np.nan, 1.0, 2.0, np.nan, -1.0, 0.5, np.nan, np.nan])
    covariance = (1e8 if top == "Flat()" else 4) + np.equal.outer(g, g) + np.eye(8)
    future = fit_at(text, {"g": g, "y": y}, s=1).predict({"g": g, "y": y}, ahead=1)
    expected = [conditioned(np.zeros(8), covariance, y, row, range(8)) for row in (0, 3, 7)]
    assert_allclose(np.c_[future["y_mean"], future["y_sd"]], expected, atol=1e-5)


def test_three_levels_by_quadrature():
    text = """dim T by g
    dim G, S
    input g[T] : G
    input s[G] : S
    param m : real
    latent v[k in S] ~ Normal(0, 1)
    latent u[k in G] ~ Normal(v[s[k]], 0.7)
    observed y[t in T] ~ Bernoulli(logistic(m + u[g[t]]))"""
    data = {"g": [0, 0, 1, 1], "s": [0] * 4, "y": [1, 0, 1, 1]}
    x, w = np.polynomial.hermite_e.hermegauss(40)
    p, w = 1 / (1 + np.exp(-0.3 - x[:, None] - 0.7 * x)), w / w.sum()
    likelihood, onward = (w @ ((p**n * (1 - p)) @ w * (p**2 @ w)) for n in (1, 2))
    fit = fit_at(text, data, m=0.3)
    assert_allclose(
        [fit.loglik, fit.predict(data, ahead=1)["y_mean"][0]], [np.log(likelihood), onward / likelihood], rtol=1e-5
    )


def test_censored_counts_with_a_frailty_by_quadrature():
    text = """dim N, G
    input g[N] : G
    param a : positive
    latent u[k in G] ~ Gamma(a, a)
    observed y[i in N] ~ Poisson(3 * u[g[i]]) censored right if y[i] >= 6"""
    data = {"g": [0, 1, 0, 1, 0, 0], "y": np.array([1, 6, 0, 4, 6, 2])}

    def mass(y, u):
        return stats.poisson.sf(5, 3 * u) if y == 6 else stats.poisson.pmf(y, 3 * u)

    u, expected = np.linspace(0, 25, 20_001), []
    for row, y in enumerate(data["y"]):
        earlier = [mass(data["y"][n], u) for n in range(row) if data["g"][n] == data["g"][row]]
        weight = stats.gamma.pdf(u, 2, scale=0.5) * np.prod(earlier, axis=0)
        middle = stats.poisson.cdf(y - 1, 3 * u) + mass(y, u) / 2
        expected.append(stats.norm.ppf(integrate.simpson(weight * middle) / integrate.simpson(weight)))
    assert_allclose(fit_at(text, data, a=2).residuals(data)["y"].residual, expected, atol=1e-5)


def test_a_mixture_with_a_density_a_point_mass_and_a_parent():
    text = """density Lomax(x : nonnegative | shape, scale : positive) = shape / scale * (1 + x / scale)^(-shape - 1)
    dim N
    param p : probability
    latent z[i in N] ~ Bernoulli(p)
    observed x[i in N] ~ Normal(2 * z[i], 1)
    observed y[i in N] ~ Lomax(3, exp(x[i] / 50)) if z[i] else Delta(0)"""
    x, y = np.array([-0.5, 1.0, 2.5, 60.0]), np.array([0.0, 0.0, 1.5, 0.2])
    found = fit_at(text, {"x": x, "y": y}, p=0.4).residuals({"x": x, "y": y})
    above = np.logaddexp(np.log(0.6) + stats.norm.logsf(x), np.log(0.4) + stats.norm.logsf(x - 2))
    assert_allclose(stats.norm.logsf(found["x"].residual), above)
    share = 1 / (1 + 1.5 * np.exp(2 - 2 * x))
    middle = np.where(y == 0, (1 - share) / 2, 1 - share * stats.lomax.sf(y, 3, scale=np.exp(x / 50)))
    assert_allclose(found["y"].residual, stats.norm.ppf(middle))


def test_a_switching_autoregression_has_exact_moments():
    text = """dim T
    input x[T] : real
    param a[K], b[K] : real
    observed y[t in T] ~ Normal(0, 3) if first(t) else Normal(a[z[t]] * x[t] + b[z[t]] * y[t-1], 0.5)
    """
    a, b = np.array([1.0, -1.0]), np.array([0.9, 0.2])
    x, y = RNG.normal(size=6), np.array([0.5, 1.0, -0.3, np.nan, np.nan, np.nan])
    past = {"x": x[:3], "y": y[:3]}
    fit = fit_at(text + CHAIN, past, start=START, A=A, a=a, b=b)
    weights, means, variances = [], [], []
    for z in map(np.array, product(range(2), repeat=6)):
        density = stats.norm.pdf(y[1:3], a[z[1:3]] * x[1:3] + b[z[1:3]] * y[:2], 0.5).prod()
        mean, variance = y[2], 0.0
        for t in (3, 4, 5):
            mean, variance = a[z[t]] * x[t] + b[z[t]] * mean, b[z[t]] ** 2 * variance + 0.25
        weights.append(START[z[0]] * A[z[:-1], z[1:]].prod() * density)
        means.append(mean)
        variances.append(variance)
    weights, means = np.array(weights) / sum(weights), np.array(means)
    future = fit.predict({"x": x, "y": y}, ahead=3)
    assert_allclose(future["y_mean"][2], weights @ means)
    assert_allclose(future["y_sd"][2] ** 2, weights @ (variances + means**2) - (weights @ means) ** 2)
    assert_allclose(weights @ stats.norm.cdf(future["y_upper"][2], means, np.sqrt(variances)), 0.975, atol=0.002)
    with pytest.raises(symem.DataError, match="needs the future values of 'x'"):
        fit.predict(past, ahead=1)
    with pytest.raises(symem.DataError, match="row 2: missing.*only the future can be blank"):
        fit.predict({"x": x, "y": np.where(np.arange(6) == 1, np.nan, y)}, ahead=1)


@pytest.mark.parametrize("width", [1, 2])
def test_crossed_normal_groups_have_residuals_in_the_order_of_the_input(width, monkeypatch):
    monkeypatch.setattr(jointly_normal, "_BLOCK_CELLS", 5)
    text = """dim N, A, B, J
    input a[N] : A
    input b[N] : B
    input x[N] : real
    param R[J, J] : covariance
    latent slope ~ Flat()
    latent centre ~ Flat()
    latent u[k in A] ~ Normal(centre, 2)
    latent v[k in B, J] ~ Normal(1, 1)
    observed y[i in N, J] ~ MultivariateNormal(u[a[i]] + v[b[i]] + slope * x[i], R)"""
    rng, R = np.random.default_rng(0), np.array([[1.0, 0.4], [0.4, 2.0]])[:width, :width]
    (a, b), y = rng.integers(3, size=(2, 14)), rng.normal(size=(14, width))
    x, y[4, 0] = np.r_[1, 1, 1, rng.normal(size=11)], np.nan
    data, wide = {"a": a, "b": b, "x": x, "y": y}, 4 * np.equal.outer(a, a) + 1e8 * (1 + np.outer(x, x))
    covariance = np.kron(wide, np.ones_like(R)) + np.kron(np.equal.outer(b, b), np.eye(width)) + np.kron(np.eye(14), R)
    cells = range(y.size)
    mean, sd = np.transpose(
        [conditioned(np.ones(y.size), covariance, y.ravel(), n, cells[: n - n % width]) for n in cells]
    )
    fit = fit_at(text, data, R=R)
    expected = np.where(sd < 100, (y.ravel() - mean) / sd, np.nan)
    assert_allclose(fit.residuals(data)["y"].residual.ravel(), expected, atol=1e-5)
    with pytest.raises(symem.OptionError, match="no sequences"):
        fit.predict(data, ahead=1)
    monkeypatch.setattr(jointly_normal, "MOST_ENTRIES", 5)
    assert "but the limit is 5" in fit.diagnose(data).notes[0]


def test_a_normal_chain_with_a_flat_coefficient_has_exact_forecasts():
    text = """dim T
    input x[T] : real
    param s : positive
    latent b ~ Flat()
    latent level[t in T] ~ Normal(0, 1) if first(t) else Normal(level[t-1], 1)
    observed y[t in T] ~ LogNormal(level[t] + b * x[t], s)"""
    x, y, times = np.arange(6.0) % 3, np.array([0.3, -1, np.nan, 0.5, np.nan, np.nan]), np.arange(1, 7)
    covariance, data = np.minimum.outer(times, times) + 1e8 * np.outer(x, x) + np.eye(6) / 4, {"x": x, "y": np.exp(y)}
    future, (mean, sd) = (
        fit_at(text, data, s=0.5).predict(data, ahead=2),
        conditioned(0 * x, covariance, y, 5, range(4)),
    )
    law = stats.lognorm(sd, scale=np.exp(mean))
    found = [future[f"y_{key}"][1] for key in ("mean", "sd", "lower", "upper")]
    assert_allclose(found, [law.mean(), law.std(), *law.interval(0.95)], rtol=1e-5)
    assert_allclose(np.diff(future["level_sd"] ** 2), 1)
