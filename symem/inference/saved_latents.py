"""Where the whole table is one unit: prediction on other data, with the posteriors that a fit has saved.

Such a posterior cannot be found again from a few new rows. So on other data each latent that the fit knows keeps its
saved posterior, and stands at its mean wherever the model reads it. A discrete one has that posterior as its prior.
New groups and the rows' latents are inferred.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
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
from ..runtime.engine import Engine
from ..runtime.schema import TABLE, Array, Arrays, Variable
from .lasting_latents import loaded_latents
from .saved_q import is_at_fit


class KnownLatents:
    """`model` and `engine` are what to predict with. They are the fit's own if the data hold just its observations."""

    def __init__(self, model: CheckedModel, engine: Engine, theta: Arrays, result: Mapping[str, Any]) -> None:
        self.model, self.engine, schema = model, engine, model.schema
        self._saved: dict[str, tuple[Array, Arrays]] = {}  # which members are known, and their marginals
        saved = loaded_latents(schema, result)
        if not saved or is_at_fit(engine, theta, result):
            return
        for name, parts in saved.items():
            plate = schema.plate_of(schema.variables[name])
            places = np.zeros(1, np.intp) if plate == TABLE else np.arange(engine.data.sizes[plate])
            if plate in engine.data.levels:
                places = label_positions(engine.data.levels[plate], result["levels"][plate])
            stored = {key: _stored(value, key, plate)[..., places] for key, value in parts.items()}
            self._saved[name] = places >= 0, stored
        self.model, arrays = _given(model, self._saved)
        data = replace(engine.data, schema=self.model.schema, arrays=engine.data.arrays | arrays)
        self.engine = covering(build_engine(self.model, data, engine.fixes, "numpy", nodes=engine.set_nodes), theta)

    def marginals(self, found: dict[str, Arrays]) -> dict[str, Arrays]:
        """`Engine.marginals`, with the saved ones in their places."""
        return found | {
            name: {key: np.where(known, parts[key], value) for key, value in found[name].items()}
            for name, (known, parts) in self._saved.items()
        }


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
