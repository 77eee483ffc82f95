"""The probability that one cell lies on either side of a value, given everything that it depends on."""

from dataclasses import replace

from sympy import Expr, S, oo, pi

from ..algebra.functions import IMPOSSIBLE, Floor, log
from ..algebra.logs import log_of
from ..algebra.nodes import Both, Less, Not, Ref, Select, Size, total
from ..derive.joint.censoring import Intervals
from ..derive.plates import array
from ..model.checked import Branch, Draw, Family, Interval
from ..model.intervals import gaps_in_support
from ..model.ordinal import ORDINAL
from ..runtime.errors import ModelError
from .means import is_angle


def point_of(draw: Draw) -> Ref:
    """The array of the values at which the tails are taken, laid out as the data are."""
    return array("#point", *draw.target.positions[1:], draw.plates[-1])


def log_tails(draw: Draw, branch: Branch, families: dict[str, Family]) -> tuple[Expr, Expr]:
    """log P(y ≤ v) and log P(y > v), at the finite v of `point_of`. An angle runs from −π to π."""
    point = point_of(draw)
    if draw.var.domain == "level":
        raise ModelError("its levels have no order")
    if branch.name == "Delta":
        is_above = Less(point, branch.arguments[0].value)
        return Select(is_above, IMPOSSIBLE, 0), Select(is_above, 0, IMPOSSIBLE)
    if branch.name in ORDINAL:
        eta, cuts = branch.arguments
        is_low, has_upper = Less(point, 0), Less(point, Size(cuts.axes[0].dim))
        is_next = Both(Not(Less(point, *cuts.axes)), Less(point, cuts.axes[0] + 1))
        distance, cdf = total(is_next * cuts.value, *cuts.axes) - eta.value, ORDINAL[branch.name].cdf
        below, above = (
            Select(has_upper, log_of(cdf(distance)), 0),
            Select(has_upper, log_of(cdf(-distance)), IMPOSSIBLE),
        )
        return Select(is_low, IMPOSSIBLE, below), Select(is_low, 0, above)
    family = branch.family
    if family is None or (not family.is_discrete and gaps_in_support(family) != 1):
        raise ModelError(f"the ends of {branch.name} are unknown, so it has no distribution function")
    families[family.name] = family
    draw = replace(draw, exact=S.Zero, truncation=(Interval(S.One, -pi, pi),) if is_angle(branch) else draw.truncation)
    whole: Expr = S.Zero
    for interval, mass in Intervals(draw, branch).kept:
        whole = Select(interval.condition, mass.log_probability, whole)

    def log_mass(low: Expr, high: Expr) -> Expr:
        value: Expr = log(S.Zero)
        for interval, mass in Intervals(replace(draw, intervals=(Interval(S.One, low, high),)), branch).censored:
            value = Select(interval.condition, mass.log_probability - whole, value)
        return value

    return log_mass(-oo, point), log_mass(Floor(point) + 1 if family.is_discrete else point, oo)
