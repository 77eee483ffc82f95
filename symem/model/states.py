"""Variables whose values the E-step lists as states, though the model gives them no finite range as a latent.

They are the counts that have no largest value, and the discrete observations that others read, where those have gaps.
"""

from collections.abc import Collection
from dataclasses import replace

from sympy import Expr, S

from ..algebra.nodes import Less, Not, Size, Var, conjuncts
from ..runtime.schema import COUNTS, Dim
from .checked import CheckedModel, Draw
from .domains import DISCRETE
from .scope import Scope


def states_dim(scope: Scope, draw: Draw, is_read: bool) -> str | None:
    """`Variable.states`. A finite dim that it makes up is put in scope."""
    var = draw.var
    if var.role == "latent":
        return COUNTS + var.name if var.domain == "count" and var.of is None and draw.exact is None else None
    if not is_read or var.domain not in DISCRETE or draw.axes or draw.intervals:
        return None
    if var.of is not None:
        return None if scope.dims[var.of].per else var.of
    own = f"#{var.name}"
    ends = {_end_of(S(branch.support), draw.target, own) for branch in draw.branches}
    dim = Dim(own, 2) if var.domain == "binary" else ends.pop() if len(ends) == 1 else None
    return COUNTS + var.name if dim is None else scope.dims.setdefault(dim.name, dim).name


def _end_of(support: Expr, count: Expr, name: str) -> Dim | None:
    """The dim of the values that a support leaves a count, if the model's text bounds them."""
    for part in conjuncts(support):
        if isinstance(part, Less) and part.args[0] == count and isinstance(part.args[1], Size):
            return Dim(part.args[1].dim)
        if isinstance(part, Not) and isinstance(part.args[0], Less) and part.args[0].args[1] == count:
            top = part.args[0].args[0]
            if top.is_Integer or isinstance(top, Size):
                return Dim(name, int(top) + 1) if top.is_Integer else Dim(name, top=top.dim)
    return None


def listed_variables(model: CheckedModel, labelled: Collection[str]) -> dict[Var, Var]:
    """For each count latent, and each such observation among the `labelled`: a discrete latent to stand for it."""
    return {
        Var(v.name, v.role, v.dims, v.domain, v.of): Var(v.name, "latent", v.dims, v.domain, v.states)
        for v in model.schema.having("latent", "observed")
        if v.states and (v.role == "latent" or v.name in labelled)
    }


def with_states_listed(model: CheckedModel, labelled: Collection[str]) -> CheckedModel:
    """The model with those latents in its statements. An observation's filled cells are then the latent's labels."""
    listed = listed_variables(model, labelled)
    if not listed:
        return model
    draws, events = (tuple(draw.substituted(listed) for draw in each) for each in (model.draws, model.events))
    variables = {name: listed.get(var, var) for name, var in model.variables.items()}
    return replace(model, variables=variables, draws=draws, events=events, cache={})
