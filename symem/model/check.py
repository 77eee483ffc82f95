"""The checker's driver: declarations, then what each variable ranges over, then draws, then their structure."""

from dataclasses import replace
from typing import Any

from ..algebra.nodes import Both, Index, Less, Size, Var
from ..runtime.errors import ModelError
from ..runtime.schema import Dim, Fix, Schema, Variable
from ..syntax import tree
from ..syntax.parser import parse, source_of
from . import declarations, groups, structure
from .checked import CheckedModel, Draw, Family
from .clauses import open_ended
from .cuts import count_pieces, is_piece, with_cuts
from .derived import derived_of
from .distributions import STRUCTURED
from .draws import Case, cases_of, draw_of, inputs_of
from .events import event_of, rows_of_events
from .families import family_of
from .fixes import fix_of
from .indices import within_axes
from .lists import check_list_dims, confining_lists, with_list_inputs, within_lists
from .markov import stationary_params
from .needs import for_all
from .ordinal import ORDINAL
from .ranges import settle
from .scope import Scope
from .states import states_dim

_RANDOM = ("latent", "observed")


def check_model(text: str, name: str = "<model>", stem: str = "model") -> CheckedModel:
    """Check a model's text. Messages call it `name`, and without a `model` statement it is named `stem`."""
    source = source_of(text, name)
    nodes, scope = parse(source), Scope(source)
    statements = [node for node in nodes if isinstance(node, tree.Statement)]
    arrays = _having(statements, "const", "param", "input", *_RANDOM)
    targets = {statement.name: statement.target for statement in arrays}

    by, along = _declare(scope, nodes, arrays)
    check_list_dims(scope, [node for node in nodes if isinstance(node, tree.DimStatement)], targets)
    densities = _densities(scope, nodes)
    lets = declarations.lets_in_order(scope, _having(statements, "let", "derived"))
    cases = {statement: cases_of(scope, statement, densities) for statement in _having(statements, *_RANDOM)}
    _settle_variables(scope, lets, cases)

    _read_lets(scope, lets)
    tables = {s.name: _table(scope, s) for s in _having(statements, "const")}
    draws = [draw_of(scope, statement, held) for statement, held in cases.items()]
    priors = _priors(scope, _having(statements, "prior"), densities)
    derived = dict(derived_of(scope, statement) for statement in _having(statements, "derived"))
    fixes = _fixes(scope, _having(statements, "fix"))
    events = [event_of(scope, node) for node in nodes if isinstance(node, tree.Known)]
    draws, events = ([within_lists(scope, draw) for draw in each] for each in (draws, events))
    priors = tuple(within_lists(scope, prior) for prior in priors)
    draws, events = ([within_axes(scope, draw) for draw in each] for each in (draws, events))
    priors = tuple(within_axes(scope, prior) for prior in priors)
    read = structure.variables_read(draws + events)
    draws = [_without_column(scope, _within_indexed_axes(scope, draw), read) for draw in draws]

    factors = _check_structure(scope, draws + events, priors, targets)
    drawn = {draw.var.name: draw for draw in draws}
    variables = {s.name: _describe(scope, s, drawn.get(s.name), read, tables.get(s.name)) for s in arrays}
    for var in open_ended(draws + events):
        variables[var.name] = replace(variables[var.name], bound=var.dims[0] == scope.rows)
    _declare_pieces(scope, draws + events, targets)
    schema = Schema(
        name=_model_name(scope, nodes) or stem,
        rows=scope.rows,
        dims=scope.dims,
        variables=variables,
        fixes=fixes,
        size_rules=tuple(scope.size_rules.values()),
        quoted=tuple(scope.quoted),
        derived=tuple(derived),
        stationary=stationary_params(value for draw in draws for value in inputs_of(draw)),
        sequential=by is not None or along is not None or any(map(structure.is_sequential, draws + events)),
        by=by,
        along=along,
        factors=factors,
    )
    schema = replace(schema, repeats_rows=schema.is_crossed)
    schema = with_list_inputs(schema, confining_lists(scope, events))
    scope.variables |= {v.name: Var(v.name, v.role, v.dims, v.domain) for v in schema.variables.values() if v.implied}
    _check_sequences(scope, schema, draws + events)
    _check_events(scope, schema, events)
    ordered = structure.in_causal_order(scope, draws, targets)
    names, families = _index_names(scope), tuple(densities.values())
    values = {quantity.name: value for quantity, value in derived.items()}
    return CheckedModel(
        source, schema, scope.variables, ordered, priors, names, families, tuple(events), derived=values
    )


def _having(statements: list[tree.Statement], *keywords: str) -> list[tree.Statement]:
    return [statement for statement in statements if statement.keyword in keywords]


def _model_name(scope: Scope, nodes: list[tree.Node]) -> str | None:
    names = [node for node in nodes if isinstance(node, tree.ModelName)]
    if len(names) > 1:
        raise scope.error("a file holds one model, with one name", *names[:2])
    return names[0].name.text if names else None


