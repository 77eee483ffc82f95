"""Models with lists in a cell, each with its log-likelihood written as loops over the rows and their lists."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy import integrate, stats

ROWS, LEVELS = 60, 4
_rng = np.random.default_rng(3)
LISTS = [_rng.integers(LEVELS, size=size).tolist() for size in _rng.choice([1, 2, 2, 3, 4], ROWS)]  # with repeats
AMOUNTS = [_rng.uniform(0.5, 2, len(row)).round(2).tolist() for row in LISTS]
OTHERS = [_rng.integers(LEVELS, size=size).tolist() for size in _rng.integers(1, 4, ROWS)]
PICK = np.array([_rng.integers(len(row)) for row in LISTS])
Y = np.array([2.0 * row[pick] for row, pick in zip(LISTS, PICK, strict=True)]) + _rng.normal(size=ROWS)
GAPPY = np.where(np.arange(ROWS) % 7 == 3, np.nan, Y)
WORD, WON, GROUP = _rng.integers(3, size=ROWS), _rng.integers(2, size=ROWS), np.arange(ROWS) // 3
TIME, ENDED = _rng.exponential(size=ROWS), (np.arange(ROWS) % 5 > 0) * 1
SHARES, MEANS = np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.3, 1.8, 4.1, 5.5])
TABLE = _rng.dirichlet([3] * 3, LEVELS)
MOVES = _rng.dirichlet([3] * LEVELS, LEVELS)
HEAD = "dim K\ndim Hit per N\ninput fits[N, Hit] : K\n"


@dataclass
class Listed:
    """`units` gives each unit's likelihood, from the parameters as keywords."""

    text: str
    params: dict
    units: Callable
    columns: dict = field(default_factory=dict)
    rows: str = "dim N\n"

    @property
    def source(self):
        return self.rows + HEAD + self.text

    @property
    def data(self):
        return {"fits": LISTS} | self.columns

    def loglik(self, params):
        return float(np.log(self.units(**{name: np.asarray(value) for name, value in params.items()})).sum())


def _normal(y, mean, sd=1.0):
    return 1.0 if np.isnan(y) else np.exp(-(((y - mean) / sd) ** 2) / 2) / sd / np.sqrt(2 * np.pi)


def _tagged(start, moves, mu):
    for rows in np.arange(ROWS).reshape(-1, 3):
        yield sum(
            start[a]
            * moves[a, b]
            * moves[b, c]
            * np.prod([_normal(Y[i], mu[k]) for i, k in zip(rows, (a, b, c), strict=True)])
            for a, b, c in product(*(set(LISTS[i]) for i in rows))
        )


def _shifted(w, mu, tau):
    grid = np.linspace(-6, 6, 121)
    for rows in np.arange(ROWS).reshape(-1, 3):
        each = [sum(w[k] * _normal(Y[i], mu[k] + tau * grid) for k in set(LISTS[i])) for i in rows]
        yield integrate.trapezoid(stats.norm.pdf(grid) * np.prod(each, axis=0), grid)


def _softmax(values):
    return np.exp(values) / np.exp(values).sum()


