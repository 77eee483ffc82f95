import json

import numpy as np
import pytest
from scipy import stats

import symem
from symem.inference import information

MIXTURE = """
dim N
dim K = 2
param w[K] : simplex
param mu[K] : real
param sigma[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])
"""
LINE = """
dim N
input x[N], u[N] : real
param a, b, c : real
param s : positive
observed y[i in N] ~ Normal(a + b * x[i] + c * u[i], s)
"""
SHARES = """
dim N
dim C = 4
param p[C] : simplex
observed y[i in N] ~ Categorical(p)
"""
mixture, line, shares = map(symem.parse, (MIXTURE, LINE, SHARES))


def two_clusters():
    rng = np.random.default_rng(0)
    return np.concatenate([rng.normal(0, 1, 120), rng.normal(4, 1.5, 180)])


def codes(fit):
    return [warning["code"] for warning in fit.warnings]


def inverse_hessian(loglik, at, step=1e-4):
    steps = step * np.eye(len(at))
    corners = [
        [sum(s * t * loglik(at + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps] for b in steps
    ]
    return np.linalg.inv(-np.array(corners) / (4 * step**2))


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-12, 0), (1, 1.7e9), (1e15, 0)])
def test_a_mixture_matches_a_numerical_hessian_in_any_units(unit, origin):
    x = two_clusters()
    fit = mixture.fit({"x": origin + unit * x}, starts=2, stderr=True, order_by="mu")
    at = np.r_[fit.params["w"][0], (fit.params["mu"] - origin) / unit, fit.params["sigma"] / unit]
    expected = inverse_hessian(lambda v: np.log(stats.norm.pdf(x[:, None], v[1:3], v[3:]) @ [v[0], 1 - v[0]]).sum(), at)
    assert fit.covariance.labels == ["w[0]", "w[1]", "mu[0]", "mu[1]", "sigma[0]", "sigma[1]"]
    units, kept = np.array([1, *[unit] * 4]), [0, 2, 3, 4, 5]
    np.testing.assert_allclose(fit.covariance.matrix[np.ix_(kept, kept)] / np.outer(units, units), expected, rtol=3e-3)
    assert fit.covariance.matrix[0, 1] == pytest.approx(-expected[0, 0], rel=3e-3)
    assert not fit.warnings


@pytest.mark.parametrize(("origin", "apart"), [(0, 1), (1.7e9, 1), (2000, 1e-5)])
def test_covariates_that_only_look_collinear_keep_their_errors(origin, apart):
    rng = np.random.default_rng(1)
    x, noise = 10 * rng.normal(size=200), rng.normal(size=200)
    u = x + apart * rng.normal(size=200)
    fit = line.fit({"x": origin + x, "u": u, "y": 1 + 0.3 * x + noise}, stderr=True)
    inverse = np.linalg.pinv(np.c_[np.ones(200), x, u])
    inverse[0] -= origin * inverse[1]
    expected = fit.params["s"] * np.linalg.norm(inverse, axis=1)
    np.testing.assert_allclose([fit.stderr[name] for name in "abc"], expected, rtol=5e-3)


@pytest.mark.parametrize("options", [{"stderr": True}, {"bootstrap": 5}])
def test_a_straight_ridge_spares_the_other_parameters(options):
    rng = np.random.default_rng(2)
    x = rng.normal(size=100)
    fit = line.fit({"x": x, "u": 0.3 * x, "y": x + rng.normal(size=100)}, **options)
    assert np.isnan([fit.stderr["b"], fit.stderr["c"]]).all() and fit.stderr["a"] > 0
    if "stderr" in options:
        assert fit.stderr["s"] == pytest.approx(fit.params["s"] / np.sqrt(200), rel=1e-4)


def test_a_rotation_has_no_errors_and_leaves_those_of_the_rest():
    model = symem.parse("""
        dim N, D
        dim F = 2
        param W[D, F], mu[D] : real
        param psi[D] : positive
        latent f[i in N, k in F] ~ Normal(0, 1)
        observed x[i in N, d in D] ~ Normal(mu[d] + W[d] @ f[i], psi[d])
    """)
    rng = np.random.default_rng(3)
    loadings = np.array([[1, 0.2], [1, 0.1], [0.8, 0.3], [0.1, 1], [0.3, 0.9], [0.2, 1]])
    data = {"x": rng.normal(size=(400, 2)) @ loadings.T + 0.7 * rng.normal(size=(400, 6))}
    free, pinned = (model.fit(data, stderr=True, starts=2, fix=fix) for fix in (None, {"W[0, 1]": 0}))
    assert np.isnan(free.stderr["W"]).all()
    assert pinned.stderr["W"][0, 1] == 0 and np.count_nonzero(pinned.stderr["W"] > 0) == 11
    np.testing.assert_allclose(free.stderr["psi"], pinned.stderr["psi"], rtol=1e-3)
    np.testing.assert_allclose(free.stderr["mu"], data["x"].std(axis=0) / 20, rtol=1e-3)


