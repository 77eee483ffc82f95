"""Dims that have their own size in each row, and the statements that read lists along them.

Such a dim is treated as if it had one size, and each row were padded to it. So every sum over it is guarded by
`j < Hit[i]`, where the input of the dim's own name holds each row's length.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from sympy import Expr, S

from ..algebra.functions import IMPOSSIBLE
from ..algebra.nodes import (
    Binder,
    Both,
    Index,
    Less,
    Matrix,
    Not,
    Ref,
    Same,
    Select,
    Size,
    Total,
    Var,
    Within,
    conjuncts,
    either,
    free_indices,
    fresh,
    map_arguments,
    parts_of,
    total,
)
from ..runtime.schema import Schema, Variable, firsts_of
from ..syntax import tree
from .checked import Argument, Branch, Draw
from .scope import Scope


def check_list_dims(scope: Scope, dims: list[tree.DimStatement], targets: dict[str, tree.Target]) -> None:
    """Each dim `per` the rows is the second axis of some inputs, and of nothing else."""
    for dim in (dim for dim in dims if dim.per is not None):
        name, rows = dim.name.text, scope.rows
        if dim.per is None or scope.dim_named(dim.per) != rows or name == rows:
            raise scope.error(f"a list lies in a cell, so another dim can only be per the rows, '{rows}'", dim)
        if dim.value is not None:
            raise scope.error(f"each row gives '{name}' its size, so the model cannot", dim.value)
        holders = [var for var in scope.variables.values() if name in (*var.dims, var.of)]
        for var in holders:
            if var.role in ("latent", "observed"):
                message = f"only an input can be a list, so '{var.name}' cannot have the axis '{name}'"
                hint = "give each item a row of its own, and a factor that groups the rows"
            elif var.role != "input":
                message = f"'{name}' has another size in each row, so the {var.role} '{var.name}' cannot run over it"
                hint = f"index it by what the list holds, as in {var.name}[LIST[i, j]]"
            elif var.dims != (rows, name) and (var.dims, var.of) != ((rows,), name):
                message, hint = f"'{name}' belongs to a row", f"a list is declared as {var.name}[{rows}, {name}]"
            else:
                continue
            raise scope.error(message, targets[var.name], hint=hint)
        if not any(name in var.dims for var in holders):
            raise scope.error(f"no input gives the lists of '{name}'", dim, hint=f"add 'input NAME[{rows}, {name}]'")


def length_of(dim: str, row: Index) -> Ref:
    """The size of a dim in one row."""
    return Var(dim, "input", (row.dim,), "count").at(row)


def within_lists(scope: Scope, draw: Draw) -> Draw:
    """A statement in which each dim of lists means the current row's."""
    dims, row = {dim.name for dim in scope.dims.values() if dim.per}, next(iter(draw.plates), None)

    def length(dim: str) -> Ref:
        if row is None or row.dim != scope.rows:
            message = f"'{dim}' has another size in each row, so only a statement about a row can use it"
            raise scope.source.error(message, draw.span)
        return length_of(dim, row)

    def listed(*indices: Expr) -> Expr:
        return Within(Both(*(Less(index, length(index.dim)) for index in indices if index.dim in dims)))

    def visit(part: Expr) -> Expr:
        if isinstance(part, Size) and part.dim in dims:
            return length(part.dim)
        if not isinstance(part, Binder) or all(index.dim not in dims for index in part.args[1:]):
            return map_arguments(part, visit)
        body, indices = part.opened()
        if isinstance(part, Matrix) or any(map(_is_of_another_row, _entries_at(body, indices, dims))):
            cause = "a matrix" if isinstance(part, Matrix) else "a sum in the row before"
            raise scope.source.error(f"a list has its own length in each row, so {cause} cannot run over it", draw.span)
        if isinstance(part, Total):
            return total(listed(*indices) * visit(body), *indices)
        return part.over(Select(listed(*indices), visit(body), IMPOSSIBLE), *indices)

    def masked(argument: Argument) -> Argument:
        return replace(argument, value=listed(*argument.axes) * argument.value)

    if not dims:
        return draw
    draw = draw.mapped(visit)
    if draw.var.role == "event":
        outside = Not(listed(*draw.plates))
        return replace(draw, branches=tuple(replace(b, support=either(outside, b.support)) for b in draw.branches))
    if draw.var.of in dims:  # what lies past the end of the list has no probability
        draw = replace(draw, branches=tuple(_with_arguments(branch, masked) for branch in draw.branches))
    if draw.var.of in dims and draw.var.role == "latent":
        inside = Within(Less(draw.target, length(str(draw.var.of))))
        if draw.var.dims != (scope.rows,):
            message = f"'{draw.var.name}' picks an item of a row's list, so it can have no axis but the rows"
            raise scope.source.error(message, draw.span)
        return replace(draw, branches=tuple(replace(b, support=Both(b.support, inside)) for b in draw.branches))
    return draw


