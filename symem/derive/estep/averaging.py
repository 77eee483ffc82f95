"""Expectations of expressions under the posteriors that some stages have found."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr, Mul, S

from ...algebra.nodes import First, Index, Not, is_number_in, total, variables
from ...algebra.products import Kronecker, Product, contracted, keeps_arithmetic, monomials
from ..joint.latents import Latent
from ..joint.log_joint import Joint
from ..joint.terms import is_binary
from ..plates import Place
from .buckets import Elimination

# A sum over more Bernoulli latents than this is left as a sum: writing it out doubles the terms for each.
_MOST_WRITTEN_OUT = 2


class NoClosedForm(Exception):
    """An expression has no mean in closed form over the latents that are `held`, which are some of one `step`'s."""

    def __init__(self, step: Elimination, held: list[Latent]) -> None:
        self.step, self.held = step, held


class Averaging:
    """A latent of none of the `steps` is left as it stands. Stages that share no states are independent."""

    def __init__(self, joint: Joint, steps: Sequence[Elimination]) -> None:
        self.joint, self.plates, self.steps = joint, joint.plates, steps

    def _averaged(self, expr: Expr, step: Elimination, place: Place, exact: bool = True) -> Expr:
        """The expectation over one stage's continuous latents."""
        latents = (latent for latent in self.joint.latents if latent.var in step.stage.latents)
        held = [one for one in latents if not variables(expr).isdisjoint(one.unknowns)]
        if step.expectation is None or not held:
            return expr
        mean = step.expectation(expr, place) if exact else None
        if mean is None:
            raise NoClosedForm(step, held)
        return mean

    def integrated(self, expr: Expr, place: Place) -> Expr:
        """The expectation over the exactly integrated latents, given all the states."""
        for step in self.steps:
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

    def _probability(self, states: frozenset[Index], place: Place, after_first: bool) -> tuple[Expr, tuple[Index, ...]]:
        """Of some states, and of any others that their posterior has; and all of those."""
        probability: Expr = S.One
        covered: tuple[Index, ...] = ()
        # In an exact plan, the first stage to remove any of the states had all of them in its bucket.
        for step in self.steps:
            stage, wanted = step.stage, states - set(covered)
            if step.chance is not None:
                joint, scope = step.chance(wanted, place)
            elif not wanted.isdisjoint(stage.states + stage.previous):
                joint, scope = S(stage.posterior), stage.given + stage.states
                if not wanted.isdisjoint(stage.previous):
                    # A first row has no row before; nothing there depends on that state, so any one will do.
                    start = Mul(First(stage.plates[-1]), joint, *(Kronecker(state, 0) for state in stage.previous))
                    joint = stage.pairs if after_first else stage.pairs + start
                    scope = stage.given + stage.previous + stage.states
                joint = self.plates.seen_from(joint, stage.plates, place)
            else:
                continue
            probability, covered = probability * joint, covered + scope
        return probability, covered

    def _written_out(self, term: Product) -> list[Product]:
        """Write out a sum over a Bernoulli latent that is used as a number: Σ r(z) z f is r(1) f."""
        binary = (index for index in term.over if is_binary(index, self.joint.model.schema))
        numbers = [index for index in binary if any(is_number_in(index, f) for f in term.factors)]
        for index in numbers:
            if not all(keeps_arithmetic(term, index, S(n)) for n in (0, 1)):
                continue
            rest = tuple(other for other in term.over if other != index)
            both = [term.having([f.xreplace({index: S(n)}) for f in term.factors], rest) for n in (0, 1)]
            if len(numbers) <= _MOST_WRITTEN_OUT or any(one.coefficient == 0 for one in both):
                return [written for one in both if one.coefficient != 0 for written in self._written_out(one)]
        return [term] if term.coefficient != 0 else []

    def marginal(self, states: tuple[Index, ...], place: Place) -> Expr:
        """The joint posterior of some states, at a place."""
        probability, scope = self._probability(frozenset(states), place, False)
        return total(probability, *(state for state in scope if state not in states))
