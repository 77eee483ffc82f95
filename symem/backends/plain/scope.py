"""What a script calls the arrays, sizes and levels of one derivation, and the order of each array's axes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from ...algebra.nodes import Index, Var, variables
from ...derive import Derivation
from ...runtime.schema import TABLE
from .names import Names
from .printed import Printed

Item = TypeVar("Item")


class Scope:
    """The user's names are given out first, so that only a name that Python or the script needs is changed."""

    def __init__(self, derivation: Derivation, reserved: Iterable[str]) -> None:
        self.derivation, self.schema = derivation, derivation.model.schema
        self.printed, self.names = Printed(derivation), Names(reserved)
        self.in_file_order = not (self.schema.by or self.schema.along)  # the rows are one sequence, as they stand
        self.stage_sizes = {dim: size for stage in derivation.stages for dim, size in stage.sizes.items()}
        self.listed = {dim: int(size) for dim, size in self.stage_sizes.items() if size.is_Integer}
        self.stacks = {stack.var: stack.members for stack in derivation.stacks}
        for name in (*self.schema.variables, *self.schema.dims):
            if not name.startswith("#"):
                self.names.user(name)

    def array(self, var: Var) -> str:
        if var.role in ("seen", "label", "digits"):
            return self.names.of((var.role, var.name), f"{var.role}_{var.name}")
        if var.role == "carried":
            return self.names.of(var, "old_" + self.array(Var(var.name, "posterior", var.dims, var.domain)))
        if var.role == "posterior" or var.name not in self.schema.variables:
            return self.names.of(var, self.printed.name(var))
        return self.names.user(var.name)

    def is_named(self, var: Var, names: Collection[str]) -> bool:
        """Whether an array has been given one of these names."""
        return self.names.given(var) in names

    def size(self, dim: str) -> str:
        """A name, or the number itself for a dim that the compiler made up with a known size."""
        if dim == TABLE:
            return "1"
        if dim in self.schema.lists:  # its own name is that of each row's length
            return self.names.of(("size", dim), f"longest_{dim}")
        if not dim.startswith("#"):
            return self.names.user(dim)
        for var, members in self.stacks.items():
            if dim == var.dims[-1]:
                return str(len(members))
        size = self.schema.dims[dim].size if dim in self.schema.dims else self.listed.get(dim)
        return self.names.of(("size", dim), f"n{dim}") if size is None else str(size)

    def level(self, dim: str, label: str) -> str:
        return self.names.of(("level", dim, label), f"{dim}_{label}")

    def own(self, wish: str) -> str:
        """A name of the script's own, which is the same wherever it is asked for."""
        return self.names.of(("own", wish), wish)

    def letter(self, index: Index) -> str:
        """The letter that an index would like in `einsum`."""
        name = self.derivation.model.index_names.get(index.dim, index.dim)
        return next((sign for sign in name.lower() if sign.isascii() and sign.isalpha()), "a")

    def laid_out(self, var: Var, items: Sequence[Item]) -> tuple[Item, ...]:
        """One item for each axis of an array, in the script's order, which has the rows or groups first."""
        if var.role in ("posterior", "carried") and var.dims and var.dims[-1] in self.schema.plates:
            return (items[-1], *items[:-1])
        return tuple(items)

    def shape(self, var: Var) -> list[str]:
        return [self.size(dim) for dim in self.laid_out(var, var.dims)]

    def derivation_arrays(self, role: str) -> list[Var]:
        """The arrays of one role that the E-step defines or reads."""
        equations = [equation for stage in self.derivation.stages for equation in stage.equations]
        exprs = [self.derivation.q, *(side for one in equations for side in (one.target, one.value))]
        return sorted({var for expr in exprs for var in variables(expr) if var.role == role}, key=str)
