"""The order in which a book writes factors and terms, and which way round it writes a difference."""

from __future__ import annotations

from sympy import Add, Expr, Function, Mul, S

from ...algebra.logs import is_probability
from ...algebra.nodes import Binder, Indicator, Previous, Ref, Size, Total, has_role, parts_of, total, variables
from .glossary import Glossary
from .rewriting import Density, Each, Named, is_measure, is_over_data
from .symbols import Symbols

_ROLES = (
    "weight",
    "seen",
    "const",
    "formal",
    "param",
    "shown",
    "posterior",
    "latent",
    "input",
    "observed",
    "uncensored",
)


class Order:
    """Sort keys. Ties go by the order of declaration, so the text does not depend on how sympy sorts."""

    def __init__(self, symbols: Symbols, glossary: Glossary) -> None:
        self._symbols = symbols
        self._declared = {name: n for n, name in enumerate(symbols.schema.variables)}
        filled = {shown.var for var, (_, shown) in glossary.filled.items() if var in symbols.spreads}
        self._spreads = symbols.spreads | filled

    def _names(self, expr: Expr) -> tuple[tuple[int, str], ...]:
        """The parameters in an expression, and then its other arrays."""
        ordered = sorted(
            variables(expr), key=lambda var: (var.role != "param", self._declared.get(var.name, -1), var.name)
        )
        return tuple((self._declared.get(var.name, len(self._declared)), var.name) for var in ordered)

    def factor(self, factor: Expr) -> tuple[object, ...]:
        """Numbers, measures, names, brackets, functions, and last sums."""
        base = factor.base if factor.is_Pow else factor
        role = _ROLES.index(base.var.role) if isinstance(base, Ref) and base.var.role in _ROLES else 0
        if isinstance(base, Binder) and not isinstance(base, Each):
            kind = 7
        elif isinstance(base, Density | Each):
            kind = 6
        elif isinstance(base, Function | Named) or self._is_mean_of_log(base):
            kind = 5
        elif not variables(base) and not isinstance(base, Indicator):
            kind = 0 if not base.is_Add and (base.is_number or isinstance(base, Size)) else 1
        else:
            kind = 2 if is_measure(base) else 4 if base.is_Add or isinstance(base, Indicator) else 3
        latest = max((self._declared.get(var.name, -1) for var in variables(base)), default=0) * (kind == 6)
        return kind, role, latest, self._names(base), not base.has(Previous), _size(base)

    def _is_mean_of_log(self, expr: Expr) -> bool:
        known = self._symbols.expectations.get(expr.var) if isinstance(expr, Ref) else None
        return known is not None and isinstance(known[1], Function)

    def vector(self, factor: Expr) -> tuple[object, ...]:
        """Data before coefficients, and those before posterior moments: xᵀβ, wᵀm, Σ⁻¹V."""
        moment = has_role(factor, "posterior", "latent") or not self._spreads.isdisjoint(variables(factor))
        return moment, has_role(factor, "param"), self._names(factor)

    def term(self, term: Expr) -> tuple[object, ...]:
        """What is added before what is taken away; sums over the data first; and residuals, then variances, last."""
        coefficient, body = term.as_coeff_Mul()
        over_data, parts = is_over_data(body, self._symbols), list(parts_of(body))
        spread = not over_data and not self._spreads.isdisjoint(variables(body))
        refs = [part for part in parts if isinstance(part, Ref)]
        off = any(is_measure(ref) and self._symbols.array(ref.var).binary and ref.positions[0] == 0 for ref in refs)
        residual = not over_data and any(
            part.is_Add and has_role(part, "param") and len(variables(part)) > 1 for part in parts
        )
        first_param = self._names(body)[:1] if has_role(body, "param") else ((len(self._declared), ""),)
        literal = tuple(
            int(arg) for part in parts if isinstance(part, Ref | Indicator) for arg in part.args if arg.is_Integer
        )
        outline = (
            spread,
            bool(coefficient < 0),
            not variables(body),
            not over_data,
            off,
            residual,
            not isinstance(body, Ref),
        )
        return *outline, first_param, body.has(Previous), len(parts), self._names(body), literal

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
        elif isinstance(factor, Total):
            (body, indices), sign = factor.opened(), S.NegativeOne if coefficient < 0 else S.One
            inner, turned = oriented(list(Mul.make_args(body)), sign)
            if turned != sign:
                factor, coefficient = total(Mul(*inner), *indices), -coefficient
        result.append(factor)
    return result, coefficient


def _is_backwards(difference: Expr, power: Expr, coefficient: Expr) -> bool:
    def standing(term: Expr) -> tuple[bool, ...]:
        body = term.as_coeff_Mul()[1]
        known = not has_role(body, "param")
        return (
            known and has_role(body, "observed", "uncensored"),
            known and has_role(body, "posterior", "latent") and not body.has(Previous) and not has_role(body, "input"),
            has_role(body, "latent", "posterior") and isinstance(body, Ref),
            known and has_role(body, "input"),
            isinstance(body, Ref) and body.var.role == "param",
        )

    negative = [term for term in difference.args if term.could_extract_minus_sign()]
    positive = [term for term in difference.args if term not in negative]
    if not positive or not negative:
        return not positive
    if is_probability(difference) or (len(difference.args) == 2 and is_probability(-difference)):
        return False
    taken, added = max(map(standing, negative)), max(map(standing, positive))
    if power.is_even:
        return taken > added
    return bool(coefficient < 0) and (taken, len(negative) + 1) > (added, len(positive))
