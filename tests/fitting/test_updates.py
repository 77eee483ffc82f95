"""Updates whose right value is known."""

import numpy as np
import pytest
from scipy import optimize, stats

import symem
from symem.runtime.data.condensing import condensed
from symem.runtime.data.tiles import cut_tiles
from symem.runtime.errors import DataError, ModelError
from symem.runtime.passes import runner
from tests.fitting.support import engine_for, single
from tests.fitting.zoo import ZOO

PLAIN = {"max_iter": 1, "tol": 0, "accelerate": "none"}
COINS = """
dim N
param pi, p, q : probability
latent z[i in N] ~ Bernoulli(pi)
observed y[i in N] ~ Bernoulli(p if z[i] == 1 else q)
"""
LINE = "dim N; input x[N] : real; param a, b : real; param sd : positive; observed y[i in N] ~ Normal(a + b * x[i], sd)"
MIXTURE = (
    "dim N; dim K = 2; param w[K] : simplex; param m[K] : real; param sd[K] : positive;"
    "latent z[i in N] ~ Categorical(w); observed y[i in N] ~ Normal(m[z[i]], sd[z[i]])"
)
rng = np.random.default_rng(3)
X, NOISE = rng.normal(size=(2, 60))


def parse(source):
    return symem.parse(source.replace(";", "\n"))


@pytest.mark.parametrize(
    ("start", "expected"), [((0.4, 0.6, 0.7), (0.4064, 0.5368, 0.6432)), ((0.5, 0.5, 0.5), (0.5, 0.6, 0.6))]
)
def test_three_coins(start, expected):
    fit = parse(COINS).fit({"y": [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]}, init=dict(zip(("pi", "p", "q"), start, strict=True)))
    assert list(fit.params.values()) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("builtin", "copy"),
    [
        ("Normal(m[z[i]], sd[z[i]])", "(v : real | c : real, s : positive) = exp(-((v - c) / s)^2 / 2) / (s * sqrt(2 * pi))"),
        ("LogNormal(m[z[i]], sd[z[i]])", "(v : positive | c : real, s : positive) = exp(-(log(v) - c)^2 / (2 * s^2)) / (v * s * sqrt(2 * pi))"),
    ],
)  # fmt: skip
def test_a_renamed_density_derives_the_same_updates(builtin, copy):
    source = MIXTURE.replace("Normal(m[z[i]], sd[z[i]])", builtin)
    ours = parse(f"density Mine{copy};" + source.replace(builtin.split("(")[0], "Mine")).derive()
    theirs = parse(source).derive()
    for name in ("w", "m", "sd"):
        assert ours.updates[name].method == "closed_form"
        assert str(ours.updates[name].equation) == str(theirs.updates[name].equation)


@pytest.mark.parametrize("offset", [0, 1e4, 1.7e9])
def test_regression_far_from_zero(offset):
    x = offset + 10 * X
    y = 2 + 0.3 * (x - offset) + NOISE
    fit = parse(LINE).fit({"x": x, "y": y}, init={"a": 0, "b": 0, "sd": 1}, **PLAIN)
    slope, intercept = np.polyfit(x - offset, y, 1)
    assert fit.params["b"] == pytest.approx(slope, rel=1e-6)
    assert fit.params["sd"] == pytest.approx((y - intercept - slope * (x - offset)).std(), rel=1e-6)
    assert "not_identifiable" not in [warning["code"] for warning in fit.warnings]


def test_numeric_regression_far_from_zero():
    counts = rng.poisson(np.exp(1 + X / 2))
    model = parse("dim N; input x[N] : real; param a, b : real; observed y[i in N] ~ Poisson(exp(a + b * x[i]))")
    near, far = (model.fit({"x": offset + 10 * X, "y": counts}) for offset in (0, 1.7e9))
    assert far.params["b"] == pytest.approx(near.params["b"], rel=1e-4)


