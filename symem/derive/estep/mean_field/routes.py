"""Latents that rows reach by several routes, as the two ends of an edge reach the nodes of a network.

A term that reads one member is that member's, whichever route leads there. A term that reads two ties members of one
factor together. Updating all of those at once can lower the bound, so they are updated in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from sympy import Add, Expr, S, exp

from ....algebra.functions import log
from ....algebra.nodes import (
    Index,
    LogSumExp,
    Not,
    Ref,
    Same,
    Select,
    Var,
    free_indices,
    fresh,
    replace_entries,
    total,
    variables,
)
from ....algebra.products import Kronecker, products
from ...joint.latents import Latent
from ...plates import Place, Plates, array
from ...stage import Definition, Notation, Sentence, Solve, Step, carried
from ..buckets import Bucket, Declined, Elimination, Potential
from ..methods.enumeration import guesses

Route: TypeAlias = Expr | None  # a latent's position by another route, or None for the usual one

_LINKS = "The terms that hold one member's state add up to {0}, and those that hold the states at both ends to {1}:"
_IN_TURN = (
    "So the members depend on each other, and to update them all at once could lower the bound. They are updated in "
    "turn, each from the newest probabilities {0:meaning} of the others:"
)
_PAIRS = "The two ends are independent under the factor, unless they are the same member:"


def routes_in(expr: Expr, latent: Latent) -> list[Route]:
    """The routes by which an expression reads a latent."""
    held = free_indices(expr) | variables(expr)
    return [via for via in (None, *latent.other_routes) if _stand_in(latent, via) in held]


def _stand_in(latent: Latent, via: Route) -> Index | Var:
    return latent.state(via=via) if latent.discrete else latent.unknown(via=via)


def by_route(expr: Expr, latent: Latent) -> Iterator[tuple[list[Route], Expr]]:
    """The terms of an expression, multiplied out until they read as few members as they can."""
    for product in products(expr, lambda part: len(routes_in(part, latent)) > 1):
        yield routes_in(product.expr, latent), product.expr


def rerouted(bucket: Bucket) -> Bucket:
    """With each term that reads one member by another route in the usual stand-in, and placed at that member."""
    latent = bucket.latents[0]
    if bucket.is_coupled or not latent.other_routes:
        return bucket
    potentials = []
    for potential in bucket.potentials:
        for routes, expr in by_route(potential.expr, latent):
            via = routes[0] if len(routes) == 1 else None
            expr = expr.xreplace({_stand_in(latent, via): _stand_in(latent, None)})
            potentials.append(replace(potential, expr=expr, position=via))
    return replace(bucket, potentials=tuple(potentials))


def is_tied(bucket: Bucket) -> bool:
    """Whether any term of a `rerouted` bucket reads two members."""
    return not bucket.is_coupled and any(len(routes_in(p.expr, bucket.latents[0])) > 1 for p in bucket.potentials)


def with_other_routes(step: Elimination, bucket: Bucket) -> Elimination:
    """A factor whose expectations are also taken at the members that other routes reach."""
    latent = bucket.latents[0]
    if bucket.is_coupled or not latent.other_routes:
        return step
    if latent.discrete:
        return replace(step, chance=partial(_chance, step, latent, bucket.plates))
    assert step.expectation is not None
    return replace(step, expectation=partial(_expectation, step.expectation, set(step.stage.definitions), latent))


def _expectation(
    usual: Callable[[Expr, Place], Expr | None], arrays: set[Var], latent: Latent, expr: Expr, place: Place
) -> Expr | None:
    means = []
    for routes, term in by_route(expr, latent):
        via = routes[0] if routes else None
        mean = usual(term.xreplace({latent.unknown(via=via): latent.unknown()}), place)
        if mean is None or len(routes) > 1:
            return None
        means.append(mean if via is None else replace_entries(mean, {var: partial(_at, var, via) for var in arrays}))
    return Add(*means)


def _at(var: Var, member: Expr, *positions: Expr) -> Ref:
    return var.at(*positions[:-1], member)


def _chance(
    step: Elimination, latent: Latent, plates: Plates, states: frozenset[Index], place: Place
) -> tuple[Expr, tuple[Index, ...]]:
    routes = [via for via in (None, *latent.other_routes) if latent.state(via=via) in states]
    scope = tuple(latent.state(via=via) for via in routes)
    if len(routes) == 2:
        return S(step.stage.pairs), scope
    if not routes:
        return S.One, scope
    member = plates.position(place, latent.place) if routes[0] is None else routes[0]
    return S(step.stage.posterior).xreplace({latent.state(): scope[0], latent.place[-1]: member}), scope


def in_turn(bucket: Bucket) -> Elimination | Declined:
    """The factors of a discrete latent whose members are tied in pairs. Its message is each one's entropy alone."""
    latent, plates = bucket.latents[0], bucket.plates
    pairs = [p for p in bucket.potentials if len(routes_in(p.expr, latent)) > 1]
    routes = list(dict.fromkeys(via for pair in pairs for via in routes_in(pair.expr, latent)))
    if not latent.discrete or len(routes) > 2 or len(latent.place) > 1 or len({p.place[-1] for p in pairs}) > 1:
        return Declined(f"a term multiplies several members of {bucket.names}, and not as a pair of discrete states")
    (v,), n, k = latent.place, pairs[0].place[-1], latent.state()
    a, b = (plates.position((n,), (v,)) if via is None else via for via in routes)
    first, second = (latent.state(via=via) for via in routes)
    other = fresh(k.dim)

    own, logs, r = bucket.array("own", k), bucket.array("log_joint", k), bucket.array("r", k, domain="probability")
    link = array(f"link_{latent.var.name}", first, second, n)
    both = array(f"pairs_{latent.var.name}", first, second, n, domain="probability")
    singles = replace(bucket, potentials=tuple(p for p in bucket.potentials if all(p is not pair for pair in pairs)))
    linking = plates.weight((n,)) * Add(*(_along(pair, plates) for pair in pairs))

    def pull(member: Expr, far: Expr, *states: Index) -> Expr:
        return total(Kronecker(v, member) * Not(Same(a, b)) * link.var.at(*states, n) * r.var.at(other, far), other, n)

    loops = total(Kronecker(v, a) * Same(a, b) * link.var.at(k, k, n), n)
    update = (
        Definition(logs, own + pull(a, b, k, other) + pull(b, a, other, k) + loops),
        Definition(r, exp(logs - LogSumExp.over(logs, k))),
    )
    ends = tuple(Definition(array(f"end{m}_{latent.var.name}", n), end) for m, end in enumerate((a, b)))
    turns = Var(f"turns_{latent.var.name}", "posterior", (), "object").at()
    paired = r.var.at(first, a) * Select(Same(a, b), Kronecker(first, second), r.var.at(second, b))
    steps: list[Step | Solve] = [
        Step(Sentence(_LINKS, (own, link)), (Definition(own, singles.gathered(lambda p: p.expr)),)),
        Step(None, (Definition(link, linking),)),
        Solve("turns_of_members", (turns,), tuple(end.target for end in ends), prepared=ends),
        Solve("states_in_turn", (r,), (own, link, turns, carried(r)), steps=(Step(Sentence(_IN_TURN, (r,)), update),)),
        Step(Sentence(_PAIRS), (Definition(both, paired),)),
        Step(None, (Definition(bucket.message, -total(r * log(r), k)),), optional=True),
    ]
    notation = {r: Notation("rρRτ"), logs: Notation("fgφF"), own: Notation("hηg"), link: Notation("JΨB")}
    stage = bucket.stage("in_turn", steps, notation | {both: Notation("ξΞζ")}, states=(k,), posterior=r, pairs=both)
    seeds = guesses(bucket, r)
    seeds |= {both: replace_entries(paired, {r.var: Definition(r, seeds[r]).at})}
    return Elimination(stage, seeds, entropy_only=True)


def _along(potential: Potential, plates: Plates) -> Expr:
    return plates.summed_up(potential.expr, potential.place, potential.place[-1:])
