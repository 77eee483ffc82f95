"""That a fit ends at the maximum, and says truly when that is on a boundary or may not be the highest."""

import json
from itertools import permutations

import numpy as np
import pytest
from scipy import optimize, special, stats

import symem
from symem.runtime.search import finish, hessian
from symem.runtime.search.options import SearchOptions
from symem.runtime.search.pools import Pools
from tests.fitting.support import engine_for

INTERCEPTS = """dim N, G
input g[N] : G
input x[N] : real
param a, b : real
param t, s : positive
latent u[j in G] ~ Normal(0, t)
observed y[i in N] ~ Normal(a + b * x[i] + u[g[i]], s)"""
MIXTURE = """dim N
dim K = 2
param w[K] : simplex
param mu[K] : real
param s[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], s[z[i]])"""
LOGISTIC = "dim N\ninput x[N] : real\nparam a, b : real\nobserved y[i in N] ~ Bernoulli(logistic(a + b * x[i]))"


def messages(fit, code):
    return " ".join(warning["message"] for warning in fit.warnings if warning["code"] == code)


@pytest.fixture(params=["dense", "conjugate gradients"])
def either_finish(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(finish, "_MOST_DENSE", 0)


def precise_repeats(groups=20, repeats=4):
    """Data with an input that is constant in each group, and the closed-form maximum of a balanced design."""
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=groups), np.repeat(np.arange(groups), repeats)
    y = (500 + 180 * x + rng.normal(0, 80, groups))[g] + rng.normal(0, 0.01, len(g))
    means = y.reshape(groups, repeats).mean(axis=1)
    slope, intercept = np.polyfit(x, means, 1)
    within = ((y - means[g]) ** 2).sum() / (len(g) - groups)
    between = repeats * np.mean((means - intercept - slope * x) ** 2)
    loglik = -(len(g) * (np.log(2 * np.pi) + 1) + (len(g) - groups) * np.log(within) + groups * np.log(between)) / 2
    return {"g": g, "x": x[g], "y": y}, slope, loglik


def test_a_climb_that_em_can_hardly_make_is_finished(either_finish):
    data, slope, loglik = precise_repeats()
    fit = symem.parse(INTERCEPTS).fit(data)
    assert fit.converged and not fit.warnings
    assert fit.loglik == pytest.approx(loglik, abs=1e-5)
    assert fit.params["b"] == pytest.approx(slope, rel=1e-3)
    assert (np.diff(fit.trace) >= 0).all()


def test_plain_em_does_not_call_a_crawl_convergence():
    data, _, loglik = precise_repeats()
    fit = symem.parse(INTERCEPTS).fit(data, init={"a": 0, "b": 0, "t": 500, "s": 0.01}, accelerate="none", max_iter=60)
    assert fit.loglik < loglik - 1
    assert not fit.converged and messages(fit, "not_converged")


@pytest.mark.parametrize("weight", [1e-10, 1e8])
def test_the_scale_of_the_weights_does_not_move_the_stop(weight):
    rng, model = np.random.default_rng(1), symem.parse(MIXTURE)
    data = {"x": np.concatenate([rng.normal(0, 1, 150), rng.normal(2.5, 1.3, 250)])}
    start = {"w": [0.5, 0.5], "mu": [-1, 3], "s": [1, 1]}
    usual, scaled = model.fit(data, init=start), model.fit(data, init=start, weights=np.full(400, weight))
    assert scaled.converged and not messages(scaled, "degenerate")
    assert scaled.loglik / weight == pytest.approx(usual.loglik, abs=1e-6)


