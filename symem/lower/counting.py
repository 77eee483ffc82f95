"""A sum over the rows in which each function of one level's parameters is weighted by that level's count."""

from sympy import Add, Expr, Mul

from ..algebra.functions import log
from ..algebra.nodes import Index, Ref, free_indices, has_role, total
from ..algebra.products import Kronecker, products
from .lookups import Lookups, as_table


def by_counts(body: Expr, row: Index, plates: tuple[str, ...]) -> Expr:
    """Σᵢ body, with each Σᵢ dᵢ log θ[gᵢ] as Σₜ nₜ log θₜ. The counts nₜ read only the data, so they are kept."""

    def opens(part: Expr) -> bool:
        return (part.is_Add or part.is_Mul) and any(isinstance(node.args[0], Ref) for node in part.atoms(log))

    counted, others = [], {}
    for term in products(body, lambda part: opens(part) and has_role(part, "param")):
        function, data = (Mul(*side) for side in term.split(lambda factor: has_role(factor, "param")))
        lookups: Lookups = {}
        table = as_table(function, plates, lookups) if isinstance(function, log) else None
        if table is None or len(lookups) > 1 or free_indices(function) != {row}:
            others.setdefault(function, []).append(term.coefficient * data)
            continue
        (((position, _), level),) = lookups.items()
        counted.append(term.coefficient * total(table * total(data * Kronecker(level, position), row), level))
    if not counted:
        return total(body, row)
    return Add(*counted, *(total(function * _joined(parts), row) for function, parts in others.items()))


def _joined(terms: list[Expr]) -> Expr:
    """Their sum, in which y and 1 − y have met."""
    return Add(*(product.expr for term in terms for product in products(term, lambda part: part.is_Add or part.is_Mul)))
