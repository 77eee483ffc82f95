"""The true value of a censored observation. No other latent depends on it, so it has no bucket and no message."""

from __future__ import annotations

from sympy import S

from ...joint.censoring import Truncated, uncensored
from ...stage import Densities, Notation, Sentence, Stage, Step
from ..buckets import Elimination


def truncation(value: Truncated) -> Elimination:
    """The moments of a distribution beyond the recorded value."""
    draw, moments = value.draw, tuple(moment.target for moment in value.moments)
    words = f"Where it is censored, the posterior of {{0}} is {value.family}, truncated at {{1}}. "
    words += "All that {Q} needs of it is its mean {2}" + " and its variance {3}" * (len(moments) > 1) + ":"
    step = Step(Sentence(words, (uncensored(draw), draw.target, *moments)), value.moments)
    notation = dict(zip(moments, (Notation("mνη"), Notation("vVS", spread=True)), strict=False))
    densities = Densities((draw,), ())
    stage = Stage(
        "truncation", (draw.var,), draw.plates, value.given, (step,), notation, densities, family=value.family
    )
    return Elimination(stage, dict(zip(moments, (draw.target, S.Zero), strict=False)))
