"""The sympy nodes that every stage shares.

Every expression is a scalar. An array appears only as `Ref(var, *positions)`, and a condition is a number, 0 or 1.
A free index is unique, from `fresh`. A bound one is renamed by its binder to a canonical name that no free index has,
so `xreplace` of indices never captures, and sums that differ only in their dummy names are equal.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cmp_to_key, lru_cache
from typing import Any

from sympy import Add, Basic, Expr, Mul, S, Symbol, sympify

_serial = itertools.count()
_IN_ORDER = cmp_to_key(Basic.compare)  # as sympy keeps the terms of a sum or a product


class Index(Symbol):
    """A position along a dim."""

    __slots__ = ("dim", "height")
    dim: str
    height: int  # 0 for a free index

    def __new__(cls, dim: str, height: int = 0) -> Index:
        index = Symbol.__xnew__(cls, f"{dim}@{height:03d}" if height else f"{dim}'{next(_serial):09d}")
        index.dim, index.height = dim, height
        return index

    def _hashable_content(self) -> tuple[Any, ...]:
        return (self.name,)


_bound_index = cache(Index)  # sympy compares an object with itself much faster than with its equal


def fresh(dim: str) -> Index:
    """An index that appears nowhere else."""
    return Index(dim)


class Var(Symbol):
    """The name of an array. `role` and `domain` are as in `runtime.schema.Variable`; later stages add roles."""

    __slots__ = ("role", "dims", "domain", "of")
    role: str
    dims: tuple[str, ...]
    domain: str
    of: str | None

    def __new__(cls, name: str, role: str, dims: tuple[str, ...], domain: str = "real", of: str | None = None) -> Var:
        var = Symbol.__xnew__(cls, name)
        var.role, var.dims, var.domain, var.of = role, tuple(dims), domain, of
        return var

    def _hashable_content(self) -> tuple[Any, ...]:
        return (self.name, self.role, self.dims, self.domain, self.of or "")

    def at(self, *positions: Expr | int) -> Ref:
        """One entry."""
        return Ref(self, *positions)


class Size(Symbol):
    """The number of levels of a dim."""

    __slots__ = ()

    @property
    def dim(self) -> str:
        return str(self.name)


class Level(Symbol):
    """The position of a quoted level in its dim."""

    __slots__ = ("dim", "label")
    dim: str
    label: str

    def __new__(cls, dim: str, label: str) -> Level:
        level = Symbol.__xnew__(cls, f"{dim}={label}")
        level.dim, level.label = dim, label
        return level


class Node(Expr):
    """Base of the compound nodes."""

    is_commutative = True
    is_number = False

    def __new__(cls, *args: Any) -> Any:
        args = tuple([arg if isinstance(arg, Basic) else sympify(arg, strict=True) for arg in args])
        simpler = cls.reduce(*args)
        return Expr.__new__(cls, *args) if simpler is None else simpler

    def __eq__(self, other: object) -> bool:
        """The hashes, which are kept, settle most comparisons without a walk."""
        return self is other or (type(other) is type(self) and hash(self) == hash(other) and self.args == other.args)

    __hash__ = Expr.__hash__

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        """A simpler expression with the same value, if there is one."""
        return None


class Ref(Node):
    """`Ref(var, *positions)`, with a position for every axis.

    A position is an `Index`, an integer, a `Level`, `Previous(index)`, a `Ref` to a discrete array, arithmetic on
    those, or a `Select` or `Choose` among them. A computed one is on its axis wherever its guards hold.
    """

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        var, *positions = args
        if var.domain == "symmetric":  # in its last two neighbouring axes of one dim
            n = max(n for n in range(len(positions) - 1) if var.dims[n] == var.dims[n + 1])
            if positions[n].compare(positions[n + 1]) > 0:
                return cls(var, *positions[:n], positions[n + 1], positions[n], *positions[n + 2 :])
        return None

    @property
    def var(self) -> Var:
        return self.args[0]

    @property
    def positions(self) -> tuple[Expr, ...]:
        return self.args[1:]

    def _sympystr(self, printer: Any) -> str:
        return self.var.name + (f"[{', '.join(map(printer._print, self.positions))}]" if self.positions else "")


class Previous(Node):
    """`Previous(t)`: the row before `t` in its sequence. `Previous(t, n)` is n rows before, for n above 1."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        row, lag = (*args, S.One)[:2]
        if isinstance(row, Previous | Next):
            return cls(row.args[0], lag + (lag_of(row) or -1))
        return None if lag > 1 or len(args) == 1 else cls(row) if lag else row


def lag_of(position: Expr) -> int:
    """How many rows back a position is."""
    return int((*position.args, 1)[1]) if isinstance(position, Previous) else 0


