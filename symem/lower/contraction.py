"""The order in which to multiply and sum several operands, two at a time."""

from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod

from sympy import Mul

from ..algebra.nodes import Index, Ref, free_indices
from .tape import Tape

_PLATE_COST, _AXIS_COST = 1000, 8

Axes = frozenset[Index]


def contract(tape: Tape, weights: Sequence[Ref], others: Sequence[Ref], over: Collection[Index]) -> Ref:
    """Σ_over Π operands. The weights are multiplied first, in order, since most sums of a pass share their product."""
    operands = list(others)
    lead: Ref | None = None
    for n, weight in enumerate(weights, 1):
        if lead is None:
            lead = weight
        elif n == len(weights) and not others:
            operands.append(weight)  # the last product need not be stored
        elif free_indices(weight) <= free_indices(lead) or free_indices(lead) <= free_indices(weight):
            lead = tape.map(lead * weight)
        else:
            operands.append(weight)
    operands = [lead, *operands] if lead is not None else operands
    while True:
        operands = [_alone(tape, operand, operands[:n] + operands[n + 1 :], over) for n, operand in enumerate(operands)]
        if len(operands) == 1:
            return operands[0]
        axes = [free_indices(operand) for operand in operands]
        sums = {pair: _private(axes, pair, over) for pair in combinations(range(len(axes)), 2)}
        # Two sums that can be taken one after the other are not joined.
        pairs = [
            (a, b) for (a, b), own in sums.items() if own or not any(sums.values()) or _nest(axes[a], axes[b], over)
        ]
        a, b = min(pairs, key=lambda pair: _cost(tape, axes[pair[0]] | axes[pair[1]], sums[pair]))
        pair, summed = [operands[a], operands[b]], sums[a, b]
        operands[a] = tape.reduce(pair, summed) if summed else tape.map(Mul(*pair))
        del operands[b]


def _alone(tape: Tape, operand: Ref, others: Sequence[Ref], over: Collection[Index]) -> Ref:
    summed = _private([*map(free_indices, (operand, *others))], (0,), over)
    return tape.reduce([operand], summed) if summed else operand


def _private(axes: Sequence[Axes], chosen: Sequence[int], over: Collection[Index]) -> Axes:
    """The summed indices that only the chosen operands have."""
    theirs = frozenset().union(*(axes[n] for n in chosen)).intersection(over)
    return theirs.difference(*(own for n, own in enumerate(axes) if n not in chosen))


def _nest(first: Axes, second: Axes, over: Collection[Index]) -> bool:
    """Whether one has all the summed indices of the other."""
    return (first - second).isdisjoint(over) or (second - first).isdisjoint(over)


def _cost(tape: Tape, indices: Axes, summed: Axes) -> tuple[int, int]:
    """The size of the result, then of the work."""

    def size(indices: Axes) -> int:
        return prod(_PLATE_COST if index.dim in tape.names.plates else _AXIS_COST for index in indices)

    return size(indices - summed), size(indices)
