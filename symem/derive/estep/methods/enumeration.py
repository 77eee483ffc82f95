"""Latents that are summed out state by state: within a row or group, at quadrature nodes, or along a chain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sympy import Expr, Mul, S, exp

from ....algebra.nodes import First, Index, LogSumExp, Not, Ref, Var, free_indices
from ....algebra.products import Kronecker
from ...derivation import Definition, Solution, Stage
from ..buckets import Bucket, Potential


@dataclass(frozen=True)
class Enumeration:
    """Discrete latents or nodes, summed out."""

    stage: Stage
    # Takes the posterior of the stage's `given` states, which later stages supply.
    definitions: Callable[[Expr], tuple[Definition | Solution, ...]]

    def joint(self, states: frozenset[Index], after_first: bool) -> tuple[Expr, tuple[Index, ...]]:
        """The smallest of its posteriors that covers some states, and all the states that this one has."""
        stage = self.stage
        (posterior,) = stage.arrays["posterior"]
        if states.isdisjoint(stage.previous):
            return posterior, stage.given + stage.states
        (pairs,) = stage.arrays["pairs"]
        # A first row has no row before; nothing there depends on that state, so any one will do.
        start = Mul(First(stage.plates[-1]), posterior, *(Kronecker(state, 0) for state in stage.previous))
        return pairs if after_first else pairs + start, stage.given + stage.previous + stage.states


def enumerate_states(bucket: Bucket) -> Enumeration:
    """Bayes' rule over the joint states of a bucket's latents, or over the nodes of its one continuous latent."""
    latent = bucket.latents[0]
    states = tuple(member.state() for member in bucket.latents)
    potential, message = bucket.array("log_joint", *states), bucket.array("message")
    posterior = bucket.array("r", *states, domain="probability")
    arrays = {"potential": [potential], "message": [message], "posterior": [posterior]}
    value = bucket.gathered(lambda p: p.expr)
    placing: tuple[Definition | Solution, ...] = ()
    if latent.numeric:
        integrand, log_weights = bucket.array("integrand", *states), bucket.array("log_weights", *states)
        placing = (
            Definition(integrand, value + latent.log_jacobian),
            Solution((latent.nodes, log_weights), "place_nodes", (integrand,), (states[0].dim, len(latent.axes))),
        )
        value = integrand + log_weights
        arrays |= {"nodes": [latent.nodes], "log_weights": [log_weights]}
    normaliser = LogSumExp.over(potential, *states)

    def definitions(outer: Expr) -> tuple[Definition | Solution, ...]:
        return (
            *placing,
            Definition(potential, value),
            Definition(message, normaliser),
            Definition(posterior, exp(potential - normaliser) * outer),
        )

    return Enumeration(
        bucket.stage("quadrature" if latent.numeric else "enumeration", arrays, states=states), definitions
    )


def enumerate_chain(bucket: Bucket) -> Enumeration:
    """Forward-backward over the joint states of a bucket's latents."""
    states = tuple(latent.state() for latent in bucket.latents)
    previous = tuple(latent.state(previous=True) for latent in bucket.latents)
    row = bucket.place[-1]
    first = First(row)

    def of_one_step(potential: Potential) -> Expr:
        if free_indices(potential.expr).isdisjoint(previous):
            return potential.expr
        return first * potential.expr.xreplace({first: S.One, **dict.fromkeys(previous, S.Zero)})

    def of_two_steps(potential: Potential) -> Expr:
        lagged = not free_indices(potential.expr).isdisjoint(previous)
        return potential.expr.xreplace({first: S.Zero}) if lagged else S.Zero

    linking = bucket.gathered(of_two_steps)
    varies = row in free_indices(linking)
    potential = bucket.array("log_step", *states)
    transition = bucket.array("log_transition", *previous, *states, each=varies)
    message, recursions = (
        bucket.array("message"),
        Var(f"recursions_{bucket.latents[0].var.name}", "posterior", (), "object").at(),
    )
    posterior, pairs = _both(bucket, "gamma", "xi", previous, states)
    conditional, conditional_pairs = (
        _both(bucket, "gamma_given", "xi_given", previous, states) if bucket.given else (posterior, pairs)
    )
    firsts = Var("first", "first", (row.dim,), "binary").at(row)
    shape = (len(states), int(varies))

    def definitions(outer: Expr) -> tuple[Definition | Solution, ...]:
        joined = [Definition(posterior, conditional * outer), Definition(pairs, conditional_pairs * outer)]
        return (
            Definition(potential, bucket.gathered(of_one_step)),
            Definition(transition, linking),
            Solution((message, conditional, recursions), "chain_states", (potential, transition, firsts), shape),
            Solution((conditional_pairs,), "chain_pairs", (recursions,)),
            *(joined if bucket.given else ()),
        )

    arrays = {"potential": [potential], "transition": [transition], "message": [message]}
    arrays |= {"posterior": [posterior], "pairs": [pairs]}
    return Enumeration(bucket.stage("chain", arrays, states=states, previous=previous), definitions)


def _both(
    bucket: Bucket, one: str, two: str, previous: tuple[Index, ...], states: tuple[Index, ...]
) -> tuple[Ref, Ref]:
    return bucket.array(one, *states, domain="probability"), bucket.array(two, *previous, *states, domain="probability")


def is_after_first(expr: Expr, row: Index) -> bool:
    """Whether a product is 0 on the first row of a sequence."""
    return Not(First(row)) in Mul.make_args(expr)
