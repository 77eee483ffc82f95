"""A whole fit from arrays and ready-made programs, as a compiled fitter runs it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .data.binding import bind_arrays
from .data.dataset import Dataset
from .derived import derived_values
from .errors import DataError, OptionError
from .posteriors import latent_posteriors
from .program import Program
from .schema import Fix, Schema
from .search.multistart import search
from .search.options import SearchOptions
from .search.outcome import result_dict
from .variational.engine import engine_of


@dataclass(frozen=True)
class Fitter:
    """`complete` is for data with every cell filled. Each of `general` allows for gaps or labels in its variables."""

    schema: Schema
    settings: dict[str, float]
    fixes: tuple[Fix, ...]
    complete: Program
    general: tuple[tuple[Program, tuple[str, ...]], ...]

    def fit(
        self,
        data: Mapping[str, Any],
        settings: Mapping[str, Any] | None,
        weights: Any,
        labels: Mapping[str, Any] | None,
        nodes: int | None,
        options: SearchOptions,
        posterior: bool,
    ) -> dict[str, Any]:
        for name, value in (("data", data), ("set", settings or {}), ("labels", labels or {})):
            if not isinstance(value, Mapping):
                raise OptionError(f"{name} must be a dict by name, and cannot be a {type(value).__name__}")
        if isinstance(weights, str):
            if weights not in data:
                raise DataError(f"the data have no {weights!r} to take the weights from")
            weights = data[weights]
        settings, labels = {**self.settings, **(settings or {})}, labels or {}
        dataset = bind_arrays(self.schema, {**data, **labels}, settings=settings, weights=weights, labelled=labels)
        program, bound = self._with_masks(dataset) if dataset.seen else (self.complete, dataset)
        engine = engine_of(program, bound, self.fixes, nodes)
        outcome = search(engine, options)
        result = result_dict(outcome, engine) | {"params": outcome.params, "trace": outcome.trace}
        if derived := derived_values(engine, {name: value[None] for name, value in outcome.params.items()}):
            result["derived"] = {name: value[0] for name, value in derived.items()}
        if posterior:
            result["posterior"] = latent_posteriors(
                engine, {name: value[None] for name, value in outcome.params.items()}
            )
        return result

    def _with_masks(self, dataset: Dataset) -> tuple[Program, Dataset]:
        program, masked = min(self.general, key=lambda one: len(dataset.seen.keys() - set(one[1])))
        if beyond := dataset.seen.keys() - set(masked):
            raise DataError(
                f"this model has no exact E-step with missing cells in {', '.join(map(repr, sorted(beyond)))}"
            )
        arrays, seen = dict(dataset.arrays), dict(dataset.seen)
        for name in set(masked) - seen.keys():
            plate, *others = self.schema.variables[name].dims
            shape = tuple(dataset.sizes[dim] for dim in (*others, plate))
            seen[name] = np.full(shape, float(name in arrays))
            arrays.setdefault(name, np.zeros(shape, dtype=np.intp))
        return program, replace(dataset, arrays=arrays, seen=seen)
