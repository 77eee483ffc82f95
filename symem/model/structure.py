"""How draws depend on one another: within a row, and along a sequence."""

from sympy import Expr, S

from ..algebra.nodes import First, Index, Previous, Ref, Var, variables
from ..syntax import tree
from .checked import Draw
from .declarations import in_order
from .draws import inputs_of, refs_in
from .scope import Scope


def all_read(draw: Draw) -> list[Expr]:
    """The expressions that decide a draw's distribution, and whether it is censored."""
    return inputs_of(draw) + _of_censoring(draw)


def _of_censoring(draw: Draw) -> list[Expr]:
    return [part for one in draw.intervals for part in (one.condition, one.low, one.high)]


def is_sequential(draw: Draw) -> bool:
    """Whether a draw depends on the order of the rows."""
    return any(expr.has(Previous, First) for expr in all_read(draw))


def check_lags(scope: Scope, draw: Draw) -> None:
    """`t-1` reaches one row back, and never from the first row."""
    if not is_sequential(draw):
        return
    if any(map(_reaches_too_far, all_read(draw))):
        message = "this reaches two rows back, but a row sees only itself and the row before"
        raise scope.source.error(message, scope.locate(draw.span, _reaches_too_far))
    on_first_row = {First(draw.plates[0]): S.One}
    exprs = _of_censoring(draw) + [end for case in draw.truncation for end in (case.low, case.high)]
    for branch in draw.branches:
        if branch.guard.xreplace(on_first_row) != 0:
            exprs += [branch.guard, *(argument.value for argument in branch.arguments)]
    lagged = [expr for expr in (expr.xreplace(on_first_row) for expr in exprs) if expr.has(Previous)]
    if lagged:
        culprits = {ref.var for ref in refs_in(lagged) if any(isinstance(at, Previous) for at in ref.positions)}
        place = scope.locate(
            draw.span, lambda expr: expr.xreplace(on_first_row).has(Previous) and bool(variables(expr) & culprits)
        )
        t = next(
            (b.index.text for b in scope.bindings.values() if draw.span.start <= b.span.start < draw.span.end), "t"
        )
        message = f"{t}-1 is not guarded: the first row of a sequence has no row before it"
        raise scope.source.error(message, place, hint=f"write START if first({t}) else ...")


def _reaches_too_far(expr: Expr) -> bool:
    return any(not isinstance(step.args[0], Index) for step in expr.atoms(Previous, First))


def in_causal_order(scope: Scope, draws: list[Draw], targets: dict[str, tree.Target]) -> tuple[Draw, ...]:
    """The draws, each after those that it reads in the same row."""
    by_name = {draw.var.name: draw for draw in draws}
    reads = {
        name: [ref.var.name for ref in _others(draw) if ref.var.name in by_name and not _is_lagged(ref)]
        for name, draw in by_name.items()
    }
    order = in_order(scope, reads, targets, "a variable can read its own past only in the row before, as t-1")
    return tuple(by_name[name] for name in order)


def _others(draw: Draw) -> list[Ref]:
    """What a draw reads. Its own recorded value, in the condition for censoring, does not count."""
    return refs_in(inputs_of(draw)) + [ref for ref in refs_in(_of_censoring(draw)) if ref != draw.target]


def _is_lagged(ref: Ref) -> bool:
    return bool(ref.positions) and isinstance(ref.positions[0], Previous)


def variables_read(draws: list[Draw]) -> set[Var]:
    """The arrays on which these draws depend."""
    return {ref.var for draw in draws for ref in _others(draw)}
