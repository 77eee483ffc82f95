"""Start-up time and memory, and how time and memory grow with the problem."""

import os
import statistics
import subprocess
import sys
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import peers
import workloads

import symem

EXAMPLES = Path(__file__).parent.parent / "examples"
# A workload, its sizes before and after, and the factor by which its arithmetic grows.
GROWTH = [
    (workloads.normal_mixture, {"rows": 400_000}, {"rows": 4_000_000}, 10),
    (workloads.normal_mixture, {"rows": 200_000, "k": 10}, {"rows": 200_000, "k": 100}, 10),
    (workloads.diagonal_mixture, {"rows": 50_000}, {"rows": 50_000, "columns": 160}, 10),
    (workloads.full_mixture, {"rows": 20_000, "columns": 20, "k": 4}, {"rows": 20_000, "columns": 200, "k": 4}, 100),
    (workloads.latent_classes, {"rows": 10_000, "columns": 200}, {"rows": 10_000, "columns": 2000}, 10),
    (workloads.hidden_markov, {"rows": 100_000}, {"rows": 1_000_000}, 10),
    (workloads.annotators, {"rows": 100_000, "raters": 100}, {"rows": 1_000_000, "raters": 1000}, 10),
    (workloads.many_statements, {"statements": 5}, {"statements": 50}, 10),
    (workloads.summed_latents, {"latents": 5}, {"latents": 8}, 8),
]


def iteration_seconds(backend, work):
    peers.ours(backend, work, 1)
    return statistics.median(
        (peers.ours(backend, work, 22)[0] - peers.ours(backend, work, 2)[0]) / 20 for _ in range(3)
    )


def cache_in(folder):
    """A context in which symem's cache is this folder, or "off"."""
    return patch.dict(os.environ, SYMEM_CACHE=folder)


@cache_in("off")
def preparation_seconds(work, backend):
    """What the first fit takes beyond the second: parsing, deriving, lowering and compiling."""
    peers.parsed.cache_clear()
    return peers.ours(backend, work, 1)[0] - peers.ours(backend, work, 1)[0]


def peak_megabytes(work, **options):
    """The most that a fit allocates, and the size of its data."""
    model = peers.parsed(work.source)
    tracemalloc.start()
    model.fit(work.data, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, sum(array.nbytes for array in work.data.values()) / 1e6


def growth_rows():
    for make, before, after, arithmetic in GROWTH:
        works = make(**before), make(**after)
        prepared = preparation_seconds(works[1], "native")
        times = [[iteration_seconds(backend, work) for work in works] for backend in ("numpy", "native")]
        memory = [peak_megabytes(work, init=work.init, max_iter=2, backend="native")[0] for work in works]
        change = ", ".join(f"{name} to {size:,}" for name, size in after.items() if before.get(name) != size)
        ratios = [f"{large / small:.1f}×" for small, large in (*times, memory)]
        yield [make.__name__.replace("_", " "), change, f"{arithmetic}×", *ratios, f"{prepared:.2f} s"]


def process_seconds(*words):
    def run():
        subprocess.run([sys.executable, "-m", "symem", *map(str, words)], check=True, capture_output=True)

    return statistics.median(peers.timed(run)[0] for _ in range(5))


def footprint_rows():
    faithful = next(EXAMPLES.glob("*faithful*"))
    yield ["`symem --help`", f"{process_seconds('--help'):.2f} s"]
    fit = ("fit", next(faithful.glob("*.em")), next(faithful.glob("*.csv")), "--bind", "x=waiting")
    yield ["`symem fit` on Old Faithful, whole process, warm", f"{process_seconds(*fit):.2f} s"]
    slowest = max(peers.timed(lambda p=path: symem.load(p).derive().latex())[0] for path in EXAMPLES.glob("*/*.em"))
    yield ["the slowest example to derive and print", f"{slowest:.2f} s"]
    names = [f"x{n}" for n in range(30)]
    wide = "dim N\nparam a : real\n" + "".join(f"input {x}[N] : real\nparam b{x} : real\n" for x in names)
    wide += f"param s : positive\nobserved y[i in N] ~ Normal(a + {' + '.join(f'b{x} * {x}[i]' for x in names)}, s)"
    yield [
        "a regression on 30 covariates, written out",
        f"{peers.timed(lambda: symem.parse(wide).derive().latex())[0]:.2f} s",
    ]
    small = [make(1000) for make in (workloads.normal_mixture, workloads.full_mixture, workloads.regressions)]
    extra = max(preparation_seconds(work, "native") - preparation_seconds(work, "numpy") for work in small)
    yield ["compiling a fit's kernels, slowest of W1, W3 and W6", f"{extra:.2f} s"]
    for name, work in (("W1 at N = 1e7", workloads.normal_mixture(10_000_000)), ("W2", workloads.diagonal_mixture())):
        peak, data = peak_megabytes(work, max_iter=3)
        yield [f"peak allocation of a fit from default starts, {name}", f"{peak:.0f} MB, on {data:.0f} MB of data"]
