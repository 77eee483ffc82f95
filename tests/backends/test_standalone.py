"""A compiled fitter runs with symem and sympy out of reach, and gives what symem gives."""

import ast
import builtins
import json
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import symem
from symem.backends.runtime_source import bound_names, scoped_nodes
from tests.fitting.zoo import ZOO

RUNNER = """
import importlib.util, json, pickle, sys
sys.modules.update(dict.fromkeys(["symem", "sympy", "lark", "llvmlite", "pyarrow", "threadpoolctl"]))
spec = importlib.util.spec_from_file_location("fitter", sys.argv[1])
fitter = importlib.util.module_from_spec(spec)
spec.loader.exec_module(fitter)
data, options = pickle.load(sys.stdin.buffer)
try:
    result = fitter.fit(data, **options)
except ValueError as error:
    result = {"refused": str(error)}
print(json.dumps(result, default=lambda array: array.tolist()))
"""
MIXTURE = """
dim N
dim K = 2
const sd = 2
param w[K] : simplex
param mu[K] : real
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sd)
"""


def run_compiled(model, tmp_path, data, **options):
    model.compile(tmp_path / "fitter.py")
    command = [sys.executable, "-I", "-c", RUNNER, str(tmp_path / "fitter.py")]
    done = subprocess.run(command, input=pickle.dumps((data, options)), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "name",
    [
        "scaled_covariance_with_gaps",
        "factors_and_labels",
        "rows_within_groups",
        "two_chains",
        "state_space",
        "frailty",
        "censored_by_survival",
        "two_dimensional_quadrature",
    ],
)
def test_same_steps(name, tmp_path):
    specimen = ZOO[name]
    model, data = symem.parse(specimen.source), specimen.data
    plain = {"init": specimen.params, "max_iter": 2, "tol": 0, "accelerate": "none"}
    labels = {"labels": {"z": data["label"]}} if "label" in data else {}
    result = run_compiled(model, tmp_path, data, **plain, **labels)
    assert result["trace"][0] == pytest.approx(specimen.loglik(specimen.params), rel=specimen.tolerance)
    for param, value in model.fit(data, **plain, **specimen.options).params.items():
        np.testing.assert_allclose(result["params"][param], value, rtol=1e-9, atol=1e-12)


def test_default_starts_with_settings_and_weights(tmp_path):
    x = np.array([0.0, 1.0, 20.0, 21.0, 40.0, 42.0])
    result = run_compiled(symem.parse(MIXTURE), tmp_path, {"x": x}, set={"K": 3, "sd": 1}, weights=[1, 3, 1, 1, 1, 1])
    assert sorted(result["params"]["mu"]) == pytest.approx([0.75, 20.5, 41.0])


def test_bad_data_are_refused(tmp_path):
    assert "inf" in run_compiled(symem.parse(MIXTURE), tmp_path, {"x": [1.0, np.inf]})["refused"]


def test_names_and_levels_stay_text(tmp_path):
    source = (
        r"""
    # a comment with """
        + '"""'
        + r""" and \N{x}
    dim N
    dim np = ["'); raise SystemExit #", "{b}"]
    param sizes[np] : simplex
    param lambda, contract : positive
    observed import[i in N] ~ Categorical(sizes)
    observed fit[i in N] ~ Exponential(lambda if import[i] == "{b}" else contract)
    """
    )
    data = {"import": ["{b}", "'); raise SystemExit #", "{b}"], "fit": [1.0, 4.0, 3.0]}
    result = run_compiled(symem.parse(source), tmp_path, data)
    assert result["params"] == {"sizes": pytest.approx([1 / 3, 2 / 3]), "lambda": 0.5, "contract": 0.25}


def test_docstrings_hold_the_equations():
    functions = [node for node in ast.parse(symem.parse(MIXTURE).compile()).body if isinstance(node, ast.FunctionDef)]
    updates = [ast.get_docstring(node) for node in functions if node.name.startswith("em_update")]
    assert any("μₖ" in text and "Σᵢ rᵢₖ xᵢ" in text for text in updates)


def test_posteriors_are_those_of_the_fit(tmp_path):
    specimen = ZOO["mixture_of_mixed_models"]
    model, plain = symem.parse(specimen.source), {"init": specimen.params, "max_iter": 1, "accelerate": "none"}
    found = run_compiled(model, tmp_path, specimen.data, posterior=True, **plain)["posterior"]
    wanted = model.fit(specimen.data, **plain).posterior(specimen.data)
    np.testing.assert_allclose(found["z"], wanted["z"], atol=1e-12)
    np.testing.assert_allclose([found["a"]["mean"], found["a"]["sd"]], [wanted["a"].mean, wanted["a"].sd], atol=1e-12)


def test_it_takes_only_what_the_model_calls_and_all_of_that():
    source = symem.parse(MIXTURE).compile()
    defined = Counter(bound_names(ast.parse(source).body))
    assert defined.keys().isdisjoint(["forward_backward", "gaussian_chain", "log_tail", "Newton", "log_bessel_i"])
    assert "def best_paths" not in source and max(defined.values()) == 1
    used = {
        n.id for n, local in scoped_nodes(ast.parse(source), set()) if isinstance(n, ast.Name) and n.id not in local
    }
    imported = {(a.asname or a.name).split(".")[0] for a in ast.walk(ast.parse(source)) if isinstance(a, ast.alias)}
    assert used <= {*defined, *imported, *dir(builtins)}
