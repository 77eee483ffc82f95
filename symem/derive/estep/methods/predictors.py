"""Terms that read normal latents only through one linear predictor η, and their means, which are integrals over η."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from sympy import Abs, Add, Expr, Mul, S, count_ops, exp, expand_mul

from ....algebra.calculus import degree, tangent
from ....algebra.functions import Logistic, Sign, Softplus
from ....algebra.nodes import (
    Binder,
    Indicator,
    Ref,
    Size,
    Var,
    addends,
    fresh,
    map_arguments,
    parts_of,
    total,
    variables,
)
from ....algebra.products import products
from ....runtime.schema import PREDICTOR
from ...plates import array
from ...stage import Definition

ETA = Var("eta", "predictor", ()).at()  # stands for the predictor in a function of it

NODE = fresh(f"#nodes:{PREDICTOR}")
ABSCISSAE, WEIGHTS = array("abscissae", NODE), array("node_weights", NODE)


def standard_rule() -> tuple[Definition, Definition]:
    """The trapezoid rule for a standard normal. Where η is widely spread, it needs fewer nodes than Gauss's."""
    count, other = Size(NODE.dim), fresh(NODE.dim)
    density = exp(-(ABSCISSAE**2) / 2)
    return (
        Definition(ABSCISSAE, 7 * (2 * NODE + 1 - count) / (count + 2)),
        Definition(WEIGHTS, density / total(density.xreplace({NODE: other}), other)),
    )


@dataclass(frozen=True)
class Predictor:
    """`value` is linear in the `unknowns`."""

    value: Expr
    unknowns: frozenset[Var]

    @classmethod
    def within(cls, expr: Expr, unknowns: Collection[Var]) -> Predictor | None:
        """The first of the largest linear parts of an expression, without any factor."""
        expr = _exponentials_joined(expr, unknowns)
        while (expr.is_Mul or degree(expr, unknowns) > 1) and not isinstance(expr, Binder | Ref):
            held = [arg for arg in expr.args if not variables(arg).isdisjoint(unknowns)]
            expr = max(held, key=lambda arg: degree(arg, unknowns))
        if degree(expr, unknowns) != 1:
            return None
        is_negated = all(term.could_extract_minus_sign() for term in addends(_held(expr, unknowns)))
        return cls(-expr if is_negated else expr, frozenset(unknowns))

    @property
    def random(self) -> Expr:
        """Without its offset."""
        return _held(self.value, self.unknowns)

    def function(self, expr: Expr) -> Expr | None:
        """An expression as a smooth function of `ETA`, if it reads the unknowns in no other way."""
        random = self.random

        def visit(part: Expr) -> Expr:
            if variables(part).isdisjoint(self.unknowns):
                return part
            if not part.is_Mul and degree(part, self.unknowns) == 1:
                held = _held(part, self.unknowns)
                for ratio in (addends(held)[0] / term for term in addends(random)):
                    if variables(ratio).isdisjoint(self.unknowns) and expand_mul(held - ratio * random) == 0:
                        return ratio * ETA + (part - held) - ratio * (self.value - random)
            if isinstance(part, Binder | Ref):
                return part
            linear = [term for term in addends(part) if degree(term, self.unknowns) == 1]
            if len(linear) > 1 and degree(part, self.unknowns) > 1:  # the predictor itself, beside a function of it
                return visit(Add(*linear)) + Add(*(visit(term) for term in part.args if term not in linear))
            return map_arguments(_exponentials_joined(part, self.unknowns), visit)

        found = visit(_exponentials_joined(expr, self.unknowns))
        has_kink = any(isinstance(part, Indicator | Abs | Sign) and part.has(ETA) for part in parts_of(found))
        return None if has_kink or not variables(found).isdisjoint(self.unknowns) else collected(found)


def _held(expr: Expr, unknowns: Collection[Var]) -> Expr:
    return Add(*(term for term in addends(expr) if not variables(term).isdisjoint(unknowns)))


def _exponentials_joined(expr: Expr, unknowns: Collection[Var]) -> Expr:
    """exp(u) exp(v) as exp(u + v)."""
    powers = [part for part in Mul.make_args(expr) if isinstance(part, exp) and _held(part, unknowns) != 0]
    if len(powers) < 2:
        return expr
    return Mul(exp(Add(*(part.args[0] for part in powers))), *(part for part in expr.args if part not in powers))


def slope_of(function: Expr) -> Expr:
    """The derivative by `ETA`."""
    return tangent(function, [ETA.var], lambda _: S.One)


def collected(function: Expr) -> Expr:
    """With one term for each function of `ETA`. A function of −η is turned into one of η, so that the two share it."""

    def turned(part: Expr) -> Expr:
        if not part.has(ETA) or part == ETA:
            return part
        if isinstance(part, Softplus | Logistic) and slope_of(part.args[0]).could_extract_minus_sign():
            mirror = part.func(-part.args[0])
            return part.args[0] + mirror if isinstance(part, Softplus) else 1 - mirror
        return map_arguments(part, turned) if part.is_Add or part.is_Mul else part

    factors: dict[Expr, list[Expr]] = {}
    for term in products(turned(function), lambda part: part.has(ETA) and (part.is_Add or part.is_Mul)):
        held, others = term.split(lambda factor: factor.has(ETA))
        factors.setdefault(Mul(*held), []).append(Mul(term.coefficient, *others))
    return Add(*(held * min(Add(*rest), expand_mul(Add(*rest)), key=count_ops) for held, rest in factors.items()))


def normal_mean(function: Expr, mean: Expr, variance: Expr) -> Expr:
    """Of a function of a normal `ETA`: exactly for quadratics and exponentials, and otherwise by `standard_rule`."""
    means = ((term, _exact_mean(term, mean, variance)) for term in addends(function))
    return Add(*(_over_nodes(term, mean, variance) if exact is None else exact for term, exact in means))


def mean_of_slope(function: Expr, mean: Expr, variance: Expr) -> Expr:
    """The `normal_mean` of a function's derivative. On nodes it is E[ξ f] / √v, by Stein's identity.

    That is the exact slope of the rule's own sum, so q settles at the maximum of the bound however rough the rule is.
    """
    rough = [term for term in addends(function) if _exact_mean(term, mean, variance) is None]
    by_stein = Add(*(_over_nodes(ABSCISSAE * term, mean, variance) for term in rough)) / variance**S.Half
    return normal_mean(collected(slope_of(function - Add(*rough))), mean, variance) + by_stein


def _exact_mean(term: Expr, mean: Expr, variance: Expr) -> Expr | None:
    power = Add(*(part.args[0] for part in Mul.make_args(term) if isinstance(part, exp) and part.has(ETA)))
    rest = Mul(*(part for part in Mul.make_args(term) if not (isinstance(part, exp) and part.has(ETA))))
    if degree(term, [ETA.var]) <= 2:
        return (term + variance * slope_of(slope_of(term)) / 2).xreplace({ETA: mean})
    if degree(power, [ETA.var]) == 1 and not rest.has(ETA):
        return (rest * exp(power + slope_of(power) ** 2 * variance / 2)).xreplace({ETA: mean})
    return None


def _over_nodes(term: Expr, mean: Expr, variance: Expr) -> Expr:
    term = term.xreplace({ETA: mean + variance**S.Half * ABSCISSAE})
    inside = Mul(*(part for part in Mul.make_args(term) if part.has(NODE)))
    return Mul(*(part for part in Mul.make_args(term) if not part.has(NODE)), total(WEIGHTS * inside, NODE))
