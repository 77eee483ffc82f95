"""What a filter computes, from the plan of the model's E-step.

Each observation's terms are multiplied by a switch. With those of a row switched off, the stages give the posterior
of its latents before it is seen, while later rows can still read its values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import product

from sympy import Expr, S

from ...algebra.calculus import degree
from ...algebra.nodes import Both, Early, Index, Less, Previous, Ref, Select, lag_of, parts_of, variables
from ...backends.numpy_code import numpy_routine
from ...backends.passes import pass_of
from ...derive.estep.averaging import Averaging
from ...derive.estep.buckets import OUTER, Bucket
from ...derive.estep.methods.quadrature import use_nodes
from ...derive.estep.planner import Plan, Planner
from ...derive.joint.log_joint import expressions_of
from ...lower.passes import PassBuilder
from ...lower.schedule import nodes_of
from ...lower.tape import Names
from ...model.checked import Branch, CheckedModel, Draw, Family
from ...model.cuts import cut_draws, is_piece
from ...model.states import with_states_listed
from ...runtime.data.dataset import Dataset
from ...runtime.engine import Engine
from ...runtime.errors import ModelError
from ...runtime.gaps import gaps_of
from ...runtime.passes.extents import quadrature_rules
from ...runtime.program import Outline, Pass
from ...runtime.schema import Schema
from ..means import as_normal, normal_branch, scalar_branch
from .normals import Normals
from .outputs import Output, Outputs, switch_of
from .states import States

_MOST_AXES = 56  # numpy has 64

# From a draw, one of its branches as the distribution of one cell, and the families so far: some values given the
# latents. It raises `ModelError` where there are none.
Question = Callable[[Draw, Branch, dict[str, Family]], Sequence[Expr]]


def outcomes_of(model: CheckedModel) -> dict[str, Draw]:
    """The statements of the observations, with those that are `censored between`."""
    return {draw.var.name: draw for draw in model.draws if draw.var.role == "observed" or draw.exact is not None}


def weights_bear(schema: Schema) -> bool:
    """Whether the copies that a weight stands for tell of one another."""
    return schema.repeats_rows or schema.is_one_unit


def why_no_filter(engine: Engine) -> str:
    """Where the E-step has no exact state of a fixed size that sums up the earlier rows, the reason."""
    if engine.outline.objective == "elbo":
        return "its E-step only bounds the likelihood"
    return "its groups are crossed" if engine.data.schema.is_crossed else ""


def require_unrepeated(data: Dataset) -> None:
    if weights_bear(data.schema) and (data.weights[data.schema.rows] != 1).any():
        raise ModelError("the copies that a weight stands for share a latent, and have no order")


def read_in_row(draws: Mapping[str, Draw], name: str) -> set[str]:
    """The other variables of the same row that one depends on, directly or through others."""
    found, pending = set[str](), [name]
    while pending:
        parts = (part for e in expressions_of(draws[pending.pop()]) for part in parts_of(e))
        refs = (part for part in parts if isinstance(part, Ref) and part.var.name in draws)
        read = {ref.var.name for ref in refs if not any(isinstance(at, Previous) for at in ref.positions[:1])}
        pending += read - found
        found |= read
    return found - {name}


def rows_read(model: CheckedModel) -> int:
    """How many rows back the statements look."""
    parts = [part for draw in (*model.draws, *model.events) for e in expressions_of(draw) for part in parts_of(e)]
    return max([1, *map(lag_of, parts), *(int(part.args[2]) for part in parts if isinstance(part, Early))])


class FilterPlan:
    """Raises `ModelError` with the reason where a model cannot be filtered.

    `answers` has the outputs for each question and observation, and `refusals` the reason where there are none.
    """

    def __init__(self, model: CheckedModel, engine: Engine, questions: Mapping[str, Question]) -> None:
        if cause := why_no_filter(engine):
            raise ModelError(cause)
        require_unrepeated(engine.data)
        self.model, self._engine, self._questions = model, engine, questions
        gaps, outcomes = gaps_of(engine.data), outcomes_of(model)
        draws = cut_draws(with_states_listed(model, gaps.labelled), gaps.missing, by_pieces=True)
        # An observation that the E-step takes for a latent is switched off by hiding its labels.
        self.labelled = outcomes.keys() & gaps.labelled
        switched = (_switched(draw) if draw.var.name in outcomes.keys() - self.labelled else draw for draw in draws)
        planner = Planner(replace(model, draws=tuple(switched), events=()), gaps)
        self.draws = {draw.var.name: planner.plates.standard(draw) for draw in draws}
        self.outcomes = {name: self.draws[name] for name in outcomes}
        planner.plan(self._ask)
        if len(self.outputs.axes) > _MOST_AXES:
            raise ModelError(f"its discrete latents and further dims number more than {_MOST_AXES}")
        self.compiled = cache(self._compiled)

    def _ask(self, plan: Plan) -> None:
        self.joint, self.outputs = plan.joint, Outputs()
        self.families: dict[str, Family] = {}
        self.carried: list[States | Normals] = []
        self._steps = []
        for step in plan.steps:
            bucket = plan.buckets.get(step.stage)
            if step.stage.is_factor:
                raise ModelError("its predictive distribution needs quadrature in more than two dimensions")
            if bucket is not None and (bucket.sequential or plan.joint.plates.level(bucket.place)):
                self.carried.append(self._carried(bucket))
            else:
                self._steps.append(step)
        self.stages = [step.stage.substituted(OUTER, S.One) for step in self._steps]
        self.local = {s: self.outputs.new(S(s.posterior), s.plates) for s in self.stages if s.states}
        every = [step.stage for step in plan.steps]
        whole = tuple(tuple(i.dim for i in s.given + s.previous + s.states) for s in every if s.states)
        self.whole = replace(self._engine.outline, nodes=nodes_of(every), states=whole)
        self.rules = quadrature_rules(self.whole, self._engine.data, self._engine.rule)
        self.answers: dict[tuple[str, str], list[Output]] = {}
        self.refusals: dict[str, str] = {}
        for (key, question), (name, draw) in product(self._questions.items(), self.outcomes.items()):
            try:
                self.answers[key, name] = self._answer(draw, question)
            except ModelError as error:
                self.refusals[name] = str(error)
        self.values = {  # of each carried latent that has states, at each lag that later rows read
            (latent.var, lag): self.outputs.new(
                latent.stand_in(Previous(latent.place[-1], lag) if lag else latent.place[-1], *latent.entry),
                latent.place,
                trailing=[latent.axes],
            )
            for stage in self.carried
            for latent in stage.bucket.latents
            if latent.enumerated and not is_piece(latent.var)
            for lag in range(max(latent.lagged, 1))
        }

    def _carried(self, bucket: Bucket) -> States | Normals:
        for latent in bucket.latents:
            if latent.intervals or latent.among or latent.var.of in self.model.schema.lists:
                raise ModelError(f"'{latent.var.name}' links rows, and is cut at data or picks from a list")
        if bucket.latents[0].enumerated:
            inner = {one.bucket.message: one.bucket for one in self.carried}
            counted = {id(draw) for one in self.carried if isinstance(one, Normals) for draw in one.draws}
            return States(bucket, self.outputs, inner, counted)
        if not all(latent.unknown().domain == "real" for latent in bucket.latents):
            raise ModelError(use_nodes(bucket.latents[0]).reason)
        return Normals(bucket, self.outputs, self.joint, self._engine.data.sizes)

    def _answer(self, draw: Draw, question: Question) -> list[Output]:
        values: list[Expr] = []
        for branch in draw.branches:
            found = question(draw, self._given_states(draw, branch), self.families)
            values = [Select(branch.guard, *pair) for pair in zip(found, values or found, strict=True)]
        values = [self.joint.local(value) for value in values]
        held = frozenset().union(*map(variables, values))
        for latent in (latent for latent in self.joint.latents if not held.isdisjoint(latent.unknowns)):
            raise ModelError(use_nodes(latent).reason)
        return [self.outputs.new(value, draw.plates, draw.axes) for value in values]

    def _given_states(self, draw: Draw, branch: Branch) -> Branch:
        """The distribution of one cell. A normal one takes in the variance of the normal latents in its mean."""
        law = as_normal(draw, branch, draw.axes)
        for stage in (stage for stage in self.carried if isinstance(stage, Normals)):
            if law and (arrays := stage.predictive(draw)):
                return normal_branch(branch, arrays[0], arrays[2], law.logged)
        if law is None or draw.truncation:
            return scalar_branch(draw, branch)
        mean, variance = self.joint.local(law.mean), self.joint.local(law.covariance)
        exact = [latent for latent in self.joint.latents if not latent.enumerated]
        read = [latent for latent in exact if latent.unknown() in variables(mean) | variables(variance)]
        unknowns = [latent.unknown() for latent in read]
        is_normal = all(latent.var.domain == "real" and not latent.intervals for latent in read)
        if not (read and is_normal and degree(mean, unknowns) == 1 and degree(variance, unknowns) == 0):
            return scalar_branch(draw, branch)
        averaging = Averaging(self.joint, self._steps)
        centre = averaging.integrated(mean, draw.plates)
        spread = averaging.integrated((mean - centre) ** 2, draw.plates)
        return normal_branch(branch, centre, (variance + spread) ** S.Half, law.logged)

    def _compiled(self, outputs: tuple[Output, ...]) -> Pass:
        names = Names(self.model.schema.plates, tuple(dict.fromkeys(state.dim for state in self.joint.states)))
        definitions = {var: item for stage in self.stages for var, item in stage.definitions.items()}
        builder = PassBuilder("filter", names, definitions, self.joint.families | self.families)
        for output in outputs:
            builder.each(output.ref, output.value)
        return pass_of(builder.plan(), numpy_routine)

    @cached_property
    def outline(self) -> Outline:
        """That of the passes, in which only a row's own latents have their nodes placed."""
        return replace(
            self.whole,
            nodes=nodes_of(self.stages),
            states=(),
            widths=(),
            stored_widths=(),
            coupled=(),
            coefficients=None,
        )

    def width(self, sizes: Mapping[str, int]) -> int:
        """About how many numbers the largest array has for each row."""

        def count(indices: Iterable[Index]) -> int:
            return math.prod(sizes[index.dim] for index in indices)

        states = max((math.prod(sizes[dim] for dim in dims) for dims in self.whole.states), default=1)
        cells = max(count((*draw.plates[:-1], *draw.axes, *draw.axes)) for draw in self.draws.values())
        return states * cells * max([1, *(4 * one.size**2 for one in self.carried if isinstance(one, Normals))])

    def parents(self, name: str) -> frozenset[str]:
        """The observations of the same row that one depends on, directly or through others."""
        return frozenset(read_in_row(self.draws, name) & self.outcomes.keys())


def _switched(draw: Draw) -> Draw:
    is_on = Less(0, switch_of(draw.var.name))
    return replace(draw, branches=tuple(replace(one, guard=Both(is_on, one.guard)) for one in draw.branches))
