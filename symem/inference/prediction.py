"""What a fit says about each row or group of a table, as columns in the user's order."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import product

import numpy as np

from ..runtime.data.cells import nearest_name_hint, some_names
from ..runtime.data.lists import Lists, list_cell, lists_in
from ..runtime.errors import ModelError, OptionError
from ..runtime.posteriors import items_of, likeliest
from ..runtime.schema import TABLE, Array, Arrays, Schema, Variable, is_sound
from ..simulation.evaluator import Evaluator
from .columns import ColumnNames, Columns, as_table
from .expectation import Expectations
from .filtering.filter import Filter, by_sd
from .filtering.plan import outcomes_of
from .group_posteriors import GroupPosteriors
from .imputation import fitted, imputed, imputed_sd
from .known_groups import KnownGroups
from .means import lacks_total
from .resampling import member_units
from .residuals import quantile_residuals, recorded_ranges
from .saved_latents import KnownLatents


def chosen_latents(schema: Schema, name: str | None) -> list[Variable]:
    """The one that is named, or else those of the rows and groups."""
    latents = {latent.name: latent for latent in schema.having("latent")}
    if name is None:
        return [latent for latent in latents.values() if schema.plate_of(latent) != TABLE]
    if not isinstance(name, str) or name not in latents:
        hint = nearest_name_hint(str(name), latents) or f" It has {some_names(list(latents)) or 'none'}."
        raise OptionError(f"--latent {name}: the model has no such latent.{hint}")
    return [latents[name]]


class Predictor:
    """One fit on one dataset. `groups` are the fit's saved posteriors, and `warn` is told what the user should know."""

    def __init__(
        self,
        latents: KnownLatents,
        theta: Arrays,
        groups: Mapping[str, GroupPosteriors],
        warn: Callable[[str], None],
    ) -> None:
        self._latents, model, engine = latents, latents.model, latents.engine
        self._model, self._engine, self._theta, self._groups, self._warn = model, engine, theta, groups, warn
        self._data, self._schema = engine.data, engine.data.schema
        self._names, self.lacks_outcome = ColumnNames(engine.data), bool(engine.data.absent)
        self._units = member_units(engine.data)
        logliks = engine.unit_logliks(theta)[0]
        self._possible = is_sound(logliks)
        self.unit_logliks = np.where(self._possible, logliks, -np.inf)
        if not self._possible.all():
            warn(
                f"the fit gives no probability to {np.count_nonzero(~self._possible)} of the {len(logliks)} units, "
                f"which have no predictions: {engine.explain_unsound(theta)}"
            )

    def paths(self) -> Arrays:
        """Each chain's states as [row, *further axes], with -1 where the data are impossible."""
        rows = self._schema.rows
        found = {name: np.where(self._possible[self._units[rows]], path, -1) for name, path in self._paths.items()}
        return {name: self.in_given_order(path) for name, path in found.items()}

    def table(self, latents: list[Variable], by_row: bool, filtered: bool = False, residuals: bool = False) -> Arrays:
        """A line for each member of the largest plate that lies in all these latents'. What a group has is repeated."""
        schema = self._schema
        owners = [schema.plate_of(latent) for latent in latents]
        inside = (plate for plate in schema.plates[::-1] if all(schema.route(plate, o) is not None for o in owners))
        plate = schema.rows if by_row or filtered or residuals or not latents else next(inside)
        order = np.argsort(self._data.members[plate])
        columns = [*self._columns(latents, plate), *(self._filtered(latents) if filtered else ())]
        for name, parts in self.residuals().items() if residuals else ():
            for at, column in self._names.cells(schema.variables[name], own_name=True):
                columns += [(f"{column}_{key}", parts[key][at]) for key in ("fitted", "residual")]
        return as_table((name, column[order]) for name, column in columns)

    def _columns(self, latents: list[Variable], plate: str) -> Columns:
        schema, data = self._schema, self._data
        if plate == schema.rows:
            yield "row", data.members[plate] + 1
        for dim in (dim for dim in schema.groups if schema.route(plate, dim) is not None):
            yield from ((name, self._names.labels(dim)[members]) for name, members in self._routes(plate, dim).items())
        for latent in latents:
            routes = self._routes(plate, schema.plate_of(latent))
            for (factor, members), (name, column) in product(routes.items(), self._posterior(latent)):
                yield f"{factor}_{name}" if len(routes) > 1 else name, column[members]
        if not schema.is_one_unit:
            is_unit = plate == schema.plates[-1] and (plate != schema.rows or not schema.sequential)
            unit = self._names.sources(schema.nesting[-1])[0] if schema.nesting else "sequence"
            name = "loglik_bound" if self._engine.outline.objective == "elbo" else "loglik"
            yield name if is_unit else f"{unit}_{name}", self.unit_logliks[self._units[plate]]
        for variable in schema.having("observed"):
            if variable.name in data.seen and plate == schema.rows:
                yield from self._filled(variable)

    def _routes(self, inner: str, plate: str) -> Arrays:
        """By the column of each factor that leads to a plate, the group there of each member of an inner one."""
        schema, data = self._schema, self._data
        factors = [factor for factor in map(schema.variables.__getitem__, schema.factors) if factor.of == plate]
        if plate in (inner, TABLE):
            return {self._names.sources(factors[0].name)[0] if factors else "": data.lying_in(inner, plate)}
        return {
            self._names.sources(factor.name)[0]: data.arrays[factor.name][data.lying_in(inner, factor.dims[0])]
            for factor in factors
            if schema.route(inner, factor.dims[0]) is not None
        }

    def _pick(self, latent: Variable) -> Columns:
        """For a latent that picks from its row's list: the likeliest item, its probability, and those of all."""
        chances = lists_in(self._marginals[latent.name], "probability")[0]
        values = self._paths[latent.name] if latent.name in self._paths else likeliest(self._data, latent, chances)
        is_chosen = items_of(self._data, latent, chances) == np.repeat(values, chances.lengths)
        tops = chances.across_items(np.add, chances.flat() * is_chosen)
        yield latent.name, self._names.levels(self._blanked(values, latent), str(latent.of))
        yield f"{latent.name}_prob", self._blanked(tops, latent)
        cells = np.array([list_cell(row.tolist()) for row in chances.split()], dtype=object)
        yield f"{latent.name}_probs", np.where(self._possible[self._units[self._schema.rows]], cells, np.array(None))

    def _posterior(self, latent: Variable) -> Columns:
        if self._schema.list_of(latent):
            yield from self._pick(latent)
            return
        found = {key: self._blanked(value[0], latent) for key, value in self._marginals[latent.name].items()}
        for at, name in self._names.entries(latent):
            if latent.of is None:
                yield from ((f"{name}_{key}", found[key][at]) for key in ("mean", "sd"))
                continue
            chances = np.moveaxis(found["probability"], 0, -2)[at]
            best = self._paths[latent.name][at] if latent.name in self._paths else chances.argmax(axis=0)
            yield name, self._names.levels(self._blanked(best, latent), latent.of)
            yield from zip((f"{name}_prob_{label}" for label in self._names.labels(latent.of)), chances, strict=True)

    def _filtered(self, latents: list[Variable]) -> Columns:
        try:
            source = Filter(self._model, self._engine, self._theta, {}, self._warn)
        except ModelError as error:
            raise OptionError(f"--filtered: this model cannot be filtered, as {_cause(error)}") from None
        found = source.read(lambda block: block.given(source.plan.outcomes).marginals(), scales=by_sd)
        if not found:
            raise OptionError("--filtered: no latent links rows, so each posterior is already given its own row alone")
        possible = self._possible[self._units[self._schema.rows]]
        found = {key: np.where(possible, np.moveaxis(value, 0, -1), np.nan) for key, value in found.items()}
        yield from self._names.marginals(latents, found, "_filtered")

    def residuals(self) -> dict[str, Arrays]:
        """For each observation that is a number, its "fitted", "residual" and "observed" values, laid out as stored."""
        if not outcomes_of(self._model):
            raise OptionError(
                "--residuals: the model has only `known` conditions, and no observation to have residuals"
            )
        if unordered := [name for name, draw in outcomes_of(self._model).items() if draw.var.domain == "level"]:
            cause = f"the levels of {some_names(unordered)} have no order, so there are no residuals for them"
            if len(unordered) == len(outcomes_of(self._model)):
                raise OptionError(f"--residuals: {cause}")
            self._warn(cause)
        try:
            scores, refusals = quantile_residuals(self._model, self._engine, self._theta, self._warn)
        except ModelError as error:
            scores, refusals = {}, {}
            self._warn(f"this model has fitted values but no residuals, as {_cause(error)}")
        found, evaluator = {}, Evaluator.of(self._data, self._theta)
        for name, draw in outcomes_of(self._model).items():
            if draw.var.domain == "level":
                continue
            low, high = recorded_ranges(evaluator, draw)
            means, cause = self._cells(name, fitted)
            if cause:
                self._warn(f"'{name}' has no fitted values: {cause}")
            if name in refusals:
                self._warn(f"'{name}' has no residuals: {refusals[name].splitlines()[0]}")
            residual, observed = scores.get(name, np.full(low.shape, np.nan)), np.where(low == high, low, np.nan)
            residual = self._blanked(np.moveaxis(residual, 0, -1), self._schema.variables[name])
            means = np.where((self._data.seen.get(name, 1) > 0) | (not lacks_total(draw)), means, np.nan)
            found[name] = {"fitted": means, "residual": residual, "observed": np.moveaxis(observed, 0, -1)}
        return found

    def in_given_order(self, cells: Array) -> Array:
        """An array with the rows last, as [row in the order of the input, *axes]."""
        return np.moveaxis(cells, -1, 0)[np.argsort(self._data.members[self._schema.rows])]

    def _filled(self, variable: Variable) -> Columns:
        name, seen = variable.name, self._data.seen[variable.name] == 1
        if name in self._marginals and variable.joint:  # the E-step completes a normal vector
            shift, sd = (self._blanked(self._marginals[name][key][0], variable) for key in ("mean", "sd"))
            guesses, cause = self._data.arrays[name] + shift, ""
        else:
            guesses, cause = self._cells(name, imputed)
            sd = guesses if variable.of else self._cells(name, imputed_sd)[0]
        cells = np.where(seen, self._data.arrays[name], guesses)
        if count := np.count_nonzero(np.isnan(cells) & self._possible[self._units[variable.dims[0]]]):
            cause = cause or "the model gives them no finite mean"
            self._warn(f"{count} missing cells of '{name}' are left empty: {cause}")
        for at, column in self._names.cells(variable):
            yield f"{column}_imputed", self._names.levels(cells[at], variable.of) if variable.of else cells[at]
            if not variable.of:
                yield f"{column}_imputed_sd", np.where(seen, 0.0, sd)[at]

    def _cells(self, name: str, find: Callable[[Expectations, Arrays, str], Array]) -> tuple[Array, str]:
        """A value for each cell of an observation, or NaN; and the cause if the model has no way to them."""
        variable = self._schema.variables[name]
        try:
            cells = self._known.cells(name, self._latents.expectations(), find)
        except ModelError as error:
            shape = [self._data.sizes[dim] for dim in (*variable.dims[1:], variable.dims[0])]
            return np.full(shape, np.nan), _cause(error)
        return self._blanked(np.where(np.isfinite(cells), cells, np.nan), variable), ""

    @cached_property
    def _known(self) -> KnownGroups:
        return KnownGroups(self._model, self._engine, self._theta, self._groups)

    @cached_property
    def _marginals(self) -> dict[str, Arrays]:
        """As `Engine.marginals`, with what the fit knows of the groups."""
        return self._latents.marginals(self._known.marginals(self._engine.marginals(self._theta)))

    @cached_property
    def _paths(self) -> Arrays:
        paths, known = self._engine.best_paths(self._theta) if self._engine.outline.chains else {}, self._known.rows
        for name in paths if known.any() else ():  # no observation shapes their paths
            chances, latent = self._marginals[name]["probability"][0], self._schema.variables[name]
            best = likeliest(self._data, latent, chances) if isinstance(chances, Lists) else chances.argmax(axis=0)
            paths[name] = np.where(known, best, paths[name])
        return paths

    def _blanked(self, values: Array, variable: Variable) -> Array:
        return np.where(self._possible[self._units[self._schema.plate_of(variable)]], values, np.nan)


def _cause(error: ModelError) -> str:
    return str(error).splitlines()[0]
