"""A new row of a known group must be predicted as it would be beside the training rows."""

import json

import numpy as np
import pytest
from scipy import stats

import symem

RNG = np.random.default_rng(0)
N = 48
G = np.arange(N) // 6
X, EFFECT = RNG.normal(size=N), 1.5 * RNG.normal(size=8)[G]
NORMAL = EFFECT + X + RNG.normal(size=N)
BITS, COUNTS = 1.0 * (NORMAL > 0), 1.0 * RNG.poisson(np.exp(EFFECT / 2))
HEAD = "dim N, G\ninput g[N] : G\ninput x[N] : real\nparam a : real\nparam s : positive\n"
SCHOOLS = HEAD + "dim H\ninput h[G] : H\n"
INTERCEPT = "latent u[k in G] ~ Normal(0, s)\n"
CLASSES = "dim K = 2\nparam w[K] : simplex\nparam m[K] : real\n"
VALUES = {"a": 0.3, "s": 1.2, "w": [0.6, 0.4], "m": [-1, 1], "S": [[1, 0.4], [0.4, 0.7]]}

MODELS = {
    "normal, with a mean that is not linear": (
        HEAD + INTERCEPT + "observed y[i in N] ~ LogNormal(a + u[g[i]], 1)",
        np.exp(NORMAL),
    ),
    "slopes": (
        HEAD + "dim Q = 2\nparam S[Q, Q] : covariance\nlatent u[k in G, Q] ~ MultivariateNormal(0, S)\n"
        "observed y[i in N] ~ LogNormal(a + u[g[i], 0] + u[g[i], 1] * x[i], s)",
        np.exp(NORMAL),
    ),
    "quadrature": (HEAD + INTERCEPT + "observed y[i in N] ~ Bernoulli(logistic(a * x[i] + u[g[i]]))", BITS),
    "conjugate": (
        HEAD + "latent u[k in G] ~ Gamma(s, s)\nobserved y[i in N] ~ Poisson(u[g[i]] * exp(a * x[i]))",
        COUNTS,
    ),
    "a class and an effect": (
        HEAD + CLASSES + "latent z[k in G] ~ Categorical(w)\nlatent u[k in G] ~ Normal(m[z[k]], s)\n"
        "observed y[i in N] ~ Normal(u[g[i]] + a * m[z[g[i]]] * x[i], 1)",
        NORMAL,
    ),
    "a latent of each row": (
        HEAD + "latent b[k in G] ~ Bernoulli(0.4)\nlatent z[i in N] ~ Bernoulli(logistic(a + 2 * b[g[i]]))\n"
        "observed y[i in N] ~ Normal(2 * z[i], s)",
        NORMAL,
    ),
    "an effect for each column": (
        HEAD + "dim J\nlatent u[k in G, j in J] ~ Normal(0, s)\n"
        "observed y[i in N, j in J] ~ Bernoulli(logistic(a + u[g[i], j]))",
        np.c_[BITS, COUNTS > 0],
    ),
    "nested": (
        SCHOOLS + "latent v[j in H] ~ Normal(0, 1)\n" + INTERCEPT + "observed y[i in N] ~ "
        "LogNormal(a + u[g[i]] + v[h[g[i]]], 1)",
        np.exp(NORMAL),
    ),
    "nested in a class": (
        SCHOOLS + CLASSES + "latent z[j in H] ~ Categorical(w)\nlatent u[k in G] ~ Normal(m[z[h[k]]], s)\n"
        "observed y[i in N] ~ Bernoulli(logistic(a * x[i] + u[g[i]]))",
        BITS,
    ),
}


