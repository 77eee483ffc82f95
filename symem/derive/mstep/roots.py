"""A parameter whose entries each solve an equation of their own, of a kind that is known to have a formula."""

from __future__ import annotations

from collections.abc import Callable

from sympy import Add, Dummy, Expr, Mul, Poly, Pow, S, atan2, cos, exp, powsimp, sin

from ...algebra.calculus import gradient_terms
from ...algebra.functions import FallingRoot, log
from ...algebra.logs import is_nonnegative
from ...algebra.nodes import Ref, free_indices, fresh, has_role, total, variables
from ...algebra.products import Product, monomials, summed
from ...algebra.separation import separate
from ...algebra.tidy import without_common_factors
from ...runtime.domains.registry import DOMAINS
from ..derivation import Update

Tidy = Callable[[Expr], Expr]
DATA = ("observed", "input", "posterior", "weight", "seen")


def _by_function(terms: list[Product], entry: Ref, t: Dummy) -> dict[Expr, list[Product]] | None:
    """The gradient as Σ f(t) × coefficient, where t is the entry; None if it holds other entries, or is inseparable."""
    parts: dict[Expr, list[Product]] = {}
    for function, coefficient in separate(terms, [entry.var]):
        scale, of_t = powsimp(function.xreplace({entry: t}), combine="exp").as_independent(t, as_Add=False)
        if entry.var in variables(of_t) | variables(scale) or not free_indices(of_t).isdisjoint(coefficient.over):
            return None
        parts.setdefault(of_t, []).append(coefficient * Product.of(scale))
    return parts


def simplex_update(q: Expr, entry: Ref, tidy: Tidy) -> Update | None:
    """Maximise Σ counts × log θ on the simplex: the Lagrange condition counts / θ = λ gives θ = counts / Σ counts."""
    terms, t = gradient_terms(q, entry), Dummy("t", positive=True)
    parts = _by_function(terms, entry, t)
    if parts is None or set(parts) != {1 / t}:
        return None
    counts, other = tidy(summed(parts[1 / t])), fresh(entry.positions[-1].dim)
    normaliser = tidy(total(counts.xreplace({entry.positions[-1]: other}), other))
    return Update(
        "simplex", (entry,), (counts / entry,), value=counts / normaliser, counts=counts, normaliser=normaliser
    )


def root_update(q: Expr, entry: Ref, tidy: Tidy) -> Update | None:
    """Solve ∂Q/∂θ = 0 if it is A sin θ + B cos θ, two powers of θ or of exp θ, or at most quadratic once cleared."""
    terms = gradient_terms(q, entry)
    t = Dummy("t", real=True) if DOMAINS[entry.var.domain].low < 0 else Dummy("t", positive=True)
    parts = _by_function(terms, entry, t)
    if not parts:
        return None
    slope = Add(*(function.xreplace({t: entry}) * tidy(summed(part)) for function, part in parts.items()))
    reduced = without_common_factors(list(parts.values()), lambda factor: not has_role(factor, *DATA))
    coefficients = dict(zip(parts, map(summed, reduced), strict=True))
    logged = {node.args[0].xreplace({entry: t}) for node in q.atoms(log)}
    solved = (
        _angle(coefficients, t, tidy) or _two_powers(coefficients, t, tidy) or _rational(coefficients, t, tidy, logged)
    )
    if solved is None:
        return None
    equation, value = solved
    return Update("root", (entry,), (slope,), (equation.xreplace({t: entry}),), value)


def ratio(numerator: Expr, denominator: Expr) -> Expr:
    """A quotient, with no minus sign or fraction that both sides share."""
    scale = S.One
    if denominator != 0:
        lead = max((term.coefficient for term in monomials(denominator)), key=lambda c: (bool(c > 0), -abs(c)))
        scale = lead if denominator.is_Add else denominator.as_coeff_Mul()[0]
    return (numerator / scale) / (denominator / scale)


def _angle(coefficients: dict[Expr, Expr], t: Dummy, tidy: Tidy) -> tuple[Expr, Expr] | None:
    if set(coefficients) != {sin(t), cos(t)} or t.is_positive:
        return None
    # Of the two roots of a cos t - b sin t, this is the one where it falls.
    a, b = tidy(coefficients[cos(t)]), tidy(-coefficients[sin(t)])
    return a * cos(t) - b * sin(t), atan2(a, b, evaluate=False)


def _two_powers(coefficients: dict[Expr, Expr], t: Dummy, tidy: Tidy) -> tuple[Expr, Expr] | None:
    if len(coefficients) != 2:
        return None
    exponential = any(isinstance(function, exp) for function in coefficients)
    powers = [power for function in coefficients if (power := _power(function, t, exponential)) is not None]
    if len(powers) < 2 or not (exponential or t.is_positive):
        return None
    (p, a), (q, b) = zip(powers, coefficients.values(), strict=True)
    if (p - q).could_extract_minus_sign():
        (p, a), (q, b) = (q, b), (p, a)
    a, b, gap = tidy(-a), tidy(b), (p - q).expand()
    if exponential:
        return b - a * exp(gap * t), log(ratio(b, a)) / gap
    return b - a * t**gap, Pow(ratio(b, a), 1 / gap, evaluate=bool(gap == 1))


def _power(function: Expr, t: Dummy, exponential: bool) -> Expr | None:
    if function == 1:
        return S.Zero
    if exponential:
        power = function.args[0] / t if isinstance(function, exp) else t
    else:
        base, power = function.as_base_exp()
        power = power if base == t else t
    return None if power.has(t) else power


def _rational(coefficients: dict[Expr, Expr], t: Dummy, tidy: Tidy, logged: set[Expr]) -> tuple[Expr, Expr] | None:
    denominators: dict[Expr, int] = {}
    for base, power in (factor.as_base_exp() for function in coefficients for factor in Mul.make_args(function)):
        if not power.is_Integer or not base.is_polynomial(t):
            return None
        if power < 0:
            denominators[base] = max(denominators.get(base, 0), -power)
    if len(denominators) > 3:
        return None
    multiple = Mul(*(base**power for base, power in denominators.items()))
    by_power: dict[int, Expr] = {}
    for function, coefficient in coefficients.items():
        for (power,), factor in Poly(function * multiple, t, domain="EX").terms():
            by_power[power] = by_power.get(power, S.Zero) + Add(*(factor * term for term in Add.make_args(coefficient)))
    by_power = {power: value for power, raw in by_power.items() if (value := tidy(raw)) != 0}
    low = min(by_power, default=0) if t.is_positive else 0
    c, b, a = (by_power.pop(low + n, S.Zero) for n in range(3))
    if by_power or a == b == 0:
        return None
    if a == 0:
        return c + b * t, ratio(c, tidy(-b))
    # The maximum is the root at which the gradient falls, which takes knowing the sign of what was cleared.
    positive = {_scaled(argument) for argument in logged}
    if all(base in positive or (base == t and t.is_positive) or is_nonnegative(base) for base in denominators):
        return c + b * t + a * t**2, FallingRoot(a, b, c)
    return None


def _scaled(expr: Expr) -> Expr:
    return expr.primitive()[1]
