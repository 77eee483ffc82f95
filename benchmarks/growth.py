"""Models whose cost could outgrow the job, each at its usual size and at ten times that.

`python benchmarks/growth.py [CASE ...]` prints the table. Every line is one cold run in a process of its own, timed
from the model's text with the imports done. Memory is that process's peak, of which the imports are about 120 MB.
"""

import os
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import peers
import workloads

import symem

RNG = np.random.default_rng(0)


def fit_seconds(source, data, **options):
    seconds, _ = peers.timed(lambda: symem.parse(source).fit(data, **options))
    return f"{seconds:.2f} s"


def levels(family, count):
    """An intercept for each level, with five rows, and one slope."""
    g, x = np.repeat(np.arange(count), 5), RNG.normal(size=5 * count)
    line = 2 + (RNG.normal(size=count)[g] + x) / 2
    source = "dim N, G\ninput g[N] : G\ninput x[N] : real\nparam a[G], b : real\n"
    if family == "normal":
        source += "param s : positive\nobserved y[i in N] ~ Normal(a[g[i]] + b * x[i], s)"
        return fit_seconds(source, {"g": g, "x": x, "y": RNG.normal(line)})
    source += "observed y[i in N] ~ Poisson(exp(a[g[i]] + b * x[i]))"
    return fit_seconds(source, {"g": g, "x": x, "y": RNG.poisson(np.exp(line))})


def missing_cells(backend, rows):
    """An iteration of W3 with a tenth of its cells missing, against the complete one."""

    def iteration(work):
        return (peers.ours(backend, work, 17)[0] - peers.ours(backend, work, 2)[0]) / 15

    complete = workloads.full_mixture(rows)
    works = complete, dict(workloads.variants(complete))["10% missing"]
    # They take turns, and the first round compiles.
    twin, gapped = np.median([[iteration(work) for work in works] for _ in range(6)][1:], axis=0)
    return f"{1000 * gapped:.0f} ms an iteration, {gapped / twin:.1f}× the complete twin"


def statements(count):
    """Two classes and 300 rows, with a statement and a parameter for each item."""
    z = RNG.integers(0, 2, 300)
    source = "dim N\n" + workloads.CLASSES.format(k=2)
    source += "".join(
        f"param p{j}[K] : probability\nobserved y{j}[i in N] ~ Bernoulli(p{j}[z[i]])\n" for j in range(count)
    )
    return fit_seconds(source, {f"y{j}": 1 * (RNG.random(300) < 0.2 + 0.6 * z) for j in range(count)})


def summed_latents(count):
    """Bernoulli latents that are added up in the mean of 100 rows."""
    source = "dim N\nparam q : probability\nparam b : real\n"
    source += "".join(f"latent z{j}[i in N] ~ Bernoulli(q)\n" for j in range(count))
    source += f"observed y[i in N] ~ Normal(b * ({' + '.join(f'z{j}[i]' for j in range(count))}), 1)"

    def attempt():
        try:
            symem.parse(source).fit({"y": RNG.normal(4 * RNG.binomial(count, 0.4, 100))})
        except symem.ModelError:
            return ", refused"
        return ""

    seconds, outcome = peers.timed(attempt)
    return f"{seconds:.2f} s{outcome}"


def many_states(rows):
    """Twenty iterations from one default start of an HMM with 200 states, which share a variance."""
    work = workloads.hidden_markov(rows, 200)
    source = work.source.replace("sigma[K]", "sigma").replace("sigma[z[t]]", "sigma")
    return fit_seconds(source, work.data, starts=1, max_iter=20)


def censored_gammas(rows):
    """Two components, with standard errors. About a quarter of the rows are censored."""
    times = np.where(RNG.random(rows) < 0.4, RNG.gamma(3, 1 / 2, rows), RNG.gamma(12, 1 / 1.5, rows))
    ends = RNG.uniform(2, 16, rows)
    source = "dim N\ninput alive[N] : count\nparam a[K], b[K] : positive\n" + workloads.CLASSES.format(k=2)
    source += "observed t[i in N] ~ Gamma(a[z[i]], b[z[i]]) censored right if alive[i] == 1"
    return fit_seconds(source, {"t": np.minimum(times, ends), "alive": 1 * (times > ends)}, stderr=True)


def compiled(declarations, common, columns):
    """`compile` of a normal whose covariance is a common part plus a diagonal."""
    source = f"dim N\ndim D = {columns}\n{declarations}\nparam v[D] : positive\n"
    source += f"let S[d in D, e in D] = {common} + (v[d] if d == e else 0)\n"
    source += "observed y[i in N, D] ~ MultivariateNormal(0, S)"
    return f"{peers.timed(lambda: symem.parse(source).compile())[0]:.2f} s"


_FACTORS = "dim Q = 2\nparam L[D, Q] : real\nparam P[Q, Q] : covariance"
# For each case: what it runs, what its size counts, and the sizes.
CASES = {
    "levels_normal": (partial(levels, "normal"), "levels", (3_000, 30_000, 100_000)),
    "levels_poisson": (partial(levels, "poisson"), "levels", (3_000, 30_000, 100_000)),
    "missing_numpy": (partial(missing_cells, "numpy"), "rows", (10_000, 100_000)),
    "missing_native": (partial(missing_cells, "native"), "rows", (10_000, 100_000)),
    "statements": (statements, "statements", (5, 50)),
    "summed_latents": (summed_latents, "latents", (8, 11, 21)),  # 11 have eight times the joint states
    "many_states": (many_states, "rows", (1_000, 10_000)),
    "censored_gammas": (censored_gammas, "rows", (100, 1_000)),
    "compile_one_factor": (partial(compiled, "param l[D] : real", "l[d] * l[e]"), "columns", (10, 100)),
    "compile_correlated_factors": (partial(compiled, _FACTORS, "L[d] @ P @ L[e]"), "columns", (10, 100)),
}


def measured(name, size):
    warnings.simplefilter("ignore")
    symem.parse("dim N\nparam m : real\nobserved x[i in N] ~ Normal(m, 1)").fit({"x": [1.0, 2.0]}, backend="native")
    result = CASES[name][0](size)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{result} | {peak / 1e6:.0f} MB"


def main(names):
    os.environ["SYMEM_CACHE"] = "off"
    print("| case | size | time | peak memory |\n| --- | --- | --- | --- |", flush=True)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in names or CASES:
            _, unit, sizes = CASES[name]
            for size in sizes:
                print(f"| {name} | {size:,} {unit} | {pool.submit(measured, name, size).result()} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
