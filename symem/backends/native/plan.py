"""Decide which arrays of a kernel are stored and which recomputed, and which statements share their loops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

from ...algebra.nodes import Index, Var
from .statements import Shapes, Statement
from .terms import ZERO, Term, apply, position
from .tiling import Nest, tiled

_MOST_INLINED = 24  # operations
_MANY_ENTRIES = 64  # in a row: a block of more than this spills out of the first-level cache
_MOST_SHARING = 4  # statements in one nest

Readers = dict[Var, list[tuple[Statement, Term]]]  # of each array, with their loads of it


def plan(statements: Sequence[Statement], outputs: Collection[Var], shapes: Shapes) -> list[Nest]:
    """The loop nests to run on each block of rows, in order."""
    row = statements[0].row
    statements = [s.renamed({position(s.row): position(row)}, row) for s in statements]
    statements = _inline(statements, outputs, shapes)
    definitions = {s.var: s for s in statements if s.how == "set"}
    logged = []
    for statement in list(statements):
        if found := _with_log_apart(statement, statements, outputs, shapes):
            logged.append(found[0])
            statements = [s for s in statements if s is not statement and s is not found[1]]
    nests = [tiled((s,), None, shapes) for s in statements if s.is_rowwise or s.is_indirect]
    totals: list[Nest] = []
    for statement in statements:
        if not statement.is_rowwise and not statement.is_indirect:
            _join(totals, tiled((statement,), _symmetry(statement, definitions), shapes), shapes)
    return nests + totals + logged


def _with_log_apart(
    total: Statement, statements: Sequence[Statement], outputs: Collection[Var], shapes: Shapes
) -> tuple[Nest, Statement] | None:
    """For Σ w × (log m + …), a nest that takes one log for many rows, and the statement that it makes needless."""
    if total.how != "sum" or total.var.dims or total.summed or total.is_indirect or total.value.operation != "mul":
        return None
    stored = {s.var: s for s in statements if s.is_rowwise}
    read = {load.subject for s in statements if s is not total for load in s.loads} | {*outputs}
    for weight, terms in (total.value.arguments, total.value.arguments[::-1]):
        for load in terms.loads:
            log = stored.get(load.subject)
            if log is None or log.var in read or log.how != "set" or log.value.operation != "log":
                continue
            (mass,), rest = log.value_at(load).arguments, apply("mul", weight, _without_addend(terms, load))
            is_at_hand = mass.work <= 2 and mass.loads and all(part.subject in stored for part in mass.loads)
            if is_at_hand and load not in rest.loads and rest.axes:
                return replace(tiled((replace(total, value=rest),), None, shapes), logged=(weight, mass)), log
    return None


def _without_addend(term: Term, addend: Term) -> Term:
    """With 0 for one occurrence of the addend in a sum."""
    if term == addend:
        return ZERO
    for at in {"add": (0, 1), "fma": (2,)}.get(term.operation, ()):
        if (changed := _without_addend(term.arguments[at], addend)) != term.arguments[at]:
            return apply(term.operation, *term.arguments[:at], changed, *term.arguments[at + 1 :])
    return term


def _inline(statements: Sequence[Statement], outputs: Collection[Var], shapes: Shapes) -> list[Statement]:
    """The statements that remain when the formulas of the others are written into them."""
    readers: Readers = defaultdict(list)
    for statement in statements:
        for load in statement.loads:
            readers[load.subject].append((statement, load))
    inlined: dict[Var, Statement] = {}

    def expand(part: Term) -> Term:
        known = part.operation == "load" and part.subject in inlined and part.follows(statements[0].row)
        return inlined[part.subject].value_at(part) if known else part

    remaining = []
    for statement in statements:
        statement = replace(statement, value=statement.value.rewritten(expand))
        if statement.var not in outputs and _is_worth_inlining(statement, readers, shapes):
            inlined[statement.var] = statement
        else:
            remaining.append(statement)
    return remaining


def _is_worth_inlining(statement: Statement, every: Readers, shapes: Shapes) -> bool:
    if _goes_to_a_scatter(statement, every):
        return True
    readers = every[statement.var]
    if statement.how != "set" or statement.is_indirect or any(reader.is_indirect for reader, _ in readers):
        return False
    # Inlining a value that lacks an index would take away that index's loop from a sum.
    if set(statement.value.axes) != set(statement.target.axes):
        return False
    work, entries = statement.value.work, shapes.entries([statement.var])
    sources = [load.subject for load in statement.loads if load.follows(statement.row)]
    if work <= 1 and len(sources) <= 1:
        return True
    if entries > shapes.entries(sources) and work <= (4 if entries > _MANY_ENTRIES else 2):
        return True
    if any(len(reader.kept + reader.summed) >= len(load.axes) for reader, load in readers):
        return False  # the reader has a further index, so it would repeat the work
    # Totals of one shape will share a nest, and so the work.
    nests = {reader.var if reader.is_rowwise else reader.var.dims for reader, _ in readers}
    return work <= (_MOST_INLINED if len(nests) == 1 else 2)


def _goes_to_a_scatter(statement: Statement, readers: Readers) -> bool:
    """Whether it is cheap, and is read entry for entry by a scatter, or by another such statement."""
    if statement.how != "set" or len(readers[statement.var]) != 1:
        return False
    ((reader, load),) = readers[statement.var]
    same = set(statement.value.axes) == set(statement.target.axes) and len(load.axes) == len(reader.value.axes)
    is_scattered = (reader.how == "scatter" and reader.value == load) or _goes_to_a_scatter(reader, readers)
    return same and statement.value.work <= 2 and is_scattered


def _symmetry(statement: Statement, definitions: dict[Var, Statement]) -> tuple[Index, Index] | None:
    """Two indices of a total that can be swapped without changing it."""
    for first, second in combinations(statement.kept, 2):
        if first.dim == second.dim:
            swap = {position(first): position(second), position(second): position(first)}
            factors = _factors(statement.value, {first, second}, definitions)
            if Counter(factors) == Counter(factor.replaced(swap) for factor in factors):
                return first, second
    return None


def _factors(term: Term, axes: set[Index], definitions: dict[Var, Statement]) -> list[Term]:
    """The factors of a product, looking through the stored products that depend on these axes."""
    if axes.isdisjoint(term.axes):
        return []
    if term.operation == "load" and term.subject in definitions:
        value = definitions[term.subject].value_at(term)
        term = value if value.operation == "mul" else term
    if term.operation == "mul":
        return [factor for argument in term.arguments for factor in _factors(argument, axes, definitions)]
    return [term]


def _join(totals: list[Nest], alone: Nest, shapes: Shapes) -> None:
    """Add a total to the first nest with which it runs faster than it does apart, if there is one."""
    (statement,) = alone.statements
    for place, nest in enumerate(totals):
        first = nest.statements[0]
        if first.summed or statement.summed or first.var.dims != statement.var.dims:
            continue
        axes = dict(zip(statement.kept, first.kept, strict=True))
        if len(nest.statements) == _MOST_SHARING or (nest.symmetry or ()) != tuple(map(axes.get, alone.symmetry or ())):
            continue
        renamed = statement.renamed({position(old): position(new) for old, new in axes.items()}, first.row)
        joint = tiled((*nest.statements, renamed), nest.symmetry, shapes)
        if joint.cycles < nest.cycles + alone.cycles:
            totals[place] = joint
            return
    totals.append(alone)
