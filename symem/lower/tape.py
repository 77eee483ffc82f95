"""A growing list of steps, in which nothing is computed twice."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Flag

from sympy import Expr, Tuple

from ..algebra.nodes import Index, Ref, Var, free_indices, fresh
from .steps import Call, Gather, Map, Reduce, Routine, Scatter, Step, read_by, written_by


class Varies(Flag):
    """What an array changes with."""

    NEVER = 0
    THETA = 1
    TILE = 2
    BOTH = 3


_BY_ROLE = {
    **dict.fromkeys(("const", "size", "level", "digits", "free"), Varies.NEVER),
    **dict.fromkeys(("param", "shift", "statistic", "direction", "spread", "perturbation"), Varies.THETA),
    **dict.fromkeys(("observed", "input", "weight", "seen", "label", "first", "row"), Varies.TILE),
    **dict.fromkeys(("posterior", "carried", "seed", "placeholder"), Varies.BOTH),
}


@dataclass
class Names:
    """What the tapes of one schedule share: equal steps get equal names, so that their results can be shared."""

    plates: tuple[str, ...]
    states: tuple[str, ...]  # the dims of states, which lead in every array
    lists: tuple[str, ...] = ()  # the dims whose size, like a plate's, differs from tile to tile
    steps: dict[object, str] = field(default_factory=dict)
    _indices: dict[tuple[str, int], Index] = field(default_factory=dict)

    def ordered(self, indices: Iterable[Index]) -> tuple[Index, ...]:
        """The order of an array's axes."""

        def rank(index: Index) -> tuple[int, int, str]:
            plate = len(self.plates) - self.plates.index(index.dim) if index.dim in self.plates else 0
            return plate, (*self.states, index.dim).index(index.dim), index.name

        return tuple(sorted(indices, key=rank))

    def standard(self, indices: Iterable[Index]) -> dict[Index, Index]:
        """A renaming under which expressions that differ only in their free indices become equal."""
        renaming: dict[Index, Index] = {}
        for index in indices:
            repeat = sum(other.dim == index.dim for other in renaming)
            renaming[index] = self._indices.setdefault((index.dim, repeat), fresh(index.dim))
        return renaming


class Tape:
    """Each method adds a step, unless an equal one is there, and gives its result as an operand."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.steps: dict[Var, Step] = {}
        self.labels: dict[Var, str] = {}
        self._varies: dict[Var, Varies] = {}

    def varies(self, var: Var) -> Varies:
        return self._varies[var] if var in self._varies else _BY_ROLE[var.role]

    def map(self, formula: Expr, axes: Sequence[Index] | None = None, domain: str = "real") -> Ref:
        axes = self.names.ordered(free_indices(formula)) if axes is None else axes
        spread_over_plate = any(axis.dim in self.names.plates for axis in set(axes) - free_indices(formula))
        return self._add("map", axes, [formula], Map, domain, Varies.TILE if spread_over_plate else Varies.NEVER)

    def gather(self, source: Ref) -> Ref:
        domain = "level" if source.var.domain == "level" else "real"
        return self._add("gather", self.names.ordered(free_indices(source)), [source], Gather, domain)

    def reduce(self, operands: Sequence[Ref], over: Iterable[Index], largest: bool = False) -> Ref:
        axes = self.names.ordered(free_indices(Tuple(*operands)) - set(over))
        operands = sorted(operands, key=lambda operand: (len(operand.positions), operand.var.name))
        return self._add(f"reduce{largest}", axes, operands, lambda target, *rest: Reduce(target, rest, largest))

    def scatter(self, operand: Ref, over: Iterable[Index], positions: dict[Index, Ref]) -> Ref:
        """The sum of the operand over some indices, into the entries that `positions` name."""
        axes = self.names.ordered(free_indices(Tuple(operand, *positions.values())) - set(over) | set(positions))
        at = [positions.get(axis, axis) for axis in axes]
        return self._add("scatter", axes, [operand, *at], lambda target, value, *at: Scatter(target.var.at(*at), value))

    def call(
        self, function: str, arguments: Sequence[Var], results: Sequence[tuple[str, ...]], *options: int | str | Routine
    ) -> tuple[Var, ...]:
        """Results with these dims."""
        key = (function, *arguments, *(option.outputs if isinstance(option, Routine) else option for option in options))
        made = tuple(Var(self._name((key, n)), "step", dims) for n, dims in enumerate(results))
        self._record(Call(made, function, tuple(arguments), options))
        return made

    def array(self, atom: Expr, axes: Sequence[Index]) -> Var:
        """An array that has exactly these axes."""
        exact = isinstance(atom, Ref) and atom.positions == tuple(axes) and atom.var.domain != "level"
        return (atom if exact else self.map(atom, axes)).var

    def needed(
        self, outputs: Iterable[Var], within: Callable[[Var], bool] = lambda _: True
    ) -> tuple[list[Step], list[Var]]:
        """The steps that lead to some arrays, looking no further back than `within`; and the arrays they start from."""
        steps: dict[Var, Step] = {}
        inputs, pending = set(), list(outputs)
        while pending:
            var = pending.pop()
            if var not in self.steps or not within(var):
                inputs.add(var)
            elif var not in steps:
                steps[var] = self.steps[var]
                pending += read_by(steps[var])
        ordered = {id(step): step for var, step in self.steps.items() if var in steps}
        return list(ordered.values()), sorted(inputs, key=lambda var: (var.role, var.name))

    def routine(
        self, name: str, inputs: Sequence[Var], steps: Sequence[Step], outputs: Sequence[Var], n_placeholders: int = 0
    ) -> Routine:
        arrays = [*inputs, *(var for step in steps for var in written_by(step))]
        batched = frozenset(var for var in arrays if Varies.THETA in self.varies(var))
        labels = tuple((var, self.labels[var]) for var in arrays if var in self.labels)
        return Routine(
            name, tuple(inputs), tuple(steps), tuple(outputs), batched, self.names.plates, n_placeholders, labels
        )

    def _add(
        self,
        kind: str,
        axes: Sequence[Index],
        parts: Sequence[Expr],
        make: Callable[..., Step],
        domain: str = "real",
        varies: Varies = Varies.NEVER,
    ) -> Ref:
        renaming = self.names.standard([*axes, *self.names.ordered(free_indices(Tuple(*parts)) - set(axes))])
        renamed = [part.xreplace(renaming) for part in parts]
        dims = tuple(axis.dim for axis in axes)
        var = Var(self._name((kind, dims, domain, *renamed)), "step", dims, domain)
        self._record(make(var.at(*(renaming[axis] for axis in axes)), *renamed), varies)
        return var.at(*axes)

    def _name(self, key: object) -> str:
        return self.names.steps.setdefault(key, f"t{len(self.names.steps)}")

    def _record(self, step: Step, varies: Varies = Varies.NEVER) -> None:
        if any(dim in self.names.lists for var in written_by(step) for dim in var.dims):
            varies |= Varies.TILE
        for var in read_by(step):
            varies |= self.varies(var)
        for var in written_by(step):
            self.steps.setdefault(var, step)
            self._varies[var] = varies
