"""A symem model as a scikit-learn estimator."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .api.arguments import Fixes, Init
from .api.files import PathLike
from .api.fit import Fit
from .api.model import Model, load
from .api.raised_warnings import SymemWarning, quietly
from .data import ReadOptions
from .runtime.errors import OptionError
from .runtime.schema import Array, Schema, Variable, is_sound

try:
    from sklearn.base import BaseEstimator, DensityMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import Tags
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("symem.sklearn needs scikit-learn 1.6 or later: pip install 'scikit-learn>=1.6'") from error

__all__ = ["Estimator"]


class _NotConverged(SymemWarning, ConvergenceWarning):
    """Either kind of filter catches it."""


class Estimator(DensityMixin, BaseEstimator):
    """Fits a model whose data are one observed matrix with independent rows. NaN is a missing cell.

    `model` is a `symem.Model` or the path of a model file. `latent` names the discrete latent that `predict` reports,
    where a row has several. The rest are the options of `Model.fit`, so a search over sizes is
    `GridSearchCV(estimator, {"set": [{"K": 2}, {"K": 3}]})`.

    After `fit`, `result_` is the `symem.Fit`, and `params_`, `n_iter_` and `converged_` are its attributes.
    """

    def __init__(
        self,
        model: Model | PathLike,
        *,
        latent: str | None = None,
        set: Mapping[str, Any] | None = None,
        fix: Fixes | None = None,
        init: Init | None = None,
        starts: int | None = None,
        seed: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        param_tol: float | None = None,
        accelerate: str | None = None,
        backend: str = "auto",
        threads: int | None = None,
        nodes: int | None = None,
        order_by: str | None = None,
        identify: bool | None = None,
    ) -> None:
        self.model = model
        self.latent = latent
        self.set = set
        self.fix = fix
        self.init = init
        self.starts = starts
        self.seed = seed
        self.max_iter = max_iter
        self.tol = tol
        self.param_tol = param_tol
        self.accelerate = accelerate
        self.backend = backend
        self.threads = threads
        self.nodes = nodes
        self.order_by = order_by
        self.identify = identify

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the parameters. `y` is ignored. The fit's warnings are raised as Python warnings."""
        options = self.get_params(deep=False)
        del options["latent"]
        model = _as_model(options.pop("model"))
        data, bind = self._table(X, model._checked.schema, reset=True)
        with quietly():
            self.result_ = model.fit(data, bind=bind, **options)
        self.params_, self.n_iter_, self.converged_ = self.result_.params, self.result_.n_iter, self.result_.converged
        for warning in self.result_.warnings:
            category = _NotConverged if warning["code"] == "not_converged" else SymemWarning
            warnings.warn(category(f"{warning['message']} [{warning['code']}]", warning["code"]), stacklevel=2)
        return self

    def predict_proba(self, X: Any) -> Array:
        """The posterior of the discrete latent: [row, state]."""
        name = self._class_latent()
        data, bind = self._table(X, self._schema())
        return np.asarray(self.result_.posterior(data, bind=bind)[name])

    def predict(self, X: Any) -> Array:
        """The position of each row's most probable state."""
        return self.predict_proba(X).argmax(axis=1)

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        return self.fit(X).predict(X)

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row, which is -inf where the fit gives the row no probability."""
        return self._logliks(X)[0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return float(self.score_samples(X).mean())

    def bic(self, X: Any) -> float:
        """Lower is better. Its n is the number of rows that hold an observation."""
        logliks, count = self._logliks(X)
        return float(-2 * logliks.sum() + self.result_.n_params * np.log(count))

    def sample(
        self, n_samples: int = 1, *, seed: int | None = None, total: int | None = None
    ) -> tuple[Array, Array | None]:
        """New rows, and the state that made each, or None where there is no one discrete latent.

        `seed` replaces the estimator's own. `total` is that of each row of a Multinomial.
        """
        schema, result = self._schema(), self.result_.to_dict()
        observed = _observed_matrix(schema)
        # Bound to its own name, the variable comes back as one matrix, and no column's name can clash with a latent's.
        whole = Fit(result | {"bind": {observed.name: [observed.name]}}, self.result_.model)
        drawn = whole.simulate(n_samples, seed=self.seed if seed is None else seed, total=total, latents=True)
        X = drawn[observed.name].reshape(n_samples, -1)
        if hasattr(self, "feature_names_in_"):
            X = X[:, [result["bind"][observed.name].index(name.strip()) for name in self.feature_names_in_]]
        if self.latent is None and len(_class_latents(schema)) != 1:
            return X, None
        latent = schema.variables[self._class_latent()]
        levels, states = self.result_.levels.get(str(latent.of)), drawn[latent.name]
        return X, states.astype(np.intp) if levels is None else np.array([levels.index(state) for state in states])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _schema(self) -> Schema:
        check_is_fitted(self)
        return self.result_.model._checked.schema

    def _table(self, X: Any, schema: Schema, reset: bool = False) -> tuple[dict[str, Array], dict[str, list[str]]]:
        """X as data and a binding. A frame keeps its columns' names, which label the estimates."""
        observed = _observed_matrix(schema)
        cells = validate_data(
            self,
            X,
            reset=reset,
            dtype=None if observed.domain == "level" else np.float64,
            ensure_all_finite="allow-nan",
            ensure_min_samples=2 if reset else 1,
        )
        if not hasattr(self, "feature_names_in_"):
            return {observed.name: cells}, {}
        return dict(zip(self.feature_names_in_, cells.T, strict=True)), {observed.name: list(self.feature_names_in_)}

    def _logliks(self, X: Any) -> tuple[Array, int]:
        """Each row's log-likelihood, and how many rows hold an observation."""
        data, bind = self._table(X, self._schema())
        engine, theta = self.result_._engine_on(data, bind, ReadOptions())
        logliks, rows = engine.unit_logliks(theta)[0], engine.data.members[engine.data.schema.rows]
        seen = next(iter(engine.data.seen.values()), np.ones(len(rows)))
        count = np.count_nonzero(seen.reshape(-1, len(rows)).any(axis=0))
        return np.where(is_sound(logliks), logliks, -np.inf)[np.argsort(rows)], int(count)

    def _class_latent(self) -> str:
        names = _class_latents(self._schema())
        if not names:
            raise OptionError("there are no classes to predict: no latent of the model has one discrete value a row")
        if self.latent is None and len(names) == 1:
            return names[0]
        if self.latent not in names:
            raise OptionError(f"latent must name the one to predict, {' or '.join(names)}, not {self.latent!r}")
        return str(self.latent)


def _as_model(model: Any) -> Model:
    if isinstance(model, str | os.PathLike):
        if "\n" in os.fspath(model):
            raise OptionError("model looks like a model's text, and not a path. Pass symem.parse(text)")
        return load(model)
    if not isinstance(model, Model):
        raise OptionError(f"model must be a symem.Model or the path of a model file, not {type(model).__name__}")
    return model


def _observed_matrix(schema: Schema) -> Variable:
    read = schema.having("observed", "input")
    if len(read) != 1 or len(read[0].dims) > 2:
        names = ", ".join(f"{variable.name}[{', '.join(variable.dims)}]" for variable in read)
        raise OptionError(f"an Estimator needs a model whose only data are one observed matrix, but this reads {names}")
    if schema.sequential:
        raise OptionError("an Estimator needs independent rows, but this model's form a sequence. Use Model.fit")
    return read[0]


def _class_latents(schema: Schema) -> list[str]:
    return [latent.name for latent in schema.having("latent") if latent.of and latent.dims == (schema.rows,)]
