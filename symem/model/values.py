"""Vectors and matrices, which exist only while a model is checked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sympy import Expr

from ..algebra.nodes import Choose, Index, Level, Previous, Ref, Select, Var, fresh
from .arithmetic import substitute

UNPLACED = ""  # the dim of a quoted level that has not yet met one
PENDING = "pending"  # the domain of a variable whose statement has not yet been read; it may stand anywhere


@dataclass(frozen=True)
class Value:
    """An array: its entry at `axes`, which are free in `expr`. A scalar has no axes."""

    expr: Expr
    axes: tuple[Index, ...] = ()

    @classmethod
    def of(cls, var: Var) -> Value:
        """The whole of a declared array."""
        axes = tuple(map(fresh, var.dims))
        return cls(var.at(*axes), axes)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.dim for axis in self.axes)

    def at(self, *positions: Expr) -> Expr:
        """One entry."""
        return substitute(self.expr, dict(zip(self.axes, positions, strict=True))) if self.axes else self.expr

    def part(self, *positions: Expr) -> Value:
        """What the leading positions leave."""
        rest = tuple(map(fresh, self.dims[len(positions) :]))
        return Value(self.at(*positions, *rest), rest)


def is_made_up(dim: str) -> bool:
    """Whether a dim is a list's own, or a variable's, and so has no name in the model."""
    return dim.startswith("#")


def is_list(dim: str) -> bool:
    """Whether a dim is that of a list that has met no other."""
    return is_made_up(dim) and dim[1:].isdigit()


def shape_in_words(dims: tuple[str, ...]) -> str:
    """Such as "a vector over [K]"."""
    if not dims:
        return "a scalar"
    if len(dims) == 1 and is_list(dims[0]):
        return f"a list of {dims[0][1:]}"
    kind = {1: "a vector", 2: "a matrix"}.get(len(dims), "an array")
    return f"{kind} over [{', '.join(dim.removeprefix('#') for dim in dims)}]"


def options_of(expr: Expr) -> Iterator[Expr]:
    """The values among which an `if` or a list chooses; of anything else, itself."""
    if isinstance(expr, Select | Choose):
        for option in expr.args[1:]:
            yield from options_of(option)
    else:
        yield expr


def dim_of(expr: Expr) -> str | None:
    """The dim of which an option is a level, if it is one."""
    if isinstance(expr, Previous):
        return dim_of(expr.args[0])
    if isinstance(expr, Ref):
        return expr.var.of
    return expr.dim if isinstance(expr, Index | Level) else None


def domain_of(expr: Expr) -> str | None:
    """The declared domain of an entry of an array."""
    return expr.var.domain if isinstance(expr, Ref) else None
