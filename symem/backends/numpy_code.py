"""A routine as a numpy function, made by `sympy.lambdify`.

No name of the user's reaches lambdify as it stands: every array gets a plain identifier that nothing else has.
"""

from __future__ import annotations

import inspect
import keyword
import marshal
import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from sympy import Expr, Symbol, Tuple, exp, lambdify

from ..algebra.nodes import Index, Ref, Var, free_indices, parts_of
from ..lower.deviations import with_deviations_unstored
from ..lower.steps import Call, Gather, Map, Reduce, Routine, Scatter, Step, read_by, written_by
from .generated import NAMESPACE, Compiled, Generated
from .printer import Code, FormulaPrinter
from .reuse import disposable_arrays

_NAMED_BY_ROLE = ("shift", "direction", "seed", "size", "weight", "perturbation", "free")
_LONGEST_INLINED = 80


def identifier(name: str, taken: Iterable[str] = ()) -> str:
    """An ASCII identifier like the name, which is no keyword, nothing that generated code calls, and not taken."""
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "v"
    plain = f"v{plain}" if plain[0].isdigit() else plain
    reserved = {*NAMESPACE, *taken, "sizes", "float", "range"}
    while plain in reserved or keyword.iskeyword(plain):
        plain += "_"
    return plain


def numpy_routine(routine: Routine, overrides: dict[str, Any] | None = None) -> Compiled:
    """`function(sizes, *inputs) -> outputs`. `overrides` replace functions of the runtime, by name."""
    inner = {identifier(other.name): numpy_routine(other, overrides) for other in inner_routines(routine)}
    return Generated(marshal.dumps(_lambdified(routine).__code__), (overrides or {}) | inner)


def _lambdified(routine: Routine) -> Compiled:
    writer = _Writer(with_deviations_unstored(routine), {identifier(other.name) for other in inner_routines(routine)})
    lines = writer.lines()
    return lambdify(
        [Symbol("sizes"), *(Symbol(writer.names[var]) for var in routine.inputs)],
        tuple(Symbol(writer.names[var]) for var in routine.outputs),
        modules=[{}],
        printer=FormulaPrinter(),
        cse=lambda outputs: (lines, outputs),
        use_imps=False,
        docstring_limit=0,
    )


def numpy_source(routine: Routine) -> str:
    """The text of that function, named after the routine."""
    lines, _ = inspect.findsource(_lambdified(routine))
    return "".join(lines).replace("_lambdifygenerated", identifier(routine.name), 1)


def inner_routines(routine: Routine) -> list[Routine]:
    """The routines that it passes to numerical ones."""
    return [
        option
        for step in routine.steps
        if isinstance(step, Call)
        for option in step.options
        if isinstance(option, Routine)
    ]


