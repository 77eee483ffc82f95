"""What is public must be kept, so a name is added here only on purpose, and with its line in the reference."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import symem
from symem.cli import main

REFERENCE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
NAMES = {
    "symem": "Model Derivation Fit Selection load parse load_fit select "
    "SymemError SymemWarning ModelError DataError OptionError FitError",
    "Model": "name source derive fit compile check",
    "Derivation": "updates render latex explain",
    "Update": "param method equation",
    "Fit": "model params loglik trace n_iter converged starts warnings dims levels backend n_params aic bic "
    "objective derived stderr intervals covariance posterior predict residuals paths unit_logliks simulate report plot "
    "to_frame to_dict to_json save diagnose to_latex z p_values bic_units adjusted_bic",
    "Diagnostics": "g2 chi2 df p_value bivariate_residuals classes residuals notes to_dict to_json",
    "Moments": "mean sd",
    "Covariance": "labels matrix",
    "Selection": "table fits best warnings plot to_dict to_json save",
    "CheckReport": "name sizes findings failures passed",
    "Finding": "test claim error allowed note passed",
}
ARGUMENTS = {
    symem.load: "path",
    symem.parse: "text",
    symem.load_fit: "path",
    symem.select: "models data over folds bootstrap nested progress options",
    symem.Model.derive: "set fix",
    symem.Model.compile: "output set fix plain gaps",
    symem.Model.check: "set fix seed gaps",
    symem.Model.fit: "data set weights init fix starts seed max_iter tol param_tol accelerate backend threads nodes "
    "identify order_by stderr stderr_kind cluster bootstrap first_step stream scheduler output progress "
    "bind read_options",
    symem.Derivation.render: "format standalone proof",
    symem.Derivation.latex: "standalone",
    symem.Fit.posterior: "data reading",
    symem.Fit.predict: "data latent by_row filtered residuals ahead reading",
    symem.Fit.residuals: "data reading",
    symem.Fit.simulate: "n like seed total latents bind read_options",
    symem.Fit.report: "data output reading",
    symem.Fit.diagnose: "data reading",
    symem.Fit.plot: "data only reading",
    symem.Fit.to_frame: "library",
}


@pytest.fixture(scope="module")
def objects():
    model = symem.parse("dim N\nparam m : real\nlatent u[i in N] ~ Normal(m, 1)\nobserved y[i in N] ~ Normal(u[i], 1)")
    data = {"y": [0.0, 1.0, 3.0]}
    selection, derivation, check = symem.select(model, data, stderr=True), model.derive(), model.check()
    fit = selection.best
    parts = [derivation.updates["m"], fit.posterior(data)["u"], fit.diagnose(data), fit.covariance, check.findings[0]]
    return {"symem": symem} | {type(each).__name__: each for each in [model, derivation, fit, selection, check, *parts]}


@pytest.mark.parametrize("owner", NAMES)
def test_the_public_names_are_these_and_are_documented(objects, owner):
    names = {name for name in dir(objects[owner]) if not name.startswith("_")}
    assert names == set(NAMES[owner].split())
    assert [name for name in names if not re.search(f"`{name}[`(]", REFERENCE)] == []


def test_all_lists_the_public_names():
    assert sorted(symem.__all__) == sorted(NAMES["symem"].split())


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__qualname__)
def test_the_arguments_keep_their_names(function):
    assert inspect.signature(function).parameters.keys() - {"self"} == set(ARGUMENTS[function].split())


@pytest.mark.parametrize("name", main.commands)
def test_every_command_and_option_is_documented(name):
    options = [text for param in main.commands[name].params for text in param.opts + param.secondary_opts]
    words = [name, *(text for text in options if text.startswith("-"))]
    assert [word for word in words if not re.search(f"`{word}[` ]", REFERENCE)] == []


def test_the_estimator_needs_no_import_of_its_own():
    pytest.importorskip("sklearn")
    subprocess.run([sys.executable, "-c", "import symem; symem.sklearn.Estimator"], check=True)
