"""The steps that hand arrays to a numerical routine of the runtime."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr

from ..algebra.markov import Exponential, ExponentialSlope, OfMatrix, time_of
from ..algebra.nodes import Inverse, LogDet, Ref, Var, free_indices
from ..derive.stage import Definition, Solve
from .atoms import Atoms
from .steps import Routine, read_by


def lower_matrix(lowering: Atoms, node: Expr) -> Expr:
    """An entry of a function of a matrix. An inverse and a log-determinant come from one factorisation."""
    if isinstance(node, Inverse | LogDet) and node.args[0] in lowering.inverses:
        inverse, log_det, leading, trailing = lowering.inverses[node.args[0]]
        axes = (*leading, *node.args[1:], *trailing)
        return lowering.value((log_det if isinstance(node, LogDet) else inverse).at(*axes))
    body, square = node.args[0].opened()
    outer = lowering.tape.names.ordered(free_indices(body) - set(square))
    plates = sum(index.dim in lowering.tape.names.plates for index in outer)
    leading, trailing = outer[: len(outer) - plates], outer[len(outer) - plates :]
    time = time_of(node.args[0]) if isinstance(node, Exponential | ExponentialSlope) and plates else None
    if isinstance(node, OfMatrix):
        dims = tuple(index.dim for index in (*leading, *square[:1] * len(node.args[1:]), *trailing))
        if time is not None and free_indices(body / time).isdisjoint(trailing):
            parts = [lowering.array(body / time, (*leading, *square)), lowering.array(time, outer)]
            (result,) = lowering.tape.call("after_times", parts, [dims], node.runtime)
        else:
            parts = [lowering.array(body, (*leading, *square, *trailing))]
            (result,) = lowering.tape.call("of_matrix", parts, [dims], node.runtime, plates)
        lowering.tape.labels[result] = node.runtime
        return lowering.value(result.at(*leading, *node.args[1:], *trailing))
    matrix = lowering.array(body, (*leading, *square, *trailing))
    inverse, log_det = lowering.tape.call("inverted", [matrix], [matrix.dims, tuple(i.dim for i in outer)], plates)
    lowering.tape.labels |= {inverse: "inverse", log_det: "log_det"}
    lowering.inverses[node.args[0]] = inverse, log_det, leading, trailing
    return lower_matrix(lowering, node)


def lower_solution(lowering: Atoms, solution: Solve) -> tuple[Var, ...]:
    """The arrays that a routine gives."""
    dims = [result.var.dims for result in solution.results]
    if solution.searches:
        function = _as_function(lowering, solution, solution.results[:1], solution.arguments, str(solution.options[0]))
        return lowering.tape.call(solution.routine, [], dims, function, *solution.options, *dims[0])
    if solution.settles:
        memory, height, *found = solution.arguments
        functions = (_as_function(lowering, solution, solution.results, values) for values in (found, [height]))
        return lowering.tape.call(solution.routine, [lowering.array(memory, ())], dims, *functions, *solution.options)
    arguments = [lowering.array(argument, argument.positions) for argument in solution.arguments]
    return lowering.tape.call(solution.routine, arguments, dims, *solution.options)


def _as_function(
    lowering: Atoms, solution: Solve, points: Sequence[Ref], values: Sequence[Ref], resized: str = ""
) -> Routine:
    """Some arrays as functions of some results of a routine, which calls them at trial values."""
    placeholders = [Var(point.var.name, "placeholder", point.var.dims) for point in points]
    definitions = {var: item for var, item in lowering.definitions.items() if item is not solution}
    definitions |= {
        ref.var: Definition(ref, placeholder.at(*ref.positions))
        for ref, placeholder in zip(points, placeholders, strict=True)
    }
    # The nodes that these are placed given were found with these free, so are no function of the trial values.
    for outer in (item for item in list(definitions.values()) if isinstance(item, Solve) and item.searches):
        if outer.options[0] in points[0].var.dims:
            definitions |= {ref.var: Definition(ref, lowering.value(ref)) for ref in outer.results}
    inner = type(lowering)(lowering.tape, definitions, lowering.families)
    inner.reach = lowering.reach
    outputs = [inner.array(value, value.positions) for value in values]
    return function_of(lowering, f"function_of_{placeholders[0].name}", placeholders, *outputs, resized=resized)


def function_of(lowering: Atoms, name: str, placeholders: list[Var], *outputs: Var, resized: str = "") -> Routine:
    """The outputs as a function of the placeholders. What needs neither those nor the resized dim is done outside."""
    tape, inside = lowering.tape, set(placeholders)
    for var, step in tape.steps.items():
        if not inside.isdisjoint(read_by(step)) or resized in var.dims:
            inside.add(var)
    steps, inputs = tape.needed(outputs, inside.__contains__)
    name = f"{name}_{outputs[0].name}"  # two of a user's names may become one identifier in generated code
    return tape.routine(
        name, [*placeholders, *(var for var in inputs if var not in placeholders)], steps, outputs, len(placeholders)
    )
