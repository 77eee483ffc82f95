"""What a paper quotes: Wald tests, the BICs, LaTeX, and the warnings that go with them."""

import math
import shutil
import subprocess
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import norm

import symem
from symem.cli import main

LEVELS = ["a_b & 5%", r"\input{x}$", "日本 #~^"]
MEANS = symem.parse("""
dim N
dim G
input g[N] : G
param m[G] : real
param s : positive
derived gap = m[1] - m[0]
derived ratio = exp(m[1] - m[0])
observed y[i in N] ~ Normal(m[g[i]], s)
""")
NO_SPREAD = """
dim N
dim G
input g[N] : G
param m : real
param tau, s : positive
latent u[j in G] ~ Normal(m, tau)
observed y[i in N] ~ Normal(u[g[i]], s)
"""


@pytest.fixture(scope="module")
def means():
    y = np.random.default_rng(0).normal(0.3, 1, 30)
    return y, MEANS.fit({"g": LEVELS * 10, "y": y}, stderr=True)


def test_z_and_p_are_for_what_can_be_negative(means):
    y, fit = means
    groups = y.reshape(10, 3).T[[LEVELS.index(level) for level in fit.levels["G"]]]
    error = math.sqrt(groups.var(axis=1).mean() / 10)
    z = groups.mean(axis=1) / error
    np.testing.assert_allclose(fit.z["m"], z, rtol=1e-4)
    np.testing.assert_allclose(fit.p_values["gap"], 2 * norm.sf(abs(z[1] - z[0]) / math.sqrt(2)), rtol=1e-4)
    assert np.isnan([fit.z["s"], fit.p_values["ratio"]]).all()
    assert f"{z[0]:.2f}   {2 * norm.sf(abs(z[0])):.4f}" in str(fit)
    assert fit.to_dict()["z"]["s"] is None


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles_whatever_the_levels(means, tmp_path):
    table = means[1].to_latex()
    assert r"\input" not in table and f"${means[1].z['gap']:.2f}$" in table
    page = r"\documentclass{article}\usepackage{amsmath,amssymb}\begin{document}" + table + r"\end{document}"
    (tmp_path / "t.tex").write_text(page, encoding="ascii")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True, input=b"")


def test_a_fit_on_a_boundary_warns_once_and_reads_0(tmp_path):
    (tmp_path / "m.em").write_text(NO_SPREAD)
    (tmp_path / "d.csv").write_text("g,y\n" + "".join(f"{g},{y}\n" for g in range(30) for y in (g % 3, -(g % 3))))
    with pytest.warns(symem.SymemWarning) as raised:
        fit = symem.load(tmp_path / "m.em").fit(tmp_path / "d.csv", starts=1)
    assert [(one.message.code, one.filename) for one in raised] == [("degenerate", __file__)]
    assert ["tau", "0"] in [line.split() for line in str(fit).splitlines()]
    assert fit.bic_units == pytest.approx(3 * math.log(30) - 2 * fit.loglik)
    assert fit.adjusted_bic == pytest.approx(3 * math.log(32 / 24) - 2 * fit.loglik)
    with warnings.catch_warnings():
        warnings.simplefilter("error", symem.SymemWarning)
        run = CliRunner().invoke(
            main, ["fit", str(tmp_path / "m.em"), str(tmp_path / "d.csv"), "--starts=1", "--latex"]
        )
    assert run.output.count("[degenerate]") == 1 and "tau & $0$" in run.output
