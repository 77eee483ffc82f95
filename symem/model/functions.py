"""The built-in functions, and the operations that join or reshape arrays."""

from collections.abc import Callable, Sequence
from functools import partial

from sympy import Expr, S, cos, exp, sin

from ..algebra.functions import LogBesselI, LogGamma, Logistic, LogNormalCdf
from ..algebra.markov import Exponential, OfMatrix, Stationary
from ..algebra.nodes import Early, First, Index, LogSumExp, Matrix, Same, Size, fresh
from ..syntax import tree
from .arithmetic import absolute, exponential, logarithm, power, sum_over
from .kinds import as_number
from .scope import Scope
from .values import Value, shape_in_words

_ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "exp": exponential,
    "log": logarithm,
    "sqrt": lambda x: power(x, S.Half),
    "abs": absolute,
    "sin": sin,
    "cos": cos,
    "gamma": lambda x: exp(LogGamma(x)),
    "loggamma": LogGamma,
    "factorial": lambda x: exp(LogGamma(x + 1)),
    "besseli": lambda order, x: exp(LogBesselI(order, x)),
    "logistic": Logistic,
    "normal_cdf": lambda x: exp(LogNormalCdf(x)),
}


def aligned(scope: Scope, values: Sequence[Value], nodes: Sequence[tree.Node]) -> tuple[list[Expr], tuple[Index, ...]]:
    """The entries of several values at the same axes, and those axes. A scalar broadcasts."""
    dims: tuple[str, ...] = ()
    for value, node in zip(values, nodes, strict=True):
        if value.axes:
            dims = scope.meet(dims or value.dims, value.dims, node)
    axes = tuple(map(fresh, dims))
    return [value.at(*axes) for value in values], axes


def matrix_product(scope: Scope, a: Value, b: Value, node: tree.Node) -> Value:
    """a @ b."""
    if not (1 <= len(a.axes) <= 2 and 1 <= len(b.axes) <= 2):
        message = f"@ joins vectors and matrices, not {shape_in_words(a.dims)} and {shape_in_words(b.dims)}"
        raise scope.error(message, node, hint="" if a.axes and b.axes else "multiply by a scalar with *")
    shared = scope.meet(a.dims[-1:], b.dims[:1], node)
    scope.refuse_sum_over_rows(shared, node)
    inner, left, right = fresh(shared[0]), tuple(map(fresh, a.dims[:-1])), tuple(map(fresh, b.dims[1:]))
    return Value(sum_over(a.at(*left, inner) * b.at(inner, *right), inner), left + right)


def apply_function(scope: Scope, call: tree.Call, values: list[Value]) -> Value:
    """A built-in function of these values."""
    name, nodes = call.function.text, call.arguments
    wanted = 2 if name == "besseli" or (name == "first" and len(values) > 1) else 1
    if len(values) != wanted:
        takes = {"besseli": "2 arguments, the order and x", "first": "1 or 2 arguments"}.get(name, "1 argument")
        raise scope.error(f"{name} takes {takes}, but is given {len(values)}", call)
    if name == "first":
        return _first(scope, values, nodes)
    if name != "transpose":
        for value, node in zip(values, nodes, strict=True):
            as_number(scope, value.expr, node)
    if name in _ELEMENTWISE:
        entries, axes = aligned(scope, values, nodes)
        return Value(_ELEMENTWISE[name](*entries), axes)
    needs, ranks, function = _SHAPED[name]
    if len(values[0].axes) not in ranks:
        raise scope.error(f"{name} needs {needs}, but is given {shape_in_words(values[0].dims)}", nodes[0])
    return function(scope, values[0], nodes[0])


def _first(scope: Scope, values: list[Value], nodes: Sequence[tree.Node]) -> Value:
    row, node, count = values[0], nodes[0], values[1].expr if values[1:] else S.One
    if not (count.is_Integer and count > 0):
        raise scope.error("the number of rows in first must be written as a whole number, 1 or more", nodes[1])
    if not (isinstance(row.expr, Index) and scope.is_rows(row.expr.dim)):
        raise scope.error(
            "first needs the index of the rows", node, hint=f"as in first(t), with t in {scope.rows or 'T'}"
        )
    return Value(Early(First(row.expr), row.expr, count))


def _softmax(scope: Scope, value: Value, node: tree.Node) -> Value:
    scope.refuse_sum_over_rows(value.dims[-1:], node)
    return Value(exp(value.expr - LogSumExp.over(value.expr, value.axes[-1])), value.axes)


def _sum(scope: Scope, value: Value, node: tree.Node) -> Value:
    scope.refuse_sum_over_rows(value.dims, node)
    return Value(sum_over(value.expr, *value.axes))


def _diag(scope: Scope, value: Value, node: tree.Node) -> Value:
    a, b = fresh(value.dims[0]), fresh(value.dims[0])
    return Value(Same(a, b) * value.at(a), (a, b))


def _identity(scope: Scope, size: Value, node: tree.Node) -> Value:
    if not (isinstance(size.expr, Size) or (size.expr.is_Integer and size.expr > 0)):
        raise scope.error("identity needs a dim", node, hint="as in identity(D)")
    dim = size.expr.dim if isinstance(size.expr, Size) else scope.list_dim(int(size.expr))
    return _diag(scope, Value(S.One, (fresh(dim),)), node)


def _transpose(scope: Scope, value: Value, node: tree.Node) -> Value:
    return Value(value.expr, value.axes[::-1])


def _of_square(node_type: type[OfMatrix], rank: int, scope: Scope, value: Value, node: tree.Node) -> Value:
    scope.refuse_sum_over_rows(value.dims, node)
    (dim,) = scope.meet(value.dims[:1], value.dims[1:], node)
    a, b, *axes = (fresh(dim) for _ in range(2 + rank))
    return Value(node_type(Matrix.over(value.at(a, b), a, b), *axes), tuple(axes))


# What each needs, in words and as numbers of axes.
_SHAPED: dict[str, tuple[str, tuple[int, ...], Callable[[Scope, Value, tree.Node], Value]]] = {
    "softmax": ("a vector", (1, 2, 3), _softmax),
    "sum": ("a vector, or 'EXPR for d in D'", (1,), _sum),
    "diag": ("a vector", (1,), _diag),
    "identity": ("a dim", (0,), _identity),
    "transpose": ("a matrix", (2,), _transpose),
    "expm": ("a square matrix", (2,), partial(_of_square, Exponential, 2)),
    "stationary": ("a square matrix", (2,), partial(_of_square, Stationary, 1)),
}

FUNCTIONS = (*_ELEMENTWISE, *_SHAPED, "first")
