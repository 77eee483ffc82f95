"""Which arrays some expressions read."""

from sympy import Expr, S

from ..algebra.nodes import Ref, parts_of
from ..syntax import tree
from .scope import Scope


def refs_in(exprs: list[Expr]) -> list[Ref]:
    """The entries of arrays that some expressions read, in a repeatable order."""
    return list(dict.fromkeys(part for expr in exprs for part in parts_of(S(expr)) if isinstance(part, Ref)))


def refuse_reading(scope: Scope, exprs: list[Expr], roles: tuple[str, ...], node: tree.Node, reader: str) -> None:
    """Raise if the expressions read an array with one of these roles. `reader` names them in the message."""
    var = next((ref.var for ref in refs_in(exprs) if ref.var.role in roles), None)
    if var is not None:
        kind = {"param": "parameter", "observed": "observed variable"}.get(var.role, var.role)
        place = scope.place_of(var, node.span)
        raise scope.source.error(f"{reader} cannot depend on the {kind} '{var.name}'", place)
