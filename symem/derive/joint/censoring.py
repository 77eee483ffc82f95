"""Censored draws: the probability of the tail, and its moments where the log-density's form gives them."""

from __future__ import annotations

from dataclasses import dataclass

from sympy import Expr, Max, S, Symbol, Tuple, exp, oo, sqrt

from ...algebra.calculus import degree, gradient
from ...algebra.functions import IMPOSSIBLE, ExponentialHeadMean, LogNormalCdf, NormalExcess, NormalTailVariance, log
from ...algebra.logs import is_nonnegative, is_positive
from ...algebra.nodes import Index, Less, Not, Ref, Select, Var, conjuncts, replace_entries, variables
from ...algebra.tails import LogTail
from ...model.checked import Branch, Draw, Family
from ..stage import Definition
from .antiderivative import elementary_tail


@dataclass(frozen=True)
class Tail:
    """The part of a distribution beyond its `x`, in the formal names of its `Family`."""

    log_probability: Expr
    family: str = ""  # Normal or Exponential, where the moments are known
    mean: Expr | None = None
    variance: Expr | None = None


@dataclass(frozen=True)
class Truncated:
    """A censored draw whose true value enters Q by its `moments`: the mean, and for a Normal the variance."""

    draw: Draw
    given: tuple[Index, ...]  # the states that they depend on
    family: str
    moments: tuple[Definition, ...]


def uncensored(draw: Draw) -> Ref:
    """The true value of a censored observation."""
    return Var(draw.var.name, "uncensored", draw.var.dims).at(*draw.target.positions)


def tail_of(branch: Branch, upper: bool) -> Tail:
    """The tail of a branch's family. A formula holds only within the support, beyond which a bound may lie."""
    assert branch.family is not None
    tail, x, (low, high) = _tail_within(branch.family, upper), branch.family.x, support_of(branch.family)
    known = tail.log_probability
    if branch.support == 1 or isinstance(known, LogTail):
        return tail
    known = known if low == -oo else Select(Less(low, x), known, 0 if upper else IMPOSSIBLE)
    return Tail(known if high == oo else Select(Less(x, high), known, IMPOSSIBLE if upper else 0))


def _tail_within(family: Family, upper: bool) -> Tail:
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
        return Tail(known)
    return Tail(LogTail(Symbol(family.name), int(upper), Tuple(), low, high, x, *family.formals))


def is_beyond(draw: Draw, value: Expr) -> Expr:
    """Whether a certain value lies in a censored cell's tail. A limit in the condition, as in y <= 0, is part of it."""
    recorded, true = (draw.target, value) if draw.side == "right" else (-draw.target, -value)
    return Not(Less(true, recorded)) if S(draw.censored).has(draw.target) else Less(recorded, true)


def _root(square: Expr) -> Expr:
    base, power = square.as_base_exp()
    return base if power == 2 and all(var.domain == "positive" for var in variables(base)) else sqrt(square)


def support_of(family: Family) -> tuple[Expr, Expr]:
    """The ends of the interval on which a density lies."""
    domain = family.x.var.domain
    low, high = -oo if domain == "real" else S.Zero, S.One if domain == "probability" else oo
    for bound, is_lower in filter(None, (_bound(condition, family) for condition in conjuncts(S(family.support)))):
        low, high = (_larger(low, bound), high) if is_lower else (low, -_larger(-high, -bound))
    return low, high


def is_an_interval(family: Family) -> bool:
    """Whether `support_of` says all there is to say of where a density lies."""
    return all(_bound(condition, family) for condition in conjuncts(S(family.support)) if condition.has(family.x))


def _bound(condition: Expr, family: Family) -> tuple[Expr, bool] | None:
    """Where a condition is linear in x, the end that it sets, and whether that is the lower."""
    strict, x = condition.args[0] if isinstance(condition, Not) else condition, family.x
    if not isinstance(strict, Less):
        return None
    room = (strict.args[1] - strict.args[0]) * (1 if strict == condition else -1)
    slope = gradient(room, x) if degree(room, [x.var]) == 1 else S.Zero
    if not (is_positive(slope) or is_positive(-slope)):
        return None
    return -room.xreplace({x: S.Zero}) / slope, is_positive(slope)


def _larger(a: Expr, b: Expr) -> Expr:
    if a.is_number and b.is_number:
        return Max(a, b)
    return b if a == -oo or (a == 0 and is_nonnegative(b)) else Select(Less(a, b), b, a)


def applied(template: Expr, branch: Branch, x: Expr) -> Expr:
    """A formula of a branch's family, at the branch's arguments and at `x`."""
    assert branch.family is not None
    values = zip((branch.family.x, *branch.family.formals), (x, *(a.value for a in branch.arguments)), strict=True)
    return replace_entries(template, {formal.var: (lambda value=value: value) for formal, value in values})
