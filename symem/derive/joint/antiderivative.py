"""The tail of a density that integrates by substitution: f = c·H′·exp(H), so the tail is c·exp(H)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import sympy
from sympy import Add, Dummy, Expr, Mul, Pow, exp, oo

from ...algebra.functions import Softplus, log, written_out
from ...algebra.logs import expand_logs
from ...algebra.nodes import Ref, addends, parts_of
from ...model.checked import Family
from ...model.intervals import gaps_in_support, support_of

_MOST_PARTS = 80  # sympy's limits and simplification have no bound on their time


@lru_cache(maxsize=256)
def elementary_tail(family: Family, upper: bool) -> Expr | None:
    """log P(X > x), or else log P(X < x): c·exp(H), if that is 0 at the tail's own end of the support.

    An upper tail may instead be 1 at the other end. It is then 1 - F, also where the density's mass is less than 1.
    """
    written = written_out(family.log_density)
    parts = list(parts_of(written))
    elementary = all(isinstance(p, Add | Mul | Pow | exp | log | Softplus | Ref) or p.is_Atom for p in parts)
    if not elementary or len(parts) > _MOST_PARTS or gaps_in_support(family) != 1:
        return None
    names = {ref: _symbol(ref) for ref in (family.x, *family.formals)}
    density = written.xreplace(names).replace(Softplus, lambda u: log(1 + exp(u))).replace(log, sympy.log)
    x, (other, own) = names[family.x], support_of(family)[:: 1 if upper else -1]
    for exponent in _exponents(density, x):
        slope = sympy.factor(exponent.diff(x) * (-1 if upper else 1))
        if not slope.is_positive or (constant := _constant(density - exponent - sympy.log(slope), x)) is None:
            continue
        tail = exponent + constant
        if (upper and other == 0 and sympy.expand(tail.subs(x, 0)) == 0) or (
            own in (0, oo, -oo) and _limit(exponent, x, own) == -oo
        ):
            return expand_logs(tail.replace(sympy.log, log).xreplace({symbol: ref for ref, symbol in names.items()}))
    return None


def _symbol(ref: Ref) -> Dummy:
    return Dummy(positive=True) if ref.var.domain in ("positive", "nonnegative") else Dummy(real=True)


def _exponents(density: Expr, x: Dummy) -> Iterator[Expr]:
    """Guesses at H: (a + 1)·log u for each term a·log u of the log-density; each other term; and all of those."""
    pairs = [term.as_independent(x, as_Add=False) for term in addends(density) if term.has(x)]
    logs = dict.fromkeys(varying for _, varying in pairs if isinstance(varying, sympy.log))
    others = [scale * varying for scale, varying in pairs if varying not in logs]
    yield from (Add(1, *(scale for scale, varying in pairs if varying == own)) * own for own in logs)
    yield from dict.fromkeys([*others, Add(*others)])


def _constant(expr: Expr, x: Dummy) -> Expr | None:
    """A form of a sum of logarithms in which x has cancelled, if one is easily found."""
    factored = expr.replace(sympy.log, lambda u: sympy.log(sympy.factor(u)))
    forms = (sympy.expand(sympy.expand_log(form)) for form in (expr, factored))
    return next((form for form in forms if not form.has(x)), None)


def _limit(expr: Expr, x: Dummy, end: Expr) -> Expr | None:
    try:
        return sympy.limit(expr, x, end)
    except (NotImplementedError, sympy.PoleError):
        return None