class _Writer:
    """The assignments of one function."""

    def __init__(self, routine: Routine, taken: set[str]) -> None:
        self.routine, self.names = routine, dict[Var, str]()
        labels = dict(routine.labels)
        for var in (*routine.inputs, *(var for step in routine.steps for var in written_by(step))):
            prefix = var.role + " " if var.role in _NAMED_BY_ROLE else ""
            plain = prefix + re.sub(r"^(observed|input):", "", str(labels.get(var, var.name)))
            self.names[var] = identifier(plain, taken)
            taken.add(self.names[var])
        self._inlined: dict[Var, str] = {}
        self._disposable = disposable_arrays(routine)

    def lines(self) -> list[tuple[Expr, Expr | None]]:
        """Each (name, value) in order, with (name, None) where an array as long as the data is done with."""
        steps, kept = self.routine.steps, {*self.routine.outputs, *self.routine.inputs}
        uses = Counter(var for step in steps for var in self._reads(step))
        last_reader = {var: step for step in steps for var in read_by(step)}
        places = {id(step): place for place, step in enumerate(steps)}
        named = {var for var, _ in self.routine.labels}
        lines: list[tuple[Expr, Expr | None]] = []
        finished: list[Var] = []
        awaited, due = set[Var](), 0  # what the steps that were put off read, and the last place that takes one up
        for step in steps:
            if self._disposable.get(step) in awaited:
                del self._disposable[step]  # a formula that was put off has yet to read it
            value, (target, *_) = self._value(step), written_by(step)
            finished += [
                var
                for var in read_by(step)
                if last_reader[var] is step and var not in kept and var not in self._inlined
            ]
            once = uses[target] == 1 and target not in kept | named and isinstance(last_reader[target], Map)
            if isinstance(step, Map) and once and len(text := FormulaPrinter().doprint(value)) < _LONGEST_INLINED:
                self._inlined[target] = f"({text})"
                awaited |= read_by(step)
                due = max(due, places[id(last_reader[target])])
                continue
            names = ", ".join(self.names[var] for var in written_by(step))
            lines.append((Code(f"({names},)" if isinstance(step, Call) else names), value))
            # A step that was put off may still read an array that is otherwise finished.
            if due <= places[id(step)]:
                large = [
                    self.names[var] for var in finished if len(var.dims) > 1 and var.dims[-1] in self.routine.plates
                ]
                lines += [(Code(", ".join(sorted(large))), None)] if large else []
                finished = []
        return lines

    @staticmethod
    def _reads(step: Step) -> Iterable[Var]:
        return (
            [part for part in parts_of(step.formula) if isinstance(part, Var)]
            if isinstance(step, Map)
            else read_by(step)
        )

    def _value(self, step: Step) -> Expr:
        if isinstance(step, Map):
            return self._map(step)
        if isinstance(step, Call):
            arguments = "".join(f"{self.names[var]}, " for var in step.arguments)
            return Code(f"{step.function}({', '.join([f'({arguments.rstrip()})', *map(self._option, step.options)])})")
        if isinstance(step, Reduce):
            return Code(self._reduce(step))
        return Code(self._gather(step) if isinstance(step, Gather) else self._scatter(step))

    def _option(self, option: int | str | Routine) -> str:
        if not isinstance(option, Routine):
            return repr(option)
        rest = "".join(f"{self.names[var]}, " for var in option.inputs[option.n_placeholders :])
        return f"Closure({identifier(option.name)}, sizes, ({rest.rstrip()}))"

    def _map(self, step: Map) -> Expr:
        axes = step.target.positions

        def visit(part: Expr) -> Expr:
            if isinstance(part, Ref):
                return Code(self._aligned(self._inlined.get(part.var) or self.names[part.var], part, axes))
            if isinstance(part, Index):
                return Code(f"np.arange(float(sizes[{part.dim!r}])){_subscript([part], axes, False)}")
            return part

        codes = {part: visit(part) for part in parts_of(step.formula) if isinstance(part, Ref | Index)}
        formula = step.formula.xreplace(codes)
        if step in self._disposable:
            return Code(_in_place(formula, codes[self._disposable[step].at(*axes)]))
        if free_indices(step.formula) != set(axes) or not any(
            isinstance(part, Ref | Index) for part in parts_of(step.formula)
        ):
            shape = "".join(f", sizes[{axis.dim!r}]" for axis in axes)
            formula = Code(f"spread({FormulaPrinter().doprint(formula)}{shape})")
        if step.target.var.domain == "level":
            return Code(f"np.asarray({FormulaPrinter().doprint(formula)}).astype(np.intp)")
        return formula

    def _aligned(self, code: str, operand: Ref, axes: Sequence[Index]) -> str:
        ordered = [axis for axis in axes if axis in operand.positions]
        if ordered != list(operand.positions):
            letters = _letters(operand)
            code = f"arrange('{_word(operand.positions, letters)}->{_word(ordered, letters)}', {code})"
        code += _subscript(ordered, axes, operand.var in self.routine.batched)
        return f"(1.0 * {code})" if operand.var.domain == "level" else code

    def _reduce(self, step: Reduce) -> str:
        letters, axes = _letters(*step.operands), step.target.positions
        if len(step.operands) == 2:
            words = ",".join(_word(operand.positions, letters) for operand in step.operands)
            return f"contract('{words}->{_word(axes, letters)}', {', '.join(self.names[o.var] for o in step.operands)})"
        (operand,) = step.operands
        gone = tuple(n - len(operand.positions) for n, index in enumerate(operand.positions) if index not in axes)
        code = (
            f"{self.names[operand.var]}.{'max' if step.largest else 'sum'}(axis={gone[0] if len(gone) == 1 else gone})"
        )
        left = [index for index in operand.positions if index in axes]
        return code if left == list(axes) else f"arrange('{_word(left, letters)}->{_word(axes, letters)}', {code})"

    def _gather(self, step: Gather) -> str:
        source, letters = step.source, _letters(step.source)
        result = _word(step.target.positions, letters)
        if not any(isinstance(position, Ref) for position in source.positions):
            at = ", ".join(":" if isinstance(position, Index) else str(position) for position in source.positions)
            word = _word([position for position in source.positions if isinstance(position, Index)], letters)
            code = f"{self.names[source.var]}[..., {at}]"
            return code if word == result else f"arrange('{word}->{result}', {code})"
        at, arrays = self._positions(source, letters)
        return f"gather('{at}->{result}', {self.names[source.var]}, {arrays})"

    def _scatter(self, step: Scatter) -> str:
        letters = _letters(step.operand, step.target)
        at, arrays = self._positions(step.target, letters)
        shape = "".join(f"sizes[{dim!r}], " for dim in step.target.var.dims).rstrip()
        axes = _word(step.operand.positions, letters)
        return f"scatter('{axes}->{at}', {self.names[step.operand.var]}, ({shape}), {arrays})"

    def _positions(self, ref: Ref, letters: dict[Index, str]) -> tuple[str, str]:
        words = [letters[p] if isinstance(p, Index) else f"[{_word(p.args[1:], letters)}]" for p in ref.positions]
        arrays = [
            self.names[p.var] if isinstance(p, Ref) else str(p) for p in ref.positions if not isinstance(p, Index)
        ]
        return ",".join(words), ", ".join(arrays)