def _declare(scope: Scope, nodes: list[tree.Node], arrays: list[tree.Statement]) -> tuple[str | None, str | None]:
    """Put the dims, the rows and the arrays in scope. Returns the column that splits the rows into sequences."""
    dims = [node for node in nodes if isinstance(node, tree.DimStatement)]
    lets = [node for node in nodes if isinstance(node, tree.Statement) and node.keyword in ("let", "derived")]
    declarations.refuse_duplicates(scope, [dim.name for dim in dims] + [s.target.name for s in arrays + lets])
    scope.dims.update({dim.name.text: declarations.dim_of_statement(scope, dim) for dim in dims})
    events, observed = [node for node in nodes if isinstance(node, tree.Known)], _having(arrays, "observed")
    for event in events:
        scope.dim_named(event.bindings[0].dim)
    scope.rows = rows_of_events(events, arrays) if events and not observed else _rows(scope, observed)
    scope.variables.update({statement.name: declarations.variable_of(scope, statement) for statement in arrays})
    for dim in dims:
        if dim.name.text == scope.rows and dim.value is not None:
            message = f"'{scope.rows}' is the rows, so its size comes from the data"
            raise scope.error(message, dim.value, hint=f"write just 'dim {scope.rows}'")
        for name, verb in ((dim.by, "splits"), (dim.along, "orders")):
            if name is not None and dim.name.text != scope.rows:
                raise scope.error(f"only the rows, '{scope.rows}', can be split into sequences", dim)
            column = scope.variables.get(name.text) if name else None
            if name and column is not None and (column.role, column.dims) != ("input", (scope.rows,)):
                raise scope.error(f"'{column.name}' {verb} the rows, so it must be an input over [{scope.rows}]", name)
        if dim.by and dim.along and dim.by.text == dim.along.text:
            raise scope.error(f"'{dim.by.text}' is constant in each sequence, so it cannot order one", dim.along)
    by = next((dim.by.text for dim in dims if dim.by), None)
    return by, next((dim.along.text for dim in dims if dim.along), None)


def _rows(scope: Scope, observed: list[tree.Statement]) -> str:
    if not observed:
        raise ModelError(
            f"{scope.source.name} has no 'observed' statement, and no 'known' one, so there is nothing to fit"
        )
    firsts = [declarations.axes_of(scope, statement)[:1] for statement in observed]
    for statement, first in zip(observed, firsts, strict=True):
        if not first:
            message = f"the observed '{statement.name}' needs the rows as its first axis"
            raise scope.error(message, statement.target, hint=f"as in {statement.name}[i in N]")
        if first != firsts[0]:
            message = f"the data are one table, but '{observed[0].name}' has the rows '{firsts[0][0]}'"
            message += f" and '{statement.name}' has '{first[0]}'"
            hint = "every observed variable has the rows as its first axis. "
            hint += "A group's response goes in one of its rows, with the others left blank"
            raise scope.error(message, observed[0].target, statement.target, hint=hint)
    return firsts[0][0]


def _densities(scope: Scope, nodes: list[tree.Node]) -> dict[str, Family]:
    densities = [node for node in nodes if isinstance(node, tree.Density)]
    declarations.refuse_duplicates(scope, [density.name for density in densities], "the density ")
    for density in densities:
        if density.name.text in STRUCTURED.keys() - ORDINAL.keys():
            raise scope.error(f"{density.name.text} cannot be redefined", density.name, hint="choose another name")
    return {density.name.text: family_of(scope.source, density) for density in densities}


def _read_lets(scope: Scope, lets: list[tree.Statement]) -> None:
    for let in lets:
        with scope.blaming(let):
            scope.lets[let.name] = declarations.value_of_let(scope, let)


def _settle_variables(scope: Scope, lets: list[tree.Statement], cases: dict[tree.Statement, list[Case]]) -> None:
    """Give each latent and observed variable its domain. Nothing else from these loose readings is kept."""
    waiting, stuck = list(cases), False
    while waiting:
        loose = Scope(scope.source, scope.rows, scope.dims, scope.variables)
        _read_lets(loose, lets)
        still = []
        for statement in waiting:
            var = settle(loose, statement, cases[statement], insist=stuck and statement is waiting[0])
            if var is None:
                still.append(statement)
            else:
                scope.variables[statement.name] = var
        waiting, stuck = still, len(still) == len(waiting)


def _table(scope: Scope, const: tree.Statement) -> Any:
    var = scope.variables[const.name]
    return declarations.table_of(scope, const.value or const, var.dims, var.of)


def _priors(scope: Scope, statements: list[tree.Statement], densities: dict[str, Family]) -> tuple[Draw, ...]:
    priors: list[Draw] = []
    for statement in statements:
        declarations.param_named(scope, statement)
        prior = draw_of(scope, statement, cases_of(scope, statement, densities))
        for other in (other for other in priors if other.var == prior.var):
            pairs = zip(prior.target.positions, other.target.positions, strict=True)
            if all(a == b or isinstance(a, Index) or isinstance(b, Index) for a, b in pairs):
                raise scope.source.error(f"'{statement.name}' has two priors", other.span, prior.span)
        priors.append(prior)
    return tuple(priors)


