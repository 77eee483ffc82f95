"""How each latent stands in the terms of the log joint: as an index of states, an unknown, or a value at nodes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from sympy import Expr, S, exp

from ...algebra.functions import Logistic, Softplus, log
from ...algebra.nodes import Index, Previous, Ref, Var, fresh, total
from ...model.checked import Draw
from ..plates import Place, array


class Replan(Exception):
    """The planner has revised its `Choices`, and must begin again."""


@dataclass
class Choices:
    """What the planner has learnt about the latents on earlier tries."""

    joined: set[Var] = field(default_factory=set)  # their entries along further plates are to be treated together
    numeric: dict[Var, tuple[Index, ...]] = field(default_factory=dict)  # by quadrature, given these states
    indices: dict[tuple[Var, str, bool], Index] = field(default_factory=dict)

    def state(self, var: Var, dim: str, previous: bool = False) -> Index:
        """The index of a latent's states, which is the same on every try."""
        return self.indices.setdefault((var, dim, previous), fresh(dim))


@dataclass(frozen=True, eq=False)
class Latent:
    """A latent, or the missing cells of a vector observation. One is eliminated for each member of `place`."""

    var: Var
    draw: Draw
    place: Place
    entry: tuple[Index, ...]  # an index for each of its axes but the first: the place's, or else one of `axes`
    lagged: bool
    choices: Choices

    @cached_property
    def axes(self) -> tuple[Index, ...]:
        """The axes along which its entries are eliminated together."""
        return tuple(index for index in self.entry if index not in self.place)

    @property
    def discrete(self) -> bool:
        return self.var.of is not None

    @property
    def numeric(self) -> bool:
        return self.var in self.choices.numeric

    @property
    def enumerated(self) -> bool:
        """Whether it stands in the terms as an index."""
        return self.discrete or self.numeric

    def state(self, previous: bool = False) -> Index:
        """The index of its values, of the joint values of its entries, or of its nodes."""
        if self.numeric:
            return self.choices.state(self.var, f"#nodes:{self.var.name}")
        return self.choices.state(self.var, f"#states:{self.var.name}" if self.axes else str(self.var.of), previous)

    def unknown(self, previous: bool = False) -> Var:
        """The stand-in for a continuous latent that is to be integrated out exactly."""
        domain = self.var.domain if self.var.role == "latent" else "real"
        return Var(self.var.name, "before" if previous else "unknown", tuple(axis.dim for axis in self.axes), domain)

    def stand_in(self, plate: Expr, *positions: Expr) -> Expr:
        """What replaces one of its entries in a term."""
        along = [position for position, index in zip(positions, self.entry, strict=True) if index in self.axes]
        previous = isinstance(plate, Previous)
        if self.numeric:
            free = self.nodes.xreplace({**dict(zip(self.axes, along, strict=True)), self.place[-1]: plate})
            return {"positive": exp, "nonnegative": exp, "probability": Logistic}.get(self.var.domain, S)(free)
        if not self.discrete:
            return self.unknown(previous).at(*along)
        state = self.state(previous)
        if not self.axes:
            return state
        digits = Var(self.var.name, "digits", (state.dim, *(axis.dim for axis in self.axes)), "level", self.var.of)
        return digits.at(state, *along)

    @property
    def nodes(self) -> Ref:
        """Its quadrature nodes, on a scale where every real number is allowed."""
        given = self.choices.numeric[self.var]
        return array(f"nodes_{self.var.name}", *given, *self.place[:-1], *self.axes, self.state(), self.place[-1])

    @property
    def log_jacobian(self) -> Expr:
        """log |d latent / d node|."""
        if self.var.domain == "real":
            return S.Zero
        each = -Softplus(self.nodes) - Softplus(-self.nodes) if self.var.domain == "probability" else self.nodes
        return total(each, *self.axes)

    def seed(self, *state: Expr) -> Ref:
        """A start's guess at one entry: its value, or with a state, the probability of that."""
        dims = (*[str(self.var.of)] * len(state), *(index.dim for index in (*self.entry, self.place[-1])))
        return Var(self.var.name, "seed", dims, "probability" if state else self.var.domain).at(
            *state, *self.entry, self.place[-1]
        )

    @property
    def seed_node(self) -> Expr:
        """The seed, on the scale of the nodes."""
        seed = self.seed()
        return (
            seed if self.var.domain == "real" else log(seed / (1 - seed) if self.var.domain == "probability" else seed)
        )

    def seed_probability(self, previous: bool = False) -> Expr:
        """A start's guess at the probability of its state."""
        plate = Previous(self.place[-1]) if previous else self.place[-1]
        each = self.seed(self.stand_in(plate, *self.entry)).xreplace({self.place[-1]: plate})
        return exp(total(log(each), *self.axes)) if self.axes else each


def latent_of(draw: Draw, uses: Iterable[Ref], choices: Choices) -> Latent:
    """A draw's latent. A further plate stays a plate if every use keeps to the entry at that plate's own index."""
    uses = [use for use in uses if use.var == draw.var]
    entry = []
    for axis, index in enumerate(draw.target.positions[1:], 1):
        apart = index in draw.plates and all(use.positions[axis] == index for use in uses)
        entry.append(index if apart and draw.var not in choices.joined else fresh(index.dim))
    place = (*(index for index in entry if index in draw.plates), draw.plates[-1])
    lagged = any(isinstance(use.positions[0], Previous) for use in uses)
    return Latent(draw.var, draw, place, tuple(entry), lagged, choices)
