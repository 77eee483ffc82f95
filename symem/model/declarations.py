"""The statements that give names: dims, arrays, tables and lets."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ..algebra.nodes import Var, fresh
from ..runtime.domains.registry import DOMAINS
from ..runtime.schema import Dim
from ..syntax import tree
from ..syntax.mistakes import did_you_mean
from .arithmetic import plain_number
from .expressions import Evaluator
from .families import declared_domain
from .scope import Bound, Scope
from .values import PENDING, Value

MAX_SIZE = 1_000_000
INPUT_DOMAINS = ("real", "positive", "count", "nonnegative", "probability")


def refuse_duplicates(scope: Scope, names: list[tree.Name], kind: str = "") -> None:
    """Each name is declared once."""
    seen: dict[str, tree.Name] = {}
    for name in sorted(names, key=lambda name: name.span.start):
        if name.text in seen:
            raise scope.error(f"{kind}'{name.text}' is declared twice", seen[name.text], name)
        seen[name.text] = name


def dim_of_statement(scope: Scope, statement: tree.DimStatement) -> Dim:
    """A dim, with its default size or its named levels."""
    name, value = statement.name.text, statement.value
    if value is None:
        return Dim(name, per=statement.per is not None)
    if isinstance(value, tree.Listing):
        for item in value.items:
            if not isinstance(item, tree.Label):
                raise scope.error("a level is always quoted", item, hint=f'write "{scope.text_of(item)}"')
        labels = [tree.Name(item.span, item.text) for item in value.items if isinstance(item, tree.Label)]
        refuse_duplicates(scope, labels, "the level ")
        return Dim(name, len(labels), tuple(label.text for label in labels))
    size = constant(scope, value, "a dim's size is a number; --set can change it")
    if not (isinstance(size, int) and 1 <= size <= MAX_SIZE):
        raise scope.error(f"the size of '{name}' must be a whole number from 1 to {MAX_SIZE:,}", value)
    return Dim(name, size)


def constant(scope: Scope, node: tree.Node, hint: str) -> int | float:
    """The value of an expression in numbers alone."""
    for name in free_names(node):
        if name.text != "pi" or name.text in scope.variables:
            raise scope.error(f"only numbers can stand here, not '{name.text}'", name, hint=hint)
    reader = Evaluator(Scope(scope.source), {})
    with scope.blaming(node):
        number = plain_number(reader.single(reader.number(node), node, "this"))
    if number is None:
        raise scope.error("this is not a plain number", node, hint=hint)
    return number


def free_names(node: tree.Node, bound: frozenset[str] = frozenset()) -> Iterator[tree.Name]:
    """The names that an expression reads."""
    if isinstance(node, tree.Name):
        yield from [node] if node.text not in bound else []
    elif isinstance(node, tree.Reduction):
        yield from free_names(node.body, bound | {binding.index.text for binding in node.bindings})
    else:
        for child in node.arguments if isinstance(node, tree.Call) else node.children():
            yield from free_names(child, bound)


def axes_of(scope: Scope, statement: tree.Statement) -> tuple[str, ...]:
    """The dims in a declaration's brackets."""
    dims = []
    for slot in statement.target.slots:
        if isinstance(slot, tree.Binding) and statement.keyword in ("param", "input", "const"):
            raise scope.error(f"'{statement.keyword}' binds no index", slot, hint=f"write just {slot.dim.text}")
        if isinstance(slot, tree.Name) and slot.text not in scope.dims and len(slot.text) == 1 and slot.text.islower():
            raise scope.error(f"unknown dim '{slot.text}'", slot, hint=f"an index is bound as in [{slot.text} in DIM]")
        dims.append(scope.dim_named(slot.dim if isinstance(slot, tree.Binding) else slot))
    return tuple(dims)


def variable_of(scope: Scope, statement: tree.Statement) -> Var:
    """The array that a statement declares. A latent's or an observed variable's domain is left pending."""
    role, dims = statement.keyword, axes_of(scope, statement)
    domain, of = PENDING, None
    if role == "param":
        domain = declared_domain(scope, statement, tuple(DOMAINS))
    elif role == "input":
        domain = declared_domain(scope, statement, (*INPUT_DOMAINS, *scope.dims))
        domain, of = ("level", domain) if domain in scope.dims else (domain, None)
    elif role == "const":
        typed = statement.domain is not None and (statement.domain.text != "real" or "real" in scope.dims)
        domain, of = ("level", scope.dim_named(statement.domain)) if typed and statement.domain else ("real", None)
        dims = dims or tuple(map(scope.list_dim, list_shape(statement.value)))
        if of is None and dims and _is_positive(statement.value):  # no setting can change a table
            domain = "positive"
    var = Var(statement.name, role, dims, domain, of)
    _check_axes(scope, statement, var)
    return var


def _is_positive(node: tree.Node | None) -> bool:
    """Whether a table plainly has only numbers above 0."""
    if isinstance(node, tree.Listing):
        return all(map(_is_positive, node.items))
    return isinstance(node, tree.Number) and float(node.text) > 0


