"""Expectations under a planned E-step, and the arrays that it defines."""

from __future__ import annotations

from sympy import Add, Expr, Mul, S

from ...algebra.nodes import First, Index, Not, Same, Select, Var, fresh, is_number_in, total, variables
from ...algebra.products import Kronecker, Product, contracted, monomials, summed
from ..derivation import Summary
from ..joint.latents import Latent
from ..joint.terms import is_binary
from ..plates import Place, array
from ..stage import Definition, Solve, Stage
from .buckets import OUTER, Elimination
from .methods.quadrature import use_nodes
from .planner import Plan

# A sum over more Bernoulli latents than this is left as a sum: writing it out doubles the terms for each.
_MOST_WRITTEN_OUT = 2


class Posterior:
    """The interface between the E-step and everything that follows it."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.joint, self.plates = plan, plan.joint, plan.joint.plates
        self.stages = tuple(self._joined(step.stage) for step in plan.steps)

    def _joined(self, stage: Stage) -> Stage:
        """With the posterior of its given states, where it needs that."""
        return stage.substituted(OUTER, self.marginal(stage.given, stage.plates)) if stage.states else stage

    def _held(self, expr: Expr, step: Elimination) -> list[Latent]:
        """Those of a stage's latents that an expression has as unknowns."""
        latents = (latent for latent in self.joint.latents if latent.var in step.stage.latents)
        return [one for one in latents if not variables(expr).isdisjoint(one.unknowns)]

    def _averaged(self, expr: Expr, step: Elimination, place: Place, exact: bool = True) -> Expr:
        """The expectation over one stage's continuous latents. Where it is not exact, one of them goes on nodes."""
        if step.expectation is None or not (held := self._held(expr, step)):
            return expr
        mean = step.expectation(expr, place) if exact else None
        if mean is None:
            if len(step.stage.latents) == 1 or not self.joint.model.schema.is_one_unit:
                use_nodes(held[0])
            raise self.joint.model.source.error(
                f"its mean is not linear in '{held[0].var.name}', which has no quadrature"
            )
        return mean

    def mean(self, condition: Expr, value: Expr, place: Place) -> Expr:
        """E[value × condition] for any expressions of the model. It may revise the plan: ask within `Planner.plan`."""
        value, condition = self.joint.local(value), self.joint.local(condition)
        for step in (step for step in self.plan.steps if step.expectation):
            self._averaged(condition, step, place, exact=False)
            value = Add(*(self._averaged(term.expr, step, place) for term in monomials(value)))
        return Add(*(term.expr for term in self.expected(Select(condition, value, 0), place)))

    def integrated(self, expr: Expr, place: Place) -> Expr:
        """The expectation over the exactly integrated latents, given all the states."""
        for step in self.plan.steps:
            expr = self._averaged(expr, step, place)
        return expr

    def expected(self, expr: Expr, place: Place, keep: tuple[Index, ...] = ()) -> list[Product]:
        """The expectation of an expression at a place. States to `keep` stay free, times their probability."""
        terms = []
        for term in monomials(self.integrated(expr, place)):
            body = Mul(*term.factors)
            states = frozenset([*self.joint.states_in(body), *keep])
            probability, scope = self._probability(states, place, Not(First(self.plates.row)) in Mul.make_args(body))
            outer = Product(
                S.One, Product.of(probability).factors, tuple(state for state in scope if state not in keep)
            )
            terms += self._written_out(contracted(outer * term))
        return terms

    def over_data(self, expr: Expr, place: Place, keep: tuple[Index, ...] = ()) -> Expr:
        """The weighted sum of `expected` over the members of a place."""
        members = tuple(index for index in self.plates.members(place) if index not in keep)
        outer = Product.of(self.plates.weight(place), members)
        states = tuple(index for index in keep if index in self.joint.states)
        return summed(contracted(outer * term) for term in self.expected(expr, place, states))

    def _probability(self, states: frozenset[Index], place: Place, after_first: bool) -> tuple[Expr, tuple[Index, ...]]:
        # The first stage to remove any of the states had all of them in its bucket.
        for stage in (step.stage for step in self.plan.steps):
            if not states.isdisjoint(stage.states + stage.previous):
                joint, scope = S(stage.posterior), stage.given + stage.states
                if not states.isdisjoint(stage.previous):
                    # A first row has no row before; nothing there depends on that state, so any one will do.
                    start = Mul(First(stage.plates[-1]), joint, *(Kronecker(state, 0) for state in stage.previous))
                    joint = stage.pairs if after_first else stage.pairs + start
                    scope = stage.given + stage.previous + stage.states
                assert states <= set(scope)
                return self.plates.seen_from(joint, stage.plates, place), scope
        return S.One, ()

    def _written_out(self, term: Product) -> list[Product]:
        """Write out a sum over a Bernoulli latent that is used as a number: Σ r(z) z f is r(1) f."""
        binary = (index for index in term.over if is_binary(index, self.joint.model.schema))
        numbers = [index for index in binary if any(is_number_in(index, f) for f in term.factors)]
        for index in numbers:
            rest = tuple(other for other in term.over if other != index)
            both = [term.having([f.xreplace({index: S(n)}) for f in term.factors], rest) for n in (0, 1)]
            if len(numbers) <= _MOST_WRITTEN_OUT or any(one.coefficient == 0 for one in both):
                return [written for one in both if one.coefficient != 0 for written in self._written_out(one)]
        return [term] if term.coefficient != 0 else []

    def marginal(self, states: tuple[Index, ...], place: Place) -> Expr:
        """The joint posterior of some states, at a place."""
        probability, scope = self._probability(frozenset(states), place, False)
        return total(probability, *(state for state in scope if state not in states))

    def definitions(self) -> dict[Var, Definition | Solve]:
        """How the fast fitter computes each array of the E-step."""
        return {var: item for stage in self.stages for var, item in stage.definitions.items()}

    def evidence(self) -> Definition:
        """What is left of the log joint once every latent is gone."""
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
        if latent.discrete:
            value = fresh(latent.state().dim if latent.among else str(latent.var.of))
            is_value = Same(latent.state() if latent.among else self.joint.local(latent.own), value)
            return Summary(latent.var, (value, *entry), {"probability": summed(self.expected(is_value, place))})
        if latent.numeric:
            centre, spread = self.joint.local(latent.own), S.Zero
        elif latent.unread:
            centre, spread = self.joint.moments(latent)
        else:
            centre, spread = next(s.moments[latent.var] for s in self.plan.steps if latent.var in s.moments)
        states = self.joint.states_in(centre, spread)
        probability = self.marginal(states, place)
        mean = total(probability * centre, *states)
        variance = total(probability * (spread + (centre - mean) ** 2), *states)
        return Summary(latent.var, entry, {"mean": mean, "variance": variance})
