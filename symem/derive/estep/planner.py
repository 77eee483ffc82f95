"""The E-step, planned from the dependency graph alone.

Latents are eliminated from the innermost plate outwards. In each place the continuous ones go first, given the states
of the rest; then the discrete ones of a row; then those along a chain. A continuous latent that cannot be integrated
exactly is put on quadrature nodes, after which it is one more discrete latent.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from sympy import S

from ...algebra.calculus import degree
from ...algebra.nodes import Index, variables
from ...model.checked import CheckedModel, Draw
from ..derivation import Gaps, Stack
from ..groups import connected
from ..joint.latents import Choices, Latent, Replan
from ..joint.log_joint import Joint
from ..plates import Plates
from .buckets import Bucket, Integral, Potential
from .methods.conjugate import integrate_conjugate
from .methods.enumeration import Enumeration, enumerate_chain, enumerate_states
from .methods.gaussian import integrate_gaussian

MOST_QUADRATURE_DIMENSIONS = 2


def plan(model: CheckedModel, gaps: Gaps, stacks: tuple[Stack, ...]) -> Plan:
    """The stages of the E-step. Raises `ModelError` where there is none."""
    plates, choices = Plates(model), Choices()
    while True:
        try:
            return Plan(Joint(model, plates, gaps, stacks, choices), choices)
        except Replan:
            continue


class Plan:
    """One try at eliminating every latent: its `steps`, and the `potentials` that are left, which hold no latent."""

    def __init__(self, joint: Joint, choices: Choices) -> None:
        self.joint, self._choices = joint, choices
        self.steps: list[Integral | Enumeration] = []
        self.potentials = [
            Potential(term.place, term.expr, frozenset(joint.states_in(term.expr)), term.draw)
            for term in (*joint.terms, *joint.needs)
            if term.in_likelihood
        ]
        for draw in joint.draws:
            # The states of one statement meet in one posterior, whichever of its terms show them.
            states = joint.states_in(*(term.expr for term in joint.terms if term.draw is draw))
            own = [latent.state() for latent in joint.latents if latent.draw is draw and latent.enumerated]
            self.potentials.append(Potential(draw.plates, S.Zero, frozenset([*states, *own]), draw))
        self._left = sorted(joint.latents, key=self._rank)
        for latent in self._left:
            self._check_support(latent)
        while self._left:
            self._eliminate(self._next_bucket())

    def _rank(self, latent: Latent) -> tuple[int, int, int]:
        kind = 2 + latent.lagged if latent.discrete else int(latent.numeric)
        return self.joint.plates.level(latent.place), -len(latent.place), kind

    def _held_by(self, potential: Potential) -> list[Latent]:
        unknowns = variables(potential.expr)
        return [
            latent
            for latent in self._left
            if (
                not potential.states.isdisjoint([latent.state(), latent.state(previous=latent.lagged)])
                if latent.enumerated
                else not unknowns.isdisjoint([latent.unknown(), latent.unknown(previous=True)])
            )
        ]

    def _next_bucket(self) -> Bucket:
        head = self._left[0]
        held = [self._held_by(potential) for potential in self.potentials]
        peers = [other for other in self._left if other.place == head.place and self._rank(other) == self._rank(head)]
        latents = [head] if head.numeric else connected(peers, held)[0]
        inside = [not set(latents).isdisjoint(others) for others in held]
        potentials = tuple(p for p, is_inside in zip(self.potentials, inside, strict=True) if is_inside)
        self.potentials = [p for p, is_inside in zip(self.potentials, inside, strict=True) if not is_inside]
        states = frozenset().union(*(potential.states for potential in potentials))
        given = tuple(state for state, owner in self.joint.states.items() if state in states and owner not in latents)
        bucket = Bucket(tuple(latents), potentials, given, self.joint.plates)
        self._check_neighbours(bucket)
        self._left = [latent for latent in self._left if latent not in latents]
        return bucket

    def _check_neighbours(self, bucket: Bucket) -> None:
        """The other latents of a bucket must have one value for each of its members, and a finite list of them."""
        head = bucket.latents[0]
        others = [o for p in bucket.potentials for o in self._held_by(p) if o not in bucket.latents]
        for other in others:
            if not set(other.place[:-1]) <= set(bucket.place):
                self._join(other)
            if not other.enumerated:
                if other.place[-1] == bucket.place[-1] and len(bucket.place) > 1 and self._is_gaussian(bucket):
                    self._join(head)
                self._use_nodes(other, bucket)
            if any(latent.lagged for latent in bucket.latents) and other.place[-1] == bucket.place[-1]:
                self._refuse(
                    f"'{other.var.name}' changes from row to row and bears on the chain of '{head.var.name}', so the "
                    "posterior is a mixture that grows with every step (as in a switching state space)",
                    bucket,
                )

    def _join(self, latent: Latent) -> NoReturn:
        self._choices.joined.add(latent.var)
        raise Replan

    def _use_nodes(self, latent: Latent, bucket: Bucket) -> NoReturn:
        name = latent.var.name
        if latent.lagged:
            self._refuse(f"the chain of '{name}' is continuous, but it is not linear and Gaussian", bucket, latent)
        if latent.var.role != "latent":
            self._refuse(f"the missing cells of '{name}' have no Gaussian posterior", bucket, latent)
        if latent.var.domain not in ("real", "positive", "nonnegative", "probability"):
            self._refuse(f"the {latent.var.domain} '{name}' has no conjugate posterior", bucket, latent)
        self._choices.numeric[latent.var] = ()
        raise Replan

    def _is_gaussian(self, bucket: Bucket, latents: Sequence[Latent] = ()) -> bool:
        latents = latents or bucket.latents
        if any(latent.enumerated or latent.unknown().domain != "real" for latent in latents):
            return False
        unknowns = [latent.unknown(previous) for latent in latents for previous in (False, True)]
        return all(degree(potential.expr, unknowns) <= 2 for potential in bucket.potentials)

    def _eliminate(self, bucket: Bucket) -> None:
        head = bucket.latents[0]
        if head.numeric:
            self._check_nodes(bucket)
        step: Integral | Enumeration
        if head.enumerated:
            step = enumerate_chain(bucket) if head.lagged else enumerate_states(bucket)
        else:
            step = self._integrate(bucket)
        self.steps.append(step)
        (message,) = step.stage.arrays["message"]
        self.potentials.append(Potential(bucket.place, message, frozenset(bucket.given), message))

    def _integrate(self, bucket: Bucket) -> Integral:
        if self._is_gaussian(bucket):
            return integrate_gaussian(bucket)
        head = bucket.latents[0]
        integral = integrate_conjugate(bucket) if len(bucket.latents) == 1 and not head.lagged else None
        if integral is not None:
            return integral
        # Give up exactness for the one that is least likely to have it, and that needs the fewest nodes.
        worst = min(bucket.latents, key=lambda one: (self._is_gaussian(bucket, [one]), one.lagged, len(one.axes)))
        return self._use_nodes(worst, bucket)

    def _check_nodes(self, bucket: Bucket) -> None:
        head = bucket.latents[0]
        if bucket.given != self._choices.numeric[head.var]:
            self._choices.numeric[head.var] = bucket.given
            raise Replan
        numeric = [head, *(owner for owner in map(self._owner, bucket.given) if owner.numeric)]
        if len(numeric) > MOST_QUADRATURE_DIMENSIONS:
            names = ", ".join(f"'{latent.var.name}'" for latent in numeric)
            self._refuse(
                f"{names} have no conjugate posterior, and quadrature covers at most {MOST_QUADRATURE_DIMENSIONS} "
                "latent dimensions at once",
                bucket,
                *numeric,
            )

    def _owner(self, state: Index) -> Latent:
        return self.joint.states[state]

    def _check_support(self, latent: Latent) -> None:
        branches = latent.draw.branches if latent.var.role == "latent" and not latent.discrete else ()
        if any(not branch.continuous or branch.support != 1 for branch in branches):
            raise self.joint.model.source.error(
                f"there is no exact E-step: the continuous latent '{latent.var.name}' must come from a family "
                "that always covers the real numbers, the positive ones, or (0, 1)",
                latent.draw.span,
                hint="to switch it off, multiply it by a Bernoulli latent; to bound it, scale a Beta (1, 1 is uniform)",
            )

    def _refuse(self, cause: str, bucket: Bucket, *others: Latent) -> NoReturn:
        draws = [latent.draw for latent in (*bucket.latents, *others)]
        draws += [potential.origin for potential in bucket.potentials if isinstance(potential.origin, Draw)]
        spans = sorted({draw.span for draw in draws}, key=lambda span: span.start)
        raise self.joint.model.source.error(f"there is no exact E-step: {cause}", *spans)
