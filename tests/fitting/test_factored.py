"""Posteriors with a matrix for each row, which are never formed: missing cells, and a chain's pairs of states."""

import numpy as np
import pytest
from scipy import special, stats

from symem.runtime.solvers import gaps
from symem.runtime.solvers.chains import Chain
from symem.runtime.solvers.factored import OuterProducts
from tests.fitting.support import engine_for, single

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def never_formed(monkeypatch):
    for kind in (gaps.GapCovariances, Chain, OuterProducts):
        monkeypatch.setattr(kind, "whole", lambda _: pytest.fail("an array of rows by K by K was formed"))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_step_with_missing_cells_is_the_textbook_one(backend, monkeypatch):
    monkeypatch.setattr(gaps, "_OWN_GROUP", 40)
    x = np.where(RNG.random((60, 5)) < 0.3, np.nan, RNG.normal(size=(60, 5)))
    x[:15], x[15] = np.nan_to_num(x[:15]) + np.array([np.nan, 0, 0, np.nan, 0]), np.nan
    roots = RNG.normal(size=(2, 5, 5))
    w, mu, sigma = np.array([0.3, 0.7]), RNG.normal(size=(2, 5)), roots @ roots.mT + np.eye(5)
    joint, filled, spread = np.log(w) * np.ones((60, 2)), np.zeros((60, 2, 5)), np.zeros((60, 2, 5, 5))
    for i, k in np.ndindex(60, 2):
        seen = ~np.isnan(x[i])
        block = sigma[k][np.ix_(seen, seen)]
        joint[i, k] += stats.multivariate_normal(mu[k, seen], block).logpdf(x[i, seen]) if seen.any() else 0
        slopes = sigma[k][:, seen] @ np.linalg.inv(block)
        filled[i, k], spread[i, k] = mu[k] + slopes @ (x[i] - mu[k])[seen], sigma[k] - slopes @ sigma[k][seen]
    shares = special.softmax(joint, axis=1) / special.softmax(joint, axis=1).sum(axis=0)
    centred = filled - np.einsum("ik,ikd->kd", shares, filled)

    engine = engine_for(
        "dim N, D; dim K = 2; param w[K] : simplex; param mu[K, D] : real; param S[K, D, D] : covariance;"
        "latent z[i in N] ~ Categorical(w); observed x[i in N, D] ~ MultivariateNormal(mu[z[i]], S[z[i]])",
        {"x": x},
        backend,
    )
    theta = engine.layout.check_init({"w": w, "mu": mu, "S": sigma})
    loglik, stepped = engine.step(theta)
    assert loglik[0] == pytest.approx(special.logsumexp(joint, axis=1).sum(), rel=1e-12)
    scatter = spread + centred[..., None] * centred[..., None, :]
    np.testing.assert_allclose(single(stepped)["S"], np.einsum("ik,ikde->kde", shares, scatter), atol=1e-11)
    if backend == "numpy":
        assert np.isfinite(engine.score(theta)["S"]).all() and np.isfinite(engine.marginals(theta)["x"]["sd"]).all()
        assert np.isfinite(engine.from_seeds(theta, {"z": special.softmax(joint, axis=1).T[None]})["S"]).all()


def test_a_start_and_a_numeric_update_need_no_pairs():
    engine = engine_for(
        "dim T; dim K = 3; param w[K], A[K, K] : simplex; param a[K] : positive;"
        "latent z[t in T] ~ Categorical(w if first(t) else A[z[t-1]]); observed y[t in T] ~ Weibull(a[z[t]], 1)",
        {"y": RNG.gamma(2, size=40)},
    )
    seeds = RNG.dirichlet(np.ones(3), 40).T
    theta = engine.from_seeds(engine.layout.default(1), {"z": seeds[None]})
    counts = seeds[:, :-1] @ seeds[:, 1:].T
    np.testing.assert_allclose(theta["A"][0], counts / counts.sum(axis=1, keepdims=True))
    before, stepped = engine.step(theta)
    assert engine.evaluate(stepped)[0] > before
