"""The LaTeX compiles and fits the page, and no user's text breaks out of it or of the Markdown."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from symem.derive import derive
from symem.model import check_model
from symem.render import render
from symem.render.formulas.boxes import Letter
from symem.render.formulas.latex import Latex

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.em"))
needs_pdflatex = pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not installed")


def complaints(document, folder):
    (folder / "derivation.tex").write_text(document, encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "derivation.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    log = (folder / "derivation.log").read_text(errors="replace")
    found = re.findall(r"^(?:!|Overfull|Missing character).*", log, re.MULTILINE)
    return found if run.returncode == 0 else [*found, f"exit status {run.returncode}"]


def one_document(derivations):
    """Several derivations under one preamble, since starting pdflatex takes longer than typesetting."""
    first, *others = derivations
    body = "".join("\\clearpage\n" + render(other, "latex", proof=True) for other in others)
    return render(first, "latex", standalone=True, proof=True).replace(r"\end{document}", body + r"\end{document}")


@needs_pdflatex
def test_every_kind_of_model_compiles(derived, model_names, tmp_path):
    assert complaints(one_document(map(derived, model_names)), tmp_path) == []


@needs_pdflatex
@pytest.mark.skipif(not EXAMPLES, reason="there are no examples")
def test_every_example_compiles(tmp_path):
    derivations = [derive(check_model(path.read_text(encoding="utf-8"))) for path in EXAMPLES]
    assert complaints(one_document(derivations), tmp_path) == []


def test_matrix_form(derived):
    scatter = r"\sum_{i}\,r_{i k}\,(x_{i} - \mu_{k}) (x_{i} - \mu_{k})^{\top}"
    assert rf"\Sigma_{{k}} &\leftarrow \frac{{{scatter}}}{{\sum_{{i}}\,r_{{i k}}}}" in render(derived("full"), "latex")


def test_a_fragment_has_no_preamble(derived):
    assert r"\documentclass" not in render(derived("coins"), "latex")


def test_names_and_levels_stay_text_in_latex(derived):
    source = render(derived("awkward"), "latex")
    assert source.isascii()
    assert r"\input" not in source
    assert r"\mathit{\_local}" in source
    assert r"\mathrm{a{\$}b}" in source


def test_names_and_levels_stay_text_in_markdown(derived):
    source = render(derived("awkward"), "markdown")
    assert not re.search(r"[<>`\x1b]|\]\(y\)|\\input", source)
    assert r"\text{日}" in source


@needs_pdflatex
def test_non_latin_names_typeset(derived, tmp_path):
    source = render(derived("смесь"), "latex", standalone=True)
    assert "U{+}" not in source
    assert r"\mathsf{ShenZhang}" in source
    assert complaints(source, tmp_path) == []


def test_names_that_sound_alike_are_romanised_apart():
    notation = Latex()
    assert [notation.spell(Letter(name)) for name in "事是事"] == [r"\mathsf{Shi}", r"\mathsf{Shi\_2}", r"\mathsf{Shi}"]


def test_made_up_letters_are_not_romanised(derived):
    assert "mathsf" not in render(derived("switching"), "latex")
