"""Predicting for the groups that a fit saw, where the rows in hand hold no observation of them.

Rows with no observation leave a group's posterior as the fit saved it. So an expectation is the average, over that
posterior, of the same expectation in a model in which the group's latents are inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from sympy import Expr

from ..algebra.nodes import Ref, Var
from ..backends import build_engine
from ..derive.estep.posterior import Posterior
from ..derive.plates import array
from ..model.checked import CheckedModel
from ..model.cuts import is_piece
from ..runtime.data.cells import label_positions
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.schema import Array, Arrays, Fix
from ..simulation.units import copied
from .expectation import Evaluation, Expectations, expected_values
from .group_posteriors import GroupPosteriors, as_marginal, latent_plates

_NODES = (1, 2, 4, 8, 16, 32, 64, 128)  # along each normal, doubled until the answer stays the same
_MOST_POINTS = 4096


def unobserved_groups(data: Dataset, plate: str, names: Sequence[str]) -> tuple[Array, Array]:
    """The members of a plate that are among `names` and hold no observation or label; and their places in `names`."""
    schema, holds = data.schema, np.zeros(data.sizes[plate], dtype=bool)
    for variable in schema.having("observed", "latent"):
        own = variable.dims[0]
        if variable.name in data.arrays and own in schema.plates[: schema.plates.index(plate) + 1]:
            filled = data.seen[variable.name] if variable.name in data.seen else data.weights[own]
            holds[_groups_of(data, own, plate)[filled.reshape(-1, data.sizes[own]).any(axis=0)]] = True
    levels = data.levels.get(plate)
    places = label_positions([levels[n] if levels else str(n) for n in data.members[plate].tolist()], names)
    members = np.flatnonzero(~holds & (places >= 0))
    return members, places[members]


def lost_groups_note(data: Dataset, levels: Mapping[str, list[str]], saved: Collection[str]) -> str | None:
    """What to tell the user if some groups need a posterior that was not `saved`. `levels` are the fit's."""
    for plate in (plate for plate in latent_plates(data.schema) if plate not in saved):
        names = levels.get(plate) or [str(n) for n in range(data.sizes[plate])]
        members, _ = unobserved_groups(data, plate, names)
        if count := np.count_nonzero(data.weights[plate][members]):
            return (
                f"this fit does not hold the posteriors of its groups, so {count} of {plate} that it saw, and that "
                "have no observation here, are predicted as new ones. It is from symem 0.1.0, or was saved before it "
                "had finished. To add them, fit its data again with --init and this fit"
            )
    return None


class KnownGroups:
    """Writes over the predictions for such groups. The innermost known group of a row decides."""

    def __init__(
        self, model: CheckedModel, engine: Engine, theta: Arrays, saved: Mapping[str, GroupPosteriors]
    ) -> None:
        self._theta, self._data = theta, engine.data
        self._own: list[tuple[Array, GroupPosteriors]] = []
        self._given: list[_GivenGroups] = []
        for plate in (plate for plate in reversed(latent_plates(model.schema)) if plate in saved):
            members, places = unobserved_groups(engine.data, plate, saved[plate].names)
            if len(members):
                self._own.append((members, saved[plate].of(places)))
            if np.isin(_groups_of(engine.data, model.schema.rows, plate), members).any():
                self._given.append(_GivenGroups(model, engine, theta, plate, *self._own[-1]))

    @property
    def rows(self) -> Array:
        """Whether each row lies in one of the groups."""
        rows, found = self._data.schema.rows, np.zeros(self._data.sizes[self._data.schema.rows], dtype=bool)
        for given in self._given:
            found[given.members[rows]] = True
        return found

    def marginals(self, found: dict[str, Arrays]) -> dict[str, Arrays]:
        """`Engine.marginals`, with those in the known groups taken from the saved posteriors."""
        if not self._own:
            return found
        found = {name: {key: value.copy() for key, value in values.items()} for name, values in found.items()}
        variables = self._data.schema.variables
        parts = [
            (name, given.members[variables[name].dims[0]], values)
            for given in self._given
            for name, values in given.marginals(self._theta).items()
        ]
        parts += [(name, members, values) for members, own in self._own for name, values in own.marginals.items()]
        for name, members, values in parts:
            for key, value in values.items():
                found[name][key][0][..., members] = value
        return found

    def cells(self, name: str, expectations: Expectations, find: Callable[[Expectations, Arrays, str], Array]) -> Array:
        """What is found for each cell of an observed variable, put right."""
        plates, cells = self._data.schema.plates, np.array(find(expectations, self._theta, name), dtype=float)
        plate = self._data.schema.variables[name].dims[0]
        for given in (given for given in self._given if plates.index(plate) <= plates.index(given.plate)):
            cells[..., given.members[plate]] = find(given, self._theta, name)
        return cells