def fitted(source, y, **options):
    data, model = {"g": G, "h": G // 3, "x": X, "y": y}, symem.parse(source)
    init = {name: value for name, value in VALUES.items() if name in model._checked.variables}
    return model.fit(data, init=init, max_iter=0, identify=False, **options), data


@pytest.mark.parametrize("name", MODELS)
def test_it_equals_a_prediction_beside_the_training_rows(name, tmp_path):
    _, data = fitted(*MODELS[name], output=tmp_path / "fit.json")
    fit = symem.load_fit(tmp_path / "fit.json")
    # Two known groups, a new group in a known school, and a new group in a new one.
    new = {"g": np.array([7, 2, 20, 2, 21]), "h": np.array([2, 0, 1, 0, 9]), "x": X[:5]}
    blank = new | {"y": np.full((5, *data["y"].shape[1:]), np.nan)}
    wanted = fit.predict({key: np.concatenate([data[key], blank[key]]) for key in data}, by_row=True)
    found = fit.predict(new, by_row=True)
    assert found.keys() == wanted.keys()
    for column in (column for column in found if column.endswith(("_imputed", "_mean", "_sd")) or "_prob_" in column):
        np.testing.assert_allclose(found[column], wanted[column][N:], rtol=2e-5, atol=2e-6, err_msg=column)


@pytest.fixture(scope="module")
def fit():
    return fitted(HEAD + INTERCEPT + "observed y[i in N] ~ Normal(a + u[g[i]], 1)", NORMAL)[0]


def shrunk(values):
    return (values - 0.3).sum() / (len(values) + 1 / 1.2**2)


def test_a_group_with_an_observation_is_judged_by_the_rows_given(fit):
    rows = {"g": [3, 3, 5], "x": [0, 0, 0], "y": [4, np.nan, np.nan]}
    assert fit.posterior(rows)["u"].mean == pytest.approx([shrunk(np.array([4])), shrunk(NORMAL[G == 5])])


def test_an_outcome_may_be_left_out_but_not_misspelt_or_scored():
    fit = symem.parse("dim N\ninput x[N] : real\nparam b : real\nobserved height[i in N] ~ Normal(b * x[i], 1)").fit(
        {"x": [1, 2], "height": [3, 6]}
    )
    assert fit.predict({"x": [5]})["height_imputed"] == pytest.approx([15])
    with pytest.raises(symem.DataError, match="heigt"):
        fit.predict({"x": [5], "heigt": [1]})
    with pytest.raises(symem.DataError, match="no column 'height'"):
        fit.unit_logliks({"x": [5]})


def test_a_fit_without_its_groups_says_so_and_a_damaged_one_is_refused(fit, tmp_path):
    result, path, rows = fit.to_dict(), tmp_path / "fit.json", {"g": [5], "x": [0]}
    result["groups"]["G"]["names"].pop()
    path.write_text(json.dumps(result))
    with pytest.raises(symem.DataError, match="damaged"):
        symem.load_fit(path)
    del result["groups"]
    path.write_text(json.dumps(result))
    with pytest.warns(UserWarning, match="does not hold the posteriors"):
        assert symem.load_fit(path).predict(rows, by_row=True)["y_imputed"] == pytest.approx([0.3])


def test_a_streamed_fit_saves_the_same(fit, tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.c_[G, X, NORMAL], "%.17g", ",", header="g,x,y", comments="")
    streamed = fit.model.fit(tmp_path / "rows.csv", init=fit, max_iter=0, identify=False, stream=True)
    assert streamed.predict({"g": [5], "x": [0]})["u_mean"] == pytest.approx([shrunk(NORMAL[G == 5])])


def test_a_model_without_groups_saves_none():
    assert "groups" not in fitted(HEAD + "observed y[i in N] ~ Normal(a, s)", NORMAL)[0].to_dict()


def test_a_known_group_keeps_its_effect_on_an_event():
    source = "dim N, G\ninput g[N] : G\nparam a : real\nlatent u[j in G] ~ Normal(0, 1)\n"
    source += "latent w[i in N] ~ Normal(a + u[g[i]], 1)\nobserved y[i in N] = w[i] > 0"
    fit = symem.parse(source).fit({"g": [0] * 4 + [1] * 4, "y": [1, 1, 1, 1, 0, 0, 1, 0]})
    u, a = np.linspace(-8, 8, 2001), fit.params["a"]
    weight = stats.norm.pdf(u) * stats.norm.cdf(a + u) ** 4
    found = fit.predict({"g": [0, 1], "y": [np.nan, 1]})
    assert found["y_imputed"][0] == pytest.approx(weight @ stats.norm.cdf(a + u) / weight.sum(), abs=1e-3)
    assert found["w_mean"][0] == pytest.approx(a + weight @ u / weight.sum(), abs=1e-3)
