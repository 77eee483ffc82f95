"""Crossed, nested and shared normal latents, against one dense normal likelihood."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from symem.backends import build_engine
from symem.model import check_model
from symem.runtime.data.binding import bind_arrays
from symem.runtime.mstep.newton import Effort
from symem.runtime.posteriors import latent_posteriors

ROWS = 90
RNG = np.random.default_rng(3)
G, H, AWAY = RNG.permutation(ROWS) % 12, RNG.permutation(ROWS) % 5, RNG.permutation(ROWS) % 12
X, W = RNG.normal(size=ROWS), RNG.normal(size=(ROWS, 4))
Y = 3 + X + 2 * RNG.normal(size=12)[G] + RNG.normal(size=5)[H] + RNG.normal(size=4)[G // 3] + RNG.normal(size=ROWS)
DATA = {"g": G, "h": H, "away": AWAY, "top": G // 3, "x": X, "w": W, "y": Y}
INPUTS = {"g": "g[N] : G", "h": "h[N] : H", "away": "away[N] : G", "top": "top[G] : T", "x": "x[N] : real"}
INPUTS["w"] = "w[N, P] : real"
ZG, ZH, ZT, ONE = np.eye(12)[G], np.eye(5)[H], np.eye(4)[G // 3], np.ones((ROWS, 1))
LINE = np.column_stack([np.ones(ROWS), X])


def slopes(z):
    return (z[:, :, None] * LINE[:, None]).reshape(ROWS, -1)


@dataclass(frozen=True)
class Case:
    """y = mean + Σ Z u + noise. `parts` gives the mean, the noise's sd, and each latent's Z and covariance or None."""

    text: str
    theta: dict
    parts: Any

    @property
    def model(self):
        inputs = [line for name, line in INPUTS.items() if f" {name}[" in self.text or f"[{name}[" in self.text]
        dims = [dim for dim in "GHTP" if any(dim in line for line in inputs)]
        lines = [f"dim {', '.join(['N', *dims])}", *(f"input {line}" for line in inputs), *self.text.split(";")]
        return "\n".join(line.strip() for line in lines)

    def dense(self, theta, rows=slice(None)):
        """The log-likelihood, and the latents' posterior means and sds, in the order of `parts`."""
        mean, sd, *latents = self.parts(**{name: np.array(value) for name, value in theta.items()})
        z = np.hstack([z for z, _ in latents])
        priors = [
            np.eye(z.shape[1]) * 0 if v is None else np.linalg.inv(v * np.eye(z.shape[1]) if np.ndim(v) < 2 else v)
            for z, v in latents
        ]
        z, r, w = z[rows], (Y - mean)[rows], np.broadcast_to(sd**-2.0, ROWS)[rows]
        precision = z.T * w @ z + block_diag(*priors)
        m = np.linalg.solve(precision, z.T @ (w * r))
        loglik = (np.log(w / (2 * np.pi)).sum() - w @ r**2 + m @ precision @ m) / 2
        loglik += sum(np.linalg.slogdet(p / (2 * np.pi))[1] for p in priors if p.any()) / 2
        return loglik - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2, m, np.sqrt(np.diag(np.linalg.inv(precision)))


U, V = "latent u[j in G] ~ Normal(0, p)", "latent v[k in H] ~ Normal(0, q)"
SIGMA = [[1.5, 0.3], [0.3, 0.6]]
CASES = {
    "crossed": Case(
        f"param a, b : real; param p, q, s : positive; {U}; {V};"
        "observed y[i in N] ~ Normal(a + b * x[i] + u[g[i]] + v[h[i]], s)",
        {"a": 2, "b": 0.5, "p": 1.3, "q": 0.7, "s": 1.2},
        lambda a, b, p, q, s: (a + b * X, s, (ZG, p**2), (ZH, q**2)),
    ),
    "league": Case(
        f"param a : real; param p, s : positive; {U}; observed y[i in N] ~ Normal(a + u[g[i]] - u[away[i]], s)",
        {"a": 2, "p": 1.3, "s": 1.2},
        lambda a, p, s: (a, s, (ZG - np.eye(12)[AWAY], p**2)),
    ),
    "restricted slopes": Case(
        "dim D = 2; param S[D, D] : covariance; param s : positive; latent a ~ Flat(); latent b ~ Flat();"
        "latent u[j in G, D] ~ MultivariateNormal([0, 0], S);"
        "observed y[i in N] ~ Normal(a + b * x[i] + u[g[i], 0] + u[g[i], 1] * x[i], s)",
        {"S": SIGMA, "s": 1.2},
        lambda S, s: (0, s, (ONE, None), (X[:, None], None), (slopes(ZG), np.kron(np.eye(12), S))),
    ),
    "centred levels": Case(
        "param a : real; param p, q, s : positive; latent t[k in T] ~ Normal(a, q);"
        "latent u[j in G] ~ Normal(t[ top[j]], p); observed y[i in N] ~ Normal(u[g[i]] + x[i], s)",
        {"a": 2, "p": 1.3, "q": 0.7, "s": 1.2},
        lambda a, p, q, s: (a + X, s, (ZT, q**2), (ZG, p**2)),
    ),
    "sparse": Case(
        "param a : real; param alpha[P], s : positive; latent c[j in P] ~ Normal(0, 1 / sqrt(alpha[j]));"
        "observed y[i in N] ~ Normal(a + w[i] @ c, s)",
        {"a": 2, "alpha": [1, 2, 3, 4], "s": 1.2},
        lambda a, alpha, s: (a, s, (W, 1 / alpha)),
    ),
    "rows and groups": Case(
        f"param m[H] : real; param p, q, s : positive; latent e[i in N] ~ Normal(0, q); {U}; latent b ~ Flat();"
        "observed y[i in N] ~ Normal(m[h[i]] + (b + e[i]) * x[i] + u[g[i]], s)",
        {"m": [1, 2, 3, 2, 1], "p": 1.3, "q": 0.7, "s": 1.2},
        lambda m, p, q, s: (m[H], s, (np.diag(X), q**2), (ZG, p**2), (X[:, None], None)),
    ),
}


