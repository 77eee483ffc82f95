"""Plain EM's loop in machine code, for small tables, on which Python would take most of an iteration.

Three kernels take turns on arrays that stay in place: the work on the parameters, the sweep, and the M-step. The first
and last have no rows, so the starts stand in for those.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from sympy import Expr

from ...algebra.nodes import Var, fresh, replace_entries
from ...lower.passes import PassPlan, key_of
from ...lower.steps import Call, Map, Routine, Step, read_by, written_by
from ...runtime.schema import Array, Arrays
from .jit import INT, INTS, REALS, Builder, MachineCode, stored_function
from .kernel import Kernel, PreparedCall
from .stages import lone_kernel

_STARTS = "#starts"


@dataclass(frozen=True)
class _Part:
    """A kernel, and the keys of its arrays."""

    kernel: Kernel
    inputs: dict[str, int]  # with how many axes each has before its last
    outputs: tuple[str, ...]

    def over_starts(self, sizes: dict[str, int], arrays: Arrays) -> PreparedCall:
        """On arrays that have the starts first, if at all."""
        inputs = [
            np.moveaxis(arrays[key], 0, -1) if np.ndim(arrays[key]) > rank else np.asarray(arrays[key])[..., None]
            for key, rank in self.inputs.items()
        ]
        return self.kernel.prepared(sizes, inputs, [np.moveaxis(arrays[key], 0, -1) for key in self.outputs])


@dataclass(frozen=True)
class Loop:
    """The kernels of one model at one size."""

    before: _Part
    sweep: _Part
    m_step: _Part
    sources: dict[str, str]  # of the statistics

    @staticmethod
    def of(sweep: PassPlan, m_step: Routine, sizes: dict[str, int]) -> Loop | None:
        """None unless every step has a native form."""
        kept = sweep.kept_keys()

        def part(routine: Routine | None) -> _Part | None:
            if routine is None or (found := lone_kernel(routine, sizes)) is None:
                return None
            inputs = {kept.get(key_of(var), key_of(var)): len(var.dims) - 1 for var in found[1]}
            return _Part(found[0], inputs, tuple(map(key_of, found[2])))

        moving = tuple(var for var in sweep.before.outputs if var in sweep.before.batched)
        routines = _over_starts(replace(sweep.before, outputs=moving)), sweep.tile, _over_starts(_numbered(m_step))
        if not ((first := part(routines[0])) and (second := part(routines[1])) and (third := part(routines[2]))):
            return None
        sources = {item.name: kept.get(item.source, item.source) for item in sweep.collected}
        return Loop(first, second, third, sources)

    def run(self, sizes: dict[str, int], given: Arrays, results: list[str], steps: int) -> list[Array]:
        """The M-step's results [step, S, …]. It writes each to the parameter of that key, if there is one.

        `given` has all that a sweep reads.
        """
        count = len(given[next(key for key in results if key in given)])
        sizes = sizes | {_STARTS: count}
        layouts = zip(self.m_step.outputs, self.m_step.kernel.output_shapes(sizes), strict=True)
        shapes = [shape[:-1] for _, shape in sorted(layouts, key=lambda pair: int(pair[0].split(":")[1]))]
        ends = np.cumsum([count * math.prod(shape) for shape in shapes])
        state, log, arrays = np.empty(ends[-1]), np.empty((steps, ends[-1])), dict(given)
        for n, (key, part, shape) in enumerate(zip(results, np.split(state, ends[:-1]), shapes, strict=True)):
            arrays[key] = arrays[f"result:{n}"] = part.reshape(count, *shape)
            arrays[key][...] = given.get(key, 0.0)
        made = zip(self.before.outputs, self.before.kernel.output_shapes(sizes), strict=True)
        arrays |= {key: np.empty((count, *shape[:-1])) for key, shape in made}
        sums = [np.empty(shape) for shape in self.sweep.kernel.output_shapes(sizes, count)]
        sweep = self.sweep.kernel.prepared(sizes, [arrays[key] for key in self.sweep.inputs], sums)
        arrays |= zip(self.sweep.outputs, sums, strict=True)
        statistics = {name: arrays[source] for name, source in self.sources.items()}
        calls = self.before.over_starts(sizes, arrays), sweep, self.m_step.over_starts(sizes, arrays | statistics)
        table = np.array([(call.function, call.words.ctypes.data) for call in calls], np.uint64)
        if not _driver()(steps, len(calls), table.ctypes.data, len(state), state.ctypes.data, log.ctypes.data):
            raise IndexError("an array of levels holds a position outside its dim")
        parts = zip(np.split(log, ends[:-1], axis=1), shapes, strict=True)
        return [part.reshape(steps, count, *shape) for part, shape in parts]


def _numbered(routine: Routine) -> Routine:
    """With a copy of each result, as two may be one array, or an input."""
    sources = [var.at(*map(fresh, var.dims)) for var in routine.outputs]
    copies = [Map(Var(str(n), "result", ref.var.dims).at(*ref.positions), ref) for n, ref in enumerate(sources)]
    return replace(routine, steps=(*routine.steps, *copies), outputs=tuple(copy.target.var for copy in copies))


def _over_starts(routine: Routine) -> Routine | None:
    """The same steps, with the starts as the last axis of every array. None if one calls a routine."""
    if any(isinstance(step, Call) for step in routine.steps):
        return None
    start = fresh(_STARTS)

    def widened(var: Var) -> Var:
        return Var(var.name, var.role, (*var.dims, _STARTS), var.domain)

    def entry(var: Var, *positions: Expr) -> Expr:
        return widened(var).at(*positions, start)

    def changed(step: Step) -> Step:
        entries = {var: partial(entry, var) for var in (*read_by(step), *written_by(step))}

        def field(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(field, value))
            return replace_entries(value, entries) if isinstance(value, Expr) else value

        return type(step)(*map(field, vars(step).values()))

    inputs, outputs = (tuple(map(widened, each)) for each in (routine.inputs, routine.outputs))
    return Routine(routine.name, inputs, tuple(map(changed, routine.steps)), outputs, frozenset(), (_STARTS,))


@cache
def _driver() -> MachineCode:
    """driver(steps, calls, table of each call's function and words, size, state, log), which says if all went well."""

    def write() -> Builder:
        builder = Builder(INT, INT, INTS, INT, REALS, REALS)
        steps, calls, table, size, state, log = builder.arguments
        is_sound = builder.variable(INT(1))
        with builder.loop(0, steps) as step:
            with builder.loop(0, builder.add(calls, calls), 2) as at:
                function, words = (builder.read(builder.at(table, at), word) for word in (0, 1))
                builder.store(builder.and_(builder.load(is_sound), builder.kernel_at(function, words)), is_sound)
            with builder.loop(0, size) as at:
                builder.write(builder.read(state, at), log, builder.offset((step, size), (at, 1)))
        builder.ret(builder.load(is_sound))
        return builder

    return stored_function("loop", write)
