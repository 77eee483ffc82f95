"""A quadratic form vᵀAv at half the cost, from the triangle into which A folds."""

from __future__ import annotations

from dataclasses import replace

from ...algebra.nodes import Index, Less, Ref, Same, Var
from ...lower.steps import Map, Reduce, Routine, Step, read_by

TRIANGULAR = "triangular"  # the domain of an array that is 0 where its last position but one is past its last
_SMALLEST = 8  # of the matrices that repay folding


def with_forms_folded(routine: Routine, sizes: dict[str, int]) -> Routine:
    """The same routine, in which each product Av that only goes into such a form reads a triangle."""
    steps: list[Step] = []
    batched = set(routine.batched)
    for step in routine.steps:
        if found := isinstance(step, Reduce) and _form(step, routine, sizes):
            matrix, vector, a, b = found
            axes = (*(axis for axis in matrix.positions if axis not in (a, b)), a, b)
            folded = Var(f"folded {step.target.var.name}", "step", tuple(i.dim for i in axes), TRIANGULAR).at(*axes)
            steps.append(Map(folded, Less(a, b) * (matrix + matrix.xreplace({a: b, b: a})) + Same(a, b) * matrix))
            batched |= {folded.var} if matrix.var in batched else set()
            step = Reduce(step.target, (folded, vector))
        steps.append(step)
    return replace(routine, steps=tuple(steps), batched=frozenset(batched))


def _form(product: Reduce, routine: Routine, sizes: dict[str, int]) -> tuple[Ref, Ref, Index, Index] | None:
    """A, v, and the indices a and b, if the step is Σ_a A[a, b] v[a] and its one reader is Σ_b of that times v[b]."""
    target = product.target
    readers = [step for step in routine.steps if target.var in read_by(step)]
    if len(product.operands) != 2 or len(readers) != 1 or target.var in routine.outputs:
        return None
    matrix, vector = sorted(product.operands, key=lambda one: not set(one.var.dims).isdisjoint(routine.plates))
    summed = [axis for axis in vector.positions if axis not in target.positions]
    fresh = [axis for axis in matrix.positions if axis not in vector.positions]
    if len(summed) != 1 or len(fresh) != 1 or not set(matrix.var.dims).isdisjoint(routine.plates):
        return None
    (a,), (b,), (reader,) = summed, fresh, readers
    if a.dim != b.dim or a not in matrix.positions or sizes[a.dim] < _SMALLEST or not isinstance(reader, Reduce):
        return None
    own = next(operand for operand in reader.operands if operand.var == target.var)
    names = dict(zip(target.positions, own.positions, strict=True))
    is_form = b in names and set(reader.operands) == {own, vector.xreplace({a: b}).xreplace(names)}
    return (matrix, vector, a, b) if is_form and names[b] not in reader.target.positions else None
