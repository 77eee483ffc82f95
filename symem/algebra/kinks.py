"""A kink that is written with `if`, as one written with `abs`, whose curvature Newton's method can see."""

from sympy import Abs, Add, Dummy, Expr, Mul, S, cancel

from .nodes import Less, free_indices, has_role, parts_of, variables


def kinks_as_abs(expr: Expr) -> Expr:
    """Where a condition u < 0 on the parameters merely adds c·u, write c·(u - |u|) / 2."""
    for test in dict.fromkeys(part for part in parts_of(expr) if isinstance(part, Less)):
        if not has_role(test, "param") or not free_indices(test) <= free_indices(expr):
            continue
        gap, otherwise = test.args[0] - test.args[1], expr.xreplace({test: S.Zero})
        slope = _cancelled((expr.xreplace({test: S.One}) - otherwise) / gap)
        if all(var.role != "param" for var in variables(slope) & variables(gap)):
            expr = otherwise + slope * (gap - Abs(gap, evaluate=False)) / 2
    return expr


def _cancelled(ratio: Expr) -> Expr:
    """In lowest terms. sympy is shown only the arithmetic."""
    names: dict[Expr, Dummy] = {}

    def hidden(part: Expr) -> Expr:
        if isinstance(part, Add | Mul) or (part.is_Pow and part.exp in (-2, -1, 2)):
            return part.func(*map(hidden, part.args))
        return part if part.is_Rational else names.setdefault(part, Dummy())

    return cancel(hidden(ratio)).xreplace({name: part for part, name in names.items()})
