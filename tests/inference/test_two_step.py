"""Two-step fits, nested tests and replicates, on one small latent class model."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import bernoulli, chi2, norm

import symem
from symem.backends import processes

pytestmark = pytest.mark.filterwarnings("error")

CLASSES = """
dim N
dim J
dim K = 2
param w[K] : simplex
param p[K, J] : probability
latent z[i in N] ~ Categorical(w)
observed y[i in N, j in J] ~ Bernoulli(p[z[i], j])
"""
DISTAL = CLASSES + "param m[K] : real\nderived gap = m[1] - m[0]\nobserved x[i in N] ~ Normal(m[z[i]], 1)"
LINE = "dim N\ninput x[N] : real\nparam a, b : real\nparam s : positive\nobserved y[i in N] ~ Normal(a + b * x[i], s)"


def hessian(function, at, step=1e-4):
    moves = np.eye(len(at)) * step
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    rows = [[sum(s * t * function(at + s * u + t * v) for s, t in corners) for u in moves] for v in moves]
    return np.array(rows) / (4 * step**2)


def test_the_second_steps_errors_allow_for_the_first():
    rng = np.random.default_rng(0)
    z = rng.random(300) < 0.4
    y, x = (rng.random((300, 3)) < np.where(z, 0.8, 0.25)[:, None]).astype(float), rng.normal(2.0 * z)
    first = symem.parse(CLASSES).fit({"y": y}, stderr=True, starts=2)
    second = symem.parse(DISTAL).fit({"y": y, "x": x}, first_step=first, stderr=True, starts=2)
    np.testing.assert_array_equal(second.params["p"], first.params["p"])
    np.testing.assert_allclose(second.stderr["p"], first.stderr["p"], rtol=1e-8)

    def loglik(v):
        joint = np.log([v[0], 1 - v[0]]) + bernoulli.logpmf(y[:, None], v[1:7].reshape(2, 3)).sum(axis=2)
        return logsumexp(joint + (norm.logpdf(x[:, None], v[7:]) if len(v) > 7 else 0), axis=1).sum()

    at = np.r_[first.params["w"][0], first.params["p"].ravel(), second.params["m"]]
    whole, earlier = -hessian(loglik, at), np.linalg.inv(-hessian(loglik, at[:7]))
    naive = np.linalg.inv(whole[7:, 7:])
    right = naive + naive @ whole[7:, :7] @ earlier @ whole[:7, 7:] @ naive
    np.testing.assert_allclose(second.stderr["m"], np.sqrt(np.diag(right)), rtol=1e-3)
    assert second.stderr["gap"] == pytest.approx(np.sqrt(right[0, 0] + right[1, 1] - 2 * right[0, 1]), rel=1e-3)
    assert (np.diag(right) > 1.05 * np.diag(naive)).all()
    with pytest.raises(symem.OptionError, match="would not repeat the first step"):
        second.model.fit({"y": y, "x": x}, first_step=first, bootstrap=10)


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    x, noise = np.random.default_rng(1).normal(size=(2, 40))
    y, path = 0.3 * x + noise, tmp_path_factory.mktemp("line") / "line.csv"
    np.savetxt(path, np.c_[x, y], delimiter=",", header="x,y", comments="")
    return symem.parse(LINE), path, np.corrcoef(x, y)[0, 1]


def test_nested_fits_get_a_chi_squared_test_in_either_order(line):
    model, path, r = line
    test = symem.select([model, symem.parse(LINE + "\nfix b = 0")], path, nested=True).table[1]["chi2_test"]
    statistic = -40 * np.log(1 - r**2)
    assert (test["statistic"], test["p_value"]) == pytest.approx((statistic, chi2.sf(statistic, 1)), rel=1e-6)
    assert (test["df"], test["on_boundary"]) == (1, False)


def test_a_null_on_a_boundary_is_warned_of_once():
    model = symem.parse(CLASSES)
    y = np.random.default_rng(0).random((100, 3)) < np.repeat([0.2, 0.8], 50)[:, None]
    with pytest.warns(symem.SymemWarning, match="more latent classes") as raised:
        table = symem.select(model, {"y": y.astype(float)}, over={"K": [1, 2]}, nested=True, starts=2).table
    assert len(raised) == 1 and table[1]["chi2_test"]["on_boundary"]


def test_replicates_are_the_same_on_any_cores_and_streamed(line, monkeypatch):
    model, path, _ = line
    monkeypatch.setattr(processes, "_WORTH_A_FORK", 0)
    ways = [{"threads": 1}, {"threads": 2}, {"stream": True}]
    alone, forked, streamed = (model.fit(path, bootstrap=5, **way).covariance.matrix for way in ways)
    np.testing.assert_array_equal(alone, forked)
    np.testing.assert_allclose(alone, streamed, rtol=1e-6)
    alone, forked, streamed = (symem.select(model, path, folds=3, **way).table[0]["held_out_loglik"] for way in ways)
    assert alone == forked == pytest.approx(streamed, rel=1e-8)
