"""The posterior expectation of any expression of a model, for each row or group."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from sympy import Add, Expr, Mul, exp

from ..algebra.calculus import degree
from ..algebra.nodes import Index, Select, Var, replace_entries, variables
from ..algebra.products import monomials
from ..backends.engines import gaps_of
from ..backends.numpy_code import numpy_routine
from ..backends.programs import pass_of
from ..derive.estep.buckets import Integral
from ..derive.estep.planner import Plan
from ..derive.estep.posterior import Posterior
from ..derive.joint.latents import Choices, Replan
from ..derive.joint.log_joint import Joint
from ..derive.plates import Place, Plates, array
from ..lower.passes import PassBuilder
from ..lower.tape import Names
from ..model.checked import CheckedModel, Family
from ..runtime.engine import Engine
from ..runtime.mstep.blocks import as_params
from ..runtime.passes.extents import quadrature_rules
from ..runtime.passes.runner import Runner
from ..runtime.program import Program
from ..runtime.schema import Array, Arrays
from ..runtime.solvers.quadrature import Method, Rule

Case = tuple[Expr, Expr]  # a condition, and the value where it holds


class Expectations:
    """Expressions are written at the indices of `draws`. A latent goes on quadrature nodes if they need it to."""

    def __init__(self, model: CheckedModel, engine: Engine) -> None:
        self._model, self._engine, self._plates, self._choices = model, engine, Plates(model), Choices()
        self.draws = [self._plates.standard(draw) for draw in model.draws]
        self.families: dict[str, Family] = {}

    def compiled(
        self, place: Place, outputs: Sequence[Sequence[Case]], axes: Sequence[Index], **sizes: int
    ) -> Expected:
        """The expectation of each output, as [*axes, *place]. Raises `ModelError` where there is no way to take it."""
        while True:
            with suppress(Replan):
                joint = Joint(self._model, self._plates, gaps_of(self._engine.data), (), self._choices)
                posterior = Posterior(Plan(joint, self._choices))
                values = [Add(*(self._expected(posterior, place, *case) for case in cases)) for cases in outputs]
                break
        names = Names(self._model.schema.plates, tuple(dict.fromkeys(state.dim for state in joint.states)))
        builder = PassBuilder("expected", names, posterior.definitions(), joint.families | self.families)
        for n, value in enumerate(values):
            builder.each(array(str(n), *axes, *place, role="expected"), value)
        outline = replace(
            self._engine.outline,
            nodes={one.var.name: tuple(axis.dim for axis in one.axes) for one in joint.latents if one.numeric},
            states=tuple(tuple(i.dim for i in s.given + s.previous + s.states) for s in posterior.stages if s.states),
        )
        data = replace(self._engine.data, sizes=self._engine.data.sizes | sizes)
        outline = replace(outline, widths=(*outline.widths, *((*dims, *sizes) for dims in ((), *outline.states))))
        rule, rules = self._engine.rule, quadrature_rules(outline, data)
        if outline.nodes == self._engine.outline.nodes and self._engine.set_nodes:
            rules = [rule]
        elif rule.method == Method.PANELS:
            rules = [max(one for one in rules if one <= rule)]
        else:
            rules = [one for one in rules if one.method == Method.TRAPEZOID]
            rules = [one for one in rules[:-1] if one >= rule] + rules[-1:]
        program = Program(outline, {"expected": pass_of(builder.plan(), numpy_routine)})
        return Expected(Runner(program, data, rules[0]), rules[1:] if outline.nodes else [])

    def _expected(self, posterior: Posterior, place: Place, condition: Expr, value: Expr) -> Expr:
        joint = posterior.joint
        value, condition = joint.local(value), joint.local(condition)
        for integral in (step for step in posterior.plan.steps if isinstance(step, Integral)):
            if _unknowns(condition, integral):
                self._use_nodes(integral, condition)
            value = Add(*(self._integrated(posterior, integral, term.expr, place) for term in monomials(value)))
        return Add(*(term.expr for term in posterior.expected(Select(condition, value, 0), place)))

    def _integrated(self, posterior: Posterior, integral: Integral, term: Expr, place: Place) -> Expr:
        """The expectation over one stage's latents, where it is exact."""
        unknowns = _unknowns(term, integral)
        order = degree(term, unknowns)
        if order == 0:
            return term
        if integral.stage.kind == "conjugate":
            return self._conjugate(posterior, integral, term, place) if order == 1 else self._use_nodes(integral, term)
        if order <= 2:
            return integral.expectation(term, place)
        power = Add(*(factor.args[0] for factor in Mul.make_args(term) if isinstance(factor, exp)))
        rest = Mul(*(factor for factor in Mul.make_args(term) if not isinstance(factor, exp)))
        if degree(rest, unknowns) > 0 or degree(power, unknowns) > 1:
            return self._use_nodes(integral, term)
        # The exponential of a Gaussian: its mean needs only that Gaussian's mean and variance.
        centre = integral.expectation(power, place)
        return rest * exp(centre + integral.expectation((power - centre) ** 2, place) / 2)

    def _conjugate(self, posterior: Posterior, integral: Integral, term: Expr, place: Place) -> Expr:
        (latent,) = (one for one in posterior.joint.latents if one.var in integral.moments)
        mean = posterior.plates.seen_from(integral.moments[latent.var][0], latent.place, place)
        return replace_entries(
            term, {latent.unknown(): lambda *at: mean.xreplace(dict(zip(latent.axes, at, strict=True)))}
        )

    def _use_nodes(self, integral: Integral, expr: Expr) -> Expr:
        names = {var.name for var in variables(expr)}
        latent = next(var for var in integral.stage.latents if var.name in names)
        if integral.stage.kind == "gaussian_chain" or latent.domain == "simplex":
            raise self._model.source.error(f"its mean is not linear in '{latent.name}', which has no quadrature")
        self._choices.numeric[latent] = ()
        raise Replan


def _unknowns(expr: Expr, integral: Integral) -> list[Var]:
    """The stand-ins for a stage's latents that an expression reads."""
    names = {latent.name for latent in integral.stage.latents}
    return [var for var in variables(expr) if var.role in ("unknown", "before") and var.name in names]


class Expected:
    """Compiled expectations. A rule for the posterior may not suit what is averaged, so `finer` ones are tried."""

    def __init__(self, runner: Runner, finer: Sequence[Rule]) -> None:
        self._runner, self._finer = runner, finer

    @np.errstate(all="ignore")
    def at(self, theta: Arrays) -> list[Array]:
        """With S = 1."""

        def under(runner: Runner) -> list[Array]:
            return [value[0] for value in runner.run("expected", as_params(theta), 1)[0].values()]

        values = under(self._runner)
        for rule in self._finer:
            rough, values = values, under(self._runner.with_rule(rule))
            if all(np.allclose(a, b, rtol=1e-5, atol=1e-7, equal_nan=True) for a, b in zip(rough, values, strict=True)):
                break
        return values
