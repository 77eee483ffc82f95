"""Drawing from, and integrating, a density that has no sampler."""

import numpy as np
import pytest
from scipy import stats

from symem.model import check_model
from symem.model.families import builtin_family
from symem.runtime.errors import DataError
from symem.simulation.grid import draw_numerically, total_mass
from symem.simulation.samplers import _SAMPLERS

LAWS = [
    ("Normal", (1.7e9, 0.01), stats.norm(1.7e9, 0.01)),
    ("Normal", (3e-20, 1e-22), stats.norm(3e-20, 1e-22)),
    ("LogNormal", (20, 3), stats.lognorm(3, scale=np.exp(20))),
    ("Exponential", (1e8,), stats.expon(scale=1e-8)),
    ("Weibull", (40, 3), stats.weibull_min(40, scale=3)),
    ("Uniform", (-2, 5), stats.uniform(-2, 7)),
    ("Gamma", (0.2, 3), stats.gamma(0.2, scale=1 / 3)),
    ("InverseGamma", (1.5, 2), stats.invgamma(1.5, scale=2)),
    ("Beta", (0.5, 4), stats.beta(0.5, 4)),
    ("StudentT", (1, -500, 2), stats.t(1, -500, 2)),
    ("VonMises", (0, 2), stats.vonmises(2)),
    ("Bernoulli", (0.2,), stats.bernoulli(0.2)),
    ("Binomial", (700, 0.999), stats.binom(700, 0.999)),
    ("Poisson", (0.7,), stats.poisson(0.7)),
    ("Poisson", (3e7,), stats.poisson(3e7)),
    ("Geometric", (1e-4,), stats.geom(1e-4, loc=-1)),
    ("NegativeBinomial", (6, 2), stats.nbinom(2, 0.25)),
]


def family_of(density):
    source = f"density {density}\ndim N\nparam a : positive\nobserved x[i in N] ~ F(a)"
    return check_model(source).densities[0]


def largest_gap(values, law):
    points, counts = np.unique(values, return_counts=True)
    return np.abs(np.cumsum(counts) / len(values) - law.cdf(points)).max()


@pytest.mark.parametrize(("name", "arguments", "law"), LAWS)
def test_both_kinds_of_sampler_follow_the_law(name, arguments, law):
    rng, shape = np.random.default_rng(0), (20_000,)
    assert largest_gap(draw_numerically(builtin_family(name), rng, shape, *arguments), law) < 0.014
    assert largest_gap(_SAMPLERS[name](rng, shape, *arguments).astype(float), law) < 0.014


@pytest.mark.parametrize(("name", "arguments", "law"), LAWS)
def test_a_proper_density_has_mass_one(name, arguments, law):
    mass = total_mass(builtin_family(name), [np.array([float(value)]) for value in arguments], 1)
    assert mass == pytest.approx(1, abs=1e-5)


def test_each_row_has_its_own_arguments_and_a_peak_need_not_be_at_one():
    family = family_of("F(x : real | a : positive) = exp(-(x - 1000 * a)^2 / 2) / sqrt(2 * pi)")
    rng = np.random.default_rng(1)
    a = 10 ** rng.uniform(-3, 6, 2500)
    assert stats.kstest(draw_numerically(family, rng, a.shape, a) - 1000 * a, "norm").pvalue > 0.01


def test_a_support_with_a_hole_is_respected():
    family = family_of("F(x : real | a : positive) = a * exp(-a * (abs(x) - 1)) / 2 if abs(x) > 1 else 0")
    values = draw_numerically(family, np.random.default_rng(2), (5000,), 2.0)
    assert stats.kstest(np.abs(values), stats.expon(1, 0.5).cdf).pvalue > 0.01
    assert np.abs(values).min() > 1 and abs((values > 0).mean() - 0.5) < 0.03


def test_a_density_of_infinite_mass_is_refused():
    with pytest.raises(DataError, match=r"F\(2\) has no finite"):
        draw_numerically(family_of("F(x : positive | a : positive) = a / (1 + x)"), np.random.default_rng(0), (3,), 2.0)
