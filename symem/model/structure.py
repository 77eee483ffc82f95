"""How draws depend on one another: within a row, and along a sequence."""

from sympy import Expr, S

from ..algebra.nodes import Early, First, Index, Less, Previous, Ref, Var, lag_of, variables
from ..syntax import tree
from .checked import Draw
from .declarations import in_order
from .domains import DISCRETE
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
    """`t-n` never reaches before the start of a sequence, nor to a continuous latent beyond the row before."""
    if not is_sequential(draw):
        return
    if any(map(_tests_earlier_row, all_read(draw))):
        message = "this asks whether an earlier row is first, but only a statement's own row can be tested"
        place = scope.locate(draw.span, _tests_earlier_row)
        raise scope.source.error(message, place, hint="guard the lags where they are read, with first(t, m)")
    for ref in refs_in(all_read(draw)):
        if ref.var.role == "latent" and ref.var.domain not in DISCRETE and any(lag_of(at) > 1 for at in ref.positions):
            message = f"the continuous latent '{ref.var.name}' can be read only one row back"
            hint = "put its earlier values in one vector, which each row shifts along"
            raise scope.source.error(message, scope.place_of(ref.var, draw.span), hint=hint)
    counts = {int(test.args[2]) for expr in all_read(draw) for test in expr.atoms(Early)}
    for earlier in sorted({0, 1, *counts}):  # where the guards change
        _check_reach(scope, draw, earlier)


def _check_reach(scope: Scope, draw: Draw, earlier: int) -> None:
    """On a row that has this many before it."""

    def there(expr: Expr) -> Expr:
        tests = {test: Less(earlier, test.args[2]) for test in expr.atoms(Early)}
        return expr.xreplace(tests | {First(draw.plates[0]): S(int(earlier == 0))})

    def beyond(expr: Expr) -> int:
        return max((lag for lag in map(lag_of, there(expr).atoms(Previous)) if lag > earlier), default=0)

    exprs = _of_censoring(draw) + [end for case in draw.truncation for end in (case.low, case.high)]
    for branch in draw.branches:
        if there(branch.guard) != 0:
            exprs += [branch.guard, *(argument.value for argument in branch.arguments)]
    if lag := max(map(beyond, exprs), default=0):
        culprits = {ref.var for ref in refs_in([there(expr) for expr in exprs]) if lag in map(lag_of, ref.positions)}
        place = scope.locate(draw.span, lambda expr: beyond(expr) == lag and bool(variables(expr) & culprits))
        t = next(
            (b.index.text for b in scope.bindings.values() if draw.span.start <= b.span.start < draw.span.end), "t"
        )
        why, test = "the first row of a sequence has no row before it", f"first({t})"
        if lag > 1:
            why, test = f"the first {lag} rows of a sequence have no row {lag} before them", f"first({t}, {lag})"
        raise scope.source.error(f"{t}-{lag} is not guarded: {why}", place, hint=f"write START if {test} else ...")


def _tests_earlier_row(expr: Expr) -> bool:
    return any(not isinstance(test.args[0], Index) for test in expr.atoms(First))


def in_causal_order(scope: Scope, draws: list[Draw], targets: dict[str, tree.Target]) -> tuple[Draw, ...]:
    """The draws, each after those that it reads in the same row."""
    by_name = {draw.var.name: draw for draw in draws}
    reads = {
        name: [ref.var.name for ref in _others(draw) if ref.var.name in by_name and not _is_lagged(ref)]
        for name, draw in by_name.items()
    }
    order = in_order(scope, reads, targets, "a variable can read its own past only in the rows before, as t-1")
    return tuple(by_name[name] for name in order)


def _others(draw: Draw) -> list[Ref]:
    """What a draw reads. Its own recorded value, in the condition for censoring, does not count."""
    return refs_in(inputs_of(draw)) + [ref for ref in refs_in(_of_censoring(draw)) if ref != draw.target]


def _is_lagged(ref: Ref) -> bool:
    return bool(ref.positions) and isinstance(ref.positions[0], Previous)


def variables_read(draws: list[Draw]) -> set[Var]:
    """The arrays on which these draws depend."""
    return {ref.var for draw in draws for ref in _others(draw)}
