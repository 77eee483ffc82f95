"""The probability of an interval, by its tails, by incomplete gamma and beta functions, or by quadrature."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

from sympy import Expr, S, Tuple, exp, oo, sqrt

from ..algebra.calculus import tangent
from ..algebra.functions import IMPOSSIBLE, log
from ..algebra.nodes import Less, Select, Var, free_indices
from ..algebra.tails import LogBetaMass, LogGammaMass, LogMass
from ..derive.joint.masses import all_but_first, by_tails
from ..model.checked import Family
from ..model.intervals import gaps_in_support, support_of
from .atoms import Atoms
from .calls import function_of

_LOW, _HIGH = (Var(f"#{end}", "formal", ()).at() for end in ("first", "last"))


def _rising(mass: Callable[[Expr, Expr], Expr], scale: Callable[[Expr], Expr], low: Expr, high: Expr) -> Expr:
    """P(low ≤ X ≤ high), as the `mass` of Y = scale(X), where `scale` increases from 0 to ∞."""
    return mass(S.Zero if low == -oo else scale(low), oo if high == oo else scale(high))


def _student_odds(t: Expr, df: Expr) -> Expr:
    radius = sqrt(df + t**2)
    return Select(Less(t, 0), df / (radius - t) ** 2, (radius + t) ** 2 / df)


def _counts(mass: Callable[[Expr, Expr, Expr], Expr], point: Expr, low: Expr, high: Expr, last: Expr = oo) -> Expr:
    """P(X ≥ k) is mass(k, 0, point), and P(X < k) is the rest. An interval is a difference of the smaller tails."""

    def tail(k: Expr, ends: tuple[Expr, Expr], before: Expr, after: Expr) -> Expr:
        within = mass(k, *ends) if last == oo else Select(Less(last, k), after, mass(k, *ends))
        return Select(Less(0, k), within, before)

    at_least = partial(tail, ends=(S.Zero, point), before=S.Zero, after=IMPOSSIBLE)
    under = partial(tail, ends=(point, oo), before=IMPOSSIBLE, after=S.Zero)
    if low == -oo or high == oo:
        return at_least(low) if high == oo else under(high + 1)
    upper, lower = at_least(low), under(high + 1)
    return Select(
        Less(upper, lower), upper + log(1 - exp(at_least(high + 1) - upper)), lower + log(1 - exp(under(low) - lower))
    )


def _beta(a: Expr, b: Expr) -> Callable[[Expr, Expr], Expr]:
    return lambda low, high: LogBetaMass(0, 0, a, b, low, high)


# These only save time: any other family is integrated or summed.
_INCOMPLETE: dict[str, Callable[..., Expr]] = {
    "Gamma": lambda shape, rate, *ends: _rising(lambda *at: LogGammaMass(0, shape, *at), lambda x: rate * x, *ends),
    "InverseGamma": lambda shape, scale, low, high: LogGammaMass(
        0, shape, scale / high, oo if low == -oo else scale / low
    ),
    "Beta": lambda a, b, *ends: _rising(_beta(a, b), lambda x: x / (1 - x), *ends),
    "StudentT": lambda df, location, scale, *ends: _rising(
        _beta(df / 2, df / 2), lambda x: _student_odds((x - location) / scale, df), *ends
    ),
    "Poisson": lambda rate, *ends: _counts(lambda *at: LogGammaMass(0, *at), rate, *ends),
    "Binomial": lambda n, p, *ends: _counts(lambda k, *at: _beta(k, n - k + 1)(*at), p / (1 - p), ends[0], ends[1], n),
    "Geometric": lambda p, *ends: _counts(lambda k, *at: _beta(k, S.One)(*at), (1 - p) / p, *ends),
    "NegativeBinomial": lambda mean, size, *ends: _counts(lambda k, *at: _beta(k, size)(*at), mean / size, *ends),
}


def lower_mass(lowering: Atoms, mass: LogMass) -> Expr:
    """The log of an interval's probability, or a derivative of it."""
    family, (_, orders, low, high, *arguments) = lowering.families[mass.family.name], mass.args
    values = dict(zip(family.formals, arguments, strict=True))
    shape = (end if end.is_number else name for end, name in ((low, _LOW), (high, _HIGH)))
    if (formula := _formula(family, *shape, orders)) is not None:
        return lowering.value(formula.xreplace(values | {_LOW: low, _HIGH: high}))
    placeholders = {
        ref.var: Var(f"{family.name} {ref.var.name}", "placeholder", ()) for ref in (family.x, *family.formals)
    }
    log_density = Select(gaps_in_support(family), family.log_density, IMPOSSIBLE).xreplace(placeholders)
    density = function_of(
        lowering, f"log_density_of_{family.name}", [*placeholders.values()], lowering.array(log_density, ())
    )
    first, last = (end.xreplace(values) for end in support_of(family))
    upper = low != -oo or high == oo
    # It is integrated from `bound` outwards, as far as the other end or that of the support.
    ends = (first, high if upper and high != oo else last, high if not upper else first if low == -oo else low)
    defective = upper and ends[1] == oo and not (family.built_in or family.weighted)
    axes = lowering.tape.names.ordered(free_indices(Tuple(*ends, *arguments)))
    arrays = [lowering.array(array, axes) for array in (*ends, *arguments)]
    options = map(int, (upper, family.is_discrete, bool(defective), *orders))
    (result,) = lowering.tape.call("tail_log_probability", arrays, [arrays[0].dims], density, *options)
    return result.at(*axes)


@lru_cache(maxsize=256)
def _formula(family: Family, low: Expr, high: Expr, orders: Tuple) -> Expr | None:
    if family.weighted:
        return None
    formula = all_but_first(family, low, high)
    if formula is None and family.built_in and family.name in _INCOMPLETE:
        formula = _INCOMPLETE[family.name](*family.formals, low, high)
    if formula is None and (formula := by_tails(family, low, high)) is None:
        return None
    for order in orders:
        formula = tangent(formula, [family.formals[order].var], lambda _: S.One)
    return formula
