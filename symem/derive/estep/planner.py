"""The E-step, planned from the dependency graph alone.

Latents are eliminated from the innermost plate outwards. In each place the continuous ones go first, given the states
of the rest; then a row's discrete ones, clique by clique; then those along a chain. Each bucket goes to the first
of `METHODS` that does not decline it. Normal latents that are linked across plates go together, as one coupled bucket.
A method may instead revise the `Choices`, as quadrature does, and the plan then begins again.

Only where that fails, or needs quadrature in too many dimensions, is there a bound: by a normal q in place
of quadrature if that serves, and else with factors that the same methods find.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

from sympy import Expr, S

from ...algebra.nodes import Ref, free_indices, variables
from ...model.checked import CheckedModel, Draw
from ...model.constraints import is_constraint
from ...runtime.errors import ModelError
from ...runtime.passes.extents import MOST_JOINT_STATES, too_many_states
from ...syntax.source import Span
from ..derivation import Gaps, Stack
from ..groups import connected
from ..joint.latents import Choices, Latent, Replan
from ..joint.log_joint import Joint
from ..plates import Place, Plates
from ..stage import Stage
from .buckets import Bucket, Declined, Elimination, Method, Potential
from .cliques import next_to_sum
from .mean_field.sweep import mean_field
from .methods.conjugate import conjugate
from .methods.counts import count_sum
from .methods.coupled import coupled_gaussian
from .methods.cut_normal import cut_normal
from .methods.enumeration import enumeration
from .methods.forward_backward import forward_backward
from .methods.gaussian import gaussian
from .methods.kalman import constrained_kalman, kalman
from .methods.normal_bound import NEEDS_PREDICTOR, normal_bound
from .methods.quadratic import is_quadratic
from .methods.quadrature import quadrature, use_nodes
from .methods.truncation import truncation
from .width import is_too_wide

METHODS: tuple[Method, ...] = (
    coupled_gaussian,
    count_sum,
    enumeration,
    forward_backward,
    gaussian,
    kalman,
    conjugate,
    quadrature,
)
CUT_METHODS: tuple[Method, ...] = (cut_normal, quadrature)  # those that keep to the interval of a cut latent
FACTOR_METHODS: tuple[Method, ...] = (coupled_gaussian, enumeration, forward_backward, gaussian, kalman, conjugate)

Answer = TypeVar("Answer")


class Planner:
    """Plans the E-steps of one model. What it has had to choose for one plan, it keeps for the next."""

    def __init__(self, model: CheckedModel, gaps: Gaps, stacks: tuple[Stack, ...] = ()) -> None:
        self._model, self._gaps, self._stacks = model, gaps, stacks
        self.plates, self._choices = Plates(model), Choices()
        self._is_bound: bool | None = None  # the first plan decides, whatever is asked of it

    def plan(self, ask: Callable[[Plan], Answer]) -> Answer:
        """What `ask` makes of the first plan that it does not revise. Raises `ModelError` where there is none."""
        while True:
            with suppress(Replan):
                return ask(self._first_plan() if self._is_bound is None else self._plan(self._is_bound))

    def _plan(self, is_bound: bool) -> Plan:
        while True:
            with suppress(Replan):
                joint = Joint(self._model, self.plates, self._gaps, self._stacks, self._choices)
                return Plan(joint, self._choices, is_bound)

    def _first_plan(self) -> Plan:
        exact: Plan | NoPlan
        try:
            exact = self._plan(is_bound=False)
            if not is_too_wide(exact.joint, [step.stage for step in exact.steps]):
                self._is_bound = False
                return exact
        except NoPlan as refusal:
            exact = refusal
        choices, self._choices, self._is_bound = self._choices, Choices(normal=True), False
        try:
            return self._plan(is_bound=False)
        except NoPlan as refusal:
            hint = f"a normal q would serve if {NEEDS_PREDICTOR}" if NEEDS_PREDICTOR in refusal.cause else ""
        self._choices, self._is_bound = Choices(), True
        try:
            return self._plan(is_bound=True)
        except NoPlan as refusal:
            self._choices, self._is_bound = choices, False
            if isinstance(exact, Plan):  # it is refused once the data are bound, with their sizes
                return exact
            message = f"there is no exact E-step: {exact.cause}. Nor is there a variational one: {refusal.cause}"
            raise self._model.source.error(message, *exact.spans, hint=hint) from None


class NoPlan(ModelError):
    """Why some latents cannot be eliminated, and the statements to blame."""

    def __init__(self, cause: str, spans: Sequence[Span] = ()) -> None:
        super().__init__(f"there is no exact E-step: {cause}")
        self.cause, self.spans = cause, spans


class Plan:
    """One try at eliminating every latent: its `steps`, and the `potentials` that are left, which hold no latent."""

    def __init__(self, joint: Joint, choices: Choices, is_bound: bool = False) -> None:
        self.joint, self._choices = joint, choices
        self.steps: list[Elimination] = []
        self.buckets: dict[Stage, Bucket] = {}  # what each stage of an exact plan was made from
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
        self._left = sorted((one for one in (*joint.latents, *joint.multipliers) if not one.unread), key=self._rank)
        self._owners = {key: latent for latent in self._left for key in latent.states or latent.unknowns}
        for latent in self._left:
            self._check_support(latent)
        if is_bound:
            self._factorise()
        else:
            self._place_parents_of_unread()
            while self._left:
                self._eliminate(self._next_bucket())
        self.steps += map(truncation, joint.truncations)

    def _factorise(self) -> None:
        for latent in (latent for latent in self.joint.latents if latent.intervals and not latent.unread):
            raise NoPlan(f"'{latent.var.name}' is cut, censored or truncated")
        for latent in (latent for latent in self.joint.latents if latent.is_count):
            raise NoPlan(f"'{latent.var.name}' is a count with no largest value")
        if self.joint.multipliers:
            raise NoPlan("a Delta ties real latents together")
        sweep = mean_field(self.joint, FACTOR_METHODS)
        if isinstance(sweep, Declined):
            raise NoPlan(sweep.reason)
        self.steps, self.potentials = sweep.steps, sweep.potentials

    def _place_parents_of_unread(self) -> None:
        """Use quadrature for the continuous parents of a truncated latent, as its moments are not linear in them."""
        draws = [latent.draw for latent in self.joint.latents if latent.unread]
        for potential in (one for one in self.potentials if any(one.origin is draw for draw in draws)):
            for other in (other for other in self._held_by(potential) if not (other.enumerated or other.shared)):
                use_nodes(other)

    def _rank(self, latent: Latent) -> tuple[int, int, int]:
        kind = 2 + bool(latent.lagged) if latent.discrete else int(latent.numeric)
        return self.joint.plates.level(latent.place), -len(latent.place), kind

    def _held_by(self, potential: Potential) -> list[Latent]:
        held = {self._owners.get(key) for key in potential.states | variables(potential.expr)}
        return [latent for latent in self._left if latent in held]

    def _next_bucket(self) -> Bucket:
        head, held = self._left[0], [self._held_by(potential) for potential in self.potentials]
        bucket = self._coupled(head, held)
        if bucket is None:
            peers = [one for one in self._left if one.place == head.place and self._rank(one) == self._rank(head)]
            latents = [head] if head.numeric else connected(peers, held)[0]
            if head.discrete and not head.lagged and self.joint.plates.level(head.place) == 0:
                latents = next_to_sum(latents, (potential.states for potential in self.potentials))
            bucket = self._bucket(latents, held)
            self._check_neighbours(bucket)
            self._check_size(bucket)
        self.potentials = [p for p in self.potentials if all(p is not inside for inside in bucket.potentials)]
        self._left = [latent for latent in self._left if latent not in bucket.latents]
        return bucket

    def _bucket(self, latents: list[Latent], held: list[list[Latent]], unit: Place = ()) -> Bucket:
        pairs = zip(self.potentials, held, strict=True)
        potentials = tuple(potential for potential, others in pairs if not set(latents).isdisjoint(others))
        states = frozenset().union(*(potential.states for potential in potentials))
        states |= {
            *self.joint.states_in(
                *(part for one in latents for cut in one.intervals for part in (cut.condition, cut.low, cut.high))
            )
        }
        given = tuple(state for state, owner in self.joint.states.items() if state in states and owner not in latents)
        return Bucket(tuple(latents), potentials, given, self.joint.plates, self.joint.states, unit)

    def _coupled(self, head: Latent, held: list[list[Latent]]) -> Bucket | None:
        """All the continuous latents that are linked to one, if they tie members together and are jointly normal."""
        if head.enumerated:
            return None
        latents, plates = connected([one for one in self._left if not one.enumerated], held)[0], self.joint.plates
        if len({one.place[-1] for one in latents}) == 1 and not any(one.shared or one.other_routes for one in latents):
            return None
        unit = plates.indices[-1:] if self.joint.model.schema.is_crossed else latents[-1].place[-1:]
        bucket = self._bucket(latents, held, unit)
        owners = [bucket.owners[state] for state in bucket.given]
        if (
            bucket.sequential
            or not self._is_normal(bucket)
            or not all(plates.lies_in(unit, one.place) for one in owners)
        ):
            return None
        for latent in (one for one in (*latents, *owners) if len(one.place) > 1):
            self._join(latent)
        return bucket

    def _is_normal(self, bucket: Bucket) -> bool:
        """Whether its posterior is normal, or is to be taken as such."""
        are_real = all(not latent.enumerated and latent.unknown().domain == "real" for latent in bucket.latents)
        return are_real and (self._choices.normal or is_quadratic(bucket))

    def _check_neighbours(self, bucket: Bucket) -> None:
        """The other latents of a bucket must have one value for each of its members, and a finite list of them."""
        head = bucket.latents[0]
        others = [o for p in bucket.potentials for o in self._held_by(p) if o not in bucket.latents]
        if cause := self._tie(bucket, others):
            is_chain = any(latent.lagged for latent in (*bucket.latents, *others))
            fault = "include a chain" if is_chain else "are not jointly normal"
            self._refuse(f"{cause}, and the latents that this ties together {fault}", bucket, *others)
        for other in others:
            if not set(other.place[:-1]) <= set(bucket.place):
                self._join(other)
            if not other.enumerated:
                if (
                    other.place[-1] == bucket.place[-1]
                    and len(bucket.place) > 1
                    and self._is_normal(bucket)
                    and not head.intervals
                ):
                    self._join(head)
                self._refuse(use_nodes(other).reason, bucket, other)
            if bucket.sequential and other.place[-1] == bucket.place[-1]:
                self._refuse(
                    f"'{other.var.name}' changes from row to row and bears on the chain of '{head.var.name}', so the "
                    "posterior is a mixture that grows with every step (as in a switching state space)",
                    bucket,
                )

    def _tie(self, bucket: Bucket, others: list[Latent]) -> str:
        """What ties the members of a bucket together, so that they cannot be taken one by one; "" if nothing does."""
        head, plates = bucket.latents[0], self.joint.plates
        for latent in (one for one in (*bucket.latents, *others) if one.other_routes):
            route = plates.position(tuple(free_indices(latent.other_routes[0])), latent.place)
            return (
                f"'{latent.var.name}' is reached through both {' and '.join(_factors(route, latent.other_routes[0]))}"
            )
        for other in (other for other in others if other.place[-1] != bucket.place[-1]):
            if other.shared and not other.enumerated:
                return f"all the rows share '{other.var.name}'"
            is_row = plates.level(bucket.place) == 0 and not bucket.sequential
            if self.joint.model.schema.is_crossed and not other.shared and not is_row:
                return f"'{head.var.name}' and '{other.var.name}' are on crossed groups"
        return ""

    def _join(self, latent: Latent) -> NoReturn:
        self._choices.joined.add(latent.var)
        raise Replan

    def _eliminate(self, bucket: Bucket) -> None:
        reasons = []
        methods = CUT_METHODS if any(latent.intervals for latent in bucket.latents) else METHODS
        if any(latent.is_multiplier for latent in bucket.latents):
            methods = (constrained_kalman,)
        if self._choices.normal and not any(latent.intervals for latent in bucket.latents):
            methods += (normal_bound,)
        for method in methods:
            step = method(bucket)
            if not isinstance(step, Declined):
                self.steps.append(step)
                self.buckets[step.stage] = bucket
                self.potentials.append(Potential(bucket.place, bucket.message, frozenset(bucket.given), bucket.message))
                return
            reasons.append(step.reason)
        self._refuse("; ".join(filter(None, reasons)), bucket)

    def _check_size(self, bucket: Bucket) -> None:
        """Refuse at once a clique that is too large whatever the settings and the data."""
        schema = self.joint.model.schema
        states = [*bucket.given, *(state for latent in bucket.latents for state in latent.states)]
        made_up = (schema.dims[state.dim] for state in states if state.dim in schema.dims and state.dim[0] == "#")
        if math.prod(dim.size or 1 for dim in made_up) > MOST_JOINT_STATES:
            raise too_many_states(schema, (bucket.owners[state].var.name for state in states))

    def _check_support(self, latent: Latent) -> None:
        branches = latent.draw.branches if latent.var.role == "latent" and not latent.discrete else ()
        if any(one.draw is latent.draw for one in self.joint.multipliers):
            branches = tuple(branch for branch in branches if not is_constraint(latent.draw, branch))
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
        raise NoPlan(cause, spans)


def _factors(*positions: Expr) -> list[str]:
    """The factors in which two routes to a group differ."""
    names = [{ref.var.name for ref in position.atoms(Ref)} for position in positions]
    return [repr(name) for name in sorted(names[0] ^ names[1])]
