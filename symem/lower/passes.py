"""One pass over the data, with each of its steps placed where it is computed least often."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass

from sympy import Add, Basic, Expr, Mul

from ..algebra.nodes import Index, Indicator, Ref, Var, parts_of
from ..derive.stage import Definition, Solve
from ..model.checked import Family
from ..runtime.program import Collected
from .scalars import Lowering
from .statistics import Statistic
from .steps import Map, Routine, Step, written_by
from .tape import Names, Tape, Varies

Output = tuple[Expr, Sequence[Index]]  # a value, and the axes of its array


@dataclass(frozen=True)
class PassPlan:
    """The routines of a `runtime.program.Pass`."""

    before: Routine
    fixed: Routine
    tile: Routine
    collected: tuple[Collected, ...]
    after: Routine
    reach: tuple[tuple[str, int], ...]
    follows_sweep: bool = False

    def kept_keys(self) -> dict[str, str]:
        """For each result of `fixed`, a key made from what it computes. So passes share what a tile keeps."""
        meanings: dict[Var, str] = {}
        for step in self.fixed.steps:
            own = {var: str(n) for n, var in enumerate(written_by(step))}
            digest = hashlib.sha256(ascii(_spelled(step, meanings | own, {})).encode()).hexdigest()[:16]
            meanings |= {var: f"kept:{digest}{n}" for var, n in own.items()}
        return {key_of(var): meanings[var] for var in self.fixed.outputs}


def _spelled(part: object, meanings: dict[Var, str], indices: dict[Index, int]) -> object:
    """A step as plain data, whatever names its arrays and indices were given."""
    if isinstance(part, Var):
        return meanings.get(part) or (part.name, part.role), part.dims, part.domain
    if isinstance(part, Index):
        return part.dim, indices.setdefault(part, len(indices))
    inner = part.args if isinstance(part, Basic) else tuple(vars(part).values()) if is_dataclass(part) else part
    if not isinstance(inner, tuple) or not inner:
        return type(part).__name__, part._hashable_content() if isinstance(part, Basic) else part
    return type(part).__name__, *(_spelled(each, meanings, indices) for each in inner)


def key_of(var: Var) -> str:
    """The name by which the runtime knows an array."""
    return var.name if var.role == "row" else f"{var.role}:{var.name}"


class PassBuilder:
    """Collects what one pass is to give."""

    def __init__(
        self, name: str, names: Names, definitions: Mapping[Var, Definition | Solve], families: Mapping[str, Family]
    ) -> None:
        # Steps are numbered afresh, so that a pass is the same whichever others were lowered before it.
        self._name, self._names = name, Names(names.plates, names.states, names.lists)
        self.lowering = Lowering(Tape(self._names), definitions, families)
        self._collected: list[tuple[Var, Collected]] = []

    def collect(self, key: str, var: Var, how: str) -> None:
        plate = var.dims[-1] if how == "join" else ""
        lists = next((dim for dim in var.dims[-2:-1] if plate and dim in self._names.lists), "")
        self._collected.append((var, Collected(key, key_of(var), len(var.dims), how, plate, lists)))

    def each(self, target: Ref, value: Expr, how: str = "join") -> None:
        """An array that every tile has a part of."""
        var = self.lowering.array(value, target.positions)
        if var.role == "step" and target.var.role == "statistic":
            self.lowering.tape.labels.setdefault(var, target.var.name)
        self.collect(key_of(target.var), var, how)

    def statistics(self, statistics: Iterable[Statistic]) -> None:
        for statistic in statistics:
            self.each(statistic.target, statistic.value, "add" if statistic.summed else "same")

    def plan(self, results: Sequence[Output] = (), helpers: Mapping[Var, Definition] | None = None) -> PassPlan:
        """The pass, which ends by computing `results` from parameters, statistics and `helpers`."""
        tape, wanted = self.lowering.tape, list(dict.fromkeys(var for var, _ in self._collected))

        def in_tile(var: Var) -> bool:
            varies = tape.varies(var)
            return varies is Varies.BOTH or (varies is Varies.TILE and _is_cheap(tape.steps[var]))

        steps, frontier = tape.needed(wanted, in_tile)
        made = [var for var in wanted if var not in frontier]
        tile = tape.routine(f"{self._name}_tile", tape.needed(made, in_tile)[1], steps, made)
        hoisted = [var for var in frontier if var in tape.steps]
        before = _routine(tape, f"{self._name}_before", [v for v in hoisted if Varies.TILE not in tape.varies(v)])
        fixed = _routine(tape, f"{self._name}_fixed", [v for v in hoisted if Varies.TILE in tape.varies(v)])

        ending = Lowering(Tape(self._names), helpers or {}, self.lowering.families)
        ending.reach = self.lowering.reach
        after = _routine(ending.tape, self._name, [ending.array(*result) for result in results])
        collected = tuple(item for _, item in self._collected)
        return PassPlan(before, fixed, tile, collected, after, tuple(sorted(ending.reach.items())))


def _routine(tape: Tape, name: str, outputs: list[Var]) -> Routine:
    steps, inputs = tape.needed(outputs)
    return tape.routine(name, inputs, steps, outputs)


def _is_cheap(step: Step) -> bool:
    """Whether working a result out again costs less than keeping it and reading it from memory."""
    if not isinstance(step, Map) or step.target.var.domain == "level" or not step.target.positions:
        return False
    return all(
        not part.args or isinstance(part, Add | Mul | Ref | Indicator) or (part.is_Pow and part.exp == 2)
        for part in parts_of(step.formula)
    )
