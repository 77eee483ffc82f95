"""A pass that has been lowered, as the functions that the runtime calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from ..lower.passes import PassPlan, key_of
from ..lower.steps import Routine
from ..runtime.program import Function, Pass
from .generated import Compiled

Compiler = Callable[[Routine], Compiled]


def pass_of(plan: PassPlan, code: Compiler, tile_code: Compiler | None = None) -> Pass:
    """A pass whose functions are made by `code`."""
    kept = plan.kept_keys()

    def function(routine: Routine, make: Compiler = code, keys: Mapping[str, str] = kept) -> Function | None:
        names = (tuple(keys.get(key, key) for key in map(key_of, each)) for each in (routine.inputs, routine.outputs))
        return Function(make(routine), *names) if routine.outputs else None

    ranks = tuple(len(var.dims) for var in plan.after.outputs)
    tile, after = function(plan.tile, tile_code or code), function(plan.after, keys={})
    collected = tuple(replace(item, source=kept.get(item.source, item.source)) for item in plan.collected)
    before, fixed = function(plan.before), function(plan.fixed)
    return Pass(before, fixed, tile, collected, after, ranks, plan.reach, plan.follows_sweep)
