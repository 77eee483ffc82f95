"""Small models of every kind, each with data, parameters, and its log-likelihood worked out by brute force."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy import integrate, stats
from scipy.special import expit, softmax

rng = np.random.default_rng(7)
N = 12


@dataclass
class Specimen:
    source: str
    data: dict
    params: dict
    likelihoods: Callable  # of each unit, from the data and parameters as keywords
    numeric: set = field(default_factory=set)
    options: dict = field(default_factory=dict)
    log_prior: Callable = lambda **_: 0.0
    tolerance: float = 1e-9

    def loglik(self, params):
        values = {name: np.asarray(value) for name, value in (self.data | params).items()}
        return np.log(self.likelihoods(**values)).sum()


ZOO = {}


def specimen(source, data, params, **details):
    def register(likelihoods):
        ZOO[likelihoods.__name__] = Specimen(source.replace(";", "\n"), data, params, likelihoods, **details)

    return register


def with_gaps(values, share=0.25):
    return np.where(rng.random(np.shape(values)) < share, np.nan, values)


def or_one(density):
    return np.where(np.isnan(density), 1.0, density)


def integral(function, low=-9.0, high=9.0, count=1201):
    grid = np.linspace(low, high, count)
    return integrate.simpson([function(u) for u in grid], x=grid, axis=0)


def over_positive(function):
    return integral(lambda v: function(np.exp(v)) * np.exp(v), -12, 5, 401)


def gaussian(x, mean, covariance):
    seen = ~np.isnan(x)
    mean = np.broadcast_to(mean, x.shape)
    return stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).pdf(x[seen]) if seen.any() else 1.0


def over_paths(count, length, weight):
    return sum(weight(np.array(path)) for path in product(range(count), repeat=length))


X, W, Y = rng.normal(size=(3, N))
COUNTS, BITS, TIMES = rng.poisson(2.0, N), rng.integers(0, 2, (N, 3)), rng.gamma(2.0, 1.0, N)
POINTS, GROUP = rng.normal(size=(N, 3)), np.array([0, 1, 2, 0, 1, 2, 2, 0, 1, 0, 2, 0])
COVARIANCE = np.array([[1.0, 0.3, 0.1], [0.3, 1.4, -0.2], [0.1, -0.2, 0.8]])
CLASSES = "dim N; dim K = 2; param w[K] : simplex; latent z[i in N] ~ Categorical(w);"
CHAIN = "dim K = 2; param s[K], A[K, K] : simplex; latent z[t in T] ~ Categorical(s if first(t) else A[z[t-1]]);"
GROUPS = "dim N, G; input g[N] : G;"
MOVES = {"s": [0.3, 0.7], "A": [[0.8, 0.2], [0.4, 0.6]]}
SPLIT = {"w": [0.4, 0.6]}


def path_probability(s, A, z):
    return s[z[0]] * A[z[:-1], z[1:]].prod()


@specimen(
    CLASSES + "dim L = 3; param v[K, L] : simplex; param m[K], d[L] : real; param sd : positive;"
    "latent c[i in N] ~ Categorical(v[z[i]]); observed y[i in N] ~ Normal(m[z[i]] + d[c[i]], sd); fix d[0] = 0",
    {"y": Y},
    SPLIT | {"v": [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]], "m": [-1, 1], "d": [0, 0.4, -0.3], "sd": 0.8},
)
def two_latents(y, w, v, m, d, sd):
    return sum(w[k] * v[k, c] * stats.norm.pdf(y, m[k] + d[c], sd) for k in range(2) for c in range(3))


@specimen(
    "dim N; param p : probability; param m : real; param sd : positive; latent z[i in N] ~ Bernoulli(p);"
    "observed y[i in N] ~ LogNormal(m, sd) if z[i] == 1 else Normal(0, 1)",
    {"y": Y},
    {"p": 0.3, "m": -0.5, "sd": 0.7},
)
def branches_with_different_supports(y, p, m, sd):
    return p * stats.lognorm.pdf(y, sd, scale=np.exp(m)) + (1 - p) * stats.norm.pdf(y)


@specimen(
    "dim N; param f : probability; param m, step : real; param sd : positive; latent copies[i in N] ~ Binomial(2, f);"
    "observed y[i in N] ~ Normal(m + copies[i] * step, sd)",
    {"y": Y},
    {"f": 0.3, "m": -0.5, "step": 0.8, "sd": 0.7},
)
def latent_as_number(y, f, m, step, sd):
    return sum(stats.binom.pmf(c, 2, f) * stats.norm.pdf(y, m + c * step, sd) for c in range(3))


@specimen(
    "dim N; dim F = 2; param p[F] : probability; param b[F] : real; param sd : positive;"
    "latent on[i in N, f in F] ~ Bernoulli(p[f]); observed y[i in N] ~ Normal(on[i] @ b, sd)",
    {"y": Y},
    {"p": [0.3, 0.6], "b": [1.0, -0.7], "sd": 0.7},
)
def latent_features(y, p, b, sd):
    states = np.array(list(product([0, 1], repeat=2)))
    return sum(stats.bernoulli.pmf(on, p).prod() * stats.norm.pdf(y, on @ b, sd) for on in states)


@specimen(
    CLASSES + "dim J; param knows[K, J], guess : probability; latent sure[i in N, j in J] ~ Bernoulli(knows[z[i], j]);"
    "observed y[i in N, j in J] ~ Delta(1) if sure[i, j] == 1 else Bernoulli(guess)",
    {"y": with_gaps(BITS)},
    SPLIT | {"knows": [[0.2, 0.3, 0.4], [0.6, 0.1, 0.5]], "guess": 0.25},
)
def latent_for_each_cell(y, w, knows, guess):
    return sum(w[k] * or_one(stats.bernoulli.pmf(y, knows[k] + (1 - knows[k]) * guess)).prod(1) for k in range(2))


@specimen(
    "dim N; dim C = 3; param a, b : probability; observed c[i in N] ~ Categorical(p); let p[C] = [a, b, 1 - a - b]",
    {"c": GROUP},
    {"a": 0.2, "b": 0.3},
)
def cells_that_share_a_remainder(c, a, b):
    return np.array([a, b, 1 - a - b])[c]


@specimen(
    "dim N; param s : positive; observed y[i in N] ~ Normal(s, s)",
    {"y": TIMES},
    {"s": 1.3},
)
def quadratic_root(y, s):
    return stats.norm.pdf(y, s, s)


@specimen(
    CLASSES + "input x[N] : real; param a[K], b : real; param size : positive; param g[K] : probability;"
    "observed y[i in N] ~ NegativeBinomial(exp(a[z[i]] + b * x[i]), size); observed v[i in N] ~ Geometric(g[z[i]])",
    {"x": X, "y": COUNTS**2, "v": with_gaps(COUNTS[::-1])},
    SPLIT | {"a": [0.5, 1.5], "b": 0.2, "size": 2.0, "g": [0.3, 0.5]},
    numeric={"a", "b", "size"},
)
def counts(x, y, v, w, a, b, size, g):
    return sum(
        w[k] * stats.nbinom.pmf(y, size, size / (size + np.exp(a[k] + b * x))) * or_one(stats.geom.pmf(v + 1, g[k]))
        for k in range(2)
    )


@specimen(
    CLASSES + "param shape[K], scale[K], a[K], b[K], df, c, d : positive; param m : real;"
    "observed t[i in N] ~ Weibull(shape[z[i]], scale[z[i]]); observed u[i in N] ~ Beta(a[z[i]], b[z[i]]);"
    "observed y[i in N] ~ StudentT(df, m, 1); observed v[i in N] ~ InverseGamma(c, d)",
    {"t": TIMES, "u": expit(X), "y": Y**3, "v": TIMES[::-1]},
    SPLIT | {"shape": [1, 2], "scale": [1, 3], "a": [2, 3], "b": [3, 1], "df": 4, "m": 0.1, "c": 2, "d": 3},
    numeric={"shape", "a", "b", "df", "m", "c"},
)
def shapes(t, u, y, v, w, shape, scale, a, b, df, m, c, d):
    mixed = sum(
        w[k] * stats.weibull_min.pdf(t, shape[k], scale=scale[k]) * stats.beta.pdf(u, a[k], b[k]) for k in (0, 1)
    )
    return mixed * stats.t.pdf(y, df, m) * stats.invgamma.pdf(v, c, scale=d)


@specimen(
    CLASSES + "dim D; param alpha[K, D] : positive; observed u[i in N, D] ~ Dirichlet(alpha[z[i]])",
    {"u": softmax(POINTS, axis=1)},
    SPLIT | {"alpha": [[1, 2, 3], [2, 2, 1]]},
    numeric={"alpha"},
)
def compositions(u, w, alpha):
    return sum(w[k] * stats.dirichlet.pdf(u.T, alpha[k]) for k in range(2))


@specimen(
    "dim N; input x[N] : positive; param top, half, sd : positive;"
    "observed y[i in N] ~ Normal(top * x[i] / (half + x[i]), sd)",
    {"x": TIMES, "y": 3 * TIMES / (1 + TIMES) + Y / 10},
    {"top": 2.0, "half": 2.0, "sd": 0.5},
    numeric={"half"},
)
def nonlinear_mean(x, y, top, half, sd):
    return stats.norm.pdf(y, top * x / (half + x), sd)


@specimen(
    CLASSES
    + "dim D; input x[N] : real; param a[K, D], b[D] : real; param size[K] : positive; param S[D, D] : covariance;"
    "observed y[i in N, D] ~ MultivariateNormal(a[z[i]] + b * x[i], size[z[i]] * S); fix size[0] = 1",
    {"x": X, "y": with_gaps(POINTS, 0.15)},
    SPLIT | {"a": [[0, 0, 1], [1, -1, 0]], "b": [0.1, 0.2, 0.3], "size": [1, 2], "S": COVARIANCE},
)
def scaled_covariance_with_gaps(x, y, w, a, b, size, S):
    return [sum(w[k] * gaussian(y[i], a[k] + b * x[i], size[k] * S) for k in range(2)) for i in range(N)]


@specimen(
    "dim N, D; param m[D] : real; param S[D, D] : covariance; fix S[0, 2] = 0; fix m[1] = 0.5;"
    "observed y[i in N, D] ~ MultivariateNormal(m, S)",
    {"y": POINTS},
    {"m": [0, 0.5, 0], "S": np.eye(3)},
    numeric={"S"},
)
def covariance_with_a_zero(y, m, S):
    return stats.multivariate_normal(m, S).pdf(y)


@specimen(
    "dim N, D; param l[D] : real; param v[D] : positive;"
    "let S[d in D, e in D] = l[d] * l[e] + (v[d] if d == e else 0); observed y[i in N, D] ~ MultivariateNormal(0, S)",
    {"y": POINTS + 1.5 * X[:, None]},
    {"l": [1, 0.5, 1], "v": [1, 1, 2]},
    numeric={"l", "v"},
)
def structured_covariance(y, l, v):  # noqa: E741
    return stats.multivariate_normal(np.zeros(3), np.outer(l, l) + np.diag(v)).pdf(y)


@specimen(
    CLASSES + "dim D; param m[K, D] : real; param S[K, D, D] : covariance; prior w ~ Dirichlet(3);"
    "prior S[k in K] ~ InverseWishart(5, identity(D)); prior m[k in K] ~ MultivariateNormal(0, 4 * S[k]);"
    "observed y[i in N, D] ~ MultivariateNormal(m[z[i]], S[z[i]])",
    {"y": POINTS},
    SPLIT | {"m": [[0, 0, 1], [1, -1, 0]], "S": [COVARIANCE, np.eye(3)]},
    log_prior=lambda w, m, S: (
        stats.dirichlet.logpdf(np.divide(w, np.sum(w)), [3, 3])
        + sum(
            stats.invwishart.logpdf(S[k], 5, np.eye(3)) + stats.multivariate_normal.logpdf(m[k], cov=4 * np.array(S[k]))
            for k in range(2)
        )
    ),
)
def conjugate_priors(y, w, m, S):
    return sum(w[k] * stats.multivariate_normal(m[k], S[k]).pdf(y) for k in range(2))


@specimen(
    "dim N; dim C = 3; param p[C] : simplex; const slip = 0.3;"
    "let q[c in C] = (1 - slip) * p[c] + slip / C; observed c[i in N] ~ Categorical(q)",
    {"c": GROUP},
    {"p": [0.2, 0.3, 0.5]},
    numeric={"p"},
)
def numeric_simplex(c, p, slip=0.3):
    return ((1 - slip) * p + slip / 3)[c]


@specimen(
    CLASSES + "dim G; input g[N] : G; input x[N] : real; param a[G], b[K] : real; param sd[G] : positive;"
    "observed y[i in N] ~ Normal(a[g[i]] + b[z[i]] * x[i], sd[g[i]])",
    {"g": GROUP, "x": X, "y": Y, "label": np.where(np.arange(N) < 4, np.arange(N) % 2, np.nan)},
    SPLIT | {"a": [0, 0.3, -0.2], "b": [-1, 1], "sd": [1, 2, 0.7]},
    options={"bind": {"z": "label"}},
)
def factors_and_labels(g, x, y, label, w, a, b, sd):
    return sum(w[k] * (label != 1 - k) * stats.norm.pdf(y, a[g] + b[k] * x, sd[g]) for k in range(2))


@specimen(
    GROUPS + "dim K = 2; dim L = 2; input arm[G] : real; param c[K] : real; param v[K, L] : simplex;"
    "param rate[L] : positive; latent kind[j in G] ~ Categorical(softmax(c * arm[j])); fix c[0] = 0;"
    "latent z[i in N] ~ Categorical(v[kind[g[i]]]); observed y[i in N] ~ Poisson(rate[z[i]])",
    {"g": GROUP, "arm": np.array([0.5, 1.0, 2.0])[GROUP], "y": COUNTS},
    {"c": [0, 0.3], "v": [[0.2, 0.8], [0.7, 0.3]], "rate": [1, 3]},
    numeric={"c"},
)
def rows_within_groups(g, arm, y, c, v, rate):
    rows = v @ stats.poisson.pmf(y, rate[:, None])
    return [softmax(c * arm[g == j][0]) @ rows[:, g == j].prod(1) for j in range(3)]


@specimen(
    "dim N, G, H; dim K = 2; input g[N] : G; input h[G] : H; param w[K], v[K, K] : simplex; param m[K, K] : real;"
    "latent top[s in H] ~ Categorical(w); latent z[j in G] ~ Categorical(v[top[h[j]]]);"
    "observed y[i in N] ~ Normal(m[top[h[g[i]]], z[g[i]]], 1)",
    {"g": np.arange(N) % 4, "h": np.arange(N) % 2, "y": Y},
    SPLIT | {"v": [[0.2, 0.8], [0.7, 0.3]], "m": [[-1, 0], [0.5, 1]]},
)
def groups_within_groups(g, h, y, w, v, m):
    def group(j, top):
        return v[top] @ stats.norm.pdf(y[g == j], m[top][:, None]).prod(1)

    return [sum(w[top] * group(s, top) * group(s + 2, top) for top in range(2)) for s in range(2)]


@specimen(
    GROUPS
    + "param level[G] : real; param p : probability; dim K = 2; param sd[K] : positive; latent z[j in G] ~ Bernoulli(p);"
    "observed y[i in N] ~ Normal(level[g[i]], sd[z[g[i]]])",
    {"g": GROUP, "y": Y},
    {"level": [0, 0.2, -0.1], "p": 0.4, "sd": [0.5, 1.5]},
)
def parameter_for_each_group(g, y, level, p, sd):
    return [np.array([1 - p, p]) @ stats.norm.pdf(y[g == j], level[j], sd[:, None]).prod(1) for j in range(3)]


@specimen(
    "dim T by g;" + CHAIN + "param m[K], phi : real; param wild : probability; latent odd[t in T] ~ Bernoulli(wild);"
    "observed y[t in T] ~ Normal(0, 3) if odd[t] == 1 else Normal(m[z[t]] + (0 if first(t) else phi * y[t-1]), 1)",
    {"g": GROUP, "y": Y},
    MOVES | {"m": [-1, 1], "phi": 0.3, "wild": 0.2},
)
def chain_with_a_lag_and_outliers(g, y, s, A, m, phi, wild):
    def sequence(y):
        def weight(z):
            usual = stats.norm.pdf(y, m[z] + phi * np.append(0, y[:-1]))
            return path_probability(s, A, z) * (wild * stats.norm.pdf(y, 0, 3) + (1 - wild) * usual).prod()

        return over_paths(2, len(y), weight)

    return [sequence(y[g == j]) for j in range(3)]


@specimen(
    "dim T;" + CHAIN + "param stay : probability; param m[K], lift : real;"
    "latent on[t in T] ~ Bernoulli(1/2 if first(t) else stay if on[t-1] == 1 else 1 - stay);"
    "observed y[t in T] ~ Normal(m[z[t]] + lift * on[t], 1)",
    {"y": np.array([0.3, np.nan, -1.2, 1.4])},
    MOVES | {"stay": 0.7, "m": [-1, 1], "lift": 0.5},
)
def two_chains(y, s, A, stay, m, lift):
    flips = np.array([[stay, 1 - stay], [1 - stay, stay]])

    def weight(both):
        z, on = np.divmod(both, 2)
        emitted = np.exp(-np.nansum((y - m[z] - lift * on) ** 2) / 2) / (2 * np.pi) ** 1.5
        return path_probability(s, A, z) * path_probability([0.5, 0.5], flips, on) * emitted

    return over_paths(4, 4, weight)


@specimen(
    "dim T by g;" + CHAIN + "param m[K, K] : real; param p[K] : probability;"
    "latent hit[t in T] ~ Bernoulli(1/2 if first(t) else p[z[t-1]]);"
    "observed y[t in T] ~ Normal(m[z[t], hit[t]], 1)",
    {"g": GROUP, "y": Y},
    MOVES | {"m": [[-1, 0], [0.5, 1]], "p": [0.2, 0.7]},
)
def row_latent_that_follows_the_last_state(g, y, s, A, m, p):
    def sequence(y):
        def weight(z):
            hit = np.append(0.5, p[z[:-1]])
            rows = hit * stats.norm.pdf(y, m[z, 1]) + (1 - hit) * stats.norm.pdf(y, m[z, 0])
            return path_probability(s, A, z) * rows.prod()

        return over_paths(2, len(y), weight)

    return [sequence(y[g == j]) for j in range(3)]


@specimen(
    "dim T, C; param s[C], A[C, C] : simplex; fix A[0, 0] = 0.1;"
    "observed c[t in T] ~ Categorical(s if first(t) else A[c[t-1]])",
    {"c": GROUP},
    {"s": [0.2, 0.3, 0.5], "A": [[0.1, 0.4, 0.5], [0.3, 0.3, 0.4], [0.5, 0.25, 0.25]]},
)
def observed_chain(c, s, A):
    return path_probability(s, A, c)


@specimen(
    "dim G; dim T by g; input g[T] : G;" + CHAIN + "param m[K] : real; param tau : positive;"
    "latent u[j in G] ~ Normal(0, tau); observed y[t in T] ~ Normal(m[z[t]] + u[g[t]], 1)",
    {"g": GROUP[:7], "y": Y[:7]},
    MOVES | {"m": [-1, 1], "tau": 0.5},
    tolerance=1e-6,
)
def random_effect_above_a_chain(g, y, s, A, m, tau):
    def sequence(y):
        covariance = np.eye(len(y)) + tau**2
        return over_paths(2, len(y), lambda z: path_probability(s, A, z) * gaussian(y, m[z], covariance))

    return [sequence(y[g == j]) for j in range(3)]


@specimen(
    CLASSES + "dim D; dim Q = 2; param m[K, D], L[K, D, Q] : real; param v[D] : positive;"
    "latent f[i in N, q in Q] ~ Normal(0, 1); observed y[i in N, d in D] ~ Normal(m[z[i], d] + L[z[i], d] @ f[i], sqrt(v[d]))",
    {"y": with_gaps(POINTS, 0.1)},
    SPLIT | {"m": [[0, 0, 1], [1, -1, 0]], "L": rng.normal(size=(2, 3, 2)), "v": [1, 0.5, 2]},
)
def factor_analysers(y, w, m, L, v):
    return [sum(w[k] * gaussian(row, m[k], L[k] @ L[k].T + np.diag(v)) for k in range(2)) for row in y]


@specimen(
    "dim N; param m, a, b : real; param tau, sd : positive; latent true[i in N] ~ Normal(m, tau);"
    "observed x[i in N] ~ Normal(true[i], 1/2); observed y[i in N] ~ Normal(a + b * true[i], sd)",
    {"x": X, "y": Y + X},
    {"m": 0.2, "a": 0.1, "b": 0.7, "tau": 1.2, "sd": 0.8},
)
def measurement_error(x, y, m, a, b, tau, sd):
    covariance = tau**2 * np.outer([1, b], [1, b]) + np.diag([0.25, sd**2])
    return stats.multivariate_normal([m, a + b * m], covariance).pdf(np.c_[x, y])


@specimen(
    GROUPS + "dim K = 2; input x[N] : real; param w[K] : simplex; param m[K] : real; param s1, s2, sd : positive;"
    "latent z[j in G] ~ Categorical(w); latent a[j in G] ~ Normal(m[z[j]], s1); latent b[j in G] ~ Normal(0, s2);"
    "observed y[i in N] ~ Normal(a[g[i]] + b[g[i]] * x[i], sd)",
    {"g": GROUP, "x": X, "y": Y},
    SPLIT | {"m": [-1, 1], "s1": 0.7, "s2": 0.5, "sd": 0.9},
)
def mixture_of_mixed_models(g, x, y, w, m, s1, s2, sd):
    def group(x, y):
        return sum(w[k] * gaussian(y, m[k], s1**2 + s2**2 * np.outer(x, x) + sd**2 * np.eye(len(x))) for k in (0, 1))

    return [group(x[g == j], y[g == j]) for j in range(3)]


@specimen(
    "dim N, G, H; input g[N] : G; input h[G] : H; param m : real; param s1, s2, sd : positive;"
    "latent a[s in H] ~ Normal(0, s1); latent b[j in G] ~ Normal(0, s2);"
    "observed y[i in N] ~ Normal(m + a[h[g[i]]] + b[g[i]], sd)",
    {"g": np.arange(N) % 4, "h": np.arange(N) % 2, "y": Y},
    {"m": 0.2, "s1": 0.7, "s2": 0.5, "sd": 0.9},
    tolerance=1e-7,
)
def nested_random_effects(g, h, y, m, s1, s2, sd):
    return gaussian(y, m, s1**2 * (h == h[:, None]) + s2**2 * (g == g[:, None]) + sd**2 * np.eye(N))


@specimen(
    CLASSES + "input n[N] : count; param a[K], b[K] : positive; latent u[i in N] ~ Beta(a[z[i]], b[z[i]]);"
    "observed y[i in N] ~ Binomial(n[i], u[i])",
    {"n": np.full(N, 8), "y": np.array([0, 1, 8, 2, 7, 0, 3, 8, 5, 1, 0, 6])},
    SPLIT | {"a": [1, 3], "b": [3, 1]},
    numeric={"a", "b"},
)
def beta_binomials(n, y, w, a, b):
    return sum(w[k] * stats.betabinom.pmf(y, n, a[k], b[k]) for k in range(2))


@specimen(
    "dim N, D; param alpha[D] : positive; latent p[i in N, D] ~ Dirichlet(alpha); observed y[i in N, D] ~ Multinomial(p[i])",
    {"y": rng.poisson(3 * np.exp(POINTS))},
    {"alpha": [1, 2, 3]},
    numeric={"alpha"},
)
def dirichlet_multinomial(y, alpha):
    return stats.dirichlet_multinomial.pmf(y, alpha, y.sum(1))


@specimen(
    "dim N; param m : real; param scale : positive; latent v[i in N] ~ InverseGamma(3, scale);"
    "observed y[i in N] ~ Normal(m, sqrt(v[i]))",
    {"y": Y},
    {"m": 0.2, "scale": 2.0},
)
def inverse_gamma_variance(y, m, scale):
    return stats.t.pdf(y, 6, m, np.sqrt(scale / 3))


@specimen(
    GROUPS + "input lost[N] : count; param rate, k : positive; latent u[j in G] ~ Gamma(k, k);"
    "observed t[i in N] ~ Exponential(rate * u[g[i]]) censored right if lost[i] == 1",
    {"g": GROUP, "lost": BITS[:, 0], "t": TIMES},
    {"rate": 0.4, "k": 3.0},
    numeric={"k"},
    tolerance=1e-7,
)
def frailty(g, lost, t, rate, k):
    def given(u):
        rows = (rate * u) ** (1 - lost) * np.exp(-rate * u * t)
        return stats.gamma.pdf(u, k, scale=1 / k) * np.array([rows[g == j].prod() for j in range(3)])

    return over_positive(given)


@specimen(
    CLASSES + "input lost[N] : count; param m[K] : real; param sd[K], rate[K] : positive;"
    "observed y[i in N] ~ Normal(m[z[i]], sd[z[i]]) censored right if lost[i] == 1;"
    "observed t[i in N] ~ Exponential(rate[z[i]]) censored left if t[i] < 1",
    {"lost": BITS[:, 0], "y": Y, "t": TIMES},
    SPLIT | {"m": [-1, 1], "sd": [1, 0.6], "rate": [0.4, 1]},
)
def censored_mixture(lost, y, t, w, m, sd, rate):
    def given(k):
        normal, time = stats.norm(m[k], sd[k]), stats.expon(scale=1 / rate[k])
        return np.where(lost, normal.sf(y), normal.pdf(y)) * np.where(t < 1, time.cdf(t), time.pdf(t))

    return w[0] * given(0) + w[1] * given(1)


@specimen(
    "dim N; input lost[N] : count; param shape, rate, k, scale : positive;"
    "observed t[i in N] ~ Gamma(shape, rate) censored right if lost[i] == 1;"
    "observed s[i in N] ~ Weibull(k, scale) censored right if lost[i] == 0",
    {"lost": BITS[:, 0], "t": TIMES, "s": TIMES[::-1]},
    {"shape": 2.0, "rate": 0.8, "k": 1.5, "scale": 2.0},
    numeric={"shape", "rate", "k"},
    tolerance=1e-7,
)
def censored_by_survival(lost, t, s, shape, rate, k, scale):
    gamma, weibull = stats.gamma(shape, scale=1 / rate), stats.weibull_min(k, scale=scale)
    return np.where(lost, gamma.sf(t) * weibull.pdf(s), gamma.pdf(t) * weibull.sf(s))


@specimen(
    GROUPS + "param m : real; param tau, sd : positive; latent u[j in G] ~ Normal(0, tau);"
    "observed y[i in N] ~ Normal(m + u[g[i]], sd) censored left if y[i] == 0",
    {"g": GROUP, "y": np.maximum(Y + 0.5, 0)},
    {"m": 0.2, "tau": 0.6, "sd": 0.9},
    tolerance=1e-6,
)
def tobit_with_a_random_intercept(g, y, m, tau, sd):
    u = np.linspace(-6, 6, 401)[:, None]
    rows = np.where(y == 0, stats.norm.cdf(y, m + u, sd), stats.norm.pdf(y, m + u, sd))
    return [integrate.simpson(stats.norm.pdf(u[:, 0], 0, tau) * rows[:, g == j].prod(1), x=u[:, 0]) for j in range(3)]


@specimen(
    "dim T by g; input x[T] : real; param phi, b, m0 : real; param q, r : positive;"
    "latent s[t in T] ~ Normal(m0, 1) if first(t) else Normal(phi * s[t-1] + b * x[t], q);"
    "observed y[t in T] ~ Normal(s[t], r)",
    {"g": GROUP, "x": X, "y": with_gaps(Y)},
    {"phi": 0.6, "b": 0.3, "m0": 0.2, "q": 0.7, "r": 0.8},
)
def state_space(g, x, y, phi, b, m0, q, r):
    def sequence(x, y):
        effect = np.linalg.inv(np.eye(len(y)) - phi * np.eye(len(y), k=-1))
        covariance = effect @ np.diag([1, *[q**2] * (len(y) - 1)]) @ effect.T + r**2 * np.eye(len(y))
        return gaussian(y, effect @ np.append(m0, b * x[1:]), covariance)

    return [sequence(x[g == j], y[g == j]) for j in range(3)]


@specimen(
    GROUPS + "dim E = 2; input x[N] : real; param m[E] : real; param S[E, E] : covariance;"
    "latent u[j in G, E] ~ MultivariateNormal(m, S); observed y[i in N] ~ Poisson(exp(u[g[i]] @ [1, x[i]]))",
    {"g": GROUP, "x": X, "y": COUNTS},
    {"m": [0.5, 0.1], "S": [[0.3, 0.05], [0.05, 0.2]]},
    tolerance=1e-5,
)
def two_dimensional_quadrature(g, x, y, m, S):
    line = np.linspace(-3.5, 3.5, 71)
    u = np.array(list(product(line, line)))
    rows, prior = stats.poisson.pmf(y, np.exp(u[:, :1] + u[:, 1:] * x)), stats.multivariate_normal(m, S).pdf(u)
    return [prior @ rows[:, g == j].prod(1) * 0.1**2 for j in range(3)]


@specimen(
    CLASSES + "dim J; param b[K, J] : real; param k : positive; latent u[i in N] ~ Gamma(k, k);"
    "observed y[i in N, j in J] ~ Bernoulli(normal_cdf(u[i] - b[z[i], j])); fix k = 4",
    {"y": BITS},
    SPLIT | {"b": [[1, 0.5, 0], [0.5, 1.5, 1]], "k": 4},
    numeric={"b"},
    tolerance=1e-5,
)
def positive_latent_by_quadrature(y, w, b, k):
    u = np.linspace(0, 8, 801)[:, None, None]
    rows = sum(w[c] * stats.norm.cdf((2 * y - 1) * (u - b[c])).prod(2) for c in range(2))
    return integrate.simpson(stats.gamma.pdf(u[:, 0], k, scale=1 / k) * rows, x=u[:, 0, 0], axis=0)


@specimen(
    "dim N, J; input x[N] : real; param psi : probability; param a, b : real; latent z[i in N] ~ Bernoulli(psi);"
    "observed y[i in N, j in J] ~ Bernoulli(z[i] * logistic(a + b * x[i]))",
    {"x": X, "y": BITS * (W[:, None] > 0)},
    {"psi": 0.6, "a": 0.2, "b": -0.5},
    numeric={"a", "b"},
)
def occupancy(x, y, psi, a, b):
    return psi * stats.bernoulli.pmf(y, expit(a + b * x)[:, None]).prod(1) + (1 - psi) * (y == 0).all(1)


@specimen(
    "dim T by g; param phi, p : probability; latent z[t in T] ~ Bernoulli(1 if first(t) else phi * z[t-1]);"
    "observed y[t in T] ~ Bernoulli(p if z[t] == 1 else 0)",
    {"g": np.repeat([0, 1, 2], 4), "y": np.array([1, 0, 1, 0, 1, 1, 0, 0, 0, 1, 0, 1])},
    {"phi": 0.7, "p": 0.6},
)
def capture_and_recapture(g, y, phi, p):
    def weight(seen, z):
        return z[0] * stats.bernoulli.pmf(z[1:], phi * z[:-1]).prod() * stats.bernoulli.pmf(seen, p * z).prod()

    return [over_paths(2, 4, lambda z, j=j: weight(y[g == j], z)) for j in range(3)]


@specimen(
    "dim N, J; param p, r : probability; latent k[i in N] ~ Binomial(3, p);"
    "observed y[i in N, j in J] ~ Bernoulli(1 - (1 - r)^k[i])",
    {"y": BITS * (W[:, None] > 0)},
    {"p": 0.4, "r": 0.3},
    numeric={"r"},
)
def a_state_of_probability_zero(y, p, r):
    return sum(stats.binom.pmf(k, 3, p) * stats.bernoulli.pmf(y, 1 - (1 - r) ** k).prod(1) for k in range(4))


@specimen(
    "dim N; param p : probability; param a, b : positive; latent k[i in N] ~ Binomial(2, p);"
    "observed t[i in N] ~ Gamma(k[i] * a, b) if k[i] > 0 else Delta(0)",
    {"t": TIMES * BITS[:, 0]},
    {"p": 0.4, "a": 1.5, "b": 0.8},
    numeric={"a"},
)
def compound_gamma(t, p, a, b):
    positive = sum(stats.binom.pmf(k, 2, p) * stats.gamma.pdf(t, k * a, scale=1 / b) for k in (1, 2))
    return np.where(t == 0, (1 - p) ** 2, positive)


@specimen(
    "dim N; param p : probability; param m : real; param sd : positive; latent z[i in N] ~ Bernoulli(p);"
    "observed y[i in N] ~ Normal(m, sd) if z[i] == 1 else Delta(0)",
    {"y": Y * BITS[:, 0]},
    {"p": 0.4, "m": 0.3, "sd": 0.8},
)
def point_mass_beside_a_density(y, p, m, sd):
    return np.where(y == 0, 1 - p, p * stats.norm.pdf(y, m, sd))


@specimen(
    "dim N; input lost[N] : count; param q : probability; param a, b : positive; latent z[i in N] ~ Bernoulli(q);"
    "density Gompertz(t : positive | a, b : positive) = a * exp(b * t) * exp(-a / b * (exp(b * t) - 1));"
    "observed t[i in N] ~ Gompertz(a, b) if z[i] == 1 else Delta(100) censored right if lost[i] == 1",
    {"lost": BITS[:, 0], "t": TIMES},
    {"q": 0.7, "a": 0.3, "b": 0.2},
    numeric={"b"},
)
def cure_with_a_derived_survival_function(lost, t, q, a, b):
    life = stats.gompertz(a / b, scale=1 / b)
    return np.where(lost, q * life.sf(t) + 1 - q, q * life.pdf(t))


@specimen(
    CLASSES + "param m[K] : real; param s[K] : positive;"
    "density Gumbel(x : real | m : real, s : positive) = exp(-(x - m) / s - exp(-(x - m) / s)) / s;"
    "density Rounded(x : real | m : real, s : positive) = normal_cdf((x + 0.5 - m) / s) - normal_cdf((x - 0.5 - m) / s);"
    "observed y[i in N] ~ Gumbel(m[z[i]], s[z[i]]); observed v[i in N] ~ Rounded(1000 * z[i], sd); param sd : positive",
    {"y": Y + 1000 * BITS[:, 0], "v": np.round(2 * X) + 1000 * BITS[:, 0]},
    SPLIT | {"m": [0.2, 999.5], "s": [1.0, 1.2], "sd": 1.5},
    numeric={"m", "s", "sd"},
)
def components_so_far_apart_that_exp_overflows(y, v, w, m, s, sd):
    k = (y > 500).astype(int)
    cell = stats.norm.cdf(v + 0.5, 1000 * k, sd) - stats.norm.cdf(v - 0.5, 1000 * k, sd)
    return w[k] * stats.gumbel_r.pdf(y, m[k], s[k]) * cell


@specimen(
    "dim N; dim K = 3; param w[K] : simplex; param m : real; latent z[i in N] ~ Categorical(w);"
    "observed y[i in N] ~ Normal(m, 1) if z[i] == 2 else Delta(z[i])",
    {"y": np.where(BITS[:, 0], Y, BITS[:, 1])},
    {"w": [0.2, 0.3, 0.5], "m": 0.4},
)
def point_masses_that_a_latent_places(y, w, m):
    return np.select([y == 0, y == 1], w[:2], w[2] * stats.norm.pdf(y, m))


@specimen(
    "dim N, D; param p : probability; param m[D] : real; latent z[i in N] ~ Bernoulli(p);"
    "observed x[i in N, D] ~ MultivariateNormal(m, identity(D)) if z[i] == 1 else Delta(0)",
    {"x": POINTS * BITS[:, :1]},
    {"p": 0.4, "m": [0.1, 0.2, 0.3]},
)
def point_mass_beside_a_vector(x, p, m):
    return np.where(x.any(axis=1), p * stats.norm.pdf(x, m).prod(axis=1), 1 - p)


@specimen(
    GROUPS + "dim J = 2; param c[J] : real; param tau : positive; latent u[j in G] ~ Normal(0, tau);"
    "let F[i in N, j in J] = normal_cdf(c[j] - u[g[i]]);"
    "observed y[i in N] ~ Categorical([F[i, 0], F[i, 1] - F[i, 0], 1 - F[i, 1]])",
    {"g": GROUP, "y": np.arange(N) // 4},
    {"c": [-0.5, 0.6], "tau": 0.7},
    numeric={"c"},
    tolerance=1e-7,
)
def ordinal_probit_with_a_random_intercept(g, y, c, tau):
    cuts = np.array([-np.inf, *c, np.inf])

    def given(u):
        rows = stats.norm.cdf(cuts[y + 1] - u) - stats.norm.cdf(cuts[y] - u)
        return stats.norm.pdf(u, 0, tau) * np.array([rows[g == j].prod() for j in range(3)])

    return integral(given, count=201)
