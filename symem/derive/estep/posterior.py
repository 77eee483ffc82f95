"""Expectations under a planned E-step, and the arrays that it defines."""

from __future__ import annotations

from sympy import Add, Expr, Mul, S

from ...algebra.nodes import Index, Same, Select, Var, fresh, total
from ...algebra.products import Product, contracted, monomials, summed
from ..derivation import Summary
from ..joint.latents import Latent
from ..plates import Place, array
from ..stage import MEAN_FIELD, NORMAL, Definition, Solve, Stage
from .averaging import Averaging, NoClosedForm
from .buckets import OUTER, Elimination
from .methods.quadrature import use_nodes
from .planner import Plan


class Posterior(Averaging):
    """The interface between the E-step and everything that follows it."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.joint, plan.steps)
        self.plan = plan
        self.stages = tuple(self._joined(step.stage) for step in plan.steps)

    def _joined(self, stage: Stage) -> Stage:
        """With the posterior of its given states, where it needs that."""
        return stage.substituted(OUTER, self.marginal(stage.given, stage.plates)) if stage.states else stage

    def _averaged(self, expr: Expr, step: Elimination, place: Place, exact: bool = True) -> Expr:
        """Where a mean has no closed form, one of its latents goes on nodes if it can."""
        try:
            return super()._averaged(expr, step, place, exact)
        except NoClosedForm as error:
            latent, alone = error.held[0], len(step.stage.latents) == 1
        if step.stage.approximation != MEAN_FIELD and (alone or not self.joint.model.schema.is_one_unit):
            use_nodes(latent)
        raise self.joint.model.source.error(f"its mean is not linear in '{latent.var.name}', which has no quadrature")

    def mean(self, condition: Expr, value: Expr, place: Place) -> Expr:
        """E[value × condition] for any expressions of the model. It may revise the plan: ask within `Planner.plan`."""
        value, condition = self.joint.local(value), self.joint.local(condition)
        for step in (step for step in self.plan.steps if step.expectation):
            self._averaged(condition, step, place, exact=False)
            value = Add(*(self._of_term(term, step, place) for term in monomials(value)))
        return Add(*(term.expr for term in self.expected(Select(condition, value, 0), place)))

    def _of_term(self, term: Product, step: Elimination, place: Place) -> Expr:
        """Under a normal bound each term of a sum may have its own predictor, as in an ordinal response's mean."""
        if term.over and step.stage.approximation == NORMAL:
            return total(self._averaged(Mul(term.coefficient, *term.factors), step, place), *term.over)
        return self._averaged(term.expr, step, place)

    def over_data(self, expr: Expr, place: Place, keep: tuple[Index, ...] = ()) -> Expr:
        """The weighted sum of `expected` over the members of a place."""
        members = tuple(index for index in self.plates.members(place) if index not in keep)
        outer = Product.of(self.plates.weight(place), members)
        states = tuple(index for index in keep if index in self.joint.states)
        return summed(contracted(outer * term) for term in self.expected(expr, place, states))

    def definitions(self) -> dict[Var, Definition | Solve]:
        """How the fast fitter computes each array of the E-step."""
        return {var: item for stage in self.stages for var, item in stage.definitions.items()}

    def evidence(self) -> Definition:
        """log p(observed data) for each unit: the sum of the potentials that remain once every latent is eliminated."""
        outermost = self.plates.indices[-1:]
        by_place: dict[Place, list[Expr]] = {}
        for potential in self.plan.potentials:
            by_place.setdefault(potential.place, []).append(potential.expr)
        value = Add(*(self.plates.summed_up(Add(*exprs), place, outermost) for place, exprs in by_place.items()))
        return Definition(array("evidence", *outermost), value)

    def seeds(self) -> dict[Var, Definition]:
        """A guess at each array that Q reads, made from a guess at each latent."""
        return {ref.var: Definition(ref, guess) for step in self.plan.steps for ref, guess in step.seeds.items()}

    def summary(self, latent: Latent) -> Summary:
        """A latent's marginal posterior."""
        place, entry = latent.place, (*latent.entry, latent.place[-1])
        if latent.discrete and not latent.is_count:
            value = fresh(latent.state().dim if latent.among else str(latent.var.of))
            is_value = Same(latent.state() if latent.among else self.joint.local(latent.own), value)
            return Summary(latent.var, (value, *entry), {"probability": summed(self.expected(is_value, place))})
        if latent.enumerated:
            centre, spread = self.joint.local(latent.own), S.Zero
        elif latent.unread:
            centre, spread = self.joint.moments(latent, lambda moment: self.integrated(moment, place))
        else:
            centre, spread = next(s.moments[latent.var] for s in self.plan.steps if latent.var in s.moments)
        states = self.joint.states_in(centre, spread)
        probability = self.marginal(states, place)
        mean = total(probability * centre, *states)
        variance = total(probability * (spread + (centre - mean) ** 2), *states)
        return Summary(latent.var, entry, {"mean": mean, "variance": variance})