def _fixes(scope: Scope, statements: list[tree.Statement]) -> tuple[Fix, ...]:
    fixes = [fix_of(scope, statement) for statement in statements]
    seen: dict[Any, tree.Statement] = {}
    for fix, statement in zip(fixes, statements, strict=True):
        earlier = seen.setdefault((fix.param, fix.at), statement)
        if earlier is not statement:
            raise scope.error(f"the same entries of '{fix.param}' are fixed twice", earlier, statement)
    return tuple(fixes)


def _within_indexed_axes(scope: Scope, draw: Draw) -> Draw:
    """An observed count that indexes an axis must stay on it."""
    limits = [Less(draw.target, Size(dim)) for var, dim in scope.indexing_counts if var == draw.var]
    support = for_all(Both(*limits), *draw.axes)
    return replace(draw, branches=tuple(replace(b, support=Both(b.support, support)) for b in draw.branches))


def _without_column(scope: Scope, draw: Draw, read: set[Var]) -> Draw:
    """A variable of which only bounds are recorded is a latent."""
    if draw.exact is None:
        return draw
    if draw.var in read:
        message = f"'{draw.var.name}' is censored between bounds, so its value is unknown, and no statement can read it"
        raise scope.source.error(
            message, draw.span, hint="make it a latent, and give its bounds in a 'known' statement"
        )
    scope.variables[draw.var.name] = latent = Var(draw.var.name, "latent", draw.var.dims)
    return draw.substituted({draw.var: latent})


def _declare_pieces(scope: Scope, draws: list[Draw], targets: dict[str, tree.Target]) -> None:
    """Give a dim to the pieces of each latent that is cut. A list of cuts must then keep its length."""

    def size_of(dim: str) -> int | None:
        if (size := scope.size_of(dim)) is not None:
            holder = next(target for name, target in targets.items() if scope.variables[name].role == "latent")
            scope.require_size(dim, "==", size, holder, f"a latent is cut at {size} points, one for each {dim}")
        return size

    for draw in with_cuts(draws, size_of, scope.source, by_pieces=True):
        if is_piece(draw.var):
            scope.dims[str(draw.var.of)] = Dim(str(draw.var.of), count_pieces(draw))


def _check_events(scope: Scope, schema: Schema, events: list[Draw]) -> None:
    for event in (event for event in events if event.plates[0].dim not in schema.plates):
        message = f"'{event.plates[0].dim}' is neither the rows nor a dim of groups that have latents of their own"
        raise scope.source.error(message, event.span, hint=f"end it with 'for i in {scope.rows}'")


def _check_structure(
    scope: Scope, draws: list[Draw], priors: tuple[Draw, ...], targets: dict[str, tree.Target]
) -> tuple[str, ...]:
    """Returns the factors between the plates."""
    groups.check_group_inputs(scope, targets)
    factors = groups.factors_of(scope, draws)
    for draw in draws:
        structure.check_lags(scope, draw)
    used = structure.variables_read([*draws, *priors])
    for var in scope.variables.values():
        if var.role == "param" and var not in used:
            message = f"no distribution uses the parameter '{var.name}', so it cannot be estimated"
            raise scope.error(message, targets[var.name], hint="use it, or remove it")
    return factors


def _check_sequences(scope: Scope, schema: Schema, draws: list[Draw]) -> None:
    """Where groups nest, a sequence lies in one of them."""
    for draw in filter(structure.is_sequential, draws):
        if schema.factors and not schema.is_crossed and schema.by is None:
            factor = schema.factors[0]
            message = f"all rows are one sequence, which crosses the groups of '{factor}' and their latents"
            raise scope.source.error(message, draw.span, hint=f"declare 'dim {scope.rows} by {factor}'")


def _describe(scope: Scope, statement: tree.Statement, draw: Draw | None, read: set[Var], value: Any) -> Variable:
    var = scope.variables[statement.name]
    families = {branch.name for branch in draw.branches} if draw else set()
    return Variable(
        name=var.name,
        role=var.role,
        dims=var.dims,
        domain=var.domain,
        of=var.of,
        line=scope.source.line_of(statement.span),
        family=min(families) if len(families) == 1 else None,
        normal=bool(draw and not draw.truncation and families <= {"Normal", "MultivariateNormal", "Flat", "Delta"}),
        joint=bool(draw and draw.axes),
        read=var.role in ("input", "observed") and var in read,
        value=value,
        states=states_dim(scope, draw, var in read) if draw else None,
    )


def _index_names(scope: Scope) -> dict[str, str]:
    names: dict[str, str] = {}
    for _, binding in sorted(scope.bindings.items()):
        names.setdefault(binding.dim.text, binding.index.text)
    return names