def _with_arguments(branch: Branch, change: Callable[[Argument], Argument]) -> Branch:
    return replace(branch, arguments=tuple(map(change, branch.arguments)))


def _entries_at(body: Expr, indices: tuple[Index, ...], dims: set[str]) -> Iterator[Ref]:
    places = {index for index in indices if index.dim in dims}
    return (part for part in parts_of(body) if isinstance(part, Ref) and not places.isdisjoint(part.positions))


def _is_of_another_row(entry: Ref) -> bool:
    return not isinstance(entry.positions[0], Index)


def absence(value: Expr, column: Var, row: Index) -> Expr:
    """The indicator that a row's list lacks a value, as `not value in column[row]` comes to."""
    place = fresh(column.dims[1])
    listed = Within(Less(place, length_of(place.dim, row)))
    return Same(total(listed * Same(value, column.at(row, place)), place), 0)


def as_absence(test: Expr) -> tuple[Expr, Var, Expr] | None:
    """The value, the array and the row of an `absence`, with or without its guard. None for any other test."""
    if not (isinstance(test, Same) and isinstance(test.args[0], Total) and test.args[1] == 0):
        return None
    body, places = test.args[0].opened()
    match = body.xreplace(dict.fromkeys(body.atoms(Within), S.One))
    for value, item in (match.args, match.args[::-1]) if isinstance(match, Same) else ():
        is_item = isinstance(item, Ref) and len(item.positions) == 2 and item.positions[1:] == places
        if is_item and places[0] not in free_indices(value) | free_indices(item.positions[0]):
            return value, item.var, item.positions[0]
    return None


def confining_lists(scope: Scope, events: list[Draw]) -> dict[str, str]:
    """For each latent of a row that is known to be one of the levels in a list, that list."""
    found: dict[str, str] = {}
    columns = [var for var in scope.variables.values() if len(var.dims) == 2 and scope.dims[var.dims[1]].per]
    latents = [var for var in scope.variables.values() if var.role == "latent" and var.dims == (scope.rows,)]
    for event in events:
        row, conditions = event.plates[0], conjuncts(S(event.branches[0].support))
        for latent in latents if row.dim == scope.rows else ():
            for column in (column for column in columns if column.of and column.of == latent.of):
                if Not(absence(latent.at(row), column, row)) in conditions:
                    found.setdefault(latent.name, column.name)
    return found


def with_list_inputs(schema: Schema, among: dict[str, str]) -> Schema:
    """With the inputs that binding works out from the lists, and with each latent's list where it has one."""
    variables = {name: replace(v, among=among.get(name)) for name, v in schema.variables.items()}
    for dim in schema.lists:
        variables[dim] = Variable(dim, "input", (schema.rows,), "count", implied=True)
    for name in among.values():
        variables[firsts_of(name)] = Variable(firsts_of(name), "input", variables[name].dims, "binary", implied=True)
    return replace(schema, variables=variables)
