"""Counts of parameters in models that are too large to check all at once, against those known from theory."""

import numpy as np
import pytest

import symem
from symem.inference.many_levels import identify_large
from tests.fitting.support import engine_for

RNG = np.random.default_rng(0)
N, G = 6000, 1000
ROWS = np.arange(N)
LEVEL, X = ROWS % G, RNG.normal(size=N)
HEAD = "dim N, G\ninput g[N] : G\ninput x[N] : real\n"
LINE = HEAD + "param a[G], b : real\nobserved y[i in N] ~ Normal(a[g[i]] + b * x[i], 1)"
SLOPES = HEAD + "param a[G], b[G] : real\nobserved y[i in N] ~ Poisson(exp(a[g[i]] + b[g[i]] * x[i]))"
TWO_WAY = "dim N, G, H\ninput g[N] : G\ninput h[N] : H\nparam a[G], b[H] : real\n"
TWO_WAY += "observed y[i in N] ~ Normal(a[g[i]] + b[h[i]], 1)"
LEAGUE = "dim N, G\ninput g[N], h[N] : G\nparam a[G] : positive\n"
LEAGUE += "observed y[i in N] ~ Bernoulli(a[g[i]] / (a[g[i]] + a[h[i]]))"
FACTORS = "dim N, D\ndim Q = {}\nparam W[D, Q] : real\nparam s[D] : positive\nlatent f[i in N, Q] ~ Normal(0, 1)\n"
FACTORS += "observed y[i in N, d in D] ~ Normal(W[d] @ f[i], s[d])"
PARTS = "dim N, G, D\ndim K = 3\ninput g[N] : G\nparam W[G, K], H[D, K] : positive\n"
PARTS += "observed y[i in N, d in D] ~ Poisson(W[g[i]] @ H[d])"
CLASSES = "dim N, J\ndim K = {}\nparam w[K] : simplex\nparam p[K, J] : probability\n"
CLASSES += "latent z[i in N] ~ Categorical(w)\nobserved y[i in N, j in J] ~ Bernoulli(p[z[i], j])"
TOPICS = "dim N, V\ndim K = 3\nparam w[K], p[K, V] : simplex\nlatent z[i in N] ~ Categorical(w)\n"
TOPICS += "observed y[i in N, V] ~ Multinomial(p[z[i]])"
CHAIN = "dim T\ndim K = 60\nparam start[K], A[K, K] : simplex\nparam m[K] : real\n"
CHAIN += "latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])\nobserved y[t in T] ~ Normal(m[z[t]], 1)"
CHOICE = "dim N, G, L\ninput g[N] : G\nparam a[G, L] : real\nobserved y[i in N] ~ Categorical(softmax(a[g[i]]))"
IN_FIVE_LEAGUES = (LEVEL + 5 * RNG.integers(1, 50, N)) % G
WIDE, BITS = RNG.normal(size=(50, 400)), RNG.integers(2, size=(50, 400))

CASES = {
    "an intercept for each level": (LINE, {"g": LEVEL, "x": X, "y": X}, G + 1),
    "an input that the level decides": (LINE, {"g": LEVEL, "x": X[LEVEL], "y": X}, G),
    "seven levels whose input is constant": (SLOPES, {"g": LEVEL, "x": X * (LEVEL >= 7) + 1, "y": ROWS % 3}, 2 * G - 7),
    "two factors": (TWO_WAY, {"g": LEVEL, "h": RNG.integers(300, size=N), "y": X}, G + 300 - 1),
    "nested factors": (TWO_WAY, {"g": LEVEL, "h": LEVEL % 250, "y": X}, G),
    "five leagues": (LEAGUE, {"g": LEVEL, "h": IN_FIVE_LEAGUES, "y": ROWS % 2}, G - 5),
    "one fixed team": (LEAGUE + "\nfix a[500] = 1", {"g": LEVEL, "h": IN_FIVE_LEAGUES, "y": ROWS % 2}, G - 5),
    "a shift for each level": (CHOICE, {"g": LEVEL, "y": ROWS % 3}, 2 * G),
    "rotation": (FACTORS.format(3), {"y": WIDE}, 400 * 4 - 3),
    "rotation of many factors": (FACTORS.format(20), {"y": WIDE}, 400 * 21 - 190),
    "nonnegative parts": (PARTS, {"g": np.arange(50), "y": BITS}, (50 + 400 - 3) * 3),
    "many items": (CLASSES.format(4), {"y": BITS}, 3 + 4 * 400),
    "many words": (TOPICS, {"y": BITS}, 2 + 3 * 399),
    "many states": (CHAIN, {"y": X[:200]}, 59 + 60 * 59 + 60),
}


def counted(source, data):
    engine = engine_for(source, data)
    return identify_large(symem.parse(source)._checked, engine, engine.layout, engine.layout.default(1))


@pytest.mark.parametrize("name", CASES)
def test_the_count_is_what_theory_gives(name):
    source, data, n_params = CASES[name]
    assert counted(source, data).n_params == n_params


def test_many_classes_of_few_items_are_not_judged_by_a_few_classes():
    assert counted(CLASSES.format(400), {"y": BITS[:, :8]}) is None


def test_a_fit_names_the_levels_that_fall_short():
    source = SLOPES.replace("Poisson(exp(a[g[i]] + b[g[i]] * x[i]))", "Normal(a[g[i]] + b[g[i]] * x[i], 1)")
    g = ROWS[:600] % 120
    fit = symem.parse(source).fit({"g": g, "x": np.where(g == 5, 0, X[:600]), "y": X[600:1200]}, starts=1)
    (ridge,) = (warning["message"] for warning in fit.warnings if warning["code"] == "not_identifiable")
    assert fit.n_params == 239 and "b[5]" in ridge