def test_a_numeric_update_reaches_a_maximum_with_entries_at_zero():
    rng = np.random.default_rng(2)
    blur = np.exp(-((np.linspace(0, 11, 40)[:, None] - np.arange(12)) ** 2) / 3)
    y = rng.poisson(blur @ (60.0 * (np.arange(12) % 4 == 1)))
    rate = np.ones(12)
    for _ in range(20_000):  # Richardson-Lucy
        rate *= blur.T @ (y / (blur @ rate)) / blur.sum(axis=0)
    text = "dim N, P\ninput a[N, P] : nonnegative\nparam lam[P] : positive\nobserved y[i in N] ~ Poisson(a[i] @ lam)"
    fit = symem.parse(text).fit({"a": blur, "y": y}, starts=2)
    assert fit.converged and "heading for zero" in messages(fit, "degenerate")
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, blur @ rate).sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("x", "y", "named"),
    [
        ([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1], "a and b are"),
        ([1, 2, 3, 3, 5, 6], [0, 0, 0, 1, 1, 1], "a and b are"),
        ([0, 0, 0, 1, 1, 1], [0, 1, 1, 0, 0, 0], "b is"),
        ([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1], None),
        ([1, 2, 3, 1, 2, 3], [0, 0, 0, 1, 1, 1], None),
    ],
)
def test_separation_names_the_entries_that_have_no_estimate(x, y, named):
    told = messages(symem.parse(LOGISTIC).fit({"x": x, "y": y}), "degenerate")
    assert told.startswith(f"{named} heading for") if named else not told


def test_a_heywood_case_is_named_and_reached(either_finish):
    """With r12 r13 > r23, the first column's loading would exceed its sd. At the maximum it is the factor itself."""
    target = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    noise = np.random.default_rng(3).normal(size=(100, 3))
    x = 10 * np.linalg.qr(noise - noise.mean(axis=0))[0] @ np.linalg.cholesky(target).T
    fit = symem.parse("""dim N, D
        param W[D] : real
        param psi[D] : positive
        latent f[i in N] ~ Normal(0, 1)
        observed x[i in N, d in D] ~ Normal(W[d] * f[i], sqrt(psi[d]))""").fit({"x": x})
    best = stats.norm.logpdf(x[:, 0]).sum() + stats.norm.logpdf(x[:, 1:], 0.8 * x[:, :1], 0.6).sum()
    assert fit.loglik == pytest.approx(best, abs=1e-4)
    assert messages(fit, "degenerate").startswith("psi[0] is heading for zero")
    assert "infinity" not in messages(fit, "degenerate")


def test_a_far_outlier_is_no_collapse():
    x, y = np.array([1, 2, 3, 4, 5, 6, 7, 8, -99, 3.0]), np.array([2, 4, 6, 8, 10, 12, 14, 16, 5, 9999.0])
    model = symem.parse("dim N\ninput x[N] : real\nparam b : real\nobserved y[i in N] ~ Normal(b * x[i], 1)")
    assert model.fit({"x": x, "y": y}).params["b"] == pytest.approx(x @ y / (x @ x))


def test_a_growth_curve_is_found_among_calendar_years():
    rng = np.random.default_rng(4)
    t = rng.uniform(1950, 2020, 60)
    y = 9 * special.expit(0.3 * (t - 1968)) + rng.normal(size=60)
    best = optimize.least_squares(lambda p: p[0] * special.expit(p[1] * (t - p[2])) - y, [9, 0.3, 1968])
    fit = symem.parse("""dim N
        input t[N] : real
        param top, k, m : real
        param s : positive
        observed y[i in N] ~ Normal(top * logistic(k * (t[i] - m)), s)""").fit({"t": t, "y": y})
    np.testing.assert_allclose([fit.params[name] for name in ("top", "k", "m")], best.x, rtol=1e-4)


def test_split_and_merge_finds_every_one_of_many_clusters():
    rng, count = np.random.default_rng(5), 14
    sizes, centres = rng.integers(15, 90, count), np.cumsum(rng.uniform(7, 30, count))
    z = np.repeat(np.arange(count), sizes)
    x, model = rng.normal(centres[z]), symem.parse(MIXTURE.replace("s[K]", "s").replace("s[z[i]]", "s"))
    known = model.fit({"x": x}, set={"K": count}, init={"mu": centres, "s": 1, "w": sizes / sizes.sum()})
    fit = model.fit({"x": x}, set={"K": count})
    assert fit.loglik == pytest.approx(known.loglik, abs=1e-4) and not fit.warnings
    assert sum(start["objective"] > fit.loglik - 1e-3 for start in fit.starts) > 1


