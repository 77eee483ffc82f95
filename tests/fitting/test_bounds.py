"""Sums inside a logarithm: each update against the one that a textbook gives, and each fit against scipy."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special, stats

import symem
from tests.backends.test_plain import compare
from tests.fitting.support import engine_for, single

rng = np.random.default_rng(3)
N, TEAMS = 90, 5
HOME = np.arange(N) % TEAMS
AWAY = (HOME + rng.integers(1, TEAMS, N)) % TEAMS
GAMES = {"home": HOME, "away": AWAY}
LEAGUE = "dim N, T; input home[N], away[N] : T; param s[T] : positive; fix s[0] = 1;"
LEAGUE += "let a[i in N] = s[home[i]]; let b[i in N] = s[away[i]];"
SKILL = np.array([1, 0.5, 2, 1.5, 0.8])
DESIGN = rng.random((N, 3))


@dataclass
class Classic:
    """`step` and `loglik` take the data and the parameters as keywords."""

    source: str
    data: dict
    params: dict
    step: object
    loglik: object


def per_team(at_home, away):
    return np.bincount(HOME, at_home, TEAMS) + np.bincount(AWAY, away, TEAMS)


def first_fixed(skill):
    return np.r_[1, skill[1:]]


def shares(values):
    return values / values.sum(axis=-1, keepdims=True)


def lee_seung(y, W, H, **_):
    W = W * ((y / (W @ H)) @ H.T) / H.sum(axis=1)
    return {"W": W, "H": H * (W.T @ (y / (W @ H))) / W.sum(axis=0)[:, None]}


def home_advantage(won, s, h, **_):
    both = h * s[HOME] + s[AWAY]
    s = first_fixed(per_team(won, 1 - won) / per_team(h / both, 1 / both))
    return {"s": s, "h": won.sum() / (s[HOME] / (h * s[HOME] + s[AWAY])).sum()}


def outcomes(s, nu):
    return np.stack([s[HOME], s[AWAY], nu * np.sqrt(s[HOME] * s[AWAY])], axis=1)


def davidson(r, s, nu, **_):
    whole, ratio = outcomes(s, nu).sum(axis=1), np.sqrt(s[AWAY] / s[HOME])
    points = per_team(2 * (r == 0) + (r == 2), 2 * (r == 1) + (r == 2))
    s = first_fixed(points / per_team((2 + nu * ratio) / whole, (2 + nu / ratio) / whole))
    return {"s": s, "nu": (r == 2).sum() / (shares(outcomes(s, nu))[:, 2] / nu).sum()}


def admixture(g, q, f, **_):
    p = q @ f.T
    carried, lacking = g / p, (2 - g) / (1 - p)
    ones, zeros = f * (carried.T @ q), (1 - f) * (lacking.T @ q)
    return {"q": shares(q * (carried @ f + lacking @ (1 - f))), "f": ones / (ones + zeros)}


def plsa(n, theta, phi, **_):
    ratio = n / (theta @ phi)
    return {"theta": shares(theta * (ratio @ phi.T)), "phi": shares(phi * (theta.T @ ratio))}


def known_components(y, w):
    p, mean = np.array([0.2, 0.7]), w @ [0.2, 0.7]
    return {"w": shares(w * (y.sum() * p / mean + (5 - y).sum() * (1 - p) / (1 - mean)))}


def mixed_rates(x, y, w, f):
    rates = x @ f.T + 0.5
    r = shares(w * stats.poisson.pmf(y[:, None], rates))
    return {"w": r.mean(axis=0), "f": f * ((r * y[:, None] / rates).T @ x) / (r.T @ x)}


OFFERED = np.where(np.arange(TEAMS) == HOME[:, None], 1.0, rng.random((N, TEAMS)) < 0.6)
CLASSICS = {
    "richardson_lucy": Classic(
        "dim N, P; input x[N, P] : nonnegative; param f[P] : positive; observed y[i in N] ~ Poisson(x[i] @ f)",
        {"x": DESIGN, "y": rng.poisson(DESIGN @ [4, 9, 6])},
        {"f": [1.0, 2, 3]},
        lambda x, y, f: {"f": f * (x.T @ (y / (x @ f))) / x.sum(axis=0)},
        lambda x, y, f: stats.poisson.logpmf(y, x @ f),
    ),
    "additive_rates_with_a_prior": Classic(
        "dim N; input x[N] : nonnegative; param a, b : positive; prior b ~ Gamma(3, 1);"
        "observed y[i in N] ~ Poisson(a + b * x[i])",
        {"x": DESIGN[:, 0], "y": rng.poisson(2 + 5 * DESIGN[:, 0])},
        {"a": 1.0, "b": 2.0},
        lambda x, y, a, b: {"a": a * np.mean(y / (a + b * x)), "b": (b * x @ (y / (a + b * x)) + 2) / (x.sum() + 1)},
        lambda x, y, a, b: np.r_[stats.poisson.logpmf(y, a + b * x), stats.gamma.logpdf(b, 3)],
    ),
    "kl_nmf": Classic(
        "dim N, R, J; dim K = 2; input row[N] : R; param W[R, K], H[K, J] : positive;"
        "observed y[i in N, J] ~ Poisson(W[row[i]] @ H)",
        {"row": np.arange(7), "y": rng.poisson(rng.gamma(2, 2, (7, 2)) @ rng.gamma(2, 2, (2, 5)))},
        {"W": rng.uniform(1, 2, (7, 2)), "H": rng.uniform(1, 2, (2, 5))},
        lee_seung,
        lambda y, W, H, **_: stats.poisson.logpmf(y, W @ H),
    ),
    "home_advantage": Classic(
        LEAGUE + "param h : positive; observed won[i in N] ~ Bernoulli(h * a[i] / (h * a[i] + b[i]))",
        GAMES | {"won": 1.0 * (rng.random(N) < 0.6)},
        {"s": SKILL, "h": 1.2},
        home_advantage,
        lambda won, s, h, **_: stats.bernoulli.logpmf(won, 1 / (1 + s[AWAY] / (h * s[HOME]))),
    ),
    "ties": Classic(
        LEAGUE + "param nu : positive; let t[i in N] = nu * sqrt(a[i] * b[i]);"
        "observed r[i in N] ~ Categorical([a[i], b[i], t[i]] / (a[i] + b[i] + t[i]))",
        GAMES | {"r": rng.integers(0, 3, N)},
        {"s": SKILL, "nu": 0.7},
        davidson,
        lambda r, s, nu, **_: np.log(shares(outcomes(s, nu))[np.arange(N), r]),
    ),
    "luce": Classic(
        "dim N; dim T = 5; input x[N, T] : nonnegative; param s[T] : positive; fix s[0] = 1;"
        "observed c[i in N] ~ Categorical(x[i] * s / (x[i] @ s))",
        {"x": OFFERED, "c": HOME},
        {"s": SKILL},
        lambda x, c, s: {"s": first_fixed(np.bincount(c) / (x.T @ (1 / (x @ s))))},
        lambda x, c, s: np.log(s[c] / (x @ s)),
    ),
    "admixture": Classic(
        "dim N, P, J; dim K = 2; input person[N] : P; param q[P, K] : simplex; param f[J, K] : probability;"
        "observed g[i in N, j in J] ~ Binomial(2, q[person[i]] @ f[j])",
        {"person": np.arange(6), "g": rng.binomial(2, np.repeat(rng.random((2, 8)), 3, axis=0))},
        {"q": rng.dirichlet([3, 3], 6), "f": rng.uniform(0.2, 0.8, (8, 2))},
        admixture,
        lambda g, q, f, **_: stats.binom.logpmf(g, 2, np.minimum(q @ f.T, 1)),
    ),
    "plsa": Classic(
        "dim N, D, V; dim K = 2; input doc[N] : D; param theta[D, K], phi[K, V] : simplex;"
        "observed n[i in N, V] ~ Multinomial(theta[doc[i]] @ phi)",
        {"doc": np.arange(6), "n": rng.poisson(np.repeat(rng.gamma(2, 3, (2, 5)), 3, axis=0))},
        {"theta": rng.dirichlet([3, 3], 6), "phi": rng.dirichlet(np.full(5, 3), 2)},
        plsa,
        lambda n, theta, phi, **_: stats.multinomial.logpmf(n, n.sum(axis=1), shares(theta @ phi)),
    ),
    "known_components": Classic(
        "dim N; dim K = 2; const p[K] = [0.2, 0.7]; param w[K] : simplex; observed y[i in N] ~ Binomial(5, w @ p)",
        {"y": rng.binomial(5, 0.4, N)},
        {"w": [0.3, 0.7]},
        known_components,
        lambda y, w: stats.binom.logpmf(y, 5, w @ [0.2, 0.7]),
    ),
    "mixed_rates": Classic(
        "dim N, P; dim K = 2; input x[N, P] : nonnegative; param w[K] : simplex; param f[K, P] : positive;"
        "latent z[i in N] ~ Categorical(w); observed y[i in N] ~ Poisson(x[i] @ f[z[i]] + 0.5)",
        {"x": DESIGN, "y": rng.poisson(DESIGN.sum(axis=1) * rng.choice([2, 20], N))},
        {"w": [0.4, 0.6], "f": [[1.0, 2, 3], [9, 8, 7]]},
        mixed_rates,
        lambda x, y, w, f: special.logsumexp(stats.poisson.logpmf(y[:, None], x @ f.T + 0.5), b=w, axis=1),
    ),
}


def arrays(*tables):
    return {name: np.asarray(value) for table in tables for name, value in table.items()}


def parsed(source):
    return symem.parse(source.replace(";", "\n"))


@pytest.mark.parametrize("name", CLASSICS)
def test_a_step_is_the_textbooks(name):
    classic = CLASSICS[name]
    given = arrays(classic.data, classic.params)
    for backend in ("numpy", "native") if name in ("kl_nmf", "home_advantage", "admixture") else ("numpy",):
        engine = engine_for(classic.source, classic.data, backend)
        (objective,), moved = engine.step(engine.layout.check_init(classic.params))
        assert objective == pytest.approx(classic.loglik(**given).sum(), rel=1e-12)
        for param, value in classic.step(**given).items():
            np.testing.assert_allclose(single(moved)[param], value, rtol=1e-11, err_msg=f"{param} on {backend}")


@pytest.mark.parametrize("name", ["additive_rates_with_a_prior", "ties", "admixture", "mixed_rates"])
def test_the_printed_update_is_the_one_that_runs(name):
    compare(CLASSICS[name].source.replace(";", "\n"), CLASSICS[name].data, CLASSICS[name].params)


@pytest.mark.parametrize("name", ["additive_rates_with_a_prior", "kl_nmf", "ties"])
def test_scipy_finds_nothing_higher(name):
    classic = CLASSICS[name]
    fit = parsed(classic.source).fit(classic.data, identify=False)
    layout = engine_for(classic.source, classic.data).layout

    def loss(free):
        return -classic.loglik(**arrays(classic.data, single(layout.from_free(free[None])))).sum()

    best = optimize.minimize(loss, layout.to_free(layout.check_init(classic.params))[0], method="L-BFGS-B")
    reached = classic.loglik(**arrays(classic.data, fit.params)).sum()
    assert fit.converged and fit.trace[-1] == pytest.approx(reached) and reached > -best.fun - 1e-5


def test_a_row_of_zeros_spoils_nothing():
    classic = CLASSICS["kl_nmf"]
    data = classic.data | {"y": classic.data["y"] * (np.arange(7) > 0)[:, None]}
    compare(classic.source.replace(";", "\n"), data, classic.params)
    others = {"row": np.arange(6), "y": data["y"][1:]}
    whole, rest = (parsed(classic.source).fit(table, identify=False) for table in (data, others))
    assert whole.converged and whole.loglik == pytest.approx(rest.loglik, abs=1e-5)


def test_a_team_that_never_won_has_no_skill():
    won = np.where(HOME == 3, 0, np.where(AWAY == 3, 1, CLASSICS["home_advantage"].data["won"]))
    model, kept = parsed(LEAGUE + "observed won[i in N] ~ Bernoulli(a[i] / (a[i] + b[i]))"), (HOME != 3) & (AWAY != 3)
    fit, rest = model.fit(GAMES | {"won": won}), model.fit({"home": HOME[kept], "away": AWAY[kept], "won": won[kept]})
    assert fit.params["s"][3] < 1e-6 and fit.loglik == pytest.approx(rest.loglik, abs=1e-5)
    assert "degenerate" in {warning["code"] for warning in fit.warnings}


def test_no_array_has_rows_by_levels():
    engine = engine_for(CLASSICS["home_advantage"].source, CLASSICS["home_advantage"].data)
    assert engine.outline.widths == ((),)


@pytest.mark.parametrize(
    "source",
    [
        "input x[N] : real; param a, b : positive; observed y[i in N] ~ Poisson(a + b * x[i])",
        "input x[N] : positive; const c = 1; param b : positive; observed y[i in N] ~ Poisson(c + b * x[i])",
        "input x[N, P] : nonnegative; param q[P] : simplex; observed y[i in N] ~ Bernoulli(q @ x[i])",
        "input x[N] : positive; param a, b : positive; observed y[i in N] ~ Normal(0, sqrt(a + b * x[i]))",
    ],
)
def test_an_unknown_sign_or_a_useless_bound_leaves_newton(source):
    derivation = parsed(f"dim N{', P' * ('P]' in source)};{source}").derive()
    assert {update.method for update in derivation.updates.values()} == {"numeric"}


def test_the_derivation_shows_the_bound_and_ends_as_the_textbook_does():
    text = " ".join(str(parsed(CLASSICS["richardson_lucy"].source).derive()).split())
    assert "log(xᵢᵀf) ≥ Σₚ rᵢₚ log(fₚ xᵢₚ) + const" in text
    assert "fₚ ← (fₚ Σᵢ xᵢₚ yᵢ / (xᵢᵀf)) / Σᵢ xᵢₚ" in text


def test_the_self_check_passes():
    assert parsed(CLASSICS["additive_rates_with_a_prior"].source).check().passed


def rao_kupper(s, e):
    home, away = s[HOME] / (s[HOME] + (1 + e) * s[AWAY]), s[AWAY] / (s[AWAY] + (1 + e) * s[HOME])
    return np.log(np.choose(RESULTS, [home, away, 1 - home - away]))


RESULTS = np.arange(N) // 7 % 3
ON_A_SIMPLEX = LEAGUE.replace("positive; fix s[0] = 1", "simplex")
HARDER = {
    "matches_on_a_simplex": (
        ON_A_SIMPLEX + "input n[N] : count; observed y[i in N] ~ Binomial(n[i], a[i] / (a[i] + b[i]))",
        GAMES | {"n": 2 + HOME, "y": RESULTS},
        lambda s: stats.binom.logpmf(RESULTS, 2 + HOME, s[HOME] / (s[HOME] + s[AWAY])),
    ),
    "ties_as_what_is_left": (
        ON_A_SIMPLEX + "param e : positive; let p[i in N] = a[i] / (a[i] + (1 + e) * b[i]);"
        "let q[i in N] = b[i] / (b[i] + (1 + e) * a[i]); observed y[i in N] ~ Categorical([p[i], q[i], 1 - p[i] - q[i]])",
        GAMES | {"y": RESULTS},
        rao_kupper,
    ),
    "an_average_with_errors": (
        "dim N, P; input x[N, P] : probability; param w[P] : simplex;"
        "observed y[i in N] ~ Binomial(2, 0.1 + 0.8 * (w @ x[i]))",
        {"x": DESIGN, "y": RESULTS},
        lambda w: stats.binom.logpmf(RESULTS, 2, 0.1 + 0.8 * DESIGN @ w),
    ),
    "truncated_additive_rates": (
        "dim N; input x[N] : nonnegative; param a, b : positive;"
        "observed y[i in N] ~ Poisson(a + b * x[i]) truncated below 1",
        {"x": RESULTS + HOME, "y": RESULTS + 1},
        lambda a, b: stats.poisson.logpmf(RESULTS + 1, m := a + b * (RESULTS + HOME)) - np.log(-np.expm1(-m)),
    ),
}


@pytest.mark.parametrize("name", HARDER)
def test_a_closed_form_that_needs_rewriting_first_reaches_the_maximum(name):
    source, data, loglik = HARDER[name]
    model, layout = parsed(source), engine_for(source, data).layout
    assert {update.method for update in model.derive().updates.values()} == {"closed_form"}
    fit = model.fit(data, starts=1, identify=False)
    start = layout.to_free(layout.check_init(fit.params))[0]
    best = optimize.minimize(lambda free: -loglik(**single(layout.from_free(free[None]))).sum(), start)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
