"""A sum of products as numpy code: a matrix product, an `einsum`, or a sum within groups."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from sympy import Add, Expr, Mul, Pow, S, exp

from ...algebra.functions import log
from ...algebra.logs import is_positive
from ...algebra.nodes import Both, Index, Indicator, Less, Not, Ref, Same, Select, Total, free_indices, total
from .arrays import Axes, Code, contracted_code, shape_text
from .layout import marked
from .scope import Scope


class Printer(Protocol):
    scope: Scope

    def code(self, expr: Expr, axes: Axes | None = None) -> Code: ...
    def position(self, expr: Expr) -> Code: ...
    def axes_of(self, *exprs: Expr) -> Axes: ...
    def shape(self, axes: Iterable[Index]) -> list[str]: ...


def is_delta(expr: Expr) -> bool:
    """Whether it is an entry of an identity matrix."""
    return isinstance(expr, Same) and all(isinstance(side, Index) for side in expr.args)


def collected(terms: Sequence[Expr]) -> list[Expr]:
    """The terms of a sum, with those under one condition as one `Select`, and the logs of numbers as one."""
    by_guard: dict[Expr, list[Expr]] = {}
    for term in terms:
        guards = [factor for factor in Mul.make_args(term) if isinstance(factor, Indicator) and not is_delta(factor)]
        by_guard.setdefault(Both(*guards), []).append(Mul(*(f for f in Mul.make_args(term) if f not in guards)))
    plain, cases = by_guard.pop(S.One, []), []
    while by_guard:
        guard = min(by_guard, key=lambda test: isinstance(test, Not))
        yes, no = Add(*by_guard.pop(guard)), Add(*by_guard.pop(Not(guard), []))
        cases.append(Select(guard, yes, no))
    logs: dict[Expr, list[Expr]] = {}
    for term in plain:
        scale, rest = term.as_coeff_Mul()
        if isinstance(rest, log) and rest.is_number:
            logs.setdefault(scale, []).append(rest)
    plain = [term for term in plain if term.as_coeff_Mul()[1] not in logs.get(term.as_coeff_Mul()[0], ())]
    return [*plain, *cases, *(scale * log(Mul(*(one.args[0] for one in alike))) for scale, alike in logs.items())]


def sum_code(printer: Printer, body: Expr, over: Axes, result: Axes) -> Code:
    """Σ body over some indices. The code has the axes of `result`, in any order."""
    factors = Mul.make_args(body)
    for factor in factors:
        for group, position in (factor.args, factor.args[::-1]) if isinstance(factor, Same) else ():
            # A position along a stage's own dim, such as a block's place in a whole vector, is always within it.
            if group in over and (group.dim in printer.scope.stage_sizes or _along_one_dim(factor)):
                rest = Mul(*(other for other in factors if other != factor)).xreplace({group: position})
                return printer.code(total(rest, *(index for index in over if index != group)), result)
            if (
                group in result
                and isinstance(position, Ref)
                and position.var.of
                and free_indices(position) <= set(over)
            ):
                rest = Mul(*(other for other in factors if other != factor)).xreplace({group: position})
                return _within_groups(printer, rest, over, group, position, result)
    groups: dict[frozenset[Index], Expr] = {}
    for factor in sorted(_masked(factors), key=_is_divisor):
        axes = frozenset(printer.axes_of(factor))
        home = next((other for other in groups if axes < other), axes) if _is_divisor(factor) and axes else axes
        groups[home] = groups.get(home, 1) * factor
    scale = groups.pop(frozenset(), 1)
    operands = [printer.code(factor) for factor in groups.values()]
    operands = [
        Code(marked("term", o.text), o.axes) if f.is_Add else o for o, f in zip(operands, groups.values(), strict=True)
    ]
    code = contracted_code(operands, result, printer.scope.letter)
    text = marked("total", code.text)
    return Code(text if scale == 1 else f"({printer.code(scale).text} * {text})", code.axes)


def _within_groups(printer: Printer, body: Expr, over: Axes, group: Index, position: Ref, result: Axes) -> Code:
    members, others = printer.position(position), tuple(axis for axis in result if axis != group)
    values = printer.code(total(body, *(i for i in over if i not in members.axes)), (*members.axes, *others))
    shape = shape_text(printer.shape((group, *others)))
    return Code(marked("total", f"sum_by({members.text}, {values.text}, {shape})"), (group, *others))


def _along_one_dim(expr: Expr) -> bool:
    return is_delta(expr) and expr.args[0].dim == expr.args[1].dim


def _is_divisor(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_negative)


def _masked(factors: Sequence[Expr]) -> list[Expr]:
    """The factors, where a condition masks those that may be undefined, and a probability those that may overflow."""
    guards = [factor for factor in factors if isinstance(factor, Indicator) and not is_delta(factor)]
    risky = [factor for factor in factors if factor not in guards and not _is_finite(factor)]
    shares = [f for f in factors if isinstance(f, Ref) and (f.var.role, f.var.domain) == ("posterior", "probability")]
    test = Both(*guards, *(Less(0, share) for share in shares if any(factor.has(exp) for factor in risky)))
    if test == 1 or not risky:
        return list(factors)
    return [*(factor for factor in factors if factor not in (*guards, *risky)), Select(test, Mul(*risky), 0)]


def _is_finite(expr: Expr) -> bool:
    """Whether the declared domains alone show that an expression has a value."""
    if isinstance(expr, Add | Mul):
        return all(map(_is_finite, expr.args))
    if isinstance(expr, Total) or (isinstance(expr, Pow) and expr.exp.is_Integer and expr.exp > 0):
        return _is_finite(expr.args[0])
    if isinstance(expr, Pow | log):
        return is_positive(expr.args[0]) and all(map(_is_finite, expr.args))
    return expr.is_Atom or isinstance(expr, Ref | Indicator)
