"""A schedule as a `Program`, whose passes are lowered and compiled when they are first run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from threading import Lock

from ..lower.passes import PassPlan, key_of
from ..lower.schedule import Schedule
from ..lower.steps import Routine
from ..runtime.program import Function, Pass, Program
from .numpy_code import Compiled, numpy_routine

Compiler = Callable[[Routine], Compiled]


def program_of(schedule: Schedule, kernel: Compiler | None = None) -> Program:
    """With `kernel`, that compiles the part of each iteration's passes that reads the data; lambdify does the rest."""
    return Program(schedule.outline, _Passes(schedule, kernel))


def pass_of(plan: PassPlan, code: Callable[[Routine], Compiled], tile_code: Compiler | None = None) -> Pass:
    """A pass whose functions are made by `code`."""
    kept = plan.kept_keys()

    def function(routine: Routine, make: Compiler = code, keys: Mapping[str, str] = kept) -> Function | None:
        names = (tuple(keys.get(key, key) for key in map(key_of, each)) for each in (routine.inputs, routine.outputs))
        return Function(make(routine), *names) if routine.outputs else None

    ranks = tuple(len(var.dims) for var in plan.after.outputs)
    tile, after = function(plan.tile, tile_code or code), function(plan.after, keys={})
    collected = tuple(replace(item, source=kept.get(item.source, item.source)) for item in plan.collected)
    return Pass(function(plan.before), function(plan.fixed), tile, collected, after, ranks, plan.reach)


class _Passes(Mapping[str, Pass]):
    def __init__(self, schedule: Schedule, kernel: Compiler | None) -> None:
        self._schedule, self._kernel = schedule, kernel
        self._repeated = {"sweep", "moved_sweep", "loglik", *(item.block.name for item in schedule.updates.lowered)}
        if any(item.block.late for item in schedule.updates.lowered):
            self._repeated.add("posterior")
        self._made: dict[str, Pass] = {}
        self._lock = Lock()

    def __getitem__(self, name: str) -> Pass:
        with self._lock:
            if name not in self._made:
                plan = self._schedule.plans[name]()
                self._made[name] = pass_of(plan, numpy_routine, self._kernel if name in self._repeated else None)
            return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._schedule.plans)

    def __len__(self) -> int:
        return len(self._schedule.plans)
