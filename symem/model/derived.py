"""`derived` statements: functions of the parameters that a fit reports."""

from ..algebra.nodes import Index, Size, variables
from ..runtime.schema import Variable
from ..syntax import tree
from .checked import Argument
from .kinds import as_number
from .scope import Scope

_KINDS = {"input": "input", "latent": "latent", "observed": "observed variable"}


def derived_of(scope: Scope, statement: tree.Statement) -> tuple[Variable, Argument]:
    """Its declaration and its value. It has been read as a `let` is."""
    value, node = scope.lets[statement.name], statement.value or statement
    for var in sorted(variables(value.expr), key=str):
        if var.role in _KINDS:
            message = f"a derived quantity cannot depend on the {_KINDS[var.role]} '{var.name}'"
            hint = "it reads parameters, consts and lets of them; `symem predict` gives values for rows"
            raise scope.source.error(message, scope.place_of(var, node.span), hint=hint)
    if scope.rows in value.dims:
        raise scope.error(f"'{statement.name}' cannot have an entry for each row of '{scope.rows}'", statement.target)
    used = {*value.dims, *(part.dim for part in value.expr.atoms(Index, Size))}
    for dim in sorted(dim for dim in used if scope.dims[dim].per):
        message = f"'{dim}' has another size in each row, so only a statement about a row can use it"
        raise scope.error(message, statement.target)
    as_number(scope, value.expr, node)
    line = scope.source.line_of(statement.span)
    return Variable(statement.name, "derived", value.dims, "real", line=line), Argument(value.expr, value.axes)
