"""Detecting a collapsed component: a perturbation far below the data's resolution moves its log-density."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from sympy import Abs, Add, Expr, Mul, S, default_sort_key

from ...algebra.calculus import degree, gradient
from ...algebra.nodes import (
    Both,
    Index,
    Level,
    Not,
    Ref,
    Same,
    Select,
    Total,
    Var,
    conjuncts,
    either,
    free_indices,
    fresh,
    variables,
)
from ...algebra.products import Kronecker
from ...model.checked import Branch, Draw
from ...model.cuts import is_piece
from ...runtime.schema import Fix
from ..derivation import CollapseSums
from ..joint.terms import Term
from .posterior import Posterior

_ROUNDING = S(2) ** -49  # of a value, eight times over


def collapse_sums(posterior: Posterior, estimated: Collection[Var], fixes: Collection[Fix]) -> Iterator[CollapseSums]:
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
        if not (narrowing := {ref for term in terms for ref in _narrowing(term.body, draw.var, estimated)}):
            continue
        columns = (*draw.plates[:-1], *(fresh(axis.dim) for axis in draw.axes))
        can_move = Not(Both(*(_is_fixed(ref, fixes) for ref in sorted(narrowing, key=default_sort_key))))
        changes = [Mul(*term.guards, can_move, _change(draw, branch, term.body, columns)) for term in terms]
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


def _is_fixed(ref: Ref, fixes: Collection[Fix]) -> Expr:
    """The condition that a fix holds this entry. One that is summed over is held only if the whole axis is."""

    def holds(at: int | str | tuple[int] | None, position: Expr, dim: str) -> Expr:
        if at is None:
            return S.One
        place = ref.positions[at[0]] if isinstance(at, tuple) else Level(dim, at) if isinstance(at, str) else S(at)
        is_summed = any(index.height for index in free_indices(position) | free_indices(place))
        return S.Zero if is_summed else Same(position, place)

    own = (fix for fix in fixes if fix.param == ref.var.name)
    return either(*(Both(*map(holds, fix.at, ref.positions, ref.var.dims)) for fix in own))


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
    return body.xreplace({x: x + inwards * step}) - body
