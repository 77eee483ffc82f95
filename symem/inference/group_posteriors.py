"""Each group's posterior, in the form in which a fit saves it.

For a plate of groups it is the joint posterior of a group's latents and those of the groups that hold it, as a mixture.
A component is one choice of discrete levels and quadrature nodes. Within it the other latents are jointly normal, or
each from a conjugate family. That is what the E-step has, so nothing is lost.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from scipy import special
from sympy import Expr, S

from ..algebra.nodes import Index, Ref, fresh, parts_of
from ..backends.engines import gaps_of
from ..cache import remembered
from ..derive.estep.methods.quadrature import use_nodes
from ..derive.estep.posterior import Posterior
from ..derive.joint.latents import Latent
from ..derive.plates import array
from ..model import check_model
from ..model.checked import CheckedModel
from ..model.cuts import is_piece
from ..runtime.derived import with_nulls
from ..runtime.engine import Engine, over_parts
from ..runtime.program import Program
from ..runtime.schema import Array, Arrays, Schema
from .expectation import Expectations, expected_values

_NEGLIGIBLE = 1e-13  # the weight of a component


def _gamma_at(z: Array, shape: Array) -> Array:
    tail = special.ndtr(-np.abs(z))
    return np.where(z < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail))


# The value of each conjugate family at the quantile that a standard normal has at z.
_QUANTILES: dict[str, Callable[..., Array]] = {
    "Gamma": lambda z, shape, rate: _gamma_at(z, shape) / rate,
    "InverseGamma": lambda z, shape, scale: scale / _gamma_at(z, shape),
    "Beta": lambda z, a, b: special.betaincinv(a, b, special.ndtr(z)),
}


@dataclass(frozen=True)
class GroupPosteriors:
    """Of the groups of one plate. Every array has the groups on its last axis.

    `marginals` are those of the plate's own latents, as `Engine.marginals` gives them. The arrays of `mixture` begin
    with the axes [component, *further], and are: "weight"; "value:u" [*own axes], a latent's level, node or mean;
    "covariance:u:v" [*axes of u, *axes of v]; and "Gamma:u:0" and so on, the parameters of a conjugate family.
    """

    names: list[str]
    further: list[str]  # the dims along which some latents are independent
    marginals: dict[str, Arrays]
    mixture: Arrays

    def as_saved(self) -> dict[str, Any]:
        """Plain data, with the groups first. The mixture can be large, so it is kept as bytes."""
        return {
            "names": self.names,
            "latents": {
                name: {key: with_nulls(np.moveaxis(value, -1, 0)) for key, value in found.items()}
                for name, found in self.marginals.items()
            },
            "further": self.further,
            "mixture": {
                key: {"shape": list(value.shape), "float64": base64.b64encode(value.astype("<f8").tobytes()).decode()}
                for key, value in self.mixture.items()
            },
        }

    @staticmethod
    def from_saved(saved: dict[str, Any]) -> GroupPosteriors:
        """Raises `ValueError`, `KeyError`, `TypeError` or `AttributeError` if it is damaged."""
        marginals = {
            name: {key: np.moveaxis(np.array(value, dtype=float), 0, -1) for key, value in found.items()}
            for name, found in saved["latents"].items()
        }
        mixture = {
            key: np.frombuffer(base64.b64decode(value["float64"], validate=True), "<f8").reshape(value["shape"])
            for key, value in saved["mixture"].items()
        }
        arrays = [mixture["weight"], *mixture.values(), *(v for found in marginals.values() for v in found.values())]
        if any(value.shape[-1:] != (len(saved["names"]),) for value in arrays):
            raise ValueError("an array does not have an entry for each group")
        return GroupPosteriors([*map(str, saved["names"])], [*map(str, saved["further"])], marginals, mixture)

    def of(self, groups: Array) -> GroupPosteriors:
        """Those at these positions."""
        marginals = {name: {k: v[..., groups] for k, v in found.items()} for name, found in self.marginals.items()}
        mixture = {key: value[..., groups] for key, value in self.mixture.items()}
        return GroupPosteriors([self.names[n] for n in groups.tolist()], self.further, marginals, mixture)

    @property
    def n_normals(self) -> int:
        """How many standard normals it takes to draw from a component."""
        return sum(self._size(name) for name in (*self._normal, *self._families))

    def points(self, grid: Array) -> Iterator[tuple[Array, int, Arrays]]:
        """For each component and row of `grid` [point, n_normals]: its weight, the row, and the latents' values."""
        ends = np.cumsum([0, *(self._size(name) for name in (*self._normal, *self._families))])
        spans = dict(zip((*self._normal, *self._families), map(slice, ends, ends[1:]), strict=True))
        for component, weight in enumerate(self.mixture["weight"]):
            arrays = {key: value[component] for key, value in self.mixture.items()}
            means = {key[6:]: value for key, value in arrays.items() if key.startswith("value:")}
            root = self._root(arrays) if self._normal else np.zeros((0, 0))
            for row, z in enumerate(grid):
                values, deviations = dict(means), root @ z[: root.shape[-1]]
                for name in self._normal:
                    own = np.moveaxis(deviations[..., spans[name]], -1, -2)
                    values[name] = means[name] + own.reshape(means[name].shape)
                for name, family in self._families.items():
                    at = z[spans[name]].reshape(*means[name].shape[len(self.further) : -1], 1)
                    values[name] = _QUANTILES[family](at, arrays[f"{family}:{name}:0"], arrays[f"{family}:{name}:1"])
                yield weight, row, values

    @property
    def _normal(self) -> list[str]:
        return list(dict.fromkeys(key.split(":")[1] for key in self.mixture if key.startswith("covariance:")))

    @property
    def _families(self) -> dict[str, str]:
        return {key.split(":")[1]: key.split(":")[0] for key in self.mixture if key.split(":")[0] in _QUANTILES}

    def _size(self, name: str) -> int:
        return int(np.prod(self.mixture[f"value:{name}"].shape[1 + len(self.further) : -1]))

    def _root(self, arrays: Arrays) -> Array:
        """The Cholesky factor [*further, group, n, n] of one component's covariance."""
        *further, count = arrays["weight"].shape

        def block(a: str, b: str) -> Array:
            values = arrays[f"covariance:{a}:{b}"].reshape(*further, self._size(a), self._size(b), count)
            return np.moveaxis(values, -1, -3)

        matrix = np.nan_to_num(np.block([[block(a, b) for b in self._normal] for a in self._normal]))
        sd = np.sqrt(np.maximum(np.diagonal(matrix, axis1=-2, axis2=-1), 1e-300))[..., None]
        # A fit can end at a singular covariance, which rounding could make indefinite.
        return np.asarray(sd * np.linalg.cholesky(matrix / sd / sd.mT + 1e-12 * np.eye(matrix.shape[-1])))


