"""A fit, and a fit beside its data, as the charts ask about them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import S

from ...inference.means import mean_of
from ...model.checked import CheckedModel
from ...runtime.data.dataset import Dataset
from ...runtime.data.lists import lists_in
from ...runtime.engine import Engine
from ...runtime.posteriors import by_value, likeliest
from ...runtime.schema import TABLE, Array, Arrays, Variable
from ...simulation.evaluator import At, Evaluator, as_declared
from ..structure import class_latent, draw_of

_MOST_LISTED_LEVELS = 32


@dataclass(frozen=True)
class Estimates:
    """`result` is as in the result file."""

    model: CheckedModel
    result: Mapping[str, Any]

    def value(self, name: str) -> Array:
        return np.array(self.result["params"][name], dtype=float)

    def interval(self, name: str) -> Array | None:
        """[lower and upper, *the parameter's axes], with NaN where there is none."""
        found = self.result.get("intervals")
        return np.array([found[side][name] for side in ("lower", "upper")], dtype=float) if found else None

    def labels(self, dim: str) -> list[str]:
        return list(self.result["levels"].get(dim) or map(str, range(self.result["dims"][dim])))


@dataclass(frozen=True)
class Column:
    """One entry of a variable, on every member of its plate. A missing cell is NaN."""

    variable: Variable
    at: tuple[int, ...]
    label: str
    values: Array


class Fitted:
    """The estimates on a dataset, in whose order the rows and groups stay. `engine_on` puts the model on other data."""

    def __init__(
        self, model: CheckedModel, engine: Engine, theta: Arrays, engine_on: Callable[[Dataset], Engine]
    ) -> None:
        self.model, self.engine, self.theta, self.engine_on = model, engine, theta, engine_on
        self.data, self.schema = engine.data, model.schema
        classes = class_latent(self.schema)
        self.classes = classes if classes and self.has_few_values(classes) else None

    @cached_property
    def marginals(self) -> dict[str, Arrays]:
        """For each latent, "probability" [state, *further axes, plate], or "mean" and "sd" [*further axes, plate]."""
        found = self.engine.marginals(self.theta)
        found = {name: {key: value[0] for key, value in parts.items()} for name, parts in found.items()}
        for latent in (v for v in self.schema.having("latent") if v.among and self.has_few_values(v)):
            found[latent.name] = {"probability": by_value(self.data, latent, found[latent.name]["probability"])}
        return found

    def has_few_values(self, latent: Variable) -> bool:
        """Whether each value can be charted. The places in a list are no values, and its levels may be very many."""
        is_short = latent.among is not None and self.data.sizes[str(latent.of)] <= _MOST_LISTED_LEVELS
        return is_short or not self.schema.list_of(latent)

    @property
    def flat_values(self) -> Arrays:
        """The posterior mean of each flat latent, laid out as a parameter is. It has no law to be drawn from."""
        return {v.name: self.evaluator.arrays[v.name][None] for v in self.schema.having("latent") if v.family == "Flat"}

    def labels(self, dim: str) -> list[str]:
        levels = self.data.levels.get(dim)
        return [levels[at] if levels else str(at) for at in self.data.members.get(dim, range(self.data.sizes[dim]))]

    def state_names(self, latent: Variable) -> list[str]:
        count = len(self.marginals[latent.name]["probability"])
        return [f"{latent.name} = {level}" for level in self.data.levels.get(str(latent.of)) or range(count)]

    def entry_name(self, variable: Variable, at: tuple[int, ...]) -> str:
        levels = [self.labels(dim)[n] for dim, n in zip(variable.dims[1:], at, strict=True)]
        return f"{variable.name}[{', '.join(levels)}]" if at else variable.name

    def columns(self, variables: list[Variable]) -> list[Column]:
        found = []
        for variable in (variable for variable in variables if not self.schema.is_list(variable)):
            cells = np.where(self.data.seen.get(variable.name, 1), self.data.arrays[variable.name], np.nan)
            places, sources = list(np.ndindex(cells.shape[:-1])), self.data.columns.get(variable.name, [])
            for n, at in enumerate(places):
                label = sources[n] if len(sources) == len(places) else self.entry_name(variable, at)
                found.append(Column(variable, at, label, cells[at]))
        return [column for column in found if not np.isnan(column.values).all()]

    def on_rows(self, values: Array, plate: str) -> Array:
        """Values along a plate, repeated for its rows."""
        return values[..., self.data.lying_in(self.schema.rows, plate)]

    @cached_property
    def row_classes(self) -> Array | None:
        """Each row's most probable class."""
        if self.classes is None:
            return None
        return self.on_rows(self.marginals[self.classes.name]["probability"].argmax(axis=0), self.classes.dims[0])

    @cached_property
    def evaluator(self) -> Evaluator:
        evaluator = Evaluator.of(self.data, self.theta)
        for latent in self.schema.having("latent"):
            found = self.marginals[latent.name]
            if not self.has_few_values(latent):
                evaluator.arrays[latent.name] = likeliest(self.data, latent, lists_in(found, "probability"))
                continue
            guess = found["probability"].argmax(axis=0) if latent.of else found["mean"]
            shared = self.schema.plate_of(latent) == TABLE
            evaluator.arrays[latent.name] = guess[..., 0] if shared else as_declared(self.data, latent.name, guess)
        return evaluator

    def has_mean(self, variable: Variable) -> bool:
        """Whether its mean is a formula, given all that it depends on."""
        draw = draw_of(self.model, variable.name)
        simple = all((not b.family or b.family.built_in) and b.name != "Multinomial" for b in draw.branches)
        return simple and not draw.truncation and variable.domain != "level"

    @np.errstate(all="ignore")
    def mean(self, column: Column, rows: Array, given: Mapping[str, Any] | None = None) -> Array:
        """On these rows, with each latent at its posterior mean or mode, but for the variables that are `given`."""
        draw, evaluator = draw_of(self.model, column.variable.name), self.evaluator
        changed = {name: np.broadcast_to(value, evaluator.arrays[name].shape) for name, value in (given or {}).items()}
        evaluator = replace(evaluator, arrays=evaluator.arrays | changed)
        at = At(dict(zip(draw.target.positions, (rows, *column.at), strict=True)), 1)
        guards = [np.broadcast_to(evaluator.value(S(branch.guard), at), rows.shape) != 0 for branch in draw.branches]
        return np.select(guards, [evaluator.value(mean_of(draw, branch, {}), at) for branch in draw.branches])


def some_of(shown: int, count: int, things: str) -> str:
    """A sentence for a caption, if a chart leaves some out."""
    return f" Only {shown:,} of the {count:,} {things} are shown." if shown < count else ""
