"""Expectations under a planned E-step, and the arrays that it defines."""

from __future__ import annotations

from sympy import Add, Expr, Mul, S

from ...algebra.nodes import Index, Same, Size, Var, fresh, is_number_in, total
from ...algebra.products import Product, contracted, monomials, summed
from ..derivation import Definition, Solution, Stage, Summary
from ..joint.latents import Latent
from ..joint.terms import is_binary
from ..plates import Place, array
from .buckets import Integral
from .methods.enumeration import Enumeration, is_after_first
from .planner import Plan


class Posterior:
    """The interface between the E-step and everything that follows it."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.joint, self.plates = plan, plan.joint, plan.joint.plates
        self._integrals = [step for step in plan.steps if isinstance(step, Integral)]
        self._enumerations = [step for step in plan.steps if isinstance(step, Enumeration)]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*(step.stage for step in self.plan.steps), *self.joint.truncations)

    def integrated(self, expr: Expr, place: Place) -> Expr:
        """The expectation over the exactly integrated latents, given all the states."""
        for integral in self._integrals:
            expr = integral.expectation(expr, place)
        return expr

    def expected(self, expr: Expr, place: Place, keep: tuple[Index, ...] = ()) -> list[Product]:
        """The expectation of an expression at a place. States to `keep` stay free, times their probability."""
        terms = []
        for term in monomials(self.integrated(expr, place)):
            body = Mul(*term.factors)
            states = frozenset([*self.joint.states_in(body), *keep])
            probability, scope = self._probability(states, place, is_after_first(body, self.plates.row))
            outer = Product(
                S.One, Product.of(probability).factors, tuple(state for state in scope if state not in keep)
            )
            terms += self._written_out(contracted(outer * term))
        return terms

    def over_data(self, expr: Expr, place: Place, keep: tuple[Index, ...] = ()) -> Expr:
        """The weighted sum of `expected` over the members of a place."""
        outer = Product(S.One, (self.plates.weight(place),), tuple(index for index in place if index not in keep))
        states = tuple(index for index in keep if index in self.joint.states)
        return summed(contracted(outer * term) for term in self.expected(expr, place, states))

    def _probability(self, states: frozenset[Index], place: Place, after_first: bool) -> tuple[Expr, tuple[Index, ...]]:
        # The first stage to remove any of the states had all of them in its bucket.
        for step in self._enumerations:
            if not states.isdisjoint(step.stage.states + step.stage.previous):
                joint, scope = step.joint(states, after_first)
                assert states <= set(scope)
                return self.plates.seen_from(joint, step.stage.plates, place), scope
        return S.One, ()

    def _written_out(self, term: Product) -> list[Product]:
        """Write out a sum over a Bernoulli latent that is used as a number: Σ r(z) z f is r(1) f."""
        for index in term.over:
            if is_binary(index, self.joint.model.schema) and any(is_number_in(index, f) for f in term.factors):
                rest = tuple(other for other in term.over if other != index)
                both = [term.having([f.xreplace({index: S(n)}) for f in term.factors], rest) for n in (0, 1)]
                return [written for one in both if one.coefficient != 0 for written in self._written_out(one)]
        return [term] if term.coefficient != 0 else []

    def marginal(self, states: tuple[Index, ...], place: Place) -> Expr:
        """The joint posterior of some states, at a place."""
        probability, scope = self._probability(frozenset(states), place, False)
        return total(probability, *(state for state in scope if state not in states))

    def definitions(self) -> dict[Var, Definition | Solution]:
        """How each array of the E-step is computed."""
        listed: list[Definition | Solution] = list(self.joint.definitions)
        for step in self.plan.steps:
            if isinstance(step, Integral):
                listed += step.definitions
            else:
                listed += step.definitions(self.marginal(step.stage.given, step.stage.plates))
        return {
            ref.var: item
            for item in listed
            for ref in ((item.target,) if isinstance(item, Definition) else item.results)
        }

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
        refs = {ref.var: ref for stage in self.stages for group in stage.arrays.values() for ref in group}
        guesses = dict(self.joint.seeds)
        for integral in self._integrals:
            guesses |= integral.seeds
        for stage in (step.stage for step in self._enumerations):
            for ref in (*stage.arrays["posterior"], *stage.arrays.get("pairs", ())):
                guesses[ref.var] = Mul(*(self._seed(state, stage.plates) for state in self.joint.states_in(ref)))
            if stage.kind == "quadrature":
                guesses[stage.arrays["nodes"][0].var] = self.joint.states[stage.states[0]].seed_node
        return {var: Definition(refs[var], guess) for var, guess in guesses.items()}

    def _seed(self, state: Index, place: Place) -> Expr:
        latent = self.joint.states[state]
        if latent.numeric:
            return 1 / Size(state.dim)
        return self.plates.seen_from(latent.seed_probability(state != latent.state()), latent.place, place)

    def summary(self, latent: Latent) -> Summary:
        """A latent's marginal posterior."""
        place, entry = latent.place, (*latent.entry, latent.place[-1])
        if latent.discrete:
            value = fresh(str(latent.var.of))
            is_value = Same(latent.stand_in(place[-1], *latent.entry), value)
            return Summary(latent.var, (value, *entry), {"probability": summed(self.expected(is_value, place))})
        if latent.numeric:
            centre, spread = latent.stand_in(place[-1], *latent.entry), S.Zero
        else:
            centre, spread = next(i.moments[latent.var] for i in self._integrals if latent.var in i.moments)
        states = self.joint.states_in(centre, spread)
        probability = self.marginal(states, place)
        mean = total(probability * centre, *states)
        variance = total(probability * (spread + (centre - mean) ** 2), *states)
        return Summary(latent.var, entry, {"mean": mean, "variance": variance})
