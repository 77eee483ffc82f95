"""Running a filter over a table, in blocks of rows, so that time is linear in the rows and memory is bounded."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sympy import Expr

from ...algebra.nodes import Index, Ref, Var
from ...derive.joint.latents import Latent
from ...lower.passes import key_of
from ...model.checked import CheckedModel
from ...runtime.data.grouping import run_beginnings
from ...runtime.data.tiles import can_be_renumbered
from ...runtime.engine import Engine
from ...runtime.mstep.blocks import as_params
from ...runtime.passes.extents import all_sizes, quadrature_dimensions
from ...runtime.passes.runner import Runner
from ...runtime.program import Program
from ...runtime.schema import LOG_ZERO, Array, Arrays
from ...runtime.solvers.quadrature import Method
from ...simulation.units import copied
from .normals import Normals
from .outputs import Indices, Output, State, Values, switch_of
from .plan import FilterPlan, Question, rows_read
from .states import Belief, States, log_total

_BLOCK_NUMBERS = 1 << 21
_GRIDS = {1: (41, 61, 101, 161, 261, 421, 681), 2: (21, 31, 45, 67, 101)}  # nodes along each dimension
_AGREEMENT = 1e-3  # of two grids. The error of the finer is far smaller
_NEGLIGIBLE = -1e50  # a log-probability that stands for log 0

Reader = Callable[["Block"], Arrays]
# For a stage: its innermost plate of groups, each row's group there, and each group's posterior given the whole unit.
Smoothed = dict[States | Normals, tuple[str, Array, State]]


class Filter:
    """One fit on one dataset. `warn` is told what the user should know.

    With `whole_units`, a group's latents are given all of its unit's rows. That is for forecasts, where the later rows
    of other sequences count too.
    """

    def __init__(
        self,
        model: CheckedModel,
        engine: Engine,
        theta: Arrays,
        questions: Mapping[str, Question],
        warn: Callable[[str], None],
        whole_units: bool = False,
    ) -> None:
        self.plan, self.engine, self.theta, self._warn = FilterPlan(model, engine, questions), engine, theta, warn
        data, self.context = engine.data, rows_read(model)
        self.data = replace(data, members={plate: np.arange(data.sizes[plate]) for plate in data.schema.plates})
        rows = data.schema.rows
        self.opens = {plate: run_beginnings(data.lying_in(rows, plate)) for plate in data.schema.plates[1:]}
        self.opens[rows] = np.ones(data.sizes[rows], bool) if data.first is None else data.first > 0
        self.numeric = [stage for stage in self.plan.carried if stage.bucket.latents[0].numeric]
        self._looks_ahead = whole_units and self.opens[rows].sum() > self.opens[data.schema.plates[-1]].sum()
        self.level = 0  # of the rule of quadrature that was last used
        self._marginals = engine.marginals(theta) if self.numeric else {}

    @np.errstate(all="ignore")
    def read(
        self, reader: Reader, wanted: Array | None = None, scales: Callable[[Arrays], Arrays] | None = None
    ) -> Arrays:
        """What a reader finds in each block, as arrays with the rows first, at the rows that are `wanted`.

        With quadrature, finer rules are tried until two agree, in units of each array's `scales`, or else of 1.
        """
        wanted = np.ones(len(self.opens[self.data.schema.rows]), bool) if wanted is None else wanted
        found: Arrays = {}
        for level in range(self._levels):
            parts = [
                {key: value[wanted[block.rows]] for key, value in reader(block).items()}
                for block in self.blocks(level)
                if wanted[block.rows].any()
            ]
            rough, found = found, {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            units = scales(found) if scales else {}
            changes = (np.abs(found[key] - rough[key]) / units.get(key, 1.0) for key in rough)
            change = max((one.max(initial=0.0, where=np.isfinite(one)) for one in changes), default=0.0)
            if rough and change < _AGREEMENT:
                break
        if change > 10 * _AGREEMENT:
            self._warn(
                f"the quadrature of the predictive distribution has not settled: it may be off by {change:.1g} sd"
            )
        return found

    @property
    def _levels(self) -> int:
        return len(self._grids) if self.plan.whole.nodes else 1

    @property
    def _grids(self) -> tuple[int, ...]:
        counts = quadrature_dimensions(self.plan.whole, self.data)
        together = (sum(counts.get(dim.removeprefix("#nodes:"), 0) for dim in dims) for dims in self.plan.whole.states)
        return _GRIDS[min(max([1, *together]), 2)]

    def blocks(self, level: int) -> Iterator[Block]:
        """In order, under the rule of quadrature of this level."""
        method = max(self.engine.rule.method, Method.TRAPEZOID)
        rules = [rule for rule in self.plan.rules if rule.method == method]
        self.level, self.rule = level, rules[min(level, len(rules) - 1)]
        counts = quadrature_dimensions(self.plan.whole, self.data)
        names = (stage.bucket.latents[0].var.name for stage in self.numeric)
        self.grid_sizes = {f"#nodes:{name}": self._grids[level] ** counts[name] for name in names}
        sizes = all_sizes(self.plan.outline, self.data, self.rule) | self.grid_sizes
        step, total = max(1, _BLOCK_NUMBERS // self.plan.width(sizes)), sizes[self.data.schema.rows]

        def sweep(smoothed: Smoothed) -> Iterator[Block]:
            last: dict[Expr, State] = {}
            for start in range(0, total, step):
                yield Block(self, np.arange(start, min(start + step, total)), last, smoothed)

        return sweep(self._smoothed(sweep({})) if self._looks_ahead else {})

    def _smoothed(self, blocks: Iterable[Block]) -> Smoothed:
        """The outermost group's posterior is whole at its last row. Those inside it are then brought up to date."""
        plates = self.data.schema.plates
        held = {stage: {latent.place[-1].dim for latent in stage.bucket.latents} for stage in self.plan.carried}
        is_last = {plate: np.roll(self.opens[plate], -1) for plate in plates[1:]}
        ends: dict[tuple[States | Normals, str], list[State]] = {
            (stage, plate): [] for plate in plates[:0:-1] for stage in held if plate in held[stage]
        }
        for block in blocks:
            for (stage, plate), found in ends.items():
                parts = block.given(self.plan.outcomes).beliefs[stage.bucket.message].parts
                found.append(tuple(part[is_last[plate][block.rows]] for part in parts))
        smoothed: Smoothed = {}
        for (stage, plate), found in ends.items():
            state = tuple(map(np.concatenate, zip(*found, strict=True)))
            state = _updated(stage, state, smoothed, np.flatnonzero(is_last[plate]))
            smoothed[stage] = plate, np.cumsum(self.opens[plate]) - 1, state
        return smoothed

    def grid(self, stage: States, groups: Array) -> dict[Ref, Array]:
        """The nodes and log-weights of a latent in some groups.

        They must serve from the prior down to the whole group's posterior. After n rows the posterior lies within a few
        of its own sds of the last one, so the trapezoid rule is taken in x, where the latent is mean + 2 sd sinh(x).
        """
        latent = stage.bucket.latents[0]
        centre, scale = _on_nodes(latent, **{key: value[0] for key, value in self._marginals[latent.var.name].items()})
        middle = np.nanmean(centre, axis=-1, keepdims=True)
        spread = np.sqrt(np.nanmean((centre - middle) ** 2 + scale**2, axis=-1, keepdims=True))
        reach = (6 * spread + np.abs(centre - middle))[..., groups] * 1.6**self.level
        further = (latent.entry.index(index) for index in (*latent.place[:-1], *latent.axes))
        centre, scale, reach = (
            part.transpose(order)[..., None, :]
            for order in [(*further, -1)]
            for part in (centre[..., groups], 2 * scale[..., groups], reach)
        )
        own = centre.shape[len(latent.place) - 1 : -2]
        count = self._grids[self.level]
        steps = np.indices([count] * math.prod(own)).reshape(*own, -1, 1) * 2 / (count - 1) - 1
        end = np.arcsinh(reach / scale)
        weights = np.log(scale * np.cosh(steps * end) * end * 2 / (count - 1))
        log_weights = weights.sum(axis=tuple(range(-2 - len(own), -2)))
        return {latent.nodes: centre + scale * np.sinh(steps * end), stage.log_weights: log_weights}


