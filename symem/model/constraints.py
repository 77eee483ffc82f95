"""Which `Delta`s are linear constraints on the states of a chain."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr, S

from ..algebra.calculus import degree
from ..algebra.nodes import Var, has_role, variables
from ..syntax.source import Source
from .checked import Branch, Draw
from .domains import DISCRETE


def continuous_latents(expr: Expr) -> list[Var]:
    return [var for var in variables(expr) if var.role == "latent" and var.domain not in DISCRETE]


def is_linear_in_latents(value: Expr, target: Var) -> bool:
    """Whether a Delta's value is linear in continuous latents. It must read one, unless the target is a latent."""
    return degree(value, continuous_latents(value)) in ((0, 1) if target.role == "latent" else (1,))


def is_constraint(draw: Draw, branch: Branch) -> bool:
    """Whether a branch gives a real variable such a value, wherever the data alone say so."""
    if branch.name != "Delta" or draw.var.domain != "real" or draw.intervals or draw.truncation:
        return False
    return not has_role(S(branch.guard), "latent") and is_linear_in_latents(S(branch.arguments[0].value), draw.var)


def refuse_moving_deltas(draws: Sequence[Draw], in_chain: bool, source: Source) -> None:
    """Only a constraint in a chain can follow a parameter or a continuous latent."""
    for draw, branch in ((one, case) for one in draws for case in one.branches if case.name == "Delta"):
        value = S(branch.arguments[0].value)
        moving = continuous_latents(value) or [var for var in variables(value) if var.role == "param"]
        if moving and is_linear_in_latents(value, draw.var) and not (in_chain and is_constraint(draw, branch)):
            var = min(moving, key=str)
            kind = "parameter" if var.role == "param" else "continuous latent"
            raise source.error(
                f"the values that Delta can take depend on the {kind} '{var.name}', which is possible only for a real "
                "variable of a Gaussian chain, in rows that the data alone choose",
                draw.span,
                hint="to name a value that follows from others in the same row, use 'let'",
            )
