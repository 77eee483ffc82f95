"""From a checked model and its data to an engine, on the back end that suits the size of the work."""

from __future__ import annotations

from collections.abc import Iterable

from ..cache import AnyModel
from ..runtime.data.dataset import Dataset
from ..runtime.data.list_tiles import usual_lengths
from ..runtime.engine import Engine
from ..runtime.errors import OptionError
from ..runtime.gaps import gaps_of
from ..runtime.passes.extents import all_sizes, first_rule, width_of
from ..runtime.schema import Fix
from ..runtime.solvers.quadrature import Rule
from ..runtime.variational.engine import engine_of
from .programs import Programs
from .threads import threaded

# Numbers in one pass, and rows of a chain, above which a fit repays the time to compile its kernels.
_NATIVE_NUMBERS = 200_000
_NATIVE_CHAIN_ROWS = 2_000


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
    backend = _chosen(backend, programs, data, sizes)
    program = programs.native(sizes) if backend == "native" else programs.numpy
    return engine_of(program, data, fixes, nodes, threaded(threads, bool(programs.outline.coupled)), backend)


def _chosen(backend: str, programs: Programs, data: Dataset, sizes: dict[str, int]) -> str:
    rows = sizes[data.schema.rows]
    large = rows * width_of(programs.outline, sizes | usual_lengths(data)) >= _NATIVE_NUMBERS or (
        programs.is_chained and rows >= _NATIVE_CHAIN_ROWS
    )
    if backend == "numpy" or (backend == "auto" and (programs.outline.quadratic or not large)):
        return "numpy"
    from .native import native_available

    if backend == "native" and not native_available():
        raise OptionError("there is no native back end here, as llvmlite cannot compile for this machine; use numpy")
    return "native" if native_available() else "numpy"
