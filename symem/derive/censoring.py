"""Censored draws: the probability of the tail, and its moments where the log-density's form gives them."""

from __future__ import annotations

from dataclasses import dataclass

from sympy import Expr, Max, Min, S, Symbol, Tuple, exp, oo, sqrt

from ..algebra.calculus import degree, gradient
from ..algebra.functions import IMPOSSIBLE, ExponentialHeadMean, LogNormalCdf, NormalExcess, NormalTailVariance, log
from ..algebra.nodes import Less, Not, Select, conjuncts, replace_entries, variables
from ..algebra.tails import LogTail
from ..model.checked import Branch, Family
from .antiderivative import elementary_tail


@dataclass(frozen=True)
class Tail:
    """The part of a distribution beyond its `x`, in the formal names of its `Family`."""

    log_probability: Expr
    family: str = ""  # Normal or Exponential, where the moments are known
    mean: Expr | None = None
    variance: Expr | None = None


def tail_of(family: Family, upper: bool) -> Tail:
    """Recognise a truncated normal or exponential by the degree of the log-density; else integrate."""
    x, (low, high) = family.x, support_of(family)
    order, slope = degree(family.log_density, [x.var]), gradient(family.log_density, x)
    if order == 2 and (low, high) == (-oo, oo):
        precision = -gradient(slope, x)
        sd, side = _root(1 / precision), 1 if upper else -1
        distance = side * (x - slope.xreplace({x: S.Zero}) / precision) / sd
        mean = x + side * sd * NormalExcess(distance)
        return Tail(LogNormalCdf(-distance), "Normal", mean, sd**2 * NormalTailVariance(distance))
    if order == 1 and (low, high) == (0, oo):
        if upper:
            return Tail(slope * x, "Exponential", x - 1 / slope)
        return Tail(log(1 - exp(slope * x)), "Exponential", x * ExponentialHeadMean(-slope * x))
    known = family.log_survival if upper else family.log_cdf
    if known is None:
        known = elementary_tail(family, upper, high if upper else low)
    if known is not None:
        if low not in (0, -oo) or (low == 0 and x.var.domain == "real"):
            known = Select(Less(low, x), known, 0 if upper else IMPOSSIBLE)
        return Tail(known if high == oo else Select(Less(x, high), known, IMPOSSIBLE if upper else 0))
    return Tail(LogTail(Symbol(family.name), int(upper), Tuple(), low, high, x, *family.formals))


def _root(square: Expr) -> Expr:
    base, power = square.as_base_exp()
    return base if power == 2 and all(var.domain == "positive" for var in variables(base)) else sqrt(square)


def support_of(family: Family) -> tuple[Expr, Expr]:
    """The ends of the interval on which a density lies."""
    domain = family.x.var.domain
    low, high = -oo if domain == "real" else S.Zero, S.One if domain == "probability" else oo
    for condition in conjuncts(S(family.support)):
        strict = condition.args[0] if isinstance(condition, Not) else condition
        if isinstance(strict, Less):
            smaller, larger = strict.args[::-1] if isinstance(condition, Not) else strict.args
            if larger == family.x:
                low = Max(low, smaller) if smaller.is_Number else smaller
            elif smaller == family.x:
                high = Min(high, larger) if larger.is_Number else larger
    return low, high


def applied(template: Expr, branch: Branch, x: Expr) -> Expr:
    """A formula of a branch's family, at the branch's arguments and at `x`."""
    assert branch.family is not None
    values = zip((branch.family.x, *branch.family.formals), (x, *(a.value for a in branch.arguments)), strict=True)
    return replace_entries(template, {formal.var: (lambda value=value: value) for formal, value in values})
