"""A result of format 1 must open in every later version. The saved files are never made again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import symem

FOLDER = Path(__file__).parent / "format_1"
DATA = FOLDER / "visits.csv"
SAVED = json.loads((FOLDER / "visits.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def fit():
    return symem.load_fit(FOLDER / "visits.json")


def test_it_opens_whole(fit):
    assert fit.to_dict() == json.loads(fit.to_json()) == SAVED
    assert fit.model.source == symem.load(FOLDER / "visits.em").source
    for key in ("loglik", "trace", "n_iter", "converged", "starts", "warnings", "dims", "levels", "n_params", "bic"):
        np.testing.assert_equal(getattr(fit, key), SAVED[key])
    for name in ("w", "rate"):
        assert fit.params[name].tolist() == SAVED["params"][name]
        assert fit.stderr[name].tolist() == SAVED["stderr"][name]
        assert fit.intervals[name][1].tolist() == SAVED["intervals"]["upper"][name]
    assert fit.covariance.matrix.tolist() == SAVED["covariance"]["matrix"]
    assert "w[Süd, 0]" in str(fit)


def test_it_means_what_it_meant(fit):
    table = pd.read_csv(DATA)
    shares = fit.params["w"][table.clinic.map(SAVED["levels"]["Clinic"].index)]
    chances = poisson.pmf(table[["seen"]].to_numpy(), table[["days"]].to_numpy() / 360 * fit.params["rate"])
    joint = shares * np.nan_to_num(chances, nan=1.0)
    assert np.log(joint.sum(axis=1)) @ table.patients == pytest.approx(fit.loglik)
    assert fit.posterior(DATA)["z"] == pytest.approx(joint / joint.sum(axis=1, keepdims=True))
    assert "seen" in fit.simulate(like=DATA)


def test_the_same_options_still_give_its_keys_and_its_likelihood(fit):
    options = {key: SAVED[key] for key in ("set", "fix", "bind", "weights")}
    again = fit.model.fit(DATA, init=FOLDER / "visits.json", max_iter=0, stderr=True, **options)
    assert again.to_dict().keys() >= SAVED.keys()
    assert (again.loglik, again.aic, again.bic) == pytest.approx((SAVED["loglik"], SAVED["aic"], SAVED["bic"]))


@pytest.mark.parametrize("name", ["plots", "spells", "lives"])
def test_groups_chains_and_quadrature_open_whole_with_their_likelihood(name):
    saved = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    fit = symem.load_fit(FOLDER / f"{name}.json")
    assert fit.to_dict() == json.loads(fit.to_json()) == saved
    assert fit.unit_logliks(FOLDER / f"{name}.csv").sum() == pytest.approx(saved["loglik"], abs=1e-6)
    assert all(param in str(fit) for param in saved["params"])


def test_it_says_that_it_lacks_the_effects_of_its_groups():
    fit = symem.load_fit(FOLDER / "plots.json")
    with pytest.warns(UserWarning, match="does not hold the posteriors"):
        found = fit.predict({"field": ["a"], "water": [0]}, by_row=True)
    assert found["crop_imputed"] == pytest.approx([float(fit.params["base"])])
