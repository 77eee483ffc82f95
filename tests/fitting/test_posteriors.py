"""Posteriors and best paths against enumeration and numerical integration."""

from itertools import product

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

from tests.fitting.support import engine_for
from tests.fitting.zoo import CHAIN, GROUP, GROUPS, MOVES, ZOO, Y, path_probability


def marginals_of(source, data, params):
    engine = engine_for(source, data)
    found = engine.marginals(engine.layout.check_init(params))
    return {name: {meaning: value[0] for meaning, value in summary.items()} for name, summary in found.items()}


def moments(density, low, high):
    mass, first, second = (
        integrate.quad(lambda u, n=n: u**n * density(u), low, high, epsabs=1e-14)[0] for n in range(3)
    )
    return first / mass, np.sqrt(second / mass - (first / mass) ** 2)


@pytest.mark.parametrize(
    ("latent", "observed", "y", "density", "ends"),
    [
        ("Normal(0, a)", "Normal(2 * u[g[i]], 1)", Y, lambda u, y: stats.norm.pdf(u, 0, 3) * stats.norm.pdf(y, 2 * u).prod(), (-6, 6)),
        ("Gamma(a, 2)", "Poisson(u[g[i]])", GROUP**2, lambda u, y: stats.gamma.pdf(u, 3, scale=0.5) * stats.poisson.pmf(y, u).prod(), (0, 30)),
        ("InverseGamma(a, 2)", "Normal(0, sqrt(u[g[i]]))", Y, lambda u, y: stats.invgamma.pdf(u, 3, scale=2) * stats.norm.pdf(y, 0, u**0.5).prod(), (0, np.inf)),
        ("Beta(a, 2)", "Binomial(2, u[g[i]])", GROUP, lambda u, y: stats.beta.pdf(u, 3, 2) * stats.binom.pmf(y, 2, u).prod(), (0, 1)),
        ("Normal(0, a / 3)", "Binomial(2, logistic(u[g[i]]))", GROUP, lambda u, y: stats.norm.pdf(u) * stats.binom.pmf(y, 2, expit(u)).prod(), (-9, 9)),
        ("LogNormal(0, a / 6)", "Poisson(u[g[i]])", GROUP**2, lambda u, y: stats.lognorm.pdf(u, 0.5) * stats.poisson.pmf(y, u).prod(), (0, 30)),
    ],
    ids=["Gaussian", "Gamma", "InverseGamma", "Beta", "quadrature", "positive quadrature"],
)  # fmt: skip
def test_continuous_latent(latent, observed, y, density, ends):
    source = GROUPS + f"param a : positive; latent u[j in G] ~ {latent}; observed y[i in N] ~ {observed}"
    found = marginals_of(source, {"g": GROUP, "y": y}, {"a": 3.0})["u"]
    expected = [moments(lambda u, j=j: density(u, y[j == GROUP]), *ends) for j in range(3)]
    np.testing.assert_allclose(np.c_[found["mean"], found["sd"]], expected, rtol=1e-6, atol=1e-8)


def test_dirichlet_latent():
    specimen = ZOO["dirichlet_multinomial"]
    found = marginals_of(specimen.source, specimen.data, specimen.params)["p"]
    counts, alpha = specimen.data["y"][0], np.array(specimen.params["alpha"])

    def weighted(b, a, power):
        p = np.array([a, b, 1 - a - b])
        return a**power * np.prod(p ** (alpha + counts - 1))

    mass, first, second = (integrate.dblquad(weighted, 0, 1, 0, lambda a: 1 - a, (n,), epsabs=0)[0] for n in range(3))
    assert found["mean"][0, 0] == pytest.approx(first / mass)
    assert found["sd"][0, 0] == pytest.approx(np.sqrt(second / mass - (first / mass) ** 2))