@cache
def checked(name):
    return check_model(CASES[name].model)


def engine_of(name, backend="numpy", **options):
    model = checked(name)
    return build_engine(model, bind_arrays(model.schema, DATA, **options), backend=backend)


def theta_of(case):
    return {name: np.array([value], dtype=float) for name, value in case.theta.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_posterior_and_score_are_exact(name):
    case, engine = CASES[name], engine_of(name)
    theta, (loglik, mean, sd) = theta_of(case), case.dense(case.theta)
    assert_allclose(engine.evaluate(theta)[1], loglik, rtol=1e-12)
    if name != "centred levels":
        found = latent_posteriors(engine, theta).values()
        assert_allclose(np.concatenate([one["mean"].ravel() for one in found]), mean, atol=1e-10)
        assert_allclose(np.concatenate([one["sd"].ravel() for one in found]), sd, atol=1e-10)
    for param, slope in engine.score(theta).items():
        move = 1e-6 * np.abs(case.theta[param])
        ahead, behind = (case.dense(case.theta | {param: case.theta[param] + h * move})[0] for h in (1, -1))
        assert_allclose((slope * move).sum(), (ahead - behind) / 2, rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_moving_the_posterior_goes_uphill_and_further_than_plain_em(name):
    engine, traces = engine_of(name), {}
    for accelerated in (False, True):
        theta, traces[accelerated] = theta_of(CASES[name]), []
        for _ in range(8):
            value, theta = engine.step(theta, Effort.PARTIAL if accelerated else Effort.FULL)
            traces[accelerated].append(value[0])
        assert np.diff(traces[accelerated]).min() > -1e-9
    assert traces[True][0] == traces[False][0]
    assert traces[True][-1] > traces[False][-1]


def test_the_native_back_end_takes_the_same_step():
    theta = theta_of(CASES["crossed"])
    steps = [engine_of("crossed", backend).step(theta, Effort.PARTIAL)[1] for backend in ("numpy", "native")]
    for name in theta:
        assert_allclose(steps[1][name], steps[0][name], rtol=1e-10)


def test_weights_repeat_rows_where_groups_are_crossed():
    case, weights = CASES["crossed"], 1 + np.arange(ROWS) % 3
    rows, theta = np.repeat(np.arange(ROWS), weights), theta_of(CASES["crossed"])
    value, step = engine_of("crossed", weights=weights).step(theta, Effort.PARTIAL)
    assert_allclose(value, case.dense(case.theta, rows)[0], rtol=1e-12)
    model = checked("crossed")
    repeated = build_engine(model, bind_arrays(model.schema, {name: cells[rows] for name, cells in DATA.items()}))
    for name, value in repeated.step(theta, Effort.PARTIAL)[1].items():
        assert_allclose(step[name], value, rtol=1e-9)


@pytest.mark.parametrize("name", ["restricted slopes", "centred levels", "rows and groups"])
def test_weights_repeat_the_largest_groups_where_they_nest(name):
    model, theta, twice = checked(name), theta_of(CASES[name]), G < 6
    copies = {key: np.concatenate([cells, cells[twice]]) for key, cells in DATA.items()}
    copies["g"][ROWS:] += 100
    copies["top"][ROWS:] += 100
    value, step = engine_of(name, weights=1 + twice).step(theta, Effort.PARTIAL)
    expected, expected_step = build_engine(model, bind_arrays(model.schema, copies)).step(theta, Effort.PARTIAL)
    assert_allclose(value, expected, rtol=1e-12)
    for param in theta:
        assert_allclose(step[param], expected_step[param], rtol=1e-8)
