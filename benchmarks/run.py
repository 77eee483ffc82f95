"""symem against its peers.

`python benchmarks/run.py [SECTION or WORKLOAD ...]` prints the tables of docs/performance.md. By default the sections
are whole, iterations and footprint, which take about five minutes. The others are variants and growth.
"""

import logging
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from multiprocessing import get_context

import footprint
import peers
import workloads
from threadpoolctl import threadpool_info, threadpool_limits

ROUNDS = 3
PAUSE = 0.25  # seconds before a whole fit, in which the last contestant's idle threads stop spinning
SLOW = 5  # seconds, beyond which a contestant runs only once
MISSING = (ImportError, FileNotFoundError, subprocess.CalledProcessError)  # of a peer that is not installed
BACKENDS = ("numpy", "native")
# For each: its workload, its peers with the two iteration counts that they are timed at, and symem's own counts.
PER_ITERATION = {
    "W1": (workloads.normal_mixture, {"pomegranate": (2, 10), "mclust": (2, 10), "scikit_learn": (2, 6)}, (5, 30)),
    "W2": (workloads.diagonal_mixture, {"scikit_learn": (2, 10)}, (5, 30)),
    "W3": (workloads.full_mixture, {"scikit_learn": (1, 4)}, (4, 14)),
    "W4": (workloads.latent_classes, {"stepmix": (2, 10)}, (10, 60)),
    "W5": (workloads.hidden_markov, {"hmmlearn": (2, 6)}, (4, 12)),
    "W6": (workloads.regressions, {"flexmix": (2, 8)}, (8, 68)),
    "W7": (workloads.many_starts, {"mclust_starts": (25, 75)}, (25, 225)),
    "annotators": (workloads.annotators, {"dawid_skene_by_hand": (2, 12)}, (6, 30)),
    "state_space": (partial(workloads.state_space, rows=10_000), {"pykalman": (0, 1)}, (10, 60)),
}
WHOLE_FITS = {
    **{
        name: (PER_ITERATION[name][0], [p for p in PER_ITERATION[name][1] if p != "pomegranate"])
        for name in ("W1", "W2", "W3", "W4", "W5", "W6")
    },
    "trend": (workloads.local_linear_trend, ["statsmodels_trend"]),
    "factors": (workloads.factor_analysis, ["scikit_learn_factors"]),
    "mixed": (workloads.random_slopes, ["statsmodels"]),
}


def per_iteration(contestant, work, counts):
    """Seconds for one iteration, with the set-up removed by differencing; and the log-likelihood at each count."""
    runs = {n: contestant(work, n) if n else (0.0, None) for n in counts}
    (few, _), (many, _) = runs.values()
    return (many - few) / (counts[1] - counts[0]), {n: loglik for n, (_, loglik) in runs.items()}


def limited(threads, contestant, *arguments):
    with threadpool_limits(threads):
        return contestant(*arguments)


def interleaved(entries):
    """The median time of each (contestant, workload, counts), over rounds in which each takes its turn.

    After the first round, a peer that is far behind the fastest peer is dropped.
    """
    times, logliks = {name: [] for name in entries}, {}
    for _ in range(ROUNDS):
        fastest = min((own[0] for name, own in times.items() if own and isinstance(name, tuple)), default=0)
        for name, entry in entries.items():
            if not times[name] or times[name][0] < (min(1.3 * fastest, 1) if isinstance(name, tuple) else SLOW):
                seconds, logliks[name] = per_iteration(*entry)
                times[name].append(seconds)
    return {name: statistics.median(seconds) for name, seconds in times.items()}, logliks


def our_entries(work, counts, label=""):
    for backend in BACKENDS:
        peers.ours(backend, work, 1)
    return {label + backend: (partial(peers.ours, backend), work, counts) for backend in BACKENDS}


def is_there(peer, work):
    try:
        getattr(peers, peer)(work, 1)
    except MISSING as error:
        print(f"{peer} is left out: {error}", file=sys.stderr)
        return False
    return True


