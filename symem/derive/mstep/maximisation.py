"""The M-step: which parameters form a block, which rule solves each block, and in what order they run."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from sympy import Add, Expr

from ...algebra.calculus import degree
from ...algebra.nodes import Var, addends, variables
from ...runtime.domains.registry import DOMAINS
from ..derivation import Update
from ..groups import connected
from .bounds import bounded_updates
from .covariance import covariance_update
from .rescaling import is_scale_free, rescaled_update
from .roots import Tidy, root_update, simplex_update
from .signs import Signs
from .systems import entry_of, linear_update, newton_update


def maximise(
    q: Expr,
    needs: Expr,
    barrier: Expr,
    params: Sequence[Var],
    partly_fixed: Collection[Var],
    prior_bounded: Collection[Var],
    tidy: Tidy,
    signs: Signs,
) -> tuple[Update, ...]:
    """The updates, in order. `needs` is 0 where every distribution's arguments are valid, and `barrier` finite.

    A prior bounds the `prior_bounded` parameters, so no closed form will do for them.
    """
    terms = addends(q)
    links = [variables(term) for term in terms]
    blocks = _linear_blocks(terms, [var for var in params if var not in prior_bounded])
    closed = []
    for block in blocks:
        all_free = all(DOMAINS[var.domain].is_unconstrained and var not in partly_fixed for var in block)
        closed.append(linear_update(_holding(q, block), block, all_free, tidy))

    def solve(objective: Expr, var: Var) -> Update | None:
        if var in prior_bounded:
            return None
        own = _holding(objective, [var])
        update = _closed_form(own, var, var in partly_fixed, tidy)
        is_free = var.domain == "simplex" and var not in partly_fixed and objective is not q
        if update is None and is_free and is_scale_free(_holding(q, [var]), var, tidy):
            return rescaled_update(own, entry_of(var), tidy)
        return update

    numeric = []
    for var in (var for var in params if not any(var in block for block in blocks)):
        update = solve(q, var)
        closed += [update] if update else []
        numeric += [] if update else [var]

    steps = []
    # A closed form that shares a term with a numeric parameter is substituted into that one's problem.
    for group in connected(params, links):
        own = [update for update in closed if update.entries[0].var in group]
        bounded = bounded_updates(q, [var for var in numeric if var in group], signs, solve)
        moved = {update.entries[0].var for update in bounded}
        if block := [var for var in numeric if var in group and var not in moved]:
            within = [var for var in group if var not in moved]
            objective = _holding(q, within) + _holding(needs, within)
            update = newton_update(_holding(q, within), objective, block, own, tidy)
            steps += [*bounded, replace(update, barrier=_holding(barrier, block) or None)]
        else:
            steps += [*own, *bounded]
    return tuple(steps)


def _holding(expr: Expr, block: Collection[Var]) -> Expr:
    return Add(*(term for term in addends(expr) if not variables(term).isdisjoint(block)))


def _linear_blocks(terms: Sequence[Expr], params: Sequence[Var]) -> list[list[Var]]:
    """The sets of coupled parameters in which Q is jointly quadratic."""

    holding: dict[Var, set[Expr]] = {var: set() for var in params}
    for term in terms:
        for var in variables(term) & holding.keys():
            holding[var].add(term)

    def highest(block: Collection[Var]) -> float:
        return max((degree(term, block) for var in block for term in holding[var]), default=0)

    blocks: list[list[Var]] = []
    for var in params:
        if DOMAINS[var.domain].rank or highest([var]) != 2:
            continue
        block = [var]
        for other in list(blocks):
            coupled = any(not holding[var].isdisjoint(holding[member]) for member in other)
            if coupled and highest(other + block) == 2:
                blocks.remove(other)
                block = other + block
        blocks.append(block)
    return blocks


def _closed_form(q: Expr, var: Var, partly_fixed: bool, tidy: Tidy) -> Update | None:
    domain = DOMAINS[var.domain]
    if domain.is_symmetric and partly_fixed:
        return None
    # A domain that ties entries together needs a rule of its own. Without one, Newton's method serves.
    rule = {"simplex": simplex_update, "covariance": covariance_update}.get(var.domain) if domain.rank else root_update
    return rule(q, entry_of(var), tidy) if rule else None
