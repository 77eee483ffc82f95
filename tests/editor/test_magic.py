"""`%%symem` in an IPython shell. tests/report/test_notebook.py runs it in a kernel."""

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import symem

CELL = "dim N\nparam m : real\nobserved y[i in N] ~ Normal(m, 1)  # {m} $m\n"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    config = Config(HistoryManager={"enabled": False})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InteractiveShell, "init_sys_modules", lambda self: None)  # it would replace __main__
        shell = InteractiveShell(ipython_dir=str(tmp_path_factory.mktemp("ipython")), config=config)
    shell.run_line_magic("load_ext", "symem")
    return shell


def test_a_cell_defines_a_model_and_gives_its_derivation(shell):
    derivation = shell.run_cell_magic("symem", "", CELL)
    assert derivation.explain("m").strip() == "m ← (1/N) Σᵢ yᵢ" and derivation.explain("y") == ""
    assert shell.user_ns["model"].source.strip() == CELL.strip()
    with pytest.raises(symem.OptionError, match="no variable 'mm'. did you mean 'm'"):
        derivation.explain("mm")
    assert shell.run_cell_magic("symem", "mean --quiet", CELL) is None and shell.user_ns["mean"].name == "mean"


@pytest.mark.parametrize(
    ("line", "cell", "words"),
    [("", CELL.replace("Normal", "Nromal"), "<cell>:4:22"), ("a.b", CELL, "'a.b' cannot be"), ("a b", CELL, "b")],
)
def test_a_mistake_is_a_message(shell, line, cell, words):
    with pytest.raises(UsageError, match=words):
        shell.run_cell_magic("symem", line, cell)
