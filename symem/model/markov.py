"""What `stationary` and `expm` need of their matrices."""

from collections.abc import Iterable, Iterator

from sympy import Expr, S

from ..algebra.logs import is_nonnegative
from ..algebra.markov import Exponential, Stationary, time_of
from ..algebra.nodes import Both, Index, Less, Not, Ref, Select, Total, either, free_indices, parts_of
from .needs import Need, for_all, simplex_needs
from .values import is_list


def matrix_needs(value: Expr, *axes: Index) -> Iterator[Need]:
    """For each use of them in an array, where the conditions that lead to it hold."""
    return ((for_all(need, *axes), words) for need, words in dict.fromkeys(_needs(value, S.One)))


def _needs(value: Expr, where: Expr) -> Iterator[Need]:
    if not value.has(Exponential, Stationary):
        return
    if isinstance(value, Select):
        condition, a, b = value.args
        yield from _needs(a, Both(where, condition))
        yield from _needs(b, Both(where, Not(condition)))
    elif isinstance(value, Exponential | Stationary):
        yield from ((either(Not(where), need), words) for need, words in _own_needs(value))
    elif isinstance(value, Total):
        body, indices = value.opened()
        yield from ((for_all(need, *indices), words) for need, words in _needs(body, where))
    else:
        for part in value.args:
            yield from _needs(part, where)


def _own_needs(use: Expr) -> Iterator[Need]:
    time, (body, (row, column)) = time_of(use.args[0]), use.args[0].opened()
    if time is not None and not is_nonnegative(time):
        yield Not(Less(time, 0)), "the gap in time that multiplies a generator must not be negative"
    if time is None and isinstance(use, Stationary):
        length = int(column.dim[1:]) if is_list(column.dim) else None
        rows = [body.xreplace({row: S(n)}) for n in range(length)] if length else [body]
        for need, words in (need for each in rows for need in simplex_needs(each, column, length)):
            yield for_all(need, row), f"in each row of the matrix of stationary, {words}"
        yield from matrix_needs(body, row, column)


def stationary_params(values: Iterable[Expr]) -> tuple[str, ...]:
    """The parameters whose own stationary distribution is taken."""
    names = []
    for use in (part for value in values for part in parts_of(S(value)) if isinstance(part, Stationary)):
        body, axes = use.args[0].opened()
        time = time_of(use.args[0])
        matrix = body if time is None else body / time
        if isinstance(matrix, Ref) and matrix.var.role == "param" and matrix.positions[-2:] == axes:
            names += [matrix.var.name] * all(free_indices(at) for at in matrix.positions[:-2])
    return tuple(dict.fromkeys(names))
