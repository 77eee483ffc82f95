"""Robust and clustered standard errors, against the textbook's formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import symem

RNG = np.random.default_rng(2)
LINE = symem.parse("""dim N
input x[N] : real
param a, b : real
param s : positive
observed y[i in N] ~ Normal(a + b * x[i], s)
derived at_two = a + 2 * b""")
X = RNG.normal(size=120)
TABLE = pd.DataFrame({"x": X, "y": X + np.exp(X) * RNG.normal(size=120), "w": RNG.integers(1, 4, 120)})
TABLE["firm"] = [f"f{n}" for n in RNG.permutation(120) % 40]
QUICK = {"identify": False, "starts": 1, "backend": "numpy"}


@pytest.mark.parametrize(("cluster", "stream"), [(None, False), ("firm", False), ("firm", True)])
def test_a_weighted_regression_has_whites_errors(cluster, stream, tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    fit = LINE.fit(tmp_path / "table.csv", weights="w", stderr_kind="robust", cluster=cluster, stream=stream, **QUICK)
    design, w = np.c_[np.ones(120), X], TABLE["w"].to_numpy()[:, None]
    scores = design * (TABLE["y"].to_numpy() - design @ [fit.params["a"], fit.params["b"]])[:, None]
    totals = pd.DataFrame(w * scores).groupby(TABLE["firm"]).sum().to_numpy() if cluster else np.sqrt(w) * scores
    bread = np.linalg.inv(design.T @ (w * design))
    expected = bread @ totals.T @ totals @ bread
    fit.save(tmp_path / "fit.json")
    fit = symem.load_fit(tmp_path / "fit.json")
    assert_allclose(fit.covariance.matrix[:2, :2], expected, rtol=1e-6)
    assert_allclose(fit.stderr["at_two"] ** 2, [1, 2] @ expected @ [1, 2], rtol=1e-6)
    assert ("clustered by firm, in 40 clusters" if cluster else "robust standard errors") in str(fit)
    assert list(fit.to_dict()["bind"]) == ["x", "y"]


def test_groups_are_the_units_and_cannot_be_split():
    model = symem.parse("""dim N, Firm
    input firm[N] : Firm
    param m : real
    latent u[f in Firm] ~ Normal(m, 1)
    observed y[i in N] ~ Normal(u[firm[i]], 1)""")
    means = TABLE.groupby("firm")["y"].mean()
    assert_allclose(model.fit(TABLE, stderr_kind="robust", **QUICK).stderr["m"], means.std(ddof=0) / 40**0.5, rtol=1e-5)
    with pytest.raises(symem.DataError, match="must hold each whole firm.*column 'w', row"):
        model.fit(TABLE, cluster="w")


@pytest.mark.parametrize(
    ("column", "words"), [("a", "has one cluster"), (["a", "b", None] * 40, "column 'c', row 3 is missing")]
)
def test_clusters_that_are_refused(column, words):
    with pytest.raises(symem.SymemError, match=words):
        LINE.fit(TABLE.assign(c=column), cluster="c")
