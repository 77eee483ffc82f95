"""The order in which a book writes the factors of a product and the terms of a sum, and which way round a difference."""

from __future__ import annotations

from sympy import Add, Expr, Function, Mul, S

from ..algebra.logs import is_probability
from ..algebra.nodes import Binder, Indicator, LogDet, Previous, Ref, Size, Total, has_role, parts_of, variables
from .rewriting import Density, Named, is_measure

_ROLES = ("weight", "seen", "const", "formal", "param", "shown", "posterior", "latent", "input", "observed")


class Order:
    """Sort keys. Ties go by the order of declaration, so the text does not depend on how sympy sorts."""

    def __init__(self, declared: list[str]) -> None:
        self._declared = {name: n for n, name in enumerate(declared)}

    def _names(self, expr: Expr) -> tuple[tuple[int, str], ...]:
        own = [var for var in variables(expr) if var.role == "param"] or variables(expr)
        return tuple(sorted((self._declared.get(var.name, len(self._declared)), var.name) for var in own))

    def factor(self, factor: Expr) -> tuple[object, ...]:
        """Numbers, measures, names, brackets, functions, and last sums."""
        base = factor.base if factor.is_Pow else factor
        role = _ROLES.index(base.var.role) if isinstance(base, Ref) and base.var.role in _ROLES else 0
        if isinstance(base, Binder):
            kind = 7
        elif isinstance(base, Density):
            kind = 6
        elif isinstance(base, Function | LogDet | Named):
            kind = 5
        elif not variables(base) and not isinstance(base, Indicator):
            kind = 0 if not base.is_Add and (base.is_number or isinstance(base, Size)) else 1
        else:
            kind = 2 if is_measure(base) else 4 if base.is_Add or isinstance(base, Indicator) else 3
        latest = max((self._declared.get(var.name, -1) for var in variables(base)), default=0) * (kind == 6)
        return kind, role, latest, self._names(base), not base.has(Previous), _size(base)

    def vector(self, factor: Expr) -> tuple[object, ...]:
        """Data before coefficients, and those before posterior means: xᵀβ, wᵀm."""
        roles = [has_role(factor, "posterior", "latent"), has_role(factor, "param")]
        return *roles, self._names(factor)

    def term(self, term: Expr) -> tuple[object, ...]:
        """Sums over the data first; and an observation, then what is taken from it."""
        coefficient, body = term.as_coeff_Mul()
        sums = [factor for factor in Mul.make_args(body) if isinstance(factor, Total) and factor.has(Ref)]
        over_data = any(has_role(series, "posterior", "observed") for series in sums)
        measures = [factor for series in sums for factor in Mul.make_args(series.args[0]) if is_measure(factor)]
        off = any(isinstance(factor, Ref) and factor.positions[:1] == (0,) for factor in measures)
        constant = not variables(body)
        spread = any(var.name.startswith(("covariance", "cross")) for var in variables(body) if var.role == "posterior")
        literal = tuple(
            int(p) for ref in parts_of(body) if isinstance(ref, Ref | Indicator) for p in ref.args if p.is_Integer
        )
        key = self._names(body)[:1] if has_role(body, "param") else ()
        return (
            bool(coefficient < 0),
            constant,
            not over_data,
            spread,
            off,
            key,
            body.has(Previous),
            _size(body),
            literal,
        )

    def terms(self, expr: Expr) -> list[Expr]:
        terms = sorted(Add.make_args(expr), key=self.term)
        one_first = len(terms) == 2 and terms[1] == 1 and isinstance(terms[0], Function)  # 1 + exp(x)
        return terms[::-1] if one_first else terms


def _size(expr: Expr) -> int:
    return sum(1 for _ in parts_of(expr))


def oriented(factors: list[Expr], coefficient: Expr) -> tuple[list[Expr], Expr]:
    """The same product with each difference the natural way round: x − μ, μ − 20, a − 1, but 1 − p."""
    result = []
    for factor in factors:
        base, power = factor.as_base_exp()
        if base.is_Add and power.is_Integer and power > 0 and _is_backwards(base, power, coefficient):
            factor, coefficient = (-base) ** power, coefficient * S.NegativeOne**power
        result.append(factor)
    return result, coefficient


def _is_backwards(difference: Expr, power: Expr, coefficient: Expr) -> bool:
    def standing(term: Expr) -> tuple[bool, ...]:
        body = term.as_coeff_Mul()[1]
        known = not has_role(body, "param")
        return (
            known and has_role(body, "observed"),
            known and has_role(body, "posterior", "latent") and not body.has(Previous) and not has_role(body, "input"),
            has_role(body, "latent", "posterior") and isinstance(body, Ref),
            isinstance(body, Ref) and body.var.role == "param",
        )

    negative = [term for term in difference.args if term.could_extract_minus_sign()]
    positive = [term for term in difference.args if term not in negative]
    if not positive or not negative:
        return not positive
    if is_probability(difference) or (len(difference.args) == 2 and is_probability(-difference)):
        return False
    backwards = max(map(standing, negative)) > max(map(standing, positive))
    return backwards and bool(power.is_even or coefficient < 0)
