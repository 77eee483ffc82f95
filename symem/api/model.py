"""A model, and the three things to do with one: derive, fit and compile."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..cache import StoredModel
from ..runtime.data.dimensions import checked_settings
from ..runtime.errors import ModelError
from ..runtime.gaps import deciding_sizes
from ..runtime.schema import Fix
from ..runtime.search.options import SearchOptions, require_whole
from .arguments import Fixes, Init, fix_statements, parsed_fixes, require_mapping, starting_values
from .files import PathLike, check_writable, input_files, read_text, write_text
from .fit import Fit
from .raised_warnings import raise_warnings
from .result_file import is_fit_of

if TYPE_CHECKING:
    from ..inference.selfcheck import CheckReport
    from ..model.checked import CheckedModel
    from ..runtime.search.multistart import Progress
    from .derivation import Derivation


def load(path: PathLike) -> Model:
    """Read and check a model file."""
    if isinstance(path, str) and "\n" in path:
        raise ModelError("this looks like a model's text, and not a path. Use symem.parse")
    stored = StoredModel(read_text(path, "the model", ModelError), os.fspath(path), Path(path).stem)
    return Model(stored, (Path(path).absolute(),))


def parse(text: str) -> Model:
    """Check a model's text."""
    if not isinstance(text, str):
        raise ModelError(f"a model's text must be a str, not {type(text).__name__}. To read a file, use symem.load")
    return Model(StoredModel(text, "<model>", "model"))