def _updated(stage: States | Normals, state: State, smoothed: Smoothed, rows: Array) -> State:
    """A stage's posterior at some rows, given the later rows of their groups too."""
    if stage not in smoothed:
        return state
    plate, groups, whole = smoothed[stage]
    later = tuple(part[groups[rows]] for part in whole)
    return stage.given_later(state, later, plate) if isinstance(stage, Normals) else later


def by_sd(found: Arrays) -> Arrays:
    """Scales for arrays whose keys are "MEANING:NAME": each one's "sd:NAME", where there is one."""
    return {key: found[sd] for key in found if (sd := f"sd:{key.partition(':')[2]}") in found}


def _on_nodes(latent: Latent, mean: Array, sd: Array) -> tuple[Array, Array]:
    """Roughly the mean and sd on the scale of the nodes."""
    if latent.var.domain == "real":
        return mean, sd
    rest = 1 - mean if latent.var.domain == "probability" else 1.0
    return np.log(mean / rest), np.minimum(sd / (mean * rest), 1.0)


class Block:
    """Some adjacent rows, with what the earlier ones say of each carried latent. It brings `last` up to date."""

    def __init__(self, source: Filter, rows: Array, last: dict[Expr, State], smoothed: Smoothed) -> None:
        self.plan, self.rows, self._source, self._smoothed = source.plan, rows, source, smoothed
        whole, held = source.data, np.arange(max(0, rows[0] - source.context), rows[-1] + 1)
        part = copied(whole, held, np.zeros(len(held), np.intp), can_be_renumbered(whole.schema))
        self.data = replace(part, sizes=part.sizes | source.grid_sizes, unit_starts=np.array([0, len(held)]))
        self._own = np.arange(len(held) - len(rows), len(held))
        self._opens = {plate: opens[rows] for plate, opens in source.opens.items()}
        self._grids: dict[Ref, Array] = {}
        for stage in source.numeric:
            assert isinstance(stage, States)
            self._grids |= source.grid(stage, part.members[stage.bucket.place[-1].dim])
        self._before: dict[Expr, State] = {}
        self._views = {frozenset(self.plan.outcomes): self._view(self.plan.outcomes, last)}

    def given(self, names: Collection[str]) -> View:
        """The posterior at each row, given the earlier rows and these observations of its own."""
        key = frozenset(names)
        if key not in self._views:
            self._views[key] = self._view(key, None)
        return self._views[key]

    def _view(self, names: Collection[str], last: dict[Expr, State] | None) -> View:
        view = View(self, names)
        for stage in self.plan.carried:
            key, terms = stage.bucket.message, stage.terms(view.values, self._opens, view.beliefs)
            if last is not None:
                opens = self._opens[stage.bucket.place[-1].dim]
                self._before[key], last[key] = stage.remembered(terms, opens, last.get(key))
            belief = stage.belief(self._before[key], terms)
            view.beliefs[key] = replace(belief, parts=_updated(stage, belief.parts, self._smoothed, self.rows))
        return view

    def computed(self, outputs: Sequence[Output], names: Collection[str], inputs: Mapping[Ref, Array]) -> Values:
        """With these observations switched on. The `inputs` have the block's rows last."""
        if not outputs:
            return {}
        plan, source, rows = self.plan, self._source, self.data.schema.rows
        hidden = (name for name in plan.outcomes if name in self.data.seen and name not in names)
        seen = {name: np.full_like(self.data.seen[name], name not in plan.labelled) for name in hidden}
        data = replace(self.data, seen=self.data.seen | seen)
        runner = Runner(Program(plan.outline, {"filter": plan.compiled(tuple(outputs))}), data, source.rule)
        runner.known |= {key: source.engine.runner.known[key] for key in map("size:{}".format, data.schema.plates)}
        switches = {key_of(switch_of(name).var): np.array(float(name in names)) for name in plan.outcomes}
        padding = np.maximum(np.arange(data.sizes[rows]) - self._own[0], 0)
        given = {}
        for ref, value in (self._grids | {ref: value[..., padding] for ref, value in inputs.items()}).items():
            shape = (1, *(runner.sizes[dim] for dim in ref.var.dims))
            given[key_of(ref.var)] = ref.var.dims[-1], np.broadcast_to(value, shape)
        found = runner.run("filter", as_params(source.theta) | switches, 1, by_member=given)[0]
        return {
            one: plan.outputs.laid_out(
                one, found[key_of(one.ref.var)][0][..., data.lying_in(rows, one.plate)[self._own]]
            )
            for one in outputs
        }


