"""A continuous latent with no exact integral. It is put on nodes, which then act as the states of a discrete one."""

from __future__ import annotations

from dataclasses import replace

from sympy import exp

from ....runtime.gaps import MOST_QUADRATURE_DIMENSIONS
from ...joint.latents import Latent, Replan
from ...stage import Definition, Notation, Sentence, Solve, Step
from ..buckets import Bucket, Declined, Elimination
from .enumeration import BayesRule, guesses
from .quadratic import is_quadratic

_NODES = (
    "The posterior of {latents} has no closed form, so this E-step is approximate. Adaptive quadrature puts nodes {0} "
    "round its mode, with weights {1}. They then act as the states of a discrete latent, whose posterior {2:meaning} "
    "is given by"
)


def use_nodes(latent: Latent) -> Declined:
    """Plan again with a latent on nodes, or else say why it cannot be."""
    name = latent.var.name
    if latent.choices.normal:
        return Declined()
    if latent.lagged:
        return Declined(f"the chain of '{name}' is continuous, but it is not linear and Gaussian")
    if latent.var.role != "latent":
        return Declined(f"the missing cells of '{name}' have no Gaussian posterior")
    if latent.var.domain not in ("real", "positive", "nonnegative", "probability"):
        return Declined(f"quadrature does not cover the {latent.var.domain} '{name}'")
    latent.choices.numeric[latent.var] = ()
    raise Replan


def quadrature(bucket: Bucket) -> Elimination | Declined:
    """Bayes' rule over the nodes of a bucket's one latent, which are placed anew for each of the given states."""
    latent = bucket.latents[0]
    if latent.discrete:
        return Declined()
    if not latent.numeric:
        # Give up exactness for the one that is least likely to have it, and that needs the fewest nodes.
        return use_nodes(min(bucket.latents, key=lambda one: (is_quadratic(bucket, [one]), one.lagged, len(one.axes))))
    if bucket.given != latent.choices.numeric[latent.var]:
        latent.choices.numeric[latent.var] = bucket.given
        raise Replan
    numeric = [latent, *(bucket.owners[state] for state in bucket.given if bucket.owners[state].numeric)]
    if len(numeric) > MOST_QUADRATURE_DIMENSIONS:
        names = ", ".join(f"'{one.var.name}'" for one in numeric)
        return Declined(
            f"{names} have no conjugate posterior, and quadrature covers at most {MOST_QUADRATURE_DIMENSIONS} "
            "latent dimensions at once"
        )

    rule, nodes = BayesRule(bucket), latent.nodes
    integrand, log_weights = bucket.array("integrand", *rule.states), bucket.array("log_weights", *rule.states)
    steps: list[Step | Solve] = [
        Step(None, (Definition(integrand, bucket.gathered(lambda p: p.expr) + latent.log_jacobian),)),
        Solve("place_nodes", (nodes, log_weights), (integrand,), (rule.states[0].dim, len(latent.axes)), searches=True),
        *rule.steps(
            Sentence(_NODES, (nodes, exp(log_weights), rule.posterior)),
            integrand + log_weights,
            replace(bucket.densities(), rest=log_weights + latent.log_jacobian),
        ),
    ]
    stage = bucket.stage(
        "quadrature",
        steps,
        rule.notation | {nodes: Notation("ζηχ"), log_weights: Notation("ωΩϖ", logged=True)},
        states=rule.states,
        posterior=rule.posterior,
        log_joint=integrand,
        nodes=nodes,
        approximation="quadrature",
        summary=Sentence("Place the nodes {0} and weights {1}.", (nodes, exp(log_weights))),
    )
    return Elimination(stage, guesses(bucket, rule.posterior) | {nodes: latent.seed_node})
