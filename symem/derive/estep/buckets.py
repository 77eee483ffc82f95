"""What every method of eliminating latents is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sympy import Add, Dummy, Expr, exp

from ...algebra.nodes import Index, Ref, Var
from ...algebra.products import Kronecker, contracted, products, summed
from ...model.checked import Draw
from ..joint.latents import Latent
from ..plates import Place, Plates, array
from ..stage import Acceleration, Definition, Densities, Notation, Sentence, Solve, Stage, Step

# In a stage that sums over states: the posterior of its `given` ones, which is put in once later stages have found it.
OUTER = Dummy("outer")


@dataclass(frozen=True)
class Potential:
    """A part of the log joint, for each member of `place`. It counts as holding `states`, shown or not."""

    place: Place
    expr: Expr
    states: frozenset[Index]
    origin: Draw | Ref  # a statement, or the message of an earlier stage
    position: Expr | None = None  # the member of the bucket's plate that it belongs to, if another route leads there


@dataclass(frozen=True)
class Bucket:
    """Some latents, and all the potentials that hold them. Unless it `is_coupled`, they are of one place."""

    latents: tuple[Latent, ...]
    potentials: tuple[Potential, ...]
    given: tuple[Index, ...]  # the other states that the potentials hold
    plates: Plates
    owners: Mapping[Index, Latent]  # of every index of states
    unit: Place = ()  # of latents that tie several members together: the least plate that holds them all
    averaged: bool = False  # the potentials are means over the other latents, so what is found is a factor of q

    @property
    def is_coupled(self) -> bool:
        return bool(self.unit)

    @property
    def place(self) -> Place:
        """The latents are independent from one of its members to the next."""
        return self.unit or self.latents[0].place

    @property
    def names(self) -> str:
        """Its latents, for a message to the user."""
        return ", ".join(f"'{latent.var.name}'" for latent in self.latents)

    @property
    def sequential(self) -> bool:
        """Whether any of its latents is read at the row before."""
        return any(latent.lagged for latent in self.latents)

    @property
    def message(self) -> Ref:
        """The array for the log of what is left of the potentials, once the latents are summed or integrated out."""
        return self.array("message")

    def array(self, name: str, *axes: Index, domain: str = "real", each: bool = True) -> Ref:
        """An array of this stage. Unless it is for `each` row or group, one serves them all."""
        name = "_".join([name, *(latent.var.name for latent in self.latents)])
        return array(name, *self.given, *self.place[:-1], *axes, *self.place[-1:][:each], domain=domain)

    def gathered(self, value: Callable[[Potential], Expr]) -> Expr:
        """The sum of a value over the potentials of one member of the place."""
        by_place: dict[tuple[Place, Expr | None], list[Expr]] = {}
        for potential in self.potentials:
            by_place.setdefault((potential.place, potential.position), []).append(value(potential))
        sums = (self.plates.summed_up(Add(*values), place, self.place, at) for (place, at), values in by_place.items())
        return Add(*map(self._contracted, sums) if self.averaged else sums)

    def _contracted(self, expr: Expr) -> Expr:
        """Without the sums that a delta pins to one term, as it does the sum over a shared latent's own prior."""

        def pins(part: Expr) -> bool:
            return any(all(isinstance(side, Index) for side in delta.args) for delta in part.atoms(Kronecker))

        return summed(map(contracted, products(expr, pins)))

    def densities(self, potentials: Iterable[Potential] | None = None) -> Densities:
        """The statements and messages that its potentials, or some of them, come from."""
        chosen = self.potentials if potentials is None else potentials
        origins = {id(potential.origin): potential.origin for potential in chosen}.values()
        return Densities(
            tuple(origin for origin in origins if isinstance(origin, Draw)),
            tuple(origin for origin in origins if isinstance(origin, Ref)),
        )

    def bayes_rule(self) -> list[Step]:
        """The posterior in named densities, if whole statements are all that holds the latents."""
        whole = not self.densities().messages and all(latent.var.role == "latent" for latent in self.latents)
        return [Step(Sentence("By Bayes' rule,"), formula=self.densities())] * (whole and not self.averaged)

    def left_over(self, *equations: Definition) -> Step:
        """The step that defines the message of an integral, or a part of it."""
        sentence = Sentence("Integrating it out leaves the factor {0}, where", (exp(self.message),))
        return Step(sentence, equations, optional=True)

    def stage(
        self, method: str, steps: Iterable[Step | Solve], notation: Mapping[Ref, Notation], **details: Any
    ) -> Stage:
        """The stage whose `steps` define `message`. The `details` are further fields of `Stage`."""
        notation = {**notation, self.message: notation.get(self.message, Notation("LMZ", logged=True))}
        latents = tuple(latent.var for latent in self.latents)
        return Stage(
            *(method, latents, self.place, self.given, tuple(steps), notation, self.densities(), self.message),
            sequential=self.sequential,
            coupled=self.is_coupled,
            **details,
        )


@dataclass(frozen=True)
class Elimination:
    """A stage, and how to use its posterior. Expectations over states need only the stage's own arrays.

    `expectation` takes an expression that holds the stage's continuous latents, at a place, and gives its mean given
    the states, or None where that has no closed form. It must have one for the terms of the bucket's potentials.
    """

    stage: Stage
    seeds: Mapping[Ref, Expr]  # a start's guess at each array that Q reads, from the latents' `seed`s
    expectation: Callable[[Expr, Place], Expr | None] | None = None
    moments: Mapping[Var, tuple[Expr, Expr]] = field(default_factory=dict)  # each latent's mean and variance
    entropy_only: bool = field(default=False, kw_only=True)  # its message is a factor's entropy, without its potentials
    # Where it is the whole E-step: a faster one, as `methods.expansion.expansion` finds it.
    accelerate: Callable[[Sequence[Potential], Sequence[Var], Collection[Var]], Acceleration | None] | None = None
    # Where other routes reach its states: the probability of those among some states, at a place, and which they are.
    chance: Callable[[frozenset[Index], Place], tuple[Expr, tuple[Index, ...]]] | None = None


@dataclass(frozen=True)
class Declined:
    """Why a method does not apply. It gives no reason for a bucket that is plainly another method's."""

    reason: str = ""


Method = Callable[[Bucket], Elimination | Declined]