def test_a_distant_start_loses_no_digits():
    y = 1.7e9 + NOISE
    model = parse("dim N; param m : real; param sd : positive; observed y[i in N] ~ Normal(m, sd)")
    assert model.fit({"y": y}, init={"m": 0, "sd": 1}, **PLAIN).params["sd"] == pytest.approx(y.std(), rel=1e-6)


def test_collinear_inputs_are_named():
    source = LINE.replace("b * x[i]", "b * x[i] + c * (2 * x[i])").replace("a, b", "a, b, c")
    engine = engine_for(source, {"x": X, "y": NOISE})
    assert engine.undetermined(engine.layout.default(1)) == ["b", "c"]


def test_positive_coefficients_are_nonnegative_least_squares():
    x = rng.normal(size=(60, 4)) + X[:, None]
    y = x @ [1, -1, 0.5, -0.1] + NOISE
    engine = engine_for(
        "dim N, P; input x[N, P] : real; param b[P] : positive; observed y[i in N] ~ Normal(x[i] @ b, 1)",
        {"x": x, "y": y},
    )
    np.testing.assert_allclose(
        single(engine.step(engine.layout.default(1))[1])["b"], optimize.nnls(x, y)[0], atol=1e-12
    )


def test_a_large_gamma_shape_takes_one_step():
    y = rng.gamma(500, 1, 200)
    model = parse("dim N; param k, r : positive; observed y[i in N] ~ Gamma(k, r)")
    fit = model.fit({"y": y}, init={"k": 1, "r": 1}, **PLAIN)
    assert fit.params["k"] == pytest.approx(stats.gamma.fit(y, floc=0)[0], rel=1e-6)


def test_a_kinked_density_reaches_the_median():
    laplace = "density Laplace(x : real | m : real, b : positive) = exp(-abs(x - m) / b) / (2 * b);"
    fit = parse(laplace + "dim N; param m : real; param b : positive; observed y[i in N] ~ Laplace(m, b)").fit(
        {"y": X[1:]}
    )
    assert fit.params["m"] == pytest.approx(np.median(X[1:]), abs=1e-6)


def test_an_expression_is_kept_valid():
    x = np.abs(X)
    y = rng.poisson(3 * x)
    fit = parse("dim N; input x[N] : real; param a, b : real; observed y[i in N] ~ Poisson(a + b * x[i])").fit(
        {"x": x, "y": y}
    )
    valid = {"type": "ineq", "fun": lambda ab: ab[0] + ab[1] * x - 1e-12}
    best = optimize.minimize(
        lambda ab: -stats.poisson.logpmf(y, np.abs(ab[0] + ab[1] * x)).sum(), [1, 1], constraints=valid, tol=1e-12
    )
    assert (fit.params["a"] + fit.params["b"] * x).min() >= 0
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_threads_change_no_bit(backend):
    y = np.random.default_rng(0).normal(size=300_000)
    engines = [engine_for(MIXTURE, {"y": y}, backend, threads) for threads in (1, 3)]
    theta = engines[0].layout.check_init({"w": [0.3, 0.7], "m": [-1, 1], "sd": [1, 2]})
    (one, first), (other, second) = (engine.step(theta) for engine in engines)
    assert one == other
    np.testing.assert_array_equal(engines[0].layout.flatten(first), engines[0].layout.flatten(second))


