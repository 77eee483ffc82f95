"""True values that lie in a known interval, and lost draws. No latent depends on them, so they send no message."""

from __future__ import annotations

from sympy import S, oo

from ...joint.censoring import Imputed, lost_draws, uncensored
from ...stage import Densities, Notation, Sentence, Stage, Step
from ..buckets import Elimination

_NOTATION = {"count": Notation("nNκ"), "mean": Notation("mνη"), "variance": Notation("vVS", spread=True)}


def truncation(value: Imputed) -> Elimination:
    """The moments of a distribution within an interval."""
    draw, refs = value.draw, {meaning: one.target for meaning, one in value.arrays.items()}
    hidden = draw.var if value.lost is None else lost_draws(draw).var
    stage = Stage(
        "truncation" if value.lost is None else "lost_draws",
        (hidden,),
        draw.plates,
        value.given,
        (Step(_sentence(value), tuple(value.arrays.values())),),
        {ref: _NOTATION[meaning] for meaning, ref in refs.items()},
        Densities((draw,), ()),
        family=value.branch.name,
        branch=value.branch,
    )
    return Elimination(stage, value.seeds)


def _sentence(value: Imputed) -> Sentence:
    refs, lost = [one.target for one in value.arrays.values()], value.lost
    if lost is None:
        guard = S(value.branch.guard)
        where = ["it is censored"] * (not value.draw.is_cut) + [f"{{{len(refs) + 1}:condition}}"] * (guard != 1)
        start = f"Where {' and '.join(where)}, the" if where else "The"
        words = f"{start} posterior of {{0}} is {value.branch.name}, truncated to its interval. All that {{Q}} needs "
        words += "of it is its mean {1}" + " and its variance {2}" * (len(refs) > 1) + ":"
        return Sentence(words, (uncensored(value.draw), *refs, guard))
    end, side = (lost.low, "above") if lost.high == oo else (lost.high, "below")
    place = "at {1}" if len(refs) == 1 else f"{side} {{1}}" if value.branch.continuous else f"at or {side} {{1}}"
    words = (
        f"For each {{0}} that was kept, a geometric number of draws was lost {place}. All that {{Q}} needs of them is "
    )
    words += "their expected number {2}" + ", their mean {3} and their variance {4}" * (len(refs) == 3)
    return Sentence(words + " and their mean {3}" * (len(refs) == 2) + ":", (value.draw.target, end, *refs))
