"""Models that have only a bound, each with made-up data and the parameters that they were drawn at."""

from dataclasses import dataclass

import numpy as np

rng = np.random.default_rng(14)


@dataclass
class Case:
    source: str
    data: dict
    params: dict

    def __post_init__(self):
        self.source = self.source.replace(";", "\n")


def drawn(chances):
    return (rng.random((*np.shape(chances)[:-1], 1)) > np.cumsum(chances, axis=-1)).sum(axis=-1)


TOPICS = np.array([[0.5, 0.3, 0.1, 0.05, 0.05], [0.05, 0.05, 0.1, 0.3, 0.5]])
doc = np.repeat(np.arange(10), 20)
share = np.array([0.02, 0.98, 0.1, 0.9, 0.0, 1.0, 0.3, 0.7, 0.05, 0.95])[doc, None]
TEXT = {"doc": doc, "word": drawn(share * TOPICS[0] + (1 - share) * TOPICS[1])}
DOCUMENTS = "dim N, Doc; dim K = 2; dim Word = 5; input doc[N] : Doc;"

a, b = np.triu_indices(14, 1)
block = np.arange(14) % 2
TIES = np.array([[0.8, 0.1], [0.1, 0.6]])
GRAPH = {"a": a, "b": b, "tie": 1 * (rng.random(len(a)) < TIES[block[a], block[b]])}
NODES = "dim N, Node; dim K = 2; input a[N], b[N] : Node;"

row, column = np.indices((10, 8)).reshape(2, -1)
u, v = rng.normal(size=(10, 2)), rng.normal(size=(8, 2))
TABLE = "dim N, Row, Column; input row[N] : Row; input column[N] : Column;"
CELLS = {"row": row, "column": column, "y": (u[row] * v[column]).sum(axis=1) + 0.3 * rng.normal(size=80)}

PROFILES = np.array([[0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1], [0.05, 0.05, 0.4, 0.5]])
COUNTS = {"y": rng.poisson(rng.gamma(1.0, 10.0, (25, 3)) @ PROFILES)}
MIXED = {"y": np.concatenate([rng.normal(-2, 0.5, 20), rng.normal(2, 1, 30)])}
x = rng.normal(size=(30, 3))
regime = np.arange(60) // 10 % 2
SERIES = {"y": np.cumsum(rng.normal(0, 0.3, 60)) + rng.normal(0, np.where(regime, 2.0, 0.2))}

CASES = {
    "lda": Case(
        DOCUMENTS + "param alpha : positive; param topic[K, Word] : simplex;"
        "latent theta[d in Doc, K] ~ Dirichlet(alpha); latent z[n in N] ~ Categorical(theta[doc[n]]);"
        "observed word[n in N] ~ Categorical(topic[z[n]])",
        TEXT,
        {"alpha": 0.5, "topic": TOPICS},
    ),
    "lda_summed_out": Case(
        DOCUMENTS + "param alpha : positive; param topic[K, Word] : simplex;"
        "latent theta[d in Doc, K] ~ Dirichlet(alpha); observed word[n in N] ~ Categorical(theta[doc[n]] @ topic)",
        TEXT,
        {"alpha": 0.5, "topic": TOPICS},
    ),
    "lda_with_no_parameter": Case(
        DOCUMENTS + "latent topic[k in K, Word] ~ Dirichlet(0.5); latent theta[d in Doc, K] ~ Dirichlet(0.5);"
        "latent z[n in N] ~ Categorical(theta[doc[n]]); observed word[n in N] ~ Categorical(topic[z[n]])",
        TEXT,
        {},
    ),
    "blocks": Case(
        NODES + "param w[K] : simplex; param p[K, K] : probability; latent z[v in Node] ~ Categorical(w);"
        "observed tie[n in N] ~ Bernoulli(p[z[a[n]], z[b[n]]])",
        GRAPH,
        {"w": [0.5, 0.5], "p": TIES},
    ),
    "mixed_membership": Case(
        NODES + "param p[K, K] : probability; latent share[v in Node, K] ~ Dirichlet(0.3);"
        "latent out[n in N] ~ Categorical(share[a[n]]); latent into[n in N] ~ Categorical(share[b[n]]);"
        "observed tie[n in N] ~ Bernoulli(p[out[n], into[n]])",
        GRAPH,
        {"p": TIES},
    ),
    "grade_of_membership": Case(
        "dim N, J; dim K = 2; param p[K, J] : probability; latent g[i in N, K] ~ Dirichlet(0.5);"
        "latent z[i in N, j in J] ~ Categorical(g[i]); observed y[i in N, j in J] ~ Bernoulli(p[z[i, j], j])",
        {"y": 1 * (rng.random((30, 6)) < 0.1 + 0.8 * rng.beta(0.5, 0.5, (30, 1)))},
        {"p": [[0.1] * 6, [0.9] * 6]},
    ),
    "gamma_poisson": Case(
        "dim N, J; dim K = 3; param shape, rate : positive; param profile[K, J] : simplex;"
        "latent u[i in N, k in K] ~ Gamma(shape, rate);"
        "observed y[i in N, j in J] ~ Poisson(sum(u[i, k] * profile[k, j] for k in K))",
        COUNTS,
        {"shape": 1.0, "rate": 0.1, "profile": PROFILES},
    ),
    "normal_factors": Case(
        TABLE + "dim K = 2; param m : real; param s, tau : positive; latent u[i in Row, k in K] ~ Normal(0, 1);"
        "latent v[j in Column, k in K] ~ Normal(0, tau); observed y[n in N] ~ Normal(m + u[row[n]] @ v[column[n]], s)",
        CELLS,
        {"m": 0.0, "s": 0.3, "tau": 1.0},
    ),
    "bayesian_mixture": Case(
        "dim N; dim K = 2; param spread : positive; latent w[K] ~ Dirichlet(1); latent mu[k in K] ~ Normal(0, spread);"
        "latent t[k in K] ~ Gamma(2, 1); latent z[i in N] ~ Categorical(w);"
        "observed y[i in N] ~ Normal(mu[z[i]], 1 / sqrt(t[z[i]]))",
        MIXED,
        {"spread": 2.0},
    ),
    "relevance": Case(
        "dim N; dim P = 3; input x[N, P] : real; param s : positive; latent t[p in P] ~ Gamma(1, 1);"
        "latent beta[p in P] ~ Normal(0, 1 / sqrt(t[p])); observed y[i in N] ~ Normal(x[i] @ beta, s)",
        {"x": x, "y": x @ [2, 0, 0] + rng.normal(size=30)},
        {"s": 1.0},
    ),
    "switching": Case(
        "dim T; dim K = 2; param A[K, K] : simplex; param step, noise[K] : positive;"
        "latent s[t in T] ~ Categorical([0.5, 0.5] if first(t) else A[s[t-1]]);"
        "latent x[t in T] ~ Normal(0, 1) if first(t) else Normal(x[t-1], step);"
        "observed y[t in T] ~ Normal(x[t], noise[s[t]])",
        SERIES,
        {"A": [[0.9, 0.1], [0.1, 0.9]], "step": 0.3, "noise": [0.2, 2.0]},
    ),
}