@pytest.mark.parametrize(
    ("source", "data", "error", "words"),
    [
        ("dim N; input n[N] : count; param p : probability; observed y[i in N] ~ Binomial(n[i], p)", {"n": [3, 3], "y": [1, 4]}, DataError, "row 2: 4 is outside the support of Binomial"),
        ("dim N; input p[N] : real; param r : positive; observed y[i in N] ~ Bernoulli(p[i]); observed t[i in N] ~ Exponential(r)", {"p": [0.5, 2], "y": [1, 1], "t": [1, 2]}, DataError, "row 2"),
        ("dim N; input x[N] : real; param c, a : real; observed y[i in N] ~ Normal(a if x[i] < c else 0, 1)", {"x": X, "y": X}, ModelError, "'c' decides which distribution"),
        ("dim N; input x[N] : real; param c : real; observed y[i in N] ~ Normal(0, 1) if x[i] < c else Normal(0, 2)", {"x": X, "y": X}, ModelError, "the likelihood jumps"),
        ("dim N; dim F = 40; param b[F] : real; latent z[i in N, f in F] ~ Bernoulli(0.5); observed y[i in N] ~ Normal(b @ z[i], 1)", {"y": X}, ModelError, "joint states of 'z'"),
    ],
)  # fmt: skip
def test_refusals(source, data, error, words):
    with pytest.raises(error, match=words):
        parse(source).fit(data)


def test_a_quadratic_model_on_many_rows():
    """Its sums are taken over a few rows that have the data's mean and scatter."""
    specimen = ZOO["measurement_error"]
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    data, weights = {"x": 3 + x, "y": x + noise}, np.arange(500) % 3 + 1
    engine = engine_for(specimen.source, data, weights=weights)
    assert condensed(engine.data).sizes["N"] == 4
    theta = engine.layout.check_init(specimen.params)
    assert engine.evaluate(theta)[1] == pytest.approx(
        weights @ np.log(specimen.likelihoods(**data, **specimen.params)), rel=1e-12
    )
    assert engine.unit_logliks(theta).shape == (1, 500)


def test_starts_on_a_long_table_come_from_a_sample():
    """A category that the sample lacks must not be ruled out."""
    codes = np.arange(400_000) % 2
    codes[123_457] = 2
    source = "dim N, C; param p[C] : simplex; observed c[i in N] ~ Categorical(p)"
    assert engine_for(source, {"c": codes}).for_seeding()[0].data.sizes["N"] < 40_000
    np.testing.assert_allclose(parse(source).fit({"c": codes}).params["p"], np.bincount(codes) / len(codes))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_threads_share_one_long_sequence_and_change_no_bit(backend):
    source = (
        "dim T; dim K = 2; param A[K, K] : simplex; param m[K] : real;"
        "latent z[t in T] ~ Categorical([0.5, 0.5] if first(t) else A[z[t-1]]); observed y[t in T] ~ Normal(m[z[t]], 1)"
    )
    y, steps = np.random.default_rng(5).normal(size=700_001), []
    for threads in (1, 2):
        engine = engine_for(source, {"y": y}, backend, threads)
        steps.append(engine.step(engine.layout.check_init({"A": [[0.5, 0.5]] * 2, "m": [-1, 2]})))
    # With equal rows of A, the chain is a mixture.
    joint = stats.norm.pdf(y[:, None], [-1, 2]) / 2
    shares = joint / joint.sum(axis=1, keepdims=True)
    pairs = shares[:-1].T @ shares[1:]
    assert steps[0][0] == steps[1][0] == pytest.approx(np.log(joint.sum(axis=1)).sum(), rel=1e-12)
    for name, truth in {"m": y @ shares / shares.sum(axis=0), "A": pairs / pairs.sum(axis=1, keepdims=True)}.items():
        np.testing.assert_array_equal(steps[0][1][name], steps[1][1][name])
        np.testing.assert_allclose(steps[0][1][name][0], truth, rtol=1e-10)


def test_the_groups_of_a_part_of_the_data_keep_their_places_among_tiles(monkeypatch):
    specimen = ZOO["ordinal_probit_with_a_random_intercept"]
    engine = engine_for(specimen.source, specimen.data)
    theta = engine.layout.check_init(specimen.params)
    whole = engine.unit_logliks(theta)
    monkeypatch.setattr(runner, "cut_tiles", lambda data, sizes, _: cut_tiles(data, sizes, 2))
    np.testing.assert_allclose(engine.on(engine.data.take(1, 3)).unit_logliks(theta), whole[:, 1:])
