"""Parameters that move together: one linear solve where Q is quadratic in them, and Newton's method otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product as choices_of

from sympy import Expr, S

from ...algebra.calculus import gradient_terms
from ...algebra.nodes import Index, Inverse, Ref, Var, free_indices, fresh, has_role, replace_entries, variables
from ...algebra.products import Kronecker, Product, contracted, summed
from ...algebra.tidy import without_common_factors
from ...runtime.domains.registry import DOMAINS
from ..derivation import Update
from .roots import DATA, Tidy, ratio


def entry_of(var: Var) -> Ref:
    """An entry at indices of its own."""
    return var.at(*map(fresh, var.dims))


@dataclass(frozen=True)
class _System:
    """Equations, one for each entry, that fall apart into one system for each value of `batch`."""

    entries: tuple[Ref, ...]
    equations: tuple[list[Product], ...]
    batch: tuple[Index, ...]
    twins: tuple[Ref, ...]
    jacobian: tuple[tuple[list[Product], ...], ...]


def _renamed(terms: list[Product], names: dict[Expr, Expr]) -> list[Product]:
    return [term.having(factor.xreplace(names) for factor in term.factors) for term in terms]


def _system(
    entries: Sequence[Ref], equations: Sequence[list[Product]], apart: Sequence[Index] = (), symmetric: bool = False
) -> _System:
    """Find the axes along which the equations do not touch one another, and give each one index."""
    twins, jacobian = [entry_of(entry.var) for entry in entries], list[list[list[Product]]]()
    for n, equation in enumerate(map(summed, equations)):
        jacobian.append([])
        for m, twin in enumerate(twins):
            swaps = zip(entries[m].positions + twins[n].positions, twin.positions + entries[n].positions, strict=True)
            is_known = symmetric and m < n
            jacobian[n].append(_renamed(jacobian[m][n], dict(swaps)) if is_known else gradient_terms(equation, twin))
    names: dict[Expr, Expr] = {}
    batch = []
    for axes in choices_of(*(range(len(entry.positions)) for entry in entries)):
        rows = [entry.positions[axis] for entry, axis in zip(entries, axes, strict=True)]
        columns = [twin.positions[axis] for twin, axis in zip(twins, axes, strict=True)]
        if len({row.dim for row in rows}) > 1 or any(index in names or index in apart for index in rows + columns):
            continue
        blocks = (
            (row, *pair) for row, line in zip(rows, jacobian, strict=True) for pair in zip(columns, line, strict=True)
        )
        if all(Kronecker(row, column) in term.factors for row, column, terms in blocks for term in terms):
            batch.append(rows[0])
            names |= dict.fromkeys(rows + columns, rows[0])
    renamed = partial(_renamed, names=names)
    return _System(
        tuple(entry.xreplace(names) for entry in entries),
        tuple(map(renamed, equations)),
        tuple(batch),
        tuple(twin.xreplace(names) for twin in twins),
        tuple(tuple(map(renamed, line)) for line in jacobian),
    )


def linear_update(q: Expr, block: Sequence[Var], all_free: bool, tidy: Tidy) -> Update:
    """The normal equations. Unless `all_free`, some entries are fixed or bounded, so equations may not be mixed."""
    entries = [entry_of(var) for var in block]
    raw = system = _system(entries, [gradient_terms(q, entry) for entry in entries])
    cancelled = _without_inverse(system) if all_free else None
    if cancelled is not None:
        system = _system(system.entries, cancelled)

    def scales_system(factor: Expr) -> bool:
        return (
            not has_role(factor, *DATA)
            and variables(factor).isdisjoint(block)
            and free_indices(factor) <= {*system.batch}
        )

    flat = without_common_factors(
        [*system.equations, *(terms for line in system.jacobian for terms in line)], scales_system
    )
    equations = tuple(tidy(summed(terms)) for terms in flat[: len(block)])
    rest = iter(flat[len(block) :])
    hessian = tuple(tuple(tidy(summed(next(rest))) for _ in block) for _ in block)
    gradients = tuple(
        tidy(summed(terms).xreplace(dict(zip(old.positions, new.positions, strict=True))))
        for terms, old, new in zip(raw.equations, raw.entries, system.entries, strict=True)
    )
    value = None
    if len(block) == 1 and len(system.batch) == len(block[0].dims):
        value = ratio(tidy(replace_entries(equations[0], {block[0]: lambda *_: S.Zero})), tidy(-hessian[0][0]))
    return Update(
        "linear", system.entries, gradients, equations, value, batch=system.batch, twins=system.twins, hessian=hessian
    )


def _without_inverse(system: _System) -> list[list[Product]] | None:
    """Σ⁻¹ h = 0 just where h = 0: cancel an inverse that stands before every term of every equation."""
    matrices, cancelled = set(), []
    for entry, terms in zip(system.entries, system.equations, strict=True):
        found = [_outer_inverse(term, entry) for term in terms]
        if None in found or len({row for _, row in filter(None, found)}) != 1:
            return None
        inverses = [inverse for inverse, _ in filter(None, found)]
        matrices |= {inverse.args[0] for inverse in inverses}
        cancelled.append(
            [
                contracted(term.having(Kronecker(*inverse.args[1:]) if f == inverse else f for f in term.factors))
                for term, inverse in zip(terms, inverses, strict=True)
            ]
        )
    return cancelled if len(matrices) == 1 and free_indices(matrices.pop()) <= {*system.batch} else None


def _outer_inverse(term: Product, entry: Ref) -> tuple[Inverse, Index] | None:
    for factor in term.factors:
        if isinstance(factor, Inverse):
            for row, column in (factor.args[1:], factor.args[:0:-1]):
                alone = all(row not in free_indices(other) for other in term.factors if other != factor)
                if row in entry.positions and column in term.over and alone:
                    return factor, row
    return None


def newton_update(q: Expr, objective: Expr, block: Sequence[Var], profiled: Sequence[Update], tidy: Tidy) -> Update:
    """The gradient and Hessian for Newton's method on Q with the `profiled` closed forms substituted.

    The Hessian of that is the Schur complement in the joint one, so a joint step gives the same direction.
    """
    scalar = [update for update in profiled if update.rule in ("root", "linear")]
    entries = [entry_of(var) for var in (*block, *(entry.var for update in scalar for entry in update.entries))]
    apart = [index for entry in entries for index in entry.positions[::-1][: DOMAINS[entry.var.domain].rank]]
    system = _system(entries, [gradient_terms(q, entry) for entry in entries], apart, symmetric=True)
    gradients = tuple(tidy(summed(terms)) for terms in system.equations)
    formulas = {
        update.entries[0].var: lambda *at, u=update: u.value.xreplace(
            dict(zip(u.entries[0].positions, at, strict=True))
        )
        for update in profiled
        if update.rule == "root"
    }
    return Update(
        "newton",
        system.entries[: len(block)],
        gradients,
        tuple(replace_entries(slope, formulas) for slope in gradients[: len(block)]),
        batch=system.batch,
        twins=system.twins,
        hessian=tuple(tuple(map(summed, line)) for line in system.jacobian),
        objective=objective,
        profiled=tuple(profiled),
        companions=system.entries[len(block) :],
    )
