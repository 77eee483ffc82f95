"""Counts of parameters against those known from theory."""

import math

import numpy as np
import pytest

import symem
from symem.inference import criteria
from symem.inference.identifiability import identify
from tests.fitting.support import engine_for

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, 200))
BITS = RNG.integers(2, size=(200, 4))

COINS = """
dim N
param pi, p, q : probability
latent z[i in N] ~ Bernoulli(pi)
observed y[i in N] ~ Bernoulli(p if z[i] == 1 else q)
"""
CLASSES = """
dim N, J
dim K = 3
param w[K] : simplex
param p[K, J] : probability
latent z[i in N] ~ Categorical(w)
observed y[i in N, j in J] ~ Bernoulli(p[z[i], j])
"""
MIXTURE = """
dim N
dim K = 3
param w[K] : simplex
param mu[K] : real
param s[K] : positive
latent z[i in N] ~ Categorical(w)
observed y[i in N] ~ Normal(mu[z[i]], s[z[i]])
"""
FACTORS = """
dim N, D
dim Q = 2
param W[D, Q] : real
param s : positive
latent f[i in N, q in Q] ~ Normal(0, 1)
observed y[i in N, d in D] ~ Normal(W[d] @ f[i], s)
"""
SOFTMAX = (
    "dim N, L\ninput x[N] : real\nparam a[L], b[L] : real\nobserved y[i in N] ~ Categorical(softmax(a + b * x[i]))"
)
LINE = "dim N, P\ninput x[N, P] : real\nparam a, b[P] : real\nobserved y[i in N] ~ Normal(a + b @ x[i], 1)"
NESTED = """
dim N, C, S
input c[N] : C
input s[C] : S
param a, b, e : positive
latent u[k in S] ~ Normal(0, a)
latent v[j in C] ~ Normal(u[s[j]], b)
observed y[i in N] ~ Normal(v[c[i]], e)
"""
ITEMS = """
dim N, J
param a[J], b[J] : real
param tau : positive
latent u[i in N] ~ Normal(0, tau)
observed y[i in N, j in J] ~ Bernoulli(logistic(a[j] + b[j] * u[i]))
"""
CHAIN = """
dim T by id
dim K = 2
param start[K], A[K, K] : simplex
param rate[K] : positive
latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])
observed y[t in T] ~ Poisson(rate[z[t]])
"""
INFLATED = """
dim N
param p : probability
param a : real
latent z[i in N] ~ Bernoulli(p)
observed y[i in N] ~ Poisson(exp(a)) if z[i] == 1 else Delta(0)
"""
COUNTS = """
dim N, D
dim K = 2
param w[K], p[K, D] : simplex
latent z[i in N] ~ Categorical(w)
observed y[i in N, D] ~ Multinomial(p[z[i]])
"""
LIVES = "dim N\ninput d[N] : count\nparam k, s : positive\nobserved y[i in N] ~ Gamma(k, s) censored right if d[i] == 0"
PAIR = "dim N, D\nparam S[D, D] : covariance\nobserved y[i in N, D] ~ MultivariateNormal(0, S)"

