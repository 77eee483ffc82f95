"""Symbols that are explained where they first appear: design vectors, stacks, masks and special functions."""

from __future__ import annotations

from collections.abc import Hashable

from sympy import Expr, Mul, S

from ...algebra.functions import FallingRoot
from ...algebra.nodes import Both, Indicator, Not, Ref, Same, Select, Var, conjuncts, map_arguments, parts_of
from .boxes import Box, Letter, Word
from .equations import Equations

_LONGEST_ROOT = 40  # nodes in the coefficients of a quadratic whose root is written out


class Glossary:
    """Keeps what has been written and not yet explained."""

    def __init__(self, equations: Equations) -> None:
        self.equations, self.symbols = equations, equations.symbols
        self._mentioned: dict[Hashable, bool] = {}
        # For the mean and covariance of each vector's missing cells: that array, and the one shown in its place.
        self.filled: dict[Var, tuple[Ref, Ref]] = {
            notation.completes.var: (notation.completes, ref)
            for stage in self.symbols.derivation.stages
            for ref, notation in stage.notation.items()
            if notation.completes is not None
        }

    def mention(self, key: Hashable) -> None:
        self._mentioned.setdefault(key, False)

    def take_new(self) -> list[Hashable]:
        """What has been mentioned since the last call."""
        new = [key for key, explained in self._mentioned.items() if not explained]
        self._mentioned |= dict.fromkeys(new, True)
        return new

    def symbol(self, meaning: str) -> Letter:
        self.mention(meaning)
        return self.symbols.general[meaning]

    def function(self, name: str) -> Box:
        self.mention(name)
        return self.symbols.function(name) or Word(_SHORT_NAMES.get(name, name))

    def abbreviated(self, expr: Expr) -> Expr:
        """With names for rows whose missing cells are filled in, for cases, and for a long quadratic's coefficients."""
        if isinstance(expr, Ref):
            return expr
        if expr.is_Mul or _is_conditional(expr):
            expr = self._cases(expr)
        expr = map_arguments(expr, self.abbreviated)
        if isinstance(expr, FallingRoot) and sum(1 for _ in parts_of(expr)) > _LONGEST_ROOT:
            sign = -1 if expr.args[0].could_extract_minus_sign() else 1
            stems = zip(expr.args, ("AFU", "BGV", "CHW"), strict=True)
            return FallingRoot(*(sign * self.equations.name(sign * value, letters) for value, letters in stems))
        return self._filled_in(expr) if expr.is_Mul else expr

    def _cases(self, product: Expr) -> Expr:
        """Factors f^𝟙[a] g^𝟙[b], where a excludes b, as one array that is f if a holds, g if b does, and else 1."""
        groups: list[dict[Expr, Expr]] = []
        for factor in filter(_is_conditional, Mul.make_args(product)):
            condition = Both(*(f if isinstance(f, Indicator) else Same(f, 1) for f in Mul.make_args(factor.exp)))
            fitting = (g for g in groups if all(other == condition or Both(condition, other) == 0 for other in g))
            if (group := next(fitting, None)) is None:
                groups.append(group := {})
            group[condition] = group.get(condition, S.One) * factor.base
        rest = (factor for factor in Mul.make_args(product) if not _is_conditional(factor))
        return Mul(*rest, *(self.equations.name(_selection(g), "egdqφχ") for g in groups)) if groups else product

    def _filled_in(self, product: Expr) -> Expr:
        for factor in product.args:
            if isinstance(factor, Ref) and factor.var in self.filled:
                masks = [f for f in product.args if isinstance(1 - f, Ref) and (1 - f).var.role == "seen"]
                masks = [mask for mask in masks if (1 - mask).positions[-1] in factor.positions]
                ref, shown = self.filled[factor.var]
                shown = shown.xreplace(dict(zip(ref.positions, factor.positions, strict=True)))
                rest = Mul(*(f for f in product.args if f != factor and f not in masks))
                if self.symbols.array(shown.var).symmetric:
                    return rest * shown if len(masks) == 2 else product
                if len(masks) == 1:
                    seen = 1 - masks[0]
                    return rest * (shown - self.symbols.derivation.model.variables[seen.var.name].at(*seen.positions))
        return product


def _is_conditional(factor: Expr) -> bool:
    """Whether it is raised to a power that is 0 or 1."""
    return bool(factor.is_Pow) and all(
        isinstance(part, Indicator) or isinstance(part, Ref) and part.var.role == "seen"
        for part in Mul.make_args(factor.exp)
    )


def _selection(cases: dict[Expr, Expr]) -> Expr:
    """Nested `Select`s for exclusive conditions. The last needs no test if the conditions cover everything."""
    (first, value), *others = sorted(cases.items(), key=lambda case: isinstance(case[0], Not))
    if not others:
        return Select(first, value, S.One)
    covered = sum(S.Half ** len(conjuncts(condition)) for condition in cases) == 1
    if covered and all(Not(part) in {p for c in cases for p in conjuncts(c)} for c in cases for part in conjuncts(c)):
        rest = others.pop()[1]
    else:
        rest = S.One
    for condition, option in reversed(others):
        rest = Select(condition, option, rest)
    return Select(first, value, rest)


_SHORT_NAMES = {
    "exponential": "expm",
    "exponential_slopes": "dexpm",
    "deviation": "dev",
    "normal_excess": "excess",
    "normal_tail_variance": "tailvar",
    "normal_mean_between": "midmean",
    "normal_variance_between": "midvar",
    "exponential_head_mean": "headmean",
    "larger": "max",
    "smaller": "min",
}
