"""What the account of one stage of the E-step works with."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from sympy import Expr, Mul, S, exp

from ...algebra.nodes import Index, Previous, Ref, Same, Var, free_indices, replace_entries, variables
from ...algebra.products import Kronecker
from ...derive.derivation import Definition, Stage
from ...model.checked import Draw
from ..document import Block, Line, line
from ..formulas.boxes import EQUALS, Box, indexed, row
from ..formulas.rewriting import Each
from .densities import factors_of
from .theory import Theory


class Setting:
    """A stage, with one letter for each of its indices. `summary` collects what the algorithm says of it."""

    def __init__(self, theory: Theory, stage: Stage) -> None:
        self.theory, self.stage, self.writer = theory, stage, theory.writer
        self.derivation, self.symbols = self.writer.derivation, self.writer.symbols
        self.plate = stage.plates[-1]
        self.outer = (*stage.plates[::-1], *stage.given)
        self.letters = self.symbols.letters((*self.outer, *stage.states, *stage.previous))
        self.summary: list[Block] = []

    def value(self, ref: Ref) -> Expr:
        """What an array of the stage is defined as."""
        definition = self.derivation.definitions[ref.var]
        assert isinstance(definition, Definition)
        return self.in_latents(definition.value)

    def write(self, expr: Expr) -> Box:
        return self.writer.write(expr, self.letters)

    def name(self, ref: Ref) -> Box:
        return self.writer.equation(ref, letters=self.letters)[0]

    def define(self, ref: Ref, value: Expr, relation: str = "=", remark: Box | None = None) -> Line:
        free = free_indices(ref) | free_indices(S(value))
        letters = {index: letter for index, letter in self.letters.items() if index in free or index in self.outer}
        name, formula = self.writer.equation(ref, value, letters=letters)
        return line(name, relation, formula, remark=remark)

    def made_up(self, meaning: str, *states: Index) -> Ref:
        return self.symbols.made_up(self.symbols.of(self.stage, meaning), *self.outer, *states)

    def whole(self, meaning: str, plate: Expr | None = None) -> Box:
        """A vector or matrix of a Gaussian stage, with all its blocks, at the stage's own row or at another."""
        ref = self.stage.arrays.get(meaning, self.stage.arrays["mean"])[0]
        shown = [
            plate if plate is not None and index == self.plate else index
            for index in self.outer
            if index in ref.positions
        ]
        return indexed(self.symbols.of(self.stage, meaning), *map(self.write, shown))

    def position(self, dim: str, start: Index | None = None) -> Expr:
        """The row or group along `dim` in which the stage's own one lies, or in which `start` does."""
        schema, position = self.writer.schema, start or self.plate
        for factor in schema.nesting[schema.plates.index(position.dim) : schema.plates.index(dim)]:
            position = self.derivation.model.variables[factor].at(position)
        return position

    def in_latents(self, expr: Expr) -> Expr:
        """With each stand-in for a continuous latent as that latent."""

        def latent(stand_in: Var, *axes: Expr) -> Expr:
            var = self.derivation.model.variables[stand_in.name]
            owner = next(stage for stage in self.derivation.stages if var in stage.latents)
            plate, further, axes_left = self.position(var.dims[0]), list(owner.plates[:-1]), list(axes)
            rest = [(further if further and further[0].dim == dim else axes_left).pop(0) for dim in var.dims[1:]]
            return var.at(Previous(plate) if stand_in.role == "before" else plate, *rest)

        stand_ins = [var for var in variables(S(expr)) if var.role in ("unknown", "before")]
        return replace_entries(S(expr), {var: lambda *axes, var=var: latent(var, *axes) for var in stand_ins})

    def latent(self, var: Var, previous: bool = False) -> Box:
        """A latent at the stage's row or group, with any other axes left whole."""
        plate = self.position(var.dims[0])
        further = [index for index in self.stage.plates[:-1] if index.dim in var.dims[1:]]
        return indexed(
            self.symbols.user(var.name), *map(self.write, (Previous(plate) if previous else plate, *further))
        )

    def events(self, states: Iterable[Index], previous: bool = False) -> list[Box]:
        """z = k, for each state."""
        events = []
        for state in states:
            nodes = [s.arrays["nodes"][0] for s in self.derivation.stages if "nodes" in s.arrays and state in s.states]
            var = self.derivation.states[state]
            value = self.letters[state]
            if nodes:
                own = next(draw.target for draw in self.derivation.draws if draw.var == var)
                own = var.at(self.position(var.dims[0]), *own.positions[1:])
                value = self.writer.sides(own, [self.derivation.local(own)], self.letters)[0]
            events.append(row(self.latent(var, previous), EQUALS, value))
        return events

    def posterior(self, *of: Box, given: Iterable[Box] = ()) -> Box:
        return self.theory.density(*of, given=(*given, self.theory.data, self.theory.old))

    def over_members(self, expr: Expr, place: tuple[Index, ...]) -> Expr:
        """The product of an expression over the members of a place that lie in the stage's row or group."""
        indices = [index for index in place if index not in self.stage.plates]
        if place[-1] != self.plate:
            expr *= Kronecker(self.plate, self.position(self.plate.dim, place[-1]))
        return Each.over(expr, *indices) if indices and expr != 1 else expr

    def density(self, draw: Draw) -> Expr:
        """The factor that a statement gives to the joint density of one row or group, in named densities."""
        factors = [density**applies for applies, density in factors_of(self.derivation, draw, complete=False)]
        if draw.var.name in self.derivation.gaps.labelled:
            label, seen = (
                Var(draw.var.name, role, draw.var.dims).at(*draw.target.positions) for role in ("label", "seen")
            )
            factors.append(Same(draw.target, label) ** seen)
        stand_ins = {
            var: lambda *at, var=var: self.derivation.local(var.at(*at)) for var in self.derivation.states.values()
        }
        return self.over_members(replace_entries(Mul(*factors), stand_ins), draw.plates)

    def messages(self) -> Expr:
        """The product of what the earlier stages pass on."""
        places = {ref: stage.plates for stage in self.derivation.stages for ref in stage.arrays.get("message", ())}
        return Mul(*(self.over_members(exp(message), places[message]) for message in self.stage.messages))

    @cached_property
    def own_draws(self) -> list[Draw]:
        """The stage's statements that no earlier stage has counted."""
        earlier = self.derivation.stages[: [id(stage) for stage in self.derivation.stages].index(id(self.stage))]
        counted = [draw for stage in earlier for draw in stage.draws]
        return [draw for draw in self.stage.draws if draw not in counted]

    @property
    def by_name(self) -> bool:
        """Whether whole named densities can be used: a continuous stage may take only some terms of a statement."""
        return all(
            stage.kind in ("enumeration", "quadrature", "chain", "truncation") for stage in self.derivation.stages
        )

    @property
    def passes_on(self) -> bool:
        """Whether a later stage uses this one's message."""
        return any(self.stage.arrays["message"][0] in stage.messages for stage in self.derivation.stages)
