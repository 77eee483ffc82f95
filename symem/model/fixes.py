"""`fix` statements, in a model or given as options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sympy import Expr

from ..algebra.nodes import Index, Level, Ref, Var
from ..runtime.domains.registry import DOMAINS
from ..runtime.errors import ModelError, OptionError
from ..runtime.schema import Fix
from ..syntax import tree
from ..syntax.parser import parse, source_of
from .checked import CheckedModel
from .declarations import free_names, list_shape, param_named, table_of
from .draws import target_positions
from .expressions import Evaluator
from .scope import Bound, Scope


def fix_of(scope: Scope, statement: tree.Statement) -> Fix:
    """The entries that a statement holds, and their values."""
    var, node = param_named(scope, statement), statement.value or statement
    bound: Bound = {}
    positions = target_positions(scope, statement.target, bound, diagonals=True)
    covered = [position for position in dict.fromkeys(positions) if isinstance(position, Index)]
    if any(name.text != "pi" or name.text in scope.variables for name in free_names(node)):
        value = _const_name(Evaluator(scope, bound), node, covered)
    else:
        dims = tuple(index.dim for index in covered)
        value = table_of(scope, node, dims[max(0, len(dims) - len(list_shape(node))) :])
        _check_range(scope, var, value, node)
    at = places_of(positions[: len(statement.target.slots)])
    return Fix(var.name, at, value, scope.source.line_of(statement.span))


def places_of(positions: Sequence[Expr]) -> tuple[int | str | tuple[int] | None, ...]:
    """A target's positions, as `Fix.at`."""
    return tuple(_place(position, positions[:axis]) for axis, position in enumerate(positions))


def _place(position: Expr, earlier: Sequence[Expr]) -> int | str | tuple[int] | None:
    if isinstance(position, Index):
        return (earlier.index(position),) if position in earlier else None
    return position.label if isinstance(position, Level) else int(position)


def _const_name(reader: Evaluator, node: tree.Node, covered: list[Index]) -> str:
    """The const that a value is, if its axes are the last of those covered."""
    value = reader.number(node)
    tail = covered[max(0, len(covered) - len(value.axes)) :]
    reader.scope.meet(tuple(index.dim for index in tail), value.dims, node)
    entry = value.at(*tail)
    if isinstance(entry, Ref) and entry.var.role == "const":
        positions = list(entry.positions)
        if positions == covered[len(covered) - len(positions) :]:
            return str(entry.var.name)
    hint = "to tie parameters together, use one of them in both places"
    raise reader.scope.error("a fixed value must be a number, a list of numbers or a whole const", node, hint=hint)


def _check_range(scope: Scope, var: Var, value: Any, node: tree.Node) -> None:
    """Refuse what is out of range wherever it stands. The rest is checked when the sizes are known."""
    values, domain = np.asarray(value, dtype=float), DOMAINS[var.domain]
    if domain.is_share and domain.out_of_range(values, zero_ok=False).any():
        raise scope.error(f"'{var.name}' is a {var.domain}, so it must be fixed in [0, 1]", node)
    if domain.low == 0 and domain.high == np.inf and domain.out_of_range(values, zero_ok=False).any():
        raise scope.error(f"'{var.name}' is {var.domain}, so it must be fixed above 0", node)


def parse_fix(text: str, model: CheckedModel) -> Fix:
    """What an option such as `A[1,0]=0` holds. Sizes that `--set` or the data can change are checked later."""
    source = source_of(f"fix {text}", "--fix")
    scope = Scope(source, model.schema.rows, dict(model.schema.dims), model.variables, trusts_defaults=False)
    try:
        statement, *others = parse(source)
        if others or not isinstance(statement, tree.Statement):
            raise scope.error("each --fix holds one assignment", *others[:1])
        return replace(fix_of(scope, statement), line=0)
    except ModelError as mistake:
        raise OptionError(str(mistake).replace(" on line 1", " in --fix", 1)) from None
