"""Indices that are computed, such as `j - start[i]`, and the proof that they stay on their axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from sympy import Add, Expr, Mul, S

from ..algebra.nodes import (
    Binder,
    Both,
    Index,
    Indicator,
    Less,
    Not,
    Ref,
    Same,
    Select,
    Size,
    Total,
    either,
    free_indices,
    fresh,
    total,
)
from .checked import Draw
from .scope import Scope
from .values import dim_of, domain_of, is_made_up, options_of

_MOST_CASES = 1 << 22
_OPERATIONS: dict[type, Callable[..., Any]] = {
    Add: lambda *terms: reduce(operator.add, terms),
    Mul: lambda *factors: reduce(operator.mul, factors),
    Less: lambda a, b: np.less(a, b) * 1,
    Same: lambda a, b: np.equal(a, b) * 1,
    Not: lambda a: 1 - a,
    Both: lambda *conditions: reduce(operator.mul, conditions),
    Select: np.where,
}


def is_computed(scope: Scope, option: Expr) -> bool:
    """Whether a value is arithmetic on whole numbers that each have a known range."""
    return isinstance(option, Add | Mul | Total | Size) and _Ranges(scope).number(option) is not None


def within_axes(scope: Scope, draw: Draw) -> Draw:
    """Refuse a computed index that can leave its axis, under the conditions that lead to it.

    Settings and data may change the sizes, so the same test is also left as a need of its branch.
    """
    branches = []
    for branch in draw.branches:
        uses = [*_uses(S(branch.guard), S.One)]
        uses += [use for held in branch.arguments for use in _uses(S(held.value), S(branch.guard))]
        needs = (_need(scope, draw, *use) for use in dict.fromkeys(uses) if is_computed(scope, use[2]))
        branches.append(replace(branch, needs=(*branch.needs, *dict.fromkeys(filter(None, needs)))))
    return replace(draw, branches=tuple(branches))


def _uses(expr: Expr, path: Expr) -> Iterator[tuple[Ref, str, Expr, Expr]]:
    """Each entry that is read, with the dim and the position along an axis, and the condition for reading it."""
    if isinstance(expr, Binder):
        yield from _uses(expr.opened()[0], path)
        return
    if isinstance(expr, Ref):
        for dim, position in zip(expr.var.dims, expr.positions, strict=True):
            yield from ((expr, dim, option, where) for option, where in _options(position, path))
    paths = (path, Both(path, expr.args[0]), Both(path, Not(expr.args[0]))) if isinstance(expr, Select) else ()
    for n, arg in enumerate(expr.args):
        yield from _uses(arg, paths[n] if paths else path)


def _options(position: Expr, path: Expr) -> Iterator[tuple[Expr, Expr]]:
    if isinstance(position, Select):
        test, a, b = position.args
        yield from (*_options(a, Both(path, test)), *_options(b, Both(path, Not(test))))
    else:
        yield from ((option, path) for option in options_of(position))


def _need(scope: Scope, draw: Draw, ref: Ref, dim: str, position: Expr, path: Expr) -> tuple[Expr, str] | None:
    ranges = _Ranges(scope)
    value = ranges.number(position)
    escapes = Both(ranges.condition(path), either(Less(value, 0), Not(Less(value, Size(dim)))))
    indices = sorted(free_indices(escapes), key=str)
    dims = {index.dim for index in indices} | {size.dim for size in escapes.atoms(Size)}
    sizes = {name: size for name in dims if (size := scope.size_of(name)) is not None}
    place = scope.locate(draw.span, lambda expr: expr.has(ref.var))
    axis = "list" if is_made_up(dim) else f"axis '{dim}'"
    if len(sizes) == len(dims):
        shape = [sizes[index.dim] for index in indices]
        if math.prod(shape) > _MOST_CASES:
            raise scope.source.error(f"this index depends on more than {_MOST_CASES:,} joint values", place)
        known = dict(zip(indices, np.indices(shape, sparse=True), strict=True)) | {Size(d): sizes[d] for d in sizes}
        outside, values = np.broadcast_arrays(_value(escapes, known), _value(value, known))
        if outside.any():
            raise scope.source.error(
                f"an index of '{ref.var.name}' can be {values[outside > 0][0]}, but its {axis} runs from 0 to "
                f"{sizes[dim] - 1}",
                place,
                hint="guard it with a condition, as in 'a[k] if 0 <= k and k < K else ...'",
            )
        if all(map(is_made_up, dims)):
            return None
    return Same(total(escapes, *indices), 0), f"the index of '{ref.var.name}' must stay on its {axis}"


def _value(expr: Expr, known: dict[Expr, Any]) -> Any:
    if expr.is_Atom:
        return int(expr) if expr.is_Integer else known[expr]
    return _OPERATIONS[type(expr)](*(_value(arg, known) for arg in expr.args))


class _Ranges:
    """Puts an index that runs over all its values in the place of each discrete variable and each other condition."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._indices: dict[Expr, Index] = {}

    def _over(self, part: Expr, dim: str | None = None) -> Index:
        return self._indices.setdefault(part, fresh(dim or self._scope.list_dim(2)))

    def number(self, expr: Expr) -> Expr | None:
        """None unless every part is a whole number with a known range."""
        scope, dim = self._scope, dim_of(expr)
        if expr.is_Integer:
            return expr
        if isinstance(expr, Size):
            return None if scope.is_rows(expr.dim) or scope.dims[expr.dim].per else expr
        if isinstance(expr, Add | Mul):
            parts = [self.number(arg) for arg in expr.args]
            return None if None in parts else expr.func(*parts)
        if isinstance(expr, Total):  # a number of successes, from 0 to that of the trials
            body, *indices = expr.args
            is_tally = len(indices) == 1 and (isinstance(body, Indicator) or domain_of(body) == "binary")
            return self._over(expr, indices[0].dim) + self._over(body) if is_tally else None
        if isinstance(expr, Indicator):
            return self.condition(expr)
        if dim in scope.dims:
            return self._over(expr, dim) if scope.is_numbered(dim) and not scope.dims[dim].per else None
        return self._over(expr) if domain_of(expr) == "binary" else None

    def condition(self, test: Expr) -> Expr:
        if test.is_Number:
            return test
        if isinstance(test, Both | Not):
            return test.func(*map(self.condition, test.args))
        if isinstance(test, Less | Same) and None not in (sides := [self.number(side) for side in test.args]):
            return test.func(*sides)
        return Same(self._over(test), 1)
