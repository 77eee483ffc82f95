"""The checked model: every name resolved, every `let` written out, every vector reduced to scalar entries."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from sympy import Basic, Expr, oo

from ..algebra.nodes import Index, Ref, Var, either
from ..runtime.schema import Schema
from ..syntax.source import Source, Span


@dataclass(frozen=True)
class Argument:
    """An argument of a distribution: its entry at `axes`, which are free in `value` (none for a scalar)."""

    value: Expr
    axes: tuple[Index, ...] = ()


@dataclass(frozen=True)
class Family:
    """A scalar distribution, built in or the user's. Its formulas are in `x` and `formals`, all of role `formal`."""

    name: str
    x: Ref
    formals: tuple[Ref, ...]
    log_density: Expr
    support: Expr  # an indicator: x's domain, and any narrowing
    log_survival: Expr | None = None  # log P(X > x), where it has a closed form
    log_cdf: Expr | None = None
    built_in: bool = False
    weighted: bool = False  # it is a density times a power of the value, so its mass is not 1

    @property
    def is_discrete(self) -> bool:
        return self.x.var.domain in ("count", "binary")


@dataclass(frozen=True)
class Branch:
    """One distribution of a statement, and the condition under which it applies (1 if it always does).

    `Delta(v)`, and `observed y = v`, have the name "Delta", a log-density of 0 and the support `Same(target, v)`.
    """

    guard: Expr
    name: str
    arguments: tuple[Argument, ...]
    log_density: Expr  # of the whole draw, normalised, and right wherever `support` holds
    support: Expr  # an indicator: what the draw must satisfy beyond its variable's declared domain; usually 1
    # Indicators, each with its meaning in words, for what the arguments need and their domains do not assure.
    needs: tuple[tuple[Expr, str], ...] = ()
    family: Family | None = None  # None for Categorical, Delta and the vector distributions
    continuous: bool = False


@dataclass(frozen=True)
class Interval:
    """The values from `low` to `high`, where a condition holds. An infinite end is open.

    A condition may read arrays of the role `seen`, which are 1 where the cell of an input or an observation is filled.
    """

    condition: Expr
    low: Expr = -oo
    high: Expr = oo
    closed: bool = True  # whether a point mass at a finite end lies in it


@dataclass(frozen=True)
class Draw:
    """A `latent`, `observed`, `prior` or `known` statement: one independent draw for each value of `plates`."""

    target: Ref  # indexed by `plates`, then by `axes`; a prior's may also hold fixed positions
    plates: tuple[Index, ...]
    axes: tuple[Index, ...]  # of a vector or matrix draw
    branches: tuple[Branch, ...]
    span: Span
    # The value is only known to lie in one of these, if its condition holds. The conditions exclude one another.
    intervals: tuple[Interval, ...] = ()
    exact: Expr | None = None  # where none holds, the value of a draw that is `censored between`, whose role is latent
    truncation: tuple[Interval, ...] = ()  # what can be drawn, in cases that cover every row. A Delta is left alone

    @property
    def recorded(self) -> Expr:
        """Its value, where that is known exactly."""
        return self.target if self.exact is None else self.exact

    @property
    def is_cut(self) -> bool:
        """Whether it is a latent that `cuts` has confined to intervals, outside which it cannot be."""
        return self.var.role == "latent" and self.exact is None and bool(self.intervals)

    @property
    def censored(self) -> Expr | None:
        """The indicator that the value is only known to lie in an interval, if it can be."""
        return either(*(interval.condition for interval in self.intervals)) if self.intervals else None

    @property
    def var(self) -> Var:
        return self.target.var

    def substituted(self, changes: Mapping[Any, Any]) -> Draw:
        """With these indices or arrays replaced in every expression."""
        return self.mapped(lambda expr: expr.xreplace(changes))

    def mapped(self, change: Callable[[Any], Expr]) -> Draw:
        """With a change made to every expression."""
        return _mapped(self, change)


def _mapped(part: Any, change: Callable[[Any], Expr]) -> Any:
    if isinstance(part, Basic):
        return change(part)
    if isinstance(part, tuple):
        return tuple(_mapped(each, change) for each in part)
    if is_dataclass(part) and not isinstance(part, type | Family | Span):
        return replace(part, **{f.name: _mapped(getattr(part, f.name), change) for f in fields(part)})
    return part


@dataclass(frozen=True)
class CheckedModel:
    """What the checker makes of a model file."""

    source: Source
    schema: Schema
    variables: dict[str, Var]  # one for each of the schema's
    draws: tuple[Draw, ...]  # latents and observations, each after those that it reads in the same row
    priors: tuple[Draw, ...]
    index_names: dict[str, str]  # for a dim, the first name that the model gives to an index of it
    densities: tuple[Family, ...] = ()  # the user's own
    events: tuple[Draw, ...] = ()  # `known` statements, each with its condition as the support of its one branch
    derived: dict[str, Argument] = field(default_factory=dict)  # the value of each of the schema's
    cache: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)  # of what later stages make from it