class Next(Node):
    """`Next(t)`: the row after `t` in its sequence."""


class Indicator(Node):
    """A condition, as 0 or 1. As a factor its 0 is strong: the product is 0 whatever the other factors are."""

    def _eval_power(self, exponent: Expr) -> Expr | None:
        return self if exponent.is_Integer and exponent > 0 else None


class First(Indicator):
    """`First(t)`: `t` is the first row of its sequence."""


class Early(Indicator):
    """`Early(First(t), t, m)`: `t` is among the first m rows of its sequence. It is 1 once `First(t)` is set to 1."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        return args[0] if args[0] == 1 or args[2] == 1 else None


class Last(Indicator):
    """`Last(t)`: `t` is the last row of its sequence."""


class Same(Indicator):
    """`Same(a, b)`: a = b. On positions it is the Kronecker delta."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        a, b = args
        if a == b:
            return S.One
        if a.is_Number and b.is_Number:
            return S.One if (a - b).is_zero else S.Zero
        if isinstance(a, Level) and isinstance(b, Level) and a.dim == b.dim:
            return S.Zero
        return Expr.__new__(cls, b, a) if a.is_Number or (not b.is_Number and a.compare(b) > 0) else None


class Less(Indicator):
    """`Less(a, b)`: a < b. Write a <= b as `Not(Less(b, a))`."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        a, b = args
        return (S.One if a < b else S.Zero) if a.is_Number and b.is_Number else None


class Whole(Indicator):
    """`Whole(x)`: x is an integer."""


class Not(Indicator):
    """`Not(condition)`."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        (condition,) = args
        if condition.is_Number:
            return 1 - condition
        return condition.args[0] if isinstance(condition, Not) else None


class Both(Indicator):
    """`Both(*conditions)`: all of them hold. Write `a or b` as `either(a, b)`."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        parts = list(dict.fromkeys(part for arg in args for part in conjuncts(arg)))
        if any(part == 0 or Not(part) in parts for part in parts):
            return S.Zero
        parts = [part for part in parts if not any(_excludes(other, Not(part)) for other in parts)]
        return Expr.__new__(cls, *parts) if len(parts) > 1 else parts[0] if parts else S.One


def _excludes(a: Expr, b: Expr) -> bool:
    """Whether two conditions equate one thing with different constants."""
    if not isinstance(a, Same) or not isinstance(b, Same):
        return False
    others = set(a.args) ^ set(b.args)
    return len(others) == 2 and Same(*others) == 0


class Within(Indicator):
    """`Within(condition)`: a guard that only keeps arithmetic finite where the posterior is 0. It is not shown."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        return args[0] if args[0].is_Number else None


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    """The conditions that must all hold."""
    return condition.args if isinstance(condition, Both) else () if condition == 1 else (condition,)


def either(*conditions: Expr) -> Expr:
    """At least one of the conditions holds."""
    return Not(Both(*map(Not, conditions)))


class Select(Node):
    """`Select(condition, a, b)`: a if the condition holds, else b."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        condition, a, b = args
        return a if condition == 1 or a == b else b if condition == 0 else None


class Choose(Node):
    """`Choose(position, *options)`: an entry of a list."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        position, *options = args
        if position.is_Integer:
            return options[position]
        return options[0] if len(set(options)) == 1 else None


class Binder(Node):
    """`Binder(body, *indices)` binds the indices in the body. Build one with `over`, and look inside with `opened`."""

    @classmethod
    def over(cls, body: Expr, *indices: Index) -> Expr:
        bound = [_bound_index(index.dim, _height(body) + n) for n, index in enumerate(indices, 1)]
        return cls(_renamed(body, dict(zip(indices, bound, strict=True))), *bound)

    def opened(self) -> tuple[Expr, tuple[Index, ...]]:
        """The body, and the fresh indices that stand in it for the bound ones."""
        indices = tuple(fresh(index.dim) for index in self.args[1:])
        return _renamed(self.args[0], dict(zip(self.args[1:], indices, strict=True))), indices


@lru_cache(maxsize=1 << 16)
def _height(expr: Expr) -> int:
    return expr.height if isinstance(expr, Index) else max(map(_height, expr.args), default=0)


def _renamed(expr: Expr, names: dict[Index, Index]) -> Expr:
    """`xreplace`, for new names that the expression lacks. No terms can merge, so they need only be put in order."""
    done: dict[Expr, Expr] = {**names}

    def visit(part: Expr) -> Expr:
        if part not in done:
            if not part.args or free_indices(part).isdisjoint(names):
                return part
            args = [visit(arg) for arg in part.args]
            if part.is_Add or part.is_Mul:
                lead = int(bool(args[0].is_Number))
                done[part] = part._new_rawargs(*args[:lead], *sorted(args[lead:], key=_IN_ORDER), reeval=False)
            else:
                done[part] = part.func(*args)
        return done[part]

    return visit(expr)


