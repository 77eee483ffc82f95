"""What `--stderr` adds to a default fit, as a share of that fit's time. Both are timed once everything is compiled."""

import argparse
import statistics
import time
import warnings

import workloads

import symem

WORKLOADS = {
    "normal mixture": (workloads.normal_mixture, 1_000_000),
    "diagonal mixture": (workloads.diagonal_mixture, 200_000),
    "full mixture": (workloads.full_mixture, 200_000),
    "latent classes": (workloads.latent_classes, 200_000),
    "hidden Markov": (workloads.hidden_markov, 1_000_000),
    "regressions": (workloads.regressions, 200_000),
    "factor analysis": (workloads.factor_analysis, 100_000),
    "random slopes": (workloads.random_slopes, 10_000),
}


def timed(model, data, **options):
    began = time.perf_counter()
    fit = model.fit(data, seed=0, **options)
    return time.perf_counter() - began, fit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each workload's rows to use")
    scale = parser.parse_args().scale
    warnings.simplefilter("ignore", symem.SymemWarning)
    print("| workload | parameters | fit (s) | errors (s) | errors / fit |\n| --- | --- | --- | --- | --- |")
    for name, (make, size) in WORKLOADS.items():
        workload = make(round(size * scale))
        model = symem.parse(workload.source)
        fit = timed(model, workload.data, stderr=True)[1]
        rounds = [[timed(model, workload.data, stderr=stderr)[0] for stderr in (False, True)] for _ in range(3)]
        alone, both = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {fit.n_params} | {alone:.2f} | {both - alone:.2f} | {both / alone - 1:.2f} |", flush=True)


if __name__ == "__main__":
    main()
