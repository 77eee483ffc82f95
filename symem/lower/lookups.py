"""A function of parameters that the data merely index, such as log p[k, y[i]], as a table and a look-up in it."""

from sympy import Expr

from ..algebra.nodes import Index, Ref, Total, free_indices, fresh, has_role, map_arguments, parts_of

# The roles of arrays that differ from tile to tile.
TILED = ("observed", "input", "posterior", "carried", "weight", "seen", "label", "first", "seed", "row")
TABLES = ("param", "shift")

Lookups = dict[tuple[Expr, str], Index]  # for a position on an axis of some dim, the table's index


def varies_by_row(expr: Expr, plates: tuple[str, ...]) -> bool:
    """Whether an expression reads the data."""
    return has_role(expr, *TILED) or any(index.dim in plates for index in free_indices(expr))


def as_table(expr: Expr, plates: tuple[str, ...], lookups: Lookups) -> Expr | None:
    """The expression with each position that the data give replaced by an index, if nothing else reads the data.

    None also if the table would be larger than every parameter in it. The new indices are added to `lookups`.
    """
    refs = [part for part in parts_of(expr) if isinstance(part, Ref) and part.var.role in TABLES]
    used = [
        {at for at in zip(ref.positions, ref.var.dims, strict=True) if varies_by_row(at[0], plates)} for ref in refs
    ]
    places = set().union(*used)
    if not places or places not in used or any(not free_indices(at) <= free_indices(expr) for at, _ in places):
        return None
    own = {index for index in free_indices(expr) if index.dim not in plates}
    if expr.has(Total) and not any(
        at == places and own <= free_indices(ref) for at, ref in zip(used, refs, strict=True)
    ):
        return None  # a matrix product, such as W[row[i]] @ H, which for all levels at once is as large as the data
    found = {place: lookups.get(place) or fresh(place[1]) for place in sorted(places, key=str)}

    def visit(part: Expr) -> Expr:
        if isinstance(part, Ref) and part.var.role in TABLES:
            return part.var.at(*(found.get(at, at[0]) for at in zip(part.positions, part.var.dims, strict=True)))
        return map_arguments(part, visit)

    table = visit(expr)
    if has_role(table, *TILED) or any(index.dim in plates for index in free_indices(table) - {*found.values()}):
        return None
    lookups.update(found)
    return table
