"""How each latent stands in the terms of the log joint: as an index of states, an unknown, or a value at nodes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from sympy import Expr, S, exp, oo

from ...algebra.functions import Logistic, Softplus, log
from ...algebra.nodes import Index, LogSumExp, Previous, Ref, Same, Select, Size, Var, fresh, lag_of, total
from ...model.checked import Draw, Interval
from ...model.cuts import is_piece
from ...runtime.schema import COUNTS, TABLE
from ..plates import Place, Plates, array


class Replan(Exception):
    """The planner has revised its `Choices`, and must begin again."""


@dataclass
class Choices:
    """What the planner has learnt about the latents on earlier tries."""

    normal: bool = False  # none goes on nodes, and real ones take the best normal q instead
    joined: set[Var] = field(default_factory=set)  # their entries along further plates are to be treated together
    numeric: dict[Var, tuple[Index, ...]] = field(default_factory=dict)  # by quadrature, given these states
    indices: dict[tuple[Var, str, int, Expr | None], Index] = field(default_factory=dict)

    def state(self, var: Var, dim: str, previous: int = 0, via: Expr | None = None) -> Index:
        """The index of a latent's states, which is the same on every try."""
        return self.indices.setdefault((var, dim, previous, via), fresh(dim))


@dataclass(frozen=True, eq=False)
class Latent:
    """A latent, or the missing cells of a vector observation. One is eliminated for each member of `place`.

    Its stand-ins do not say which member they are of. So there is one for the member that a term lies in, one for each
    `previous` row, and one `via` each of its `other_routes`.
    """

    var: Var
    draw: Draw
    place: Place
    entry: tuple[Index, ...]  # an index for each of its axes but its plate: the place's, or else one of `axes`
    lagged: int  # how many rows back it is read
    choices: Choices
    other_routes: tuple[Expr, ...] = ()  # the positions at which it is read by another route, such as away[i]
    intervals: tuple[Interval, ...] = ()  # to which it is confined, at `place` and `entry` and in the stand-ins
    unread: bool = False  # no statement reads it, so it is integrated as a censored value is, with no bucket
    among: Var | None = None  # the input that lists its possible levels. Its states are then the places in that list
    recorded: bool = False  # it is an observation with gaps, whose filled cells are its labels

    @property
    def shared(self) -> bool:
        """Whether all the rows share it."""
        return bool(self.place[-1].dim == TABLE)

    @property
    def own(self) -> Ref:
        """Its entry at `place` and `entry`, as the model would write it."""
        return self.var.at(*self.place[-1:] * (not self.shared), *self.entry)

    @cached_property
    def axes(self) -> tuple[Index, ...]:
        """The axes along which its entries are eliminated together."""
        return tuple(index for index in self.entry if index not in self.place)

    @property
    def discrete(self) -> bool:
        return self.var.of is not None

    @property
    def is_multiplier(self) -> bool:
        """Whether it is no latent of the model's, but the Lagrange multiplier of a `Delta`."""
        return bool(self.var.role == "multiplier")

    @property
    def is_count(self) -> bool:
        """Whether its states are the first terms of an endless sum."""
        return str(self.var.of).startswith(COUNTS)

    @property
    def numeric(self) -> bool:
        return self.var in self.choices.numeric

    @property
    def enumerated(self) -> bool:
        """Whether it stands in the terms as an index."""
        return self.discrete or self.numeric

    def state(self, previous: int = 0, via: Expr | None = None) -> Index:
        """The index of its values, of the joint values of its entries, or of its nodes."""
        if self.numeric:
            return self.choices.state(self.var, f"#nodes:{self.var.name}")
        dim = f"#states:{self.var.name}" if self.axes else self.among.dims[1] if self.among else str(self.var.of)
        return self.choices.state(self.var, dim, previous, via)

    @property
    def states(self) -> tuple[Index, ...]:
        """Every index that stands for it."""
        if not self.enumerated:
            return ()
        return (*map(self.state, range(self.lagged, -1, -1)), *(self.state(via=v) for v in self.other_routes))

    def lag_of(self, state: Index) -> int:
        """How many rows back one of its `states` is."""
        return max(0, self.lagged - self.states.index(state))

    def unknown(self, previous: int = 0, via: Expr | None = None) -> Var:
        """The stand-in for a continuous latent that is to be integrated out exactly."""
        domain = self.var.domain if self.var.role == "latent" else "real"
        name = self.var.name if via is None else f"{self.var.name} via {self.other_routes.index(via)}"
        return Var(name, "before" if previous else "unknown", tuple(axis.dim for axis in self.axes), domain)

    @property
    def unknowns(self) -> tuple[Var, ...]:
        """Every unknown that may stand for it."""
        return (self.unknown(), self.unknown(previous=True), *(self.unknown(via=via) for via in self.other_routes))

    def read(self, *positions: Expr) -> Expr:
        """What replaces the model's entry at these positions."""
        return self.stand_in(S.Zero, *positions) if self.shared else self.stand_in(*positions)

    def stand_in(self, plate: Expr, *positions: Expr) -> Expr:
        """What replaces one entry of one member in a term."""
        along = [position for position, index in zip(positions, self.entry, strict=True) if index in self.axes]
        previous, via = lag_of(plate), plate if plate in self.other_routes else None
        if self.numeric:
            return self._at_nodes[0].xreplace({**dict(zip(self.axes, along, strict=True)), self.place[-1]: plate})
        if not self.discrete:
            return self.unknown(previous, via).at(*along)
        state = self.state(previous, via)
        if not self.axes:
            return self.among.at(plate, state) if self.among else state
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
        return total(self._at_nodes[1], *self.axes)

    @property
    def _at_nodes(self) -> tuple[Expr, Expr]:
        """Its value at a node, and the log of that value's derivative. The nodes cover just the interval it lies in."""
        parts = _mapped(self.nodes, *ends_of(self.var))
        for interval in self.intervals:
            inside = _mapped(self.nodes, interval.low, interval.high)
            parts = (Select(interval.condition, inside[0], parts[0]), Select(interval.condition, inside[1], parts[1]))
        return parts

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
        if self.intervals:
            return S.Zero
        return (
            seed if self.var.domain == "real" else log(seed / (1 - seed) if self.var.domain == "probability" else seed)
        )

    def seed_probability(self, previous: int = 0) -> Expr:
        """A start's guess at the probability of its state."""
        if is_piece(self.var):
            return 1 / Size(self.state().dim)
        plate = Previous(self.place[-1], previous)
        if self.among:
            seeds = Var(self.var.name, "seed", (self.state().dim, self.place[-1].dim), "probability")
            return seeds.at(self.state(previous), plate)
        each = self._seed_of(self.stand_in(plate, *self.entry)).xreplace({self.place[-1]: plate})
        return exp(total(log(each), *self.axes)) if self.axes else each

    def _seed_of(self, value: Expr) -> Expr:
        """The guess at the probability that one entry has a value. A count's is spread widely about its seed."""
        if not (self.recorded or self.is_count):
            return self.seed(value)
        label, seen = (Var(self.var.name, role, self.var.dims).at(*self.own.positions) for role in ("label", "seen"))
        guess = 1 / Size(str(self.var.of))
        if self.is_count:
            n, centre = fresh(str(self.var.of)), label if self.recorded else self.seed()
            kernel: Expr = 3 * log(n + 1) - 4 * n / (centre + 1)
            guess = exp(kernel.xreplace({n: value}) - LogSumExp.over(kernel, n))
        return seen * Same(value, label) + (1 - seen) * guess if self.recorded else guess


