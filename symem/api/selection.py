"""Fitting several models, or one at several sizes, and comparing them."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import islice, pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends import build_engine
from ..data import ReadOptions, load_dataset
from ..data.table import READ_KEYWORDS
from ..inference import comparison
from ..inference.flat_parts import have_one_flat_part
from ..inference.resampling import written_out
from ..inference.saved_q import restore_q
from ..runtime.errors import OptionError, SymemError
from ..runtime.search.options import SearchOptions, require_whole
from .arguments import fix_statements, require_mapping, starting_values
from .files import PathLike, input_files, write_text
from .fit import Fit
from .model import Model, load
from .raised_warnings import quietly, raise_warnings
from .result_file import FORMAT, result_json
from .selection_table import label_of, selection_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CANDIDATES = 1000
_REPORTED = ("objective", "loglik", "n_params", "aic", "bic", "converged", "warnings")
Record = dict[str, Any]


class Selection:
    """Fits side by side. It prints as a table.

    `table` has a record for each model and size, as under "fits" in the JSON. `fits` has their `Fit`s, with None for
    one that failed, and `best` is the `Fit` of lowest BIC.
    """

    def __init__(
        self, table: list[Record], fits: list[Fit | None], warnings: list[dict[str, str]], inputs: tuple[Path, ...] = ()
    ) -> None:
        self._inputs = inputs  # the files that no output may replace
        self.table, self.fits, self.warnings = table, fits, warnings
        ranked = [(record["bic"], n, fit) for n, (record, fit) in enumerate(zip(table, fits, strict=True)) if fit]
        _, self._best, self.best = min(ranked)

    def to_dict(self) -> Record:
        """As plain data."""
        return copy.deepcopy(
            {"format": FORMAT, "fits": self.table, "best": self.table[self._best], "warnings": self.warnings}
        )

    def to_json(self) -> str:
        """As `symem select --json` prints it."""
        return result_json(self.to_dict())

    def save(self, path: PathLike) -> None:
        """Write the comparison as JSON. To keep a fit, save `best`."""
        write_text(path, self.to_json(), self._inputs)

    def plot(self) -> Figure:
        """The criteria of each fit, as a matplotlib figure."""
        from .reporting import selection_figure

        return selection_figure(self.table)

    def _repr_html_(self) -> str:
        from .display import selection_fragment

        return selection_fragment(self.table, self._best, self.warnings)

    def __str__(self) -> str:
        return selection_text(self.table, self._best)

    def __repr__(self) -> str:
        return f"<Selection of {len(self.table)} fits: {label_of(self.table[self._best])} is best by BIC>"


@dataclass
class _Entry:
    model: Model
    options: dict[str, Any]  # of `Model.fit`
    record: Record
    fit: Fit | None = None
    candidate: comparison.Candidate | None = None
    refusals: list[SymemError] = field(default_factory=list)


def select(
    models: Model | PathLike | Iterable[Model | PathLike],
    data: Any,
    *,
    over: Mapping[str, Iterable[float]] | None = None,
    folds: int | None = None,
    bootstrap: int | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Selection:
    """Fit each model at each combination of the values in `over`, such as {"K": range(1, 7)}, and compare the fits.

    `folds` adds a cross-validated log-likelihood. `bootstrap` tests each fit against the one before it, on that many
    simulated datasets. The other options are those of `Model.fit`. A name in `over`, `set`, `bind`, `fix` or `init`
    applies to the models that have it. `progress` is told what is being done.
    """
    require_whole("folds", folds, least=2, most=100_000)
    require_whole("bootstrap", bootstrap, least=1, most=1_000_000)
    entries, tell = list(_entries(_loaded(models), _grid(over), options)), progress or (lambda _: None)
    search = SearchOptions(**{f.name: options.get(f.name) for f in fields(SearchOptions) if f.name != "init"})
    warnings = []
    try:
        for entry in entries:
            tell(f"fitting {label_of(entry.record)}")
            _fit(entry, data, folds, bootstrap)
            if options.get("drop_incomplete"):
                _require_same_rows(entries)
            if entry.candidate and folds:
                tell(f"cross-validating {label_of(entry.record)}")
                entry.record["held_out_loglik"] = comparison.held_out_loglik(entry.candidate, folds, search)
        for before, entry in pairwise(entries if bootstrap else ()):
            tell(f"testing {label_of(entry.record)} against {label_of(before.record)}")
            entry.record["lr_test"] = _test(before, entry, bootstrap or 0, search)
    except KeyboardInterrupt:
        if not any(entry.fit for entry in entries):
            raise
        entries = [entry for entry in entries if entry.fit or entry.refusals]
        warnings.append({"code": "interrupted", "message": "the comparison was interrupted, and this is what was done"})
    if not any(entry.fit for entry in entries):
        raise entries[0].refusals[0]
    warnings += [{"code": code, "message": message} for code, message in _cautions(entries)]
    inputs = (*{file for entry in entries for file in entry.model._inputs}, *input_files(data, options.get("init")))
    for fit in filter(None, (entry.fit for entry in entries)):
        fit._inputs = inputs
    raise_warnings(warnings)
    return Selection([entry.record for entry in entries], [entry.fit for entry in entries], warnings, inputs)


def _loaded(models: Any) -> list[Model]:
    listed = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    if not listed or not all(isinstance(model, Model | str | os.PathLike) for model in listed):
        raise OptionError("select needs a model or the path of one, or a list of them")
    return [model if isinstance(model, Model) else load(model) for model in listed]


def _grid(over: Mapping[str, Iterable[float]] | None) -> dict[str, list[float]]:
    require_mapping("over", over, "{'K': range(1, 7)}")
    grid = {}
    for name, values in (over or {}).items():
        listed = isinstance(values, Iterable) and not isinstance(values, str)
        grid[name] = list(islice(values, _MOST_CANDIDATES + 1)) if listed else []
        if not grid[name]:
            raise OptionError(f"over: {name} needs one or more values, such as range(1, 7) or [2, 4]")
    if math.prod(map(len, grid.values())) > _MOST_CANDIDATES:
        raise OptionError(f"--over gives more than {_MOST_CANDIDATES:,} combinations, which is the limit")
    return grid


def _entries(models: list[Model], grid: dict[str, list[float]], options: dict[str, Any]) -> Iterator[_Entry]:
    for name, example in (("set", "{'K': 3}"), ("bind", "{'x': 'waiting'}")):
        require_mapping(name, options.get(name), example)
    if twice := sorted(grid.keys() & (options.get("set") or {}).keys()):
        raise OptionError(f"{twice[0]} is given both by --set and by --over")
    if "output" in options:
        raise OptionError("select has no output: save the selection that it returns, or its best fit")
    if options.get("stream") or options.get("scheduler") is not None:
        raise OptionError("select needs the data in memory. With stream or scheduler, fit each size and compare BIC")
    names = [{*model._checked.schema.dims, *model._checked.schema.variables} for model in models]
    named = {"set": options.get("set"), "bind": options.get("bind"), "init": starting_values(options.get("init"))}
    require_mapping("init", named["init"], "{'mu': [50, 80]}")
    for model, own in zip(models, names, strict=True):
        others = set().union(*names) - own  # a name that no model has is kept, and so refused
        given = {key: {k: v for k, v in (values or {}).items() if k not in others} for key, values in named.items()}
        fix = [s for s in fix_statements(options.get("fix")) if s.split("=")[0].split("[")[0].strip() not in others]
        order_by = None if options.get("order_by") in others else options.get("order_by")
        varied = [name for name in grid if name not in others]
        for values in product(*(grid[name] for name in varied)):
            settings = model._settings(given["set"]) | _varied(model, dict(zip(varied, values, strict=True)))
            record = {"model": model.name, "file": model._checked.source.name, "set": settings}
            yield _Entry(model, options | given | {"set": settings, "fix": fix, "order_by": order_by}, record)


def _varied(model: Model, values: dict[str, float]) -> dict[str, float]:
    try:
        return model._settings(values)
    except OptionError as error:
        raise OptionError(str(error).replace("--set", "--over", 1)) from None


def _fit(entry: _Entry, data: Any, folds: int | None, bootstrap: int | None) -> None:
    model, options = entry.model, entry.options
    entry.record |= dict.fromkeys(("loglik", "n_params", "aic", "bic", "icl", "entropy", "relative_entropy"))
    try:
        read = ReadOptions.of({name: options.get(name) for name in READ_KEYWORDS})
        given = {"settings": options["set"], "bind": options["bind"], "weights": options.get("weights")}
        dataset = load_dataset(model._checked.schema, data, read=read, **given)
        with quietly():
            fit = model.fit(data, **options)
    except SymemError as refusal:
        entry.record["error"] = str(refusal)
        entry.refusals.append(refusal)
        return
    if _was_interrupted(fit):
        raise KeyboardInterrupt
    comparison.require_folds(dataset, folds or 0)
    if bootstrap:
        written_out(dataset)
    engine_options = {key: options[key] for key in ("backend", "threads", "nodes") if key in options}
    engine_on = partial(build_engine, model._checked, fixes=model._fixes(options["fix"]), **engine_options)
    candidate = comparison.Candidate(model._checked, engine_on, dataset, fit.params, float(fit.loglik))
    restore_q(candidate.engine, candidate.engine.layout.check_init(fit.params), fit._result)
    entropy, relative = comparison.entropies(candidate)
    entry.record |= {key: fit._result[key] for key in _REPORTED}
    entry.record |= {"icl": entry.record["bic"] + 2 * entropy, "entropy": entropy, "relative_entropy": relative}
    entry.fit, entry.candidate = fit, candidate


def _require_same_rows(entries: list[_Entry]) -> None:
    """A model that is fitted to fewer rows has a higher likelihood for that reason alone."""
    kept = [(label_of(entry.record), entry.candidate.data) for entry in entries if entry.candidate]
    for (one, a), (other, b) in pairwise(kept):
        if not np.array_equal(np.sort(a.members[a.schema.rows]), np.sort(b.members[b.schema.rows])):
            raise OptionError(
                f"--drop-incomplete leaves different rows for {one} and for {other}, so they cannot be compared. "
                "Remove from the data every row that has a gap in an input of any of the models"
            )


def _was_interrupted(fit: Fit) -> bool:
    return any(warning["code"] == "interrupted" for warning in fit.warnings)


def _test(before: _Entry, entry: _Entry, count: int, search: SearchOptions) -> Record | None:
    null, other = before.candidate, entry.candidate
    if null is None or other is None or before.record["n_params"] >= entry.record["n_params"]:
        return None
    if not comparison.can_share_simulations(null.data, other.data):
        return None
    return {"against": label_of(before.record)} | comparison.likelihood_ratio_test(null, other, count, search)


def _cautions(entries: list[_Entry]) -> Iterator[tuple[str, str]]:
    datasets = [entry.candidate.data for entry in entries if entry.candidate]
    if not all(comparison.explains_the_same(datasets[0], other) for other in datasets):
        yield "not_comparable", "these models explain different columns, so their likelihoods cannot be compared"
    elif not have_one_flat_part([entry.candidate for entry in entries if entry.candidate]):
        yield (
            "not_comparable",
            "these models integrate out different Flat() latents, so their restricted likelihoods, AIC and BIC cannot "
            "be compared. To choose among coefficients, declare them as parameters",
        )
    bounds = [label_of(entry.record) for entry in entries if entry.record.get("objective") == "elbo"]
    if 0 < len(bounds) < len(datasets):
        yield (
            "not_comparable",
            f"for {', '.join(bounds)} there is only a lower bound on the log-likelihood, and the others have the value "
            "itself. A bound that wins has won, but one that loses may be the better model",
        )
    of_the_data = dict.fromkeys(caution for data in datasets for caution in data.cautions)
    yield from of_the_data
    for record in (entry.record for entry in entries):
        label, test = label_of(record), record.get("lr_test") or {}
        if "error" in record:
            yield "no_fit", f"{label}: {record['error']}"
        for code, message in ((warning["code"], warning["message"]) for warning in record.get("warnings", ())):
            if (code, message) not in of_the_data:
                yield code, f"{label}: {message}"
        if record.get("held_out_loglik", 0) is None:
            yield "no_held_out", f"{label}: a fold's fit collapsed, or gave no probability to a unit that it held out"
        if test.get("failed"):
            yield (
                "bootstrap_failed",
                f"{label}: {test['failed']} bootstrap fits collapsed, and the test leaves them out",
            )