def test_a_covariance_has_the_errors_of_normal_theory():
    model = symem.parse(
        "dim N, D\nparam m[D] : real\nparam S[D, D] : covariance\nobserved x[i in N, D] ~ MultivariateNormal(m, S)"
    )
    fit = model.fit({"x": np.random.default_rng(4).normal(size=(9, 2)) @ [[1e3, 1e-2], [0, 1e-3]]}, stderr=True)
    cov = fit.params["S"]
    np.testing.assert_allclose(fit.stderr["S"], np.sqrt((cov**2 + np.outer(np.diag(cov), np.diag(cov))) / 9), rtol=1e-3)
    assert (np.diag(fit.intervals["S"][0]) > 0).all()


def test_weights_a_fixed_share_and_an_answer_that_is_never_given(tmp_path):
    fit = shares.fit({"y": [0, 1, 3]}, weights=[1, 19, 5], fix={"p[3]": 0.2}, stderr=True, output=tmp_path / "fit.json")
    error = 0.8 * np.sqrt(0.05 * 0.95 / 20)
    np.testing.assert_allclose(fit.stderr["p"], [error, error, 0, 0], rtol=1e-5)
    lower, upper = fit.intervals["p"]
    assert 0 < lower[0] < 0.04 < upper[0] and upper[1] < 0.8
    assert str(symem.load_fit(tmp_path / "fit.json")) == str(fit) and "fixed" in str(fit) and "p[2]" not in str(fit)


def test_a_share_on_the_boundary(tmp_path):
    model = symem.parse("""
        dim N
        dim K = 3
        param p[K] : simplex
        latent z[i in N] ~ Categorical(p)
        observed y[i in N] ~ Normal(20 * z[i], 1)
    """)
    fit = model.fit({"y": [0, 20]}, weights=[1, 19], stderr=True, output=tmp_path / "fit.json")
    error = np.sqrt(0.05 * 0.95 / 20)
    np.testing.assert_allclose(fit.stderr["p"], [error, error, np.nan], rtol=1e-5)
    assert json.loads(fit.to_json())["stderr"]["p"][2] is None and "no_stderr" in codes(fit)
    assert str(symem.load_fit(tmp_path / "fit.json")) == str(fit)


def test_a_variance_that_vanishes_is_on_the_boundary():
    model = symem.parse("""
        dim N, G
        input g[N] : G
        param m : real
        param s, tau : positive
        latent b[j in G] ~ Normal(0, tau)
        observed y[i in N] ~ Normal(m + b[g[i]], s)
    """)
    y = np.random.default_rng(5).normal(size=(20, 5))
    y = (y - 0.7 * y.mean(axis=1, keepdims=True)).ravel()
    fit = model.fit({"y": y, "g": np.repeat(np.arange(20), 5)}, stderr=True)
    assert np.isnan(fit.stderr["tau"])
    assert fit.stderr["m"] == pytest.approx(y.std() / 10, rel=1e-3)


def test_a_prior_adds_its_curvature():
    model = symem.parse("dim N\nparam m : real\nprior m ~ Normal(0, 0.5)\nobserved y[i in N] ~ Normal(m, 1)")
    assert model.fit({"y": np.arange(5.0)}, stderr=True).stderr["m"] == pytest.approx(1 / 3)


def test_a_kink_is_not_taken_for_curvature():
    model = symem.parse("""
        dim N
        param m : real
        density Laplace(x : real | m : real) = exp(-abs(x - m)) / 2
        observed y[i in N] ~ Laplace(m)
    """)
    y = np.random.default_rng(6).laplace(size=51)
    assert np.isnan(model.fit({"y": y}, init={"m": np.median(y)}, max_iter=0, stderr=True).stderr["m"])


def test_a_point_that_is_no_maximum_is_called_so():
    start = {"w": [0.5, 0.5], "mu": [1, 3], "sigma": [1, 1]}
    assert "not_at_maximum" in codes(mixture.fit({"x": two_clusters()}, init=start, max_iter=0, stderr=True))


def test_the_bootstrap_keeps_labels_and_agrees_with_the_information():
    fits = [
        mixture.fit({"x": two_clusters()}, starts=2, order_by="mu", **o) for o in ({"stderr": True}, {"bootstrap": 30})
    ]
    for name in ("w", "mu", "sigma"):
        np.testing.assert_allclose(fits[1].stderr[name], fits[0].stderr[name], rtol=0.4)
    np.testing.assert_allclose(np.sqrt(np.diag(fits[1].covariance.matrix))[2:4], fits[1].stderr["mu"])


def test_the_bootstrap_draws_each_copy_of_a_weighted_row():
    fit = shares.fit({"y": [0, 1]}, set={"C": 2}, weights=[300, 700], bootstrap=100)
    assert fit.stderr["p"][0] == pytest.approx(np.sqrt(0.21 / 1000), rel=0.2)


