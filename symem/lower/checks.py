"""Where a statement cannot hold: a cell outside every support, or an argument outside its range."""

from collections.abc import Iterator

from sympy import Expr, Mul, S

from ..algebra.nodes import Both, Not, Same, Var, either, free_indices, has_role, total, variables
from ..derive.derivation import Derivation
from ..derive.joint.censoring import Intervals, at_recorded
from ..derive.joint.stacking import stacked
from ..model.checked import Branch, Draw
from ..runtime.program import Check

Fault = tuple[Check, Expr, Draw]  # positive at each member of the draw's plates where the check fails


def faults_of_data(derivation: Derivation) -> Iterator[Fault]:
    """Those that no value of the parameters or latents could mend."""

    def known(condition: Expr) -> Expr:
        return S.One if has_role(S(condition), "latent", "param") else S(condition)

    for draw in derivation.draws:
        for branch in draw.branches:
            for need, words in branch.needs:
                if known(need) != 1:
                    fault = _filled(derivation, draw) * Both(known(branch.guard), Not(need))
                    yield _check(derivation, draw, words), fault, draw
        if draw.var.role == "event":
            yield from _never_holds(derivation, draw)
        elif draw.var.role == "observed" or (draw.intervals and not draw.axes):
            possible = either(*(Both(known(b.guard), known(_allows(draw, b))) for b in draw.branches))
            words = "" if draw.var.role == "observed" else "its bounds must leave it a value that it can take"
            if possible != 1:
                yield _check(derivation, draw, words), _filled(derivation, draw) * Not(possible), draw


def _allows(draw: Draw, branch: Branch) -> Expr:
    """The indicator that a branch can give what is recorded of a draw."""
    outside = S.Zero if draw.is_cut else Both(Not(S(draw.censored or 0)), Not(at_recorded(draw, branch).support))
    return Not(either(outside, Intervals(draw, branch).impossible))


def _never_holds(derivation: Derivation, event: Draw) -> Iterator[Fault]:
    """A known condition that no state of the latents meets."""
    holds = derivation.local(event.branches[0].support)
    read = (var for var in sorted(variables(event.branches[0].support), key=str) if var.role in ("latent", "input"))
    on_plate = next((var for var in read if var.dims[:1] == event.var.dims[:1]), None)
    if on_plate is not None:
        states = [state for state in derivation.states if state in free_indices(holds)]
        check = Check(on_plate.name, derivation.model.source.line_of(event.span), "'known'", "some state must meet it")
        yield check, Same(total(holds, *states), 0), event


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
