"""The benchmark's models, each with seeded data and a start."""

from dataclasses import dataclass, field, replace

import numpy as np

CLASSES = "dim K = {k}\nparam w[K] : simplex\nlatent z[i in N] ~ Categorical(w)\n"
GAUSS = "density Gauss(x : real | m : real, s : positive) = exp(-(x - m)^2 / (2 * s^2)) / (s * sqrt(2 * pi))\n"


@dataclass(frozen=True)
class Workload:
    source: str
    data: dict
    init: dict
    options: dict = field(default_factory=dict)


def _classes(rows, k, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.integers(0, k, rows), {"w": np.full(k, 1 / k)}


def normal_mixture(rows=1_000_000, k=4):
    rng, z, init = _classes(rows, k)
    source = (
        "dim N\nparam mu[K] : real\nparam sigma[K] : positive\nobserved x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])\n"
    )
    init |= {"mu": 3.0 * np.arange(k) + 0.7, "sigma": np.full(k, 1.5)}
    return Workload(source + CLASSES.format(k=k), {"x": 3.0 * z + rng.normal(size=rows)}, init)


def _clouds(rows, columns, k):
    rng, z, init = _classes(rows, k)
    centres = rng.normal(0, 4 / np.sqrt(columns), (k, columns))
    init["mu"] = centres + rng.normal(0, 1 / np.sqrt(columns), centres.shape)
    return {"x": centres[z] + rng.normal(size=(rows, columns))}, init


def diagonal_mixture(rows=200_000, columns=16, k=8):
    data, init = _clouds(rows, columns, k)
    source = "dim N, D\nparam mu[K, D] : real\nparam sigma[K, D] : positive\n"
    source += "observed x[i in N, d in D] ~ Normal(mu[z[i], d], sigma[z[i], d])\n"
    return Workload(source + CLASSES.format(k=k), data, init | {"sigma": np.full((k, columns), 1.5)})


def full_mixture(rows=200_000, columns=16, k=8):
    data, init = _clouds(rows, columns, k)
    source = "dim N, D\nparam mu[K, D] : real\nparam Sigma[K, D, D] : covariance\n"
    source += "observed x[i in N, D] ~ MultivariateNormal(mu[z[i]], Sigma[z[i]])\n"
    return Workload(source + CLASSES.format(k=k), data, init | {"Sigma": np.tile(2 * np.eye(columns), (k, 1, 1))})


def latent_classes(rows=200_000, columns=20, k=5):
    rng, z, init = _classes(rows, k)
    chances = rng.uniform(0.1, 0.9, (k, columns))
    source = "dim N, J\nparam p[K, J] : probability\nobserved y[i in N, j in J] ~ Bernoulli(p[z[i], j])\n"
    data = {"y": 1.0 * (rng.random((rows, columns)) < chances[z])}
    return Workload(source + CLASSES.format(k=k), data, init | {"p": (chances + 0.5) / 2})


def hidden_markov(rows=1_000_000, k=4):
    rng = np.random.default_rng(0)
    z = np.cumsum(np.where(rng.random(rows) < 0.1, rng.integers(0, k, rows), 0)) % k
    source = f"dim T\ndim K = {k}\nparam start[K], A[K, K] : simplex\nparam mu[K] : real\nparam sigma[K] : positive\n"
    source += "latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])\n"
    source += "observed x[t in T] ~ Normal(mu[z[t]], sigma[z[t]])\n"
    init = {"start": np.full(k, 1 / k), "A": 0.5 * np.eye(k) + 0.5 / k}
    init |= {"mu": 3.0 * np.arange(k) + 0.7, "sigma": np.full(k, 1.5)}
    return Workload(source, {"x": 3.0 * z + rng.normal(size=rows)}, init)


def regressions(rows=200_000, columns=5, k=3):
    rng, z, init = _classes(rows, k)
    x, slopes = rng.normal(size=(rows, columns)), rng.normal(size=(k, columns))
    source = "dim N, P\ninput x[N, P] : real\nparam a[K], b[K, P] : real\nparam sigma[K] : positive\n"
    source += "observed y[i in N] ~ Normal(a[z[i]] + x[i] @ b[z[i]], sigma[z[i]])\n"
    init |= {"a": np.arange(k) + 0.3, "b": 0.7 * slopes, "sigma": np.full(k, 1.5)}
    return Workload(
        source + CLASSES.format(k=k), {"x": x, "y": z + (x * slopes[z]).sum(1) + rng.normal(size=rows)}, init
    )


def many_starts():
    return replace(normal_mixture(272, 2), init=None, options={"starts": 100})


def many_statements(statements=5, rows=300):
    """A mixture with a statement of its own for each column. Its cost is nearly all in deriving and compiling."""
    rng, z, init = _classes(rows, 2)
    source = "dim N\ndim K = 2\nparam w[K] : simplex\nlatent z[i in N] ~ Categorical(w)\n"
    for j in range(statements):
        source += f"param m{j}[K] : real\nparam s{j}[K] : positive\n"
        source += f"observed y{j}[i in N] ~ Normal(m{j}[z[i]], s{j}[z[i]])\n"
        init |= {f"m{j}": np.array([0.0, 1.0]), f"s{j}": np.ones(2)}
    return Workload(source, {f"y{j}": rng.normal(2 * z) for j in range(statements)}, init)


def summed_latents(latents=5, rows=300):
    """Bernoulli latents that meet in one mean, so that a row has 2 ** latents joint states."""
    rng, names = np.random.default_rng(0), [f"z{j}" for j in range(latents)]
    source = "dim N\nparam q : probability\nparam b : real\nparam sd : positive\n"
    source += "".join(f"latent {name}[i in N] ~ Bernoulli(q)\n" for name in names)
    source += f"observed y[i in N] ~ Normal(b * ({' + '.join(f'{name}[i]' for name in names)}), sd)\n"
    y = rng.normal(2 * rng.binomial(latents, 0.4, rows), 0.3)
    return Workload(source, {"y": y}, {"q": 0.5, "b": 1.8, "sd": 1.0})


def annotators(rows=1_000_000, raters=1000, k=3):
    rng, truth, init = _classes(rows // 10, k)
    item, rater = rng.permutation(rows) % len(truth), rng.integers(0, raters, rows)
    label = np.where(rng.random(rows) < rng.uniform(0.3, 0.9, raters)[rater], truth[item], rng.integers(0, k, rows))
    source = f"dim N, Item, Rater, Label\ndim K = {k}\ninput item[N] : Item\ninput rater[N] : Rater\n"
    source += "param w[K], confusion[Rater, K, Label] : simplex\nlatent z[j in Item] ~ Categorical(w)\n"
    source += "observed label[n in N] ~ Categorical(confusion[rater[n], z[item[n]]])\n"
    init["confusion"] = np.tile(0.4 * np.eye(k) + 0.6 / k, (raters, 1, 1))
    return Workload(source, {"item": item, "rater": rater, "label": label}, init)


def state_space(rows=100_000, states=2, series=5):
    rng = np.random.default_rng(0)
    loadings, path = rng.normal(size=(series, states)), rng.normal(size=(rows, states))
    for t in range(1, rows):
        path[t] += 0.8 * path[t - 1]
    source = f"dim T, D\ndim Q = {states}\nparam A[Q, Q], C[D, Q] : real\nparam S[Q, Q], R[D, D] : covariance\n"
    source += (
        "latent s[t in T, Q] ~ MultivariateNormal(0, identity(Q)) if first(t) else MultivariateNormal(A @ s[t-1], S)\n"
    )
    source += "observed x[t in T, D] ~ MultivariateNormal(C @ s[t], R)\n"
    init = {"A": 0.5 * np.eye(states), "C": 0.7 * loadings, "S": np.eye(states), "R": 2 * np.eye(series)}
    return Workload(source, {"x": path @ loadings.T + rng.normal(size=(rows, series))}, init)


def local_linear_trend(rows=500):
    rng = np.random.default_rng(0)
    level = np.cumsum(np.cumsum(rng.normal(0, 0.1, rows)) + rng.normal(0, 0.5, rows))
    source = "dim T\nparam noise, level_sd, slope_sd : positive\n"
    source += "latent slope[t in T] ~ Normal(0, 1000) if first(t) else Normal(slope[t-1], slope_sd)\n"
    source += "latent level[t in T] ~ Normal(0, 1000) if first(t) else Normal(level[t-1] + slope[t-1], level_sd)\n"
    source += "observed y[t in T] ~ Normal(level[t], noise)\n"
    return Workload(source, {"y": level + rng.normal(size=rows)}, None)


def factor_analysis(rows=100_000, columns=30, factors=5):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(rows, columns)) * rng.uniform(0.5, 1.5, columns)
    source = f"dim N, D\ndim Q = {factors}\nparam mu[D], W[D, Q] : real\nparam psi[D] : positive\n"
    source += "latent f[i in N, q in Q] ~ Normal(0, 1)\n"
    source += "observed x[i in N, d in D] ~ Normal(mu[d] + W[d] @ f[i], sqrt(psi[d]))\n"
    return Workload(source, {"x": rng.normal(size=(rows, factors)) @ rng.normal(size=(factors, columns)) + noise}, None)


def random_slopes(groups=10_000, size=10):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    lines = rng.multivariate_normal([1, 2], [[1, 0.3], [0.3, 0.5]], groups)[group]
    source = "dim N, Group\ndim E = 2\ninput group[N] : Group\ninput x[N] : real\nparam beta[E] : real\n"
    source += (
        "param G[E, E] : covariance\nparam sigma : positive\nlatent b[g in Group, E] ~ MultivariateNormal(beta, G)\n"
    )
    source += "observed y[i in N] ~ Normal(b[group[i]] @ [1, x[i]], sigma)\n"
    return Workload(
        source, {"group": group, "x": x, "y": lines[:, 0] + lines[:, 1] * x + rng.normal(size=len(x))}, None
    )


def variants(work):
    """Twins of a workload that no library has."""
    rng, name = np.random.default_rng(1), list(work.data)[-1]
    values = work.data[name]
    if " Normal(" in work.source:
        yield "user density", replace(work, source=GAUSS + work.source.replace(" Normal(", " Gauss("))
    if "Bernoulli(" in work.source:
        coin = "density Coin(x : count | p : probability) = p^x * (1 - p)^(1 - x) if x <= 1 else 0\n"
        yield "user density", replace(work, source=coin + work.source.replace("Bernoulli(", "Coin("))
    for scale in {"sigma", "Sigma"} & work.init.keys():
        source = work.source
        for axis in ("K", "z[i]", "z[t]"):
            source = source.replace(f"{scale}[{axis}]", scale).replace(f"{scale}[{axis}, ", f"{scale}[")
        yield "tied", replace(work, source=source, init=work.init | {scale: work.init[scale][0]})
    weights = np.full(len(values), 2) if "first(" in work.source else rng.integers(1, 5, len(values))
    yield "weights", replace(work, options={"weights": weights})
    yield (
        "10% missing",
        replace(work, data=work.data | {name: np.where(rng.random(values.shape) < 0.1, np.nan, values)}),
    )
