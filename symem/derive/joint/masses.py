"""The probability that a distribution gives to an interval, and the mean and variance of a draw that lies in it.

Each end is infinite or lies inside the support, as `model.intervals.on_support` leaves it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from sympy import Add, Expr, S, Symbol, Tuple, exp, oo, sqrt

from ...algebra.calculus import degree, gradient
from ...algebra.functions import (
    ExponentialHeadMean,
    LogNormalBetween,
    LogNormalCdf,
    NormalExcess,
    NormalMeanBetween,
    NormalTailVariance,
    NormalVarianceBetween,
    log,
)
from ...algebra.nodes import Less, Select, Var, addends, has_role, variables
from ...algebra.tails import LogMass
from ...model.checked import Branch, Family
from ...model.intervals import applied, support_of
from .antiderivative import elementary_tail

_LOW, _HIGH = (Var(f"#{end}", "formal", ()).at() for end in ("low", "high"))


@dataclass(frozen=True)
class Mass:
    """log P(low ≤ X ≤ high). If the log-density is linear or quadratic in X, also the moments that its mean needs."""

    log_probability: Expr
    mean: Expr | None = None
    variance: Expr | None = None  # where it is quadratic


def mass_of(branch: Branch, low: Expr, high: Expr) -> Mass:
    """At the branch's arguments."""
    assert branch.family is not None
    ends = {end: value for end, value in ((_LOW, low), (_HIGH, high)) if value not in (-oo, oo)}
    first, last = support_of(branch.family)
    # With several arguments, the derivatives of a written-out complement grow long.
    short = sum(formal.var.domain != "count" for formal in branch.family.formals) <= 1
    if branch.family.is_discrete and (point := _only_value(low, high, first, last)) is not None:
        mass = Mass(branch.family.log_density.xreplace({branch.family.x: point}), point)
    elif short and (complement := all_but_first(branch.family, low, high)) is not None:
        mass = _of_counts(branch, complement)
    else:
        shape = (_LOW if _LOW in ends else -oo, _HIGH if _HIGH in ends else oo)
        mass = _of_family(branch.family, *shape)
        mass = _of_counts(branch, mass.log_probability) if branch.family.is_discrete else mass
    parts = (mass.log_probability, mass.mean, mass.variance)
    values = [None if part is None else applied(S(part), branch, S.Zero).xreplace(ends) for part in parts]
    return Mass(*values)


def all_but_first(family: Family, low: Expr, high: Expr) -> Expr | None:
    """log(1 - P(first)), if the interval holds every count of a family but its first."""
    first = support_of(family)[0]
    if family.is_discrete and high == oo and low.is_number and low == first + 1:
        return log(1 - exp(family.log_density.xreplace({family.x: first})))
    return None


def _only_value(low: Expr, high: Expr, first: Expr, last: Expr) -> Expr | None:
    low, high = first if low == -oo else low, last if high == oo else high
    return low if low == high and low.is_number else None


def normal_mass(mean: Expr, sd: Expr, low: Expr, high: Expr) -> Mass:
    """That of a normal distribution."""
    if (low, high) == (-oo, oo):
        return Mass(S.Zero, mean, sd**2)
    if low != -oo and high != oo:
        ends = ((low - mean) / sd, (high - mean) / sd)
        return Mass(LogNormalBetween(*ends), mean + sd * NormalMeanBetween(*ends), sd**2 * NormalVarianceBetween(*ends))
    end, side = (low, 1) if high == oo else (high, -1)
    distance = side * (end - mean) / sd
    return Mass(LogNormalCdf(-distance), end + side * sd * NormalExcess(distance), sd**2 * NormalTailVariance(distance))


def root_of(square: Expr) -> Expr:
    """The square root, with sqrt(σ²) as σ."""
    base, power = square.as_base_exp()
    return base if power == 2 and all(var.domain == "positive" for var in variables(base)) else sqrt(square)


