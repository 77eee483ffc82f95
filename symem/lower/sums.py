"""Sums as array steps: a contraction, a scatter where the data choose the entry, or a total from factors."""

from __future__ import annotations

from sympy import Add, Expr, Mul, Pow, S, exp, nan

from ..algebra.functions import LogBesselI, LogGamma, LogGrowth, LogNormalBetween, LogRising, log
from ..algebra.logs import is_nonnegative
from ..algebra.nodes import (
    Both,
    Index,
    Indicator,
    Less,
    Ref,
    Select,
    Total,
    addends,
    free_indices,
    has_role,
    parts_of,
    variables,
)
from ..algebra.products import Kronecker, Product, contracted, products
from ..algebra.tails import LogMass
from .atoms import Atoms
from .contraction import contract
from .factored import factors_of, with_row_totals
from .lookups import TILED


def lower_total(lowering: Atoms, expr: Total) -> Expr:
    """An atom with the value of a sum."""
    body, over = expr.opened()

    def chooses(part: Expr) -> bool:
        """Whether it holds a delta on the data, which must become a scatter to avoid an array of rows by levels."""
        if any(factors_of(var, lowering.definitions) for var in variables(part)):
            return True  # and this would have to be formed
        if part.is_Add or part.is_Mul:
            return any(map(chooses, part.args))
        return _choosing(part, over) is not None and has_role(part, *TILED)

    terms = (Product(over=over) * product for term in addends(body) for product in products(term, chooses))
    return lowering.value(Add(*(_lower_product(lowering, contracted(term)) for term in terms)))


def _lower_product(lowering: Atoms, product: Product) -> Expr:
    product, positions = _without_deltas(product)
    placed = free_indices(Mul(*positions.values()))
    absent = tuple(
        i for i in product.over if i not in placed and all(i not in free_indices(f) for f in product.factors)
    )
    over = tuple(index for index in product.over if index not in absent)
    outside, inside = product.split(product.is_outside)
    scale = Product(product.coefficient, outside, absent).expr
    if not over:
        return scale
    protected = _without_overflow(with_strong_zeros(inside))
    factors = [part for factor in protected for part in lowering.posterior_factors(factor, over)]
    factors = _with_masks_folded(lowering, factors)
    if not positions:
        factors, over = with_row_totals(lowering, factors, over)
    ranks = {id(factor): _weight_rank(factor) for factor in factors}
    weights = sorted((f for f in factors if ranks[id(f)] < 3), key=lambda f: (ranks[id(f)], len(free_indices(f))))
    others = [lowering.operand(factor) for factor in factors if ranks[id(factor)] == 3]
    if not factors:
        others = [lowering.tape.map(S.One, lowering.tape.names.ordered(placed))]
    result = contract(lowering.tape, [*map(lowering.operand, weights)], others, set(over) - placed)
    if positions:
        at = {index: lowering.position(position, index.dim) for index, position in positions.items()}
        result = lowering.tape.scatter(result, over, at)
    return Mul(lowering.value(scale), result)


def _without_deltas(product: Product) -> tuple[Product, dict[Index, Expr]]:
    """Take out each delta by which a summed-over position chooses an entry of the result."""
    positions: dict[Index, Expr] = {}
    while found := next(filter(None, (_choosing(factor, product.over) for factor in product.factors)), None):
        delta, index, position = found
        positions[index] = position
        rest = (f if product.is_outside(f) else f.xreplace({index: position}) for f in product.factors if f != delta)
        product = product.having(rest)
    return product, positions


def _choosing(factor: Expr, over: tuple[Index, ...]) -> tuple[Expr, Index, Expr] | None:
    if isinstance(factor, Kronecker):
        for index, position in (factor.args, factor.args[::-1]):
            used = free_indices(position)
            if isinstance(index, Index) and index not in (*over, *used) and not used.isdisjoint(over):
                return factor, index, position
    return None


