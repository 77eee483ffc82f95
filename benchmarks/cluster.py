"""What a cluster adds to an iteration, and the size at which it pays: `python benchmarks/cluster.py`.

Partitions of 100 rows hold next to no arithmetic, so an iteration over them is all overhead. A line through the times
for several numbers of partitions gives the cost of a pass and of each partition in it.
"""

import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from out_of_core import MODEL

import symem

INIT = {"w": [0.25] * 4, "mu": [1, 3, 9, 11], "sigma": [2] * 4}
PARTITIONS = (2, 16, 64)


def mixture(rows: int) -> pd.DataFrame:
    return pd.DataFrame({"x": np.random.default_rng(0).normal(4 * (np.arange(rows) % 4))})


def seconds_an_iteration(data: Any, **options: Any) -> float:
    """The median, which leaves out reading and compiling."""
    ticks: list[float] = []
    plain = {"init": INIT, "max_iter": 30, "tol": 0, "accelerate": "none", "backend": "native", "identify": False}
    symem.parse(MODEL).fit(data, progress=lambda _: ticks.append(time.perf_counter()), **plain, **options)
    return float(np.median(np.diff(ticks)))


def on_partitions(client: Client, count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            mixture(100).to_parquet(Path(folder, f"{number}.parquet"))
        return seconds_an_iteration(folder, scheduler=client)


def main() -> None:
    row = seconds_an_iteration(mixture(2_000_000), threads=1) / 2_000_000
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **quiet) as cluster, Client(cluster) as client:
        times = [on_partitions(client, count) for count in PARTITIONS]
    each, fixed = np.polyfit(PARTITIONS, times, 1, w=1 / np.array(times))
    print("iterations:", ", ".join(f"{n} partitions {t * 1e3:.1f} ms" for n, t in zip(PARTITIONS, times, strict=True)))
    print(f"a, for a pass              {fixed * 1e3:.1f} ms")
    print(f"b, for each partition      {each * 1e3:.2f} ms")
    print(f"c, for a row on one core   {row * 1e9:.1f} ns")
    for cores in (8, 32):
        print(f"{cores} cores beat 2 from      {(fixed + each * cores) / (row * (1 / 2 - 1 / cores)):,.0f} rows")


if __name__ == "__main__":
    main()
