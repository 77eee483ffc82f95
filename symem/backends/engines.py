"""From a checked model and its data to an engine, on the back end that suits the size of the work."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from threading import Lock

from ..derive import Gaps, derive
from ..derive.estep.width import deciding_sizes
from ..lower.schedule import Schedule
from ..lower.steps import Routine
from ..model.checked import CheckedModel
from ..runtime.data.dataset import Dataset
from ..runtime.data.list_tiles import usual_lengths
from ..runtime.engine import Engine
from ..runtime.errors import OptionError
from ..runtime.passes.extents import all_sizes, first_rule, width_of
from ..runtime.program import Program
from ..runtime.schema import COUNTS, Array, Fix
from ..runtime.solvers import primitives
from ..runtime.solvers.quadrature import Rule
from ..runtime.variational.engine import engine_of
from .numpy_code import Compiled, numpy_routine
from .programs import program_of
from .threads import threaded

# Numbers in one pass, and rows of a chain, above which a fit repays the time to compile its kernels.
_NATIVE_NUMBERS = 200_000
_NATIVE_CHAIN_ROWS = 2_000
_KEPT_PROGRAMS = 16


def build_engine(
    model: CheckedModel,
    data: Dataset,
    fixes: Iterable[Fix] = (),
    backend: str = "auto",
    threads: int | None = None,
    nodes: int | Rule | None = None,
) -> Engine:
    """Derive, lower and compile, unless that has been done for this model and data with the same gaps."""
    fixes, gaps = tuple(fixes), gaps_of(data)
    schedules = model.cache
    key = (gaps, tuple((fix.param, fix.at) for fix in fixes))
    if key not in schedules:
        schedules[key] = Schedule(derive(model, fixes, gaps)), {}
    schedule, programs = schedules[key]
    sizes = all_sizes(schedule.outline, data, first_rule(schedule.outline, data, nodes))
    backend = _chosen(backend, schedule, data, sizes)
    shape = tuple(item for item in sizes.items() if item[0] not in data.schema.plates) if backend == "native" else None
    if shape not in programs:
        if len(programs) == _KEPT_PROGRAMS:
            programs.clear()
        programs[shape] = _native_program(schedule, sizes) if backend == "native" else program_of(schedule)
    return engine_of(programs[shape], data, fixes, nodes, threaded(threads, bool(schedule.outline.coupled)), backend)


def gaps_of(data: Dataset) -> Gaps:
    """Which variables have missing cells, which latents have labels, and the sizes that choose the E-step."""
    variables = data.schema.variables
    labelled = {name for name in data.seen if variables[name].role == "latent" or variables[name].states}
    return Gaps(frozenset(data.seen.keys() - labelled), frozenset(labelled), deciding_sizes(data.schema, data.sizes))


def _chosen(backend: str, schedule: Schedule, data: Dataset, sizes: dict[str, int]) -> str:
    rows = sizes[data.schema.rows]
    chained = any(stage.sequential for stage in schedule.derivation.stages)
    large = rows * width_of(schedule.outline, sizes | usual_lengths(data)) >= _NATIVE_NUMBERS or (
        chained and rows >= _NATIVE_CHAIN_ROWS
    )
    if backend == "numpy" or (backend == "auto" and (schedule.outline.quadratic or not large)):
        return "numpy"
    from .native import native_available

    if backend == "native" and not native_available():
        raise OptionError("there is no native back end here, as llvmlite cannot compile for this machine; use numpy")
    return "native" if native_available() else "numpy"


def _native_program(schedule: Schedule, sizes: dict[str, int]) -> Program:
    from .native import native_routine
    from .native.recursions import native_forward_backward, native_gaussian_chain

    recursions = {
        "chain_states": partial(primitives.chain_states, recursions=native_forward_backward),
        "gaussian_chain_blocks": partial(primitives.gaussian_chain_blocks, smoother=native_gaussian_chain),
    }
    fallback = partial(numpy_routine, overrides=recursions)
    node_dims, lock = [f"#nodes:{name}" for name in schedule.outline.nodes], Lock()
    node_dims += [dim for name in schedule.outline.counts for dim in (COUNTS + name, f"#states:{name}") if dim in sizes]
    node_dims += schedule.derivation.model.schema.lists

    def for_each_rule(routine: Routine) -> Compiled:
        """A kernel is compiled for its sizes, so a finer rule of quadrature needs another, as do longer sums."""
        kernels: dict[tuple[int, ...], Compiled] = {}

        def run(now: dict[str, int], *inputs: Array) -> tuple[Array, ...]:
            counts = tuple(now[dim] for dim in node_dims)
            with lock:
                if counts not in kernels:
                    kernels[counts] = native_routine(routine, sizes | {dim: now[dim] for dim in node_dims}, fallback)
            return kernels[counts](now, *inputs)

        return run

    return program_of(schedule, for_each_rule if node_dims else partial(native_routine, sizes=sizes, fallback=fallback))
