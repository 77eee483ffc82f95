"""The posterior expectation of any expression of a model, for each row or group."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sympy import Add, Expr

from ..algebra.nodes import Index, Ref
from ..backends.engines import gaps_of
from ..backends.numpy_code import numpy_routine
from ..backends.passes import pass_of
from ..derive.estep.planner import Plan, Planner
from ..derive.estep.posterior import Posterior
from ..derive.plates import Place, array
from ..lower.passes import PassBuilder
from ..lower.schedule import nodes_of
from ..lower.tape import Names
from ..model.checked import CheckedModel, Family
from ..model.cuts import cut_draws, is_piece
from ..model.states import with_states_listed
from ..runtime.engine import Engine
from ..runtime.errors import ModelError
from ..runtime.mstep.blocks import as_params
from ..runtime.passes.extents import quadrature_rules
from ..runtime.passes.runner import Runner
from ..runtime.program import Program
from ..runtime.schema import PREDICTOR, Array, Arrays
from ..runtime.solvers.quadrature import Method, Rule

Case = tuple[Expr, Expr]  # a condition, and the value where it holds
Evaluation = Callable[[Engine, Arrays], list[Array]]  # at a theta


class Expectations:
    """Expressions are written at the indices of `draws`. A latent goes on quadrature nodes if they need it to."""

    def __init__(self, model: CheckedModel, engine: Engine, by_pieces: bool = True) -> None:
        """`by_pieces` is needed to ask for the probability of an event."""
        self.model, self.engine, self.data = model, engine, engine.data
        gaps = gaps_of(engine.data)
        draws = tuple(cut_draws(with_states_listed(model, gaps.labelled), gaps.missing, by_pieces))
        self._planner = Planner(replace(model, draws=draws, events=()), gaps)
        self.draws = [self._planner.plates.standard(draw) for draw in draws]
        self.families: dict[str, Family] = {}

    def compiled(
        self, place: Place, outputs: Sequence[Sequence[Case]], axes: Sequence[Index], **sizes: int
    ) -> Callable[[Arrays], list[Array]]:
        """From theta to each output's expectation [*axes, *place]. Raises `ModelError` where there is no way to it."""

        def targets(posterior: Posterior) -> Iterator[tuple[Ref, Expr]]:
            for n, cases in enumerate(outputs):
                value = Add(*(posterior.mean(*case, place) for case in cases))
                yield array(str(n), *axes, *place, role="expected"), value

        function = partial(expected_values, self.program(targets, *sizes), sizes=sizes)
        return partial(self.evaluated, function, [[index.dim for index in (*axes, *place)]] * len(outputs))

    def evaluated(self, function: Evaluation, dims: Sequence[Sequence[str]], theta: Arrays) -> list[Array]:
        """The arrays that a function gives, which have these dims."""
        return function(self.engine, theta)

    def program(self, targets: Callable[[Posterior], Iterable[tuple[Ref, Expr]]], *dims: str) -> Program:
        """Its pass "expected" computes the arrays that `targets` defines, which may have further `dims`."""

        def ask(plan: Plan) -> tuple[Posterior, list[tuple[Ref, Expr]]]:
            posterior = Posterior(plan)
            return posterior, list(targets(posterior))

        try:
            posterior, defined = self._planner.plan(ask)
        except ModelError:
            if PREDICTOR in self.engine.outline.nodes and any(is_piece(draw.var) for draw in self.draws):
                remedy = "Write that as a Bernoulli observation"
                raise ModelError(f"a normal bound does not give the probability of an event. {remedy}") from None
            raise
        joint = posterior.joint
        names = Names(self.model.schema.plates, tuple(dict.fromkeys(state.dim for state in joint.states)))
        builder = PassBuilder("expected", names, posterior.definitions(), joint.families | self.families)
        for target, value in defined:
            builder.each(target, value)
        outline = replace(
            self.engine.outline,
            nodes=nodes_of(posterior.stages),
            states=tuple(tuple(i.dim for i in s.given + s.previous + s.states) for s in posterior.stages if s.states),
        )
        # The engine's own latents may be inputs here, and then have no nodes.
        gone = {f"#nodes:{name}" for name in self.engine.outline.nodes.keys() - outline.nodes.keys()}
        widths = tuple(tuple(dim for dim in width if dim not in gone) for width in outline.widths)
        widths += tuple((*states, *dims) for states in ((), *outline.states))
        called = tuple(tuple(dim for dim in width if dim not in gone) for width in outline.called_widths)
        outline = replace(outline, widths=widths, stored_widths=widths, called_widths=called)
        return Program(outline, {"expected": pass_of(builder.plan(), numpy_routine)})


@np.errstate(all="ignore")
def expected_values(
    program: Program, engine: Engine, theta: Arrays, sizes: Mapping[str, int] | None = None, refine: bool = True
) -> list[Array]:
    """Run an `Expectations.program` on an engine's data, with S = 1.

    A quadrature rule for the posterior may not suit what is averaged, so with `refine` finer ones are tried.
    """
    outline, data = program.outline, replace(engine.data, sizes={**engine.data.sizes, **(sizes or {})})
    rule, rules = engine.rule, quadrature_rules(outline, data, engine.rule)
    if not outline.nodes or not refine or (outline.nodes == engine.outline.nodes and engine.set_nodes):
        rules = [rule]
    elif rule.method == Method.PANELS:
        rules = [max(one for one in rules if one <= rule)]
    else:
        rules = [one for one in rules if one.method == Method.TRAPEZOID]
        rules = [one for one in rules[:-1] if one >= rule] + rules[-1:]

    def under(rule: Rule) -> list[Array]:
        return [
            value[0]
            for value in Runner(program, data, rule).run("expected", as_params(engine.settled(theta)), 1)[0].values()
        ]

    values = under(rules[0])
    for finer in rules[1:]:
        rough, values = values, under(finer)
        if all(np.allclose(a, b, rtol=1e-5, atol=1e-7, equal_nan=True) for a, b in zip(rough, values, strict=True)):
            break
    return values
