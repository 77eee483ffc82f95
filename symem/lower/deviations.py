"""Find each x[d, n] - mean[k, d] that is only squared and summed, so that numpy need never store it."""

from __future__ import annotations

from dataclasses import replace

from ..algebra.nodes import Ref, Var
from .steps import Call, Map, Reduce, Routine, Step, read_by


def with_deviations_unstored(routine: Routine) -> Routine:
    """The same routine, with such sums taken by `runtime.deviations`."""
    for step in routine.steps:
        if (changes := _changes(step, routine)) is not None:
            steps = (changes.get(step, step) for step in routine.steps)
            return with_deviations_unstored(replace(routine, steps=tuple(filter(None, steps))))
    return routine


def is_unstored(step: Step) -> bool:
    """Whether a step of that routine only stands for its array."""
    return isinstance(step, Call) and step.function == "deviations"


def _changes(first: Step, routine: Routine) -> dict[Step, Step | None] | None:
    """What replaces a difference and each step that reads it, or None if one of them needs the whole array."""
    if not isinstance(first, Map) or not (arguments := _data_and_means(first, routine)):
        return None
    changes: dict[Step, Step | None] = {}
    readers = _readers(first.target.var, routine)
    if len(readers) == 1 and isinstance(readers[0], Map) and (seen := _mask(readers[0], first.target.var)):
        changes[first], first, arguments = None, readers[0], (*arguments, seen)
    held = first.target.var
    changes[first] = Call((held,), "deviations", arguments)
    pending = [(held, 1)]
    while pending:
        var, power = pending.pop()
        for step in _readers(var, routine):
            if isinstance(step, Map) and power == 1 and step.formula == var.at(*step.target.positions) ** 2:
                changes[step] = None
                pending.append((step.target.var, 2))
            elif isinstance(step, Reduce) and (call := _sum(step, var, held, power)):
                changes[step] = call
            else:
                return None
    unstored = {step.target.var for step in changes if isinstance(step, Map)}
    reread = any(isinstance(call, Call) and unstored & set(call.arguments[1:]) for call in changes.values())
    return None if reread or unstored & set(routine.outputs) else changes


def _readers(var: Var, routine: Routine) -> list[Step]:
    return [step for step in routine.steps if var in read_by(step)]


def _data_and_means(step: Map, routine: Routine) -> tuple[Var, ...]:
    axes = step.target.positions
    if len(axes) != 3 or axes[2].dim not in routine.plates or not step.formula.is_Add:
        return ()
    reals = [var for var in read_by(step) if var.domain != "level"]
    for x in (var for var in reals if var.dims == step.target.var.dims[1:] and var not in routine.batched):
        for means in (var for var in reals if var.dims == step.target.var.dims[:2]):
            if step.formula == x.at(*axes[1:]) - means.at(*axes[:2]):
                return x, means
    return ()


def _mask(step: Map, var: Var) -> Var | None:
    axes = step.target.positions
    rest = step.formula / var.at(*axes) if step.target.var.dims == var.dims else None
    if isinstance(rest, Ref) and rest.var.name.startswith("seen:") and rest.positions == axes[1:]:
        return rest.var
    return None


def _sum(step: Reduce, var: Var, held: Var, power: int) -> Call | None:
    own = [operand for operand in step.operands if operand.var == var]
    others = [operand for operand in step.operands if operand.var != var]
    if len(own) != 1 or step.largest:
        return None
    letters = dict(zip(own[0].positions, "kdn", strict=True))
    result, *factor = ("".join(letters.get(axis, "?") for axis in ref.positions) for ref in (step.target, *others))
    arguments, results = (held, *(operand.var for operand in others)), (step.target.var,)
    if power == 2 and result == "kn" and set("".join(factor)) <= set("kd"):
        return Call(results, "squares_over_columns", arguments, ("".join(factor),))
    if factor == ["kn"] and set(result) <= set("kd"):
        return Call(results, "deviations_over_rows", arguments, (power, result))
    return None
