"""The plates of a model, from the rows up to the largest groups, with one standard index for each."""

from __future__ import annotations

from dataclasses import replace

from sympy import Expr, S

from ..algebra.nodes import Index, Ref, Var, fresh, total
from ..algebra.products import Kronecker
from ..model.checked import Argument, CheckedModel, Draw

# The indices over which something is repeated: any further plates, and last the rows or a plate of groups.
Place = tuple[Index, ...]


class Plates:
    """Moves expressions between plates."""

    def __init__(self, model: CheckedModel) -> None:
        self.indices = tuple(map(fresh, model.schema.plates))
        self._factors = [model.variables[name] for name in model.schema.nesting]
        self._further: dict[tuple[str, int], Index] = {}

    @property
    def row(self) -> Index:
        return self.indices[0]

    def level(self, place: Place) -> int:
        """0 for the rows, 1 for their groups, and so on."""
        return self.indices.index(place[-1])

    def standard(self, draw: Draw) -> Draw:
        """A draw at the standard indices, with its plates as a `Place`."""
        first, *further = draw.plates
        names = {first: next(index for index in self.indices if index.dim == first.dim)}
        for n, index in enumerate(further):
            repeat = sum(other.dim == index.dim for other in further[:n])
            names[index] = self._further.setdefault((index.dim, repeat), fresh(index.dim))

        def renamed(expr: Expr) -> Expr:
            return S(expr).xreplace(names)

        branches = tuple(
            replace(
                branch,
                guard=renamed(branch.guard),
                arguments=tuple(Argument(renamed(argument.value), argument.axes) for argument in branch.arguments),
                log_density=renamed(branch.log_density),
                support=renamed(branch.support),
                needs=tuple((renamed(need), words) for need, words in branch.needs),
            )
            for branch in draw.branches
        )
        place = tuple(names[index] for index in (*further, first))
        censored = None if draw.censored is None else renamed(draw.censored)
        return replace(draw, target=renamed(draw.target), plates=place, branches=branches, censored=censored)

    def seen_from(self, expr: Expr, owner: Place, place: Place) -> Expr:
        """An expression on the owner's plate, at the group that a member of `place` lies in."""
        return expr.xreplace({owner[-1]: self._position(place, owner)})

    def summed_up(self, expr: Expr, place: Place, owner: Place) -> Expr:
        """The sum of an expression over the members of `place` that lie in one member of `owner`."""
        further = [index for index in place[:-1] if index not in owner]
        if place[-1] == owner[-1]:
            return total(expr, *further)
        return total(Kronecker(owner[-1], self._position(place, owner)) * expr, *further, place[-1])

    def weight(self, place: Place) -> Ref:
        """The frequency weight of the unit that a member of `place` lies in."""
        return Var(place[-1].dim, "weight", (place[-1].dim,), "nonnegative").at(place[-1])

    def _position(self, place: Place, owner: Place) -> Expr:
        position: Expr = place[-1]
        for factor in self._factors[self.level(place) : self.level(owner)]:
            position = factor.at(position)
        return position


def array(name: str, *indices: Index, domain: str = "real", role: str = "posterior") -> Ref:
    """A new array, at these indices."""
    return Var(name, role, tuple(index.dim for index in indices), domain).at(*indices)
