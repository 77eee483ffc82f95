"""Whole default fits of mixed models, against lme4's lmer and glmer on the same table, in one run.

`python benchmarks/mixed_models.py [--scale 0.1] [crossed nested verbagg]`. Each side is timed from a table in memory to
its estimates, with its defaults. symem's first fit starts from an empty cache, so it includes importing, deriving and
compiling. The others, like lme4's, are the median of the rounds after it. It needs R with lme4.
"""

import argparse
import csv
import os
import resource
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import symem

PEER = """
suppressMessages(library(lme4))
table <- read.csv("{path}")
seconds <- system.time(fit <- {call})[["elapsed"]]
cat(format(c(seconds, as.numeric(logLik(fit))), digits = 17))
"""


@dataclass
class Design:
    source: str
    call: str  # the same fit in R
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
    return Design(source, "lmer(y ~ x + (1 | student) + (1 | lecturer), table, REML = FALSE)", data)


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
    return Design(source, "lmer(y ~ x + (x | pupil) + (x | school), table, REML = FALSE)", data)


def verbagg(rng, scale):
    """Verbal aggression, from lme4 (De Boeck and Wilson, 2004): 316 persons by 24 items."""
    script = "suppressMessages(library(lme4)); write.csv(VerbAgg, row.names = FALSE)"
    rows = [row for row in csv.DictReader(r_output(script).splitlines()) if int(row["id"]) <= max(316 * scale, 30)]
    source = """
    dim N, Person, Item
    input person[N] : Person, item[N] : Item
    input anger[N] : real, male[N] : real, scold[N] : real, shout[N] : real, self[N] : real
    param a, b, c, d, e, f : real
    param sd_person, sd_item : positive
    latent u[p in Person] ~ Normal(0, sd_person)
    latent v[j in Item] ~ Normal(0, sd_item)
    let fixed[i in N] = a + b * anger[i] + c * male[i] + d * scold[i] + e * shout[i] + f * self[i]
    observed y[i in N] ~ Bernoulli(logistic(fixed[i] + u[person[i]] + v[item[i]]))
    """
    table = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    flags = {"male": ("Gender", "M"), "self": ("situ", "self"), "y": ("r2", "Y")}
    flags |= {kind: ("btype", kind) for kind in ("scold", "shout")}
    data = {name: 1 * (table[column] == level) for name, (column, level) in flags.items()}
    data |= {"person": table["id"].astype(int), "item": np.unique(table["item"], return_inverse=True)[1]}
    formula = "y ~ anger + male + scold + shout + self + (1 | person) + (1 | item)"
    return Design(source, f"glmer({formula}, table, binomial)", data | {"anger": table["Anger"].astype(float)})


DESIGNS = {"crossed": crossed, "nested": nested, "verbagg": verbagg}


def r_output(script):
    return subprocess.run(["Rscript", "-e", script], check=True, capture_output=True, text=True).stdout


def ours(design):
    began = time.perf_counter()
    fit = symem.parse(design.source).fit(design.data)
    return time.perf_counter() - began, fit.loglik


def lme4(design, folder):
    path, header = Path(folder) / "table.csv", ",".join(design.data)
    np.savetxt(path, np.column_stack([*design.data.values()]), "%.17g", ",", header=header, comments="")
    seconds, loglik = r_output(PEER.strip().replace("\n", "; ").format(path=path, call=design.call)).split()
    return float(seconds), float(loglik)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="|".join(DESIGNS))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| design | rows | lme4 | symem | ratio | symem's first fit | objective gained | peak memory so far |")
    print("|" + " --- |" * 8)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYMEM_CACHE"] = folder
        for name in options.designs or DESIGNS:
            design = DESIGNS[name](np.random.default_rng(0), options.scale)
            first, loglik = ours(design)
            rounds = [(ours(design), lme4(design, folder)) for _ in range(options.rounds)]
            mine, theirs = (statistics.median(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
            gained, memory = loglik - rounds[0][1][1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            cells = [f"{len(design.data['y']):,}", f"{theirs:.3g} s", f"{mine:.3g} s", f"{theirs / mine:.1f}×"]
            print(f"| {name} | {' | '.join(cells)} | {first:.3g} s | {gained:+.2g} | {memory:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
