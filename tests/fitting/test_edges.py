"""Fits at kinks, bounds and far tails."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import symem
from symem.runtime.arrays.special import log_normal_between

rng = np.random.default_rng(11)
Y = rng.normal(size=41)


def parse(source):
    return symem.parse(source.replace(";", "\n"))


def test_a_kink_written_with_if_gives_the_quantile():
    loss = "(0.3 * (x - m) if x >= m else 0.7 * (m - x))"
    model = parse(
        f"dim N; param m : real; density Q(x : real | m : real) = 0.21 * exp(-{loss}); observed y[i in N] ~ Q(m)"
    )
    fit = model.fit({"y": Y})
    assert fit.params["m"] == pytest.approx(np.sort(Y)[12], abs=1e-6) and not fit.warnings


def test_a_dose_of_zero_does_not_stop_newton():
    dose, y = np.array([0, 0, 1, 1, 1, 1.0]), [0, 0, 1, 0, 0, 0]
    model = parse("dim N; input d[N] : real; param r : positive; observed y[i in N] ~ Bernoulli(1 - exp(-r * d[i]))")
    assert model.fit({"d": dose, "y": y}).params["r"] == pytest.approx(-np.log(0.75))


@pytest.mark.parametrize(("low", "high"), [(100, 101), (-3, -2), (-5, 5)])
def test_a_uniform_prior_holds_the_estimate_at_its_bound(low, high):
    model = parse(f"dim N; param m : real; prior m ~ Uniform({low}, {high}); observed y[i in N] ~ Normal(m, 1)")
    fit = model.fit({"y": Y})
    assert fit.params["m"] == pytest.approx(np.clip(Y.mean(), low, high), abs=1e-6) and fit.converged


@pytest.mark.parametrize("prior", ["w[0] ~ Uniform(0.7, 0.9)", "w[k in K] ~ Uniform(low[k], 1)"])
def test_a_bounded_prior_leaves_a_simplex_a_simplex(prior):
    model = parse(
        f"dim N; dim K = 2; const low[K] = [0.7, 0]; param w[K] : simplex; prior {prior}; observed y[i in N] ~ Categorical(w)"
    )
    assert model.fit({"y": [0, 0, 1, 1]}).params["w"] == pytest.approx([0.7, 0.3], abs=1e-6)


def test_a_slope_on_a_priors_bound_has_no_standard_error():
    model = parse(
        "dim N; input x[N] : real; param a, b : real; prior b ~ Uniform(-1, 1); observed y[i in N] ~ Normal(a + b * x[i], 1)"
    )
    fit = model.fit({"x": Y, "y": 2 * Y}, stderr=True)
    assert [fit.params["a"], fit.params["b"], fit.stderr["a"]] == pytest.approx([Y.mean(), 1, 41**-0.5], abs=1e-6)
    assert [warning["code"] for warning in fit.warnings] == ["no_stderr"]


def test_the_support_of_a_censored_density_is_solved_for_or_refused():
    source = "dim N; density F(x : real | m : real) = {} else 0; observed t[i in N] ~ F(2) censored right if t[i] < 9"
    assert parse(source.format("exp(m - x) if x - m > 0")).fit({"t": [-1, 3]}).loglik == pytest.approx(-1)
    with pytest.raises(symem.ModelError, match="its ends are unknown"):
        parse(source.format("1 / 2 if abs(x - m) < 1")).derive()


@pytest.mark.parametrize(("condition", "chance"), [("left if y[i] <= 0", 0.75), ("left if c[i] == 1", 0.25)])
def test_a_point_mass_at_the_limit_is_censored_only_by_a_threshold(condition, chance):
    model = parse(
        "dim N; input c[N] : count; latent z[i in N] ~ Bernoulli(0.5);"
        f"observed y[i in N] ~ Normal(0, 1) if z[i] == 1 and c[i] > 0 else Delta(0) censored {condition}"
    )
    assert model.fit({"y": [0], "c": [1]}).loglik == pytest.approx(np.log(chance))


def test_a_scale_that_a_latent_sets_to_zero_is_refused():
    with pytest.raises(symem.ModelError, match="use Delta"):
        parse("dim N; param s : positive; latent z[i in N] ~ Bernoulli(0.5); observed y[i in N] ~ Normal(0, s * z[i])")


def test_a_censored_value_short_of_the_support_is_certain():
    model = parse("dim N; input d[N] : real; observed t[i in N] ~ Uniform(1, 3) censored right if d[i] == 0")
    assert model.fit({"t": [0.5, 2.5], "d": [0, 0]}).loglik == pytest.approx(np.log(0.25))


@pytest.mark.parametrize(
    ("body", "truth"),
    [
        ("t / a^2 * exp(-t^2 / (2 * a^2))", stats.rayleigh(scale=1.5)),
        ("a / 2 * (1 + t / 2)^(-a - 1)", stats.lomax(1.5, scale=2)),
        ("a * t^(a - 1) / (1 + t^a)^2", stats.fisk(1.5)),
        ("a * t^(-a - 1) if t > 1 else 0", stats.pareto(1.5)),
    ],
)
def test_a_survival_function_is_found_by_substitution(body, truth):
    model = parse(
        f"dim N; input d[N] : real; param a : positive; density F(t : positive | a : positive) = {body};"
        "observed t[i in N] ~ F(a) censored right if d[i] == 0"
    )
    t = np.array([0.5, 2.0, 30.0])
    fit = model.fit({"t": t, "d": 0 * t}, init={"a": 1.5}, max_iter=0)
    assert fit.loglik == pytest.approx(truth.logsf(t).sum(), rel=1e-13)
    assert "survival" not in str(model.derive().updates["a"].equation)


def test_an_interval_keeps_its_digits_in_both_tails():
    exact = special.log_ndtr(-40.0) + np.log1p(-np.exp(special.log_ndtr(-41.0) - special.log_ndtr(-40.0)))
    np.testing.assert_allclose(log_normal_between([-41, 40, -1], [-40, 41, 1]), [exact, exact, np.log(0.682689492137)])


def test_a_truncated_count_far_beyond_the_range_of_exp():
    density = "density F(k : count | l : positive) = l^k / (factorial(k) * (exp(l) - 1)) if k > 0 else 0"
    fit = parse(f"dim N; param l : positive; {density}; observed y[i in N] ~ F(l)").fit({"y": [880, 900, 920]})
    assert fit.params["l"] == pytest.approx(900)


def test_starts_find_data_that_lie_far_from_zero():
    body = "(exp(-(x - a)^2 / 2) + exp(-(x - b)^2 / 2)) / sqrt(8 * pi)"
    y = Y + 100 + 6 * (np.arange(41) % 2)
    fit = parse(
        f"dim N; param a, b : real; density M(x : real | a, b : real) = {body}; observed y[i in N] ~ M(a, b)"
    ).fit({"y": y})
    best = optimize.minimize(lambda m: -np.log(stats.norm.pdf(y[:, None], m).mean(axis=1)).sum(), [100, 106])
    assert fit.loglik == pytest.approx(-best.fun)


def test_starts_put_the_thresholds_of_many_items_in_order():
    y = rng.permuted(np.tile(np.repeat([0, 1, 2], [2, 5, 3]), (15, 1)), axis=1).T
    chances = "[logistic(b[j]), logistic(c[j]) - logistic(b[j]), 1 - logistic(c[j])]"
    fit = parse(f"dim N, J; param b[J], c[J] : real; observed y[i in N, j in J] ~ Categorical({chances})").fit({"y": y})
    np.testing.assert_allclose([fit.params["b"], fit.params["c"]], special.logit([[0.2] * 15, [0.7] * 15]), rtol=1e-6)
    assert not fit.warnings


def test_a_diagonal_can_be_fixed():
    x = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 50)
    model = parse(
        "dim N, D; param R[D, D] : covariance; fix R[d in D, d] = 1; observed x[i in N, D] ~ MultivariateNormal(0, R)"
    )
    best = optimize.minimize_scalar(
        lambda r: -stats.multivariate_normal([0, 0], [[1, r], [r, 1]]).logpdf(x).sum(), bounds=(-0.9, 0.9)
    )
    np.testing.assert_allclose(model.fit({"x": x}).params["R"], [[1, best.x], [best.x, 1]], atol=1e-4)
    assert r"R_{dd} = 1" in model.derive().latex().replace("&", "").replace(" d", "d")


def test_a_numeric_simplex_is_printed_with_its_multiplier():
    model = parse("dim N, V; param p[V] : simplex; observed c[i in N, V] ~ Multinomial(1.1 * p - 0.1 / V)")
    assert "= λ" in str(model.derive())


def test_a_branch_that_divides_by_zero_is_refused():
    model = parse("dim N; input k[N] : count; param s : positive; observed y[i in N] ~ Normal(0, s if k[i] > 0 else 0)")
    with pytest.raises(symem.ModelError, match="use Delta"):
        model.derive()


def test_a_broken_stick_is_fitted_but_a_step_is_refused():
    source = "dim N; input x[N] : real; param b, knot : real; observed y[i in N] ~ Normal({} if x[i] > knot else 0, 1)"
    x = np.linspace(-2, 2, 41)
    fit = parse(source.format("b * (x[i] - knot)")).fit({"x": x, "y": 3 * np.maximum(x - 0.45, 0)})
    assert [fit.params["b"], fit.params["knot"]] == pytest.approx([3, 0.45])
    with pytest.raises(symem.ModelError, match="'knot' decides"):
        parse(source.format("b + x[i] - knot")).derive()


def test_a_component_whose_spread_is_fixed_cannot_collapse():
    model = parse(
        "dim N; dim K = 2; param w[K] : simplex; param mu[K] : real; latent z[i in N] ~ Categorical(w);"
        "observed y[i in N] ~ Normal(mu[z[i]], 1)"
    )
    assert model.fit({"y": np.append(np.zeros(50), 1e6)}).params["mu"] == pytest.approx([0, 1e6])


@pytest.mark.parametrize(
    ("family", "law", "rate"),
    [("Gamma", stats.gamma(0.03), True), ("Weibull", stats.weibull_min(0.1), False)],
)
def test_values_that_span_many_decades_are_no_collapse(family, law, rate):
    y = law.rvs(300, random_state=0)
    fit = parse(f"dim N; param a, b : positive; observed y[i in N] ~ {family}(a, b)").fit({"y": y})
    shape, _, scale = law.dist.fit(y, *law.args, floc=0, scale=1)
    assert fit.params["a"] == pytest.approx(shape, rel=1e-2) and not fit.warnings
    assert fit.params["b"] == pytest.approx(1 / scale if rate else scale, rel=1e-2)


@pytest.mark.parametrize("law", ["Beta(a if z[i] == 1 else 1, 1)", "Beta(a, 1) if z[i] == 1 else Uniform(0, 1)"])
def test_p_values_far_below_the_rounding_of_1_are_no_collapse(law):
    p = np.append(np.random.default_rng(0).beta(0.03, 1, 200), np.random.default_rng(1).random(400))
    model = parse(
        f"dim N; param q : probability; param a : positive; latent z[i in N] ~ Bernoulli(q);observed p[i in N] ~ {law}"
    )
    best = optimize.minimize(
        lambda v: -np.log(1 - v[0] + v[0] * v[1] * p ** (v[1] - 1)).sum(), [0.3, 0.03], bounds=[(0.01, 0.99)] * 2
    )
    assert model.fit({"p": p}).loglik == pytest.approx(-best.fun, abs=1e-4)


def test_a_heavy_tail_takes_a_fill_value():
    y = np.append(Y, 1e20)
    fit = parse("dim N; param m : real; param s : positive; observed y[i in N] ~ StudentT(3, m, s)").fit({"y": y})
    best = optimize.minimize(lambda v: -stats.t.logpdf(y, 3, v[0], np.exp(v[1])).sum(), [0, 0])
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)


@pytest.mark.parametrize("spike", ["0", '"spike"'])
def test_one_fixed_spread_among_free_ones_cannot_collapse(spike):
    y = np.append(np.zeros(20), np.round(5 + Y, 1))
    model = parse(
        'dim N; dim K = ["spike", "slab"]; param w[K] : simplex; param m[K] : real; param s[K] : positive;'
        f"fix s[{spike}] = 1e-6; fix m[0] = 0; latent z[i in N] ~ Categorical(w);"
        "observed y[i in N] ~ Normal(m[z[i]], s[z[i]])"
    )
    fit = model.fit({"y": y})
    assert fit.params["w"][0] == pytest.approx(20 / 61) and fit.params["s"][1] == pytest.approx(y[20:].std())


def test_a_spread_fixed_by_its_level_or_in_a_covariance_cannot_collapse():
    y = np.c_[np.append(np.zeros(20), np.round(5 + Y, 1)), np.append(Y[:20], Y[::-1])]
    model = parse(
        'dim N, D; dim K = ["spike", "slab"]; param w[K] : simplex; param m[K, D] : real; param S[K, D, D] : covariance;'
        "latent z[i in N] ~ Categorical(w); observed y[i in N, D] ~ MultivariateNormal(m[z[i]], S[z[i]])"
    )
    fit = model.fit({"y": y}, fix=['S["spike"] = [[1e-10, 0], [0, 1]]'], init={"m": [[0, 0], [5, 0]]})
    assert fit.params["w"][0] == pytest.approx(20 / 61)
    assert fit.params["S"][1] == pytest.approx(np.cov(y[20:].T, bias=True))


@pytest.mark.parametrize("noise", [1e-4, 1e-7])
def test_a_calibration_line_may_be_far_finer_than_the_gaps_between_its_points(noise):
    x = np.arange(10.0)
    y = 1 + 2 * x + noise * Y[:10]
    model = parse(
        "dim N; input x[N] : real; param a, b : real; param s : positive; observed y[i in N] ~ Normal(a + b * x[i], s)"
    )
    residuals = y - np.polyval(np.polyfit(x, y, 1), x)
    assert model.fit({"x": x, "y": y}).params["s"] == pytest.approx(residuals.std(), rel=1e-5)
    with pytest.raises(symem.FitError, match="collapsed"):
        model.fit({"x": x, "y": 0.1 + 0.7 * x})


def test_rounded_rows_that_line_up_by_chance_are_no_component():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 20, 200)
    inches = np.round(np.round(100 + x + rng.normal(size=200)) / 2.54, 6)
    model = parse(
        "dim N; dim K = 3; input x[N] : real; param w[K] : simplex; param a[K], b[K] : real; param s[K] : positive;"
        "latent z[i in N] ~ Categorical(w); observed y[i in N] ~ Normal(a[z[i]] + b[z[i]] * x[i], s[z[i]])"
    )
    on_a_line = {"a": [100 / 2.54] * 3, "b": [1 / 2.54] * 3, "s": [0.01, 0.4, 0.6], "w": [0.3, 0.4, 0.3]}
    with pytest.raises(symem.FitError, match="collapsed"):
        model.fit({"x": x, "y": inches}, init=on_a_line)


@pytest.mark.parametrize(
    ("law", "ties"), [("Exponential(a[z[i]])", [0.0] * 20 + [0.1 + 0.2 - 0.3]), ("Gamma(a[z[i]], b[z[i]])", [3.0] * 40)]
)
def test_a_collapse_onto_ties_is_caught_whatever_the_rounding(law, ties):
    model = parse(
        f"dim N; dim K = 2; param w[K] : simplex; param a[K]{', b[K]' * ('b[' in law)} : positive;"
        f"latent z[i in N] ~ Categorical(w); observed y[i in N] ~ {law}"
    )
    with pytest.raises(symem.FitError, match="collapsed"):
        model.fit({"y": np.append(np.random.default_rng(0).gamma(1, 2, 100), ties)}, starts=6)


def test_a_switch_that_multiplies_a_rate_acts_as_an_if():
    head = (
        "dim N, J; param q : probability; param a : real; latent z[i in N] ~ Bernoulli(q);"
        "latent g[i in N] ~ Normal(a, 0.5); observed y[i in N, j in J] ~ "
    )
    rng = np.random.default_rng(0)
    y = (rng.random((60, 1)) < 0.6) * rng.poisson(rng.lognormal(1, 0.5, (60, 1)), (60, 3))
    fit = parse(head + "Poisson(z[i] * exp(g[i]))").fit({"y": y})
    nodes, weights = special.roots_hermitenorm(60)
    present = (
        stats.poisson.pmf(y[..., None], np.exp(fit.params["a"] + nodes / 2)).prod(axis=1) @ weights / weights.sum()
    )
    q = fit.params["q"]
    assert fit.converged and fit.loglik == pytest.approx(np.log(q * present + (1 - q) * ~y.any(axis=1)).sum(), abs=1e-3)


def test_removal_sampling_needs_no_trials_in_states_that_the_first_catch_rules_out():
    rng = np.random.default_rng(0)
    m = rng.poisson(8, 100)
    a = rng.binomial(m, 0.5)
    b = rng.binomial(m - a, 0.5)
    fit = parse(
        "dim N; param rate : positive; param p : probability; latent m[i in N] ~ Poisson(rate);"
        "observed a[i in N] ~ Binomial(m[i], p); observed b[i in N] ~ Binomial(m[i] - a[i], p)"
    ).fit({"a": a, "b": b})
    p = 1 - b.mean() / a.mean()  # the catches are independent Poisson counts
    assert [fit.params["p"], fit.params["rate"]] == pytest.approx([p, a.mean() / p], rel=1e-4)
    assert fit.loglik == pytest.approx(sum(stats.poisson.logpmf(y, y.mean()).sum() for y in (a, b)), abs=1e-6)
