"""Counts of parameters against those known from theory."""

import math

import numpy as np
import pytest

import symem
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
LOGIT = "dim N\ninput x[N] : real\nparam a, b : real\nobserved y[i in N] ~ Bernoulli(logistic(a + b * x[i]))"
ABOVE = """
dim N, G
input g[N] : G
input x[N] : real
param m[G] : real
observed y[i in N] ~ Bernoulli(logistic(x[i] - m[g[i]]))
"""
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
SPREAD = "dim N\nparam m, k : positive\nlatent u[i in N] ~ Gamma(k, k)\nobserved y[i in N] ~ Poisson(m * u[i])"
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
    "separated": (LOGIT, {"x": X, "y": BITS[:, 0]}, {"a": -3e5, "b": 2e5}, 2),
    "one year with no failure": (LOGIT, {"x": 2000 + 5 * (X > 1), "y": BITS[:, 0]}, {"a": -16000, "b": 8}, 2),
    "a threshold never passed": (ABOVE, {"g": ROWS % 2, "x": 1e4 + X, "y": BITS[:, 0]}, {"m": [1e4, 2e4]}, 2),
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
    "no overdispersion": (SPREAD, {"y": ROWS % 3}, {"m": 2, "k": 3e9}, 2),
    "never seen together": (PAIR, {"y": APART}, {"S": np.eye(2)}, 2),
}


def ridge_of(fit):
    return next((warning["message"] for warning in fit.warnings if warning["code"] == "not_identifiable"), None)


@pytest.mark.parametrize("name", CASES)
def test_the_rank_is_what_theory_gives(name):
    source, data, params, rank = CASES[name]
    engine = engine_for(source, data)
    assert identify(symem.parse(source)._checked, engine, engine.layout.check_init(params)).n_params == rank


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


def test_without_the_check_the_free_entries_are_counted():
    skipped = symem.parse(COINS).fit({"y": BITS[:, 0]}, starts=1, identify=False)
    assert (skipped.n_params, [warning["code"] for warning in skipped.warnings]) == (3, ["identifiability_not_checked"])


def test_a_chain_that_takes_many_rows_to_visit_its_states():
    source = (
        f"dim T\ndim K = 24\nconst start[K] = {np.eye(24)[0].tolist()}\n"
        f"const A[K, K] = {np.roll(np.eye(24), 1, axis=1).tolist()}\nparam m[K] : real\n"
        "latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])\nobserved y[t in T] ~ Normal(m[z[t]], 1)"
    )
    assert symem.parse(source).fit({"y": X}, init={"m": 0}, max_iter=0).n_params == 24


@pytest.mark.parametrize("long", [False, True])
def test_an_answer_that_an_item_never_has_is_no_parameter(long):
    classes = np.random.default_rng(1).random((300, 1)) < 0.4
    y = np.random.default_rng(2).binomial([1, 1, 2, 3], np.where(classes, 0.25, 0.7))
    head = "dim N, J, C\ndim K = 2\nparam w[K], p[K, J, C] : simplex\n"
    source, data = "latent z[i in N] ~ Categorical(w)\nobserved y[i in N, j in J] ~ Categorical(p[z[i], j])", {"y": y}
    if long:
        source = "dim G\ninput g[N] : G\ninput item[N] : J\nlatent z[k in G] ~ Categorical(w)\n"
        source += "observed y[i in N] ~ Categorical(p[z[g[i]], item[i]])"
        data = {"y": y.ravel(), "g": np.arange(1200) // 4, "item": np.arange(1200) % 4}
    fit = symem.parse(head + source).fit(data, starts=2, stderr=not long)
    assert fit.n_params == 1 + 2 * (1 + 1 + 2 + 3) and ridge_of(fit) is None
    assert len(fit.to_frame()) == 2 + 2 * (2 + 2 + 3 + 4)
    assert "p[0, 0, 2]" not in str(fit) + str(fit.warnings) and "0.000000" not in str(fit)


def test_nested_variances_that_both_vanish_are_both_counted():
    model = symem.parse("""dim N, G, H
input g[N] : G
input h[G] : H
param a : real
param s, tau, top : positive
latent v[k in H] ~ Normal(0, top)
latent u[k in G] ~ Normal(v[h[k]], tau)
observed y[i in N] ~ Normal(a + u[g[i]], s)""")
    data = {"y": X, "g": np.arange(200) // 5, "h": np.arange(200) // 20}
    for tau in np.geomspace(1e-8, 1e-6, 6):
        assert model.fit(data, init={"a": 0, "s": 1, "tau": tau, "top": 1.4e-5}, max_iter=0).n_params == 4
