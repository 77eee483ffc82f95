"""A `Delta` in a Gaussian chain, as a linear constraint with a Lagrange multiplier λ.

As δ(g) = ∫ exp(−iλg) dλ / 2π, the term −λg − log 2π stands for it in the log joint, which stays quadratic. Its saddle
point then gives the moments and the likelihood as a maximum would, and Fisher's identity gives the score.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sympy import Expr, S, pi

from ...algebra.functions import log
from ...algebra.nodes import Both, Not, Same, Var, either, total
from ...model.checked import Draw
from ...model.constraints import is_constraint
from ..plates import Plates
from .latents import Choices, Latent, latent_of


def multiplier_of(draw: Draw, choices: Choices, plates: Plates) -> Latent:
    """One for each entry of a draw."""
    target = Var(f"λ{draw.var.name}", "multiplier", draw.var.dims).at(*draw.target.positions)
    return replace(latent_of(replace(draw, target=target), [target], choices, plates), draw=draw)


def constraint_terms(draw: Draw, multiplier: Latent, mask: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The guard and body of each. Where no constraint applies, λ is a standard normal that nothing reads."""
    price, guards = multiplier.var.at(*draw.target.positions), []
    for branch in (branch for branch in draw.branches if is_constraint(draw, branch)):
        (value,) = branch.arguments
        residual = draw.target - S(value.value).xreplace(dict(zip(value.axes, draw.axes, strict=False)))
        guards.append(Both(branch.guard, S.One if mask == 1 else Same(mask, 1)))
        yield guards[-1], -total(price * residual + log(2 * pi), *draw.axes)
    yield Not(either(*guards)), -total(price**2 + log(2 * pi), *draw.axes) / 2