class _GivenGroups(Expectations):
    """Expectations on the rows of some groups of one plate, averaged over their saved posteriors."""

    def __init__(
        self, model: CheckedModel, engine: Engine, theta: Arrays, plate: str, members: Array, saved: GroupPosteriors
    ) -> None:
        data, rows = engine.data, model.schema.rows
        groups = _groups_of(data, rows, plate)
        chosen = np.flatnonzero(np.isin(groups, members))
        numbered = replace(data, members={each: np.arange(data.sizes[each]) for each in model.schema.plates})
        # Each group becomes a unit, so it has its own copy of the groups above it.
        part = copied(numbered, chosen, groups[chosen])
        self.plate, self.members = plate, part.members
        self._saved = saved.of(np.searchsorted(members, part.members[plate]))
        held = {key.removeprefix("value:") for key in saved.mixture if key.startswith("value:")}
        model = _with_inputs(model, held)
        arrays, seen = ({k: v for k, v in each.items() if k not in held} for each in (part.arrays, part.seen))
        part = replace(part, schema=model.schema, arrays=arrays, seen=seen)
        inner = engine.on(part) if not engine.outline.carried else _with_other_factors(model, part, theta)
        super().__init__(model, inner)

    def marginals(self, theta: Arrays) -> dict[str, Arrays]:
        """Of the latents inside the groups, and of the missing cells of vectors."""
        refs: list[Ref] = []

        def summaries(posterior: Posterior) -> Iterator[tuple[Ref, Expr]]:
            refs.clear()
            for summary in (posterior.summary(one) for one in posterior.joint.latents if not is_piece(one.var)):
                for meaning, value in summary.values.items():
                    refs.append(array(summary.var.name, *summary.indices, role=meaning))
                    yield refs[-1], value

        program = self.program(summaries)
        centres: dict[int, Array] = {}
        inner = self.data.schema.plates[: self.data.schema.plates.index(self.plate) + 1]
        kept = [n for n, ref in enumerate(refs) if ref.var.dims[-1] in inner]

        def moments(engine: Engine, theta: Arrays) -> list[Array]:
            """A variance becomes a second moment about the first mean that was seen, which can be averaged."""
            values = expected_values(program, engine, theta)
            for n in (n for n in kept if refs[n].var.role == "variance"):
                values[n] = values[n] + (values[n - 1] - centres.setdefault(n, np.nan_to_num(values[n - 1]))) ** 2
            return [values[n] for n in kept]

        means = self.evaluated(moments, [refs[n].var.dims for n in kept], theta) if kept else []
        values = dict(zip(kept, means, strict=True))
        found: dict[str, Arrays] = {}
        for n, value in values.items():
            value = value - (values[n - 1] - centres[n]) ** 2 if n in centres else value
            found.setdefault(refs[n].var.name, {}).update(as_marginal(refs[n].var.role, value))
        return found

    def evaluated(self, function: Evaluation, dims: Sequence[Sequence[str]], theta: Arrays) -> list[Array]:
        """The average, by Gauss-Hermite quadrature within each component of the saved posterior."""
        count, last = self._saved.n_normals, None
        for nodes in (nodes for nodes in _NODES if nodes**count <= _MOST_POINTS):
            points, weights = np.polynomial.hermite_e.hermegauss(nodes)
            grid = np.array(list(product(range(nodes), repeat=count)), dtype=int).reshape(nodes**count, count)
            shares = (weights / weights.sum())[grid].prod(axis=1)
            grid, shares = grid[shares > 1e-18], shares[shares > 1e-18]
            sums = [np.zeros(()) for _ in dims]
            for weight, row, values in self._saved.points(points[grid]):
                for n, value in enumerate(function(self._engine_at(values), theta)):
                    share = self._lined_up(weight, dims[n], -1) * shares[row]
                    sums[n] = sums[n] + share * np.where(share > 0, value, 0.0)
            if not count or (last and all(map(_is_same, sums, last))):
                break
            last = sums
        return sums

    def _engine_at(self, values: Arrays) -> Engine:
        variables, inputs = self.data.schema.variables, {}
        for name, value in values.items():
            dims = (*variables[name].dims[1:], self.plate)
            value = self._lined_up(value, dims, value.ndim - len(self._saved.further) - 1)
            inputs[name] = value.astype(np.intp) if variables[name].of else np.ascontiguousarray(value)
        return self.engine.on(replace(self.data, arrays=self.data.arrays | inputs))

    def _lined_up(self, value: Array, dims: Sequence[str], own: int) -> Array:
        """[*further, *own axes, group] as `dims`. A latent's axes are further or own; a weight (-1) has no others."""
        further = self._saved.further
        shared = [dim for dim in further if dim in dims[:-1]]
        rest = [n for n in range(len(dims) - 1) if dims[n] not in shared or dims[n] in dims[n + 1 :]]
        if 0 <= own != len(rest):  # it has one of the further dims as an axis of its own
            shared, rest = [], list(range(own))
        value = value[tuple(slice(None) if dim in shared else 0 for dim in further)]
        if own < 0:
            value = np.expand_dims(value, tuple(range(len(shared), len(shared) + len(rest))))
        places = [len(dims) - 1 - list(dims)[::-1].index(dim) for dim in shared] + rest
        return np.moveaxis(value, range(len(places)), places)[..., _groups_of(self.data, dims[-1], self.plate)]