def _in_place(formula: Expr, array: Code) -> str:
    """A sum, product or exponential, written over one of its operands."""
    if isinstance(formula, exp):
        return f"quick_exp({array}, reuse=True)"
    rest = formula.func(*(arg for arg in formula.args if arg != array))
    if formula.is_Add and rest.could_extract_minus_sign():
        return f"in_place(np.subtract, {array}, {FormulaPrinter().doprint(-rest)})"
    return f"in_place(np.{'add' if formula.is_Add else 'multiply'}, {array}, {FormulaPrinter().doprint(rest)})"


def _subscript(present: Sequence[Index], axes: Sequence[Index], batched: bool) -> str:
    """What makes an array broadcast along the axes that it lacks."""
    marks = [":" if axis in present else "None" for axis in axes]
    while not batched and marks[:1] == ["None"]:
        marks.pop(0)
    while marks[:1] == [":"]:
        marks.pop(0)
    return f"[..., {', '.join(marks)}]" if marks else ""


def _letters(*refs: Ref) -> dict[Index, str]:
    """A letter for each index: its dim's initial, if that is free."""
    letters: dict[Index, str] = {}
    for index in sorted(free_indices(Tuple(*refs)), key=lambda index: index.name):
        wishes = index.dim.lstrip("#").lower()[:1] + string.ascii_letters
        letters[index] = next(c for c in wishes if c in string.ascii_letters and c not in letters.values())
    return letters


def _word(indices: Iterable[Index], letters: dict[Index, str]) -> str:
    return "".join(letters[index] for index in indices)
