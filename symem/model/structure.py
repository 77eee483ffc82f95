"""How draws depend on one another: within a row, along a sequence, and through groups."""

from sympy import Expr, S

from ..algebra.nodes import First, Index, Previous, Ref, Var, variables
from ..syntax import tree
from .checked import Draw
from .declarations import in_order
from .draws import inputs_of, refs_in
from .scope import Scope


def _all_read(draw: Draw) -> list[Expr]:
    return inputs_of(draw) + ([] if draw.censored is None else [draw.censored])


def is_sequential(draw: Draw) -> bool:
    """Whether a draw depends on the order of the rows."""
    return any(expr.has(Previous, First) for expr in _all_read(draw))


def check_lags(scope: Scope, draw: Draw) -> None:
    """`t-1` reaches one row back, and never from the first row."""
    if not is_sequential(draw):
        return
    if any(map(_reaches_too_far, _all_read(draw))):
        message = "this reaches two rows back, but a row sees only itself and the row before"
        raise scope.source.error(message, scope.locate(draw.span, _reaches_too_far))
    on_first_row = {First(draw.plates[0]): S.One}
    exprs = [] if draw.censored is None else [draw.censored]
    for branch in draw.branches:
        if branch.guard.xreplace(on_first_row) != 0:
            exprs += [branch.guard, *(argument.value for argument in branch.arguments)]
    lagged = [expr for expr in (expr.xreplace(on_first_row) for expr in exprs) if expr.has(Previous)]
    if lagged:
        culprits = {ref.var for ref in refs_in(lagged) if any(isinstance(at, Previous) for at in ref.positions)}
        place = scope.locate(
            draw.span, lambda expr: expr.xreplace(on_first_row).has(Previous) and bool(variables(expr) & culprits)
        )
        t = next(
            (b.index.text for b in scope.bindings.values() if draw.span.start <= b.span.start < draw.span.end), "t"
        )
        message = f"{t}-1 is not guarded: the first row of a sequence has no row before it"
        raise scope.source.error(message, place, hint=f"write START if first({t}) else ...")


def _reaches_too_far(expr: Expr) -> bool:
    return any(not isinstance(step.args[0], Index) for step in expr.atoms(Previous, First))


def in_causal_order(scope: Scope, draws: list[Draw], targets: dict[str, tree.Target]) -> tuple[Draw, ...]:
    """The draws, each after those that it reads in the same row."""
    by_name = {draw.var.name: draw for draw in draws}
    reads = {
        name: [ref.var.name for ref in _others(draw) if ref.var.name in by_name and not _is_lagged(ref)]
        for name, draw in by_name.items()
    }
    order = in_order(scope, reads, targets, "a variable can read its own past only in the row before, as t-1")
    return tuple(by_name[name] for name in order)


def _others(draw: Draw) -> list[Ref]:
    """What a draw reads. Its own recorded value, in the condition for censoring, does not count."""
    in_censoring = refs_in([] if draw.censored is None else [draw.censored])
    return refs_in(inputs_of(draw)) + [ref for ref in in_censoring if ref != draw.target]


def _is_lagged(ref: Ref) -> bool:
    return bool(ref.positions) and isinstance(ref.positions[0], Previous)


def variables_read(draws: list[Draw]) -> set[Var]:
    """The arrays on which these draws depend."""
    return {ref.var for draw in draws for ref in _others(draw)}


