"""From a checked model and its data to an engine, on the back end that suits the size of the work."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from ..cache import AnyModel
from ..runtime.data.dataset import Dataset
from ..runtime.data.list_tiles import usual_lengths
from ..runtime.engine import Engine
from ..runtime.errors import OptionError
from ..runtime.gaps import gaps_of
from ..runtime.passes.extents import all_sizes, first_rule, width_of
from ..runtime.program import Outline
from ..runtime.schema import Fix
from ..runtime.solvers.quadrature import Rule
from ..runtime.variational.engine import engine_of
from .paths import plain_path
from .programs import Programs
from .threads import threaded

# Numbers in one pass, above which a fit repays the time to compile its kernels. Classes bring many more starts.
_FUSED_NUMBERS, _FUSED_WITH_CLASSES = 200_000, 50_000
_NATIVE_CHAIN_ROWS, _NATIVE_NODES = 200, 20_000  # recursions and elementary functions are compiled once for all models


def build_engine(
    model: AnyModel,
    data: Dataset,
    fixes: Iterable[Fix] = (),
    backend: str = "auto",
    threads: int | None = None,
    nodes: int | Rule | None = None,
) -> Engine:
    """Derive, lower and compile, unless that has been done for this model and data with the same gaps."""
    fixes = tuple(fixes)
    programs = Programs.of(model, fixes, gaps_of(data))
    sizes = all_sizes(programs.outline, data, first_rule(programs.outline, data, nodes))
    is_fused = backend == "native" or (backend == "auto" and _repays_kernels(programs.outline, data, sizes))
    has_routines = backend == "auto" and _repays_routines(programs, sizes, sizes[data.schema.rows])
    backend = "native" if (is_fused or has_routines) and _can_compile(backend) else "numpy"
    program = programs.native(sizes, is_fused) if backend == "native" else programs.numpy
    engine = engine_of(program, data, fixes, nodes, threaded(threads, bool(programs.outline.coupled)), backend)
    if backend == "native" and is_fused:
        engine.paths = partial(plain_path, programs.loop)
    return engine


def _repays_kernels(outline: Outline, data: Dataset, sizes: dict[str, int]) -> bool:
    least = _FUSED_WITH_CLASSES if any(latent.of for latent in data.schema.having("latent")) else _FUSED_NUMBERS
    rows = least / width_of(outline, sizes | usual_lengths(data))
    plate = data.schema.rows
    return not outline.quadratic and sizes[plate] >= rows and (data.merged or data).sizes[plate] >= rows


def _repays_routines(programs: Programs, sizes: dict[str, int], rows: int) -> bool:
    if programs.is_chained:  # under quadrature, the chain is run for every node
        return rows >= _NATIVE_CHAIN_ROWS or bool(programs.outline.nodes)
    return bool(programs.outline.nodes) and rows * width_of(programs.outline, sizes) >= _NATIVE_NODES


def _can_compile(asked: str) -> bool:
    from .native import native_available

    if asked == "native" and not native_available():
        raise OptionError("there is no native back end here, as llvmlite cannot compile for this machine; use numpy")
    return native_available()
