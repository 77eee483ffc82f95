"""Split a routine into fused kernels, and the parts between them that the other back end runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from ...algebra.nodes import Var
from ...lower.steps import Routine, Step, read_by, written_by
from ...runtime.schema import Array
from .kernel import Kernel
from .statements import Shapes, Statement, statement_of
from .triangles import with_forms_folded

Compiled = Callable[..., tuple[Array, ...]]


@dataclass(frozen=True)
class _Placed:
    """A step, and the stage that runs it. Stages take turns: the other back end, then a kernel for each plate."""

    step: Step
    statement: Statement | None
    stage: int
    recompute: bool  # later kernels work it out again, as that reads less than it would to load it


@dataclass(frozen=True)
class _Stage:
    inputs: tuple[Var, ...]
    members: tuple[_Placed, ...]
    outputs: tuple[Var, ...]


def native_routine(routine: Routine, sizes: dict[str, int], fallback: Callable[[Routine], Compiled]) -> Compiled:
    """Compile a routine to `function(sizes, *inputs) -> outputs`, which any number of threads may call at once.

    Only the sizes of the plates may differ between calls. `fallback` compiles the steps that have no native form.
    """
    routine = with_forms_folded(routine, sizes)
    shapes = Shapes(dict(sizes), routine.plates, routine.batched)
    stages = _stages(_place(routine, shapes), routine)
    if not any(member.statement for stage in stages for member in stage.members):
        return fallback(routine)
    return _chained(routine, stages, [_compile(stage, routine, shapes, fallback) for stage in stages])


def lone_kernel(routine: Routine, sizes: dict[str, int]) -> tuple[Kernel, tuple[Var, ...], tuple[Var, ...]] | None:
    """A routine as one kernel, with its inputs and outputs in order; or None if it cannot be."""
    shapes = Shapes(dict(sizes), routine.plates, routine.batched)
    stages = _stages(_place(routine, shapes), routine)
    statements = [member.statement for stage in stages for member in stage.members if member.statement]
    if len(stages) != 1 or not statements:
        return None
    return Kernel(statements, stages[0].inputs, stages[0].outputs, shapes), stages[0].inputs, stages[0].outputs


def _place(routine: Routine, shapes: Shapes) -> list[_Placed]:
    """Put each step in the first stage of its kind at which all that it reads is ready."""
    kinds = (None, *routine.plates)
    writers: dict[Var, _Placed] = {}
    sources: dict[Var, set[Var]] = {}
    placed = []
    for step in routine.steps:
        statement = statement_of(step, shapes)
        waits = [writers[var].stage + _must_finish(writers[var], statement) for var in read_by(step) if var in writers]
        stage = max(waits, default=0)
        stage += (kinds.index(statement.row.dim if statement else None) - stage) % len(kinds)
        if statement and (roots := _cheap_sources(statement, sources)) is not None:
            # On a tie, only inputs are better to read: any other source would have to be written out first.
            saving = shapes.entries([statement.var]) - shapes.entries(roots)
            if saving > 0 or (saving == 0 and roots.isdisjoint(writers)):
                sources[statement.var] = roots
        placed.append(_Placed(step, statement, stage, bool(statement and statement.var in sources)))
        writers |= dict.fromkeys(written_by(step), placed[-1])
    return placed


def _must_finish(writer: _Placed, reader: Statement | None) -> bool:
    """Whether a kernel has to be through all its rows before this reader can start."""
    if writer.statement is None or reader is None:
        return False
    return not writer.statement.is_rowwise or writer.statement.var in _read_elsewhere(reader)


def _read_elsewhere(statement: Statement) -> set[Var]:
    """The arrays that are read other than at the row in hand."""
    return {load.subject for load in statement.loads if not load.follows(statement.row)}


def _cheap_sources(statement: Statement, sources: dict[Var, set[Var]]) -> set[Var] | None:
    """The row arrays from which the target can be cheaply rebuilt, if it can."""
    if statement.how != "set" or statement.is_indirect or statement.value.work == float("inf"):
        return None
    read = {load.subject for load in statement.loads if load.follows(statement.row)}
    return {root for var in read for root in sources.get(var, {var})}


def _stages(placed: list[_Placed], routine: Routine) -> list[_Stage]:
    """Work back from the outputs, so that a stage hands on only what a later one needs."""
    needed, stages = set(routine.outputs), []
    for number in sorted({member.stage for member in placed}, reverse=True):
        outputs = [var for member in placed if member.stage == number for var in written_by(member.step)]
        if outputs := [var for var in outputs if var in needed]:
            stages.append(_stage(placed, number, outputs, len(routine.plates) + 1))
            needed.update(stages[-1].inputs)
    return stages[::-1]


def _stage(placed: list[_Placed], number: int, outputs: list[Var], turns: int) -> _Stage:
    live, whole, members = set(outputs), set(), []
    for member in reversed(placed):
        borrowed = member.recompute and member.stage in range(number % turns, number, turns)
        if (member.stage == number or borrowed) and not live.isdisjoint(written_by(member.step)):
            members.append(member)
            live.difference_update(written_by(member.step))
            if member.statement is None:
                live |= read_by(member.step)
            else:
                live |= {load.subject for load in member.statement.loads if load.follows(member.statement.row)}
                whole |= _read_elsewhere(member.statement)
    return _Stage(_ordered(live | whole), tuple(members[::-1]), tuple(outputs))


def _ordered(variables: Iterable[Var]) -> tuple[Var, ...]:
    return tuple(sorted(variables, key=lambda var: (var.name, var.role, var.dims)))


def _compile(stage: _Stage, routine: Routine, shapes: Shapes, fallback: Callable[[Routine], Compiled]) -> Compiled:
    if statements := [member.statement for member in stage.members if member.statement]:
        return Kernel(statements, stage.inputs, stage.outputs, shapes)
    steps = tuple(member.step for member in stage.members)
    return fallback(Routine(routine.name, stage.inputs, steps, stage.outputs, routine.batched, routine.plates))


def _chained(routine: Routine, stages: list[_Stage], functions: list[Compiled]) -> Compiled:
    """Run the stages in turn. Arrays are found by number, as hashing a `Var` on every call would be slow."""
    made = [*routine.inputs, *(var for stage in stages for var in stage.outputs)]
    slots = {var: slot for slot, var in enumerate(made)}
    calls = [(call, [slots[var] for var in stage.inputs]) for call, stage in zip(functions, stages, strict=True)]
    return partial(_in_turn, calls, [slots[var] for var in routine.outputs])


def _in_turn(
    calls: list[tuple[Compiled, list[int]]], results: list[int], sizes: dict[str, int], *inputs: Array
) -> tuple[Array, ...]:
    arrays = list(inputs)
    for call, arguments in calls:
        arrays += call(sizes, *[arrays[slot] for slot in arguments])
    return tuple([arrays[slot] for slot in results])
