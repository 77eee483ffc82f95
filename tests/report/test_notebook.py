from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import symem

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_notebook_runs_and_shows_its_objects():
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": EXAMPLES}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {output.output_type for output in outputs} == {"execute_result"}
    derivation, model, fit, frame, plots, selection, criteria = (output.data for output in outputs)
    assert "<svg" in model["text/html"] and r"\leftarrow" in derivation["text/markdown"]
    assert "-1034.00" in fit["text/html"] and "stderr" in frame["text/html"]
    assert "best is old_faithful K=2" in selection["text/html"]
    assert "image/png" in plots and "image/png" in criteria


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_estimates_as_a_frame(example, library):
    fit, _ = example("latent_classes")
    frame = fit.to_frame(library)
    assert type(frame).__module__.startswith(library) and list(frame.columns) == ["parameter", "entry", "estimate"]
    found = dict(zip(zip(frame["parameter"], frame["entry"], strict=True), frame["estimate"], strict=True))
    assert len(found) == 10 and found["p", "1, C"] == fit.params["p"][1, 2]


def test_an_unknown_library_is_refused(example):
    with pytest.raises(symem.OptionError, match="pandas, polars"):
        example("latent_classes")[0].to_frame("excel")
