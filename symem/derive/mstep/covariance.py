"""A covariance that enters Q only through its log-determinant and the entries of its inverse."""

from sympy import Expr

from ...algebra.calculus import gradient
from ...algebra.nodes import Inverse, LogDet, Matrix, Ref, Var, map_arguments, variables
from ..derivation import Update
from .roots import Tidy, ratio


def covariance_update(q: Expr, entry: Ref, tidy: Tidy) -> Update | None:
    """Q = -(n log det Σ + trace(Σ⁻¹ S)) / 2 is greatest at Σ = S / n."""
    var = entry.var
    log_det, inverse = Var("#log_det", "param", var.dims[:-2]), Var("#inverse", "param", var.dims)

    def as_atoms(expr: Expr) -> Expr:
        if var not in variables(expr):
            return expr
        if isinstance(expr, Inverse | LogDet):
            matrix: Matrix = expr.args[0]
            body = matrix.args[0]
            if isinstance(body, Ref) and body.positions[-2:] == matrix.args[1:]:
                return (log_det if isinstance(expr, LogDet) else inverse).at(*body.positions[:-2], *expr.args[1:])
            return expr
        return map_arguments(expr, as_atoms)

    rewritten = as_atoms(q)
    if var in variables(rewritten):
        return None
    count = tidy(-2 * gradient(rewritten, log_det.at(*entry.positions[:-2])))
    scatter = tidy(-2 * gradient(rewritten, inverse.at(*entry.positions)))
    if count == 0 or not variables(count + scatter).isdisjoint([log_det, inverse]):
        return None
    return scatter_update(entry, scatter, count)


def scatter_update(entry: Ref, scatter: Expr, count: Expr) -> Update:
    """Σ = S / n, with the derivative of Q by Σ⁻¹."""
    by_inverse = (count * entry - scatter) / 2
    return Update("covariance", (entry,), (by_inverse,), value=ratio(scatter, count), counts=scatter, normaliser=count)
