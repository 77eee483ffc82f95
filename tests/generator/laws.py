"""The language's distributions, by scipy. Values have the axes [*latent states, row, entry]."""

import numpy as np
from scipy import special, stats


class Scalar:
    """A family of scipy.stats with its arguments. It is not frozen, since freezing is slow."""

    def __init__(self, family, *shapes, **placing):
        self.family, self.shapes, self.placing = family, shapes, placing
        self.discrete = isinstance(family, stats.rv_discrete)

    def call(self, method, *value, **options):
        return getattr(self.family, method)(*value, *self.shapes, **self.placing, **options)

    def logpdf(self, y):
        return self.call("logpmf" if self.discrete else "logpdf", y)

    def log_above(self, y):
        """log P(Y ≥ y)."""
        return self.call("logsf", y - self.discrete)

    def log_below(self, y):
        """log P(Y ≤ y)."""
        return self.call("logcdf", y)

    def has_mass(self, y):
        return self.discrete & (y == np.round(y)) & (y >= 0)

    def at_scores(self, scores):
        """The values whose normal scores these are."""
        if self.family is stats.norm:
            return self.placing["loc"] + self.placing["scale"] * scores
        tail = special.ndtr(-np.abs(scores))
        return np.where(scores < 0, self.call("ppf", tail), self.call("isf", tail))


class VonMises(Scalar):
    def __init__(self, mean, concentration):
        super().__init__(stats.vonmises, concentration, loc=mean)

    def at_scores(self, scores):
        shape = np.broadcast(scores, self.shapes[0], self.placing["loc"]).shape
        return self.call("rvs", size=shape, random_state=int(1e6 * np.abs(scores).sum()) % 2**31)


class NegativeBinomial(Scalar):
    def __init__(self, mean, size):
        size = np.minimum(size, 1e8)  # scipy loses its digits beyond, where this is a Poisson
        super().__init__(stats.nbinom, size, size / (size + mean))


class Delta:
    discrete = True

    def __init__(self, value):
        self.value = value

    def logpdf(self, y):
        return np.log(1.0 * (y == self.value))

    def log_above(self, y):
        return np.log(1.0 * (y <= self.value))

    def log_below(self, y):
        return np.log(1.0 * (y >= self.value))

    def has_mass(self, y):
        return y == self.value

    def at_scores(self, scores):
        return self.value + 0 * scores


class Categorical:
    discrete = True

    def __init__(self, p):
        self.p = np.asarray(p)

    def logpdf(self, y):
        return np.log((self.p * (y == np.arange(self.p.shape[-1]))).sum(axis=-1, keepdims=True))

    def at_scores(self, scores):
        return (special.ndtr(scores) > self.p.cumsum(axis=-1)[..., :-1]).sum(axis=-1, keepdims=True)


def ordinal(cdf):
    return lambda eta, cuts: Categorical(np.diff(cdf(cuts - np.asarray(eta)), prepend=0, append=1))


class MultivariateNormal:
    discrete = False

    def __init__(self, mean, covariance):
        self.mean, self.covariance = mean, covariance

    def logpdf(self, y):
        """Of the cells that are not NaN."""
        seen = ~np.isnan(y)
        kept = np.where(seen[..., None] & seen[..., None, :], self.covariance, np.eye(y.shape[-1]))
        residual = np.where(seen, y - self.mean, 0)
        square = np.einsum("...d,...de,...e->...", residual, np.linalg.inv(kept), residual)
        return -(square + np.linalg.slogdet(kept)[1] + seen.sum(axis=-1) * np.log(2 * np.pi))[..., None] / 2

    def at_scores(self, scores):
        return self.mean + np.einsum("...de,...e->...d", np.linalg.cholesky(self.covariance), scores)


class Either:
    """`yes if condition else no`. A value on which one branch has mass did not come from the other's density."""

    def __init__(self, condition, yes, no):
        self.condition, self.yes, self.no = condition, yes, no
        self.discrete = yes.discrete and no.discrete

    def chosen(self, method, value):
        return np.where(self.condition, getattr(self.yes, method)(value), getattr(self.no, method)(value))

    def logpdf(self, y):
        yes, no = self.yes.logpdf(y), self.no.logpdf(y)
        if self.yes.discrete and not self.no.discrete:
            no = np.where(self.yes.has_mass(y), -np.inf, no)
        return np.where(self.condition, yes, no)

    def log_above(self, y):
        return self.chosen("log_above", y)

    def log_below(self, y):
        return self.chosen("log_below", y)

    def at_scores(self, scores):
        return self.chosen("at_scores", scores)


# The text of each density that a model must define for itself.
DENSITIES = {
    "Lomax": "density Lomax(x : nonnegative | a, s : positive) = a / s * (1 + x / s)^(-a - 1)",
    "Rayleigh": "density Rayleigh(x : positive | s : positive) = x / s^2 * exp(-x^2 / (2 * s^2))",
    "Gumbel": "density Gumbel(x : real | m : real, s : positive) = exp(-(x - m) / s - exp(-(x - m) / s)) / s",
    "LogLogistic": "density LogLogistic(x : positive | k, s : positive) = k / s * (x / s)^(k - 1) / (1 + (x / s)^k)^2",
    "Shifted": "density Shifted(x : count | r : positive) = r^(x - 1) * exp(-r) / gamma(x) if x >= 1 else 0",
}

LAWS = {
    "Normal": lambda mean, sd: Scalar(stats.norm, loc=mean, scale=sd),
    "Flat": lambda: Scalar(stats.norm, loc=0, scale=1),  # only to draw some values
    "LogNormal": lambda mean, sd: Scalar(stats.lognorm, sd, scale=np.exp(mean)),
    "StudentT": lambda df, location, scale: Scalar(stats.t, df, loc=location, scale=scale),
    "Exponential": lambda rate: Scalar(stats.expon, scale=1 / rate),
    "Gamma": lambda shape, rate: Scalar(stats.gamma, shape, scale=1 / rate),
    "InverseGamma": lambda shape, scale: Scalar(stats.invgamma, shape, scale=scale),
    "Weibull": lambda shape, scale: Scalar(stats.weibull_min, shape, scale=scale),
    "Beta": lambda a, b: Scalar(stats.beta, a, b),
    "Bernoulli": lambda p: Scalar(stats.bernoulli, p),
    "Binomial": lambda n, p: Scalar(stats.binom, n, p),
    "Poisson": lambda rate: Scalar(stats.poisson, rate),
    "Geometric": lambda p: Scalar(stats.geom, p, loc=-1),
    "OrderedLogistic": ordinal(special.expit),
    "OrderedProbit": ordinal(special.ndtr),
    "Lomax": lambda a, s: Scalar(stats.lomax, a, scale=s),
    "Rayleigh": lambda s: Scalar(stats.rayleigh, scale=s),
    "Gumbel": lambda m, s: Scalar(stats.gumbel_r, loc=m, scale=s),
    "LogLogistic": lambda k, s: Scalar(stats.fisk, k, scale=s),
    "Shifted": lambda r: Scalar(stats.poisson, r, loc=1),
    **{law.__name__: law for law in (VonMises, NegativeBinomial, Delta, Categorical, MultivariateNormal)},
}
