"""Intervals whose ends are expressions: comparing them, intersecting them, and fitting them to a family's support."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sympy import Expr, Max, Min, S, ceiling, floor, oo

from ..algebra.calculus import degree, gradient
from ..algebra.functions import Floor, Larger, Smaller
from ..algebra.logs import is_nonnegative, is_positive
from ..algebra.nodes import Both, Less, Not, Whole, conjuncts, replace_entries
from .checked import Branch, Family, Interval
from .domains import is_whole


def less(a: Expr, b: Expr) -> Expr:
    """The indicator of a < b, as a number where infinite ends or the declared domains decide it."""
    if a == oo or b == -oo:
        return S.Zero
    if a == -oo or b == oo or is_positive(b - a):
        return S.One
    return S.Zero if is_nonnegative(a - b) else Less(a, b)


def at_most(a: Expr, b: Expr) -> Expr:
    """The indicator of a ≤ b."""
    return Not(less(b, a))


def larger(a: Expr, b: Expr) -> Expr:
    """max(a, b)."""
    if a.is_number and b.is_number:
        return Max(a, b)
    return a if at_most(b, a) == 1 else b if at_most(a, b) == 1 else Larger(a, b)


def smaller(a: Expr, b: Expr) -> Expr:
    """min(a, b)."""
    if a.is_number and b.is_number:
        return Min(a, b)
    return a if at_most(a, b) == 1 else b if at_most(b, a) == 1 else Smaller(a, b)


def contains(interval: Interval, value: Expr) -> Expr:
    """The indicator that a value lies between an interval's ends."""
    before = at_most if interval.closed else less
    return Both(before(interval.low, value), before(value, interval.high))


def intersection(a: Interval, b: Interval) -> Interval:
    """Where both conditions hold, the values in both. It may be empty."""
    return Interval(Both(a.condition, b.condition), larger(a.low, b.low), smaller(a.high, b.high))


def applied(template: Expr, branch: Branch, x: Expr) -> Expr:
    """A formula of a branch's family, at the branch's arguments and at `x`."""
    assert branch.family is not None
    values = zip((branch.family.x, *branch.family.formals), (x, *(a.value for a in branch.arguments)), strict=True)
    return replace_entries(template, {formal.var: (lambda value=value: value) for formal, value in values})


def support_of(family: Family) -> tuple[Expr, Expr]:
    """The ends of the interval on which a density lies. For counts, they are the first and the last value."""
    low, high = -oo, oo
    for end, is_lower, strict in filter(None, (_end(condition, family) for condition in conjuncts(S(family.support)))):
        side = 1 if is_lower else -1
        if family.is_discrete:
            end = side * (_rounded(side * end, up=False) + 1 if strict else _rounded(side * end, up=True))
        low, high = (larger(low, end), high) if is_lower else (low, smaller(high, end))
    return low, high


def gaps_in_support(family: Family) -> Expr:
    """The indicator of what the support asks of x beyond lying between its ends, and being whole. It is usually 1."""
    conditions = (c for c in conjuncts(S(family.support)) if c.has(family.x) and c != Whole(family.x))
    return Both(*(condition for condition in conditions if _end(condition, family) is None))


def _end(condition: Expr, family: Family) -> tuple[Expr, bool, bool] | None:
    """Where a condition is linear in x: the end that it sets, whether that is the lower, and whether it is left out."""
    strict, x = condition.args[0] if isinstance(condition, Not) else condition, family.x
    if not isinstance(strict, Less):
        return None
    room = (strict.args[1] - strict.args[0]) * (1 if strict == condition else -1)
    slope = gradient(room, x) if degree(room, [x.var]) == 1 else S.Zero
    if not (is_positive(slope) or is_positive(-slope)):
        return None
    return -room.xreplace({x: S.Zero}) / slope, is_positive(slope), strict == condition


def _rounded(value: Expr, up: bool) -> Expr:
    if value.is_number:
        return ceiling(value) if up else floor(value)
    return value if is_whole(value) else -Floor(-value) if up else Floor(value)


def in_whole_numbers(interval: Interval, branch: Branch) -> Interval:
    """For a distribution of counts, with its first and last whole number as its ends."""
    if branch.continuous:
        return interval
    return Interval(interval.condition, _rounded(interval.low, up=True), _rounded(interval.high, up=False))


def on_support(interval: Interval, branch: Branch) -> Iterator[Interval]:
    """The cases in which an interval holds some of a branch's mass, with open ends wherever the support ends first.

    So each finite end of a density's interval lies strictly inside the support, where the formulas of the tails hold.
    """
    assert branch.family is not None
    first, last = (applied(end, branch, S.Zero) for end in support_of(branch.family))
    interval = in_whole_numbers(interval, branch)
    low, high, before = interval.low, interval.high, less if branch.continuous else at_most
    has_mass = Both(interval.condition, before(low, high), before(low, last), before(first, high))
    if not branch.continuous:  # a sum may start at the first count and end at the last, so it needs no further cases
        lower = -oo if at_most(low, first) == 1 else larger(low, first)
        upper = oo if at_most(last, high) == 1 else smaller(high, last)
        yield from [Interval(has_mass, lower, upper)] * (has_mass != 0)
        return
    inside = less(first, low)
    if degree(branch.family.log_density, [branch.family.x.var]) == 1 and not low.is_number:
        inside = S.One if at_most(first, low) == 1 else inside  # an exponential's formulas hold at 0 too
    for low_holds, lower in ((inside, low), (Not(inside), -oo)):
        for high_holds, upper in ((less(high, last), high), (at_most(last, high), oo)):
            if (condition := Both(has_mass, low_holds, high_holds)) != 0:
                yield Interval(condition, lower, upper)


def holds_nothing(interval: Interval, branch: Branch) -> Expr:
    """The indicator that an interval's condition holds, and that a branch can have no value in it."""
    if branch.family is None:
        return Both(interval.condition, Not(contains(interval, branch.arguments[0].value)))
    first, last = (applied(end, branch, S.Zero) for end in support_of(branch.family))
    whole, before = in_whole_numbers(interval, branch), less if branch.continuous else at_most
    tests = (before(whole.low, whole.high), before(whole.low, last), before(first, whole.high))
    return Both(interval.condition, Not(Both(*(test for test in tests if test not in conjuncts(S(whole.condition))))))


def outside(interval: Interval, branch: Branch) -> Iterator[Interval]:
    """What lies below an interval, and what lies above it."""
    whole, step = in_whole_numbers(interval, branch), int(not branch.continuous)
    if whole.low != -oo:
        yield replace(whole, low=-oo, high=whole.low - step)
    if whole.high != oo:
        yield replace(whole, low=whole.high + step, high=oo)
