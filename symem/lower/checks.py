"""Where a statement cannot hold: a cell outside every support, or an argument outside its range."""

from collections.abc import Iterator

from sympy import Expr, Mul, S

from ..algebra.nodes import Both, Not, Var, either, free_indices, has_role, total
from ..derive.derivation import Derivation
from ..derive.joint.stacking import stacked
from ..model.checked import Draw
from ..runtime.program import Check

Fault = tuple[Check, Expr, Draw]  # positive at each member of the draw's plates where the check fails


def faults_of_data(derivation: Derivation) -> Iterator[Fault]:
    """Those that no value of the parameters or latents could mend."""

    def known(condition: Expr) -> Expr:
        return S.One if has_role(S(condition), "latent", "param") else S(condition)

    for draw in derivation.draws:
        possible = either(*(Both(known(branch.guard), known(branch.support)) for branch in draw.branches))
        if draw.var.role == "observed" and possible != 1:
            recorded = S.One if draw.censored is None else Not(draw.censored)
            yield _check(derivation, draw), _filled(derivation, draw) * Both(recorded, Not(possible)), draw
        for branch in draw.branches:
            for need, words in branch.needs:
                if known(need) != 1:
                    fault = _filled(derivation, draw) * Both(known(branch.guard), Not(need))
                    yield _check(derivation, draw, words), fault, draw


def faults_of_parameters(derivation: Derivation) -> Iterator[Fault]:
    """Those that depend on the parameters."""
    for draw in derivation.draws:
        for branch in draw.branches:
            for need, words in branch.needs:
                fault = stacked(derivation.local(Both(branch.guard, Not(need))), derivation.stacks)
                if has_role(need, "param", "latent") and not has_role(fault, "unknown", "before"):
                    states = [state for state in derivation.states if state in free_indices(fault)]
                    yield _check(derivation, draw, words), total(fault, *states), draw


def _filled(derivation: Derivation, draw: Draw) -> Expr:
    seen = Var(draw.var.name, "seen", draw.var.dims, "binary").at(*draw.target.positions)
    return Mul(*[seen.xreplace(dict.fromkeys(draw.axes, S.Zero))] * (draw.var.name in derivation.gaps.missing))


def _check(derivation: Derivation, draw: Draw, need: str = "") -> Check:
    families = " or ".join(dict.fromkeys(branch.name for branch in draw.branches))
    return Check(draw.var.name, derivation.model.source.line_of(draw.span), families, need)
