"""Events, censoring and truncation, against scipy's distribution functions."""

import numpy as np
import pytest
from scipy import special, stats

import symem

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
U = 0.3 + X + RNG.normal(size=60)
LOW = np.floor(2 * U) / 2
HIGH = LOW + 0.5
LOW[:5], HIGH[3:9], HIGH[9:14] = np.nan, np.inf, LOW[9:14]


def parse(text):
    return symem.parse("dim N\n" + text.replace("; ", "\n"))


def loglik(text, data, **init):
    return parse(text).fit(data, init=init, max_iter=0, identify=False).loglik


def one_step(text, data, **init):
    return parse(text).fit(data, init=init, max_iter=1, tol=0, accelerate="none", identify=False).params


GROUPED = """input x[N], lo[N], hi[N] : real; param a, b : real; param s : positive
observed y[i in N] ~ Normal(a + b * x[i], s) censored between lo[i] and hi[i]"""


def test_grouped_data_with_exact_and_open_bounds():
    data, low = {"x": X, "lo": LOW, "hi": HIGH}, np.nan_to_num(LOW, nan=-np.inf)
    fit = parse(GROUPED).fit(data)
    centre, s = fit.params["a"] + fit.params["b"] * X, fit.params["s"]
    law, wide = stats.norm(centre, s), low < HIGH
    assert fit.loglik == pytest.approx(np.log(np.where(wide, law.cdf(HIGH) - law.cdf(low), law.pdf(low))).sum())
    assert fit.n_params == 3 and not fit.warnings
    truncated = stats.truncnorm((low - centre)[wide] / s, (HIGH - centre)[wide] / s, centre[wide], s)
    table = fit.predict(data)
    assert table["y_mean"][wide] == pytest.approx(truncated.mean()) and table["y_sd"][wide] == pytest.approx(
        truncated.std()
    )
    assert table["y_mean"][~wide] == pytest.approx(low[~wide])
    drawn = fit.simulate(like=data, latents=True)
    assert not np.any(drawn["y"] < drawn["lo"]) and not np.any(drawn["y"] > drawn["hi"])
    assert parse(GROUPED).check().passed


def test_a_probit_step_is_least_squares_on_truncated_means():
    text = "input x[N] : real; param a, b : real; latent u[i in N] ~ Normal(a + b * x[i], 1); observed y[i in N] = u[i] > 0"
    side, centre = np.sign(U), 0.1 + 0.5 * X
    new = one_step(text, {"x": X, "y": U > 0}, a=0.1, b=0.5)
    means = centre + side * stats.norm.pdf(centre) / stats.norm.cdf(side * centre)
    assert [new["b"], new["a"]] == pytest.approx(np.polyfit(X, means, 1))
    fit = parse(text).fit({"x": X, "y": U > 0}, init={"a": 0.1, "b": 0.5}, max_iter=0, identify=False)
    assert fit.predict({"x": [1.0]})["y_imputed"] == pytest.approx(stats.norm.cdf(0.6))


def test_a_truncated_poisson_restores_its_lost_zeros():
    y = np.array([1, 1, 2, 3, 1, 4])
    new = one_step("param r : positive; observed y[i in N] ~ Poisson(r) truncated below 1", {"y": y}, r=1.5)
    assert new["r"] == pytest.approx(y.sum() / (6 + 6 / np.expm1(1.5)))


@pytest.mark.parametrize(
    ("law", "truth"),
    [
        ("Normal(a, 1)", stats.norm(2.5)),
        ("Gamma(a, 2)", stats.gamma(2.5, scale=0.5)),
        ("InverseGamma(a, 9)", stats.invgamma(2.5, scale=9)),
        ("StudentT(a, 3, 2)", stats.t(2.5, 3, 2)),
        ("Weibull(a, 3)", stats.weibull_min(2.5, scale=3)),
        ("Poisson(a)", stats.poisson(2.5)),
        ("NegativeBinomial(a, 2)", stats.nbinom(2, 2 / 4.5)),
        ("Binomial(8, a / 10)", stats.binom(8, 0.25)),
        ("Count(a)", stats.poisson(2.5)),
        ("Chi(a)", stats.chi(2.5)),
    ],
)
def test_censoring_within_truncation(law, truth):
    densities = """density Count(x : count | r : positive) = r^x * exp(-r) / factorial(x)
    density Chi(x : positive | k : positive) = x^(k - 1) * exp(-x^2 / 2) / (2^(k / 2 - 1) * gamma(k / 2)); """
    text = f"input lo[N], hi[N] : real; param a : positive; observed y[i in N] ~ {law}"
    low, high, step = np.array([-1, 2, 2, 4.0]), np.array([2, 3, 9, np.inf]), hasattr(truth, "pmf")
    inside = truth.sf(np.maximum(low, 1) - step) - truth.sf(high)
    clauses = " censored between lo[i] and hi[i] truncated below 1"
    found = loglik(densities + text + clauses, {"lo": low, "hi": high}, a=2.5)
    assert found == pytest.approx(np.log(inside / truth.sf(1 - step)).sum(), rel=1e-8)