def test_continuous_latent_beside_a_discrete_one():
    source = (
        "dim N; dim K = 2; param w[K] : simplex; param m[K] : real; latent z[i in N] ~ Categorical(w);"
        "latent u[i in N] ~ Gamma(2, 2); observed y[i in N] ~ Normal(m[z[i]], 1 / sqrt(u[i]))"
    )
    found = marginals_of(source, {"y": Y[:3]}, {"w": [0.4, 0.6], "m": [-1, 2]})

    def joint(u, y):
        return stats.gamma.pdf(u, 2, scale=0.5) * np.array([0.4, 0.6]) * stats.norm.pdf(y, [-1, 2], u**-0.5)

    for row, y in enumerate(Y[:3]):
        classes = integrate.quad_vec(lambda u, y=y: joint(u, y), 1e-12, 30)[0]
        np.testing.assert_allclose(found["z"]["probability"][:, row], classes / classes.sum(), rtol=1e-6)
        expected = moments(lambda u, y=y: joint(u, y).sum(), 0, 30)
        np.testing.assert_allclose([found["u"]["mean"][row], found["u"]["sd"][row]], expected, rtol=1e-6)


def test_gaussian_chain():
    source = (
        "dim T; param q : positive; latent s[t in T] ~ Normal(0 if first(t) else s[t-1], q);"
        "observed y[t in T] ~ Normal(s[t], 1)"
    )
    y = np.array([0.5, np.nan, 2.0, 1.0, np.nan])
    found = marginals_of(source, {"y": y}, {"q": 0.7})["s"]
    prior, seen = 0.49 * (1 + np.minimum.outer(np.arange(5), np.arange(5))), ~np.isnan(y)
    gain = prior[:, seen] @ np.linalg.inv(prior[np.ix_(seen, seen)] + np.eye(3))
    np.testing.assert_allclose(found["mean"], gain @ y[seen])
    np.testing.assert_allclose(found["sd"], np.sqrt(np.diag(prior - gain @ prior[seen])))


def test_censored_value():
    """One step of EM from the truncated moments."""
    source = "dim N; param m : real; param sd : positive; observed y[i in N] ~ Normal(m, sd) censored right if y[i] > 1"
    y = np.array([0.2, -0.4, 1.5, 30.0])
    engine = engine_for(source, {"y": y})
    mapped = engine.step(engine.layout.check_init({"m": 0, "sd": 1}))[1]
    tails = np.array([moments(lambda u, a=a: np.exp((a**2 - u**2) / 2), a, a + 10) for a in y[2:]])
    values = np.append(y[:2], tails[:, 0])
    assert mapped["m"][0] == pytest.approx(values.mean())
    assert mapped["sd"][0] ** 2 == pytest.approx(values.var() + (tails[:, 1] ** 2).sum() / 4)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_chain_under_a_group_latent(backend):
    source = (
        "dim G; dim T by g; input g[T] : G;" + CHAIN + "param p : probability; param m[K] : real;"
        "latent wide[j in G] ~ Bernoulli(p); observed y[t in T] ~ Normal(m[z[t]], 1/2 + wide[g[t]])"
    )
    engine = engine_for(source, {"g": GROUP, "y": 1.5 * Y}, backend)
    theta = engine.layout.check_init(MOVES | {"p": 0.4, "m": [-1, 1]})
    marginals, path = engine.marginals(theta), engine.best_paths(theta)["z"]
    s, A = np.array(MOVES["s"]), np.array(MOVES["A"])
    for j in range(3):
        y, rows = 1.5 * Y[j == GROUP], np.sort(GROUP) == j
        paths = np.array(list(product([0, 1], repeat=len(y))))
        joint = np.array(
            [
                [share * path_probability(s, A, z) * stats.norm.pdf(y, 2 * z - 1, sd).prod() for z in paths]
                for share, sd in ((0.6, 0.5), (0.4, 1.5))
            ]
        )
        assert engine.unit_logliks(theta)[0, j] == pytest.approx(np.log(joint.sum()))
        np.testing.assert_allclose(marginals["wide"]["probability"][0, :, j], joint.sum(1) / joint.sum())
        np.testing.assert_allclose(marginals["z"]["probability"][0, 1, rows], joint.sum(0) @ paths / joint.sum())
        np.testing.assert_array_equal(path[rows], paths[joint.max(0).argmax()])
