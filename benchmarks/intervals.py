"""How often the 95% intervals of `--stderr` hold the truth, on data that numpy draws from four kinds of model."""

import argparse
import math

import numpy as np

import symem

MIXTURE = """
dim N
dim K = 2
param w[K] : simplex
param mu[K] : real
param sigma[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])
"""
CHAIN = """
dim T
dim K = 2
param A[K, K] : simplex
param rate[K] : positive
latent z[t in T] ~ Categorical([0.5, 0.5] if first(t) else A[z[t-1]])
observed y[t in T] ~ Poisson(rate[z[t]])
"""
INTERCEPTS = """
dim N, G
input g[N] : G
input x[N] : real
param a, b : real
param tau, sigma : positive
latent u[j in G] ~ Normal(0, tau)
observed y[i in N] ~ Normal(a + b * x[i] + u[g[i]], sigma)
"""
TOBIT = """
dim N
input x[N] : real
param a, b : real
param sigma : positive
observed y[i in N] ~ Normal(a + b * x[i], sigma) censored left if y[i] <= 0
"""


def mixture(rng, w, mu, sigma):
    z = rng.choice(2, 400, p=w)
    return {"x": rng.normal(np.take(mu, z), np.take(sigma, z))}


def chain(rng, A, rate):
    z = [rng.integers(2)]
    for chance in rng.random(399):
        z.append(int(chance < A[z[-1]][1]))
    return {"y": rng.poisson(np.take(rate, z))}


def intercepts(rng, a, b, tau, sigma):
    g, x = np.repeat(np.arange(60), 5), rng.normal(size=300)
    return {"g": g, "x": x, "y": rng.normal(a + b * x + rng.normal(0, tau, 60)[g], sigma)}


def tobit(rng, a, b, sigma):
    x = rng.normal(size=200)
    return {"x": x, "y": np.maximum(rng.normal(a + b * x, sigma), 0)}


# A model, what draws its data, the truth, and the parameter that orders its components.
STUDIES = {
    "normal mixture": (MIXTURE, mixture, {"w": [0.35, 0.65], "mu": [0, 4], "sigma": [1, 1.3]}, "mu"),
    "Poisson HMM": (CHAIN, chain, {"A": [[0.9, 0.1], [0.2, 0.8]], "rate": [2, 8]}, "rate"),
    "random intercepts": (INTERCEPTS, intercepts, {"a": 1, "b": 0.5, "tau": 1, "sigma": 1}, None),
    "censored regression": (TOBIT, tobit, {"a": 0.5, "b": 1, "sigma": 1}, None),
}


def study(text, draw, truth, order_by, count, rng):
    """For each entry: its name, the share of intervals that hold it, and its mean error over its estimates' sd."""
    model = symem.parse(text)
    options = {"starts": 2 if order_by else 1, "order_by": order_by, "stderr": True, "identify": False}
    fits = [model.fit(draw(rng, **truth), **options) for _ in range(count)]
    for name, value in truth.items():
        lower, upper = np.swapaxes([fit.intervals[name] for fit in fits], 0, 1)
        covered = ((lower <= value) & (value <= upper)).mean(axis=0)  # an absent interval is a miss
        errors, estimates = ([getattr(fit, key)[name] for fit in fits] for key in ("stderr", "params"))
        ratio = np.nanmean(errors, axis=0) / np.std(estimates, axis=0, ddof=1)
        for at in np.ndindex(covered.shape):
            yield f"{name}{list(at) or ''}", covered[at], ratio[at]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=400, help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| model | parameter | coverage | mean std. error / sd of estimates |\n| --- | --- | --- | --- |")
    for number, (title, design) in enumerate(STUDIES.items()):
        for name, covered, ratio in study(*design, options.datasets, np.random.default_rng([options.seed, number])):
            print(f"| {title} | `{name}` | {covered:.1%} | {ratio:.2f} |", flush=True)
    print(f"\nChance alone moves each coverage by about {math.sqrt(0.95 * 0.05 / options.datasets):.1%} (one sd).")


if __name__ == "__main__":
    main()
