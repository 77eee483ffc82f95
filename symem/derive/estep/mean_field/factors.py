"""Which latents share a factor of q, and in what order the factors are updated."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from ....algebra.calculus import degree
from ....algebra.nodes import Var, variables
from ...groups import connected
from ...joint.latents import Latent, Replan
from ...joint.log_joint import Joint
from ..buckets import Bucket, Potential


def holds(potential: Potential, latents: Sequence[Latent]) -> bool:
    """Whether a potential reads any of some latents."""
    held = potential.states | variables(potential.expr)
    return any(not held.isdisjoint(latent.states or latent.unknowns) for latent in latents)


def factors_of(joint: Joint, latents: Sequence[Latent], potentials: Sequence[Potential]) -> list[Bucket]:
    """A bucket for each factor, with the potentials that hold it. Inner plates come first, so that little is carried.

    Real latents in which the log joint is jointly quadratic share a factor, unless they multiply others. A chain stays
    whole, as does a vector. Anything else has a factor for each member of its place.
    """
    reals = [one for one in latents if not one.enumerated and one.var.role == "latent" and not one.intervals]
    reals = [one for one in reals if one.var.domain == "real"]
    multiplied = {
        one
        for pair in combinations(reals, 2)
        for potential in potentials
        if all(holds(potential, [one]) for one in pair) and degree(potential.expr, _unknowns(pair)) > 2
        for one in pair
    }
    reals = [one for one in reals if one not in multiplied]
    groups = [[one] for one in latents if one not in reals]
    for linked in connected(reals, ([one for one in reals if holds(p, [one])] for p in potentials)):
        # No method takes a chain together with the latents of other plates.
        chain = [one for one in linked if one.place[-1] == joint.plates.row and any(u.lagged for u in linked)]
        groups += filter(None, (chain, [one for one in linked if one not in chain]))
    buckets = [_bucket(joint, group, potentials, group[0] in reals) for group in groups]
    return sorted(buckets, key=lambda one: (joint.plates.level(one.place), _kind(one.latents[0])))


def _kind(latent: Latent) -> int:
    """The order of updating: discrete latents, real ones, and then the rest, so that scales follow their locations."""
    return 0 if latent.discrete else 1 if latent.var.domain == "real" else 2


def _unknowns(latents: Sequence[Latent]) -> list[Var]:
    return [var for latent in latents for var in latent.unknowns]


def _bucket(joint: Joint, latents: list[Latent], potentials: Sequence[Potential], is_normal: bool) -> Bucket:
    plates, unit = joint.plates, latents[0].place[:0]
    latents = sorted(latents, key=lambda one: plates.level(one.place))
    if is_normal and (len({one.place[-1] for one in latents}) > 1 or any(one.other_routes for one in latents)):
        unit = plates.indices[-1:] if joint.model.schema.is_crossed else latents[-1].place[-1:]
    if unit or len({one.place for one in latents}) > 1:
        for latent in (one for one in latents if len(one.place) > 1):
            latent.choices.joined.add(latent.var)
            raise Replan
    own = tuple(potential for potential in potentials if holds(potential, latents))
    return Bucket(tuple(latents), own, (), plates, joint.states, unit, averaged=True)
