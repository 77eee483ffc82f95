"""Direct ways to draw from the built-in distributions. Any other density is drawn from numerically."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.random import Generator

from ..algebra.nodes import Both, Less, Not, Var
from ..model.checked import Branch
from ..runtime.schema import Array
from .grid import draw_numerically

# Takes a generator, a shape, and arguments that broadcast to that shape beside their own last axes.
Sampler = Callable[..., Any]
Shape = tuple[int, ...]

_REJECTIONS = 30
_TINY, _ALMOST_ONE = np.finfo(float).tiny, np.nextafter(1.0, 0.0)


def sampler_of(branch: Branch, defective: bool = False) -> Sampler:
    """A Multinomial's also takes the totals, as its last argument. `defective` is that of `draw_numerically`."""
    if branch.family is not None and not (branch.family.built_in and branch.name in _SAMPLERS):
        return partial(draw_numerically, branch.family, defective=defective)
    return _SAMPLERS[branch.name]


def draw_within(branch: Branch, sampler: Sampler, rng: Generator, low: Array, high: Array, *arguments: Array) -> Array:
    """A draw from low to high for each entry of these vectors: by rejection, or where that is slow, numerically."""
    values, left = np.empty(len(low)), np.arange(len(low))
    for _ in range(_REJECTIONS):
        values[left] = sampler(rng, left.shape, *(argument[left] for argument in arguments))
        left = left[(values[left] < low[left]) | (values[left] > high[left])]
        if not len(left):
            return values
    assert branch.family is not None
    x, ends = branch.family.x, [Var(f"#{end}", "formal", ()).at() for end in ("low", "high")]
    for kind in sorted({*zip(np.isfinite(low[left]), np.isfinite(high[left]), strict=True)}):
        alike = left[(np.isfinite(low[left]) == kind[0]) & (np.isfinite(high[left]) == kind[1])]
        support = Both(branch.family.support, *compress((Not(Less(x, ends[0])), Not(Less(ends[1], x))), kind))
        family = replace(branch.family, formals=(*branch.family.formals, *compress(ends, kind)), support=support)
        given = (array[alike] for array in (*arguments, *compress((low, high), kind)))
        values[alike] = draw_numerically(family, rng, alike.shape, *given)
    return values


def _positive(sampler: Sampler) -> Sampler:
    """A draw too small for a float is rounded up, so that it stays inside the support."""
    return lambda *given: np.maximum(sampler(*given), _TINY)


def _categorical(rng: Generator, shape: Shape, p: Array) -> Array:
    cumulative = p.cumsum(axis=-1)
    return (cumulative <= rng.random((*shape, 1)) * cumulative[..., -1:]).sum(axis=-1)


def _multivariate_normal(rng: Generator, shape: Shape, mean: Array, covariance: Array) -> Array:
    return mean + (np.linalg.cholesky(covariance) @ rng.standard_normal((*shape, mean.shape[-1], 1)))[..., 0]


def _multinomial(rng: Generator, shape: Shape, p: Array, totals: Array) -> Array:
    return rng.multinomial(np.asarray(totals, np.int64), p / p.sum(axis=-1, keepdims=True), shape)


def _dirichlet(rng: Generator, shape: Shape, alpha: Array) -> Array:
    # Gamma(a) is Gamma(a + 1) × U^(1/a), which in logs does not underflow at a small a.
    full = (*shape, alpha.shape[-1])
    logs = np.log(rng.standard_gamma(alpha + 1, full)) - rng.standard_exponential(full) / alpha
    parts = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return parts / parts.sum(axis=-1, keepdims=True)


_SAMPLERS: dict[str, Sampler] = {
    "Normal": lambda rng, n, mean, sd: rng.normal(mean, sd, n),
    "LogNormal": _positive(lambda rng, n, mean, sd: rng.lognormal(mean, sd, n)),
    "Exponential": _positive(lambda rng, n, rate: rng.standard_exponential(n) / rate),
    "Weibull": _positive(lambda rng, n, shape, scale: rng.weibull(shape, n) * scale),
    "Uniform": lambda rng, n, low, high: rng.uniform(low, high, n),
    "Gamma": _positive(lambda rng, n, shape, rate: rng.standard_gamma(shape, n) / rate),
    "InverseGamma": _positive(lambda rng, n, shape, scale: scale / rng.standard_gamma(shape, n)),
    "Beta": lambda rng, n, a, b: np.clip(rng.beta(a, b, n), _TINY, _ALMOST_ONE),
    "StudentT": lambda rng, n, df, location, scale: location + scale * rng.standard_t(df, n),
    "VonMises": lambda rng, n, mean, concentration: rng.vonmises(mean, concentration, n),
    "Bernoulli": lambda rng, n, p: rng.random(n) < p,
    "Binomial": lambda rng, n, trials, p: rng.binomial(np.asarray(trials, np.int64), p, n),
    "Poisson": lambda rng, n, rate: rng.poisson(rate, n),
    "Geometric": lambda rng, n, p: rng.geometric(p, n) - 1,
    "NegativeBinomial": lambda rng, n, mean, size: rng.poisson(rng.standard_gamma(size, n) * (mean / size)),
    "Flat": lambda rng, n: np.zeros(n),  # it has no law, so it stands at 0 unless it is given a value
    "Delta": lambda rng, n, value: value,
    "Categorical": _categorical,
    "OrderedLogistic": lambda rng, n, eta, cuts: (cuts < np.expand_dims(rng.logistic(eta, 1, n), -1)).sum(axis=-1),
    "OrderedProbit": lambda rng, n, eta, cuts: (cuts < np.expand_dims(rng.normal(eta, 1, n), -1)).sum(axis=-1),
    "MultivariateNormal": _multivariate_normal,
    "Multinomial": _multinomial,
    "Dirichlet": _positive(_dirichlet),
}