def nesting_of(scope: Scope, draws: list[Draw], targets: dict[str, tree.Target]) -> tuple[str, ...]:
    """The factors that lead from the rows to the largest groups with latents."""
    latents = [draw for draw in draws if draw.var.role == "latent"]
    declared = {var.of: var for var in reversed(scope.variables.values()) if _is_grouping(var)}
    factor_into = {**declared, **_factors_used(scope, draws)}
    routes = {}
    for draw in latents:
        route = _route(scope, draw.var, factor_into) if draw.plates else None
        if route is None:
            message = f"the latent '{draw.var.name}' must have the rows, or groups of rows, as its first axis"
            hint = f"groups come from a factor, as in 'input g[{scope.rows}] : Group'; a shared unknown is a param"
            raise scope.error(message, targets[draw.var.name], hint=hint)
        routes[draw.var.name] = route
    outermost = max(routes, key=lambda name: len(routes[name]), default="")
    nesting = routes.get(outermost, [])
    for name, route in routes.items():
        if route != nesting[: len(route)]:
            a, b = nesting[-1], route[-1]
            message = f"the latents '{outermost}' and '{name}' are on crossed groups, so there is no exact E-step"
            hint = f"if each {a.of} lies within one {b.of}, declare 'input {b.name}[{a.of}] : {b.of}'"
            raise scope.error(message, targets[outermost], targets[name], hint=hint + " (or the other way round)")
    groups = [factor.of for factor in nesting]
    for draw in draws:
        if not set(groups).isdisjoint(draw.var.dims[1:]):
            message = f"groups that have latents can only be the first axis of '{draw.var.name}'"
            raise scope.error(message, targets[draw.var.name])
        summed = [index.dim for expr in _all_read(draw) for index in expr.atoms(Index) if index.height]
        for dim in (dim for dim in groups if dim in summed):
            message = f"'{draw.var.name}' sums over the groups of '{dim}', which their latents need kept apart"
            raise scope.source.error(message, draw.span, hint="work the sum out beforehand, and give it as a const")
    return tuple(factor.name for factor in nesting)


def _is_grouping(var: Var) -> bool:
    return var.role == "input" and var.domain == "level" and len(var.dims) == 1 and var.of != var.dims[0]


def _route(scope: Scope, var: Var, factor_into: dict[str | None, Var]) -> list[Var] | None:
    """The factors from the rows to a variable's first axis."""
    route: list[Var] = []
    dim = var.dims[0]
    while dim != scope.rows:
        if dim not in factor_into or factor_into[dim] in route:
            return None
        route.insert(0, factor_into[dim])
        dim = route[0].dims[0]
    return route


def check_group_inputs(scope: Scope, targets: dict[str, tree.Target]) -> None:
    """Each input has a value for each row, or for each group that factors lead to from the rows."""
    inputs = [var for var in scope.variables.values() if var.role == "input"]
    reached = [scope.rows]
    for dim in reached:
        reached += {str(var.of) for var in inputs if _is_grouping(var) and var.dims[0] == dim} - set(reached)
    for var in inputs:
        if var.dims[0] not in reached:
            message = f"no factor says which rows belong to each '{var.dims[0]}' of the input '{var.name}'"
            hint = f"add 'input NAME[{scope.rows}] : {var.dims[0]}', or make '{var.name}' a const"
            raise scope.error(message, targets[var.name], hint=hint)


def _factors_used(scope: Scope, draws: list[Draw]) -> dict[str | None, Var]:
    """For each dim of groups, the one factor through which statements reach latents on it or above it."""
    used: dict[str | None, tuple[Var, Draw]] = {}
    grouped = {var.of for var in scope.variables.values() if _is_grouping(var)} | {scope.rows}
    for draw in draws:
        for ref in refs_in(inputs_of(draw)):
            if ref.var.role != "latent" or not (ref.var.dims and ref.var.dims[0] in grouped and draw.plates):
                continue
            for factor in _factors_to(scope, ref, draw):
                other, reader = used.setdefault(factor.of, (factor, draw))
                if other != factor:
                    message = f"latents on '{factor.of}' are reached through both '{other.name}' and '{factor.name}'"
                    places = scope.place_of(other, reader.span), scope.place_of(factor, draw.span)
                    raise scope.source.error(message + ", so there is no exact E-step", *places)
    return {dim: factor for dim, (factor, _) in used.items()}


def _factors_to(scope: Scope, latent: Ref, draw: Draw) -> list[Var]:
    """The factors that lead from a statement's own row or group to the latent that it reads."""
    position, own, factors = latent.positions[0], draw.plates[0], []
    dim = latent.var.dims[0]
    while isinstance(position, Ref) and _is_grouping(position.var) and position.var.of == dim:
        factors.append(position.var)
        position, dim = position.positions[0], position.var.dims[0]
    if own.dim == dim and (position == own or (position == Previous(own) and not factors)):
        return factors
    message = (
        f"'{draw.var.name}' reads the latent '{latent.var.name}' of another row or group, so there is no exact E-step"
    )
    place = scope.locate(draw.span, lambda expr: any(ref.args[:2] == latent.args[:2] for ref in expr.atoms(Ref)))
    raise scope.source.error(message, place, hint="index it by the statement's own index, or a factor of that index")
