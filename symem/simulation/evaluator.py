"""The value of a model's expression, read straight from its tree.

This shares nothing with the derivation or the generated code, so it can also serve to test them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from ..algebra import nodes
from ..algebra.functions import IMPOSSIBLE, Special, log
from ..algebra.markov import OfMatrix
from ..algebra.nodes import Index, Indicator, Ref
from ..runtime.arrays import special
from ..runtime.arrays.cholesky import cholesky_or_nan
from ..runtime.arrays.markov import OF_A_MATRIX
from ..runtime.data.dataset import Dataset
from ..runtime.data.lists import Lists
from ..runtime.data.tiles import rows_elapsed
from ..runtime.schema import LOG_ZERO, Array, Arrays

COPY = nodes.fresh("#copy")  # runs over the values that the `copied` arrays hold side by side


@dataclass
class At:
    """Where to evaluate: the indices' values, which broadcast together and have at most `depth` axes."""

    positions: dict[Index, Any] = field(default_factory=dict)
    depth: int = 0

    def spanning(self, indices: Sequence[Index], sizes: dict[str, int]) -> At:
        """The same, with a new leading axis for each of these indices."""
        positions, depth = dict(self.positions), self.depth
        for index in reversed(indices):
            positions[index] = _axis(sizes[index.dim], depth)
            depth += 1
        return At(positions, depth)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, self.positions.values())) if self.depth else ()

    def where(self, mask: Array) -> At:
        """The places at which a mask of the full shape holds, along one axis."""
        return At({index: np.broadcast_to(value, mask.shape)[mask] for index, value in self.positions.items()}, 1)


@dataclass(frozen=True)
class _ListEntries:
    """Reads lists at [rows, places], as if they were padded."""

    lists: Lists

    def __getitem__(self, at: tuple[Any, Any]) -> Any:
        (rows, places), lists = at, self.lists
        return lists.items[lists.starts[rows] + np.minimum(places, lists.lengths[rows] - 1)]


@dataclass
class Evaluator:
    """Evaluates a model's expressions, from a value for each array, by name, with its axes as declared."""

    arrays: Arrays
    sizes: dict[str, int] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)
    first: Array | None = None
    copied: frozenset[str] = frozenset()  # these have a further leading axis

    @classmethod
    def of(cls, data: Dataset, theta: Arrays, padded: bool = False) -> Evaluator:
        """The data, and the first of theta's values. Lists that are not `padded` into arrays can only be read."""
        arrays: dict[str, Any] = {
            name: _ListEntries(array) if isinstance(array, Lists) and not padded else as_declared(data, name, array)
            for name, array in data.arrays.items()
        }
        arrays |= {f"seen:{name}": as_declared(data, name, seen) for name, seen in data.seen.items()}
        first = np.ones(data.sizes[data.schema.rows], bool) if data.first is None else data.first > 0
        return cls(arrays | {name: value[0] for name, value in theta.items()}, dict(data.sizes), data.levels, first)

    @cached_property
    def elapsed(self) -> Array:
        assert self.first is not None
        return rows_elapsed(self.first)

    def value(self, expr: Expr, at: At) -> Any:
        """An array that broadcasts to the shape of `at`. A condition's is boolean."""
        return _reader(expr)(self, at)

    def entries(self, expr: Expr, axes: Sequence[Index], at: At) -> Any:
        """A vector's or a matrix's value, with its own axes last."""
        if not axes:
            return self.value(expr, at)
        value = _spread(_reader(expr), axes, self, at)
        return value.transpose(*range(len(axes), value.ndim), *range(len(axes)))


Reader = Callable[[Evaluator, At], Any]


def _is_turned(data: Dataset, name: str) -> bool:
    variable = data.schema.variables[name]
    return variable.role != "const" and bool(variable.dims) and variable.dims[0] in data.schema.plates


def as_declared(data: Dataset, name: str, array: Array) -> Array:
    """A view of an array that is laid out as in a dataset, with its axes as declared. Lists are padded."""
    return np.moveaxis(np.asarray(array), -1, 0) if _is_turned(data, name) else array


def as_stored(data: Dataset, name: str, array: Array) -> Array:
    """The inverse of `as_declared`."""
    return np.ascontiguousarray(np.moveaxis(array, 0, -1)) if _is_turned(data, name) else array


@lru_cache(maxsize=64)
def _axis(size: int, depth: int) -> Array:
    return np.arange(size).reshape(size, *[1] * depth)


def _spread(body: Reader, indices: Sequence[Index], evaluator: Evaluator, at: At) -> Array:
    """The body at every value of the indices, which are its leading axes."""
    inner = at.spanning(indices, evaluator.sizes)
    value = np.asarray(body(evaluator, inner))
    value = value.reshape((1,) * (inner.depth - value.ndim) + value.shape)
    shape = (*(evaluator.sizes[index.dim] for index in indices), *value.shape[len(indices) :])
    return value if value.shape == shape else np.broadcast_to(value, shape)


