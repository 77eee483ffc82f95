"""The axes along which a system's Jacobian is block diagonal among some of its unknowns, as for a[g[i]] + b × x[i]."""

from collections.abc import Collection, Sequence

from sympy import Mul, S

from ..algebra.nodes import variables
from ..algebra.products import Kronecker, monomials
from ..derive.derivation import Update
from ..runtime.domains.registry import DOMAINS

Levels = Sequence[tuple[int | None, tuple[int, ...]]]  # `Unknown.group` and `Unknown.levels`, for each unknown


def level_groups(update: Update, states: Collection[str]) -> Levels:
    """Sizes are not known yet, so a dim that the data index is taken to be the longest, and one of states the least."""
    rows = (*update.entries, *update.companions)
    found: list[tuple[int | None, tuple[int, ...]]] = [(None, ())] * len(rows)
    if update.rule not in ("linear", "newton") or update.value is not None:
        return found
    # For each unknown, an axis of each dim that neither the batch nor a domain has taken.
    axes = [
        {
            index.dim: axis
            for axis, index in enumerate(row.positions[: len(row.positions) - DOMAINS[row.var.domain].rank])
            if index not in update.batch
        }
        for row in rows
    ]

    def are_apart(members: Sequence[int], dim: str) -> bool:
        def vanishes(a: int, b: int) -> bool:
            unequal = {Kronecker(rows[a].positions[axes[a][dim]], update.twins[b].positions[axes[b][dim]]): S.Zero}
            return all(Mul(*term.factors).xreplace(unequal) == 0 for term in monomials(S(update.hessian[a][b])))

        return all(dim in axes[n] for n in members) and all(vanishes(a, b) for a in members for b in members)

    indexed = {var.of for line in update.hessian for value in line for var in variables(S(value))}
    dims = sorted({dim for own in axes for dim in own}, key=lambda dim: (dim in states, dim not in indexed, dim))
    for group, first in enumerate(dims):
        members: list[int] = []
        for n in range(len(rows)):
            members += [n] if found[n][0] is None and are_apart([*members, n], first) else []
        shared = [dim for dim in dims if dim == first or are_apart(members, dim)]
        for n in members:
            found[n] = group, tuple(axes[n][dim] for dim in shared)
    return found
