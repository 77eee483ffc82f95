"""What every way of eliminating latents is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from sympy import Add, Expr

from ...algebra.nodes import Index, Ref, Var
from ...model.checked import Draw
from ..derivation import Definition, Solution, Stage
from ..joint.latents import Latent
from ..plates import Place, Plates, array


@dataclass(frozen=True)
class Potential:
    """A part of the log joint, for each member of `place`. It counts as holding `states`, shown or not."""

    place: Place
    expr: Expr
    states: frozenset[Index]
    origin: Draw | Ref  # a statement, or the message of an earlier stage


@dataclass(frozen=True)
class Bucket:
    """Some latents of one place, and all the potentials that hold them."""

    latents: tuple[Latent, ...]
    potentials: tuple[Potential, ...]
    given: tuple[Index, ...]  # the other states that the potentials hold
    plates: Plates

    @property
    def place(self) -> Place:
        return self.latents[0].place

    def array(self, name: str, *axes: Index, domain: str = "real", each: bool = True) -> Ref:
        """An array of this stage. Unless it is for `each` row or group, one serves them all."""
        name = "_".join([name, *(latent.var.name for latent in self.latents)])
        return array(name, *self.given, *self.place[:-1], *axes, *self.place[-1:][:each], domain=domain)

    def gathered(self, value: Callable[[Potential], Expr]) -> Expr:
        """The sum of a value over the potentials of one member of the place."""
        by_place: dict[Place, list[Expr]] = {}
        for potential in self.potentials:
            by_place.setdefault(potential.place, []).append(value(potential))
        return Add(*(self.plates.summed_up(Add(*values), place, self.place) for place, values in by_place.items()))

    def stage(self, kind: str, arrays: Mapping[str, Iterable[Ref]], **details: object) -> Stage:
        origins = list({id(potential.origin): potential.origin for potential in self.potentials}.values())
        return Stage(
            kind,
            tuple(latent.var for latent in self.latents),
            self.place,
            self.given,
            {meaning: tuple(refs) for meaning, refs in arrays.items()},
            draws=tuple(origin for origin in origins if isinstance(origin, Draw)),
            messages=tuple(origin for origin in origins if isinstance(origin, Ref)),
            **details,  # type: ignore[arg-type]
        )


@dataclass(frozen=True)
class Integral:
    """Continuous latents, integrated out exactly."""

    stage: Stage
    definitions: tuple[Definition | Solution, ...]
    expectation: Callable[[Expr, Place], Expr]  # of an expression at a place, given the states
    moments: dict[Var, tuple[Expr, Expr]]  # each latent's mean and variance, at its entry
    seeds: dict[Var, Expr] = field(default_factory=dict)
