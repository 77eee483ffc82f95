"""One fit from end to end: open the data, search, record the result, and measure its uncertainty."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..backends import build_engine
from ..backends.threads import one_blas_thread
from ..cache import AnyModel, checked, remembered
from ..data import load_dataset
from ..inference.criteria import criteria
from ..inference.lasting_latents import saved_latents
from ..inference.saved_q import loaded_q, saved_q
from ..runtime.engine import Engine
from ..runtime.errors import OptionError
from ..runtime.schema import Arrays
from ..runtime.search.multistart import Progress, search
from ..runtime.search.options import SearchOptions, require_whole
from ..runtime.search.outcome import Outcome, result_dict
from .arguments import matched_by_level, parsed_fixes, require_mapping
from .finishing import Finishing
from .first_step import FirstStep
from .partitioned import is_partitioned, opened
from .result_file import FORMAT, Estimate, Result
from .wald import wald_tests

_BACKENDS = ("auto", "numpy", "native")
_STDERR_KINDS = ("information", "robust")


@dataclass(frozen=True)
class FitRequest:
    """The options of `Model.fit`, checked before any data are read."""

    model: AnyModel
    options: SearchOptions
    reading: Mapping[str, Any]  # for `load_dataset`
    tuning: Mapping[str, Any]  # for `build_engine`
    finishing: Mapping[str, Any]  # for `Finishing`
    fix: list[str]
    identify: bool | None
    progress: Callable[[Progress], None] | None
    first_step: FirstStep | None = None
    stderr_kind: str | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        require_mapping("bind", self.reading["bind"], "{'x': 'waiting'}")
        if self.tuning["backend"] not in _BACKENDS:
            raise OptionError(f"backend must be one of {', '.join(_BACKENDS)}, not {self.tuning['backend']!r}")
        require_whole("threads", self.tuning["threads"], least=1, most=1024)
        require_whole("nodes", self.tuning["nodes"], least=1, most=200)
        if self.identify not in (None, True, False):
            raise OptionError(f"identify must be True, False or None, not {self.identify!r}")
        if self.progress is not None and not callable(self.progress):
            raise OptionError(f"progress must be a function, such as print, not {self.progress!r}")
        if self.stderr_kind not in (None, *_STDERR_KINDS):
            raise OptionError(f"stderr_kind must be {' or '.join(_STDERR_KINDS)}, not {self.stderr_kind!r}")
        if self.cluster is not None and not (isinstance(self.cluster, str) and self.cluster):
            raise OptionError("cluster must be the name of a column")
        if self.cluster and self.stderr_kind == "information":
            raise OptionError("--cluster gives robust standard errors, so it cannot go with --stderr-kind information")
        if (self.cluster or self.stderr_kind) and self.finishing["bootstrap"]:
            raise OptionError("--bootstrap gives standard errors of its own, so it takes no --stderr-kind or --cluster")
        if self._is_robust and self.first_step:
            raise OptionError("robust and clustered standard errors would not allow for the first step. Use --stderr")

    @property
    def _is_robust(self) -> bool:
        return bool(self.cluster) or self.stderr_kind == "robust"

    def _opening(self, data: Any, tuning: Mapping[str, Any], stream: bool, scheduler: Any) -> tuple[Any, Any]:
        """What `opened` gives; and if the data are in memory and have clusters, the dataset that holds those."""
        model, reading, whole = self.model, self.reading, None
        if self.cluster:
            from ..inference.sandwich import CLUSTER, with_clusters, without_clusters

            schema = with_clusters(model.schema)
            reading = {**reading, "bind": {**(reading["bind"] or {}), CLUSTER: [self.cluster]}}
            if is_partitioned(data, stream, scheduler):
                model = replace(checked(model), schema=schema)
            else:
                whole = load_dataset(schema, data, **reading)
                data = without_clusters(whole, model.schema)
        return opened(model, data, reading, tuning, stream=stream, scheduler=scheduler), whole

    def run(self, data: Any, stream: bool, scheduler: Any, save: Callable[[Result], None] | None) -> Result:
        """The result. `save` is given it at the end, and what there is of it at intervals before."""
        model, first = self.model, self.first_step
        tuning = {**self.tuning, "fixes": parsed_fixes(model, self.fix)}
        opening, clustered = self._opening(data, tuning, stream, scheduler)
        with opening as (engine, completed):
            options = replace(self.options, init=matched_by_level(self.options.init, engine.layout) or None)
            for estimate in [one for one in (self.options.init or {}).values() if isinstance(one, Estimate)][:1]:
                engine.q = loaded_q(estimate.q, engine)
            if first:
                first.require_match(engine.data)
            earlier = (
                first.covariance() if first and any(v for k, v in self.finishing.items() if k != "order_by") else None
            )
            finishing = Finishing(model, engine, **self.finishing, threads=self.tuning["threads"], first_step=earlier)
            if self._is_robust:
                from ..inference.sandwich import Sandwich

                parts = Sandwich.of(engine.on(clustered) if clustered else engine, self.cluster)
                finishing = replace(finishing, sandwich=parts)
            unreached = _soundness(model, engine)

            def saved(result: Result) -> Result:
                if save is not None:
                    save(result)
                return result

            def record(outcome: Outcome, identify: bool | None = False) -> Result:
                found = result_dict(outcome, engine) | criteria(model, engine, outcome, identify) | saved_q(outcome.q)
                found["warnings"] = [*unreached, *found["warnings"]]
                return saved(completed(self._as_saved(engine) | found))

            with one_blas_thread():
                outcome = search(engine, options, self.progress, record if save else None, finishing.relabel(options))
            _soundness(model, engine, outcome.params)
            result = record(outcome, self.identify)
            if groups := _saved_groups(model, engine, outcome.params):
                result = saved(result | {"groups": groups})
            if latents := saved_latents(engine, outcome.params):
                result = saved(result | latents)
            errors = finishing.uncertainty(result, partial(build_engine, model, **tuning), options)
            return saved(result | errors | wald_tests(model, result | errors)) if errors else result

    def _as_saved(self, engine: Engine) -> Result:
        """The keys of a result that say what was asked for."""
        weights, nodes = self.reading["weights"], self.tuning["nodes"]
        return {
            "format": FORMAT,
            "name": self.model.schema.name,
            "model": self.model.source.text,
            "set": self.reading["settings"],
            "fix": self.fix,
            "bind": {name: columns for name, columns in engine.data.columns.items() if name != "--cluster"},
            "weights": weights if isinstance(weights, str) else None,
            "read": self.reading["read"].as_saved(),
            "nodes": None if nodes is None else int(nodes),
            "backend": engine.backend,
        } | ({"first_step": self.first_step.as_saved(engine.data)} if self.first_step else {})


def _soundness(model: AnyModel, engine: Engine, estimates: Arrays | None = None) -> list[dict[str, str]]:
    """Refuse a likelihood that is no probability. With no estimates yet, also warn of parts that the data miss."""

    def has_checks() -> bool:
        from ..inference.soundness import has_checks

        return has_checks(checked(model))

    if not remembered(model, "has checks of soundness", has_checks):
        return []
    from ..inference.soundness import require_unit_mass, unreached_parts

    theta = engine.layout.default(1) if estimates is None else {name: v[None] for name, v in estimates.items()}
    require_unit_mass(checked(model), engine.data, theta, fitted=estimates is not None)
    return unreached_parts(checked(model), engine) if estimates is None else []


def _saved_groups(model: AnyModel, engine: Engine, estimates: Arrays) -> dict[str, Any]:
    if not model.schema.nesting:
        return {}
    from ..inference.group_posteriors import saved_groups

    return saved_groups(checked(model), engine, estimates)
