"""A latent that is known to be among the levels in its row's list has the places in that list as its states."""

from dataclasses import replace

from sympy import Expr

from ...algebra.nodes import Not, Same, Within
from ...model.checked import CheckedModel
from ...model.lists import absence
from ...runtime.schema import firsts_of
from .latents import Latent


def among_lists(latents: list[Latent], model: CheckedModel) -> tuple[list[Latent], dict[Expr, Expr]]:
    """The latents, each with its list if it has one; and what the test of being in that list then comes to.

    A level that is listed twice is one value, so only its first place is a state.
    """
    placed, tests = [], {}
    for latent in latents:
        declared = model.schema.variables.get(latent.var.name)
        name = declared.among if declared else None
        if name is not None:
            latent, row = replace(latent, among=model.variables[name]), latent.place[-1]
            is_first = model.variables[firsts_of(name)].at(row, latent.state())
            tests[absence(latent.own, model.variables[name], row)] = Not(Within(Same(is_first, 1)))
        placed.append(latent)
    return placed, tests