def test_far_tails_keep_their_accuracy():
    text = "input d[N] : count; param a : positive; observed y[i in N] ~ {} censored right if d[i] == 0"
    data = {"d": [0], "y": [5000]}
    assert loglik(text.format("Gamma(a, 1)"), data, a=2) == pytest.approx(np.log(5001) - 5000, rel=1e-12)
    for law, truth in (("Poisson(a)", stats.poisson(2)), ("NegativeBinomial(a, 3)", stats.nbinom(3, 0.6))):
        expected = special.logsumexp(truth.logpmf(np.arange(5000, 5200)))
        assert loglik(text.format(law), data, a=2) == pytest.approx(expected, rel=1e-11)
    text = "param m : real; observed y[i in N] ~ Normal(m, 1) truncated below 30"
    y = 30 + stats.expon.ppf(np.linspace(0.02, 0.98, 25)) / 15
    m = parse(text).fit({"y": y}).params["m"]
    assert stats.truncnorm.mean(30 - m, np.inf, m) == pytest.approx(y.mean(), abs=1e-5)


def test_a_latent_is_cut_where_an_if_compares_it():
    text = """input x[N] : real; param a : real; latent u[i in N] ~ Normal(a, 1)
    observed y[i in N] ~ Bernoulli(0.9 if abs(u[i]) > 1 else 0.5 if u[i] > x[i] else 0.2)"""
    law = stats.norm(0.4)
    p = 0.9 * (law.sf(1) + law.cdf(-1)) + np.diff(law.cdf([-1 + 0 * X, X.clip(-1, 1), 1 + 0 * X]), axis=0).T @ [
        0.2,
        0.5,
    ]
    assert loglik(text, {"x": X, "y": U > 0}, a=0.4) == pytest.approx(stats.bernoulli.logpmf(U > 0, p).sum())


def test_a_cut_latent_that_others_read():
    text = "param t : positive; latent u[i in N] ~ {} truncated below {}; observed y[i in N] ~ {}"
    found = loglik(text.format("Normal(0, t)", 0, "Normal(u[i], 1)"), {"y": U}, t=2)
    assert found == pytest.approx(stats.skewnorm.logpdf(U, 2, 0, np.sqrt(5)).sum())
    y = np.arange(8)
    expected = stats.nbinom.logpmf(y, 2, 0.5) + stats.gamma.logsf(2, 2 + y) - stats.gamma.logsf(1, 2)
    assert loglik(text.format("Gamma(t, 1)", 1, "Poisson(u[i])"), {"y": y}, t=2) == pytest.approx(
        expected.sum(), abs=1e-3
    )


def test_a_hurdle_leaves_its_point_mass_alone_and_is_simulated_so():
    text = """param p : probability; param r : positive; latent z[i in N] ~ Bernoulli(p)
    observed y[i in N] ~ Delta(0) if z[i] else Poisson(r) truncated below 6"""
    fit = parse(text).fit({"y": [0, 6, 7]}, init={"p": 0.3, "r": 0.5}, max_iter=0, identify=False)
    chances = stats.poisson.pmf([6, 7], 0.5) / stats.poisson.sf(5, 0.5)
    assert fit.loglik == pytest.approx(np.log(0.3 * 0.7**2 * chances.prod()))
    y = fit.simulate(4000)["y"]
    assert [np.mean(y == value) for value in (0, 6, 7)] == pytest.approx([0.3, *0.7 * chances], abs=0.025)


KNOWN = "dim K = 3; input c[N] : real; param p[K] : simplex; latent z[i in N] ~ Categorical(p); known z[i] >= c[i] for i in N"


def test_known_masks_states_without_renormalising():
    assert loglik(KNOWN, {"c": [0, 1, 2]}, p=[0.5, 0.3, 0.2]) == pytest.approx(np.log(0.5 * 0.2))


