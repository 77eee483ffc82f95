"""For each parameter inside a nonlinear function, the data from which its start takes a scale."""

from collections.abc import Collection, Iterator
from itertools import permutations

from sympy import Abs, Add, Expr, Function, Mul, Pow, S, exp

from ..algebra.functions import Logistic, LogNormalCdf, log
from ..algebra.markov import Exponential, time_of
from ..algebra.nodes import Less, Previous, Ref, Var, parts_of, variables
from ..model.checked import CheckedModel
from ..runtime.program import StartScale

_SATURATED = 5


def start_scales(model: CheckedModel, on_nodes: Collection[str]) -> tuple[StartScale, ...]:
    """At most one for each parameter, or latent on nodes, inside a function, a power or a comparison with data."""
    found: dict[str, StartScale] = {}
    fixes = (
        fix for fix in model.schema.fixes if not model.variables[fix.param].dims and not isinstance(fix.value, str)
    )
    held = {model.variables[fix.param].at(): S(fix.value) for fix in fixes}
    latents = (var for name, var in model.variables.items() if name in on_nodes and var.role == "latent")
    held |= {var: Var(var.name, "param", var.dims, var.domain) for var in latents}
    for branch in (branch for draw in model.draws for branch in draw.branches):
        for expr in (S(one).xreplace(held) for one in (branch.guard, *(each.value for each in branch.arguments))):
            found |= {rule.param: rule for rule in _generators(expr)}
            found = {rule.param: rule for rule in _crossings(expr)} | found
            for inner in _nonlinear_arguments(expr):
                for part in parts_of(inner):
                    for rule in (*_places(part), *_rates(part, is_whole=part == inner)):
                        found.setdefault(rule.param, rule)
        # Far from the data, a location inside a density's own exp or log has no curvature, as in a Gumbel or a t.
        for inner in (part for part in parts_of(S(branch.log_density)) if isinstance(part, exp | log)):
            found = {rule.param: rule for part in parts_of(inner) for rule in (*_places(part), *_spreads(part))} | found
    return tuple(found[name] for name in sorted(found))


def _nonlinear_arguments(expr: Expr) -> Iterator[Expr]:
    for part in parts_of(expr):
        if isinstance(part, Less):
            yield part.args[0] - part.args[1]
        elif isinstance(part, Function | Pow):
            yield from part.args


def _generators(expr: Expr) -> Iterator[StartScale]:
    """The Q of expm(Q * gap[t]), or of expm(Q * (time[t] - time[t-1]))."""
    for matrix in (part.args[0] for part in parts_of(expr) if isinstance(part, Exponential)):
        times = [part for part in parts_of(S(time_of(matrix) or 1)) if _is_data(part)]
        rates = (var for var in variables(matrix) if var.domain == "generator")
        if times:
            lagged = [time for time in times if time.has(Previous)]
            yield StartScale(next(rates).name, (lagged or times)[0].var.name, "step" if lagged else "size", -1.0)


def _crossings(expr: Expr) -> Iterator[StartScale]:
    """The b of logistic(-60 + b * x), which near 0 would saturate the function in every row."""
    for inner in (part.args[0] for part in parts_of(expr) if isinstance(part, Logistic | LogNormalCdf)):
        offset, rest = inner.as_coeff_Add()
        for scale, product in (term.as_coeff_Mul() for term in Add.make_args(rest) if abs(offset) > _SATURATED):
            for param, data in permutations(product.args, 2) if product.is_Mul and len(product.args) == 2 else ():
                if _is_param(param) and _is_data(data):
                    yield StartScale(param.var.name, data.var.name, "crossing", float(-offset / scale))


def _is_param(expr: Expr) -> bool:
    return isinstance(expr, Ref) and expr.var.role == "param" and expr.var.domain in ("real", "positive")


def _is_data(expr: Expr) -> bool:
    return (
        isinstance(expr, Ref) and expr.var.role in ("input", "observed") and expr.var.domain not in ("level", "binary")
    )


def _places(expr: Expr) -> list[StartScale]:
    """The m of t - m, or of m + t."""
    terms = [term.as_coeff_Mul() for term in expr.args] if isinstance(expr, Add) else []
    return [
        StartScale(param.var.name, data.var.name, "place", float(-other / own))
        for own, param in terms
        for other, data in terms
        if _is_param(param) and _is_data(data)
    ]


def _spreads(expr: Expr) -> Iterator[StartScale]:
    """The s of (t - m) / s."""
    return (rule for rule in _rates(expr, is_whole=False) if rule.kind == "spread")


def _rates(expr: Expr, is_whole: bool) -> Iterator[StartScale]:
    """The k of k * t, t / k or k * (t - m). A real coefficient that is one term of a sum is well started near 0."""
    factors = [factor.as_base_exp() for factor in expr.args] if isinstance(expr, Mul) else []
    factors = [(base.args[0] if isinstance(base, Abs) else base, power) for base, power in factors if power.is_Number]
    for param, own in ((base, power) for base, power in factors if _is_param(base)):
        for base, other in factors:
            if places := _places(base):
                yield StartScale(param.var.name, places[0].variable, "spread", float(-other / own))
            elif _is_data(base) and (is_whole or param.var.domain == "positive"):
                yield StartScale(param.var.name, base.var.name, "size", float(-other / own))
