"""Whole default fits of linear mixed models, against lme4's lmer on the same table, in one run.

`python benchmarks/mixed_models.py [--scale 0.1] [crossed nested]`. Each side is timed from a table in memory to its
estimates, on one thread, so symem's time includes deriving and compiling. It needs R with lme4.
"""

import argparse
import resource
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import symem

LMER = """
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(lme4))
table <- read.csv(arguments[1])
seconds <- system.time(fit <- lmer(as.formula(arguments[2]), table, REML = FALSE))[["elapsed"]]
cat(format(c(seconds, as.numeric(logLik(fit))), digits = 17))
"""


@dataclass
class Design:
    source: str
    formula: str
    data: dict


def crossed(rng, scale):
    """Students who rate lecturers, some far more often than others."""
    rows, sizes = int(70_000 * scale), (int(3000 * scale), int(1000 * scale))
    student, lecturer = (rng.choice(n, rows, p=rng.dirichlet(np.full(n, 3.0))) for n in sizes)
    x = rng.normal(size=rows)
    y = 3 + 0.2 * x + rng.normal(0, 0.35, sizes[0])[student] + rng.normal(0, 0.5, sizes[1])[lecturer]
    source = """
    dim N, Student, Lecturer
    input student[N] : Student, lecturer[N] : Lecturer, x[N] : real
    param a, b : real
    param sd_student, sd_lecturer, sigma : positive
    latent u[s in Student] ~ Normal(0, sd_student)
    latent v[l in Lecturer] ~ Normal(0, sd_lecturer)
    observed y[i in N] ~ Normal(a + b * x[i] + u[student[i]] + v[lecturer[i]], sigma)
    """
    data = {"student": student, "lecturer": lecturer, "x": x, "y": y + rng.normal(0, 1.2, rows)}
    return Design(source, "y ~ x + (1 | student) + (1 | lecturer)", data)


def nested(rng, scale):
    """Six visits for each of 20 pupils in each of 60 schools, with a line for each pupil and each school."""
    rows = np.arange(120 * max(int(60 * scale), 6))
    pupil, school, x = rows // 6, rows // 120, rows % 6 - 2.5 + rng.normal(0, 0.2, len(rows))
    own = rng.multivariate_normal([0, 0], [[1, 0.2], [0.2, 0.3]], pupil[-1] + 1)[pupil]
    lines = [10, 1] + own + rng.multivariate_normal([0, 0], [[0.5, -0.1], [-0.1, 0.2]], school[-1] + 1)[school]
    source = """
    dim N, Pupil, School
    dim E = 2
    input pupil[N] : Pupil, school[Pupil] : School, x[N] : real
    param beta[E] : real
    param G[E, E], H[E, E] : covariance
    param sigma : positive
    latent u[p in Pupil, E] ~ MultivariateNormal([0, 0], G)
    latent v[s in School, E] ~ MultivariateNormal([0, 0], H)
    observed y[i in N] ~ Normal((beta + u[pupil[i]] + v[school[pupil[i]]]) @ [1, x[i]], sigma)
    """
    data = {"pupil": pupil, "school": school, "x": x, "y": lines[:, 0] + lines[:, 1] * x + rng.normal(size=len(x))}
    return Design(source, "y ~ x + (x | pupil) + (x | school)", data)


DESIGNS = {"crossed": crossed, "nested": nested}


def ours(design):
    began = time.perf_counter()
    with threadpool_limits(1):
        fit = symem.parse(design.source).fit(design.data, threads=1)
    return time.perf_counter() - began, fit.loglik


def lmer(design):
    with tempfile.TemporaryDirectory() as folder:
        path, header = Path(folder) / "table.csv", ",".join(design.data)
        np.savetxt(path, np.column_stack([*design.data.values()]), "%.17g", ",", header=header, comments="")
        command = ["Rscript", "-e", LMER.strip().replace("\n", "; "), str(path), design.formula]
        seconds, loglik = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    return float(seconds), float(loglik)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="|".join(DESIGNS))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| design | rows | lmer | symem | ratio | log-likelihood gained | peak memory so far |\n|" + " --- |" * 7)
    for name in options.designs or DESIGNS:
        design = DESIGNS[name](np.random.default_rng(0), options.scale)
        rounds = [(ours(design), lmer(design)) for _ in range(options.rounds)]
        mine, theirs = (statistics.median(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
        gained, memory = rounds[0][0][1] - rounds[0][1][1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        cells = [f"{len(design.data['y']):,}", f"{theirs:.3g} s", f"{mine:.3g} s", f"{theirs / mine:.1f}×"]
        print(f"| {name} | {' | '.join(cells)} | {gained:+.2g} | {memory:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
