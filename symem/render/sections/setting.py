"""The terms in which one stage of the E-step is written: its letters, its latents, and its statements' densities."""

from __future__ import annotations

from collections.abc import Iterable

from sympy import Expr, Mul, S, exp

from ...algebra.nodes import Index, Previous, Ref, Same, Var, replace_entries, variables
from ...algebra.products import Kronecker
from ...derive.stage import Densities, Stage
from ...model.checked import Draw
from ..formulas.boxes import EQUALS, Box, indexed, row
from ..formulas.rewriting import Each
from .densities import factors_of
from .theory import Theory


class Setting:
    """A stage, with one letter for each of its indices."""

    def __init__(self, theory: Theory, stage: Stage) -> None:
        self.theory, self.stage, self.writer = theory, stage, theory.writer
        self.derivation, self.symbols = self.writer.derivation, self.writer.symbols
        self.plate = stage.plates[-1]
        self.outer = (*stage.plates[::-1], *stage.given)
        self.letters = self.symbols.letters((*self.outer, *stage.states, *stage.previous))

    def write(self, expr: Expr) -> Box:
        return self.writer.write(expr, self.letters)

    def name(self, ref: Ref) -> Box:
        return self.writer.equation(ref, letters=self.letters)[0]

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

    def events(self, states: Iterable[Index]) -> list[Box]:
        """z = k, for each state."""
        events = []
        for state in states:
            var = self.derivation.states[state]
            value = self.letters[state]
            if any(stage.nodes is not None and state in stage.states for stage in self.derivation.stages):
                own = next(draw.target for draw in self.derivation.draws if draw.var == var)
                own = var.at(self.position(var.dims[0]), *own.positions[1:])
                value = self.writer.sides(own, [self.derivation.local(own)], self.letters)[0]
            previous = any(state in stage.previous for stage in self.derivation.stages)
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

    def product(self, densities: Densities) -> Expr:
        """The named densities that no earlier stage has counted, times what those stages pass on."""
        earlier = self.derivation.stages[: self.derivation.stages.index(self.stage)]
        counted = [draw for stage in earlier for draw in stage.densities.draws]
        places = {stage.message: stage.plates for stage in earlier}
        factors = [self.density(draw) for draw in densities.draws if draw not in counted]
        factors += [self.over_members(exp(message), places[message]) for message in densities.messages]
        return Mul(exp(densities.rest), *factors).xreplace(dict(densities.at))

    @property
    def by_name(self) -> bool:
        """Whether whole named densities can be used: an integral may take only some terms of a statement."""
        return all(stage.states or stage.message is None for stage in self.derivation.stages)
