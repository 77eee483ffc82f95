"""A design matrix that comes as a frame in a dict, and predictions for rows that have no outcome."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import symem

DESIGN = pd.DataFrame({"Intercept": 1.0, "C(arm)[T.b]": [0.0, 1, 0, 1]})
DATA = {"x": DESIGN, "g": ["a", "a", "b", "b"], "y": [1.0, 4, 0, 1]}
MODEL = """dim N, G, P
input g[N] : G
input x[N, P] : real
param b[P] : real
latent u[k in G] ~ Normal(0, 1)
observed y[i in N] ~ Normal(x[i] @ b + u[g[i]], 1)"""


@pytest.fixture(scope="module")
def fit():
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # only evaluating is no failure to converge
        return symem.parse(MODEL).fit(DATA, init={"b": [1, 2]}, max_iter=0)


def test_a_frame_in_a_dict_names_the_levels_and_is_matched_by_name(fit):
    assert fit.levels["P"] == list(DESIGN)
    for design in (DESIGN.iloc[:, ::-1], DESIGN.to_numpy(), pd.DataFrame(DESIGN.to_numpy())):
        assert_allclose(fit.unit_logliks(DATA | {"x": design}).sum(), fit.loglik)


def test_rows_with_no_outcome_column_are_each_predicted(fit):
    new = {"x": DESIGN, "g": ["a", "a", "b", "c"]}
    assert_allclose(fit.predict(new)["y_imputed"], [1 + 1 / 3, 3 + 1 / 3, 0, 3], atol=1e-9)
    assert len(fit.predict(new, latent="u")["g"]) == len(fit.predict(new | {"y": np.full(4, np.nan)})["g"]) == 3
