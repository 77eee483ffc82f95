import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy
from scipy import stats

import symem

MIXTURE = """
dim N
dim K = 2
param w[K] : simplex
param mu[K] : real
param sigma[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])
"""
INTERCEPTS = """
dim N, Group
param a : real
param tau, sigma : positive
input group[N] : Group
latent u[g in Group] ~ Normal(0, tau)
observed y[i in N] ~ Normal(a + u[group[i]], sigma)
"""
X = np.random.default_rng(0).normal(np.tile([0.0, 6.0, 6.0], 40), 1.0)


@pytest.fixture(scope="module")
def model():
    return symem.parse(MIXTURE)


@pytest.fixture(scope="module")
def fit(model):
    return model.fit({"x": X})


def joint(fit, x):
    return fit.params["w"] * stats.norm.pdf(x[:, None], fit.params["mu"], fit.params["sigma"])


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, symem.cli; print(sorted({'numpy', 'sympy', 'rich'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
    assert all(hasattr(symem, name) for name in symem.__all__)


def test_the_loglik_is_at_the_params(fit):
    assert fit.loglik == pytest.approx(np.log(joint(fit, X).sum(axis=1)).sum(), abs=1e-9)
    assert fit.converged and len(fit.trace) == fit.n_iter + 1


def test_a_saved_fit_gives_posteriors_of_new_rows(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    again, x = symem.load_fit(tmp_path / "fit.json"), np.array([3.0, -1.0, 2.5])
    assert again.to_dict() == fit.to_dict()
    np.testing.assert_allclose(again.posterior({"x": x})["z"], joint(fit, x) / joint(fit, x).sum(axis=1)[:, None])


def test_a_fit_pickles_and_is_a_start(model, fit):
    again = pickle.loads(pickle.dumps(fit))
    assert again.model.source == MIXTURE
    assert model.fit({"x": X}, init=again, max_iter=0).loglik == pytest.approx(fit.loglik, abs=1e-10)


def test_fixes_are_held_and_recorded(model):
    fit = model.fit({"x": X}, fix={"mu[1]": 0, "sigma": np.ones(2)})
    assert fit.params["mu"][1] == 0 and list(fit.params["sigma"]) == [1, 1]
    assert fit.params["mu"][0] == pytest.approx(6, abs=0.3)
    assert model.fit({"x": X}, fix=fit.to_dict()["fix"]).loglik == fit.loglik


def test_group_posteriors_are_in_level_order():
    rng, group = np.random.default_rng(1), np.tile(["d", "b", "a", "c"], 5)
    y = rng.normal(np.tile([9.0, 3.0, 0.0, 6.0], 5), 1.0)
    fit = symem.parse(INTERCEPTS).fit({"y": y, "group": group})
    a, tau, sigma = (fit.params[name] for name in ("a", "tau", "sigma"))
    precision = 5 / sigma**2 + 1 / tau**2
    u = fit.posterior({"y": y, "group": group})["u"]
    np.testing.assert_allclose(u.mean, [(y[group == g] - a).sum() / sigma**2 / precision for g in "abcd"])
    np.testing.assert_allclose(u.sd, precision**-0.5)


def test_a_variance_that_heads_for_zero_ends_with_a_warning():
    y, group = np.random.default_rng(2).normal(size=(10, 6)), np.repeat(np.arange(10), 6)
    y = (y - 0.9 * y.mean(axis=1, keepdims=True)).ravel()
    fit = symem.parse(INTERCEPTS).fit({"y": y, "group": group})
    assert [warning["code"] for warning in fit.warnings] == ["degenerate"]
    assert "tau is heading for zero" in fit.warnings[0]["message"]
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-3)


def test_a_start_is_found_where_an_expression_must_stay_valid():
    rng = np.random.default_rng(3)
    x = rng.uniform(-300, 100, 200)
    text = "dim N\nparam a, b : real\ninput x[N] : real\nobserved y[i in N] ~ Poisson(a + b * x[i])"
    y = rng.poisson(10 - 0.05 * x)
    params = symem.parse(text).fit({"x": x, "y": y}).params
    residual = y / (params["a"] + params["b"] * x) - 1
    np.testing.assert_allclose([residual.mean(), (residual * x).mean() / 300], 0, atol=1e-5)


def test_a_derivation_gives_equations(model):
    derivation = model.derive()
    assert isinstance(derivation.updates["mu"].equation, sympy.Eq)
    assert {name: update.method for name, update in derivation.updates.items()} == dict.fromkeys(
        ["w", "mu", "sigma"], "closed_form"
    )
    assert "\\mu" in derivation.latex()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "newer"),
        ({"format": None}, "not a result"),
        ({"loglik": float("nan")}, "damaged.*loglik"),
        ({"params": {"w": [0.5, 0.5], "mu": [1], "sigma": [1, 1]}}, "damaged.*mu"),
        ({"params": {"w": [0.5, 0.5], "mu": [1, 2], "sigma": [-1, 1]}}, "damaged.*sigma.*positive"),
        ({"starts": [3]}, "damaged.*starts"),
        ({"model": "dim N"}, "damaged.*no 'observed' statement"),
        ({"fix": ["q=1"]}, "damaged.*unknown parameter 'q'"),
    ],
)
def test_a_damaged_result_is_refused(fit, tmp_path, change, words):
    (tmp_path / "fit.json").write_text(json.dumps(fit.to_dict() | change))
    with pytest.raises(symem.DataError, match=words):
        symem.load_fit(tmp_path / "fit.json")


def test_half_a_result_is_refused(fit, tmp_path):
    (tmp_path / "fit.json").write_text(fit.to_json()[:200])
    with pytest.raises(symem.DataError, match="not JSON"):
        symem.load_fit(tmp_path / "fit.json")


@pytest.mark.parametrize("bad", [{"set": "K=3"}, {"bind": ["x"]}, {"fix": 3}, {"backend": "gpu"}, {"threads": 0}])
def test_bad_options_are_value_errors(model, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.fit({"x": X}, **bad)


def test_a_parameter_that_heads_for_infinity_is_reported():
    text = "dim N\nparam mean, size : positive\nlatent u[i in N] ~ Gamma(size, size)\n"
    y = np.random.default_rng(4).binomial(10, 0.5, 100)
    fit = symem.parse(text + "observed y[i in N] ~ Poisson(u[i] * mean)").fit({"y": y})
    assert "size is heading for infinity" in fit.warnings[0]["message"]
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=0.01)