def iteration_row(name):
    make, rivals, counts = PER_ITERATION[name]
    work = make()
    entries = our_entries(work, counts)
    for peer in (peer for peer in rivals if is_there(peer, work if name in ("W7", "annotators") else make(rows=500))):
        single = peer.startswith(("mclust", "flexmix", "dawid", "pykalman"))
        for threads in {1} if single else {1, os.cpu_count()}:
            entries[peer, threads] = (partial(limited, threads, getattr(peers, peer)), work, rivals[peer])
    times, logliks = interleaved(entries)
    best = min((key for key in times if key not in BACKENDS), key=times.get, default=None)
    if best is None:
        return [name, "none is installed", *(f"{1000 * times[backend]:.3g} ms" for backend in BACKENDS), ""]
    last = rivals[best[0]][1]
    gap = abs(peers.ours("numpy", work, last)[1] / logliks[best][last] - 1)
    cells = [f"{1000 * times[backend]:.3g} ms, {times[best] / times[backend]:.1f}×" for backend in BACKENDS]
    return [name, f"{best[0]} {1000 * times[best]:.4g} ms", *cells, f"{gap:.0e}"]


def variant_rows(name):
    make, _, counts = PER_ITERATION[name]
    work = make()
    for label, twin in workloads.variants(work):
        # Each row's own missing cells need their own conditional covariance, so that variant has fewer rows.
        unlike = label == "10% missing" and "MultivariateNormal" in work.source
        plain, twin = (make(10_000), dict(workloads.variants(make(10_000)))[label]) if unlike else (work, twin)
        short = (2, 2 + (counts[1] - counts[0]) // 2)
        times, _ = interleaved(our_entries(plain, short) | our_entries(twin, short, "twin "))
        yield [name, label, *(f"{times['twin ' + backend] / times[backend]:.2f}" for backend in BACKENDS)]


def cold_fit(name):
    """The first fit of a new process, with its imports done and nothing in the cache."""
    warnings.simplefilter("ignore")
    peers.import_everything()
    return peers.ours("auto", WHOLE_FITS[name][0](), 0)[0]


def whole_rows(name):
    make, rivals = WHOLE_FITS[name]
    with tempfile.TemporaryDirectory() as folder, footprint.cache_in(folder):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            cold = process.submit(cold_fit, name).result()
        work, contestants = make(), {"symem": partial(peers.ours, "auto")}
        contestants |= {peer: getattr(peers, peer) for peer in rivals}
        runs = {key: [] for key in contestants}
        for _ in range(ROUNDS):
            for key, contestant in list(contestants.items()):
                time.sleep(PAUSE)
                try:
                    runs[key] += [contestant(work, 0)] if not runs[key] or runs[key][0][0] < SLOW else []
                except MISSING as error:
                    print(f"{key} is left out: {error}", file=sys.stderr)
                    del contestants[key], runs[key]
    (ours, best), *others = ((statistics.median(t for t, _ in own), own[0][1]) for own in runs.values())
    for peer, (theirs, loglik) in zip(list(runs)[1:], others, strict=True):
        times = [f"{seconds:.3g} s, {theirs / seconds:.2f}×" for seconds in (ours, cold)]
        yield [name, f"{peer} {theirs:.3g} s", *times, f"{loglik:.3f}", f"{best:.3f}"]


def table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def describe_machine():
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    print("BLAS:", {library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"})
    for package in (
        "numpy",
        "llvmlite",
        "scikit-learn",
        "pomegranate",
        "stepmix",
        "hmmlearn",
        "statsmodels",
        "pykalman",
    ):
        try:
            print(package, version(package), end="; ")
        except PackageNotFoundError:
            continue
    print()


def main(words):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sections = {"iterations", "variants", "whole", "growth", "footprint"}
    names = set(words) - sections
    sections = sections & set(words) or {"whole", "iterations", *([] if names else ["footprint"])}

    def chosen(among):
        return [name for name in among if not names or name in names]

    describe_machine()
    peers.import_everything()
    if "whole" in sections:
        header = ["workload", "peer", "symem", "symem, cold", "the peer's log-likelihood", "symem's"]
        table("A whole default fit", header, (row for name in chosen(WHOLE_FITS) for row in whole_rows(name)))
    if "iterations" in sections:
        header = ["workload", "fastest peer", "numpy", "native", "relative gap in log-likelihood"]
        table("One plain EM iteration", header, map(iteration_row, chosen(PER_ITERATION)))
    if "variants" in sections:
        rows = (row for name in chosen(list(PER_ITERATION)[:6]) for row in variant_rows(name))
        table("A variant's time, over its plain twin's", ["workload", "variant", *BACKENDS], rows)
    if "growth" in sections:
        header = ["workload", "change", "arithmetic", "numpy time", "native time", "memory", "derive and compile"]
        table("Growth", header, footprint.growth_rows())
    if "footprint" in sections:
        table("Start-up and memory", ["what", "measured"], footprint.footprint_rows())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, footprint.cache_in(scratch):
        main(sys.argv[1:])
