"""Standard errors, covariances and confidence intervals, from the observed information or from a bootstrap."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..model.checked import CheckedModel
from ..runtime.derived import derived_values, with_nulls
from ..runtime.engine import Engine, over_parts
from ..runtime.errors import OptionError
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array
from ..runtime.search.degeneracy import listing
from ..runtime.search.options import SearchOptions
from .coordinates import boundary_entries, entry_names, own_entries, with_forced_entries
from .delta_method import delta_errors
from .information import Information, inverse_information
from .replicates import Replicator
from .resampling import EngineMaker, unit_weights, written_out

LEVEL = 0.95
MOST_ENTRIES = 5_000  # for the observed information
MOST_SAVED_ENTRIES = 1_000  # for the covariance matrix in a result
FEWEST_UNITS = 10  # that are worth resampling

Notes = list[tuple[str, str]]


@dataclass(frozen=True)
class Uncertainty:
    """Over the flat entries, with NaN where there is no answer. `covariance` is over `own_entries`, if they are few."""

    method: str
    stderr: Array
    covariance: Array | None
    lower: Array
    upper: Array
    warnings: Notes
    derived: dict[str, tuple[Array, Array, Array]]  # each one's error, and the ends of its interval

    def as_result(self, layout: Layout) -> dict[str, Any]:
        """The keys that a result gains, ready for JSON."""

        def shaped(flat: Array, part: int) -> dict[str, Any]:
            values = {name: value[0] for name, value in layout.unflatten(flat[None]).items()}
            values |= {name: parts[part] for name, parts in self.derived.items()}
            return {name: with_nulls(value) for name, value in values.items()}

        intervals = {
            "level": LEVEL,
            "method": self.method,
            "lower": shaped(self.lower, 1),
            "upper": shaped(self.upper, 2),
        }
        found = {"stderr": shaped(self.stderr, 0), "intervals": intervals}
        if self.covariance is not None:
            found["covariance"] = {
                "labels": entry_names(layout, own_entries(layout)),
                "matrix": with_nulls(self.covariance),
            }
        return found


def _must_simulate(engine: Engine) -> bool:
    """Whether the bootstrap is parametric: units are few, or the objective is a bound, whose bias it shows."""
    return engine.outline.objective == "elbo" or sum(over_parts(engine, _total_weight)) < FEWEST_UNITS


def _total_weight(engine: Engine) -> float:
    return float(unit_weights(engine.data).sum())


def require_feasible(engine: Engine, bootstrap: bool) -> None:
    """Refuse what could not be done after the fit."""
    if bootstrap and _must_simulate(engine):
        written_out(engine.data)
    if not bootstrap and (count := np.count_nonzero(own_entries(engine.layout))) > MOST_ENTRIES:
        raise OptionError(
            f"stderr: the observed information covers at most {MOST_ENTRIES:,} parameter entries, and this model has "
            f"{count:,}. Use --bootstrap 200, say."
        )


def from_information(model: CheckedModel, engine: Engine, flat: Array, found: Information | None = None) -> Uncertainty:
    """Wald intervals, each on a scale that keeps it inside its domain."""
    layout, found = engine.layout, found or inverse_information(engine, flat)
    absent = found.boundary | found.undetermined | found.rough
    stderr, own = np.where(absent, np.nan, np.sqrt(np.diag(found.covariance))), own_entries(layout)
    covariance = np.where(absent | absent[:, None], np.nan, found.covariance)[np.ix_(own, own)]
    lower, upper = (_moved(layout, flat, side * ndtri((1 + LEVEL) / 2) * stderr) for side in (-1, 1))
    saved = covariance if len(covariance) <= MOST_SAVED_ENTRIES else None
    derived, errors = {}, delta_errors(model, engine, flat, found)
    for name, (value,) in derived_values(engine, layout.unflatten(flat[None])).items():
        error = np.where(np.isnan(value), np.nan, errors[name])
        derived[name] = error, value - ndtri((1 + LEVEL) / 2) * error, value + ndtri((1 + LEVEL) / 2) * error
    return Uncertainty("information", stderr, saved, lower, upper, list(_notes(layout, found)), derived)


@np.errstate(all="ignore")
def _moved(layout: Layout, flat: Array, change: Array) -> Array:
    """Each entry, changed by this much to first order on its domain's scale."""
    limits = layout.by_domain(lambda domain, *arrays: domain.confidence_limit(*arrays), flat, change, layout.mask_of())
    return np.where(change == 0, flat, limits)


