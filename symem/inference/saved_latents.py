"""Where the whole table is one unit: prediction on other data, with the posteriors that a fit has saved.

Such a posterior cannot be found again from a few new rows. So on other data each latent that the fit knows keeps its
saved posterior. A continuous one stands at its mean while new groups and the rows' latents are inferred, and a cell's
prediction, or a row's continuous latent, is averaged over draws of it. A discrete one has that posterior as its prior.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from ..algebra.functions import log
from ..algebra.nodes import Ref, Var
from ..backends import build_engine
from ..derive.joint.log_joint import expressions_of
from ..model.checked import Branch, CheckedModel, Draw
from ..model.draws import inputs_of, refs_in
from ..runtime.counts import covering
from ..runtime.data.cells import label_positions
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.schema import TABLE, Array, Arrays, Variable
from ..runtime.variational.engine import engine_of
from .expectation import Evaluation, Expectations
from .lasting_latents import loaded_latents
from .saved_draws import posterior_draws
from .saved_precisions import loaded_precisions
from .saved_q import is_at_fit

_DRAWN = ("real", "positive", "nonnegative", "probability")  # a simplex is read linearly, so its mean is enough
_FEWEST_PAIRS, _MOST_PAIRS = 32, 256  # of draws. With a pair for each entry, their covariance is exact
_LONG = 5_000  # rows, beyond which only the fewest are afforded


class KnownLatents:
    """`model` and `engine` are what to predict with. They are the fit's own if the data hold just its observations."""

    def __init__(self, model: CheckedModel, engine: Engine, theta: Arrays, result: Mapping[str, Any]) -> None:
        self.model, self.engine, schema = model, engine, model.schema
        self._saved: dict[str, tuple[Array, Arrays]] = {}  # which members are known, and their marginals
        self._entries: Arrays = {}  # where each of those stands in the flattened latent of the result
        self._theta, self._result = theta, result
        self._whole = saved = loaded_latents(schema, result)
        if not saved or is_at_fit(engine, theta, result):
            return
        for name, parts in saved.items():
            plate = schema.plate_of(schema.variables[name])
            places = np.zeros(1, np.intp) if plate == TABLE else np.arange(engine.data.sizes[plate])
            if plate in engine.data.levels:
                places = label_positions(engine.data.levels[plate], result["levels"][plate])
            stored = {key: _stored(value, key, plate)[..., places] for key, value in parts.items()}
            self._saved[name] = places >= 0, stored
            if schema.variables[name].domain in _DRAWN:
                entries = _stored(np.arange(parts["mean"].size).reshape(parts["mean"].shape), "mean", plate)
                self._entries[name] = np.where((places >= 0) & _is_read(engine.data, plate), entries[..., places], -1)
        self.model, arrays = _given(model, self._saved)
        data = replace(engine.data, schema=self.model.schema, arrays=engine.data.arrays | arrays)
        self.engine = covering(build_engine(self.model, data, engine.fixes, "numpy", nodes=engine.set_nodes), theta)

    def marginals(self, found: dict[str, Arrays]) -> dict[str, Arrays]:
        """`Engine.marginals`, with the saved ones in their places."""
        schema = self.model.schema
        names = [v.name for v in schema.having("observed") if v.joint]  # their missing cells are predictions too
        names += [v.name for v in schema.having("latent") if not v.of and schema.plate_of(v) == schema.rows]
        if (names := [name for name in names if name in found]) and self._draws:
            found = found | _mixed([engine.marginals(self._theta) for engine in self._engines()], names)
        return found | {
            name: {key: np.where(known, parts[key], value) for key, value in found[name].items()}
            for name, (known, parts) in self._saved.items()
        }

    def expectations(self) -> Expectations:
        """Those that allow for what the fit left uncertain."""
        return _Averaged(self.model, self.engine, self._engines)

    @cached_property
    def _draws(self) -> Arrays:
        data = self.engine.data
        entries = {name: at[at >= 0] for name, at in self._entries.items() if (at >= 0).any()}
        enough = 1 << (sum(map(len, entries.values())) - 1).bit_length()
        pairs = min(max(enough, _FEWEST_PAIRS), _MOST_PAIRS) if data.sizes[data.schema.rows] <= _LONG else _FEWEST_PAIRS
        domains = {name: data.schema.variables[name].domain for name in entries}
        return posterior_draws(self._whole, domains, entries, loaded_precisions(self._result), pairs) if entries else {}

    def _engines(self) -> Iterator[Engine]:
        """`engine`, with each draw of the known latents in place of their means."""
        engine, data = self.engine, self.engine.data
        for draw in zip(*(values.T for values in self._draws.values()), strict=True):
            arrays, declared = dict(data.arrays), dict(data.schema.variables)
            for name, entries in zip(self._draws, draw, strict=True):
                key, value = f"{name} saved", self._saved[name][1]["mean"].copy()
                value[self._entries[name] >= 0] = entries
                arrays[key] = value.reshape(arrays[key].shape)
                if declared[key].role == "const":
                    declared[key] = replace(declared[key], value=arrays[key].tolist())
            drawn = replace(data, arrays=arrays, schema=replace(data.schema, variables=declared))
            other = engine_of(engine.program, drawn, engine.fixes, engine.set_nodes or engine.rule)
            other.q = engine.q
            yield other


