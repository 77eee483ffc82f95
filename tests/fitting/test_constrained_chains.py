"""Gaussian chains with states that have no noise of their own, against one dense normal likelihood."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from symem.backends import build_engine
from symem.data import load_dataset
from symem.model import check_model
from tests.fitting.support import single, slope_along

ROWS = 37
RNG = np.random.default_rng(5)
Y = np.convolve(RNG.normal(size=ROWS + 2), [1, 0.9, 0.4], "valid") + 2
GAPPED = np.where(np.isin(np.arange(ROWS), [0, 7, 8, 20]), np.nan, Y)


@dataclass(frozen=True)
class Case:
    """`series(noise, **theta)` gives y and the first latent from standard normals [3, row], and is linear in them."""

    text: str
    theta: dict
    series: Any

    @property
    def source(self):
        return "\n".join(line.strip() for line in ("dim T", *self.text.split(";")))

    def dense(self, y, **theta):
        """The log-likelihood, and the first latent's posterior means and standard deviations."""
        draws = np.array([self.series(one.reshape(3, ROWS), **theta) for one in np.eye(3 * ROWS + 1, 3 * ROWS, -1)])
        seen = ~np.isnan(y)
        (mean, centre), of_y, of_state = draws[0], (draws[1:] - draws[0])[:, 0, seen], (draws[1:] - draws[0])[:, 1]
        gain = np.linalg.solve(of_y.T @ of_y, of_y.T @ of_state)
        loglik = stats.multivariate_normal(mean[seen], of_y.T @ of_y).logpdf(y[seen])
        return loglik, centre + (y - mean)[seen] @ gain, np.linalg.norm(of_state - of_y @ gain, axis=0)


def trend(noise, phi, drift, q, sd):
    level, slope = [5 * noise[0, 0]], [noise[1, 0]]
    for step in noise[1, 1:]:
        level, slope = [*level, level[-1] + phi * slope[-1] + drift], [*slope, phi * slope[-1] + q * step]
    return level + sd * noise[2], level


def arma(noise, mu, phi, theta, sd):
    x = [sd / np.sqrt(1 - phi**2) * noise[1, 0]]
    for step in noise[0]:
        x.append(phi * x[-1] + sd * step)
    return mu + np.array(x[1:]) + theta * np.array(x[:-1]), x[1:]


def seasonal(noise, mu, q, sd):
    season = list(noise[0, 2::-1])
    for step in noise[1, 1:]:
        season.append(q * step - sum(season[-3:]))
    return mu + season[2:] + sd * noise[2], q * noise[1]


CASES = {
    "damped trend": Case(
        """param phi : probability; param drift : real; param q, sd : positive;
        latent level[t in T] ~ Normal(0, 5) if first(t) else Delta(level[t-1] + phi * slope[t-1] + drift);
        latent slope[t in T] ~ Normal(0, 1) if first(t) else Normal(phi * slope[t-1], q);
        observed y[t in T] ~ Normal(level[t], sd)""",
        {"phi": 0.7, "drift": 0.1, "q": 0.4, "sd": 0.8},
        trend,
    ),
    "ARMA": Case(
        """param mu, phi, theta : real; param sd : positive;
        latent x[t in T] ~ Normal(phi * lag[t], sd);
        latent lag[t in T] ~ Normal(0, sd / sqrt(1 - phi^2)) if first(t) else Delta(x[t-1]);
        observed y[t in T] = mu + x[t] + theta * lag[t]""",
        {"mu": 1.5, "phi": 0.4, "theta": 1.7, "sd": 0.9},
        arma,
    ),
    "seasonal": Case(
        """dim S = 3; const turn[S, S] : real = [[-1, -1, -1], [1, 0, 0], [0, 1, 0]];
        const eye[S, S] : real = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]; param mu : real; param q, sd : positive;
        latent e[t in T] ~ Normal(0, q);
        latent s[t in T, S] ~ MultivariateNormal([0, 0, 0], eye) if first(t) else Delta(turn @ s[t-1] + eye[0] * e[t]);
        observed y[t in T] ~ Normal(mu + s[t, 0], sd)""",
        {"mu": 1.5, "q": 0.3, "sd": 0.9},
        seasonal,
    ),
}


@cache
def checked(name):
    return check_model(CASES[name].source)


@pytest.mark.parametrize("name, y", [("damped trend", GAPPED), ("ARMA", GAPPED), ("seasonal", Y)])
def test_likelihood_posterior_score_and_step(name, y):
    case, model = CASES[name], checked(name)
    engine = build_engine(model, load_dataset(model.schema, {"y": y}), backend="numpy")
    theta = {key: np.array([value]) for key, value in case.theta.items()}
    loglik, mean, sd = case.dense(y, **single(theta))
    assert_allclose(engine.evaluate(theta)[1], loglik, rtol=1e-10)
    found = engine.marginals(theta)[model.schema.having("latent")[0].name]
    assert_allclose([found["mean"][0], found["sd"][0]], [mean, sd], atol=1e-6)

    slope, change = slope_along(lambda at: case.dense(y, **single(at))[0], engine.layout, theta, 0)
    assert_allclose(sum(value @ change[key] for key, value in engine.score(theta).items()), slope, rtol=1e-6)
    new = engine.step(theta)[1]
    assert case.dense(y, **single(new))[0] > loglik and all(new[key] != theta[key] for key in theta)


def test_the_self_check_and_the_plain_script_agree_with_the_fitter():
    case, script = CASES["ARMA"], {}
    model = symem.parse(case.source)
    assert model.check().passed
    exec(model.compile(plain=True), script)
    found = script["fit"]({"y": Y}, case.theta, max_iter=1)
    assert_allclose(found["trace"], [case.dense(Y, **theta)[0] for theta in (case.theta, found["params"])], rtol=1e-9)
    assert found["trace"][1] > found["trace"][0]


def test_a_mean_far_from_zero_does_not_lead_every_start_to_a_unit_root():
    model = symem.parse("""dim T
        param mu, phi, theta : real
        param sd : positive
        latent e[t in T] ~ Normal(0, sd)
        observed y[t in T] ~ Normal(mu, 3) if first(t) else Delta(mu + phi * (y[t-1] - mu) + e[t] + theta * e[t-1])""")
    near, far = model.fit({"y": Y}, init={"mu": 2, "phi": 0.3, "theta": 0.5, "sd": 1}), model.fit({"y": Y + 1000})
    assert far.loglik > near.loglik - 1e-6


@pytest.mark.parametrize(
    "last, words",
    [
        ("latent z[t in T] ~ Delta(2 * x[t])", "a 'let' statement names any expression"),
        ("latent z[t in T] ~ Normal(0, 1) if first(t) else Delta(z[t-1] * x[t])", "depend on the continuous latent"),
    ],
)
def test_other_deltas_are_refused(last, words):
    with pytest.raises(symem.ModelError, match=words):
        symem.parse(
            f"dim T\nparam a : real\nlatent x[t in T] ~ Normal(a, 1)\n{last}\nobserved y[t in T] ~ Normal(z[t], 1)"
        )