def test_a_value_that_one_start_reached_is_warned_of_in_select_too():
    x = np.random.default_rng(7).uniform(size=200)
    chosen = symem.select(symem.parse(MIXTURE), {"x": x}, over={"K": [1, 7]}, starts=2)
    first, second = (start["objective"] for start in chosen.fits[1].starts)
    assert abs(first - second) > 1e-3
    assert "K=7" in messages(chosen, "not_replicated").replace(" ", "") and not chosen.fits[0].warnings


@pytest.mark.parametrize("tied", [False, True])
def test_separation_is_named_among_timestamps(tied):
    days = np.repeat(np.arange(8), 4)
    y = np.where(days == 5, np.arange(32) % 2 * tied, days > 5)
    fit = symem.parse(LOGISTIC).fit({"x": 1.7e9 + 86400 * days, "y": y})
    assert "a and b are heading for a limit at infinity" in messages(fit, "degenerate")
    assert (fit.n_params, fit.loglik) == (2, pytest.approx(4 * np.log(0.5) * tied, abs=1e-5))


def test_the_best_order_of_nearly_equal_classes_is_found():
    source = MIXTURE.replace("K = 2", "K = 4").replace("param s[K] : positive", "const s[K] = [1, 1.1, 1.2, 1.3]")
    rng = np.random.default_rng(6)
    z = rng.integers(4, size=400)
    x = rng.normal(rng.permutation(4)[z] * 8.0, 1 + z / 10)
    means, shares = np.bincount(z, x) / np.bincount(z), np.bincount(z) / 400
    orders = np.array(list(permutations([1, 1.1, 1.2, 1.3])))
    best = np.log(stats.norm.pdf(x[:, None, None], means, orders) @ shares).sum(axis=0).max()
    assert symem.parse(source).fit({"x": x}).loglik == pytest.approx(best, abs=0.05)


def test_a_hessian_that_overflows_can_be_factorised():
    roots, _ = np.linalg.eigh(hessian._bounded(np.array([[np.inf, np.nan], [np.nan, 2.0]])))
    assert roots[0] == 2


@pytest.mark.parametrize(
    ("domain", "law", "named"),
    [("positive", "Weibull(1, s[g[i]])", "infinity"), ("real", "Exponential(exp(s[g[i]]))", "a limit at infinity")],
)
def test_an_arm_with_no_events_is_named_counted_and_saved(domain, law, named):
    head = f"dim N, G\ninput g[N] : G\ninput d[N] : count\nparam s[G] : {domain}\n"
    model = symem.parse(f"{head}observed y[i in N] ~ {law} censored right if d[i] == 0")
    fit = model.fit({"g": [0, 0, 1, 1], "d": [0, 0, 1, 1], "y": [1, 2, 1, 3]})
    assert f"s[0] is heading for {named}" in messages(fit, "degenerate")
    assert (fit.n_params, json.loads(fit.to_json())["loglik"]) == (2, pytest.approx(-2 * np.log(2) - 2))


@pytest.mark.parametrize("curve", ["logistic(-160 + b * x[i])", "(1 - exp(-exp(-160 + b * x[i])))"])
def test_a_start_leaves_a_plateau_that_a_fixed_intercept_makes(curve):
    def chance(b):
        eta = -160 + b * year
        return 0.2 + 0.7 * (special.expit(eta) if "logistic" in curve else -np.expm1(-np.exp(eta)))

    rng = np.random.default_rng(0)
    year = rng.normal(2000, 10, 200)
    y = 1 * (rng.random(200) < chance(0.08))
    source = f"dim N\ninput x[N] : real\nparam b : real\nobserved y[i in N] ~ Bernoulli(0.2 + 0.7 * {curve})"
    fit = symem.parse(source).fit({"x": year, "y": y})
    best = optimize.minimize_scalar(
        lambda b: -stats.bernoulli.logpmf(y, chance(b)).sum(), bounds=(0.079, 0.081), options={"xatol": 1e-12}
    )
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5) and fit.n_params == 1 and not fit.warnings