class _Averaged(Expectations):
    """The mean of the expectations on some engines, if there are any."""

    def __init__(self, model: CheckedModel, engine: Engine, engines: Callable[[], Iterator[Engine]]) -> None:
        super().__init__(model, engine)
        self._engines = engines

    def evaluated(self, function: Evaluation, dims: Sequence[Sequence[str]], theta: Arrays) -> list[Array]:
        sums, count = [np.zeros(()) for _ in dims], 0
        for engine in self._engines():
            sums, count = [a + b for a, b in zip(sums, function(engine, theta), strict=True)], count + 1
        return [one / count for one in sums] if count else function(self.engine, theta)


def _mixed(each: list[dict[str, Arrays]], names: list[str]) -> dict[str, Arrays]:
    """The means and sds of an even mixture of some marginals."""
    found = {}
    for name in names:
        means, sds = (np.array([one[name][key] for one in each]) for key in ("mean", "sd"))
        found[name] = {"mean": means.mean(0), "sd": np.sqrt(means.var(0) + (sds**2).mean(0))}
    return found


def _is_read(data: Dataset, plate: str) -> Array:
    """Whether some row leads to each member of a plate."""
    if plate in (TABLE, data.schema.rows):
        return np.ones(data.sizes[plate], dtype=bool)
    found = np.zeros(data.sizes[plate], dtype=bool)
    for factor in (
        factor for factor in map(data.schema.variables.__getitem__, data.schema.factors) if factor.of == plate
    ):
        found[data.arrays[factor.name][_is_read(data, factor.dims[0])]] = True
    return found


def _stored(value: Array, key: str, plate: str) -> Array:
    """From the axes of a result to those of `Engine.marginals`."""
    value = value[..., None] if plate == TABLE else np.moveaxis(value, 0, -1)
    return np.moveaxis(value, -2, 0) if key == "probability" else value


def _given(model: CheckedModel, saved: Mapping[str, tuple[Array, Arrays]]) -> tuple[CheckedModel, Arrays]:
    """The model that reads an input for each known continuous latent, or as a discrete one's prior; and the inputs."""
    schema, added, arrays = model.schema, dict[str, Var](), dict[str, Array]()
    stand_ins: dict[Var, list[Var]] = {}  # what was saved; and for groups, whether each is known, and whether new
    for name, (known, parts) in saved.items():
        var = model.variables[name]
        values = np.moveaxis(parts["probability"], 0, -2) if var.of else parts["mean"]
        dims, domain = (*var.dims, *filter(None, [var.of])), "real" if var.domain == "real" else "nonnegative"
        if schema.plate_of(schema.variables[name]) == TABLE:
            inputs = {Var(f"{name} saved", "const", dims, domain): values[..., 0]}
        else:
            inputs = {Var(f"{name} saved", "input", dims, domain): values}
            for word, flags in (("known", 1.0 * known), ("new", 1.0 - known)):
                inputs[Var(f"{name} is {word}", "input", dims[:1], "nonnegative")] = flags
        stand_ins[var] = list(inputs)
        added |= {one.name: one for one in inputs}
        arrays |= {one.name: value for one, value in inputs.items()}

    def either(ref: Ref, if_known: Expr, if_new: Expr) -> Expr:
        flags = [flag.at(ref.positions[0]) for flag in stand_ins[ref.var][1:]]
        return flags[0] * if_known + flags[1] * if_new if flags else if_known

    def rewritten(draw: Draw) -> Draw:
        changes: dict[Expr, Expr] = {}
        for ref in refs_in([*expressions_of(draw), *inputs_of(draw)]):
            if ref.var in stand_ins and ref.var != draw.var and not ref.var.of:
                mean = stand_ins[ref.var][0].at(*ref.positions)
                # The statistics of a conjugate family stay whole, so that a new group's factor stays in it.
                statistics: list[Expr] = [] if ref.var.domain == "real" else [log(ref), 1 / ref]
                statistics += [log(1 - ref)] * (ref.var.domain == "probability")
                changes |= {one: either(ref, one.xreplace({ref: mean}), one) for one in (ref, *statistics)}
        draw = draw.substituted(changes)
        return replace(draw, branches=tuple(prior(draw, b) for b in draw.branches)) if draw.var in stand_ins else draw

    def prior(draw: Draw, branch: Branch) -> Branch:
        if draw.var.of:
            chance = stand_ins[draw.var][0].at(*draw.target.positions, draw.target)
            return replace(branch, log_density=either(draw.target, log(chance), branch.log_density))
        # Nothing reads a known latent now, so any proper law will do for one that was flat.
        return replace(branch, log_density=-(draw.target**2)) if branch.name == "Flat" else branch

    declared = schema.variables | {
        name: Variable(name, var.role, var.dims, "real", value=arrays[name].tolist() if var.role == "const" else None)
        for name, var in added.items()
    }
    draws = tuple(map(rewritten, model.draws))
    events = tuple(rewritten(event) if event.plates[0].dim == schema.rows else event for event in model.events)
    schema, variables = replace(schema, variables=declared), model.variables | added
    return replace(model, schema=schema, variables=variables, draws=draws, events=events, cache={}), arrays