def test_one_sequence_is_bootstrapped_by_simulation():
    model = symem.parse("""
        dim T
        param a : real
        observed y[t in T] ~ Normal(0 if first(t) else a * y[t-1], 1)
    """)
    fit = model.fit({"y": np.random.default_rng(7).normal(size=100)}, bootstrap=30)
    assert fit.to_dict()["intervals"]["method"] == "parametric bootstrap"
    assert fit.stderr["a"] == pytest.approx(0.1, rel=0.3)


def test_an_angle_near_the_cut_is_bootstrapped_whole():
    model = symem.parse("dim N\nparam m : real\nobserved y[i in N] ~ VonMises(m, 4)")
    y = np.random.default_rng(8).vonmises(0, 4, 50)
    assert model.fit({"y": np.pi + np.r_[y, -y]}, bootstrap=30).stderr["m"] == pytest.approx(0.054, rel=0.4)


def test_damaged_errors_are_refused(tmp_path):
    result = shares.fit({"y": [0, 1, 2, 3]}, stderr=True).to_dict()
    (tmp_path / "fit.json").write_text(json.dumps(result | {"stderr": {"p": [1]}}))
    with pytest.raises(symem.DataError, match="standard errors"):
        symem.load_fit(tmp_path / "fit.json")


def test_a_long_table_finds_its_steps_on_a_sample_and_scores_by_a_kernel():
    x = np.random.default_rng(0).normal(3, 2, 600_000)
    model = symem.parse("dim N\nparam m : real\nparam s : positive\nobserved x[i in N] ~ Normal(m, s)")
    options = {"identify": False, "backend": "native", "init": {"m": x.mean(), "s": x.std()}, "max_iter": 0}
    errors = model.fit({"x": x}, stderr=True, **options).stderr
    np.testing.assert_allclose([errors["m"], errors["s"]], x.std() / np.sqrt([len(x), 2 * len(x)]), rtol=1e-7)


@pytest.mark.parametrize("has_kink", [False, True])
def test_a_large_job_takes_one_side_only_where_that_is_exact(has_kink, monkeypatch):
    one_side, taken = information._from_one_side, []
    monkeypatch.setattr(information, "_KERNEL_WORK", 0)
    monkeypatch.setattr(information, "_PILOT_ROWS", 100)
    monkeypatch.setattr(information, "_from_one_side", lambda *given: taken.append(one_side(*given)) or taken[-1])
    rng = np.random.default_rng(0)
    x, y = np.arange(400) % 2, rng.poisson(3, 400)
    totals = np.bincount(x, y)
    init = {"a": np.log(totals[0] / 200), "b": np.log(totals[1] / totals[0])}
    text = "dim N\ninput x[N] : real\nparam a, b : real\nobserved y[i in N] ~ Poisson(exp(a + b * x[i]))\n"
    if has_kink:  # behind the estimate, where no step forwards crosses it
        text += f"density Peak(v : real | m : real) = exp(-abs(v - m)) / 2\nprior b ~ Peak({init['b'] - 1e-5})"
    data = {"x": x + rng.normal(size=400) * 1e-12, "y": y}  # so that no rows merge
    fit = symem.parse(text).fit(data, init=init, max_iter=0, stderr=True, identify=False)
    assert list(taken[0][2]) == [not has_kink] * 2
    if not has_kink:
        assert [fit.stderr["a"], fit.stderr["b"]] == pytest.approx(np.sqrt(np.cumsum(1 / totals)), rel=1e-6)


@pytest.mark.parametrize("origin", [1e10, 3e10])
def test_errors_do_not_depend_on_an_origin_whose_rounding_is_near_a_step(origin):
    model = symem.parse(
        "dim N, G\ninput g[N] : G\nparam a : real\nparam tau, s : positive\n"
        "latent u[j in G] ~ Normal(a, tau)\nobserved y[i in N] ~ Normal(u[g[i]], s)"
    )
    rng, g = np.random.default_rng(0), np.repeat(np.arange(2000), 5)
    y = (origin + rng.normal(rng.normal(0, 0.3, 2000)[g])) - origin
    near, far = (model.fit({"g": g, "y": y + offset}, stderr=True) for offset in (0, origin))
    assert near.stderr["a"] == pytest.approx(np.sqrt((near.params["tau"] ** 2 + near.params["s"] ** 2 / 5) / 2000))
    assert all(far.stderr[name] == pytest.approx(near.stderr[name], rel=3e-3) for name in near.stderr)
    near, far = (model.fit({"g": g, "y": y + offset}, stderr_kind="robust", stderr=True) for offset in (0, origin))
    assert all(far.stderr[name] == pytest.approx(near.stderr[name], rel=1e-2) for name in near.stderr)