def _with_masks_folded(lowering: Atoms, factors: list[Expr]) -> list[Expr]:
    """seen × (x - μ)ⁿ as (seen × (x - μ))ⁿ, so that the sums of every power share one masked residual."""
    for mask in (factor for factor in factors if isinstance(factor, Ref) and factor.var.role == "seen"):
        for factor in factors:
            base, power = factor.as_base_exp()
            if base.is_Add and power.is_Integer and power > 0 and free_indices(mask) < free_indices(base):
                rest = [other for other in factors if other is not mask and other is not factor]
                return [*rest, lowering.value(Mul(mask, base)) ** power] if len(mask.positions) > 1 else factors
    return factors


def _weight_rank(factor: Expr) -> int:
    if isinstance(factor, Ref) and factor.var.role == "weight":
        return 0
    if isinstance(factor, Ref) and factor.var.domain == "probability" and factor.var.role in ("posterior", "step"):
        return 1
    return 2 if isinstance(factor, Indicator) else 3


def with_strong_zeros(factors: tuple[Expr, ...]) -> list[Expr]:
    """Make a factor that may not be finite 0 where a guard beside it is 0."""
    guards = [factor for factor in factors if isinstance(factor, Indicator) and not isinstance(factor, Kronecker)]
    protected = []
    for factor in factors:
        near = [guard for guard in guards if not free_indices(guard).isdisjoint(free_indices(factor))]
        if near and not any(map(_may_fail, parts_of(factor))):  # keep to guards that add no axis
            own = [guard for guard in near if free_indices(guard) <= free_indices(factor)]
            near = own if any(_has_unknown_sign(part) or _may_overflow(part) for part in parts_of(factor)) else []
        risky = near and not isinstance(factor, Indicator)
        protected.append(Select(Both(*near), _tails_where(Both(*near), factor), 0) if risky else factor)
    return protected


def _without_overflow(factors: list[Expr]) -> list[Expr]:
    """Make a factor that may overflow 0 where the posterior is 0, as it is in the rows of a distant component."""
    posteriors = [factor for factor in factors if _weight_rank(factor) == 1]
    protected = []
    for factor in factors:
        near = [Less(0, posterior) for posterior in posteriors if free_indices(posterior) <= free_indices(factor)]
        protected.append(Select(Both(*near), factor, 0) if any(map(_may_overflow, parts_of(factor))) else factor)
    return protected


def _may_overflow(part: Expr) -> bool:
    grows = isinstance(part, exp) or (isinstance(part, Pow) and not part.exp.is_Number)
    return grows and has_role(part, "param") and has_role(part, *TILED)


def _tails_where(guard: Expr, expr: Expr) -> Expr:
    """Make the ends of each interval NaN where the guard is 0, so that no discarded mass is integrated."""
    spared = {}
    for mass in (mass for mass in expr.atoms(LogMass) if free_indices(mass) <= free_indices(expr)):
        ends = (end if end.is_number else Select(guard, end, nan) for end in mass.args[2 : LogMass.FIRST_ARGUMENT])
        spared[mass] = LogMass(*mass.args[:2], *ends, *mass.args[LogMass.FIRST_ARGUMENT :])
    return expr.xreplace(spared)


def _may_fail(part: Expr) -> bool:
    partial = isinstance(part, log | LogGamma | LogRising | LogGrowth | LogBesselI | LogNormalBetween | LogMass)
    partial |= isinstance(part, Pow) and not (part.exp.is_Integer and part.exp > 0)
    return partial and (has_role(part, *TILED) or not has_role(part, "param") and bool(free_indices(part)))


def _has_unknown_sign(part: Expr) -> bool:
    """Whether it may be undefined for some states, as the logarithm of c[k] − c[k − 1] is at the ends."""
    if isinstance(part, Pow):
        return not (part.exp.is_Integer and part.exp > 0) and not is_nonnegative(part.base)
    return isinstance(part, LogNormalBetween) or (isinstance(part, log) and not is_nonnegative(part.args[0]))
