"""The passes of the M-step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sympy import Expr, S

from ..algebra.calculus import gradient, tangent
from ..algebra.nodes import Index, Ref, Var, fresh, variables
from ..derive.derivation import Update, made_at_once
from ..derive.mstep.bounds import within_sums
from ..runtime.program import Block, Unknown
from .levels import Levels, level_groups
from .passes import Output
from .stability import finite_slope
from .statistics import Inseparable, Statistics
from .tape import Names


@dataclass(frozen=True)
class LoweredUpdate:
    """`outputs` are in the statistics of the sweep, or for a late block still hold their sums."""

    update: Update
    block: Block
    outputs: list[Output]


class Updates:
    """Every update's formulas, and the statistics that the sweep must accumulate for them."""

    def __init__(self, steps: Sequence[Update], names: Names) -> None:
        self._names = names
        self.shared = Statistics(names, "s")
        self.lowered: list[LoweredUpdate] = []
        moved: set[Var] = set()
        blocks = []
        for first, *others in made_at_once(steps):
            own = {entry.var for part in (first, *others, *first.profiled) for entry in part.entries}
            block = self._block(first, moved | own if first.rule == "newton" else moved)
            blocks.append(replace(block, beside=tuple(self._block(update, moved) for update in others)))
            moved |= own
        self.blocks = tuple(blocks)
        self.is_direct = all(_reads_none_of(steps[n + 1 :], update) for n, update in enumerate(steps))

    def in_sweeps_statistics(self, outputs: Sequence[Output]) -> list[Output] | None:
        """Formulas at the parameters of a sweep, if they need no sum that it does not take already."""
        if any(item.block.late or item.update.bound for item in self.lowered):
            return None
        trial = self.shared.copy()
        formulas: list[Output] = [(trial.extracted(S(value), moving=()), axes) for value, axes in outputs]
        return formulas if len(trial.listed) == len(self.shared.listed) else None

    def _block(self, update: Update, moving: set[Var]) -> Block:
        profiled = tuple(self._block(inner, moving) for inner in update.profiled)
        levels = level_groups(update, self._names.states)
        rule, outputs = ("likelihood", []) if update.rule == "likelihood" else _formulas(update, levels)
        try:
            outputs, late = self._from_sweep(update, outputs, moving), False
        except Inseparable:
            late = True
        shifted = sorted({var.name for value, _ in outputs for var in variables(value) if var.role == "shift"})
        unknowns = tuple(
            Unknown(entry.var.name, entry.var.domain, tuple(map(entry.positions.index, update.batch)), *own)
            for entry, own in zip((*update.entries, *update.companions), levels, strict=True)
        )
        block = Block(
            f"update{len(self.lowered) + 1}", rule, unknowns, late, tuple(shifted), profiled, update.barrier is not None
        )
        self.lowered.append(LoweredUpdate(update, block, outputs))
        return block

    def _from_sweep(self, update: Update, outputs: list[Output], moving: set[Var]) -> list[Output]:
        """The outputs in terms of the sweep's statistics."""
        if update.bound:  # its sums are taken whole, since their parts can be as large as the table
            ((value, axes),) = outputs
            if not variables(value).isdisjoint(moving):
                raise Inseparable
            return [(self.shared.extracted(value), axes)]
        trial = self.shared.copy()  # so that a block that turns out to be late leaves nothing for the sweep to do
        finished = [(trial.extracted(value, moving), axes) for value, axes in outputs]
        self.shared = trial
        return finished


def _reads_none_of(later: Sequence[Update], update: Update) -> bool:
    """Whether an update is an exact solution, in which none of the later ones' parameters stand."""
    if update.method == "numeric" or update.bound or update.rescaled:
        return False
    solution = update.counts if update.rule == "simplex" else update.value
    formulas = update.equations if solution is None else [solution]
    unknown = {entry.var for other in later for entry in other.entries}
    unknown |= {entry.var for entry in update.entries if update.rule != "linear"}
    return all(variables(S(formula)).isdisjoint(unknown) for formula in formulas)


def _own(entry: Ref, update: Update) -> tuple[Index, ...]:
    return tuple(index for index in entry.positions if index not in update.batch)


def _equations(update: Update) -> list[tuple[Ref, Expr]]:
    values = update.gradients if update.rule == "newton" else update.equations
    return list(zip((*update.entries, *update.companions), values, strict=True))


def _formulas(update: Update, levels: Levels) -> tuple[str, list[Output]]:
    entry = update.entries[0]
    if update.bound:
        value = update.bound.at_current(update.counts if update.rule == "simplex" else update.value)
        return "formula", [(within_sums(value, finite_slope), entry.positions)]
    if update.rule == "simplex":
        return "formula", [(update.counts, entry.positions)]  # the runtime divides a simplex by its sum
    if update.value is not None:
        # The same solution, reached from the current value, so that data far from 0 lose no digits.
        stepped = entry - update.equations[0] / update.hessian[0][0] if update.rule == "linear" else update.value
        return "formula", [(stepped, entry.positions)]
    equations = _equations(update)
    outputs: list[Output] = [(value, (*update.batch, *_own(row, update))) for row, value in equations]
    for n, ((row, _), line, (group, row_axes)) in enumerate(zip(equations, update.hessian, levels, strict=True)):
        for twin, value, (other, axes) in zip(update.twins[n:], line[n:], levels[n:], strict=True):
            pairs = zip(axes, row_axes, strict=True) if group == other else ()
            tied = {twin.positions[column]: row.positions[axis] for column, axis in pairs}
            rest = (index for index in _own(row, update) + _own(twin, update) if index not in {*tied, *tied.values()})
            outputs.append((S(value).xreplace(tied), (*update.batch, *tied.values(), *rest)))
    if update.objective is None:
        return update.rule, outputs
    return update.rule, [*((finite_slope(value), axes) for value, axes in outputs), (update.objective, ())]


def barrier_formulas(item: LoweredUpdate) -> list[Output]:
    """The outputs of a numeric update, with its barrier in the place of Q."""
    update, levels = item.update, [(unknown.group, unknown.levels) for unknown in item.block.unknowns]
    rows = (*update.entries, *update.companions)
    slopes = tuple(gradient(update.barrier, row) if row in update.entries else S.Zero for row in rows)
    own = {entry.var for entry in update.entries}
    hessian = tuple(tuple(gradient(s, twin) if twin.var in own else S.Zero for twin in update.twins) for s in slopes)
    return _formulas(replace(update, gradients=slopes, hessian=hessian, objective=update.barrier), levels)[1]


def along_directions(update: Update) -> list[Output]:
    """The Jacobian times some directions, formed row by row, which keeps the digits that the Jacobian itself loses."""
    equations, column = _equations(update), fresh("#directions")

    def rate(ref: Ref) -> Expr:
        return Var(ref.var.name, "direction", (*ref.var.dims, column.dim)).at(*ref.positions, column)

    moving = [row.var for row, _ in equations]
    slopes = ((finite_slope(tangent(value, moving, rate)), row) for row, value in equations)
    return [(slope, (*update.batch, *_own(row, update), column)) for slope, row in slopes]
