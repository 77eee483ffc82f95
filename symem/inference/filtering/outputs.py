"""The arrays that a filter asks generated code for, laid out so that any two of them broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sympy import Expr, S

from ...algebra.nodes import Index, Ref, Var, free_indices
from ...derive.plates import array
from ...runtime.schema import Array

Indices = tuple[Index, ...]


def switch_of(name: str) -> Ref:
    """1 where an observation counts, and 0 where it does not."""
    return Var(f"#given {name}", "const", (), "binary").at()


@dataclass(frozen=True, eq=False)
class Output:
    """A value for each member of a plate. Each group of `trailing` indices becomes one of the last axes."""

    value: Expr
    leading: Indices
    trailing: tuple[Indices, ...]
    ref: Ref

    @property
    def plate(self) -> str:
        return self.ref.var.dims[-1]


Values = Mapping[Output, Array]


class Outputs:
    """Each is laid out as [row, *`axes`, *trailing], with size 1 along the indices that it lacks."""

    def __init__(self) -> None:
        self.axes: list[Index] = []
        self._count = 0

    def new(self, value: Expr, place: Indices, held: Iterable[Index] = (), trailing: Sequence[Indices] = ()) -> Output:
        """It has an axis for each index of the value and of the place, and for those that it is to have `held`."""
        last = (*(index for group in trailing for index in group), place[-1])
        found = (*held, *place, *sorted(free_indices(S(value)), key=str))
        leading = tuple(index for index in dict.fromkeys(found) if index not in last)
        self.axes += [index for index in leading if index not in self.axes]
        self._count += 1
        return Output(S(value), leading, tuple(trailing), array(f"#{self._count}", *leading, *last))

    def places(self, indices: Iterable[Index]) -> tuple[int, ...]:
        """The axes that some indices have in any array."""
        return tuple(1 + self.axes.index(index) for index in indices if index in self.axes)

    def laid_out(self, output: Output, stored: Array) -> Array:
        """From the axes of `output.ref`, with the rows last."""
        lengths = dict(zip(output.ref.positions, stored.shape, strict=True))
        last = [math.prod(lengths[index] for index in group) for group in output.trailing]
        order = sorted(range(len(output.leading)), key=lambda n: self.axes.index(output.leading[n]))
        turned = stored.transpose(-1, *order, *range(len(order), stored.ndim - 1))
        shape = (lengths[index] if index in output.leading else 1 for index in self.axes)
        return np.ascontiguousarray(turned, dtype=float).reshape(stored.shape[-1], *shape, *last)

    def only(self, indices: Sequence[Index], laid_out: Array) -> Array:
        """As [row, *indices, *trailing]. The array has size 1 along all other axes."""
        turned = np.moveaxis(laid_out, self.places(indices), range(1, 1 + len(indices)))
        return turned.reshape(*turned.shape[: 1 + len(indices)], *turned.shape[1 + len(self.axes) :])


State = tuple[Array, ...]


def scanned(
    step: Callable[[State, Array], State], fresh: State, last: State | None, opens: Array
) -> tuple[State, State]:
    """The state before each row, and that after the last. `step` takes the states before some rows, and those rows.

    The state is `fresh` where a row `opens`, and else follows from the row before, which for the first is `last`.
    All the runs of rows advance together.
    """
    starts = np.flatnonzero(np.r_[True, opens[1:]])
    lengths = np.diff(starts, append=len(opens))
    before = tuple(np.repeat(part, len(opens), axis=0) for part in fresh)
    if last is not None and not opens[0]:
        for whole, part in zip(before, last, strict=True):
            whole[:1] = part
    order = np.argsort(-lengths, kind="stable")
    starts, running = starts[order], np.searchsorted(-lengths[order], -np.arange(1, lengths.max()))
    for position, count in enumerate(running.tolist()):
        rows = starts[:count] + position
        for whole, part in zip(before, step(tuple(whole[rows] for whole in before), rows), strict=True):
            whole[rows + 1] = part
    return before, step(tuple(whole[-1:] for whole in before), np.array([len(opens) - 1]))
