"""The classic EM algorithms at full size: an iteration against hand-written numpy, and the peak memory.

Each peer also computes the log-likelihood, as a stopping rule needs, and must reach the same parameters.
"""

import argparse
import resource
import statistics
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from time import perf_counter as clock

import numpy as np

import symem


@dataclass
class Classic:
    """`step` is one iteration by hand: from the parameters, as keywords, to the log-likelihood and the next ones."""

    source: str
    data: dict
    init: dict
    step: Callable


def bradley_terry(rng, scale):
    teams, games = int(2000 * scale**0.5), int(500_000 * scale)
    truth, home = rng.lognormal(size=teams), rng.integers(teams, size=games)
    away = (home + rng.integers(1, teams, size=games)) % teams
    won = rng.random(games) < truth[home] / (truth[home] + truth[away])
    wins = np.bincount(np.where(won, home, away), minlength=teams)

    def step(skill):
        both = skill[home] + skill[away]
        loglik, rate = wins @ np.log(skill) - np.log(both).sum(), 1 / both
        new = wins / (np.bincount(home, rate, teams) + np.bincount(away, rate, teams))
        new[0] = 1
        return loglik, {"skill": new}

    source = """
    dim N, Team
    input home[N], away[N] : Team
    param skill[Team] : positive
    fix skill[0] = 1
    observed won[i in N] ~ Bernoulli(skill[home[i]] / (skill[home[i]] + skill[away[i]]))
    """
    return Classic(source, {"home": home, "away": away, "won": won.astype(float)}, {"skill": np.ones(teams)}, step)


def kl_nmf(rng, scale):
    size, rank = int(1000 * scale**0.5), 10
    counts = rng.poisson(rng.gamma(1, 1, (size, rank)) @ rng.gamma(1, 1, (rank, size))).astype(float)

    def step(W, H):
        mean = W @ H
        loglik = np.vdot(counts, np.log(mean)) - W.sum(axis=0) @ H.sum(axis=1)
        W = W * ((counts / mean) @ H.T) / H.sum(axis=1)
        return loglik, {"W": W, "H": H * (W.T @ (counts / (W @ H))) / W.sum(axis=0)[:, None]}

    source = f"""
    dim N, Row, J
    dim K = {rank}
    input row[N] : Row
    param W[Row, K], H[K, J] : positive
    observed y[i in N, J] ~ Poisson(W[row[i]] @ H)
    """
    init = {"W": rng.uniform(0.5, 1.5, (size, rank)), "H": rng.uniform(0.5, 1.5, (rank, size))}
    return Classic(source, {"row": np.arange(size), "y": counts}, init, step)


def isoforms(rng, scale):
    """Each read fits its own isoform and some of that gene's others. A few lie in repeats, and fit hundreds."""
    count, reads = int(20_000 * scale), int(300_000 * scale)
    origin = rng.permutation(
        np.append(np.arange(count), rng.choice(count, reads - count, p=rng.dirichlet([1] * count)))
    )
    lengths = np.where(rng.random(reads) < 1e-3, rng.integers(20, min(300, count), reads), rng.geometric(0.35, reads))
    starts = np.cumsum(lengths) - lengths
    first = origin - rng.integers(lengths)
    hits = (np.repeat(first - starts, lengths) + np.arange(lengths.sum())) % count

    def step(abundance):
        odds = abundance[hits]
        sums = np.add.reduceat(odds, starts)
        counts = np.bincount(hits, odds / np.repeat(sums, lengths), count)
        return np.log(sums).sum(), {"abundance": counts / reads}

    source = """
    dim N, Isoform
    dim Hit per N
    input fits[N, Hit] : Isoform
    param abundance[Isoform] : simplex
    latent source[i in N] ~ Categorical(abundance)
    known source[i] in fits[i] for i in N
    """
    return Classic(source, {"fits": _as_cells(hits, starts)}, {"abundance": np.full(count, 1 / count)}, step)