class View:
    """The posterior of the latents at each row of a block, given the earlier rows and some of its own observations."""

    def __init__(self, block: Block, names: Collection[str]) -> None:
        self._block, self._names, self._plan = block, names, block.plan
        self.values = block.computed([need for stage in block.plan.carried for need in stage.needs], names, {})
        self.beliefs: dict[Expr, Belief] = {}
        self._states = block.plan.outputs.places(block.plan.joint.states)

    def answers(self, key: str, name: str, inputs: Mapping[Ref, Array]) -> tuple[Array, list[Array]]:
        """The log-probability of each joint state that a question's values depend on, and those values."""
        plan, outputs, inputs = self._plan, self._plan.answers[key, name], dict(inputs)
        for stage in (stage for stage in plan.carried if isinstance(stage, Normals)):
            inputs |= stage.predicted(name, self.values, self.beliefs[stage.bucket.message])
        states = {index for output in outputs for index in output.leading}
        needed, local = set(states), {}
        for own, posterior in plan.local.items():
            if not needed.isdisjoint(own.states):
                needed.update(own.given)
                local[own] = posterior
        found = self._block.computed([*outputs, *local.values()], self._names, inputs)
        factors = [(own.states, own.given, np.log(found[posterior])) for own, posterior in local.items()]
        return self.log_weights(states, factors), [found[output] for output in outputs]

    def log_weights(self, states: Iterable[Index], local: Sequence[tuple[Indices, Indices, Array]] = ()) -> Array:
        """The joint log-posterior of some states.

        `local` has each stage of a row that they need: its states, those that it is given, and its log-posterior.
        """
        weights, kept = np.zeros([1] * (1 + len(self._plan.outputs.axes))), set(states)
        stages = (stage for stage in self._plan.carried if stage.states)
        carried = [(one.states, one.bucket.given, self.beliefs[one.bucket.message].parts[0]) for one in stages]
        needed = set(kept)
        for own, given, posterior in (*local, *carried):
            if not needed.isdisjoint(own):
                unread = self._plan.outputs.places(state for state in own if state not in kept)
                weights = log_total(np.maximum(weights + posterior, LOG_ZERO), unread)
                needed.update(given)
        return weights

    def log_mean(self, weights: Array, logs: Array) -> Array:
        """log E[exp(logs)] over the states."""
        return log_total(np.where(weights > _NEGLIGIBLE, weights + logs, 10 * _NEGLIGIBLE), self._states)

    def mean(self, weights: Array, value: Array) -> Array:
        """Over the states. The value may have further last axes."""
        shares = np.exp(weights).reshape(weights.shape + (1,) * (value.ndim - weights.ndim))
        return np.asarray(np.where(shares == 0, 0.0, shares * value).sum(axis=self._states, keepdims=True))

    def mixed(self, weights: Array, mean: Array, variance: Array | float) -> tuple[Array, Array]:
        """The mean and the sd of a mixture over the states."""
        centre = self.mean(weights, mean)
        return centre, np.sqrt(self.mean(weights, variance + (mean - centre) ** 2))

    def latent_values(self) -> dict[tuple[Var, int], Array]:
        """Those of `FilterPlan.values`, with a latent's own axes as one last axis."""
        found = self._block.computed(list(self._plan.values.values()), self._names, {})
        return {key: found[output] for key, output in self._plan.values.items()}

    def marginals(self) -> Arrays:
        """For each carried latent, "probability:NAME" [row, state, *axes], or else "mean:NAME" and "sd:NAME"."""
        plan, found, sizes = self._plan, {}, self._block.data.sizes
        values = self.latent_values()
        for stage, latent in ((one, latent) for one in plan.carried for latent in one.bucket.latents):
            declared = plan.model.schema.variables.get(latent.var.name)
            if declared is None or declared.role != "latent":
                continue
            weights = self.log_weights((*stage.bucket.given, *latent.states[-1:]))
            if isinstance(stage, Normals):
                parts = self.mixed(weights, *stage.moments(latent.var, self.beliefs[stage.bucket.message]))
            elif declared.of is None:
                parts = self.mixed(weights, values[latent.var, 0], 0.0)
            else:
                is_level = values[latent.var, 0][..., None] == np.arange(sizes[declared.of])
                parts = (self.mean(weights, is_level),)  # type: ignore[assignment]
            for meaning, part in zip(("probability",) if declared.of else ("mean", "sd"), parts, strict=True):
                held, levels = (*latent.place[:-1], *latent.axes), part.shape[-1:] * bool(declared.of)
                part = plan.outputs.only(latent.place[:-1], part).reshape(-1, *(sizes[i.dim] for i in held), *levels)
                order = (*[-1] * len(levels), *(1 + held.index(index) for index in latent.entry))
                found[f"{meaning}:{latent.var.name}"] = part.transpose(0, *order)
        return found

    def cells(self, name: str, value: Array, *first: Index) -> Array:
        """A mean over the states, as [row, *first, *the observation's other axes]."""
        return self._plan.outputs.only((*first, *self._plan.outcomes[name].target.positions[1:]), value)
