"""Discrete latents of one row or group, summed out state by state."""

from __future__ import annotations

from sympy import Expr, Mul, exp

from ....algebra.nodes import LogSumExp, Ref, Size
from ...stage import Definition, Densities, Notation, Sentence, Step
from ..buckets import OUTER, Bucket, Declined, Elimination


def enumeration(bucket: Bucket) -> Elimination | Declined:
    """Bayes' rule over the joint states of a bucket's latents."""
    if not bucket.latents[0].discrete or bucket.sequential:
        return Declined()
    rule = BayesRule(bucket)
    sentence = Sentence("By Bayes' rule, the responsibility {0:meaning} is given by", (rule.posterior,))
    steps = rule.steps(sentence, bucket.gathered(lambda p: p.expr), bucket.densities())
    stage = bucket.stage(
        "enumeration", steps, rule.notation, states=rule.states, posterior=rule.posterior, log_joint=rule.log_joint
    )
    return Elimination(stage, guesses(bucket, rule.posterior))


class BayesRule:
    """posterior[k] = exp(log_joint[k]) / Σ exp(log_joint), over the joint states k of a bucket's latents."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket, self.states = bucket, tuple(latent.state() for latent in bucket.latents)
        self.log_joint = bucket.array("log_joint", *self.states)
        self.posterior = bucket.array("r", *self.states, domain="probability")
        self.notation = {self.posterior: Notation("rρRτ"), self.log_joint: Notation("fgφF", logged=True, brief=True)}

    def steps(self, sentence: Sentence, log_joint: Expr, densities: Densities) -> list[Step]:
        normaliser = LogSumExp.over(self.log_joint, *self.states)
        return [
            Step(sentence, (Definition(self.log_joint, log_joint, densities),)),
            Step(None, (Definition(self._bucket.message, normaliser),), optional=True),
            Step(None, (Definition(self.posterior, exp(self.log_joint - normaliser) * OUTER),)),
            *about_given(self._bucket),
        ]


def about_given(bucket: Bucket) -> list[Step]:
    """The sentence on the posterior of the given states, if there are any."""
    sentence = Sentence("The factor {0} is the posterior of {given}, which is found below.", (OUTER,))
    return [Step(sentence)] * bool(bucket.given)


def guesses(bucket: Bucket, *posteriors: Ref) -> dict[Ref, Expr]:
    """A start's guess at some posteriors over states, with the latents independent and all nodes alike."""
    each = {
        state: 1 / Size(state.dim)
        if latent.numeric
        else bucket.plates.seen_from(latent.seed_probability(latent.lag_of(state)), latent.place, bucket.place)
        for state, latent in bucket.owners.items()
        if any(state in ref.positions for ref in posteriors)
    }
    return {ref: Mul(*(each[state] for state in ref.positions if state in each)) for ref in posteriors}
