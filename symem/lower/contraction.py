"""The order in which to multiply and sum several operands, two at a time."""

from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod

from sympy import Mul

from ..algebra.nodes import Index, Ref, free_indices
from .tape import Tape

_PLATE_COST, _AXIS_COST = 1000, 8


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
        pairs = list(combinations(range(len(operands)), 2))
        if any(_private(operands, pair, over) for pair in pairs):
            pairs = [pair for pair in pairs if not _tangles(operands, pair, over)]
        a, b = min(pairs, key=lambda pair: _cost(tape, operands, pair, over))
        pair, summed = [operands[a], operands[b]], _private(operands, (a, b), over)
        operands[a] = tape.reduce(pair, summed) if summed else tape.map(Mul(*pair))
        del operands[b]


def _alone(tape: Tape, operand: Ref, others: Sequence[Ref], over: Collection[Index]) -> Ref:
    summed = _private([operand, *others], (0,), over)
    return tape.reduce([operand], summed) if summed else operand


def _private(operands: Sequence[Ref], chosen: Sequence[int], over: Collection[Index]) -> set[Index]:
    """The summed indices that only the chosen operands have."""
    theirs = {index for n in chosen for index in free_indices(operands[n])}
    elsewhere = {index for n, operand in enumerate(operands) if n not in chosen for index in free_indices(operand)}
    return {index for index in theirs - elsewhere if index in over}


def _tangles(operands: Sequence[Ref], pair: tuple[int, int], over: Collection[Index]) -> bool:
    """Whether a product sums nothing, and joins two sums that could have been taken one after the other."""
    first, second = (free_indices(operands[n]) & set(over) for n in pair)
    return bool(first - second and second - first) and not _private(operands, pair, over)


def _cost(tape: Tape, operands: Sequence[Ref], pair: tuple[int, int], over: Collection[Index]) -> tuple[int, int]:
    """The size of the result, then of the work."""

    def size(indices: Collection[Index]) -> int:
        return prod(_PLATE_COST if index.dim in tape.names.plates else _AXIS_COST for index in indices)

    indices = free_indices(operands[pair[0]]) | free_indices(operands[pair[1]])
    return size(indices - _private(operands, pair, over)), size(indices)
