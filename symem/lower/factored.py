"""The posteriors that the runtime keeps in factors: their sums over the rows, and how passes hand them on."""

from __future__ import annotations

from collections.abc import Mapping

from sympy import Expr, Mul, S

from ..algebra.nodes import Index, Ref, Var, free_indices, variables
from ..derive.derivation import Derivation
from ..derive.stage import Definition, Factors, Solve
from .atoms import Atoms

Definitions = Mapping[Var, Definition | Solve]


def factors_of(var: Var, definitions: Definitions) -> Factors | None:
    """How an array is kept, if that is in factors."""
    item = definitions.get(var)
    return item.factors if isinstance(item, Solve) else None


def with_row_totals(
    lowering: Atoms, factors: list[Expr], over: tuple[Index, ...]
) -> tuple[list[Expr], tuple[Index, ...]]:
    """Sum such an array over the rows without forming it, if all the entries of a row's matrix have the same weight."""
    for array in factors:
        if not isinstance(array, Ref) or (kept := factors_of(array.var, lowering.definitions)) is None:
            continue
        *axes, row = array.positions
        if not all(isinstance(axis, Index) for axis in axes) or len(set(axes)) < len(axes) or row not in over:
            continue
        leading, own = axes[: -2 * kept.rank], axes[-2 * kept.rank :]
        weight = Mul(*(factor for factor in factors if factor is not array and row in free_indices(factor)))
        if kept.seen is not None:  # the totals are those of the missing cells, so the filled ones must have no weight
            cells = [kept.seen.at(row, axis) for axis in own]
            if weight.xreplace(dict.fromkeys(cells, S.One)) != 0:
                continue
            weight = weight.xreplace(dict.fromkeys(cells, S.Zero))
        if free_indices(weight) <= {*leading, row}:
            arguments = [lowering.value(kept.holder).var, lowering.array(weight, (*leading, row))]
            (totals,) = lowering.tape.call("totals_of", arguments, [array.var.dims[:-1]])
            rest = [factor for factor in factors if row not in free_indices(factor)]
            return [totals.at(*axes), *rest], tuple(index for index in over if index != row)
    return factors, over


def on_diagonal(lowering: Atoms, ref: Ref) -> Expr | None:
    """An entry on the diagonal of such an array, without the rest of it. None for any other entry."""
    kept = factors_of(ref.var, lowering.definitions)
    if kept is None or kept.rank > 1 or ref.positions[-2] != ref.positions[-3]:
        return None
    dims = (*ref.var.dims[:-2], ref.var.dims[-1])
    (diagonal,) = lowering.tape.call("diagonal_of", [lowering.value(kept.holder).var], [dims])
    return lowering.value(diagonal.at(*ref.positions[:-2], ref.positions[-1]))


def read_by_m_step(derivation: Derivation) -> tuple[list[Var], Definitions]:
    """The arrays of the E-step that the M-step reads, and the definitions of those that it forms from their factors."""
    definitions = derivation.definitions
    objectives = [update.objective for update in derivation.steps if update.objective is not None]
    read = set().union(*map(variables, [derivation.q, *objectives]))
    formed = {}
    for var, item in definitions.items():
        parts = variables(S(item.value)) & definitions.keys() if isinstance(item, Definition) and var in read else set()
        others = {part for part in parts if not factors_of(part, definitions)}
        if others != parts and others <= derivation.seeds.keys():
            formed[var], read = item, read - {var} | parts
    formed |= {var: definitions[var] for var in read if factors_of(var, definitions)}
    return [var for var in definitions if var in read], formed