KNOWN = "latent z[i in N] ~ Categorical(w)\nknown z[i] in fits[i] for i in N\n"
MODELS = {
    "isoforms": Listed(
        "param w[K] : simplex\n" + KNOWN, {"w": SHARES}, lambda w: [w[list(set(row))].sum() for row in LISTS]
    ),
    "effective lengths": Listed(
        """const size[K] = [1, 3, 2, 5]
        param a[K] : simplex
        let w[k in K] = a[k] * size[k] / sum(a[l] * size[l] for l in K)
        """
        + KNOWN,
        {"a": SHARES},
        lambda a: [(a * [1, 3, 2, 5])[list(set(row))].sum() / (a @ [1, 3, 2, 5]) for row in LISTS],
    ),
    "word alignment": Listed(
        """dim Word
        param t[K, Word] : simplex
        let even[j in Hit] = 1 / Hit
        latent a[i in N] ~ Categorical(even)
        observed word[i in N] ~ Categorical(t[fits[i, a[i]]])
        """,
        {"t": TABLE},
        lambda t: [t[row, word].mean() for row, word in zip(LISTS, WORD, strict=True)],
        {"word": WORD},
    ),
    "alignment by position": Listed(
        """param mu[K], b : real
        let score[j in Hit] = b * j / Hit
        latent a[i in N] ~ Categorical(softmax(score))
        observed y[i in N] ~ Normal(mu[fits[i, a[i]]], 1)
        """,
        {"mu": MEANS, "b": 0.4},
        lambda mu, b: [
            _softmax(b * np.arange(len(row)) / len(row)) @ _normal(y, mu[row]) for row, y in zip(LISTS, Y, strict=True)
        ],
        {"y": Y},
    ),
    "masked causes": Listed(
        """input ended[N] : count
        param rate[K] : positive
        latent z[i in N] ~ Categorical(rate / sum(rate))
        observed time[i in N] ~ Exponential(sum(rate)) censored right if ended[i] == 0
        known z[i] in fits[i] for i in N
        """,
        {"rate": SHARES},
        lambda rate: [
            rate[list(set(row))].sum() / rate.sum() ** (1 - ended) * np.exp(-rate.sum() * time)
            for row, time, ended in zip(LISTS, TIME, ENDED, strict=True)
        ],
        {"time": TIME, "ended": ENDED},
    ),
    "partial labels": Listed(
        "param w[K] : simplex\nparam mu[K] : real\nparam sd[K] : positive\n"
        "observed y[i in N] ~ Normal(mu[z[i]], sd[z[i]])\n" + KNOWN,
        {"w": SHARES, "mu": MEANS, "sd": 1 + SHARES},
        lambda w, mu, sd: [
            sum(w[k] * _normal(y, mu[k], sd[k]) for k in set(row)) for row, y in zip(LISTS, GAPPY, strict=True)
        ],
        {"y": GAPPY},
    ),
    "team games": Listed(
        """dim Away per N
        input rivals[N, Away] : K
        param skill[K] : positive
        fix skill[0] = 1
        let ours[i in N] = sum(skill[fits[i, j]] for j in Hit)
        let theirs[i in N] = sum(skill[rivals[i, j]] for j in Away)
        observed won[i in N] ~ Bernoulli(ours[i] / (ours[i] + theirs[i]))
        """,
        {"skill": 10 * SHARES},
        lambda skill: [
            skill[ours if won else theirs].sum() / skill[ours + theirs].sum()
            for ours, theirs, won in zip(LISTS, OTHERS, WON, strict=True)
        ],
        {"rivals": OTHERS, "won": WON},
    ),
    "choice sets": Listed(
        """param worth[K] : simplex
        let share[i in N, j in Hit] = worth[fits[i, j]] / sum(worth[fits[i, l]] for l in Hit)
        observed pick[i in N] ~ Categorical(share[i])
        """,
        {"worth": SHARES},
        lambda worth: [worth[row[pick]] / worth[row].sum() for row, pick in zip(LISTS, PICK, strict=True)],
        {"pick": PICK},
    ),
    "classes of choosers": Listed(
        """dim G
        dim C = 2
        input price[N, Hit] : positive
        input g[N] : G
        param v[C] : simplex
        param b[C] : real
        latent c[s in G] ~ Categorical(v)
        observed pick[i in N] ~ Categorical(softmax(b[c[g[i]]] * price[i]))
        """,
        {"v": [0.3, 0.7], "b": [-1.0, 0.5]},
        lambda v, b: [
            v @ [np.prod([_softmax(one * np.array(AMOUNTS[i]))[PICK[i]] for i in rows]) for one in b]
            for rows in np.arange(ROWS).reshape(-1, 3)
        ],
        {"pick": PICK, "price": AMOUNTS, "g": GROUP},
    ),
    "sums of effects": Listed(
        """input dose[N, Hit] : real
        param b[K] : real
        param sd : positive
        observed y[i in N] ~ Normal(sum(b[fits[i, j]] * dose[i, j] for j in Hit) / Hit + ('0' in fits[i]), sd)
        """,
        {"b": MEANS, "sd": 2.0},
        lambda b, sd: [
            _normal(y, b[row] @ dose / len(row) + (0 in row), sd)
            for row, dose, y in zip(LISTS, AMOUNTS, Y, strict=True)
        ],
        {"y": Y, "dose": AMOUNTS},
    ),
    "tagging with a dictionary": Listed(
        """param start[K], moves[K, K] : simplex
        param mu[K] : real
        latent z[i in N] ~ Categorical(start if first(i) else moves[z[i-1]])
        observed y[i in N] ~ Normal(mu[z[i]], 1)
        known z[i] in fits[i] for i in N
        """,
        {"start": SHARES, "moves": MOVES, "mu": MEANS},
        lambda **params: list(_tagged(**params)),
        {"y": Y, "g": GROUP},
        "dim N by g\n",
    ),
    "partial labels in groups": Listed(
        """dim G
        input g[N] : G
        param w[K] : simplex
        param mu[K] : real
        param tau : positive
        latent u[s in G] ~ Normal(0, tau)
        observed y[i in N] ~ Normal(mu[z[i]] + u[g[i]], 1)
        """
        + KNOWN,
        {"w": SHARES, "mu": MEANS, "tau": 0.5},
        lambda **params: list(_shifted(**params)),
        {"y": Y, "g": GROUP},
    ),
}