class Model:
    """A checked model, from `symem.load` or `symem.parse`.

    Each method imports the stages that it needs, so that no command waits for those of another.
    """

    def __init__(self, stored: StoredModel, inputs: tuple[Path, ...] = ()) -> None:
        if not isinstance(stored, StoredModel):
            raise ModelError("a Model comes from symem.load(path) or symem.parse(text)")
        self._stored = stored
        self._inputs = inputs  # the files that no output may replace

    @property
    def _checked(self) -> CheckedModel:
        """With its formulas. They need sympy, which a fit from the cache does without."""
        return self._stored.checked

    @property
    def name(self) -> str:
        return self._stored.written.name

    @property
    def source(self) -> str:
        """The model's text."""
        return self._stored.source.text

    def __repr__(self) -> str:
        return f"<Model {self.name}: {', '.join(param.name for param in self._stored.written.having('param'))}>"

    def _repr_html_(self) -> str:
        from .display import model_fragment

        return model_fragment(self._checked)

    def derive(self, *, set: Mapping[str, Any] | None = None, fix: Fixes | None = None) -> Derivation:
        """Work out the E-step and each update. They hold for every size, but `set` may rule out quadrature."""
        from ..derive import Gaps, derive
        from .derivation import Derivation

        gaps = Gaps(sizes=deciding_sizes(self._checked.schema, self._settings(set)))
        return Derivation(derive(self._checked, self._fixes(fix_statements(fix)), gaps))

    def compile(
        self,
        output: PathLike | None = None,
        *,
        set: Mapping[str, Any] | None = None,
        fix: Fixes | None = None,
        plain: bool = False,
        gaps: bool = False,
    ) -> str:
        """The source of a fitter that needs only numpy and scipy. With `output`, it is also written there.

        `plain` gives the printed algorithm as a short script, and `gaps` lets that take empty cells and known latents.
        """
        from ..backends.plain import plain_script
        from ..backends.standalone import derived_for, standalone_module

        settings, fixes = self._settings(set), self._fixes(fix_statements(fix))
        if plain:
            source = plain_script(derived_for(self._checked, settings, fixes, gaps), settings)
        else:
            source = standalone_module(self._checked, settings, fixes)
        if output is not None:
            write_text(output, source, self._inputs)
        return source

    def check(
        self,
        *,
        set: Mapping[str, Any] | None = None,
        fix: Fixes | None = None,
        seed: int | None = None,
        gaps: bool = False,
    ) -> CheckReport:
        """Test the derivation numerically, on data drawn from the model. `gaps` adds empty cells and known latents."""
        from ..inference.selfcheck import check_derivation

        require_whole("seed", seed, least=0)
        return check_derivation(self._checked, self._settings(set), self._fixes(fix_statements(fix)), seed or 0, gaps)

    def fit(
        self,
        data: Any,
        *,
        set: Mapping[str, Any] | None = None,
        bind: Mapping[str, str | Sequence[str]] | None = None,
        weights: Any = None,
        init: Init | None = None,
        fix: Fixes | None = None,
        starts: int | None = None,
        seed: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        param_tol: float | None = None,
        accelerate: str | None = None,
        backend: str = "auto",
        threads: int | None = None,
        nodes: int | None = None,
        identify: bool | None = None,
        order_by: str | None = None,
        stderr: bool = False,
        stderr_kind: str | None = None,
        cluster: str | None = None,
        bootstrap: int | None = None,
        first_step: Fit | None = None,
        stream: bool = False,
        scheduler: Any = None,
        output: PathLike | None = None,
        progress: Callable[[Progress], None] | None = None,
        **read_options: Any,
    ) -> Fit:
        """Fit to a path, a data frame, or a dict of arrays by variable name. The options are those of `symem fit`.

        `weights` is a column's name or an array. `init` is a dict of values, a fit, or the path of either as JSON.
        `fix` is a dict such as {"A[1, 0]": 0}, or statements. The result is saved to `output`, at the end and at
        intervals before it. `progress` is called as the iterations go by. Ctrl-C returns the best fit so far.
        `stderr_kind="robust"` gives sandwich errors, and `cluster` names a column of clusters for them.
        `first_step` is a fit of another model, at whose estimates the parameters of the same names are held.
        `stream` reads a path in chunks. `scheduler` is an address, "local", or a Dask client or cluster, which then
        holds the partitions of a path or a Dask frame. `read_options` are `sep`, `decimal`, `encoding`, `skip_rows`,
        `sheet`, `names`, `missing` and `drop_incomplete`.
        """
        from ..data import ReadOptions
        from .first_step import FirstStep
        from .fitting import FitRequest

        settings, fixes, first, saved = self._settings(set), fix_statements(fix), None, {}
        if first_step is not None:
            require_mapping("bind", bind, "{'x': 'waiting'}")
            first, saved = FirstStep(first_step, self._stored.schema), first_step._result
            settings, bind, fixes = first.settings(settings), first.bindings(bind), first.fixes(fixes)
        request = FitRequest(
            self._stored,
            SearchOptions(starting_values(init), starts, seed, max_iter, tol, param_tol, accelerate),
            reading={
                "settings": settings,
                "bind": bind,
                "weights": saved.get("weights") if weights is None else weights,
                "read": ReadOptions.of(read_options, saved.get("read")),
            },
            tuning={"backend": backend, "threads": threads, "nodes": nodes},
            finishing={"order_by": order_by, "stderr": bool(stderr_kind or cluster) or stderr, "bootstrap": bootstrap},
            fix=fixes,
            identify=identify,
            progress=progress,
            first_step=first,
            stderr_kind=stderr_kind,
            cluster=cluster,
        )
        # An earlier fit of this model may be both the start and the output.
        starting = [file for file in input_files(init) if file.is_file() and not is_fit_of(file, self.source)]
        inputs = (*self._inputs, *input_files(data, first_step and first_step._saved_at), *starting)
        if output is not None:
            check_writable(output, inputs)
        save = None if output is None else lambda result: Fit(result, self, inputs).save(output)
        fit = Fit(request.run(data, stream, scheduler, save), self, inputs)
        # With no iterations the user only evaluates, and expects no convergence.
        raise_warnings(note for note in fit.warnings if max_iter != 0 or note["code"] != "not_converged")
        return fit

    def _settings(self, given: Mapping[str, Any] | None) -> dict[str, float]:
        require_mapping("set", given, "{'K': 3}")
        return checked_settings(self._stored.schema, given)

    def _fixes(self, statements: list[str]) -> tuple[Fix, ...]:
        return parsed_fixes(self._stored, statements)

    def __reduce__(self) -> tuple[Callable[[str, str], Model], tuple[str, str]]:
        return named_model, (self.source, self.name)


def named_model(text: str, name: str) -> Model:
    """A model again, from what a result or a pickle keeps of it."""
    return Model(StoredModel(text, "<model>", name))