def test_an_amplitude_does_not_take_over_from_a_saturated_curve():
    rng = np.random.default_rng(0)
    x = rng.normal(60, 2, 200)
    y = rng.normal(3 + 5 * special.expit(x - 60), 0.3)
    source = "dim N\ninput x[N] : real\nparam a, A, b, c : real\nparam s : positive\nfix c = -60\n"
    fit = symem.parse(source + "observed y[i in N] ~ Normal(a + A * logistic(c + b * x[i]), s)").fit({"x": x, "y": y})
    best, _ = optimize.curve_fit(lambda x, a, A, b: a + A * special.expit(b * x - 60), x, y, [3, 5, 1])
    assert [fit.params[name] for name in ("a", "A", "b")] == pytest.approx(best, rel=1e-4)


def test_a_censored_mixture_of_gumbels_far_from_0_fills_every_component():
    rng = np.random.default_rng(0)
    x, g, z = rng.normal(2000, 10, 150), rng.integers(2, size=150), rng.integers(2, size=150)
    means = 9920 + 1.0 * g + 4 * np.arange(2)[:, None] + 0.04 * x
    y, end = rng.gumbel(np.choose(z, means), 0.6), 10_005
    model = symem.parse("""
    density Gumbel(x : real | m : real, s : positive) = exp(-(x - m) / s - exp(-(x - m) / s)) / s
    dim N, G
    dim K = 2
    input x[N] : real, g[N] : G
    param w[K] : simplex
    param a[G, K], b : real
    param s : positive
    latent z[i in N] ~ Categorical(w)
    observed y[i in N] ~ Gumbel(a[g[i], z[i]] + b * x[i], s) censored right if y[i] >= 10005""")
    fit, law = model.fit({"x": x, "g": g, "y": np.minimum(y, end)}), stats.gumbel_r(means, 0.6)
    at_truth = np.log(np.where(y < end, law.pdf(y), law.sf(end)).mean(axis=0)).sum()
    assert at_truth < fit.loglik < at_truth + 10 and not fit.warnings


@pytest.mark.parametrize("sign", [1, -1])
def test_a_half_normal_latent_finds_the_skew_normal_of_either_sign(sign):
    rng = np.random.default_rng(0)
    y = sign * (3 * np.abs(rng.normal(size=300)) + rng.normal(0, 0.7, 300))
    source = "dim N\nparam mu, a : real\nparam s : positive\nlatent u[i in N] ~ Normal(0, 1) truncated below 0\n"
    fit = symem.parse(source + "observed y[i in N] ~ Normal(mu + a * u[i], s)").fit({"y": y})
    assert fit.loglik == pytest.approx(stats.skewnorm.logpdf(y, *stats.skewnorm.fit(y)).sum(), abs=1e-4)


def test_jumps_are_found_downwards_too():
    rng = np.random.default_rng(0)
    y, counts = rng.normal(-3 * rng.poisson(0.7, 300), 0.7), np.arange(30)
    source = "dim N\nparam mu, a : real\nparam s, rate : positive\nlatent m[i in N] ~ Poisson(rate)\n"
    fit = symem.parse(source + "observed y[i in N] ~ Normal(mu + a * m[i], s)").fit({"y": y})

    def loss(v):
        return -np.log(stats.norm.pdf(y[:, None], v[0] + v[1] * counts, v[2]) @ stats.poisson.pmf(counts, v[3])).sum()

    assert fit.loglik == pytest.approx(-optimize.minimize(loss, [0, -3, 0.7, 0.7], method="Nelder-Mead").fun, abs=1e-2)


