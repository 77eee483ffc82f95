"""One model on one dataset: the EM step, the objective, the score and the posteriors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial, singledispatch
from typing import Any, NamedTuple

import numpy as np

from .arrays.sharing import Mapper
from .collapse import CollapseTest
from .counts import sufficient_terms, terms_for_data
from .data.dataset import Dataset
from .data.lists import lists_in
from .data.sampling import sample_of
from .data.tiles import can_be_cut
from .diagnosis import (
    faults_in_values,
    first_fault,
    impossible_unit,
    improper_words,
    require_possible,
)
from .mstep.blocks import Blocks, MStep, as_params
from .mstep.newton import Effort
from .parameters.layout import Layout
from .passes.extents import first_rule, quadrature_rules
from .passes.runner import Given, Runner
from .program import FUSED, Program
from .refinement import rule_error, sufficient_rule
from .schema import Array, Arrays, Fix
from .solvers.quadrature import Method, Rule

_PART_ROWS = 1 << 16


class Path(NamedTuple):
    """Some plain EM steps, as arrays [step, S, …]."""

    objectives: Array  # where each began
    ends: Array  # flat
    is_usual: Array  # false where the step needs more care than it was given


class Engine:
    """Every `theta` maps each parameter, fixed ones too, to an array with one leading axis of S values side by side.

    Nothing raises for a bad `theta`: its objective is not `is_sound`, and the other S - 1 are unaffected.
    `nodes` is a number of Gauss-Hermite nodes to keep to, or the rule of quadrature from which `refine` goes on.
    """

    holds_table = True  # `data` has every row
    copies = 1.0  # of the table's rows that each row of `data` stands for, on average
    # Where a back end can take many steps at once: from an engine, flat points and the most steps.
    paths: Callable[[Engine, Array, int], Path | None] | None = None

    def __init__(
        self,
        program: Program,
        data: Dataset,
        fixes: Iterable[Fix] = (),
        nodes: int | Rule | None = None,
        mapper: Mapper = map,
        backend: str = "numpy",
    ) -> None:
        self.program, self.data, self.fixes, self.backend = program, data, tuple(fixes), backend
        self.outline, self.layout = program.outline, Layout(data, self.fixes)
        self.set_nodes, self.quadrature_error = None if isinstance(nodes, Rule) else nodes, 0.0
        self.runner = Runner(program, data, first_rule(self.outline, data, nodes), mapper, fused=backend == "native")
        self._blocks, self._mapper = Blocks(self.outline, self.layout), mapper
        self.q: Arrays = {}  # where the objective is a bound, the fit's carried arrays, with S = 1
        if self.outline.supports:
            require_possible(data, self.outline.supports, self._pass("supports", self.layout.default(1))[0])

    @property
    def batch_limit(self) -> int:
        """The largest S that is run at once. A larger one is split."""
        return self.runner.batch_limit

    @property
    def rule(self) -> Rule:
        """The rule of quadrature in use."""
        return self.runner.rule

    @property
    def nodes(self) -> int:
        """Its nodes along each dimension."""
        return self.rule.nodes

    def with_rule(self, rule: Rule) -> Engine:
        """The same under another rule of quadrature."""
        other = copy(self)
        other.runner = self.runner if rule == self.rule else self.runner.with_rule(rule)
        return other

    def finer_rule(self) -> Rule:
        """A rule that is much more exact than the one in use."""
        rules = [rule for rule in quadrature_rules(self.outline, self.data, self.rule) if rule.method != Method.HERMITE]
        finer = (rule for rule in rules if rule > self.rule and (rule.nodes > self.rule.nodes or self.rule in rules))
        return next(finer, rules[-1])

    def cover_counts(self) -> None:
        """Before a search, take enough terms of each sum over a count for the data to be possible."""
        if self.outline.counts:
            self._use(self.rule._replace(terms=terms_for_data(self, partial(over_parts, self), self.layout.default(1))))

    def refine(self, theta: Arrays) -> bool:
        """With S = 1, move on to a rule under which the log-likelihood at theta is right. True if the rule changed.

        `quadrature_error` is then the error that is left, which is large only at the finest rule or with set `nodes`.
        """
        parts, changed = partial(over_parts, self), False
        if self.outline.counts:
            changed = self._use(self.rule._replace(terms=sufficient_terms(self, parts, theta)))
        if not self.outline.nodes:
            return changed
        rules = quadrature_rules(self.outline, self.data, self.rule)
        if self.rule not in rules[:-1] or self.set_nodes:
            self.quadrature_error = rule_error(parts, self.rule, self.finer_rule(), theta)
            return changed
        rule, self.quadrature_error = sufficient_rule(parts, rules[rules.index(self.rule) :], theta)
        return self._use(rule) or changed

    def _use(self, rule: Rule) -> bool:
        changed, self.runner = rule != self.rule, self.with_rule(rule).runner
        return changed

    def on(self, part: Dataset) -> Engine:
        """The same on a part of the table, which has been checked. As a number, a plate is still the whole's size."""
        other = copy(self)
        other.data, other.runner = part, Runner(self.program, part, self.rule, self._mapper, self.backend == "native")
        other.runner.known, other.copies = self.runner.known, 1.0
        return other

    def merged(self) -> Engine:
        """An engine with the same sums, on fewer rows if many are equal."""
        few = self.data.merged if self.holds_table and not self.outline.carried else None
        if few is None:
            return self
        other = self.on(few)
        other.copies = self.data.n_units / few.n_units
        return other

    def step(self, theta: Arrays, effort: Effort = Effort.FULL) -> tuple[Array, Arrays]:
        """The objective (log-likelihood + log prior) at theta, and the result of one E-step and one M-step.

        A full effort is plain EM. Otherwise the posterior is first moved uphill, where the derivation has a way.
        """
        moves = effort != Effort.FULL and self.runner.can_accelerate
        prefix, free = ("moved_", self._free) if moves else ("", {})

        def on_batch(part: Arrays, at: slice) -> tuple[Array, Arrays]:
            part = self._blocks.stacked(part)
            arrays, count = as_params(part) | free, at.stop - at.start
            statistics, (objective, _) = self.runner.run(f"{prefix}sweep", arrays, count)
            given = self.runner.given(f"{prefix}posterior", arrays)
            q = {array.key: statistics[array.key] for array in self.outline.carried}
            return objective, MStep(self.runner, self._blocks, part, count, given, statistics).run(effort) | q

        return self._in_batches(on_batch, theta, self.runner.batches_in_a_step)

    def evaluate(self, theta: Arrays) -> tuple[Array, Array]:
        """The objective and the log-likelihood."""
        objective, loglik = self._pass("loglik", theta)[1]
        return objective, loglik

    def quick_objective(self, theta: Arrays) -> Array:
        """[S]: the objective, or a cheaper value that is finite exactly where the objective is."""
        return self.evaluate(theta)[0]

    def carrying(self) -> Engine:
        """The same, with a layout that also has q where that is state. A search moves both."""
        return self

    def settled(self, theta: Arrays) -> Arrays:
        """Theta with its q converged, where that is state."""
        return theta

    def started(self, theta: Arrays) -> Arrays:
        """The same for S = 1, where no q near the best is known."""
        return theta

    def for_seeding(self) -> tuple[Engine, bool]:
        """The engine whose `from_seeds` is to make the starts, and whether it has only a sample of the data."""
        sample = sample_of(self.data)
        return (self, False) if sample is None else (self.on(sample), True)

    def from_seeds(self, theta: Arrays, seeds: Arrays) -> Arrays:
        """One M-step from a guessed posterior. `theta` is the pivot, and where numeric updates begin.

        `seeds` has, for each discrete latent, probabilities [S, state, *other axes, plate], and for each continuous
        one, values [S, *other axes, plate] inside its domain.
        """
        # These passes are not fused, and on a kernel's long tiles their arrays would be large.
        runner = Runner(self.program, self.data, self.rule, self._mapper) if self.backend == "native" else self.runner
        runner.known = self.runner.known

        def on_batch(part: Arrays, at: slice) -> Arrays:
            given = self._given_seeds({name: seed[at] for name, seed in seeds.items()})
            return MStep(runner, self._blocks, self._blocks.stacked(part), at.stop - at.start, given, None).run()

        return self._in_batches(on_batch, theta)

    def _given_seeds(self, seeds: Arrays) -> Given:
        schema, variables = self.data.schema, self.data.schema.variables
        continuous = {name: seed for name, seed in seeds.items() if variables[name].of is None}
        # A guess at a continuous latent is given a little variance, or it could explain the data exactly.
        spreads = {name: seed.reshape(len(seed), -1).var(axis=1) / 10 for name, seed in continuous.items()}
        cut = {f"seed:{name}": (schema.plate_of(variables[name]), seed) for name, seed in seeds.items()}
        return Given("seed", as_params(spreads, "spread"), cut)

    @cached_property
    def prior_bounds(self) -> list[tuple[str, Array, Array]]:
        """For each prior with hard bounds, its parameter and the lowest and highest value of every entry."""
        ends = iter(self._pass("prior_bounds", self.layout.default(1))[1] if self.outline.prior_bounds else ())

        def spread(bound: Fix, otherwise: float) -> Array:
            return np.where(*self.layout.entries(replace(bound, value=next(ends)[0]), self.data), otherwise)

        return [(bound.param, spread(bound, -np.inf), spread(bound, np.inf)) for bound in self.outline.prior_bounds]

    def marginals(self, theta: Arrays) -> dict[str, Arrays]:
        """For each latent, "probability" or else "mean" and "sd", laid out as the seeds are.

        A vector observation with missing cells has them too: its cells' expected distance from their filling.
        """
        marginals: dict[str, Arrays] = {}
        for key, value in self._pass("summaries", theta)[0].items():
            meaning, name = key.split(":", 1)
            with np.errstate(invalid="ignore"):
                marginals.setdefault(name, {}).update(
                    {"sd": np.sqrt(value)} if meaning == "variance" else {meaning: value}
                )
        return marginals

    def evidence(self, theta: Arrays, survey: bool = False, fused: bool = False) -> Array:
        """Each term of the log-likelihood, unweighted: [S, outermost plate]. `survey` is that of `adaptive_nodes`."""
        sizes = {"#survey": 1} if survey else None
        (evidence,) = self._pass(self.named("evidence", fused), theta, sizes=sizes)[0].values()
        return evidence

    def log_prior_masses(self, theta: Arrays) -> list[Array]:
        """For each count, the log of its prior's mass in the terms that are summed: [S, its plate]."""
        return list(self._pass("counts", theta)[0].values())

    def unit_logliks(self, theta: Arrays) -> Array:
        """log p(each unit's observed data), unweighted: [S, unit]."""
        evidence = self.evidence(theta)
        return evidence if len(self.data.schema.plates) > 1 else self._by_unit(evidence)

    def best_paths(self, theta: Arrays) -> Arrays:
        """For each latent of a discrete chain, its states [*further plates, row] on the most likely path, for S = 1.

        The path is most likely jointly with the states of the latents above it, with those beside it summed out.
        """
        found, paths = self._pass("paths", theta)[0], {}
        rows = self.data.sizes[self.data.schema.rows]
        starts = self.data.unit_starts
        assert starts is not None
        unit = np.repeat(np.arange(self.data.n_units), np.diff(starts))
        for n, (latents, given) in enumerate(self.outline.chains):
            further = found[f"steps:{n}"].shape[1 + given : -1]
            steps, prior = (found[f"{key}:{n}"].reshape(-1, int(np.prod(further)), rows) for key in ("steps", "given"))
            best = (self._by_unit(steps.sum(axis=1))[:, unit] + prior[:, 0]).argmax(axis=0)
            for m, name in enumerate(latents):
                states = np.take_along_axis(found[f"state{m}:{n}"].reshape(steps.shape), best[None, None], axis=0)
                states = states.reshape(*further, rows).astype(np.intp)
                digits = self.runner.known.get(f"digits:{name}")
                paths[name] = states if digits is None else np.moveaxis(digits[states], len(further), -1)
                if among := self.data.schema.variables[name].among:  # its states are the places in that list
                    lists = lists_in(self.data.arrays, among)
                    paths[name] = lists.items[lists.starts + np.minimum(states, lists.lengths - 1)]
        return paths

    def score(self, theta: Arrays, fused: bool = False) -> Arrays:
        """The gradient of the objective in every entry, each taken as a free variable, by Fisher's identity."""
        results = self._pass(self.named("score", fused), theta)[1]
        slopes = self._blocks.unstacked(dict(zip(self.outline.estimated, results, strict=True)))
        return {name: slopes.get(name, np.zeros_like(value)) for name, value in theta.items()}

    def named(self, name: str, fused: bool) -> str:
        """The name of a pass, or if `fused`, of its kernel where there can be one."""
        return FUSED + name if fused and self.backend == "native" and not self.outline.carried else name

    def stacked(self, theta: Arrays) -> Arrays:
        """The parameters, and the stacks of them that passes read."""
        return self._blocks.stacked(theta)

    def collapsed(self, theta: Arrays) -> list[str | None]:
        """For each of the S, None, or a clause naming the component, column and parameters that have collapsed."""
        if not self.outline.collapse_checks:
            return [None] * _count(theta)
        return self._collapse_test.clauses(lambda sizes: self._pass("collapse_checks", theta, sizes)[1], _count(theta))

    def explain_unsound(self, theta: Arrays) -> str:
        """With S = 1, a clause that says why the objective is not sound: which row, parameter or statement."""
        unit = impossible_unit(self.data, self.evidence(theta)[0])
        need = first_fault(self.data, self.outline.needs, self._pass("needs", theta)[0]) if self.outline.needs else None
        if unit is None:
            return "the prior's density is 0 or unbounded at these parameters"
        value = next(faults_in_values(self.layout, theta), None)
        return (unit[0] if unit[1] and value is None else None) or value or need or improper_words(self.data) or unit[0]

    def undetermined(self, theta: Arrays) -> list[str]:
        """With S = 1, the parameters that enter a rank-deficient linear solve."""
        blocks = [
            inner for block in self.outline.blocks for inner in (block, *block.profiled) if inner.rule == "linear"
        ]
        if blocks:
            self.step(theta)
        flags: Arrays = {}
        for block in blocks:
            flags |= self._blocks.systems[block.name].unpacked(self._blocks.ascents[block.name].undetermined)
        return [name for name, flag in self._blocks.unstacked(flags).items() if flag.any()]

    def stalled(self, theta: Arrays) -> list[str]:
        """With S = 1, the parameters of a numeric update that stops short of Q's maximum."""
        blocks = [block for block in self.outline.blocks if block.rule == "newton"]
        if blocks:
            self.step(theta)
        names = [unknown.name for block in blocks if self._blocks.stalled[block.name][0] for unknown in block.unknowns]
        return [member for name in names for member in self.outline.stacks.get(name, (name,))]

    @cached_property
    def _collapse_test(self) -> CollapseTest:
        return CollapseTest(self.data, self.layout, self.outline.collapse_checks)

    @cached_property
    def _free(self) -> Arrays:
        return {f"const:#free {name}": 1.0 - self._blocks.fixed[name] for name in self.outline.coefficients or ()}

    def _by_unit(self, rows: Array) -> Array:
        starts = self.data.unit_starts
        if starts is None:
            return rows
        padded = np.concatenate([rows, np.zeros((*rows.shape[:-1], 1))], axis=-1)
        return np.where(np.diff(starts) > 0, np.add.reduceat(padded, starts[:-1], axis=-1), 0.0)

    def _pass(
        self, name: str, theta: Arrays, others: Arrays | None = None, sizes: dict[str, int] | None = None
    ) -> tuple[Arrays, tuple[Array, ...]]:
        def on_batch(part: Arrays, at: slice) -> tuple[Arrays, tuple[Array, ...]]:
            return self.runner.run(
                name, as_params(self._blocks.stacked(part)) | (others or {}), at.stop - at.start, sizes=sizes
            )

        return self._in_batches(on_batch, theta, self.runner.batches_in_a_step if name == "loglik" else 1)

    def _in_batches(self, on_batch: Callable[[Arrays, slice], Any], theta: Arrays, at_once: int = 1) -> Any:
        count, limit = _count(theta), at_once * self.batch_limit
        with np.errstate(all="ignore"):
            if count <= limit:
                return on_batch(theta, slice(0, count))
            spans = [slice(at, min(at + limit, count)) for at in range(0, count, limit)]
            return _concatenated([on_batch({name: value[at] for name, value in theta.items()}, at) for at in spans])


@singledispatch
def over_parts(engine: Engine, function: Callable[[Engine], Any]) -> list[Any]:
    """A function of each part of the table in turn, so that no array need have an entry for every row."""
    data = engine.data
    step = max(1, _PART_ROWS * data.n_units // data.sizes[data.schema.rows])
    if step >= data.n_units or not can_be_cut(data.schema):
        return [function(engine)]
    parts = (data.take(start, start + step) for start in range(0, data.n_units, step))
    return [function(engine.on(part)) for part in parts if part.sizes[data.schema.rows]]


def _count(theta: Arrays) -> int:
    return len(next(iter(theta.values()))) if theta else 1


def _concatenated(parts: list[Any]) -> Any:
    """Join equal nests of tuples and dicts along the leading axis of their arrays."""
    if isinstance(parts[0], dict):
        return {key: _concatenated([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], tuple):
        return tuple(_concatenated(list(group)) for group in zip(*parts, strict=True))
    return np.concatenate(parts)
