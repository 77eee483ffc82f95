"""The earlier fit whose estimates a two-step fit holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..inference.coordinates import HeldLayout, count_free
from ..runtime.data.cells import some_names
from ..runtime.data.dataset import Dataset
from ..runtime.errors import OptionError
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Schema
from .arguments import fix_statements
from .fit import Fit
from .uncertainty import Covariance


class FirstStep:
    """`held` names the parameters that the two models share."""

    def __init__(self, fit: Any, schema: Schema) -> None:
        if not isinstance(fit, Fit):
            raise OptionError(
                f"first_step must be a Fit, as symem.load_fit gives, and cannot be a {type(fit).__name__}"
            )
        self._fit, self._schema, self._earlier = fit, schema, fit.model._checked.schema
        params = [param.name for param in schema.having("param")]
        self.held = [name for name in params if name in fit.params]
        if not self.held:
            raise OptionError(
                "--first-step holds the parameters that have the same name in both models, and there are none: that "
                f"fit has {some_names(list(fit.params))}"
            )
        if self.held == params:
            raise OptionError("--first-step holds every parameter of this model, so there is nothing left to fit")

    def settings(self, given: Mapping[str, float]) -> dict[str, float]:
        """Those given, with the first fit's behind them."""
        names = {*self._schema.dims, *(const.name for const in self._schema.having("const"))}
        settings = {name: value for name, value in self._fit._result["set"].items() if name in names} | dict(given)
        for name in self.held:
            dims, shape = self._schema.variables[name].dims, self._fit.params[name].shape
            if len(dims) != len(shape):
                raise OptionError(f"--first-step: {name} has {len(shape)} axes in that fit, but {len(dims)} here")
            for dim, size in zip(dims, shape, strict=True):
                if (here := settings.get(dim, self._schema.dims[dim].size)) not in (None, size):
                    raise OptionError(f"--first-step: that fit has {name} for {dim} = {size}, but here it is {here:g}")
        return settings

    def bindings(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """Likewise, for the variables that are declared alike in both models."""
        declared = (
            {(v.name, v.role, v.dims) for v in s.having("input", "observed")} for s in (self._schema, self._earlier)
        )
        alike = {name for name, _, _ in set.intersection(*declared)}
        saved = {name: columns for name, columns in self._fit._result["bind"].items() if name in alike and columns}
        return saved | dict(given or {})

    def fixes(self, given: list[str]) -> list[str]:
        for statement in given:
            if (name := statement.split("=")[0].split("[")[0].strip()) in self.held:
                raise OptionError(f"--fix {statement}: --first-step already holds {name}")
        return [*fix_statements({name: self._fit.params[name] for name in self.held}), *given]

    def require_match(self, data: Dataset) -> None:
        """The held entries must stand for the same levels in these data, and agree with the model's own fixes."""
        layout = Layout(data)
        for name in self.held:
            for before, now in zip(self._earlier.variables[name].dims, layout.dims[name], strict=False):
                saved, levels = self._fit.levels.get(before), data.levels.get(now)
                if saved != levels:
                    raise OptionError(
                        f"--first-step: that fit has {name} for {some_names(saved or []) or 'numbered levels'} along "
                        f"{before}, but these data have {some_names(levels or []) or 'numbered levels'}"
                    )
            if np.any(layout.fixed[name] & (layout.fixed_values[name] != self._fit.params[name])):
                raise OptionError(f"--first-step: this model fixes {name} at other values than that fit has")

    def as_saved(self, data: Dataset) -> dict[str, Any]:
        """The names held, and how many parameters they hold: the first fit's, less those that this model lacks."""
        layout = Layout(data)
        lacking = len(self.held) < len(self._fit.params)
        others = {name: np.array(name not in self.held) for name in layout.shapes}
        free = count_free(HeldLayout(layout, others, {name: v[0] for name, v in layout.default(1).items()}))
        return {"held": self.held, "n_params": min(free, self._fit.n_params) if lacking else self._fit.n_params}

    def covariance(self) -> Covariance:
        fit = self._fit
        if fit.covariance is None:
            cause = "has too many entries to save its covariance" if fit.stderr else "has none. Fit it with --stderr"
            raise OptionError(f"the standard errors must allow for those of --first-step, but that fit {cause}")
        if any(warning["code"] == "not_identifiable" for warning in fit.warnings):
            raise OptionError("the standard errors cannot allow for --first-step, as that fit is not identifiable")
        return fit.covariance