def test_a_censored_time_whose_rate_is_a_count_that_can_be_0():
    """The promotion-time cure model, whose survival is exp(−θ F(t))."""
    rng = np.random.default_rng(0)
    causes, ends = rng.poisson(1.4, 300), rng.uniform(2, 20, 300)
    t = np.minimum(rng.exponential(4, 300) / np.maximum(causes, 1e-9), ends)
    source = "dim N\ninput d[N] : count\nparam theta, rate : positive\nlatent m[i in N] ~ Poisson(theta)\n"
    source += "observed t[i in N] ~ Exponential(m[i] * rate) if m[i] > 0 else Delta(1e9) censored right if d[i] == 0"
    fit = symem.parse(source).fit({"t": t, "d": 1 * (t < ends)})

    def loss(v):
        theta, rate = np.exp(v)
        return -((t < ends) * (np.log(theta * rate) - rate * t) + theta * np.expm1(-rate * t)).sum()

    assert fit.loglik == pytest.approx(-optimize.minimize(loss, [0, -1]).fun, abs=1e-5) and not fit.warnings


def test_classes_that_change_places_at_a_rare_level_are_put_back():
    model = symem.parse(
        "dim N\ndim K = 2\ninput x[N], d[N] : real\nparam w[K] : simplex\nparam a[K], b[K], c[K] : real\n"
        "latent z[i in N] ~ Categorical(w)\nobserved y[i in N] ~ Normal(a[z[i]] + b[z[i]] * x[i] + c[z[i]] * d[i], 1)"
    )
    rng, truth = np.random.default_rng(0), {"w": [0.6, 0.4], "a": [0, 4], "b": [1, -1], "c": [9, -7]}
    z, x, d = 1 * (rng.random(2000) < 0.4), rng.normal(size=2000), 1.0 * (np.arange(2000) % 40 == 7)
    a, b, c = (np.array(truth[name])[z] for name in "abc")
    data = {"x": x, "d": d, "y": rng.normal(a + b * x + c * d)}
    stuck = model.fit(data, init=truth | {"c": [-3, 5]})
    assert stuck.loglik < model.fit(data, init=truth).loglik - 50

    engine = engine_for(model.source, data)
    pools = Pools(engine, SearchOptions(init=stuck.params), lambda _: None)
    with np.errstate(all="ignore"):
        pools.explore()
        assert pools.try_ill_fitted()
    pool, best = pools.best()
    assert pool.runs.value[best] == pytest.approx(model.fit(data, init=truth).loglik, abs=1e-4)


def test_a_count_that_is_one_too_high_in_every_row_is_put_right():
    model = symem.parse(
        "dim N\nparam m, j : real\nparam l, s, t : positive\nlatent c[i in N] ~ Poisson(l)\n"
        "observed y[i in N] ~ Normal(m + j * c[i], sqrt(s^2 + c[i] * t^2))"
    )
    rng = np.random.default_rng(0)
    c = rng.poisson(2, 1000)
    y = rng.normal(2000 - 150 * c, np.sqrt(400 + c * 225))
    assert model.fit({"y": y}).params["l"] == pytest.approx(c.mean(), abs=0.02)


@pytest.mark.parametrize("curve", ["decay", "logistic"])
def test_a_latent_inside_a_curve_starts_on_the_scale_of_the_data(curve):
    rng, g = np.random.default_rng(1), np.repeat(np.arange(30), 6)
    if curve == "decay":
        x, truth, law, mean = np.arange(1, 7) * 2e4, -11, "LogNormal(m, 0.3)", "exp(-u[g[i]] * x[i])"
        y = np.exp(-rng.lognormal(truth, 0.3, (30, 1)) * x)
    else:
        x, truth, law, mean = np.arange(1990, 2020, 5.0), 2005, "Normal(m, 0.3)", "logistic((x[i] - u[g[i]]) / 3)"
        y = special.expit((x - rng.normal(truth, 0.3, (30, 1))) / 3)
    model = symem.parse(
        "dim N, G\ninput g[N] : G\ninput x[N] : real\nparam A, m : real\nparam s : positive\n"
        f"latent u[j in G] ~ {law}\nobserved y[i in N] ~ Normal(A * {mean}, s)"
    )
    fit = model.fit({"g": g, "x": np.tile(x, 30), "y": rng.normal(5e4 * y.ravel(), 1e3)})
    assert fit.params["m"] == pytest.approx(truth, abs=0.2) and fit.params["s"] == pytest.approx(1e3, rel=0.2)