class Total(Binder):
    """The sum of the body over its indices. Build one with `total`."""


class LogSumExp(Binder):
    """log Σ exp(body). A softmax is `exp(a[k] - LogSumExp.over(a[j], j))`."""


class Largest(Binder):
    """The maximum of the body over its indices."""


class Matrix(Binder):
    """The square matrix whose entries are the body, at two indices. It is only ever an argument of the next two."""


class Inverse(Node):
    """`Inverse(matrix, d, e)`: an entry of the inverse of a covariance. Build one with `matrices.inverse_sum`."""

    @classmethod
    def reduce(cls, *args: Any) -> Expr | None:
        matrix, d, e = args
        return Expr.__new__(cls, matrix, e, d) if d.compare(e) > 0 else None

    def _sympystr(self, printer: Any) -> str:
        # sympy would take this for its own class of the same name.
        return f"Inverse({', '.join(map(printer._print, self.args))})"


class LogDet(Node):
    """`LogDet(matrix)`, of a covariance. Build one with `matrices.log_det`."""


class LogAbsDet(LogDet):
    """`LogAbsDet(matrix)`: log |det|, of a symmetric matrix that need not be positive definite."""


def total(body: Expr, *indices: Index) -> Expr:
    """Σ body over the indices, with directly nested sums joined."""
    body = sympify(body, strict=True)
    if not indices or body == 0:
        return body
    if isinstance(body, Total):
        body, inner = body.opened()
        indices += inner
    coefficient, body = body.as_coeff_Mul()
    used = sorted((index for index in indices if index in free_indices(body)), key=lambda index: index.dim)
    repeats = [Size(index.dim) for index in indices if index not in used]
    return Mul(coefficient, *repeats, Total.over(body, *used) if used else body)


@lru_cache(maxsize=1 << 16)
def free_indices(expr: Expr) -> frozenset[Index]:
    """The indices on which the value depends."""
    if isinstance(expr, Index):
        return frozenset([expr])
    if isinstance(expr, Binder):
        return free_indices(expr.args[0]) - set(expr.args[1:])
    return frozenset().union(*map(free_indices, expr.args))


@lru_cache(maxsize=1 << 16)
def variables(expr: Expr) -> frozenset[Var]:
    """The arrays that an expression reads."""
    return frozenset([expr]) if isinstance(expr, Var) else frozenset().union(*map(variables, expr.args))


def has_role(expr: Expr, *roles: str) -> bool:
    """Whether an expression reads an array with any of these roles."""
    return any(var.role in roles for var in variables(expr))


def map_arguments(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to each direct part of an expression. Binders are opened for it, so it sees only free indices."""
    if isinstance(expr, Binder):
        body, indices = expr.opened()
        changed = change(body)
        if changed == body:
            return expr
        return total(changed, *indices) if isinstance(expr, Total) else expr.over(changed, *indices)
    args = tuple(map(change, expr.args))
    return expr if args == expr.args else expr.func(*args)


def replace_entries(expr: Expr, entries: Mapping[Var, Callable[..., Expr]]) -> Expr:
    """Replace each `Ref` to one of these arrays by a function of its positions."""

    def visit(part: Expr) -> Expr:
        if variables(part).isdisjoint(entries):
            return part
        if isinstance(part, Ref):
            positions = [visit(position) for position in part.positions]
            return entries.get(part.var, part.var.at)(*positions)
        return map_arguments(part, visit)

    return visit(expr)


def parts_of(expr: Expr) -> Iterator[Expr]:
    """Every subexpression, outermost first, in a repeatable order. Bound indices are left as they are."""
    waiting = [expr]
    while waiting:
        yield (part := waiting.pop())
        waiting += reversed(part.args)


def is_number_in(index: Index, expr: Expr) -> bool:
    """Whether an index is used as a number, and not merely as a position."""
    if index not in free_indices(expr):
        return False
    parts = (part for part in expr.args if part.args or not isinstance(expr, Ref))
    return expr == index or any(is_number_in(index, part) for part in parts)


def is_arithmetic(position: Expr) -> bool:
    """Whether a position, or one of its options, is computed."""
    if isinstance(position, Select | Choose):
        return any(map(is_arithmetic, position.args[1:]))
    return isinstance(position, Add | Mul | Total | Size)


def addends(expr: Expr) -> tuple[Expr, ...]:
    """The terms of a sum: none for 0."""
    return () if expr == 0 else Add.make_args(expr)
