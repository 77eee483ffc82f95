"""The checks of fit, and their figures, against poLCA's published values, statsmodels and plain arithmetic."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special, stats

import symem
from symem.api.gallery import examples
from symem.cli import main

CLASSES = examples()["latent_classes"].folder


def charts(fit, data):
    return {part.get_suptitle(): part.axes for part in fit.plot(data).subfigs}


def test_latent_classes_have_polcas_statistics(tmp_path):
    data = pd.read_csv(CLASSES / "data.csv")
    fit = symem.load(CLASSES / "model.em").fit(data, bind={"y": "*"}, starts=2, output=tmp_path / "fit.json")
    run = CliRunner().invoke(main, ["diagnose", str(tmp_path / "fit.json"), str(CLASSES / "data.csv"), "--json"])
    found, (w, p) = json.loads(run.output), fit.params.values()
    assert (found["g2"], found["chi2"], found["df"]) == pytest.approx((2.719922, 2.719764, 6), abs=1e-4)
    for pair in found["bivariate_residuals"]:
        one, other = (np.c_[1 - own, own] for own in p.T[data.columns.get_indexer(pair["columns"])])
        table = pd.crosstab(*(data[column] for column in pair["columns"])).to_numpy()
        assert pair["residual"] == pytest.approx(stats.chisquare(table, 216 * one.T * w @ other, axis=None)[0])
    chances, classes = fit.posterior(data)["z"], found["classes"]["z"]
    assert len(found["bivariate_residuals"]) == 6 and classes["shares"] == pytest.approx(w, abs=1e-4)
    assert classes["classification"][1] == pytest.approx(chances[chances[:, 1] > 0.5].mean(axis=0))
    assert classes["relative_entropy"] == pytest.approx(1 - stats.entropy(chances.T, base=2).mean())
    assert fit.diagnose(data[:150]).df == 15


def test_g2_with_gaps_is_against_the_saturated_model_of_the_whole_table():
    """The second answer is missing by the value of the first, so that model's maximum is P(first) P(second | first)."""
    patterns, n = (
        [[0, 0], [0, 1], [1, 0], [1, 1], [0, np.nan], [1, np.nan], [np.nan] * 2],
        np.array([20, 9, 8, 13, 2, 30, 4]),
    )
    data = {"y": np.repeat(patterns, n, axis=0)}
    model = symem.parse("dim N, J\nparam p[J] : probability\nobserved y[i in N, j in J] ~ Bernoulli(p[j])")
    found = model.fit(data).diagnose(data)
    test = stats.chi2_contingency(n[:4].reshape(2, 2), correction=False, lambda_=0)
    assert (found.g2, found.df, found.p_value) == pytest.approx((test.statistic, 1, test.pvalue), rel=1e-5)


def test_g2_with_inputs_is_a_glms_deviance():
    x, y = np.repeat([0.0, 1, 2, 3], 30), np.random.default_rng(0).binomial(1, np.repeat([0.2, 0.6, 0.5, 0.8], 30))
    text = "dim N\ninput x[N] : real\nparam a, b : real\nobserved y[i in N] ~ Bernoulli(logistic(a + b * x[i]))"
    fit = symem.parse(text).fit({"x": x, "y": y})
    found, hits = fit.diagnose({"x": x, "y": y}), y.reshape(4, 30).sum(axis=1)
    expected = 30 * special.expit(fit.params["a"] + fit.params["b"] * np.arange(4))
    tables = np.r_[hits, 30 - hits], np.r_[expected, 30 - expected]
    assert (found.g2, found.p_value) == pytest.approx(tuple(stats.power_divergence(*tables, ddof=5, lambda_=0)))
    assert (found.chi2, found.df) == pytest.approx((stats.chisquare(*tables)[0], 2))


def test_a_chains_residuals_state_densities_and_forecast():
    from statsmodels.stats.diagnostic import acorr_ljungbox

    model = symem.parse("""
dim T
dim K = 2
param A[K, K] : simplex
param m[K] : real
latent z[t in T] ~ Categorical(A[0] if first(t) else A[z[t-1]])
observed y[t in T] ~ Normal(m[z[t]], 1)
""")
    data = {"y": np.random.default_rng(0).normal(np.repeat([0, 3, 0], 16))}
    fit = model.fit(data, init={"A": [[0.9, 0.1], [0.2, 0.8]], "m": [0, 3]}, max_iter=0, identify=False)
    found, residuals = fit.diagnose(data).residuals["y"], fit.residuals(data)["y"].residual
    assert (found["jarque_bera"], found["normality_p"]) == pytest.approx(tuple(stats.jarque_bera(residuals)))
    assert [found["ljung_box"], found["autocorrelation_p"]] == pytest.approx(
        list(acorr_ljungbox(residuals, [10]).iloc[0])
    )

    drawn, chances = charts(fit, data), fit.posterior(data)["z"]
    assert drawn["Residuals"][0].lines[-1].get_ydata() == pytest.approx(np.sort(residuals))
    points, heights = drawn["State densities"][0].lines[1].get_data()
    assert heights == pytest.approx(chances[:, 1].mean() * stats.norm.pdf(points, 3))
    means = [chances[-1] @ np.linalg.matrix_power(fit.params["A"], h) @ [0, 3] for h in range(1, 10)]
    assert drawn["Forecast"][0].lines[-1].get_ydata() == pytest.approx(means)


def test_class_trajectories_and_probabilities():
    model = symem.parse("""
dim N
dim J = 3
const time[J] : real = [0, 1, 4]
input age[N] : real
param a, b, slow, fast : real
latent z[i in N] ~ Bernoulli(logistic(a + b * age[i]))
observed y[i in N, j in J] ~ Normal((fast if z[i] else slow) * time[j], 1)
""")
    rng = np.random.default_rng(0)
    data = {"age": rng.normal(size=20), "y": rng.normal(np.outer([-1, 2] * 10, [0, 1, 4]))}
    drawn = charts(model.fit(data, init={"a": 0.5, "b": 2, "slow": -1, "fast": 2}, max_iter=0, identify=False), data)
    ages, chances = drawn["Class probabilities"][0].lines[1].get_data()
    assert chances == pytest.approx(special.expit(0.5 + 2 * ages))
    assert drawn["Class trajectories"][0].lines[2].get_ydata() == pytest.approx([0, 2, 8], abs=0.02)
