"""Derived quantities and their errors, where theory gives them."""

import json

import numpy as np
import pytest

import symem

RNG = np.random.default_rng(0)
G, Y = np.arange(60) % 3, RNG.normal(size=60)
MEANS = np.array([Y[g::3].mean() for g in range(3)])
GROUPS = """
dim N, G
const dose = 2
input g[N] : G
param base, effect[G] : real
let mean[k in G] = base + effect[k]
observed y[i in N] ~ Normal(mean[g[i]], 1)
derived ratio[k in G] = exp(dose * (mean[k] - mean[0]))
derived lone = effect[1]
derived both = [mean[0], sqrt(-1 - base^2)]
derived nothing = log(dose - 2)
"""


@pytest.fixture(scope="module")
def fit():
    return symem.parse(GROUPS).fit({"g": G, "y": Y}, stderr=True)


def test_a_contrast_has_an_error_although_its_terms_have_none(fit):
    ratio = np.exp(2 * (MEANS - MEANS[0]))
    np.testing.assert_allclose(fit.derived["ratio"], ratio)
    np.testing.assert_allclose(fit.stderr["ratio"], 2 * ratio * np.sqrt([0, 0.1, 0.1]), rtol=1e-5)
    assert np.isnan(fit.stderr["lone"]) and fit.stderr["both"][0] == pytest.approx(20**-0.5)


def test_an_undefined_value_is_null_and_the_fit_opens_again(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    saved, again = json.loads(fit.to_json()), symem.load_fit(tmp_path / "fit.json")
    assert saved["derived"]["both"][1] is saved["stderr"]["both"][1] is saved["derived"]["nothing"] is None
    assert "ratio[1]" in str(again) and "undefined" in str(again)
    assert list(again.to_frame().parameter).count("ratio") == 3


def test_the_bootstrap_takes_the_spread_of_its_refits():
    source = "dim N\nparam m : real\nobserved y[i in N] ~ Normal(m, 1)\nderived twice = 2 * m"
    fit = symem.parse(source).fit({"y": Y}, bootstrap=10)
    assert fit.stderr["twice"] == pytest.approx(2 * fit.stderr["m"])


def test_an_entry_on_a_boundary_is_taken_as_known():
    source = "dim N\ndim L = 3\nparam p[L] : simplex\nobserved y[i in N, L] ~ Multinomial(p)\n"
    fit = symem.parse(source + "derived d = p[0] + sqrt(p[2])").fit({"y": [[3, 7, 0]]}, stderr=True)
    assert fit.stderr["d"] == pytest.approx(np.sqrt(0.3 * 0.7 / 10), rel=1e-4)


@pytest.mark.parametrize(("line", "words"), [("derived d = y[0]", "rows|observed"), ("derived base = 1", "twice")])
def test_it_reads_only_parameters_and_has_its_own_name(line, words):
    with pytest.raises(symem.ModelError, match=words):
        symem.parse(GROUPS + line)
