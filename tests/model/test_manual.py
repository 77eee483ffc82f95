"""The manual's page on the language keeps step with the checker."""

import re
from pathlib import Path

import pytest

from symem.model import check_model
from symem.model.distributions import STRUCTURED, Signature
from symem.model.families import builtin_family, builtin_names

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
MODELS = re.findall(r"```em\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("text", MODELS, ids=range(len(MODELS)))
def test_each_example_is_a_model(text):
    assert len(check_model(text).draws) == len(re.findall("^(?:latent|observed)", text, re.MULTILINE))


def test_each_distribution_is_listed_with_its_arguments():
    for signature in [*STRUCTURED.values(), *(Signature.of(builtin_family(name)) for name in builtin_names())]:
        assert f"| `{signature.name}({', '.join(name for name, _, _ in signature.formals)})` |" in PAGE
