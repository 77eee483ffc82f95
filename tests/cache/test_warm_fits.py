"""A fit from the cache, wholly or in part, has the same bits as one without it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import symem
from symem.backends.native import jit

FAITHFUL = Path(__file__).parents[2] / "examples" / "old_faithful"
COUNTS = """dim T
dim K = 2
param start[K], A[K, K] : simplex
param rate[K] : positive
latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])
observed y[t in T] ~ Poisson(rate[z[t]])
"""


def test_a_warm_command_imports_no_algebra(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMEM_CACHE", str(tmp_path))
    model, data = str(FAITHFUL / "model.em"), str(FAITHFUL / "data.csv")
    cold = symem.load(model).fit(data, bind={"x": "waiting"}, order_by="mu")
    words = ["fit", model, data, "--bind", "x=waiting", "--order-by", "mu", "-o", str(tmp_path / "fit.json")]
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "symem", *words],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads((tmp_path / "fit.json").read_text()) == json.loads(cold.to_json())
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"sympy", "lark", "scipy.special", "pyarrow", "llvmlite"}


def test_passes_and_kernels_from_different_runs_fit_together(tmp_path, monkeypatch):
    data = {"y": np.random.default_rng(0).poisson(np.repeat([2, 987_654, 2], 20))}
    monkeypatch.setenv("SYMEM_CACHE", str(tmp_path))

    def fitted():
        return symem.parse(COUNTS).fit(data, backend="native", starts=2).to_dict()

    cold = fitted()
    assert not any(b"987654" in path.read_bytes() for path in tmp_path.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(jit, "_optimise", None)  # so nothing can be compiled
        assert fitted() == cold
    for path in sorted(tmp_path.iterdir())[::2]:
        path.write_bytes(path.read_bytes()[:-9])
    assert fitted() == cold
