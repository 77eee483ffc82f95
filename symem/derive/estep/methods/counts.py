"""Discrete latents of which some are counts with no largest value. Their sums stop where the rest is negligible."""

from __future__ import annotations

from sympy import Expr, S, exp

from ....algebra.functions import IMPOSSIBLE, log
from ....algebra.nodes import LogSumExp, has_role, total
from ...joint.latents import Latent
from ...joint.log_joint import Joint
from ...plates import array
from ...stage import Definition, Sentence, Step
from ..buckets import Bucket, Declined, Elimination, Potential
from .enumeration import BayesRule, guesses

_ENDLESS = (
    "A count has no largest value, so its sum runs from 0 until the terms that are left out hold less than 1e-10 of "
    "each unit's likelihood."
)


def count_sum(bucket: Bucket) -> Elimination | Declined:
    """Bayes' rule, as in `enumeration`. The runtime chooses the number of terms."""
    if bucket.sequential or not any(latent.is_count for latent in bucket.latents):
        return Declined()
    rule = BayesRule(bucket)
    sentence = Sentence("By Bayes' rule, the posterior {0:meaning} is given by", (rule.posterior,))
    steps = [*rule.steps(sentence, bucket.gathered(lambda p: p.expr), bucket.densities()), Step(Sentence(_ENDLESS))]
    stage = bucket.stage("counts", steps, rule.notation, states=rule.states, posterior=rule.posterior)
    # A guess that gave weight to impossible counts, such as fewer trials than successes, would make a start invalid.
    allowed = log(guesses(bucket, rule.posterior)[rule.posterior]) + bucket.gathered(_ruled_out)
    states = (*bucket.given, *rule.states)
    return Elimination(stage, {rule.posterior: exp(allowed - LogSumExp.over(allowed, *states))})


def _ruled_out(potential: Potential) -> Expr:
    """A term that is log 0 for some states, whatever the parameters are."""
    is_fixed = potential.expr.has(IMPOSSIBLE) and not has_role(potential.expr, "param", "posterior")
    return potential.expr if is_fixed else S.Zero


def log_prior_masses(joint: Joint, latent: Latent) -> Definition:
    """For each member of a count's plate: log Σ p(count) over its terms, added up over the states of its parents.

    It rises with the number of terms until they hold the bulk of the count's law under every one of those states.
    Without that test, a class whose counts are all far above the last term would go unnoticed.
    It is 0 where a parent is itself a count or is continuous.
    """
    target = array(f"mass_{latent.var.name}", latent.place[-1])
    density = sum((t.expr for t in joint.terms if t.draw is latent.draw and t.in_likelihood), S.Zero)
    parents = [state for state in joint.states_in(density) if state != latent.state()]
    finite = all(joint.states[state].discrete and not joint.states[state].is_count for state in parents)
    if latent.axes or not finite or has_role(density, "unknown", "before", "posterior"):
        return Definition(target, S.Zero)
    return Definition(target, total(LogSumExp.over(density, latent.state()), *parents, *latent.place[:-1]))
