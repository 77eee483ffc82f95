"""The plates of a model, from the rows up to the unit, with one standard index for each.

Where the whole table is one unit, the last plate is `TABLE`. It has one member, whose position is always 0.
"""

from __future__ import annotations

from dataclasses import replace

from sympy import Expr, S

from ..algebra.nodes import Index, Ref, Var, free_indices, fresh, total
from ..algebra.products import Kronecker
from ..model.checked import CheckedModel, Draw
from ..runtime.schema import TABLE

# The indices over which something is repeated: any further plates, and last the rows, a plate of groups or the table.
Place = tuple[Index, ...]


class Plates:
    """Moves expressions between plates."""

    def __init__(self, model: CheckedModel) -> None:
        self.indices = tuple(map(fresh, model.schema.plates))
        self._schema, self._variables = model.schema, model.variables
        self._further: dict[tuple[str, int], Index] = {}

    @property
    def row(self) -> Index:
        return self.indices[0]

    def level(self, place: Place) -> int:
        """0 for the rows. A plate's is above those of all the plates that lie in it."""
        return self.indices.index(place[-1])

    def standard(self, draw: Draw) -> Draw:
        """A draw at the standard indices, with its plates as a `Place`."""
        plate = next((dim for dim in draw.var.dims[:1] if dim in self._schema.plates), TABLE)
        first, *further = (fresh(TABLE), *draw.plates) if plate == TABLE else draw.plates
        names = {first: self.indices[self._schema.plates.index(plate)]}
        for n, index in enumerate(further):
            repeat = sum(other.dim == index.dim for other in further[:n])
            names[index] = self._further.setdefault((index.dim, repeat), fresh(index.dim))
        return replace(draw.substituted(names), plates=tuple(names[index] for index in (*further, first)))

    def lies_in(self, place: Place, owner: Place) -> bool:
        """Whether factors lead from each member of `place` to a member of the owner's plate."""
        return self._schema.route(place[-1].dim, owner[-1].dim) is not None

    def position(self, place: Place, owner: Place) -> Expr:
        """The member of the owner's plate that a member of `place` lies in, by `Schema.route`."""
        if owner[-1].dim == TABLE:
            return S.Zero
        position: Expr = place[-1]
        route = self._schema.route(place[-1].dim, owner[-1].dim)
        assert route is not None
        for factor in route:
            position = self._variables[factor].at(position)
        return position

    def is_other_route(self, position: Expr) -> bool:
        """Whether factors reach a group by another route than `position` takes, as `away[i]` does beside `home[i]`."""
        if not isinstance(position, Ref):
            return False
        (start,) = free_indices(position)
        return bool(position != self.position((start,), (fresh(str(position.var.of)),)))

    def seen_from(self, expr: Expr, owner: Place, place: Place) -> Expr:
        """An expression on the owner's plate, at the group that a member of `place` lies in."""
        return expr.xreplace({owner[-1]: self.position(place, owner)})

    def summed_up(self, expr: Expr, place: Place, owner: Place, position: Expr | None = None) -> Expr:
        """The sum of an expression over the members of `place` that lie in one member of `owner`.

        A member counts as often as its weight repeats it within the owner. `position` is for another route.
        """
        further = [index for index in place[:-1] if index not in owner]
        if place[-1] == owner[-1]:
            return total(expr, *further)
        if owner[-1].dim != TABLE:
            expr = Kronecker(owner[-1], self.position(place, owner) if position is None else position) * expr
        copies = self.weight(place) if self.is_repeated(place) and not self.is_repeated(owner) else 1
        return total(copies * expr, *further, place[-1])

    @staticmethod
    def members(place: Place) -> Place:
        """The indices of a sum over a place."""
        return tuple(index for index in place if index.dim != TABLE)

    def is_repeated(self, place: Place) -> bool:
        """Whether weights make copies of the members of a place. The others have weight 1."""
        return self.level(place) <= self._schema.plates.index(self._schema.repeated)

    def weight(self, place: Place) -> Expr:
        """How many copies of a member of `place` the data stand for."""
        dim = place[-1].dim
        return Var(dim, "weight", (dim,), "nonnegative").at(place[-1]) if self.is_repeated(place) else S.One


def array(name: str, *indices: Index, domain: str = "real", role: str = "posterior") -> Ref:
    """A new array, at these indices."""
    return Var(name, role, tuple(index.dim for index in indices), domain).at(*indices)
