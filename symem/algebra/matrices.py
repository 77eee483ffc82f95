"""The inverse and log-determinant of a covariance expression, with its scalar factors and diagonal form taken out."""

from collections.abc import Callable

from sympy import Add, Expr, Mul, S

from .logs import log_of
from .nodes import Index, Inverse, LogDet, Matrix, Same, Select, Size, addends, free_indices, fresh, total

Entry = Callable[[Expr, Expr], Expr]


def log_det(entry: Entry, dim: str) -> Expr:
    """log det M, where M[a, b] = entry(a, b) along `dim`."""
    a, b = fresh(dim), fresh(dim)
    body = entry(a, b)
    if _is_choice(body, a, b):
        return Select(body.args[0], *(log_det(_entry_of(option, a, b), dim) for option in body.args[1:]))
    diagonal = _diagonal(body, a, b)
    if diagonal is not None:
        return total(log_of(diagonal), a) if a in free_indices(diagonal) else Size(dim) * log_of(diagonal)
    scale, core = _split_scale(body, a, b)
    return Size(dim) * log_of(scale) + LogDet(Matrix.over(core, a, b))


def inverse_sum(entry: Entry, dim: str, other: Entry) -> Expr:
    """Σ inverse(M)[d, e] × other(d, e), where M[a, b] = entry(a, b): a quadratic form, or a trace."""
    a, b = fresh(dim), fresh(dim)
    body = entry(a, b)
    if _is_choice(body, a, b):
        return Select(body.args[0], *(inverse_sum(_entry_of(option, a, b), dim, other) for option in body.args[1:]))
    diagonal = _diagonal(body, a, b)
    if diagonal is not None:
        return total(other(a, a) / diagonal, a)
    scale, core = _split_scale(body, a, b)
    return total(Inverse(Matrix.over(core, a, b), a, b) * other(a, b), a, b) / scale


def _entry_of(body: Expr, a: Index, b: Index) -> Entry:
    return lambda d, e: body.xreplace({a: d, b: e})


def _is_choice(body: Expr, a: Index, b: Index) -> bool:
    return isinstance(body, Select) and free_indices(body.args[0]).isdisjoint((a, b))


def _diagonal(body: Expr, a: Index, b: Index) -> Expr | None:
    """M[a, a], if every other entry is 0. `diag(v)` is `Same(a, b) * v[a]`, and `identity` is `Same(a, b)`."""
    delta = Same(a, b)
    if all(delta in Mul.make_args(term) for term in addends(body)):
        return Add(*(term.xreplace({delta: S.One}) for term in addends(body))).xreplace({b: a})
    return None


def _split_scale(body: Expr, a: Index, b: Index) -> tuple[Expr, Expr]:
    factors = Mul.make_args(body)
    scale = [factor for factor in factors if free_indices(factor).isdisjoint((a, b))]
    return Mul(*scale), Mul(*(factor for factor in factors if factor not in scale))
