"""Fitting several models, or one at several sizes, and comparing them."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from itertools import islice, pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..runtime.errors import OptionError
from ..runtime.search.options import SearchOptions, require_whole
from .arguments import fix_statements, require_mapping, starting_values
from .files import PathLike, input_files, write_text
from .fit import Fit
from .model import Model, load
from .partitioned import is_partitioned
from .raised_warnings import raise_warnings
from .result_file import FORMAT, result_json
from .selection_checks import add_bootstrap_test, add_chi2_test, cautions
from .selection_fits import Entry, fit_entries
from .selection_table import label_of, selection_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CANDIDATES = 1000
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


def select(
    models: Model | PathLike | Iterable[Model | PathLike],
    data: Any,
    *,
    over: Mapping[str, Iterable[float]] | None = None,
    folds: int | None = None,
    bootstrap: int | None = None,
    nested: bool = False,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Selection:
    """Fit each model at each combination of the values in `over`, such as {"K": range(1, 7)}, and compare the fits.

    `folds` adds a cross-validated log-likelihood. `bootstrap` tests each fit against the one before it, on that many
    simulated datasets. `nested` says that one of those two is a special case of the other, and adds a χ² test.
    The other options are those of `Model.fit`. A name in `over`, `set`, `bind`, `fix` or `init`
    applies to the models that have it. `progress` is told what is being done.
    """
    require_whole("folds", folds, least=2, most=100_000)
    require_whole("bootstrap", bootstrap, least=1, most=1_000_000)
    entries, tell = list(_entries(_loaded(models), _grid(over), options)), progress or (lambda _: None)
    search = SearchOptions(**{f.name: options.get(f.name) for f in fields(SearchOptions) if f.name != "init"})
    threads, warnings = options.get("threads"), []
    require_whole("threads", threads, least=1, most=1024)
    partitioned = is_partitioned(data, options.get("stream"), options.get("scheduler"))
    if bootstrap and options.get("scheduler") is not None:
        raise OptionError(
            "select --bootstrap hands each simulated table from one model to another, which a cluster's workers cannot "
            "do. Use --stream, or with --scheduler, --folds or --nested"
        )
    of_tests: list[tuple[str, str]] = []
    try:
        fit_entries(entries, data, partitioned, folds, bool(bootstrap), search, tell)
        for before, entry in pairwise(entries if bootstrap else ()):
            tell(f"testing {label_of(entry.record)} against {label_of(before.record)}")
            streamed = data if partitioned else None
            of_tests += add_bootstrap_test(before, entry, bootstrap or 0, search, threads, streamed)
    except KeyboardInterrupt:
        if not any(entry.fit for entry in entries):
            raise
        entries = [entry for entry in entries if entry.fit or entry.refusals]
        warnings.append({"code": "interrupted", "message": "the comparison was interrupted, and this is what was done"})
    if not any(entry.fit for entry in entries):
        raise entries[0].refusals[0]
    of_tests += [note for pair in pairwise(entries if nested else ()) for note in add_chi2_test(*pair)]
    warnings += [{"code": code, "message": message} for code, message in (*cautions(entries), *of_tests)]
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


def _entries(models: list[Model], grid: dict[str, list[float]], options: dict[str, Any]) -> Iterator[Entry]:
    for name, example in (("set", "{'K': 3}"), ("bind", "{'x': 'waiting'}")):
        require_mapping(name, options.get(name), example)
    if twice := sorted(grid.keys() & (options.get("set") or {}).keys()):
        raise OptionError(f"{twice[0]} is given both by --set and by --over")
    if options.get("first_step") is not None:
        raise OptionError("select has no first_step: fit each second step, and compare their AIC or BIC")
    if "output" in options:
        raise OptionError("select has no output: save the selection that it returns, or its best fit")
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
            yield Entry(model, options | given | {"set": settings, "fix": fix, "order_by": order_by}, record)


def _varied(model: Model, values: dict[str, float]) -> dict[str, float]:
    try:
        return model._settings(values)
    except OptionError as error:
        raise OptionError(str(error).replace("--set", "--over", 1)) from None
