import numpy as np
import pandas as pd
import pytest

import symem
from symem.data import table
from symem.scale import sampling

MODELS = {
    "mixture": """
dim N
dim K = 2
param w[K] : simplex
param mu[K] : real
param sigma[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])
""",
    "sites": """
dim N, Site
input site[N] : Site
input dose[N] : real
param a[Site], b : real
observed ok[i in N] ~ Bernoulli(logistic(a[site[i]] + b * dose[i]))
""",
    "intercepts": """
dim N, Group
input group[N] : Group
param a : real
param tau, sigma : positive
latent u[g in Group] ~ Normal(0, tau)
observed x[i in N] ~ Normal(a + u[group[i]], sigma)
""",
    "chain": """
dim T by group
dim K = 2
param start[K], A[K, K] : simplex
param mu[K] : real
latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])
observed x[t in T] ~ Normal(mu[z[t]], 1)
""",
}


@pytest.fixture(scope="session")
def models():
    return {name: symem.parse(text) for name, text in MODELS.items()}


@pytest.fixture
def frame():
    """300 rows in groups of 1 to 9. Gaps, labels and one site occur only near the end, and a run has weight 0."""
    rng = np.random.default_rng(0)
    group = np.repeat(rng.permutation(100), rng.integers(1, 10, 100))[:300]
    high, row = rng.random(300) < 0.4, np.arange(300)
    x = rng.normal(4.0 * high + 2 * np.sin(group))
    return pd.DataFrame(
        {
            "x": np.where((row > 250) & (row % 7 == 0), np.nan, x),
            "label": np.where(row > 280, np.where(high, "high", "low"), ""),
            "group": [f"g{code}" for code in group],
            "site": np.where(row > 287, "annex", rng.choice(["north", "south"], 300)),
            "dose": rng.normal(size=300),
            "ok": rng.integers(0, 2, 300),
            "count": np.where(np.isin(group, group[60:170]), 0, 1 + group % 3),
        }
    )


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(table, "BLOCK_ROWS", 47)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 60)


@pytest.fixture(scope="session")
def assert_same():
    def check(found, expected):
        found, expected = found.to_dict(), expected.to_dict()
        for key in ("dims", "levels", "bind", "n_params", "n_iter"):
            assert found[key] == expected[key]
        for key in ("loglik", "trace", "bic"):
            np.testing.assert_allclose(found[key], expected[key], rtol=1e-12)
        for name, value in expected["params"].items():
            np.testing.assert_allclose(found["params"][name], value, rtol=1e-10, atol=1e-10)
        assert [w["code"] for w in found["warnings"]] == [w["code"] for w in expected["warnings"]]

    return check


@pytest.fixture(scope="session")
def steps():
    """For each model, the options of three plain iterations from one start."""
    starts = {
        "mixture": {"w": [0.5, 0.5], "mu": [3, 0], "sigma": [2, 2]},
        "sites": {"a": [0, 0, 0], "b": 0},
        "intercepts": {"a": 0, "tau": 1, "sigma": 1},
        "chain": {"start": [0.5, 0.5], "A": [[0.7, 0.3], [0.4, 0.6]], "mu": [0, 3]},
    }
    plain = {"max_iter": 3, "tol": 0, "accelerate": "none", "backend": "numpy", "identify": False}
    return {name: plain | {"init": init} for name, init in starts.items()}
