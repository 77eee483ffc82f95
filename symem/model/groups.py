"""The graph of a model's groups: which dims are plates, and which factors lead to them from the rows.

A dim is a plate if statements reach its latents only through factors of their own row or group, as in u[g[i]]. A latent
on any other dim, or on none, is shared by all the rows.
"""

from graphlib import CycleError, TopologicalSorter

from ..algebra.nodes import Index, Previous, Ref, Var, lag_of
from ..syntax import tree
from .checked import Draw
from .draws import inputs_of, refs_in
from .scope import Scope
from .structure import all_read


def factors_of(scope: Scope, draws: list[Draw]) -> tuple[str, ...]:
    """The factors between plates. Those that lead to a plate come before those that leave it."""
    declared = [var for var in scope.variables.values() if _is_grouping(var)]
    while True:
        factors, unfit = _plate_factors(scope, draws, declared)
        if not unfit:
            break
        declared = [factor for factor in declared if factor.of not in unfit]
    for draw in draws:
        summed = [index.dim for expr in all_read(draw) for index in expr.atoms(Index) if index.height]
        for dim in (factor.of for factor in factors if factor.of in summed):
            message = f"'{draw.var.name}' sums over the groups of '{dim}', which their latents need kept apart"
            raise scope.source.error(message, draw.span, hint="work the sum out beforehand, and give it as a const")
    return tuple(factor.name for factor in factors)


def check_group_inputs(scope: Scope, targets: dict[str, tree.Target]) -> None:
    """Each input has a value for each row, or for each group that factors lead to from the rows."""
    inputs = [var for var in scope.variables.values() if var.role == "input"]
    reached = _first_factors(scope.rows, [var for var in inputs if _is_grouping(var)])
    for var in inputs:
        if var.dims[0] != scope.rows and var.dims[0] not in reached:
            message = f"no factor says which rows belong to each '{var.dims[0]}' of the input '{var.name}'"
            hint = f"add 'input NAME[{scope.rows}] : {var.dims[0]}', or make '{var.name}' a const"
            raise scope.error(message, targets[var.name], hint=hint)


def _is_grouping(var: Var) -> bool:
    return var.role == "input" and var.domain == "level" and len(var.dims) == 1 and var.of != var.dims[0]


def _first_factors(rows: str, factors: list[Var]) -> dict[str, Var]:
    """For each dim that these factors reach from the rows, the first that leads to it."""
    reached, found = [rows], {}
    for dim in reached:
        for factor in factors:
            if factor.dims[0] == dim and factor.of not in reached:
                reached.append(str(factor.of))
                found[str(factor.of)] = factor
    return found


def _plate_factors(scope: Scope, draws: list[Draw], declared: list[Var]) -> tuple[list[Var], set[str]]:
    """The factors that are needed if every dim that `declared` reaches may be a plate, and the dims that may not be."""
    first = _first_factors(scope.rows, declared)
    candidates = {scope.rows, *first}
    latents = [draw for draw in draws if draw.var.role == "latent" and not candidates.isdisjoint(draw.var.dims[:1])]
    unfit = {draw.var.dims[0] for draw in latents if not draw.plates}  # it is one vector along the dim
    used: set[Var] = set()
    for draw in draws:
        own = draw.plates[0] if draw.plates and draw.var.dims[0] in candidates else None
        for ref in refs_in(inputs_of(draw)):
            if ref.var.role != "latent" or candidates.isdisjoint(ref.var.dims[:1]):
                continue
            route = _route(ref, own, declared)
            if route is not None:
                used.update(route)
            elif ref.var.dims[0] == scope.rows:
                raise _other_row(scope, ref, draw)
            else:
                unfit.add(ref.var.dims[0])
    pending = [draw.var.dims[0] for draw in latents] + [factor.dims[0] for factor in used]
    for dim in pending:
        if dim != scope.rows and all(factor.of != dim for factor in used):
            used.add(first[dim])
            pending.append(first[dim].dims[0])
    factors = [factor for factor in declared if factor in used]
    inner = {str(factor.of): [other.dims[0] for other in factors if other.of == factor.of] for factor in factors}
    unfit |= {dim for draw in draws for dim in draw.var.dims[1:] if dim in inner}
    try:
        order = list(TopologicalSorter(inner).static_order())
    except CycleError as cycle:
        return factors, unfit | set(cycle.args[1])
    return sorted(factors, key=lambda factor: order.index(str(factor.of))), unfit


def _route(latent: Ref, own: Index | None, declared: list[Var]) -> list[Var] | None:
    """The factors that lead from a statement's own row or group to the latent that it reads, if any do."""
    position, dim, factors = latent.positions[0], latent.var.dims[0], []
    while isinstance(position, Ref) and position.var in declared and position.var.of == dim:
        factors.append(position.var)
        position, dim = position.positions[0], position.var.dims[0]
    if (
        own is not None
        and own.dim == dim
        and (position == own or (position == Previous(own, lag_of(position)) and not factors))
    ):
        return factors
    return None


def _other_row(scope: Scope, latent: Ref, draw: Draw) -> Exception:
    message = f"'{draw.var.name}' reads the latent '{latent.var.name}' of another row, so there is no exact E-step"
    place = scope.locate(draw.span, lambda expr: any(ref.args[:2] == latent.args[:2] for ref in expr.atoms(Ref)))
    return scope.source.error(message, place, hint="index it by the statement's own index")
