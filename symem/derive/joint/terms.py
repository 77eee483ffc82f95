"""The log joint as guarded terms, in which no parameter hides behind an `if` or in a list."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sympy import Dummy, Expr, Mul, S, expand_mul, nan, zoo

from ...algebra.functions import IMPOSSIBLE, log
from ...algebra.kinks import kinks_as_abs
from ...algebra.logs import expand_logs
from ...algebra.nodes import (
    Both,
    Choose,
    First,
    Index,
    Not,
    Ref,
    Same,
    Select,
    Var,
    conjuncts,
    free_indices,
    has_role,
    map_arguments,
    parts_of,
)
from ...algebra.products import alternatives, monomials
from ...model.checked import Branch, Draw
from ...runtime.schema import Schema
from ..derivation import Stack
from ..plates import Place
from .stacking import stacked

# More selectors than this, side by side, are left in place: splitting doubles the terms for each.
_MOST_SELECTORS = 4


@dataclass(frozen=True)
class Term:
    """One addend, for each member of `place`: the product of the guards and the body."""

    place: Place
    guards: tuple[Expr, ...]
    body: Expr
    draw: Draw
    branch: Branch | None = None  # set where it is part of that branch's log-density
    in_likelihood: bool = True
    in_q: bool = True
    in_score: bool | None = None  # where it differs from `in_q`: lost draws are many, and would swamp the score
    constrains: bool = False  # it stands for a `Delta`, so Q cannot move its parameters

    @property
    def expr(self) -> Expr:
        return Mul(*self.guards, self.body)


def is_binary_dim(name: str, schema: Schema) -> bool:
    """Whether a dim is the 0 and 1 of a Bernoulli latent, or of a Bernoulli parent's gaps."""
    variable = schema.variables.get(name.removeprefix("#"))
    return variable is not None and variable.domain == "binary" and name in (variable.of, variable.states)


def is_binary(index: Expr, schema: Schema) -> bool:
    """Whether an index runs over such a dim."""
    return isinstance(index, Index) and is_binary_dim(index.dim, schema)


def split(
    guard: Expr, body: Expr, schema: Schema, stacks: tuple[Stack, ...]
) -> Iterator[tuple[tuple[Expr, ...], Expr]]:
    """The guards and body of each term. All uses of one selector are split together."""
    if guard == 0 or body == 0:
        return
    first = next(iter(guard.atoms(First) | body.atoms(First)), None)
    if first is not None and not {first, Not(first)} & set(conjuncts(guard)):
        for value, condition in ((S.One, first), (S.Zero, Not(first))):
            known = {first: value}
            yield from split(Both(condition, guard.xreplace(known)), body.xreplace(known), schema, stacks)
        return
    if first is not None:
        body = body.xreplace({first: S(int(first in conjuncts(guard)))})
    selections = list({selection.args[0]: selection for selection in _selections(body, free_indices(body))}.values())
    if 0 < len(selections) <= _MOST_SELECTORS:
        for n, (condition, _) in enumerate(alternatives(selections[0])):
            yield from split(Both(guard, condition), _taking(body, selections[0], n), schema, stacks)
        return
    if switch := _switch(body, schema):
        for value in (S.One, S.Zero):
            yield from split(
                Both(guard, Same(switch, value)), _if_possible(body.xreplace({switch: value})), schema, stacks
            )
        return
    guards = conjuncts(Both(*(_positive(condition, schema) for condition in conjuncts(guard))))
    for product in monomials(stacked(kinks_as_abs(expand_logs(body)), stacks)) if S.Zero not in guards else ():
        yield guards, product.expr


def _switch(body: Expr, schema: Schema) -> Expr | None:
    """A Bernoulli latent z in some log(z p). It selects as an `if` does: where z is 0, p does not enter."""
    products = (part.args[0] for part in parts_of(body) if isinstance(part, log) and part.args[0].is_Mul)
    for z in (factor for product in products for factor in product.args):
        is_latent = isinstance(z, Ref) and (z.var.role, z.var.domain) == ("latent", "binary")
        is_own = (is_latent or is_binary(z, schema)) and free_indices(z) <= free_indices(body)
        if is_own and not body.xreplace({z: S.Zero}).has(zoo, nan):
            return z
    return None


def _if_possible(body: Expr) -> Expr:
    """Beside y log 0, the other terms count only where y is 0."""
    marker = Dummy()
    marked = expand_logs(body).xreplace({IMPOSSIBLE: marker})
    y = expand_mul(marked.xreplace({marker: S.One}) - marked.xreplace({marker: S.Zero}))
    return y * IMPOSSIBLE + marked.xreplace({y: S.Zero, marker: S.Zero}) if isinstance(y, Ref) else body


def _selections(expr: Expr, free: frozenset[Index]) -> Iterator[Expr]:
    if not has_role(expr, "param", "unknown", "before") or isinstance(expr, Var):
        return
    if isinstance(expr, Select | Choose) and free_indices(expr.args[0]) <= free and not has_role(expr.args[0], "param"):
        yield expr
    else:
        for arg in expr.args:
            yield from _selections(arg, free)


def _taking(expr: Expr, selection: Expr, n: int) -> Expr:
    if expr.func == selection.func and expr.args[0] == selection.args[0]:
        return _taking(expr.args[1 + n], selection, n)
    return map_arguments(expr, lambda part: _taking(part, selection, n)) if expr.has(selection.func) else expr


def _positive(condition: Expr, schema: Schema) -> Expr:
    """z ≠ 1 as z = 0, for a Bernoulli latent, so that a sum over z can be eliminated."""
    if isinstance(condition, Not) and isinstance(condition.args[0], Same):
        index, value = condition.args[0].args
        if is_binary(index, schema) and value in (0, 1):
            return Same(index, 1 - value)
    return condition