def latent_plates(schema: Schema) -> list[str]:
    """The plates of groups that have latents, innermost first. For a table that is one unit, see `saved_latents`."""
    return [
        plate
        for plate in schema.plates[1 : len(schema.nesting) + 1]
        if any(v.dims[0] == plate for v in schema.having("latent"))
    ]


def saved_groups(model: CheckedModel, engine: Engine, params: Arrays) -> dict[str, Any]:
    """A result's `groups`. It is empty if the model has none, or after Ctrl-C, which must not lose the fit."""
    if not latent_plates(model.schema):
        return {}
    try:
        found = _group_posteriors(model, engine, {name: value[None] for name, value in params.items()})
    except KeyboardInterrupt:
        return {}
    return {plate: groups.as_saved() for plate, groups in found.items()}


def loaded_groups(saved: Mapping[str, Any]) -> dict[str, GroupPosteriors]:
    """The inverse of `saved_groups`. Raises as `GroupPosteriors.from_saved` does."""
    return {plate: GroupPosteriors.from_saved(groups) for plate, groups in saved.items()}


def _group_posteriors(model: CheckedModel, engine: Engine, theta: Arrays) -> dict[str, GroupPosteriors]:
    """For each plate of groups with latents, those of the groups that have rows."""
    parts, found = over_parts(engine, _OfPart(model, theta)), {}
    for plate, first in parts[0].items():
        each = [part[plate] for part in parts]
        marginals = {
            name: {key: np.concatenate([one.marginals[name][key] for one in each], axis=-1) for key in values}
            for name, values in first.marginals.items()
        }
        mixture = {key: np.concatenate([one.mixture[key] for one in each], axis=-1) for key in first.mixture}
        names = [name for one in each for name in one.names]
        found[plate] = GroupPosteriors(names, first.further, marginals, _heaviest_first(mixture))
    return found


@dataclass(frozen=True)
class _OfPart:
    """It goes to a cluster's workers with the model as text."""

    model: CheckedModel
    theta: Arrays

    def __call__(self, engine: Engine) -> dict[str, GroupPosteriors]:
        return {plate: self._of_plate(engine, plate) for plate in latent_plates(self.model.schema)}

    def __reduce__(self) -> tuple[Callable[..., _OfPart], tuple[str, Arrays]]:
        return _of_part_from_text, (self.model.source.text, self.theta)

    def _of_plate(self, engine: Engine, plate: str) -> GroupPosteriors:
        def compiled() -> tuple[Program, _Targets]:
            targets = _Targets(plate)
            return Expectations(self.model, engine, by_pieces=False).program(targets), targets

        data = engine.data
        program, layout = remembered(self.model, ("group posteriors", plate, gaps_of(data)), compiled)
        arrays = dict(zip(layout.keys, expected_values(program, engine, self.theta, refine=False), strict=True))
        marginals: dict[str, Arrays] = {}
        mixture = {}
        for name, value in arrays.items():
            if name.startswith("marginal:"):
                _, latent, meaning = name.split(":")
                marginals.setdefault(latent, {}).update(as_marginal(meaning, value))
            else:
                mixture[name] = value.reshape(-1, *value.shape[layout.n_states :])
        weight = np.ones(mixture["weight"].shape)
        for n in range(layout.n_stages):
            both, given = mixture.pop(f"both:{n}"), mixture.pop(f"given:{n}")
            weight *= np.divide(both, given, out=np.zeros_like(weight), where=given > 0)
        levels = data.levels.get(plate)
        names = [levels[place] if levels else str(place) for place in data.members[plate].tolist()]
        whole = GroupPosteriors(names, layout.further, marginals, mixture | {"weight": weight})
        return whole.of(np.flatnonzero(data.weights[plate] > 0))


