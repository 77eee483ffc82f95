"""Invalid models, each with its message, the text under its last carets, and its hint.

In `mistakes.txt` a blank line ends each case. Its first lines follow `DECLARATIONS`, and its last three start with `!`.
"""

from pathlib import Path

import pytest

from symem.model import check_model
from symem.runtime.errors import ModelError

DECLARATIONS = """dim N, D
dim K = 2
dim Type = ["A", "B", "O"]
input x[N] : real
input kind[N] : Type
"""
CASES = Path(__file__).with_name("mistakes.txt").read_text(encoding="utf-8").strip().split("\n\n")


def refusal(text, name="<model>"):
    with pytest.raises(ModelError) as caught:
        check_model(text, name)
    return str(caught.value)


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_mistake(case):
    *lines, message, marked, hint = case.split("\n")
    first, *_, excerpt, carets = refusal(DECLARATIONS + "\n".join(lines)).split("\n")
    start = carets.index("^")
    end = len(carets) - len(carets[start:].lstrip("^"))
    assert [f"! {first}", f"! {excerpt[start:end]}", f"!{carets[end:]}"] == [message, marked, hint]


def test_every_statement_that_causes_a_refusal_is_shown():
    text = """dim N
latent u[i in N] ~ Normal(v[i], 1)
latent v[i in N] ~ Normal(u[i], 1)
observed y[i in N] ~ Normal(u[i], 1)"""
    shown = refusal(text, "cycle.em")
    assert "--> cycle.em:2:8\n" in shown
    assert "--> cycle.em:3:8\n" in shown


@pytest.mark.parametrize("text", ["", "# nothing yet", "dim N\nparam a : real"])
def test_a_model_needs_an_observation(text):
    assert refusal(text) == "<model> has no 'observed' statement, and no 'known' one, so there is nothing to fit"