@pytest.mark.parametrize(
    ("text", "data", "words"),
    [
        (KNOWN, {"c": [0, 3]}, "some state must meet it, but that fails for row 2"),
        (GROUPED, {"x": [0, 1], "lo": [0, 2], "hi": [1, 1]}, "not be above the upper, but that fails for row 2"),
        (GROUPED + "; observed v[i in N] ~ Normal(y[i], 1)", {}, "no statement can read it"),
        ("observed y[i in N] ~ Poisson(1) truncated above 3", {"y": [1, 4]}, "outside the support"),
        (
            "observed y[i in N] ~ Poisson(1) censored left if y[i] < 3 censored right if y[i] > 1",
            {"y": [2]},
            "both left",
        ),
        (
            "latent u[i in N] ~ Normal(0, 1); latent v[i in N] ~ Normal(0, 1); known u[i] > v[i] for i in N",
            {},
            "only with data",
        ),
        (
            "density F(x : count | r : positive) = r^x * exp(-r) / factorial(x) if x > 0 else 0; observed y[i in N] ~ F(1)",
            {"y": [1]},
            "mass of F\\(1\\) is 0.632",
        ),
        (
            "param p : probability; latent z[i in N] ~ Bernoulli(p); observed y[i in N] ~ Poisson(2) if z[i] else Normal(0, 1)",
            {"y": [1, 2]},
            "can have come from Normal",
        ),
    ],
)
def test_refusals(text, data, words):
    with pytest.raises(symem.SymemError, match=words):
        parse(text).fit(data)


def test_a_time_censored_at_zero_adds_nothing_and_a_condition_that_never_holds_is_told():
    text = "input d[N] : count; param k : positive; observed t[i in N] ~ Weibull(k, 2) censored right if d[i] == 0"
    assert loglik(text, {"d": [0, 1], "t": [0, 3]}, k=0.7) == pytest.approx(stats.weibull_min.logpdf(3, 0.7, scale=2))
    (warning,) = parse(text).fit({"d": [1, 2, 2], "t": [1, 3, 2]}).warnings
    assert warning["code"] == "never_censored" and "'d' has the values 1, 2" in warning["message"]


@pytest.mark.parametrize(
    ("density", "survival"),
    [
        ("exp(b * x) * exp(-(exp(b * x) - 1) / b)", np.exp(np.expm1(-0.5 * 2) / 0.5)),
        ("exp(-(1 - b * x)^2 / (2 * x)) / sqrt(2 * pi * x^3)", 1 - np.exp(-1) * stats.invgauss.cdf(2, 2)),
    ],
)
def test_a_defective_density_has_survival_one_minus_f(density, survival):
    text = f"density F(x : positive | b : real) = {density}; param b : real; observed t[i in N] ~ F(b) censored right if t[i] == 2"
    assert loglik(text, {"t": [2]}, b=-0.5) == pytest.approx(np.log(survival))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_negative_binomial_of_huge_size_is_a_poisson(backend):
    model, y = parse("param m, s : positive; observed y[i in N] ~ NegativeBinomial(m, s)"), np.arange(9)
    fit = model.fit({"y": y}, init={"m": 3, "s": 1e12}, max_iter=0, identify=False, backend=backend)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, 3).sum(), abs=1e-9)


def test_open_bounds_in_a_file_are_kept_by_every_way_of_reading(tmp_path):
    path = tmp_path / "bounds.csv"
    path.write_text("x,lo,hi\n0,-Inf,1\n0,0,inf\n0,,2\n,1,2\n")
    options = {"init": {"a": 0, "b": 0, "s": 1}, "max_iter": 0, "identify": False, "drop_incomplete": True}
    for stream in (False, True):
        assert parse(GROUPED).fit(path, stream=stream, **options).loglik == pytest.approx(
            special.log_ndtr([1, 0, 2]).sum()
        )


def test_a_known_group_keeps_its_cut_effect():
    text = """dim G; input g[N] : G; param m : real; latent v[j in G] ~ Normal(m, 1)
    observed y[i in N] ~ Bernoulli(0.8 if v[g[i]] > 0 else 0.2)"""
    fit = parse(text).fit({"g": [0, 0, 1], "y": [1, 1, 0]}, init={"m": 0}, max_iter=0, identify=False)
    expected = [(0.8**3 + 0.2**3) / (0.8**2 + 0.2**2), 0.5]
    assert fit.predict({"g": [0, 9]}, by_row=True)["y_imputed"] == pytest.approx(expected, abs=1e-3)


def test_a_blank_or_infinite_bound_of_a_known_condition_is_open():
    data = {"lo": [np.nan, 0.5, -np.inf, 0], "hi": [1, np.inf, np.nan, 1]}
    known = "input lo[N], hi[N] : real; known lo[i] < u[i] and u[i] <= hi[i] for i in N; "
    normal = loglik(known + "param m : real; latent u[i in N] ~ Normal(m, 1)", data, m=0)
    assert normal == pytest.approx(np.log(special.ndtr([1, -0.5, np.inf, 1]) - [0, 0, 0, 0.5]).sum())
    count = loglik(known + "param p : probability; latent u[i in N] ~ Binomial(2, p)", data, p=0.4)
    assert count == pytest.approx(np.log([0.84, 0.64, 1, 0.48]).sum())
