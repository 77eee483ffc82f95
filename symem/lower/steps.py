"""The array language that both back ends compile.

A routine is a list of steps, each of which assigns a new array once. Arrays are named by `Var`s, with their axes in
the order of `Var.dims`; an array that has a plate axis (rows or groups) has just one, the last. A `Var` with the domain
`level` holds integers, and any other holds float64. An array in `Routine.batched` has one more leading axis, which no
step mentions, for parameter values that run side by side.

An *operand* is a `Ref` whose positions are distinct `Index`es, so using one is at most a transpose and a broadcast.
"""

from __future__ import annotations

from dataclasses import dataclass

from sympy import Expr

from ..algebra.nodes import Index, Ref, Var, variables


@dataclass(frozen=True)
class Map:
    """target = formula, entry by entry. The formula may lack some of the target's indices.

    It is made of operands, numbers, `IMPOSSIBLE` (which is `LOG_ZERO`), Add, Mul, Pow, exp, log (with log 0 =
    `LOG_ZERO`), sin, cos, Abs, atan2, `Special` functions, `Select`, `Choose`, and the indicators `Same`, `Less`,
    `Whole`, `Not` and `Both`. An `Index` on its own is its position, as a number; a plate's index never is. A condition
    of `Select`, `Not` or `Both` may be any expression worth 0 or 1.
    """

    target: Ref
    formula: Expr


@dataclass(frozen=True)
class Gather:
    """target = source, where a position of the source may also be repeated, an integer, or an integer operand."""

    target: Ref
    source: Ref


@dataclass(frozen=True)
class Reduce:
    """target = the sum of the product of one or two operands, over every index that the target lacks.

    With `largest`, it is the maximum of one operand.
    """

    target: Ref
    operands: tuple[Ref, ...]
    largest: bool = False


@dataclass(frozen=True)
class Scatter:
    """From zeros, target += operand for every value of every index on either side.

    A position of the target is an `Index` or an integer operand.
    """

    target: Ref
    operand: Ref


@dataclass(frozen=True)
class Call:
    """results = function(*arguments, *options), for a function of `runtime.primitives`.

    A `Routine` among the options is passed as a function of its first `n_placeholders` inputs.
    """

    results: tuple[Var, ...]
    function: str
    arguments: tuple[Var, ...]
    options: tuple[int | str | Routine, ...] = ()


Step = Map | Gather | Reduce | Scatter | Call


@dataclass(frozen=True)
class Routine:
    """Steps from inputs to outputs. Compiled, it is `function(sizes, *inputs) -> tuple of outputs`.

    `sizes` maps each dim to its size, a plate's being that of the tile in hand. An input may be a strided view.
    """

    name: str
    inputs: tuple[Var, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Var, ...]
    batched: frozenset[Var]
    plates: tuple[str, ...]  # the rows first
    n_placeholders: int = 0
    labels: tuple[tuple[Var, str], ...] = ()  # what the derivation calls some of the arrays


def written_by(step: Step) -> tuple[Var, ...]:
    """The arrays that a step assigns."""
    return step.results if isinstance(step, Call) else (step.target.var,)


def read_by(step: Step) -> frozenset[Var]:
    """The arrays that a step needs."""
    if isinstance(step, Call):
        inner = [
            var
            for option in step.options
            if isinstance(option, Routine)
            for var in option.inputs[option.n_placeholders :]
        ]
        return frozenset([*step.arguments, *inner])
    if isinstance(step, Map):
        return variables(step.formula)
    if isinstance(step, Gather):
        return variables(step.source)
    if isinstance(step, Reduce):
        return frozenset(operand.var for operand in step.operands)
    return frozenset([step.operand.var, *(p.var for p in step.target.positions if not isinstance(p, Index))])
