"""What a fit may be asked to do after its search: order its components, and measure its uncertainty."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..cache import AnyModel, checked
from ..runtime.errors import OptionError
from ..runtime.search.options import SearchOptions, require_whole
from .result_file import Result
from .uncertainty import Covariance, absent_of

if TYPE_CHECKING:
    from ..inference.resampling import EngineMaker
    from ..inference.sandwich import Sandwich
    from ..runtime.engine import Engine
    from ..runtime.search.multistart import Relabel

_ON_A_BOUND = [
    (
        "stderr_of_bound",
        "the estimates maximise a lower bound, which can bias them by more than these standard errors show. "
        "With --bootstrap, intervals that lie to one side of the estimates reveal that",
    )
]


@dataclass(frozen=True)
class Finishing:
    """Made before the search, so that a bad option is refused without the wait."""

    model: AnyModel
    engine: Engine
    order_by: str | None
    stderr: bool
    bootstrap: int | None
    sandwich: Sandwich | None = None  # for robust or clustered errors
    threads: int | None = None
    first_step: Covariance | None = None  # of the held estimates, in a two-step fit

    def __post_init__(self) -> None:
        require_whole("bootstrap", self.bootstrap, least=2, most=1_000_000)
        if self.stderr not in (True, False):
            raise OptionError(f"stderr must be True or False, not {self.stderr!r}")
        if self.first_step and self.bootstrap:
            raise OptionError(
                "--bootstrap would not repeat the first step, so its errors would be too small. Use --stderr"
            )
        if self.order_by is not None:
            from ..inference.ordering import component_dim

            component_dim(self.model.schema, self.order_by)
        if self.stderr or self.bootstrap:
            from ..inference.uncertainty import require_feasible

            require_feasible(self.engine, bool(self.bootstrap))

    def relabel(self, options: SearchOptions) -> Relabel:
        """What the search does with its winner. The parameters in `init` keep their labels, but for `order_by`."""
        from ..inference.ordering import relabelled

        return partial(relabelled, self.model, self.engine, order_by=self.order_by, started=tuple(options.init or ()))

    def uncertainty(self, result: Result, engine_on: EngineMaker, options: SearchOptions) -> Result:
        """The keys that change in a finished result. Ctrl-C gives up the standard errors, but keeps the fit."""
        if not (self.stderr or self.bootstrap) or any(w["code"] == "interrupted" for w in result["warnings"]):
            return {}
        from ..inference.coordinates import HeldLayout
        from ..inference.information import inverse_information
        from ..inference.two_step import with_first_step
        from ..inference.uncertainty import from_bootstrap, from_information

        model = checked(self.model)
        params, engine = {name: np.array(v, dtype=float) for name, v in result["params"].items()}, copy(self.engine)
        layout = engine.layout = HeldLayout(engine.layout, {name: absent_of(result, name) for name in params}, params)
        flat = layout.flatten({name: value[None] for name, value in params.items()})[0]
        try:
            if self.bootstrap:
                found = from_bootstrap(model, engine, engine_on, flat, self.bootstrap, options, self.threads)
            elif first := self.first_step:
                second = inverse_information(engine, flat)
                engine, both = with_first_step(engine, flat, second, first.labels, first.matrix)
                found = from_information(model, engine, flat, both)
            elif sandwich := self.sandwich:
                robust = sandwich.applied(engine, flat, inverse_information(engine, flat))
                found = from_information(model, engine, flat, robust)
                method = "clustered" if sandwich.column else "robust"
                found = replace(found, method=method, warnings=[*found.warnings, *sandwich.notes()])
            else:
                found = from_information(model, engine, flat)
            keys, notes = (
                found.as_result(engine.layout),
                found.warnings + _ON_A_BOUND * (result.get("objective") == "elbo"),
            )
            if self.sandwich and self.sandwich.column:
                keys["intervals"] |= {"cluster": self.sandwich.column, "clusters": self.sandwich.count}
        except KeyboardInterrupt:
            keys, notes = {}, [("interrupted", "the standard errors were interrupted, but the fit is whole")]
        return keys | {"warnings": [*result["warnings"], *({"code": code, "message": text} for code, text in notes)]}