def _with_other_factors(model: CheckedModel, data: Dataset, theta: Arrays) -> Engine:
    """With some latents given, q has other factors or none. Some parameters no longer matter, so all are held."""
    held = [Fix(name, (), value[0].tolist()) for name, value in theta.items()]
    return build_engine(model, data, held, "numpy", threads=1)


def _is_same(a: Array, b: Array) -> bool:
    scale = np.abs(a).max(where=np.isfinite(a), initial=0.0)
    return bool(np.allclose(a, b, rtol=1e-9, atol=1e-12 * scale, equal_nan=True))


def _groups_of(data: Dataset, inner: str, plate: str) -> Array:
    """For each member of a plate, the member of a larger one that it lies in."""
    plates, groups = data.schema.plates, np.arange(data.sizes[inner])
    for factor in data.schema.nesting[plates.index(inner) : plates.index(plate)]:
        groups = data.arrays[factor][groups]
    return groups


def _with_inputs(model: CheckedModel, latents: set[str]) -> CheckedModel:
    """The model in which these latents are inputs."""
    declared = dict(model.schema.variables)
    for name in latents:
        declared[name] = replace(declared[name], role="input", domain="level" if declared[name].of else "real")
    inputs = {
        var: Var(name, "input", var.dims, "level" if var.of else var.domain, var.of)
        for name, var in model.variables.items()
        if name in latents
    }
    draws = tuple(draw.substituted(inputs) for draw in model.draws if draw.var not in inputs)
    variables = {name: inputs.get(var, var) for name, var in model.variables.items()}
    schema, events = replace(model.schema, variables=declared), tuple(one.substituted(inputs) for one in model.events)
    return replace(model, schema=schema, variables=variables, draws=draws, events=events, cache={})