@lru_cache(maxsize=256)
def _of_family(family: Family, low: Expr, high: Expr) -> Mass:
    """Recognise a normal or an exponential by the degree of the log-density. Otherwise use its tails, or integrate."""
    x, support = family.x, support_of(family)
    order, slope = degree(family.log_density, [x.var]), gradient(family.log_density, x)
    if order == 2 and support == (-oo, oo):
        precision = -gradient(slope, x)
        return normal_mass(slope.xreplace({x: S.Zero}) / precision, root_of(1 / precision), low, high)
    if order == 1 and support == (0, oo) and not family.is_discrete:
        start = S.Zero if low == -oo else low
        if high == oo:
            return Mass(slope * start, start - 1 / slope)
        width = high - start
        return Mass(slope * start + log(1 - exp(slope * width)), start + width * ExponentialHeadMean(-slope * width))
    if (low, high) == (-oo, oo):
        return Mass(S.Zero)
    known = by_tails(family, low, high)
    # A difference of two tails is written out only when it is lowered, as its derivatives grow long.
    if known is None or (low != -oo and high != oo and not isinstance(known, LogNormalBetween)):
        return Mass(LogMass(Symbol(family.name), Tuple(), low, high, *family.formals))
    return Mass(known)


def by_tails(family: Family, low: Expr, high: Expr) -> Expr | None:
    """From a formula for log P(X > x) or for log P(X < x), that of the interval's own side first."""
    if family.is_discrete:
        return None
    for upper in (True, False) if low != -oo else (False, True):
        tail = family.log_survival if upper else family.log_cdf
        if tail is None and (tail := elementary_tail(family, upper)) is None:
            continue
        ends = (low, high) if upper else (high, low)
        whole, beyond = (None if end in (-oo, oo) else tail.xreplace({family.x: end}) for end in ends)
        if whole is None or beyond is None:
            return whole if beyond is None else log(1 - exp(beyond))
        if isinstance(tail, LogNormalCdf):
            return LogNormalBetween(-whole.args[0], -beyond.args[0])
        return whole + log(1 - exp(beyond - whole))
    return None


def _of_counts(branch: Branch, log_probability: Expr) -> Mass:
    """Where the score of an argument is a·X + b, the score of the interval is a·E[X] + b."""
    family = branch.family
    assert family is not None
    pairs = zip(family.formals, branch.arguments, strict=True)
    moving = [formal for formal, argument in pairs if has_role(S(argument.value), "param")]
    varying = Add(*(term for term in addends(family.log_density) if term.has(*moving)))
    for formal in moving if degree(varying, [family.x.var]) == 1 else ():
        score = gradient(varying, formal)
        if (slope := gradient(score, family.x)) != 0:
            return Mass(log_probability, (gradient(log_probability, formal) - score.xreplace({family.x: 0})) / slope)
    return Mass(log_probability)


def moments_of(branch: Branch, low: Expr, high: Expr, families: dict[str, Family]) -> tuple[Expr, Expr]:
    """The mean and the variance, numerically if need be. The integrands are added to `families`."""
    assert branch.family is not None
    family, mass = branch.family, mass_of(branch, low, high)
    if mass.mean is not None and mass.variance is not None:
        return mass.mean, mass.variance
    families[family.name] = family
    first, last = (applied(end, branch, S.Zero) for end in support_of(family))
    centre = next((end for end in (low, high, first, last) if end not in (-oo, oo)), S.Zero)
    sides = {1: (low, high)} if centre in (low, first) else {-1: (low, high)}
    if centre not in (low, high, first, last):
        sides = {1: (centre, oo), -1: (-oo, centre)}

    def about_centre(power: int, side: int) -> Expr:
        """∫ (x - centre)^power f(x) dx over one side of the centre, divided by the interval's probability."""
        name, distance = f"{family.name} moment {side * power}", side * (family.x - _LOW)
        log_density = family.log_density + power * log(Select(Less(0, distance), distance, 0))
        families[name] = replace(
            family, name=name, formals=(*family.formals, _LOW), log_density=log_density, built_in=False, weighted=True
        )
        arguments = (argument.value for argument in branch.arguments)
        integral = LogMass(Symbol(name), Tuple(), *sides[side], *arguments, centre)
        return side**power * exp(integral - mass.log_probability)

    shift, square = (Add(*(about_centre(power, side) for side in sides)) for power in (1, 2))
    return centre + shift if mass.mean is None else mass.mean, square - shift**2
