import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import symem
from symem.sklearn import Estimator

EXAMPLES = Path(__file__).parents[1] / "examples"
DIAGONAL = symem.parse("""
dim N, D
dim K = 2
param w[K] : simplex
param mu[K, D] : real
param sigma[K, D] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N, d in D] ~ Normal(mu[z[i], d], sigma[z[i], d])
""")
COLLAPSING_CHECKS = {
    "check_estimators_dtypes": "its 20 rows are cast to 0, 1 and 2, and a component settles on one value of a column",
}


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    return rng.permutation(np.concatenate([rng.normal([0, 0], [1, 2], (90, 2)), rng.normal([4, 9], 1, (60, 2))]))


@pytest.fixture(scope="module")
def fitted(X):
    return Estimator(DIAGONAL, starts=4, tol=1e-11, order_by="w").fit(X)


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks():
    results = check_estimator(Estimator(DIAGONAL), on_fail=None)
    failures = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert failures.keys() == COLLAPSING_CHECKS.keys(), failures
    assert all("collapsed" in str(error) for error in failures.values())
    assert sum(result["status"] == "passed" for result in results) > 30


def test_scikit_learn_collapses_too_on_the_excused_data():
    cells = (3 * np.random.RandomState(0).uniform(size=(20, 5))).astype(int)
    peer = GaussianMixture(2, covariance_type="diag", n_init=5, random_state=0).fit(cells)
    assert peer.covariances_.min() == pytest.approx(peer.reg_covar)


def test_it_agrees_with_gaussian_mixture(X, fitted):
    peer = GaussianMixture(2, covariance_type="diag", reg_covar=0, tol=1e-14, random_state=0).fit(X)
    order = np.argsort(peer.weights_)
    new = X[:40] + 0.5
    np.testing.assert_allclose(fitted.predict_proba(new), peer.predict_proba(new)[:, order], atol=1e-5)
    np.testing.assert_array_equal(order[fitted.predict(new)], peer.predict(new))
    np.testing.assert_allclose(fitted.score_samples(new), peer.score_samples(new), atol=1e-5)
    assert fitted.score(new) == pytest.approx(peer.score(new))
    assert fitted.bic(new) == pytest.approx(peer.bic(new))


def test_a_missing_cell_is_integrated_out_and_an_empty_row_does_not_count(fitted):
    w, mu, sigma = (fitted.params_[name] for name in ("w", "mu", "sigma"))
    rows = np.array([[1.0, np.nan], [np.nan, np.nan], [3.0, np.nan]])
    expected = np.log([w @ stats.norm.pdf(1, mu[:, 0], sigma[:, 0]), 1, w @ stats.norm.pdf(3, mu[:, 0], sigma[:, 0])])
    np.testing.assert_allclose(fitted.score_samples(rows), expected, atol=1e-12)
    assert fitted.bic(rows) == pytest.approx(-2 * expected.sum() + 9 * np.log(2))


def test_an_impossible_row_scores_minus_infinity():
    coin = symem.parse("dim N\nparam p : probability\nobserved y[i in N] ~ Bernoulli(p)")
    assert Estimator(coin).fit([[1], [1]]).score_samples([[1], [0]]).tolist() == [0, -np.inf]


def test_samples_follow_the_fit(fitted):
    rows, classes = fitted.sample(4000)
    assert rows.shape == (4000, 2)
    for k in range(2):
        assert np.mean(classes == k) == pytest.approx(fitted.params_["w"][k], abs=0.03)
        np.testing.assert_allclose(rows[classes == k].mean(axis=0), fitted.params_["mu"][k], atol=0.15)
        np.testing.assert_allclose(rows[classes == k].std(axis=0), fitted.params_["sigma"][k], rtol=0.07)


def test_a_frames_columns_are_matched_to_named_levels():
    model = symem.parse('dim N\ndim D = ["a", "b"]\nparam mu[D] : real\nobserved x[i in N, d in D] ~ Normal(mu[d], 1)')
    estimator = Estimator(model).fit(pd.DataFrame({"b": [99.0, 101], "a": [-1.0, 1]}))
    np.testing.assert_allclose(estimator.params_["mu"], [0, 100], atol=1e-9)
    rows, classes = estimator.sample(50)
    np.testing.assert_allclose(rows.mean(axis=0), [100, 0], atol=1)
    assert classes is None


def test_sampled_states_are_positions_whatever_the_names(X):
    model = symem.parse(DIAGONAL.source.replace("dim K = 2", 'dim K = ["one", "other"]'))
    estimator = Estimator(model, starts=2).fit(pd.DataFrame(X, columns=["z", "x"]))
    rows, classes = estimator.sample(200)
    assert np.mean(estimator.predict(pd.DataFrame(rows, columns=["z", "x"])) == classes) > 0.97
    assert not np.array_equal(rows, estimator.sample(200, seed=1)[0])


def test_labels_are_data_for_a_categorical():
    model = symem.parse("dim N, Kind\nparam p[Kind] : simplex\nobserved kind[i in N] ~ Categorical(p)")
    estimator = Estimator(model).fit([["x"], ["y"], ["y"], ["y"]])
    np.testing.assert_allclose(estimator.score_samples([["y"], ["x"]]), np.log([0.75, 0.25]))
    assert set(estimator.sample(50)[0].ravel()) == {"x", "y"}


def test_it_pickles(X, fitted):
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.predict_proba(X), fitted.predict_proba(X))
    assert copy.result_.to_dict() == fitted.result_.to_dict()


def test_a_grid_search_over_a_pipeline_finds_the_clusters(X):
    pipeline = make_pipeline(StandardScaler(), Estimator(DIAGONAL, starts=2))
    search = GridSearchCV(pipeline, {"estimator__set": [{"K": 1}, {"K": 2}]}, cv=2, error_score="raise").fit(X)
    assert search.best_params_ == {"estimator__set": {"K": 2}}
    assert sorted(np.bincount(search.predict(X))) == [60, 90]


def test_it_warns_when_the_fit_does(X):
    with pytest.warns(ConvergenceWarning):
        Estimator(DIAGONAL, init={"mu": [[0, 0], [1, 1]]}, max_iter=1).fit(X)


def test_one_of_several_latents_must_be_named():
    types = [["A"], ["B"], ["AB"], ["O"]]
    estimator = Estimator(EXAMPLES / "abo" / "model.em").fit(types)
    with pytest.raises(symem.OptionError, match="mother or father"):
        estimator.predict(types)
    np.testing.assert_allclose(
        estimator.set_params(latent="mother").predict_proba([["AB"]]), [[0.5, 0.5, 0]], atol=1e-12
    )


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (EXAMPLES / "regression_mixture" / "model.em", r"one observed matrix, but this reads x\[N\], y\[N\]"),
        (EXAMPLES / "hidden_markov" / "model.em", "independent rows"),
        (DIAGONAL.source, "symem.parse"),
        (None, "not NoneType"),
    ],
    ids=["input", "sequence", "text", "none"],
)
def test_an_unsuitable_model_is_refused(X, model, words):
    with pytest.raises(symem.OptionError, match=words):
        Estimator(model).fit(X)


def test_without_scikit_learn_it_says_what_to_install():
    script = "import sys; sys.modules['sklearn'] = None; import symem.sklearn"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'scikit-learn" in done.stderr.splitlines()[-1]
