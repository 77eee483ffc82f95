"""Symbols and helpers for printing one E-step stage."""

from __future__ import annotations

from collections.abc import Iterable

from sympy import Expr, Mul, S, exp

from ...algebra.nodes import Index, Not, Previous, Ref, Same, Var, Within, replace_entries, variables
from ...algebra.products import Kronecker
from ...derive.stage import Densities, Stage
from ...model.checked import Draw
from ...runtime.schema import TABLE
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
        position = start or self.plate
        route = self.writer.schema.route(position.dim, dim)
        if route is None:  # a member of a plate that lies within the stage's
            return next(draw.plates[-1] for draw in self.derivation.draws if draw.plates[-1].dim == dim)
        for factor in route:
            position = self.derivation.model.variables[factor].at(position)
        return position

    def member(self, var: Var, lag: int = 0) -> tuple[tuple[Expr, ...], tuple[str, ...]]:
        """A latent's position on its plate, unless all rows share it; and the dims of its other axes."""
        if not var.dims or var.dims[0] not in self.writer.schema.plates:
            return (), var.dims
        position = self.position(var.dims[0])
        return (Previous(position, lag) if lag else position,), var.dims[1:]

    def in_latents(self, expr: Expr) -> Expr:
        """With each stand-in for a continuous latent as that latent."""

        def latent(stand_in: Var, *axes: Expr) -> Expr:
            var = self.derivation.model.variables[stand_in.name]
            owner = next(stage for stage in self.derivation.stages if var in stage.latents)
            (plate, dims), further, axes_left = (
                self.member(var, int(stand_in.role == "before")),
                [*owner.plates[:-1]],
                [*axes],
            )
            rest = [(further if further and further[0].dim == dim else axes_left).pop(0) for dim in dims]
            return var.at(*plate, *rest)

        stand_ins = [var for var in variables(S(expr)) if var.role in ("unknown", "before")]
        return replace_entries(S(expr), {var: lambda *axes, var=var: latent(var, *axes) for var in stand_ins})

    def latent(self, var: Var, lag: int = 0) -> Box:
        """A latent at the stage's row or group, with any other axes left whole."""
        plate, dims = self.member(var, lag)
        further = [index for index in self.stage.plates[:-1] if index.dim in dims]
        return indexed(self.symbols.user(var.name), *map(self.write, (*plate, *further)))

    def events(self, states: Iterable[Index]) -> list[Box]:
        """z = k, for each state."""
        events = []
        for state in states:
            var = self.derivation.states[state]
            value = self.letters[state]
            if any(stage.nodes is not None and state in stage.states for stage in self.derivation.stages):
                own = next(draw.target for draw in self.derivation.draws if draw.var == var)
                plate = self.member(var)[0]
                own = var.at(*plate, *own.positions[len(plate) :])
                value = self.writer.sides(own, [self.derivation.local(own)], self.letters)[0]
            lag = self._lag(state)
            if (declared := self.writer.schema.variables.get(var.name)) and declared.among:
                value = self.write(self.derivation.model.variables[declared.among].at(*self.member(var, lag)[0], state))
            events.append(row(self.latent(var, lag), EQUALS, value))
        return events

    def _lag(self, state: Index) -> int:
        """How many rows back a state stands. A stage lists those of one latent from the earliest row onwards."""
        owners = self.derivation.states
        for states in ((*stage.previous, *stage.states) for stage in self.derivation.stages):
            if state in states:
                return sum(owners[later] == owners[state] for later in states[states.index(state) + 1 :])
        return 0

    def posterior(self, *of: Box, given: Iterable[Box] = ()) -> Box:
        return self.theory.density(*of, given=(*given, self.theory.data, self.theory.old))

    def over_members(self, expr: Expr, place: tuple[Index, ...]) -> Expr:
        """The product of an expression over the members of a place that lie in the stage's row or group."""
        indices = [index for index in place if index not in self.stage.plates]
        if place[-1] != self.plate and self.plate.dim != TABLE:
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
        # A latent whose states are the places in a list is in that list.
        tests = {test: self.derivation.local(test) for test in Mul(*factors).atoms(Same) if test.has(Within)}
        sure = {test: S.Zero for test, local in tests.items() if isinstance(Not(local), Within)}
        return self.over_members(replace_entries(Mul(*factors).xreplace(sure), stand_ins), draw.plates)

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
