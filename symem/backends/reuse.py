"""Which arrays a numpy step may write over. Working in place keeps a tile in the cache."""

from sympy import Add, Expr, Mul, Pow, exp

from ..algebra.functions import log
from ..algebra.nodes import Ref, Var, free_indices, parts_of
from ..lower.steps import Gather, Map, Reduce, Routine, Step, read_by, written_by


def disposable_arrays(routine: Routine) -> dict[Step, Var]:
    """For some formulas, an operand as large as the result, which the routine made and reads nowhere later."""
    fresh = {var for step in routine.steps if _copies(step) for var in written_by(step)}
    # Any other step may keep a view of what it reads.
    fresh -= {*routine.outputs, *(var for step in routine.steps if not _copies(step) for var in read_by(step))}
    last_reader = {var: step for step in routine.steps for var in read_by(step)}
    found: dict[Step, Var] = {}
    for step in routine.steps:
        if not isinstance(step, Map) or not _copies(step) or not set(step.target.var.dims) & set(routine.plates):
            continue
        for operand in _operands(step.formula):
            alike = (operand.var in routine.batched) == (step.target.var in routine.batched)
            once = sum(part == operand.var for part in parts_of(step.formula)) == 1
            if operand.var in fresh and last_reader[operand.var] is step and alike and once:
                found |= {step: operand.var} if operand.positions == step.target.positions else {}
    return found


def _operands(formula: Expr) -> list[Ref]:
    whole = formula.is_Add or formula.is_Mul or isinstance(formula, exp)
    return [arg for arg in formula.args if isinstance(arg, Ref)] if whole else []


def _copies(step: Step) -> bool:
    """Whether a step gives a new array of floats."""
    if isinstance(step, Map):
        arithmetic = isinstance(step.formula, Add | Mul | Pow | exp | log)
        spread = free_indices(step.formula) != set(step.target.positions)
        return arithmetic and not spread and step.target.var.domain != "level"
    if isinstance(step, Gather):
        return step.source.var.role == "param" and any(isinstance(at, Ref) for at in step.source.positions)
    return isinstance(step, Reduce) and any(set(o.positions) - set(step.target.positions) for o in step.operands)