def _check_axes(scope: Scope, statement: tree.Statement, var: Var) -> None:
    name, rows, dims = var.name, scope.rows, var.dims
    problem = hint = ""
    rank = DOMAINS[var.domain].rank if var.role == "param" else 0
    if rank == 1 and not dims:
        problem = f"the {var.domain} '{name}' needs an axis"
        hint = f"write {name}[K]" + ", or declare it a probability" * DOMAINS[var.domain].is_share
    elif rank == 2 and (len(dims) < 2 or dims[-1] != dims[-2]):
        problem, hint = f"the {var.domain} '{name}' needs the same dim on its last two axes", f"as in {name}[D, D]"
    elif var.of == rows:
        problem, hint = f"the values of '{name}' cannot be rows", "declare a dim for its levels"
    elif var.role == "param" and rows in dims:
        problem = f"the parameter '{name}' cannot have an entry for each row of '{rows}'"
        hint = "make it a latent, or index it by a factor"
    elif var.role == "const" and rows in dims:
        problem, hint = f"the const '{name}' cannot have an entry for each row of '{rows}'", "make it an input"
    elif var.role == "input" and not dims:
        problem, hint = f"the input '{name}' needs an axis", f"write {name}[{rows}], or make it a const"
    elif rows in dims[1:]:
        problem = f"the rows, '{rows}', can only be the first axis of '{name}'"
    elif var.role in ("input", "observed") and len(dims) > 2:
        problem, hint = f"'{name}' has {len(dims)} axes, but a table has only rows and columns", "use a factor for one"
    if problem:
        raise scope.error(problem, statement.target, hint=hint)


def list_shape(node: tree.Node | None) -> tuple[int, ...]:
    """The lengths of nested lists, going by the first entry of each."""
    return (len(node.items), *list_shape(node.items[0])) if isinstance(node, tree.Listing) else ()


def table_of(scope: Scope, node: tree.Node, dims: tuple[str, ...], of: str | None = None) -> Any:
    """Nested lists along some dims, of numbers, or of positions in `of`."""
    return _entries(scope, node, dims, of, list_shape(node))


def _entries(scope: Scope, node: tree.Node, dims: tuple[str, ...], of: str | None, shape: tuple[int, ...]) -> Any:
    if not dims and not isinstance(node, tree.Listing):
        return _cell(scope, node, of)
    if not dims:
        raise scope.error("expected a single value here, not a list", node, hint="there is one list for each axis")
    if not isinstance(node, tree.Listing):
        raise scope.error("expected a list here", node, hint="there is one list for each axis")
    if not shape or len(node.items) != shape[0]:
        raise scope.error("the lists of a table must all have the same length", node)
    scope.require_size(dims[0], "==", shape[0], node, f"the list {{}} has {shape[0]} entries")
    return [_entries(scope, item, dims[1:], of, shape[1:]) for item in node.items]


def _cell(scope: Scope, node: tree.Node, of: str | None) -> int | float:
    if not isinstance(node, tree.Label):
        number = constant(scope, node, "a 'let' statement can name an expression")
        return number if of is None else int(Evaluator(scope, {}).position(node, of))
    if of is None:
        raise scope.error("a quoted level cannot stand among numbers", node, hint="a table of levels needs ': DIM'")
    levels = scope.dims[of].levels
    if levels is None:
        hint = f'name them, as in dim {of} = ["{node.text}", ...]'
        raise scope.error(f"a table can quote the levels of '{of}' only if the model names them", node, hint=hint)
    return levels.index(scope.level(of, node.text, node).label)


def lets_in_order(scope: Scope, lets: list[tree.Statement]) -> list[tree.Statement]:
    """Each `let` after those that it reads."""
    by_name, graph = {let.name: let for let in lets}, {}
    for let in lets:
        bound = frozenset(slot.index.text for slot in let.target.slots if isinstance(slot, tree.Binding))
        graph[let.name] = [name.text for name in free_names(let.value or let, bound) if name.text in by_name]
    return [by_name[name] for name in in_order(scope, graph, {name: let.target for name, let in by_name.items()})]


def in_order(scope: Scope, reads: dict[str, list[str]], places: dict[str, tree.Target], hint: str = "") -> list[str]:
    """Names, each after those that it reads."""
    try:
        return list(TopologicalSorter(reads).static_order())
    except CycleError as failure:
        cycle = failure.args[1][::-1]
        route = f": {' -> '.join(cycle)}" if 2 < len(cycle) < 12 else ""
        nodes = sorted((places[name] for name in cycle[:-1][:10]), key=lambda node: node.span.start)
        raise scope.error(f"'{cycle[0]}' depends on itself{route}", *nodes, hint=hint) from None


def value_of_let(scope: Scope, let: tree.Statement) -> Value:
    """A `let` as an array: the axes in its brackets, then any that its value has besides."""
    bound: Bound = {}
    slots, node = zip(let.target.slots, axes_of(scope, let), strict=True), let.value or let
    axes = tuple(scope.bind(slot, bound) if isinstance(slot, tree.Binding) else fresh(dim) for slot, dim in slots)
    bare = [axis for axis in axes if axis not in bound.values()]
    value = Evaluator(scope, bound).value(node)
    if value.axes and bare:
        scope.meet(tuple(axis.dim for axis in bare), value.dims[: len(bare)], node)
        value = value.part(*bare)
    return Value(value.expr, axes + value.axes)


def param_named(scope: Scope, statement: tree.Statement) -> Var:
    """The parameter that a `prior` or a `fix` is about."""
    var, name = scope.variables.get(statement.name), statement.target.name
    if var is not None and var.role == "param":
        return var
    if var is None and name.text not in (*scope.lets, *scope.dims):
        params = [other.name for other in scope.variables.values() if other.role == "param"]
        raise scope.error(f"unknown parameter '{name.text}'", name, hint=did_you_mean(name.text, params))
    hint = "--set changes it" if name.text in scope.dims or (var is not None and var.role == "const") else ""
    message = f"{statement.keyword} applies only to a parameter, which '{name.text}' is not"
    raise scope.error(message, name, hint=hint if statement.keyword == "fix" else "")
