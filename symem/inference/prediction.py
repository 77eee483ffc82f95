"""What a fit says about each row or group of a table, as columns in the user's order."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import product

import numpy as np

from ..runtime.data.cells import nearest_name_hint, some_names
from ..runtime.data.lists import Lists, list_cell, lists_in
from ..runtime.errors import ModelError, OptionError
from ..runtime.posteriors import items_of, likeliest
from ..runtime.schema import TABLE, Array, Arrays, Schema, Variable, is_sound
from .expectation import Expectations
from .group_posteriors import GroupPosteriors
from .imputation import imputed
from .known_groups import KnownGroups
from .resampling import member_units
from .saved_latents import KnownLatents

Columns = Iterator[tuple[str, Array]]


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
        return {name: np.moveaxis(path, -1, 0)[np.argsort(self._data.members[rows])] for name, path in found.items()}

    def table(self, latents: list[Variable], by_row: bool) -> Arrays:
        """A line for each member of the largest plate that lies in all these latents'. What a group has is repeated."""
        schema, table = self._schema, {}
        owners = [schema.plate_of(latent) for latent in latents]
        inside = (plate for plate in schema.plates[::-1] if all(schema.route(plate, o) is not None for o in owners))
        plate = schema.rows if by_row or not latents else next(inside)
        order = np.argsort(self._data.members[plate])
        for name, column in self._columns(latents, plate):
            while name in table:
                name += "_"
            table[name] = column[order]
        return table

    def _columns(self, latents: list[Variable], plate: str) -> Columns:
        schema, data = self._schema, self._data
        if plate == schema.rows:
            yield "row", data.members[plate] + 1
        for dim in (dim for dim in schema.groups if schema.route(plate, dim) is not None):
            yield from ((name, self._labels(dim)[members]) for name, members in self._routes(plate, dim).items())
        for latent in latents:
            routes = self._routes(plate, schema.plate_of(latent))
            for (factor, members), (name, column) in product(routes.items(), self._posterior(latent)):
                yield f"{factor}_{name}" if len(routes) > 1 else name, column[members]
        if not schema.is_one_unit:
            is_unit = plate == schema.plates[-1] and (plate != schema.rows or not schema.sequential)
            unit = self._sources(schema.nesting[-1])[0] if schema.nesting else "sequence"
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
            return {self._sources(factors[0].name)[0] if factors else "": data.lying_in(inner, plate)}
        return {
            self._sources(factor.name)[0]: data.arrays[factor.name][data.lying_in(inner, factor.dims[0])]
            for factor in factors
            if schema.route(inner, factor.dims[0]) is not None
        }

    def _pick(self, latent: Variable) -> Columns:
        """For a latent that picks from its row's list: the likeliest item, its probability, and those of all."""
        chances = lists_in(self._marginals[latent.name], "probability")[0]
        values = self._paths[latent.name] if latent.name in self._paths else likeliest(self._data, latent, chances)
        is_chosen = items_of(self._data, latent, chances) == np.repeat(values, chances.lengths)
        tops = chances.across_items(np.add, chances.flat() * is_chosen)
        yield latent.name, self._named(self._blanked(values, latent), str(latent.of))
        yield f"{latent.name}_prob", self._blanked(tops, latent)
        cells = np.array([list_cell(row.tolist()) for row in chances.split()], dtype=object)
        yield f"{latent.name}_probs", np.where(self._possible[self._units[self._schema.rows]], cells, np.array(None))

    def _posterior(self, latent: Variable) -> Columns:
        if self._schema.list_of(latent):
            yield from self._pick(latent)
            return
        found = {key: self._blanked(value[0], latent) for key, value in self._marginals[latent.name].items()}
        for at, name in self._entries(latent):
            if latent.of is None:
                yield from ((f"{name}_{key}", found[key][at]) for key in ("mean", "sd"))
                continue
            chances = np.moveaxis(found["probability"], 0, -2)[at]
            best = self._paths[latent.name][at] if latent.name in self._paths else chances.argmax(axis=0)
            yield name, self._named(self._blanked(best, latent), latent.of)
            yield from zip((f"{name}_prob_{label}" for label in self._labels(latent.of)), chances, strict=True)

    def _filled(self, variable: Variable) -> Columns:
        name, seen = variable.name, self._data.seen[variable.name] == 1
        try:
            guesses = self._blanked(self._guesses(name), variable)
        except ModelError as error:
            guesses, cause = np.full(seen.shape, np.nan), str(error).splitlines()[0]
        else:
            cause = "the model gives them no finite mean"
        cells = np.where(seen, self._data.arrays[name], np.where(np.isfinite(guesses), guesses, np.nan))
        if count := np.count_nonzero(np.isnan(cells) & self._possible[self._units[variable.dims[0]]]):
            self._warn(f"{count} missing cells of '{name}' are left empty: {cause}")
        entries, sources = list(self._entries(variable)), self._sources(name)
        for n, (at, entry) in enumerate(entries):
            column = self._named(cells[at], variable.of) if variable.of else cells[at]
            yield f"{sources[n] if len(sources) == len(entries) else entry}_imputed", column

    def _guesses(self, name: str) -> Array:
        if name in self._marginals and self._schema.variables[name].joint:  # the E-step completes a normal vector
            return np.asarray(self._data.arrays[name] + self._marginals[name]["mean"][0])
        return self._known.imputed(name, imputed(Expectations(self._model, self._engine), self._theta, name))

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

    def _entries(self, variable: Variable) -> Iterator[tuple[tuple[int, ...], str]]:
        labels = [self._labels(dim) for dim in variable.dims[self._schema.plate_of(variable) != TABLE :]]
        for at in np.ndindex(*map(len, labels)):
            yield at, "_".join([variable.name, *(str(names[n]) for names, n in zip(labels, at, strict=True))])

    def _sources(self, name: str) -> list[str]:
        return self._data.columns.get(name) or [name]

    def _labels(self, dim: str) -> Array:
        levels = self._data.levels.get(dim)
        return np.arange(self._data.sizes[dim]) if levels is None else np.array(levels, dtype=object)

    def _named(self, positions: Array, dim: str) -> Array:
        """The levels at these positions, with None for NaN."""
        gaps = np.isnan(positions)
        labels = self._labels(dim)[np.where(gaps, 0, positions).astype(np.intp)]
        return np.where(gaps, None, labels) if gaps.any() else labels  # type: ignore[call-overload]

    def _blanked(self, values: Array, variable: Variable) -> Array:
        return np.where(self._possible[self._units[self._schema.plate_of(variable)]], values, np.nan)