def ends_of(var: Var) -> tuple[Expr, Expr]:
    """Those of a continuous latent's domain."""
    return -oo if var.domain == "real" else S.Zero, S.One if var.domain == "probability" else oo


def _mapped(free: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """A rising map from the real line onto an interval, and the log of its derivative."""
    if high == oo:
        return (free, S.Zero) if low == -oo else (low + exp(free), free)
    if low == -oo:
        return high - exp(-free), -free
    return low + (high - low) * Logistic(free), log(high - low) - Softplus(free) - Softplus(-free)


def latent_of(draw: Draw, uses: Iterable[Ref], choices: Choices, plates: Plates) -> Latent:
    """A draw's latent. A further plate stays a plate if every use keeps to the entry at that plate's own index."""
    uses = [use for use in uses if use.var == draw.var]
    first = int(draw.plates[-1].dim != TABLE)
    entry = []
    for axis, index in enumerate(draw.target.positions[first:], first):
        apart = index in draw.plates and all(use.positions[axis] == index for use in uses)
        entry.append(index if apart and draw.var not in choices.joined else fresh(index.dim))
    place = (*(index for index in entry if index in draw.plates), draw.plates[-1])
    members = dict.fromkeys(position for use in uses for position in use.positions[:first])
    lagged = max(map(lag_of, members), default=0)
    other_routes = tuple(filter(plates.is_other_route, members))
    return Latent(draw.var, draw, place, tuple(entry), lagged, choices, other_routes)
