"""Refusing a likelihood that jumps as a parameter moves: setting a derivative to zero cannot find its maximum."""

from __future__ import annotations

from collections.abc import Collection

from sympy import Expr, Rational, S

from ...algebra.nodes import Index, Less, Ref, Var, parts_of, variables
from ...model.arithmetic import Unusable, plain_number
from ...model.checked import CheckedModel

_HAIR = Rational(1, 10**12)


def check_no_jumps(model: CheckedModel, estimated: Collection[Var]) -> None:
    """A kink, where a condition changes but the density does not, is allowed."""
    for draw in model.draws:
        for branch in draw.branches:
            density = S(branch.log_density)
            tests = {test for test in density.atoms(Less) if not variables(test).isdisjoint(estimated)}
            deciding = variables(S(branch.guard)).union(*(variables(t) for t in tests if _jumps_at(t, density)))
            for var in (var for var in estimated if var in deciding):
                raise model.source.error(
                    f"'{var.name}' decides which distribution applies, so the likelihood jumps as it moves, and "
                    "setting a derivative to zero cannot find it",
                    draw.span,
                    hint="make it a const, or let a Bernoulli(logistic(...)) latent choose the branch",
                )


def _jumps_at(test: Expr, density: Expr) -> bool:
    """Whether the density differs on the two sides of a comparison, at some arbitrary values. False if in doubt."""
    leaves = dict.fromkeys(part for part in parts_of(density) if isinstance(part, Ref))
    values = {ref: S.One if ref.var.of else Rational(n + 2, 2 * n + 7) for n, ref in enumerate(leaves)}
    values |= dict.fromkeys((index for index in density.atoms(Index) if not index.height), S.One)
    gap = test.args[0] - test.args[1]
    for ref in (ref for ref in leaves if gap.has(ref) and not ref.var.of):
        try:
            at_zero, at_one = (gap.xreplace(values | {ref: S(value)}) for value in (0, 1))
            if not (at_zero.is_Rational and at_one.is_Rational) or at_zero == at_one:
                continue
            sides = [values | {ref: at_zero / (at_zero - at_one) + hair} for hair in (-_HAIR, _HAIR)]
            below, above = (plain_number(density.xreplace(side)) for side in sides)
        except Unusable:
            continue
        if below is not None and above is not None and abs(above - below) > 1e-6 * (1 + abs(above)):
            return True
    return False
