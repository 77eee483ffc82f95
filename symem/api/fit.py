"""A fitted model."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..runtime.errors import OptionError
from ..runtime.schema import Array, Arrays, Schema
from .files import PathLike, check_writable, input_files, write_text
from .posterior import Moments, Residuals, posteriors
from .raised_warnings import SymemWarning
from .result_file import Result, result_json
from .uncertainty import arrays_of, covariance_of, intervals_of, stderr_of
from .wald import wald_tests

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..data import ReadOptions
    from ..inference.group_posteriors import GroupPosteriors
    from ..inference.prediction import Predictor
    from ..runtime.data.dataset import Dataset
    from ..runtime.engine import Engine
    from .diagnostics import Diagnostics
    from .model import Model  # only to annotate `Fit.model`


class Fit:
    """The estimates, and how they were reached. It prints as a table.

    Each attribute means what the key of that name does in the result file.
    """

    def __init__(
        self, result: Result, model: Model, inputs: tuple[Path, ...] = (), saved_at: Path | None = None
    ) -> None:
        self._result = result
        self._tested = result | wald_tests(model._stored, result)  # a fit from 0.1.0 has errors but no tests
        self._inputs, self._saved_at = inputs, saved_at  # no output replaces these, but a fit may be saved again
        self.model = model
        self.params: Arrays = {name: np.array(value, dtype=float) for name, value in result["params"].items()}
        self.derived: Arrays = {name: np.array(v, dtype=float) for name, v in result.get("derived", {}).items()}
        self.loglik = np.float64(result["loglik"])
        self.trace: Array = np.array(result["trace"], dtype=float)
        self.n_iter: int = result["n_iter"]
        self.converged: bool = result["converged"]
        self.starts: list[dict[str, Any]] = result["starts"]
        self.warnings: list[dict[str, str]] = result["warnings"]
        self.dims: dict[str, int] = result["dims"]
        self.levels: dict[str, list[str]] = result["levels"]
        self.backend: str = result["backend"]
        self.n_params: int = result["n_params"]
        self.aic, self.bic = np.float64(result["aic"]), np.float64(result["bic"])
        self.bic_units: float | None = result.get("bic_units")
        self.adjusted_bic: float | None = result.get("adjusted_bic")
        # None unless they were asked for. Each interval is a pair of arrays, and NaN stands for null.
        self.stderr, self.intervals, self.covariance = stderr_of(result), intervals_of(result), covariance_of(result)
        self.z, self.p_values = arrays_of(self._tested, "z"), arrays_of(self._tested, "p_values")

    @property
    def objective(self) -> str:
        """What `loglik` is: "exact", found by "quadrature", or with "elbo" a lower bound."""
        from ..derive import derive

        saved = self._result.get("objective")  # release 0.1.0 did not record it
        return str(saved or derive(self.model._checked, self.model._fixes(self._result["fix"])).objective)

    def posterior(self, data: Any, **reading: Any) -> dict[str, Array | Moments]:
        """Each latent's posterior, with an entry for each row in the order given, or for each group in level order.

        A discrete latent has probabilities, its states on the last axis. A continuous one has `.mean` and `.sd`.
        `reading` takes `bind` and the options of `Model.fit` that say how to read a file.
        """
        from ..inference.known_groups import KnownGroups
        from ..inference.saved_latents import KnownLatents

        engine, theta = self._engine_on(data, reading.pop("bind", None), self._read_options(reading))
        latents = KnownLatents(self.model._checked, engine, theta, self._result)
        groups = KnownGroups(self.model._checked, engine, theta, self._groups_for(engine, stacklevel=3))
        return posteriors(latents.engine, theta, lambda found: latents.marginals(groups.marginals(found)))

    def predict(
        self,
        data: Any,
        *,
        latent: str | None = None,
        by_row: bool = False,
        filtered: bool = False,
        residuals: bool = False,
        ahead: int | None = None,
        **reading: Any,
    ) -> Arrays:
        """The columns that `symem predict` writes: posteriors, log-likelihoods and imputed cells.

        They have an entry for each row, or for each group where the latents (or this one `latent`) all belong to groups
        and `by_row` is not set. New rows with no column for an outcome each get an entry, unless `latent` is given.
        `filtered` and `residuals` add columns for each row. `ahead` gives that many steps of forecasts for each
        sequence instead. `reading` takes the options of `posterior`.
        """
        from ..inference.prediction import chosen_latents

        if ahead is not None:
            if latent is not None or by_row or filtered or residuals:
                raise OptionError(
                    "--ahead writes only future rows, so takes no --latent, --by-row, --filtered or --residuals"
                )
            return self._forecast(data, ahead, **reading)
        latents = chosen_latents(self.model._stored.schema, latent)
        predictor = self._predictor(data, **reading)
        return predictor.table(latents, by_row or (latent is None and predictor.lacks_outcome), filtered, residuals)

    def residuals(self, data: Any, **reading: Any) -> dict[str, Residuals]:
        """For each observation that is a number: `.fitted`, `.residual` and `.observed`, with the rows as given."""
        predictor = self._predictor(data, **reading)
        return {
            name: Residuals(**{key: predictor.in_given_order(part) for key, part in parts.items()})
            for name, parts in predictor.residuals().items()
        }

    def paths(self, data: Any, **reading: Any) -> Arrays:
        """For each latent of a discrete chain, its state in each row on the most likely path, as a level's position."""
        return self._predictor(data, **reading).paths()

    def unit_logliks(self, data: Any, **reading: Any) -> Array:
        """The unweighted log-likelihood of each row in the order given, or of each group or sequence in level order."""
        return self._predictor(data, True, **reading).unit_logliks

    def simulate(
        self,
        n: int | None = None,
        *,
        like: Any = None,
        seed: int | None = None,
        total: int | None = None,
        latents: bool = False,
        bind: Mapping[str, str | Sequence[str]] | None = None,
        **read_options: Any,
    ) -> Arrays:
        """Draw `n` rows, or data with the inputs, groups and sequence lengths of `like`, in the fit's own columns.

        `total` is that of each Multinomial draw, and `latents` adds their columns. The rest say how to read `like`.
        """
        from .simulation import simulated_columns, template

        checked, result = self.model._checked, self._result
        rows = template(checked, result, n, like, total, bind, self._read_options(read_options))
        return simulated_columns(checked, result, self.model._fixes(result["fix"]), rows, seed, total, latents)

    def diagnose(self, data: Any, **reading: Any) -> Diagnostics:
        """The checks of fit that suit the model, as `symem diagnose` prints them. `reading` is as for `report`."""
        from .diagnostics import diagnostics_of

        return diagnostics_of(self.model._checked, self._result, self.params, data, **reading)

    def report(self, data: Any, output: PathLike | None = None, **reading: Any) -> str:
        """The HTML that `symem report` writes, from the fit's own data. With `output`, it is also written there.

        An `output` whose name ends in .tex gets just the estimates, as LaTeX. `reading` takes `weights` and the
        options of `posterior`.
        """
        from .reporting import on_data, report_html, report_latex

        if output is not None:
            check_writable(output, (*self._inputs, *input_files(data, self._saved_at)))
        write = report_latex if output is not None and Path(output).suffix.lower() == ".tex" else report_html
        page = write(self._result, on_data(self.model._checked, self._result, self.params, data, **reading))
        if output is not None:
            write_text(output, page)
        return page

    def plot(self, data: Any = None, *, only: str | Sequence[str] | None = None, **reading: Any) -> Figure:
        """The report's plots as one matplotlib figure, or `only` those with some titles. Most of them need the data."""
        from .reporting import fit_figure, on_data

        checked, result = self.model._checked, self._result
        fitted = None if data is None else on_data(checked, result, self.params, data, **reading)
        return fit_figure(checked, result, fitted, only)

    def to_frame(self, library: str = "pandas") -> Any:
        """A pandas or polars frame with a row for each entry: its estimate, and any standard error and interval."""
        from .display import estimates_frame

        return estimates_frame(self._tested | {"params": self.params}, self.model._stored.schema, library)

    def to_latex(self) -> str:
        """The tables that the fit prints, with all their rows, as `tabular`s."""
        from .display import estimate_grids
        from .latex_table import latex_tables

        return latex_tables(estimate_grids(self._tested, self.model._stored.schema, whole=True))

    def to_dict(self) -> Result:
        """The result as plain data."""
        return copy.deepcopy(self._result)

    def to_json(self) -> str:
        """The result as `save` writes it."""
        return result_json(self._result)

    def save(self, path: PathLike) -> None:
        """Write the result, which `symem.load_fit` reads and `init` can start from."""
        write_text(path, self.to_json(), self._inputs)

    def __str__(self) -> str:
        from .estimates_table import estimates_text

        return estimates_text(self._tested, self.model._stored.schema)

    def _repr_html_(self) -> str:
        from .display import fit_fragment

        return fit_fragment(self._tested, self.model._stored.schema)

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        kind = "lower bound" if self._result.get("objective") == "elbo" else "loglik"
        return f"<Fit of {self.model.name}: {kind} {self.loglik:.4f}, {state}>"

    def _read_options(self, given: Mapping[str, Any]) -> ReadOptions:
        """The options that were given, with those of the fit's own file behind them."""
        from ..data import ReadOptions

        return ReadOptions.of(given, self._result.get("read"))

    def _predictor(
        self, data: Any, scoring: bool = False, /, bind: Mapping[str, Any] | None = None, **read: Any
    ) -> Predictor:
        from ..inference.prediction import Predictor
        from ..inference.saved_latents import KnownLatents

        engine, theta = self._engine_on(data, bind, self._read_options(read), scoring)
        groups = {} if scoring else self._groups_for(engine, stacklevel=4)
        latents = KnownLatents(self.model._checked, engine, theta, {} if scoring else self._result)
        return Predictor(latents, theta, groups, lambda note: warnings.warn(note, SymemWarning, stacklevel=4))

    def _forecast(self, data: Any, ahead: int, /, bind: Mapping[str, Any] | None = None, **read: Any) -> Arrays:
        from ..inference.forecast import forecast
        from ..inference.future import future_of

        checked, options = self.model._checked, self._read_options(read)
        future = future_of(checked, ahead, lambda schema: self._dataset(schema, data, bind, options))
        return forecast(checked, future, self._engine_for, lambda note: warnings.warn(note, SymemWarning, stacklevel=6))

    def _groups_for(self, engine: Engine, stacklevel: int) -> dict[str, GroupPosteriors]:
        """The saved posteriors of the groups, with a warning if these data need some that the fit lacks."""
        from ..inference.group_posteriors import loaded_groups
        from ..inference.known_groups import lost_groups_note

        groups = loaded_groups(self._result.get("groups", {}))
        if note := lost_groups_note(engine.data, self.levels, groups):
            warnings.warn(note, SymemWarning, stacklevel=stacklevel)
        return groups

    def _engine_on(
        self, data: Any, bind: Mapping[str, Any] | None, read: ReadOptions, scoring: bool = False
    ) -> tuple[Engine, Arrays]:
        """The model on other data, coded as the fit's were, and the estimates. `scoring` needs the outcomes."""
        return self._engine_for(self._dataset(self.model._stored.schema, data, bind, read, scoring))

    def _dataset(
        self, schema: Schema, data: Any, bind: Mapping[str, Any] | None, read: ReadOptions, scoring: bool = False
    ) -> Dataset:
        from ..data import load_dataset

        result = self._result
        dataset = load_dataset(
            schema,
            data,
            settings=result["set"],
            bind=bind,
            read=read,
            saved_bind=result["bind"],
            known_levels=self.levels,
            known_sizes=self.dims,
            outcomes_optional=not scoring,
            # Rows that a weight repeats within their groups all bear on those groups' posteriors.
            saved_weights=result["weights"] if schema.repeats_rows or schema.is_one_unit else None,
            keep_unweighted=True,
        )
        for code, message in dataset.cautions:
            warnings.warn(SymemWarning(message, code), stacklevel=5)
        return dataset

    def _engine_for(self, dataset: Dataset) -> tuple[Engine, Arrays]:
        from ..backends import build_engine
        from ..inference.saved_q import restore_q

        checked, result = self.model._checked, self._result
        fixes = self.model._fixes(result["fix"])
        engine = build_engine(checked, dataset, fixes=fixes, backend="numpy", nodes=result["nodes"])
        theta = engine.layout.check_init(self.params)
        engine.refine(theta)
        restore_q(engine, theta, result)
        return engine, theta
