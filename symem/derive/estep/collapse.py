"""Detecting a collapsed component: a perturbation far below the data's resolution moves its log-density."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from sympy import Abs, Add, Expr, Mul, S

from ...algebra.calculus import degree, gradient
from ...algebra.nodes import (
    Index,
    Less,
    Ref,
    Select,
    Total,
    Var,
    conjuncts,
    free_indices,
    fresh,
    has_role,
    total,
    variables,
)
from ...algebra.products import Kronecker
from ...model.checked import Branch, Draw
from ...model.cuts import is_piece
from ..derivation import CollapseSums
from ..joint.terms import Term
from .posterior import Posterior

_ROUNDING = S(2) ** -49  # of a value, eight times over


def collapse_sums(posterior: Posterior, estimated: Collection[Var], fixed: Collection[str]) -> Iterator[CollapseSums]:
    """One for each branch of an observation whose density could narrow. Some parameters are partly `fixed`."""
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
        if not any(_narrowing(term.body, draw.var, estimated) for term in terms):
            continue
        columns = (*draw.plates[:-1], *(fresh(axis.dim) for axis in draw.axes))
        changes = [_change(draw, branch, term.body, columns) for term in terms]
        narrowing = {ref for change in changes for ref in _narrowing(change, draw.var, estimated)}
        is_held = narrowing and all(ref.var.name in fixed for ref in narrowing)
        can_move = Less(0, Add(*map(_free_entries, narrowing))) if is_held else S.One
        changes = [Mul(*term.guards, can_move, change) for term, change in zip(terms, changes, strict=True)]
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


def _narrowing(part: Expr, value: Var, estimated: Collection[Var], is_inner: bool = False) -> set[Ref]:
    """The estimated parameters and continuous latents that do more than shift the value inside a function."""
    if is_inner and part.is_Add and value in variables(part):
        return {ref for term in part.args if value in variables(term) for ref in _narrowing(term, value, estimated)}
    if isinstance(part, Ref):
        return {part} if part.var in estimated or (part.var.role == "latent" and part.var.of is None) else set()
    is_linear = part.is_Add or part.is_Mul or isinstance(part, Total | Select)
    return {ref for arg in part.args for ref in _narrowing(arg, value, estimated, is_inner or not is_linear)}


def _free_entries(ref: Ref) -> Expr:
    """How many of the entries that it stands for are not fixed. They are several where it is summed over."""
    summed = {index: fresh(index.dim) for index in sorted(free_indices(ref), key=str) if index.height}
    return total(Var(ref.var.name, "free", ref.var.dims).at(*ref.positions).xreplace(summed), *summed.values())


def _as_recorded(draw: Draw) -> Draw:
    """An exact value of a variable that is censored between bounds is recorded as its lower bound."""
    value = draw.recorded
    return replace(draw, target=value) if isinstance(value, Ref) and value.positions == draw.target.positions else draw


def _change(draw: Draw, branch: Branch, body: Expr, columns: tuple[Index, ...]) -> Expr:
    perturbation = Var(draw.var.name, "perturbation", tuple(index.dim for index in columns)).at(*columns)
    x = draw.var.at(draw.plates[-1], *columns)
    is_free = draw.var.domain == "real" and branch.support == 1
    if draw.axes or (is_free and degree(body, [draw.var]) <= 2):
        return (perturbation**2 + (_ROUNDING * x) ** 2) * gradient(gradient(body, x), x) / 2
    step = perturbation + _ROUNDING * Abs(x, evaluate=False)
    if is_free:  # both ways, or a far outlier's slope would seem a collapse
        return (body.xreplace({x: x + step}) + body.xreplace({x: x - step})) / 2 - body
    inwards = 1 - 2 * x if draw.var.domain == "probability" else 1
    # Terms so large that their rounding shows, as at a Gamma's shape of 1e12, can follow a collapse no further.
    noise = S.Zero if has_role(body, "unknown", "before") else 512 * _ROUNDING * Abs(body, evaluate=False)
    return body.xreplace({x: x + inwards * step}) - body - noise
