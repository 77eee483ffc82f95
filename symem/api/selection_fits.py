"""Fitting the models of a comparison, side by side where that gains."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

from ..backends import build_engine
from ..backends.processes import side_by_side
from ..data import ReadOptions, load_dataset
from ..data.table import READ_KEYWORDS
from ..inference import comparison
from ..inference.replicates import MOST_ROWS_FORKED, Replicator
from ..inference.resampling import written_out
from ..inference.saved_q import restore_q
from ..runtime.data.dataset import Dataset
from ..runtime.errors import OptionError, SymemError
from ..runtime.search.options import SearchOptions
from .fit import Fit
from .model import Model
from .partitioned import opened
from .raised_warnings import quietly
from .result_file import Result
from .selection_table import Record, label_of

_CRITERIA = ("loglik", "n_params", "aic", "bic", "bic_units", "adjusted_bic")
_REPORTED = ("objective", *_CRITERIA, "n_rows", "n_units", "converged", "warnings")


@dataclass
class Entry:
    """One model at one size."""

    model: Model
    options: dict[str, Any]  # of `Model.fit`
    record: Record
    fit: Fit | None = None
    candidate: comparison.Candidate | None = None
    refusals: list[SymemError] = field(default_factory=list)

    def reading(self) -> dict[str, Any]:
        options = self.options
        read = ReadOptions.of({name: options.get(name) for name in READ_KEYWORDS})
        return {"settings": options["set"], "bind": options["bind"], "weights": options.get("weights"), "read": read}

    def tuning(self) -> dict[str, Any]:
        given = {key: self.options.get(key) for key in ("threads", "nodes")}
        return given | {"backend": self.options.get("backend", "auto"), "fixes": self.model._fixes(self.options["fix"])}

    def refuse(self, refusal: SymemError) -> None:
        self.record["error"] = str(refusal)
        self.refusals.append(refusal)


@dataclass(frozen=True)
class _Fitted:
    """What comes back from another process."""

    result: Result
    measures: Record
    rows: tuple[int, ...]  # a digest of those that were fitted
    sample: Dataset | None  # of a table in partitions


def fit_entries(
    entries: list[Entry],
    data: Any,
    partitioned: bool,
    folds: int | None,
    simulates: bool,
    search: SearchOptions,
    tell: Callable[[str], None],
) -> None:
    """Fill in each entry's fit or refusal, in order. The data are read here, as a reader may not survive a fork."""
    ready: list[tuple[Entry, Any]] = []
    for entry in entries:
        entry.record |= dict.fromkeys((*_CRITERIA, "icl", "entropy", "relative_entropy"))
        try:
            own = data if partitioned else load_dataset(entry.model._checked.schema, data, **entry.reading())
        except SymemError as refusal:
            entry.refuse(refusal)
            continue
        if simulates and not partitioned:
            written_out(own)
        ready.append((entry, own))

    def task(number: int, threads: int) -> _Fitted | SymemError:
        return _fitted(*ready[number], folds, search, threads)

    fork = not partitioned and all(own.sizes[own.schema.rows] <= MOST_ROWS_FORKED for _, own in ready)
    # One model's sizes share their derivation, so the first is fitted before the processes part.
    lead, kept = len({id(entry.model) for entry in entries}) == 1, []
    with closing(side_by_side(task, len(ready), entries[0].options.get("threads"), fork, lead)) as outcomes:
        for entry, own in ready:
            tell(f"fitting {'and cross-validating ' * bool(folds)}{label_of(entry.record)}")
            if isinstance(found := next(outcomes), SymemError):
                entry.refuse(found)
                continue
            entry.record |= {key: found.result[key] for key in _REPORTED} | found.measures
            entry.fit, checked = Fit(found.result, entry.model), entry.model._checked
            engine_on = partial(build_engine, checked, **entry.tuning())
            entry.candidate = comparison.Candidate(
                checked, engine_on, found.sample or own, entry.fit.params, found.result["loglik"]
            )
            kept.append((label_of(entry.record), found.rows))
            if entry.options.get("drop_incomplete"):
                _require_same_rows(kept)


def _fitted(entry: Entry, data: Any, folds: int | None, search: SearchOptions, threads: int) -> _Fitted | SymemError:
    options, checked = entry.options, entry.model._checked
    try:
        with quietly():
            fit = entry.model.fit(data, **(options | {"threads": threads} if isinstance(data, Dataset) else options))
    except SymemError as refusal:
        return refusal
    if any(warning["code"] == "interrupted" for warning in fit.warnings):
        raise KeyboardInterrupt
    tuning: dict[str, Any] = entry.tuning() | {"threads": threads}
    where = {"scheduler": options.get("scheduler")}
    with opened(checked, data, entry.reading(), tuning, stream=options.get("stream", False), **where) as (engine, _):
        restore_q(engine, engine.layout.check_init(fit.params), fit._result)
        entropy, relative = comparison.entropies(engine, fit.params)
        measures = {"icl": fit._result["bic"] + 2 * entropy, "entropy": entropy, "relative_entropy": relative}
        if folds:
            table = Replicator(engine, partial(build_engine, checked, **tuning))
            measures["held_out_loglik"] = comparison.held_out_loglik(table, folds, search, threads)
        sample = None if isinstance(data, Dataset) else engine.data
        return _Fitted(fit._result, measures, comparison.rows_digest(engine), sample)


def _require_same_rows(kept: list[tuple[str, tuple[int, ...]]]) -> None:
    """A model that is fitted to fewer rows has a higher likelihood for that reason alone."""
    for (one, a), (other, b) in pairwise(kept):
        if a != b:
            raise OptionError(
                f"--drop-incomplete leaves different rows for {one} and for {other}, so they cannot be compared. "
                "Remove from the data every row that has a gap in an input of any of the models"
            )
