"""Detecting a collapsed component: a perturbation far below the data's resolution moves its log-density."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from sympy import Add, Expr, Mul

from ...algebra.calculus import degree, gradient
from ...algebra.nodes import Index, Ref, Select, Total, Var, conjuncts, fresh, variables
from ...algebra.products import Kronecker
from ...model.checked import Branch, Draw
from ...model.cuts import is_piece
from ..derivation import CollapseSums
from ..joint.terms import Term
from .posterior import Posterior


def collapse_sums(posterior: Posterior, estimated: Collection[Var]) -> Iterator[CollapseSums]:
    """One for each branch of an observation that has a density with something to estimate."""
    branches: dict[int, list[Term]] = {}
    for term in posterior.joint.terms:
        used = variables(term.body)
        value = _as_recorded(term.draw).var
        relevant = value.role in ("observed", "input") and value in used and not used.isdisjoint(estimated)
        if relevant and term.branch is not None and term.branch.continuous:
            branches.setdefault(id(term.branch), []).append(term)
    for terms in branches.values():
        draw, branch = _as_recorded(terms[0].draw), terms[0].branch
        assert branch is not None
        if draw.axes and any(degree(term.body, [draw.var]) > 2 for term in terms):
            continue
        if not any(_may_narrow(term.body, draw.var, estimated) for term in terms):
            continue
        columns = (*draw.plates[:-1], *(fresh(axis.dim) for axis in draw.axes))
        changes = [Mul(*term.guards, _change(draw, branch, term.body, columns)) for term in terms]
        guard = Mul(*conjuncts(posterior.joint.local(branch.guard)))
        # Nodes and counts are no components: one far in a tail may have almost no mass.
        owners = posterior.joint.states
        states = tuple(
            s
            for s in posterior.joint.states_in(guard, *changes)
            if owners[s].discrete and not (owners[s].is_count or is_piece(owners[s].var))
        )
        # Nor are the places in a list, but the levels that it holds there are.
        levels = {fresh(str(owners[s].var.of)): owners[s] for s in states if owners[s].among}
        held = Mul(*(Kronecker(level, posterior.joint.local(latent.own)) for level, latent in levels.items()))
        components = {s: owners[s] for s in states if s.dim not in posterior.joint.model.schema.lists} | levels
        changes, guard, states = [held * change for change in changes], held * guard, tuple(components)
        keep = (*states, *draw.plates[:-1])
        change = Add(*(posterior.over_data(change, draw.plates, keep) for change in changes))
        latents = tuple(latent.var for latent in components.values())
        yield CollapseSums(draw, states, latents, columns, change, posterior.over_data(guard, draw.plates, keep))


def _may_narrow(part: Expr, value: Var, estimated: Collection[Var], is_inner: bool = False) -> bool:
    """Whether some estimated parameter or continuous latent does more than shift the value inside a function."""
    if is_inner and part.is_Add and value in variables(part):
        return any(_may_narrow(term, value, estimated) for term in part.args if value in variables(term))
    if isinstance(part, Ref):
        return part.var in estimated or (part.var.role == "latent" and part.var.of is None)
    is_linear = part.is_Add or part.is_Mul or isinstance(part, Total | Select)
    return any(_may_narrow(arg, value, estimated, is_inner or not is_linear) for arg in part.args)


def _as_recorded(draw: Draw) -> Draw:
    """An exact value of a variable that is censored between bounds is recorded as its lower bound."""
    value = draw.recorded
    return replace(draw, target=value) if isinstance(value, Ref) and value.positions == draw.target.positions else draw


def _change(draw: Draw, branch: Branch, body: Expr, columns: tuple[Index, ...]) -> Expr:
    perturbation = Var(draw.var.name, "perturbation", tuple(index.dim for index in columns)).at(*columns)
    x = draw.var.at(draw.plates[-1], *columns)
    is_free = draw.var.domain == "real" and branch.support == 1
    if draw.axes or (is_free and degree(body, [draw.var]) <= 2):
        return perturbation**2 * gradient(gradient(body, x), x) / 2
    if is_free:  # both ways, or a far outlier's slope would seem a collapse
        return (body.xreplace({x: x + perturbation}) + body.xreplace({x: x - perturbation})) / 2 - body
    inwards = 1 - 2 * x if draw.var.domain == "probability" else 1
    return body.xreplace({x: x + inwards * perturbation}) - body