def _notes(layout: Layout, found: Information) -> Iterator[tuple[str, str]]:
    if not found.at_maximum:
        yield (
            "not_at_maximum",
            "the objective can still rise from these estimates, so their standard errors may be wrong",
        )
    causes = (
        (found.boundary, "on a boundary of the domain or of a prior. The other standard errors take that as known"),
        (found.undetermined, "not determined by these data"),
        (found.rough, "at a kink of the log-likelihood. --bootstrap does not need it to be smooth"),
    )
    for mask, cause in causes:
        if names := entry_names(layout, mask & own_entries(layout)):
            yield "no_stderr", f"there is no standard error for {listing(names)}: {cause}"


def from_bootstrap(
    model: CheckedModel,
    engine: Engine,
    engine_on: EngineMaker,
    flat: Array,
    count: int,
    options: SearchOptions,
    threads: int | None = None,
) -> Uncertainty:
    """Percentile intervals, from `count` fits that start at the estimate, so that components keep their labels."""
    layout, own = engine.layout, own_entries(engine.layout)
    simulated = _must_simulate(engine)
    method = "parametric bootstrap" if simulated else "bootstrap"
    draws = _unwrapped(engine, flat, _replicates(model, Replicator(engine, engine_on), flat, count, options, threads))
    found = _obstacles(engine, flat)
    notes = list(_notes(layout, found))
    if len(draws) < count:
        rest = "the standard errors come from the rest, and may be too small" if len(draws) > 1 else "too few are left"
        notes.append(("bootstrap_failed", f"{count - len(draws)} of the {count} bootstrap fits collapsed; {rest}"))
    if len(draws) < 2:
        draws = np.full((2, layout.size), np.nan)
    changes = np.where(found.boundary | found.undetermined, np.nan, draws - flat)
    lower, upper = np.quantile(np.where(np.isnan(changes), np.nan, draws), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    centred = (changes - changes.mean(axis=0))[:, own]
    covariance = centred.T @ centred / (len(draws) - 1) if own.sum() <= MOST_SAVED_ENTRIES else None
    derived, errors = {}, delta_errors(model, engine, flat, found) if len(found.covariance) else {}
    for name, values in derived_values(engine, layout.unflatten(draws)).items():
        values = np.where(np.isnan(errors.get(name, 0.0)), np.nan, values)
        derived[name] = values.std(axis=0, ddof=1), *np.quantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    return Uncertainty(method, changes.std(axis=0, ddof=1), covariance, lower, upper, notes, derived)


def _replicates(
    model: CheckedModel, table: Replicator, flat: Array, count: int, options: SearchOptions, threads: int | None
) -> Array:
    layout, seed = table.engine.layout, [options.seed or 0, 1]
    theta = layout.unflatten(flat[None])
    change = (
        partial(table.simulating, model, theta, seed)
        if _must_simulate(table.engine)
        else partial(table.resampling, seed)
    )
    # The fit's own limit on iterations may be 0, as when a saved estimate is only evaluated.
    near = SearchOptions({name: value[0] for name, value in theta.items()}, accelerate=options.accelerate)
    outcomes = filter(None, table.fits(change, count, near, threads))
    draws = [layout.flatten({name: value[None] for name, value in one.params.items()})[0] for one in outcomes]
    return np.reshape(draws, (len(draws), layout.size))


def _obstacles(engine: Engine, flat: Array) -> Information:
    """The entries that get no bootstrap error, as they are on a boundary or undetermined.

    Refits from the estimate would barely move them, which would look like great precision.
    """
    nothing = np.zeros(engine.layout.size, dtype=bool)
    if np.count_nonzero(own_entries(engine.layout)) <= MOST_ENTRIES:
        found = inverse_information(engine, flat)
        return replace(found, rough=nothing)
    boundary = with_forced_entries(engine.layout, flat, boundary_entries(engine, flat, 1.0))
    no_directions = np.empty((len(flat), 0))
    return Information(np.empty((0, 0)), boundary, nothing, nothing, True, no_directions, no_directions)


def _unwrapped(engine: Engine, flat: Array, draws: Array) -> Array:
    """An angle is reported in (-π, π], so its replicates are brought back to the estimate's side of the cut."""
    layout, turns = engine.layout, np.round((draws - flat) / (2 * np.pi))
    for at in np.flatnonzero(
        layout.mask_of(lambda d: d.is_unconstrained) & (np.abs(draws) <= np.pi).all(axis=0) & turns.any(axis=0)
    ):
        trials = flat + np.outer([0, 2 * np.pi], np.arange(layout.size) == at)
        here, turned = engine.evaluate(layout.unflatten(trials))[0]
        if np.isclose(here, turned, rtol=1e-12):
            draws[:, at] -= 2 * np.pi * turns[:, at]
    return draws
