"""A sum over the rows in which each function of one level's parameters is weighted by that level's count."""

from sympy import Add, Expr, Mul

from ..algebra.functions import log
from ..algebra.logs import is_nonnegative
from ..algebra.nodes import Index, Indicator, Ref, free_indices, has_role, total
from ..algebra.products import Kronecker, products
from .lookups import Lookups, as_table


def by_counts(body: Expr, row: Index, plates: tuple[str, ...]) -> Expr | None:
    """Σᵢ body, with each Σᵢ dᵢ log θ[gᵢ] as Σₜ nₜ log θₜ. The counts nₜ read only the data, so they are kept.

    None if there is no such term.
    """

    def opens(part: Expr) -> bool:
        return (part.is_Add or part.is_Mul) and any(map(_is_log_of_entry, part.atoms(log)))

    counted = []
    others: dict[Expr, Expr] = {}
    for term in products(body, opens):
        function, data = (Mul(*side) for side in term.split(lambda factor: has_role(factor, "param")))
        guards = Mul(*(factor for factor in term.factors if isinstance(factor, Indicator) and data.has(factor)))
        lookups: Lookups = {}
        table = as_table(function, plates, lookups) if _is_log_of_entry(function) else None
        if table is None or len(lookups) > 1 or free_indices(function) != {row}:
            others.setdefault(guards * function, []).append(term.coefficient * data / guards)
            continue
        (((position, _), level),) = lookups.items()
        counted.append(term.coefficient * total(table * total(data * Kronecker(level, position), row), level))
    if not counted:
        return None
    return Add(*counted, *(total(function * _joined(parts), row) for function, parts in others.items()))


def _is_log_of_entry(expr: Expr) -> bool:
    entry = expr.args[0] if isinstance(expr, log) else None
    return isinstance(entry, Ref) and entry.var.role == "param" and is_nonnegative(entry)


def _joined(terms: list[Expr]) -> Expr:
    """The sum of the terms, multiplied out so that y + (1 − y) cancels."""
    return Add(*(product.expr for term in terms for product in products(term, lambda part: part.is_Add or part.is_Mul)))
