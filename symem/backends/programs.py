"""The programs of one derivation. A pass is made when it is first run, or else comes from the user's cache.

Only the making needs sympy, so it is imported there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from threading import RLock
from typing import TYPE_CHECKING, Any

from ..cache import AnyModel, checked, recalled
from ..runtime.gaps import Gaps
from ..runtime.program import FUSED, Outline, Pass, Program
from ..runtime.schema import COUNTS, Array, Fix
from ..runtime.solvers import primitives
from .generated import Compiled

if TYPE_CHECKING:
    from ..lower.passes import PassPlan
    from ..lower.schedule import Schedule
    from .native.loop import Loop

_KEPT_KERNELS = 64

Sizes = tuple[tuple[str, int], ...]


class Programs:
    """Each back end's program, for one model with some entries fixed, on data with some gaps."""

    @staticmethod
    def of(model: AnyModel, fixes: tuple[Fix, ...], gaps: Gaps) -> Programs:
        """The one that the model keeps."""
        held = tuple((fix.param, fix.at) for fix in fixes)
        key = ("programs", tuple(sorted(gaps.missing)), tuple(sorted(gaps.labelled)), gaps.sizes, held)
        if key not in model.cache:
            model.cache[key] = Programs(model, fixes, gaps, key)
        return model.cache[key]

    def __init__(self, model: AnyModel, fixes: tuple[Fix, ...], gaps: Gaps, key: object) -> None:
        self._model, self._fixes, self._gaps, self._key, self._lock = model, fixes, gaps, key, RLock()
        self._plan = cache(self._lowered)
        self._kernel = lru_cache(_KEPT_KERNELS)(self._stored_kernel)
        self._loop = lru_cache(_KEPT_KERNELS)(self._stored_loop)
        self._pass = cache(self._stored_pass)
        self.outline, self._names, self.is_chained = recalled(model, key, self._summary)
        self.numpy = Program(self.outline, _Passes(self._names, self._numpy_pass))

    def native(self, sizes: dict[str, int], fused: bool) -> Program:
        """With the native routines. If `fused`, kernels also run the part of each iteration that reads the data."""
        names = (*self._names, *(FUSED + name for name in self._names))
        return Program(self.outline, _Passes(names, partial(self._native_pass, sizes, fused)))

    def loop(self, sizes: dict[str, int]) -> Loop | None:
        """Plain EM in machine code, where the M-step is in closed form and every step has a native one."""
        steady = tuple((dim, size) for dim, size in sizes.items() if dim not in self._model.schema.plates)
        with self._lock:
            return self._loop(steady) if "m_step" in self._names else None

    def _stored_loop(self, sizes: Sizes) -> Loop | None:
        from .native.jit import processor
        from .native.loop import Loop

        key = (self._key, "loop", sizes, processor())
        return recalled(self._model, key, lambda: Loop.of(self._plan("sweep"), self._plan("m_step").after, dict(sizes)))

    def _numpy_pass(self, name: str) -> Pass:
        with self._lock:
            return self._pass(name, False, False)

    def _native_pass(self, sizes: dict[str, int], fused: bool, name: str) -> Pass:
        is_fused, name = fused and (name in self._repeated or name.startswith(FUSED)), name.removeprefix(FUSED)
        with self._lock:
            work = self._pass(name, True, is_fused)
        if not (is_fused and work.tile):
            return work
        # A kernel is compiled for its sizes, so a finer rule of quadrature needs another, as do longer sums and lists.
        schema, outline = self._model.schema, self.outline
        varying = [*(f"#nodes:{latent}" for latent in outline.nodes), *schema.lists]
        varying += [dim for one in outline.counts for dim in (COUNTS + one, f"#states:{one}") if dim in sizes]
        steady = {dim: size for dim, size in sizes.items() if dim not in schema.plates}

        @cache
        def kernel(*counts: int) -> Compiled:
            with self._lock:
                return self._kernel(name, tuple((steady | dict(zip(varying, counts, strict=True))).items()))

        def run(now: dict[str, int], *inputs: Array) -> tuple[Array, ...]:
            return kernel(*[now[dim] for dim in varying])(now, *inputs)

        return replace(work, tile=replace(work.tile, code=run))

    @cached_property
    def _repeated(self) -> set[str]:
        blocks = [inner for block in self.outline.blocks for inner in (block, *block.profiled, *block.beside)]
        late = {"posterior"} if any(block.late for block in blocks) else set()
        return {"sweep", "moved_sweep", "loglik", *late, *(block.name for block in blocks)}

    @cached_property
    def _schedule(self) -> Schedule:
        from ..derive import derive
        from ..lower.schedule import Schedule

        return Schedule(derive(checked(self._model), self._fixes, self._gaps))

    def _summary(self) -> tuple[Outline, tuple[str, ...], bool]:
        schedule = self._schedule
        return schedule.outline, tuple(schedule.plans), any(stage.sequential for stage in schedule.derivation.stages)

    def _lowered(self, name: str) -> PassPlan:
        return self._schedule.plans[name]()

    def _stored_pass(self, name: str, is_native: bool, is_fused: bool) -> Pass:
        def make() -> Pass:
            from .numpy_code import numpy_routine
            from .passes import pass_of

            code = partial(numpy_routine, overrides=_native_routines() if is_native else None)
            return pass_of(self._plan(name), code, (lambda _: _left_to_a_kernel) if is_fused else None)

        return recalled(self._model, (self._key, name, is_native, is_fused), make)

    def _stored_kernel(self, name: str, sizes: Sizes) -> Compiled:
        from .native.jit import processor
        from .native.stages import native_routine
        from .numpy_code import numpy_routine

        fallback = partial(numpy_routine, overrides=_native_routines())
        key = (self._key, name, sizes, processor())
        return recalled(self._model, key, lambda: native_routine(self._plan(name).tile, dict(sizes), fallback))


class _Passes(Mapping[str, Pass]):
    def __init__(self, names: tuple[str, ...], made: Callable[[str], Pass]) -> None:
        self._names, self._made = names, cache(made)

    def __getitem__(self, name: str) -> Pass:
        if name not in self._names:
            raise KeyError(name)
        return self._made(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _native_routines() -> dict[str, Any]:
    from .native import elementwise
    from .native.gaps import NativeGapCovariances
    from .native.recursions import native_forward_backward, native_gaussian_chain

    return {
        "chain_states": partial(primitives.chain_states, recursions=native_forward_backward),
        "gaussian_gaps": partial(primitives.gaussian_gaps, kind=NativeGapCovariances),
        "gaussian_chain_blocks": partial(primitives.gaussian_chain_blocks, smoother=native_gaussian_chain),
        **{name: getattr(elementwise, name) for name in ("quick_exp", "safe_log", "logistic", "softplus")},
    }


def _left_to_a_kernel(*_: Any) -> tuple[Array, ...]:
    raise TypeError("this part of a pass is compiled once its sizes are known")
