"""The Gaussian variational bound, against its maximum over one dense normal q by scipy's BFGS."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from scipy.linalg import block_diag

import symem
from symem.backends import build_engine
from symem.model import check_model
from symem.runtime.data.binding import bind_arrays
from symem.runtime.posteriors import latent_posteriors
from tests.fitting.support import single, slope_along

ROWS = 24
RNG = np.random.default_rng(8)
G, H, AWAY = (RNG.permutation(ROWS) % size for size in (4, 3, 4))
X, COUNTS = RNG.normal(size=ROWS), RNG.poisson(np.exp(1 + RNG.normal(size=4)[G]))
ZG, ZH, LAGS = np.eye(4)[G], np.eye(3)[H], np.subtract.outer(np.arange(6), np.arange(6))
NODES, WEIGHTS = special.roots_hermitenorm(60)
CROSSED = """dim N, G, H; input g[N] : G, h[N] : H, x[N] : real; param a, b : real; param s, t : positive;
    latent u[k in G] ~ Normal(0, s); latent v[l in H] ~ Normal(0, t); let eta[i in N] = a + b * x[i] + u[g[i]] + v[h[i]];"""
SIGMA = np.array([[2, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1.5]])


@dataclass(frozen=True)
class Case:
    """η = offset + Z u. `parts` gives the offset, Z, the covariance of u, and the log-density of y given η."""

    text: str
    data: dict
    theta: dict
    parts: Any

    @property
    def source(self):
        return "\n".join(line.strip() for line in self.text.split(";"))

    def dense(self, **theta):
        """The highest bound, and the means and standard deviations of the q that gives it."""
        offset, z, prior, log_density = self.parts(**theta)
        size, precision, y = len(prior), np.linalg.inv(prior), np.ravel(self.data["y"])
        seen, lower = ~np.isnan(y), np.tril_indices(size)

        def parted(free):
            root = np.zeros((size, size))
            root[lower] = free[size:]
            return free[:size], root

        def loss(free):
            mean, root = parted(free)
            sd = np.linalg.norm(z @ root, axis=1)
            eta = offset + z @ mean + sd * NODES[:, None]
            values, ahead, behind = (np.where(seen, log_density(y, eta + h), 0) for h in (0, 1e-5, -1e-5))
            shares, logs = WEIGHTS / WEIGHTS.sum(), np.log(np.abs(root.diagonal()))
            slopes = (ahead - behind) / 2e-5
            spread = mean @ precision @ mean + np.sum(root * (precision @ root)) - size + np.linalg.slogdet(prior)[1]
            by_root = z.T * np.nan_to_num(shares * NODES @ slopes / sd) @ z @ root - precision @ root
            slope = [*(z.T @ (shares @ slopes) - precision @ mean), *(by_root + np.diag(1 / root.diagonal()))[lower]]
            return spread / 2 - logs.sum() - (shares @ values).sum(), -np.array(slope)

        with np.errstate(all="ignore"):
            best = optimize.minimize(loss, np.append(np.zeros(size), 0.2 * np.eye(size)[lower]), jac=True, tol=1e-7)
        mean, root = parted(best.x)
        return -best.fun, mean, np.linalg.norm(root, axis=1)


def bernoulli(y, eta):
    return y * eta - np.logaddexp(0, eta)


def poisson(y, eta):
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


def crossed(law, y, log_density):
    def parts(a, b, s, t):
        prior = np.diag([s**2] * 4 + [t**2] * 3)
        return a + b * X, np.hstack([ZG, ZH]), prior, log_density

    theta = {"a": 0.3, "b": 0.2, "s": 1.1, "t": 0.6}
    return Case(f"{CROSSED} observed y[i in N] ~ {law}", {"g": G, "h": H, "x": X, "y": y}, theta, parts)


CASES = {
    "logistic": crossed(
        "Bernoulli(logistic(eta[i]))", np.where(np.arange(ROWS) == 3, np.nan, COUNTS > 2), log_density=bernoulli
    ),
    "league": Case(
        """dim N, G; input g[N] : G, away[N] : G; param a : real; param s : positive; latent u[k in G] ~ Normal(0, s);
        observed y[i in N] ~ Poisson(exp(a + u[g[i]] - u[away[i]]))""",
        {"g": G, "away": AWAY, "y": COUNTS},
        {"a": 1.0, "s": 0.7},
        lambda a, s: (a, ZG - np.eye(4)[AWAY], s**2 * np.eye(4), poisson),
    ),
    "Poisson log-normal": Case(
        """dim N, J; param mu[J] : real; param S[J, J] : covariance; latent u[i in N, J] ~ MultivariateNormal([0, 0, 0], S);
        observed y[i in N, j in J] ~ Poisson(exp(mu[j] + u[i, j]))""",
        {"y": np.array([[0, 3, 140], [0, 0, 9], [7, 1, 0]])},
        {"mu": [-1, 0.5, 2], "S": 3 * SIGMA},
        lambda mu, S: (np.tile(mu, 3), np.eye(9), block_diag(S, S, S), poisson),
    ),
    "loadings": Case(
        """dim N, J; dim D = 3; param d[J], w[J, D] : real; latent u[i in N, k in D] ~ Normal(0, 1);
        observed y[i in N, j in J] ~ Bernoulli(logistic(d[j] + w[j] @ u[i]))""",
        {"y": np.array([[0, 1, 1, 0], [1, 1, 0, 1]])},
        {"d": [-1, 0.5, 0, 1], "w": RNG.normal(size=(4, 3))},
        lambda d, w: (np.tile(d, 2), block_diag(w, w), np.eye(6), bernoulli),
    ),
    "chain": Case(
        """dim T; param a : real; param s : positive; latent u[t in T] ~ Normal(0 if first(t) else 0.8 * u[t-1], s);
        observed y[t in T] ~ Poisson(exp(a + u[t]))""",
        {"y": COUNTS[:6]},
        {"a": 0.5, "s": 0.6},
        lambda a, s: (a, np.eye(6), s**2 * np.tril(0.8**LAGS) @ np.tril(0.8**LAGS).T, poisson),
    ),
}


@cache
def engine_of(name, backend="numpy"):
    model = check_model(CASES[name].source)
    return build_engine(model, bind_arrays(model.schema, CASES[name].data), backend=backend, nodes=45)


def theta_of(name):
    return {key: np.array([value], float) for key, value in CASES[name].theta.items()}


@pytest.mark.parametrize("name", CASES)
def test_bound_posterior_score_and_step(name):
    engine, theta = engine_of(name), theta_of(name)
    bound, mean, sd = CASES[name].dense(**single(theta))
    assert engine.outline.objective == "elbo"
    assert_allclose(engine.evaluate(theta)[1], bound, atol=1e-6)
    found = latent_posteriors(engine, theta).values()
    assert_allclose(np.concatenate([np.ravel(one["mean"]) for one in found]), mean, atol=1e-4)
    assert_allclose(np.concatenate([np.ravel(one["sd"]) for one in found]), sd, atol=1e-4)

    slope, change = slope_along(lambda at: engine.evaluate(at)[0][0], engine.layout, theta, 0)
    assert_allclose(sum(np.sum(value * change[key]) for key, value in engine.score(theta).items()), slope, rtol=1e-5)
    assert engine.evaluate(engine.step(theta)[1])[1] > bound


def test_the_back_ends_agree():
    numpy, native = (engine_of("league", backend).step(theta_of("league")) for backend in ("numpy", "native"))
    assert_allclose([native[0], *native[1].values()], [numpy[0], *numpy[1].values()], rtol=1e-7)


@pytest.mark.parametrize("name", ["Poisson log-normal", "chain"])
def test_the_plain_script_finds_the_same_bound(name):
    case, script = CASES[name], {}
    exec(symem.parse(case.source).compile(plain=True), script)
    assert_allclose(script["loglik"](case.data, case.theta), engine_of(name).evaluate(theta_of(name))[1], atol=1e-7)


def test_the_derivation_says_that_q_is_normal():
    text = " ".join(symem.parse(CASES["chain"].source).derive().render(proof=True).split())
    assert "is confined to normal distributions" in text and "Why the bound rises" in text
    assert "best factor" not in text


def test_groups_with_three_effects_are_identifiable():
    model = symem.parse("""dim N, G
        dim D = 3
        input g[N] : G, x[N, D] : real
        param a : real
        param s : positive
        latent u[k in G, D] ~ Normal(0, s)
        observed y[i in N] ~ Poisson(exp(a + x[i] @ u[g[i]]))""")
    data = {"g": G, "x": np.vander(X / 2, 3), "y": COUNTS}
    fit = model.fit(data, init={"a": 1, "s": 0.5}, max_iter=0, identify=True)
    assert (fit.objective, fit.n_params) == ("elbo", 2)


def test_quadrature_is_kept_where_it_serves():
    case = CASES["Poisson log-normal"]
    model = symem.parse(case.source.replace("[0, 0, 0]", "0 * mu"))
    fits = (model.fit({"y": case.data["y"][:, :size]}, max_iter=0, starts=1, identify=False) for size in (2, 3))
    assert [fit.objective for fit in fits] == ["quadrature", "elbo"]


def test_a_probit_as_an_event_has_the_same_bound_and_the_latents_mean():
    data = {"g": G, "h": H, "x": X, "y": 1 * (COUNTS > 2)}
    event, plain = (
        symem.parse(f"{CROSSED} fix s = 0.8; fix t = 0.5; {last}".replace(";", "\n")).fit(data, nodes=61)
        for last in (
            "latent w[i in N] ~ Normal(eta[i], 1); observed y[i in N] = w[i] > 0",
            "observed y[i in N] ~ Bernoulli(normal_cdf(eta[i]))",
        )
    )
    assert event.loglik == pytest.approx(plain.loglik, abs=1e-6)
    # At the maximum, the intercept's score is 0, so the residuals of the true values sum to 0.
    found, (a, b) = event.posterior(data), (event.params[name] for name in "ab")
    assert (found["w"].mean - a - b * X - found["u"].mean[G] - found["v"].mean[H]).sum() == pytest.approx(0, abs=1e-3)
    assert ((found["w"].mean > 0) == data["y"]).all()


def test_a_normal_in_narrow_intervals_has_the_exact_models_estimates():
    y, head = np.log(COUNTS + 1.0) + X, f"{CROSSED} fix s = 0.8; fix t = 0.5; param r : positive;"
    law = "(Normal(eta[i], r) if x[i] > 0 else Normal(a + u[g[i]], 2 * r))"
    exact, cut = (
        symem.parse(f"{head} {last}".replace(";", "\n")).fit({"g": G, "h": H, "x": X} | columns)
        for last, columns in (
            (f"observed y[i in N] ~ {law}", {"y": y}),
            (
                f"input lo[N], hi[N] : real; observed y[i in N] ~ {law} censored between lo[i] and hi[i]",
                {"lo": y - 0.005, "hi": y + 0.005},
            ),
        )
    )
    assert cut.loglik == pytest.approx(exact.loglik + ROWS * np.log(0.01), abs=1e-3)
    assert cut.params["b"] == pytest.approx(exact.params["b"], abs=1e-4)


def test_a_new_rows_latent_allows_for_the_known_groups_uncertainty():
    source = f"{CROSSED} fix s = 0.8; fix t = 0.5; latent w[i in N] ~ Normal(eta[i], 1); observed y[i in N] ~ Normal(w[i], 2)"
    fit = symem.parse(source.replace(";", "\n")).fit({"g": G, "h": H, "x": X, "y": 1.0 * COUNTS})
    design = np.hstack([ZG, ZH])
    covariance = np.linalg.inv(np.diag([0.8**-2] * 4 + [0.5**-2] * 3) + design.T @ design / 5)
    found = fit.predict({"g": G[:2], "h": H[:2], "x": X[:2]})
    assert_allclose(found["w_sd"], np.sqrt(1 + np.diag(design[:2] @ covariance @ design[:2].T)), rtol=1e-6)


def test_q_settles_on_a_rare_outcome_far_from_a_vague_first_state():
    """With many trials the posterior is nearly normal, so the bound is just below a filter's log-likelihood on a grid."""
    rng, trials = np.random.default_rng(1), 2_000_000
    y = rng.binomial(trials, special.expit(-11.5 + np.cumsum(rng.normal(0, 0.1, 60))))
    model = symem.parse(
        "dim T\nparam q : positive\nlatent h[t in T] ~ Normal(0, 10) if first(t) else Normal(h[t-1], q)\n"
        f"observed y[t in T] ~ Binomial({trials}, logistic(h[t]))"
    )
    fit = model.fit({"y": y}, init={"q": 0.3})
    grid, step = np.linspace(-14, -9, 600, retstep=True)
    moves, exact = stats.norm.pdf(grid, grid[:, None], fit.params["q"]) * step, 0.0
    ahead = stats.norm.pdf(grid, 0, 10) * step
    for count in y:
        joint = ahead * stats.binom.pmf(count, trials, special.expit(grid))
        exact, ahead = exact + np.log(joint.sum()), joint / joint.sum() @ moves
    assert fit.params["q"] < 0.2 and 0 < exact - fit.loglik < 0.02


def test_the_bound_of_a_location_does_not_depend_on_its_units():
    rng = np.random.default_rng(1)
    y = 50 + np.cumsum(rng.normal(0, 0.5, 60)) + rng.standard_t(4, 60)

    def fit(unit):
        return symem.parse(
            f"dim T\nparam q, s : positive\nlatent h[t in T] ~ Normal(0, {1e3 * unit}) if first(t) else Normal(h[t-1], q)\n"
            "observed y[t in T] ~ StudentT(4, h[t], s)"
        ).fit({"y": unit * y}, init={"q": unit / 2, "s": unit})

    small, large = fit(1), fit(1000)
    assert large.converged and large.loglik + 60 * np.log(1000) == pytest.approx(small.loglik, abs=1e-5)