def log_sum_exp(values: Array, axis: int | tuple[int, ...]) -> Array:
    top = np.max(values, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    return np.log(np.exp(values - top).sum(axis=axis)) + np.squeeze(top, axis=axis)


def _choose(position: Any, *options: Any) -> Any:
    return np.select([np.equal(position, n) for n in range(len(options))], options)


_REDUCTIONS: dict[type, Callable[..., Array]] = {
    nodes.Total: np.sum,
    nodes.LogSumExp: log_sum_exp,
    nodes.Largest: np.max,
}
_OPERATIONS: dict[type, Callable[..., Any]] = {
    sympy.Add: lambda *terms: reduce(operator.add, terms, 0.0),
    sympy.Pow: np.float_power,
    sympy.Max: lambda *values: reduce(np.maximum, values),
    sympy.Min: lambda *values: reduce(np.minimum, values),
    nodes.Previous: lambda row, lag=1: np.maximum(row - int(lag), 0),
    nodes.Same: np.equal,
    nodes.Less: np.less,
    nodes.Whole: lambda x: x == np.floor(x),
    nodes.Not: np.logical_not,
    nodes.Both: lambda *conditions: reduce(np.logical_and, conditions),
    nodes.Within: lambda condition: condition,
    nodes.Select: np.where,
    nodes.Choose: _choose,
}
_FUNCTIONS: dict[type, Callable[..., Any]] = {
    sympy.exp: np.exp,
    log: special.safe_log,
    sympy.sin: np.sin,
    sympy.cos: np.cos,
    sympy.Abs: np.abs,
}


@lru_cache(maxsize=1 << 12)
def _reader(expr: Expr) -> Reader:
    expr = sympy.sympify(expr, strict=True)
    if isinstance(expr, Ref):
        return _entry(expr)
    if isinstance(expr, Index):
        return lambda evaluator, at: at.positions[expr]
    if isinstance(expr, nodes.Size):
        return lambda evaluator, at: evaluator.sizes[expr.dim]
    if isinstance(expr, nodes.Level):
        return lambda evaluator, at: (
            evaluator.levels[expr.dim].index(expr.label) if expr.dim in evaluator.levels else int(expr.label)
        )
    if expr.is_number or expr == IMPOSSIBLE:
        number = LOG_ZERO if expr == IMPOSSIBLE else float(expr)
        return lambda evaluator, at: number
    if isinstance(expr, nodes.Inverse | nodes.LogDet | OfMatrix):
        return _of_matrix(expr)
    if isinstance(expr, nodes.Binder):
        body, indices, reduction = _reader(expr.args[0]), expr.args[1:], _REDUCTIONS[type(expr)]
        return lambda evaluator, at: reduction(_spread(body, indices, evaluator, at), axis=tuple(range(len(indices))))
    return _product(expr) if expr.is_Mul else _operation(expr)


def _operation(expr: Expr) -> Reader:
    parts = [_reader(arg) for arg in expr.args]
    if isinstance(expr, nodes.Early):
        return lambda evaluator, at: evaluator.elapsed[parts[1](evaluator, at)] < parts[2](evaluator, at)
    if isinstance(expr, nodes.First):
        return lambda evaluator, at: evaluator.first[parts[0](evaluator, at)]  # type: ignore[index]
    if type(expr) in _OPERATIONS:
        operation = _OPERATIONS[type(expr)]
        return lambda evaluator, at: operation(*[part(evaluator, at) for part in parts])
    function = getattr(special, expr.runtime) if isinstance(expr, Special) else _FUNCTIONS[type(expr)]
    return lambda evaluator, at: function(*[1.0 * part(evaluator, at) for part in parts])


def _position(expr: Expr, dim: str = "") -> Reader:
    read = _reader(expr)
    if dim and nodes.is_arithmetic(expr):  # where it is off its axis, a guard discards what is read
        return lambda evaluator, at: np.clip(read(evaluator, at), 0, evaluator.sizes[dim] - 1).astype(np.intp)
    is_whole = isinstance(expr, Index | nodes.Previous) or (isinstance(expr, Ref) and expr.var.domain == "level")
    return read if is_whole else lambda evaluator, at: np.asarray(read(evaluator, at)).astype(np.intp, copy=False)


def _entry(ref: Ref) -> Reader:
    name, positions = ref.var.name, list(map(_position, ref.positions, ref.var.dims))
    name = f"seen:{name}" if ref.var.role == "seen" else name

    def read(evaluator: Evaluator, at: At) -> Any:
        if ref.var.role == "seen" and name not in evaluator.arrays:
            return 1.0
        place = [position(evaluator, at) for position in positions]
        return evaluator.arrays[name][(at.positions[COPY], *place) if name in evaluator.copied else tuple(place)]

    return read


def _product(expr: Expr) -> Reader:
    guards = [_reader(arg) for arg in expr.args if isinstance(arg, Indicator)]
    factors = [_reader(arg) for arg in expr.args if not isinstance(arg, Indicator)]

    def read(evaluator: Evaluator, at: At) -> Any:
        value: Any = 1.0
        for factor in factors:
            value = value * factor(evaluator, at)
        for guard in guards:
            value = np.where(guard(evaluator, at), value, 0.0)
        return value

    return read


def _of_matrix(expr: Expr) -> Reader:
    (body, *axes), positions = expr.args[0].args, [_position(position) for position in expr.args[1:]]

    def read(evaluator: Evaluator, at: At) -> Any:
        matrix = evaluator.entries(body, axes, at)
        place = (*np.indices(matrix.shape[:-2], sparse=True), *(position(evaluator, at) for position in positions))
        if isinstance(expr, OfMatrix):
            return OF_A_MATRIX[expr.runtime][0](matrix)[place]
        factor = cholesky_or_nan(matrix)
        if isinstance(expr, nodes.LogDet):
            return 2 * np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
        root = np.linalg.inv(factor)
        return (root.mT @ root)[place]

    return read
