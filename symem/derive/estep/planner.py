"""The E-step, planned from the dependency graph alone.

Latents are eliminated from the innermost plate outwards. In each place the continuous ones go first, given the states
of the rest; then the discrete ones of a row; then those along a chain. Each bucket goes to the first of `METHODS` that
does not decline it. A method may instead revise the `Choices`, as quadrature does, and the plan then begins again.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from sympy import S

from ...algebra.nodes import variables
from ...model.checked import CheckedModel, Draw
from ..derivation import Gaps, Stack
from ..groups import connected
from ..joint.latents import Choices, Latent, Replan
from ..joint.log_joint import Joint
from ..plates import Plates
from .buckets import Bucket, Declined, Elimination, Method, Potential
from .methods.conjugate import conjugate
from .methods.enumeration import enumeration
from .methods.forward_backward import forward_backward
from .methods.gaussian import gaussian
from .methods.kalman import kalman
from .methods.quadratic import is_quadratic
from .methods.quadrature import quadrature, use_nodes
from .methods.truncation import truncation

METHODS: tuple[Method, ...] = (enumeration, forward_backward, gaussian, kalman, conjugate, quadrature)

Answer = TypeVar("Answer")


class Planner:
    """Plans the E-steps of one model. What it has had to choose for one plan, it keeps for the next."""

    def __init__(self, model: CheckedModel, gaps: Gaps, stacks: tuple[Stack, ...] = ()) -> None:
        self._model, self._gaps, self._stacks = model, gaps, stacks
        self.plates, self._choices = Plates(model), Choices()

    def plan(self, ask: Callable[[Plan], Answer]) -> Answer:
        """What `ask` makes of the first plan that it does not revise. Raises `ModelError` where there is none."""
        while True:
            with suppress(Replan):
                joint = Joint(self._model, self.plates, self._gaps, self._stacks, self._choices)
                return ask(Plan(joint, self._choices))


class Plan:
    """One try at eliminating every latent: its `steps`, and the `potentials` that are left, which hold no latent."""

    def __init__(self, joint: Joint, choices: Choices) -> None:
        self.joint, self._choices = joint, choices
        self.steps: list[Elimination] = []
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
        self.steps += map(truncation, joint.truncations)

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
        bucket = Bucket(tuple(latents), potentials, given, self.joint.plates, self.joint.states)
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
                if other.place[-1] == bucket.place[-1] and len(bucket.place) > 1 and is_quadratic(bucket):
                    self._join(head)
                self._refuse(use_nodes(other).reason, bucket, other)
            if bucket.sequential and other.place[-1] == bucket.place[-1]:
                self._refuse(
                    f"'{other.var.name}' changes from row to row and bears on the chain of '{head.var.name}', so the "
                    "posterior is a mixture that grows with every step (as in a switching state space)",
                    bucket,
                )

    def _join(self, latent: Latent) -> NoReturn:
        self._choices.joined.add(latent.var)
        raise Replan

    def _eliminate(self, bucket: Bucket) -> None:
        reasons = []
        for method in METHODS:
            step = method(bucket)
            if not isinstance(step, Declined):
                self.steps.append(step)
                self.potentials.append(Potential(bucket.place, bucket.message, frozenset(bucket.given), bucket.message))
                return
            reasons.append(step.reason)
        self._refuse("; ".join(filter(None, reasons)), bucket)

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