def ibm_model_1(rng, scale):
    """5,000 words, half in each language. A row is one French word, beside its English sentence."""
    words, pairs = int(2500 * scale**0.5), int(10_000 * scale)
    sizes, usage = rng.integers(5, 30, pairs), 1 / np.arange(1, words + 1)
    english = rng.permutation(
        np.append(np.arange(words), rng.choice(words, sizes.sum() - words, p=usage / usage.sum()))
    )
    french = rng.permutation(words)[english]
    begins, lengths = np.cumsum(sizes) - sizes, np.repeat(sizes, sizes)
    starts = np.cumsum(lengths) - lengths

    @cache  # the peer's own, so it is made after symem's memory has been read
    def table_cells():
        places = np.repeat(np.repeat(begins, sizes) - starts, lengths) + np.arange(lengths.sum())
        return english[places] * words + np.repeat(french, lengths)

    def step(t):
        odds = t.ravel()[cells := table_cells()]
        sums = np.add.reduceat(odds, starts)
        counts = np.bincount(cells, odds / np.repeat(sums, lengths), words**2).reshape(words, words)
        return np.log(sums / lengths).sum(), {"t": counts / counts.sum(axis=1, keepdims=True)}

    source = """
    dim N, English, French
    dim Place per N
    input sentence[N, Place] : English
    param t[English, French] : simplex
    let even[j in Place] = 1 / Place
    latent link[i in N] ~ Categorical(even)
    observed word[i in N] ~ Categorical(t[sentence[i, link[i]]])
    """
    data = {"sentence": np.repeat(_as_cells(english, begins), sizes), "word": french}
    return Classic(source, data, {"t": np.full((words, words), 1 / words)}, step)


def _as_cells(items, starts):
    return np.array([" ".join(map(str, row.tolist())) for row in np.split(items, starts[1:])], dtype=object)


CLASSICS = {make.__name__: make for make in (bradley_terry, kl_nmf, isoforms, ibm_model_1)}
ITERATIONS = 20


def by_hand(work):
    """The seconds of each iteration, and where the iterations end."""
    params, stamps = work.init, [clock()]
    for _ in range(ITERATIONS):
        params = work.step(**params)[1]
        stamps.append(clock())
    return list(np.diff(stamps)), params


def derived(model, work, backend):
    """The same, from a fit's reports of progress, which leaves out the set-up."""
    options = {"init": work.init, "tol": 0, "accelerate": "none", "identify": False, "backend": backend}
    stamps = {}
    fit = model.fit(
        work.data, max_iter=ITERATIONS, progress=lambda state: stamps.setdefault(state.iteration, clock()), **options
    )
    return list(np.diff(list(stamps.values())) / np.diff(list(stamps))), fit.params


def default_fit(model, work):
    started, fit = clock(), model.fit(work.data)
    return f"{clock() - started:.1f} s" + ", not converged" * (not fit.converged)


def measured(name, backend, args):
    """The speed against the peer's, and the peak memory. It runs in a process of its own, which also holds the data."""
    warnings.simplefilter("ignore", symem.SymemWarning)
    work = CLASSICS[name](np.random.default_rng(0), args.scale)
    model, ours, theirs, peak = symem.parse(work.source), [], [], None
    for _ in range(args.repeats):
        seconds, params = derived(model, work, backend)
        peak = peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        hand, expected = by_hand(work)
        ours, theirs = ours + seconds, theirs + hand
        for param, value in expected.items():
            np.testing.assert_allclose(params[param], value, rtol=1e-6, atol=1e-12, err_msg=f"{name}, {backend}")
    whole = f", default fit {default_fit(model, work)}" if args.fit and backend == "auto" else ""
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    return f"{ours * 1e3:.3g} ms, {theirs / ours:.1f}×, {peak / 1e6:.0f} MB{whole}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CLASSICS)}; all by default")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full size of the data")
    parser.add_argument("--repeats", type=int, default=1, help="rounds of 20 iterations, of which the median counts")
    parser.add_argument("--fit", action="store_true", help="also time a whole default fit, which takes minutes")
    args = parser.parse_args()
    heads = ["model", "the default back end", "numpy"]
    print(f"| {' | '.join(heads)} |\n" + "| --- " * len(heads) + "|", flush=True)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in args.names or CLASSICS:
            cells = [pool.submit(measured, name, backend, args).result() for backend in ("auto", "numpy")]
            print(f"| {' | '.join([name.replace('_', ' '), *cells])} |", flush=True)


if __name__ == "__main__":
    main()
