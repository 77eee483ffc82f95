"""Peak memory and time of a streamed fit: `python benchmarks/out_of_core.py [ROWS]`, 1e8 by default.

It writes a mixture of four normals to a temporary Parquet file, runs `symem fit --stream` on it for a few iterations,
and deletes the file. It needs about 25 bytes of temporary disk for each row.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = """
dim N
dim K = 4
param w[K] : simplex
param mu[K] : real
param sigma[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])
"""
# In a process of its own, as a child inherits its parent's peak.
WRITE = """
import sys, numpy as np, pyarrow as pa, pyarrow.parquet as pq
rows, rng = int(sys.argv[2]), np.random.default_rng(0)
with pq.ParquetWriter(sys.argv[1], pa.schema({"x": pa.float64()})) as writer:
    for start in range(0, rows, 1 << 17):
        writer.write_table(pa.table({"x": rng.normal(4 * (np.arange(start, min(start + (1 << 17), rows)) % 4))}))
"""
ITERATIONS = 5


def write_mixture(path: Path, rows: int) -> None:
    """Equal shares of normals with means 0, 4, 8 and 12, and sd 1."""
    subprocess.run([sys.executable, "-c", WRITE, str(path), str(rows)], check=True)


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, data, output = (Path(folder, name) for name in ("mixture.em", "data.parquet", "fit.json"))
        model.write_text(MODEL)
        write_mixture(data, rows)
        options = ["--stream", "--starts", "1", "--max-iter", str(ITERATIONS), "--tol", "0", "--accelerate", "none"]
        began = time.perf_counter()
        command = [sys.executable, "-m", "symem", "fit", str(model), str(data), "-o", str(output), *options]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds = time.perf_counter() - began
        if status:
            sys.exit("the fit failed")
        result, size = json.loads(output.read_text()), data.stat().st_size
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"rows         {result['dims']['N']:,} ({size / 1e6:.0f} MB of Parquet)")
    print(f"peak memory  {peak / 1e6:.0f} MB")
    print(f"time         {seconds:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU), {ITERATIONS} iterations")
    print(f"means        {', '.join(f'{mean:.4f}' for mean in sorted(result['params']['mu']))} (truth: 0, 4, 8, 12)")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 10**8)
