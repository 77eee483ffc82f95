"""The tail of a density that integrates by substitution: f = c·H′·exp(H), so the tail is c·exp(H)."""

from __future__ import annotations

from collections.abc import Iterator

import sympy
from sympy import Add, Dummy, Expr, Mul, Pow, exp, oo

from ...algebra.functions import Softplus, log
from ...algebra.logs import expand_logs
from ...algebra.nodes import Ref, addends, parts_of
from ...model.checked import Family

_MOST_PARTS = 80  # sympy's limits and simplification have no bound on their time


def elementary_tail(family: Family, upper: bool, end: Expr) -> Expr | None:
    """The log of the mass between x and an end of the support, if exp(H) vanishes at that end."""
    parts = list(parts_of(family.log_density))
    elementary = all(isinstance(p, Add | Mul | Pow | exp | log | Softplus | Ref) or p.is_Atom for p in parts)
    if not elementary or len(parts) > _MOST_PARTS or end not in (0, oo, -oo):
        return None
    names = {ref: _symbol(ref) for ref in (family.x, *family.formals)}
    density = family.log_density.xreplace(names).replace(Softplus, lambda u: log(1 + exp(u))).replace(log, sympy.log)
    x = names[family.x]
    for exponent in _exponents(density, x):
        slope = sympy.factor(exponent.diff(x) * (-1 if upper else 1))
        if not slope.is_positive:
            continue
        constant = _constant(density - exponent - sympy.log(slope), x)
        if constant is not None and _limit(exponent, x, end) == -oo:
            tail = (exponent + constant).replace(sympy.log, log)
            return expand_logs(tail.xreplace({symbol: ref for ref, symbol in names.items()}))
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