def as_marginal(meaning: str, value: Array) -> Arrays:
    return {"sd": np.sqrt(np.maximum(value, 0))} if meaning == "variance" else {meaning: value}


def _of_part_from_text(text: str, theta: Arrays) -> _OfPart:
    return _OfPart(_checked_model(text), theta)


_checked_model = lru_cache(maxsize=4)(check_model)


class _Targets:
    """Lists the arrays to compute for one plate, and keeps what is needed to read them."""

    def __init__(self, plate: str) -> None:
        self._plate = plate
        self.keys: list[str] = []
        self.further: list[str] = []
        self.n_states = self.n_stages = 0

    def __call__(self, posterior: Posterior) -> Iterator[tuple[Ref, Expr]]:
        plates = posterior.plates
        group = next(index for index in plates.indices if index.dim == self._plate)
        level = plates.level((group,))
        latents = [u for u in posterior.joint.latents if u.var.role == "latent" and plates.level(u.place) >= level]
        for latent in (latent for latent in latents if latent.draw.is_cut and not latent.numeric):
            use_nodes(latent)  # its posterior is of no family that can be saved
        further = tuple(dict.fromkeys(index for latent in latents for index in latent.place[:-1]))
        place, states = (*further, group), tuple(latent.state() for latent in latents if latent.enumerated)
        stages = [stage for stage in posterior.stages if stage.states and set(stage.states) <= set(states)]
        self.keys, self.further = [], [index.dim for index in further]
        self.n_states, self.n_stages = len(states), len(stages)

        def target(key: str, value: Expr, *axes: Index) -> tuple[Ref, Expr]:
            self.keys.append(key)
            return array(key, *states, *further, *axes, group, role="expected"), S(value)

        def entry(latent: Latent, axes: tuple[Index, ...]) -> Expr:
            value = latent.stand_in(latent.place[-1], *latent.entry)
            return plates.seen_from(value, latent.place, place).xreplace(dict(zip(latent.axes, axes, strict=True)))

        yield target("weight", S.One)
        for n, stage in enumerate(stages):
            yield target(f"both:{n}", posterior.marginal(stage.given + stage.states, place))
            yield target(f"given:{n}", posterior.marginal(stage.given, place))
        integrals = {var: step for step in posterior.plan.steps for var in step.moments}
        latents = [latent for latent in latents if not is_piece(latent.var)]
        normal = [u for u in latents if not u.enumerated and u.var.domain == "real"]
        for latent in latents:
            name, value = latent.var.name, entry(latent, latent.axes)
            if latent.enumerated or latent in normal:
                yield target(f"value:{name}", posterior.integrated(value, place), *latent.axes)
                continue
            integral = integrals[latent.var]
            mean = plates.seen_from(integral.moments[latent.var][0], latent.place, place)
            yield target(f"value:{name}", mean, *latent.axes)
            if integral.stage.family in _QUANTILES:  # a simplex can only be read linearly, so its mean is enough
                refs = {part for part in parts_of(mean) if isinstance(part, Ref) and part.var.role == "posterior"}
                for n, parameter in enumerate(sorted(refs, key=lambda ref: ref.var.name)):
                    yield target(f"{integral.stage.family}:{name}:{n}", parameter, *latent.axes)
        for a, b in product(normal, normal):
            twins = tuple(fresh(axis.dim) for axis in b.axes)
            first, second = (u - posterior.integrated(u, place) for u in (entry(a, a.axes), entry(b, twins)))
            covariance = posterior.integrated(first * second, place)
            yield target(f"covariance:{a.var.name}:{b.var.name}", covariance, *a.axes, *twins)
        for summary in (posterior.summary(latent) for latent in latents if latent.place[-1] == group):
            for meaning, value in summary.values.items():
                self.keys.append(f"marginal:{summary.var.name}:{meaning}")
                yield array(self.keys[-1], *summary.indices, role="expected"), value


def _heaviest_first(mixture: Arrays) -> Arrays:
    """With each group's components sorted, so that those that are negligible in every group can be left out."""
    weight = mixture["weight"]
    heaviest = weight.reshape(len(weight), -1, weight.shape[-1]).max(axis=1)
    order = np.argsort(-heaviest, axis=0, kind="stable")[: max(1, (heaviest > _NEGLIGIBLE).sum(axis=0).max())]
    return {
        key: np.take_along_axis(value, np.expand_dims(order, tuple(range(1, value.ndim - 1))), axis=0)
        for key, value in mixture.items()
    }