ROWS = np.arange(200)
RARE = np.zeros((50_000, 1))
RARE[31_234] = 1
APART = np.where(np.eye(2)[ROWS % 2] > 0, np.c_[X, NOISE], np.nan)
ONES = {"a": 1, "b": 1, "e": 1}
EQUAL = {"w": [1, 0, 0], "mu": [0, 0, 0], "s": [1, 1, 1]}
CASES = {
    "three coins": (COINS, {"y": BITS[:, 0]}, {"pi": 0.5, "p": 0.5, "q": 0.5}, 1),
    "with a prior": (COINS + "prior p ~ Beta(3, 2)", {"y": BITS[:, 0]}, {"pi": 0.5, "p": 0.5, "q": 0.5}, 1),
    "Goodman's three classes": (CLASSES, {"y": BITS}, {"w": [1, 0, 0], "p": [[0, 1, 0, 1]] * 3}, 13),
    "equal components": (MIXTURE, {"y": X}, EQUAL, 8),
    "tiny": (MIXTURE, {"y": X * 1e-60}, EQUAL | {"s": [1e-60] * 3}, 8),
    "far away": (MIXTURE, {"y": X + 1.7e9}, EQUAL | {"mu": [1.7e9] * 3}, 8),
    "zero loadings": (FACTORS, {"y": BITS}, {"W": 0, "s": 1}, 8),
    "far covariate": (LINE, {"x": 1.7e9 + X[:, None] * 100, "y": X}, {"a": -1.7e7, "b": 0.01}, 2),
    "cubic in the year": (LINE, {"x": (2000 + 10 * X[:, None]) ** [1, 2, 3], "y": X}, {"a": 0, "b": 0}, 4),
    "same input twice": (LINE, {"x": np.c_[X, 1.8 * X + 32, NOISE], "y": X}, {"a": 0, "b": 0}, 3),
    "one telling row": (LINE, {"x": RARE, "y": RARE[:, 0]}, {"a": 0, "b": 0}, 2),
    "nested": (NESTED, {"c": ROWS // 50, "s": ROWS // 100, "y": X}, ONES, 3),
    "one class in each school": (NESTED, {"c": ROWS // 5, "s": ROWS // 5, "y": X}, ONES, 2),
    "quadrature": (ITEMS, {"y": BITS}, {"a": 0, "b": 1, "tau": 1}, 8),
    "steep items": (ITEMS, {"y": BITS}, {"a": [0, 1, 2, -1], "b": [1, 2, 3, 2], "tau": 1}, 8),
    "one sequence": (CHAIN, {"id": 0 * ROWS, "y": ROWS % 3}, {"start": [1, 0], "A": np.eye(2), "rate": [1, 1]}, 5),
    "no transitions": (CHAIN, {"id": ROWS, "y": ROWS % 3}, {"start": [1, 0], "A": np.eye(2), "rate": [1, 1]}, 3),
    "rare events": (INFLATED, {"y": BITS[:, 0]}, {"p": 0.5, "a": -6}, 2),
    "totals of one": (COUNTS, {"y": np.eye(3)[ROWS % 3]}, {"w": 0.5, "p": 1 / 3}, 2),
    "totals of five": (COUNTS, {"y": 5 * np.eye(3)[ROWS % 3]}, {"w": 0.5, "p": 1 / 3}, 5),
    "some censored": (LIVES, {"d": BITS[:, 0], "y": np.exp(X)}, {"k": 2, "s": 1}, 2),
    "all censored at once": (LIVES, {"d": 0 * ROWS, "y": 0 * ROWS + 2}, {"k": 2, "s": 1}, 1),
    "never seen together": (PAIR, {"y": APART}, {"S": np.eye(2)}, 2),
}


def ridge_of(fit):
    return next((warning["message"] for warning in fit.warnings if warning["code"] == "not_identifiable"), None)


@pytest.mark.parametrize("name", CASES)
def test_the_rank_is_what_theory_gives(name):
    source, data, params, rank = CASES[name]
    engine = engine_for(source, data)
    assert identify(symem.parse(source)._checked, engine, engine.layout.check_init(params)).n_params == rank


def test_null_directions_at_the_estimate_leave_the_likelihood_flat():
    engine = engine_for(COINS, {"y": BITS[:, 0]})
    found = identify(
        symem.parse(COINS)._checked, engine, engine.layout.check_init({"pi": 0.3, "p": 0.9, "q": 0.2}), False
    )
    assert np.linalg.matrix_rank(found.null) == 2 and found.params == ["pi", "p", "q"]
    np.testing.assert_allclose(found.null @ [0.9 - 0.2, 0.3, 0.7] / np.abs(found.null).max(), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("source", "data", "fixes", "n_params"),
    [
        (SOFTMAX, {"x": X, "y": ROWS % 3}, ["a[0] = 0", "b[0] = 0"], 4),
        (FACTORS, {"y": BITS + np.c_[X, X, NOISE, NOISE]}, ["W[0, 1] = 0"], 8),
    ],
)
def test_the_hint_names_fixes_that_remove_the_ridge(source, data, fixes, n_params):
    loose, held = (symem.parse(source).fit(data, fix=fix, starts=1) for fix in (None, fixes))
    assert all(f"`fix {fix}`" in ridge_of(loose) for fix in fixes) and ridge_of(held) is None
    assert loose.n_params == held.n_params == n_params
    assert held.loglik == pytest.approx(loose.loglik, abs=1e-3)


def test_bic_counts_the_weight_of_the_rows_that_hold_an_observation():
    fit = symem.parse(COINS).fit({"y": [1, 0, np.nan]}, weights=[6, 4, 50], starts=1)
    loglik = 6 * math.log(0.6) + 4 * math.log(0.4)
    assert (fit.n_params, fit.aic, fit.bic) == pytest.approx((1, 2 - 2 * loglik, math.log(10) - 2 * loglik))
    assert "only 1 of the 3" in ridge_of(fit) and "1 parameter, AIC" in str(fit)


def test_a_large_model_is_counted_and_says_so(monkeypatch):
    monkeypatch.setattr(criteria, "MOST_CHECKED", 2)
    skipped, forced = (symem.parse(COINS).fit({"y": BITS[:, 0]}, starts=1, identify=ask) for ask in (None, True))
    assert (skipped.n_params, forced.n_params) == (3, 1)
    assert [warning["code"] for warning in skipped.warnings] == ["identifiability_not_checked"]
