"""The information by Louis's identity, against second differences of brute-force likelihoods."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from symem.data import table
from symem.inference import information, louis, score_covariance
from symem.inference.coordinates import free_directions
from tests.fitting.support import engine_for, single
from tests.fitting.zoo import ZOO
from tests.inference.test_uncertainty import MIXTURE, codes, inverse_hessian, two_clusters

MODELS = [
    "two_latents",
    "latent_features",
    "counts",
    "structured_covariance",
    "conjugate_priors",
    "factors_and_labels",
    "censored_by_survival",
    "occupancy",
    "point_mass_beside_a_vector",
    "ordinal_probit_with_a_random_intercept",
]


@pytest.mark.parametrize("name", MODELS)
def test_it_is_the_curvature_of_the_true_objective(name):
    specimen = ZOO[name]
    engine = engine_for(specimen.source, specimen.data, **specimen.options)
    layout = engine.layout
    flat = layout.flatten(layout.check_init(specimen.params))[0]
    directions = free_directions(layout, flat, np.zeros(layout.size, bool))[0]
    directions = directions @ np.random.default_rng(0).normal(size=(directions.shape[1], 2))

    def objective(steps):
        theta = single(layout.unflatten((flat + directions @ steps)[None]))
        return specimen.loglik(theta) + specimen.log_prior(**theta)

    with np.errstate(all="ignore"):
        derived = directions.T @ louis.information_times(engine, flat, directions)
    assert_allclose(derived, np.linalg.inv(inverse_hessian(objective, np.zeros(2))), rtol=1e-4)


@pytest.fixture
def held(monkeypatch):
    """For each use of the identity, whether differences bore it out."""

    def derived(*given):
        found = original(*given)
        outcomes.append(found[2].all())
        return found

    outcomes, original = [], information._derived
    monkeypatch.setattr(louis, "_LEAST_WORK", 0)
    monkeypatch.setattr(score_covariance, "_PRODUCT_UNITS", 64)
    monkeypatch.setattr(information, "_derived", derived)
    return outcomes


@pytest.mark.parametrize("way", ["numpy", "native", "single precision", "streamed"])
def test_a_weighted_mixture_in_awkward_units(way, held, monkeypatch, tmp_path):
    x, weights, unit = two_clusters(), np.arange(300) % 3 + 1, 1e-25
    pd.DataFrame({"x": unit * x, "n": weights}).to_csv(tmp_path / "x.csv")
    monkeypatch.setattr(table, "BLOCK_ROWS", 110)
    monkeypatch.setattr(score_covariance, "_MOST_IN_DOUBLE", 0 if way == "single precision" else 99)
    options = {"backend": "native" if way == "native" else "numpy", "stream": way == "streamed"}
    fit = symem.parse(MIXTURE).fit(tmp_path / "x.csv", weights="n", starts=2, stderr=True, **options)
    at = np.r_[fit.params["w"][0], fit.params["mu"] / unit, fit.params["sigma"] / unit]
    expected = inverse_hessian(
        lambda v: weights @ np.log(stats.norm.pdf(x[:, None], v[1:3], v[3:]) @ [v[0], 1 - v[0]]), at
    )
    found = np.r_[fit.stderr["w"][0], fit.stderr["mu"] / unit, fit.stderr["sigma"] / unit]
    assert held == [True]
    assert_allclose(found, np.sqrt(np.diag(expected)), rtol=1e-5)


def test_own_and_shared_scores_together(held):
    x = two_clusters()
    fit = symem.parse(MIXTURE.replace("sigma[K]", "sigma").replace("sigma[z[i]]", "sigma")).fit({"x": x}, stderr=True)
    at = np.r_[fit.params["w"][0], fit.params["mu"], fit.params["sigma"]]
    expected = inverse_hessian(lambda v: np.log(stats.norm.pdf(x[:, None], v[1:3], v[3]) @ [v[0], 1 - v[0]]).sum(), at)
    assert held == [True]
    assert_allclose(np.delete(np.delete(fit.covariance.matrix, 1, 0), 1, 1), expected, rtol=1e-4)


def test_a_kink_falls_back_on_differences(held):
    model = symem.parse("""dim N
density Laplace(x : real | m : real, b : positive) = exp(-abs(x - m) / b) / (2 * b)
param m : real
param b : positive
observed x[i in N] ~ Laplace(m, b)""")
    fit = model.fit({"x": two_clusters()[:101]}, stderr=True)
    assert held == [False] and np.isnan(fit.stderr["m"]) and "no_stderr" in codes(fit)
